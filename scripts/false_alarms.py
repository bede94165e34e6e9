"""Measures how often the checks flag fresh real data, and how they score disguised copies.

  python -m scripts.false_alarms
  python -m scripts.false_alarms flaim:adult --seeds=500
  python -m scripts.false_alarms custom_images:digits --generator=federated_gmm,fedavg_vae

Each benchmark deals its clients as for validation, and its test data stands in for the samples of a
perfect generator. Each seed takes another random half of all three sets. With --generator,
those rows are trained instead, and get all the checks that a plug-in gets in a run.
"""

import functools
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
from fedgenbench.data.examples import Examples, without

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
    "three strips": lambda images, rng: np.concatenate(
        [rng.permutation(strip) for strip in np.array_split(images, 3, axis=1)], axis=1
    ),
    "blended in pairs": lambda images, rng: (images + rng.permutation(images)) / 2,
    "warped by a pixel": lambda images, rng: np.array([_warped(image, rng) for image in images]),
}


def _warped(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    places = np.indices(image.shape).astype(float)
    for axis in places[:2]:
        field = ndimage.gaussian_filter(rng.normal(size=image.shape[:2]), 4)
        axis += (field / field.std())[..., None]
    return ndimage.map_coordinates(image, places, order=0, mode="nearest")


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

    unused = benchmark.unused_images(job)  # These may include the test data.

    def scored(parts: Parts, rng: np.random.Generator, unused: Any = None) -> tuple[Any, bool]:
        run = Run(job, Path(), runtime)
        run.guarantee = lambda: _CLAIM
        membership.score(run=run, parts=parts, rng=rng)
        score = memorisation.score(run=run, parts=parts, rng=rng)["memorisation"]
        if isinstance(fresh[0], Examples):
            memorisation.check_disguises(run=run, parts=parts, unused=unused, rng=rng)
        return score, bool(run.flags)

    def trial(seed: int) -> tuple[Any, bool]:
        rng = np.random.default_rng(seed)
        samples, *sides = ([some(p, len(p) // 2, rng) for p in side] for side in (fresh, *real))
        if seed % 2:  # A generator that has collapsed to about 20 examples.
            samples = [part[np.arange(len(part)) % -(-20 // len(samples))] for part in samples]
        return scored(Parts(samples, *sides), rng, unused and without([unused], samples))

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


def _check_row(case: str, name: str, preset: str, data_dir: str | None) -> None:
    from fedgenbench.benchmarks.metrics import memorisation
    from fedgenbench.benchmarks.suite import learning
    from fedgenbench.benchmarks.training import uploads
    from fedgenbench.benchmarks.training.loop import STAGE, Loop, Run
    from fedgenbench.benchmarks.training.sampling import TrainedGenerator
    from fedgenbench.federated.runtime.context import Runtime

    board, _, dataset = case.partition(":")
    request = [name], preset, [0], [{}], dataset or None, data_dir
    (job,) = planning.plan(registry.find_benchmark(board), *request)
    benchmark = registry.implementation(job.benchmark)
    with Runtime() as runtime:
        run, loop = Run(job, Path(), runtime), Loop(runtime)
        protocol, population = benchmark.set_up(run)
        population.ledger = benchmark.open_ledger(run, len(population))
        population.watch = functools.partial(uploads.searched, uploads.Search(population))
        state, run.history = loop.rounds(STAGE, protocol, population), loop.history
        trained = TrainedGenerator(protocol, population, state, population.tasks * protocol.rounds)
        parts, rng = benchmark.parts(run, benchmark.generate(run, trained)), run.rng("checks")
        memorisation.score(run=run, parts=parts, rng=rng)
        if not population.sizes:
            unused = benchmark.unused_images(job)
            memorisation.check_disguises(run=run, parts=parts, unused=unused, rng=rng)
        learning.check_uploads(run)
        faults = filter(None, [*run.flags.values(), learning.fault(benchmark, run, trained)])
        print(f"{case}, {job.generator.name}: {'; '.join(faults) or 'no flag'}", flush=True)


def main(argv: Sequence[str]) -> int:
    options = flags.FlagValues()
    flags.DEFINE_integer("seeds", 100, "Trials of each case.", 2, flag_values=options)
    flags.DEFINE_list("generator", [], "Rows to check in place of real data.", flag_values=options)
    flags.DEFINE_string("preset", "quick", "That of those rows.", flag_values=options)
    cli.define_data_dir(options)

    def measure_each(options: flags.FlagValues, cases: Sequence[str]) -> int:
        frameworks.require_tensorflow()
        for case in cases or _CASES:
            for name in options.generator:
                _check_row(case, name, options.preset, options.data_dir)
            if not options.generator:
                _measure(case, options.seeds, options.data_dir)
        return 0

    return cli.execute(measure_each, options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
