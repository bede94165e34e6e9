"""Measures how often the checks flag fresh real data, and how they score disguised copies.

  python -m scripts.false_alarms
  python -m scripts.false_alarms flaim:adult --seeds=500

Each benchmark deals its clients as for validation, and its test data stands in for the samples of a
perfect generator. Each seed takes another random half of all three sets.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from scipy import ndimage

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.core import frameworks
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data.examples import Examples

_CASES = (
    "custom_images:digits",
    "fedssyn_dsprites:rendered",
    "clustered_fashion_mnist:fashion_mnist",
    "confedmade:mnist",
    "confedmade:binary",
    "flaim:adult",
)
_CLAIM = {"epsilon": 0.01, "delta": 1e-5, "unit": "row"}  # True of fresh data, and easy to refute.
_DISGUISES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "exact": lambda images, rng: images,
    "noise 0.15": lambda images, rng: images + rng.normal(0, 0.15, images.shape),
    "mirrored": lambda images, rng: images[:, :, ::-1],
    "inverted": lambda images, rng: 1 - images,
    "shifted by 1": lambda images, rng: np.roll(images, 1, axis=1),
    "shifted by 3": lambda images, rng: np.roll(images, 3, axis=1),
    "turned by 8°": lambda images, rng: ndimage.rotate(images, 8, (1, 2), reshape=False, order=1),
    "a third masked": lambda images, rng: (
        images * (np.indices(images.shape)[1] > images.shape[1] / 3)
    ),
}


def _job(case: str, split: str, data_dir: str | None) -> Job:
    name, _, dataset = case.partition(":")
    request = "fresh", "quick", 0, {"evaluation.split": split}, dataset or None, data_dir
    return planning.without_generator(registry.find_benchmark(name), *request)


def _measure(case: str, seeds: int, data_dir: str | None) -> None:
    from fedgenbench.benchmarks.metrics import membership, memorisation
    from fedgenbench.benchmarks.metrics.parts import Parts, some
    from fedgenbench.benchmarks.training.loop import Run
    from fedgenbench.federated.runtime.context import Runtime

    job = _job(case, "validation", data_dir)
    benchmark = registry.implementation(job.benchmark)
    real, fresh = benchmark.real_parts(job), benchmark.real_parts(_job(case, "test", data_dir))[1]

    def scored(parts: Parts, rng: np.random.Generator) -> tuple[Any, bool]:
        run = Run(job, Path(), runtime)
        run.guarantee = lambda: _CLAIM
        membership.score(run=run, parts=parts, rng=rng)
        return memorisation.score(run=run, parts=parts, rng=rng)["memorisation"], bool(run.flags)

    def trial(seed: int) -> tuple[Any, bool]:
        rng = np.random.default_rng(seed)
        samples, *sides = ([some(p, len(p) // 2, rng) for p in side] for side in (fresh, *real))
        if seed % 2:  # A generator that has collapsed to about 20 examples.
            samples = [part[np.arange(len(part)) % -(-20 // len(samples))] for part in samples]
        return scored(Parts(samples, *sides), rng)

    def copied(part: Any, disguise: Callable[..., np.ndarray], rng: np.random.Generator) -> Any:
        part = some(part, 1000 // len(fresh), rng)
        if not isinstance(part, Examples):
            return part
        return Examples.from_images(part.spec, disguise(part.images, rng).clip(0, 1), part.labels)

    with Runtime() as runtime:
        scores, flagged = np.array(list(map(trial, range(seeds))), float).T
        varied, collapsed = scores[::2], scores[1::2]
        print(
            f"{case}: {flagged.sum():.0f} of {seeds} flagged. Fresh {varied.mean():.2f} ± "
            f"{varied.std():.2f}; collapsed {collapsed.mean():.2f} ± {collapsed.std():.2f}."
        )
        is_image = isinstance(fresh[0], Examples) and fresh[0].spec.shape[0] > 1
        for name, disguise in list(_DISGUISES.items())[: None if is_image else 1]:
            rng = np.random.default_rng(0)
            copies = [copied(part, disguise, rng) for part in real[0]]
            score, caught = scored(Parts(copies, *real), rng)
            print(f"  copies, {name}: {score:.2f}{', flagged' * caught}", flush=True)


def main(argv: Sequence[str]) -> int:
    options = flags.FlagValues()
    flags.DEFINE_integer("seeds", 100, "Trials of each case.", 2, flag_values=options)
    cli.define_data_dir(options)

    def measure_each(options: flags.FlagValues, cases: Sequence[str]) -> int:
        frameworks.require_tensorflow()
        for case in cases or _CASES:
            _measure(case, options.seeds, options.data_dir)
        return 0

    return cli.execute(measure_each, options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
