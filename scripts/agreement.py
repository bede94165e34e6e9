"""Measures whether the usual score of images orders sets of samples as Inception's KID does.

  python -m scripts.agreement fashion_mnist cifar10

The sets come from briefly trained rows, and from distorted training images. The usual score sees
each as a run does. Inception sees fewer, since it takes thirty times as long for an image.
"""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from PIL import Image
from scipy import ndimage, stats

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.core import frameworks
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data import labelled_images
from fedgenbench.data.examples import Examples, concatenate

ROWS: dict[str, Settings] = {
    "class_means": {},
    "federated_gmm": {},
    "fedavg_vae": {"rounds": 16},
    "fedgan": {"rounds": 30},
    "fedavg_diffusion": {"rounds": 16},
}
_FEWEST = 64  # The held-out images that a rank needs.


def _as_jpeg(image: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(np.rint(255 * image.squeeze()).astype(np.uint8))
    picture.save(file := io.BytesIO(), "JPEG", quality=25)
    return np.asarray(Image.open(file)).reshape(image.shape) / 255


def _blurred(width: float) -> Callable[..., np.ndarray]:
    return lambda images, rng: ndimage.gaussian_filter(images, (0, width, width, 0))


def _noisy(deviation: float) -> Callable[..., np.ndarray]:
    return lambda images, rng: images + rng.normal(0, deviation, images.shape)


DISTORTIONS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "real": lambda images, rng: images,
    "blurred by 0.5": _blurred(0.5),
    "blurred by 1": _blurred(1),
    "noise 0.03": _noisy(0.03),
    "noise 0.1": _noisy(0.1),
    "JPEG": lambda images, rng: np.array(list(map(_as_jpeg, images))),
    "two overlaid": lambda images, rng: (images + rng.permutation(images)) / 2,
}


def _run(dataset: str, row: str, runtime: Any, options: flags.FlagValues) -> Any:
    from fedgenbench.benchmarks.training.loop import Run

    benchmark = registry.find_benchmark("federated_images").replace(observer=lambda *_: None)
    (job,) = planning.plan(benchmark, [row], "quick", [0], [ROWS[row]], dataset, options.data_dir)
    (folder := Path(options.output_dir, dataset, row)).mkdir(parents=True, exist_ok=True)
    return Run(job, folder, runtime)


def sets_of(
    dataset: str, runtime: Any, options: flags.FlagValues
) -> Iterator[tuple[str, Examples]]:
    """Each in random order."""
    from fedgenbench.benchmarks.metrics.parts import drawn, some

    rng, run = np.random.default_rng(0), _run(dataset, "class_means", runtime, options)
    count, train = run.settings["synthetic.count"], run.data.train
    real = drawn(train, count, rng)[:]
    for name, distort in DISTORTIONS.items():
        images = distort(real.images, rng).clip(0, 1)
        yield name, Examples.from_images(real.spec, images, real.labels)
    yield "three classes", drawn([part[part.labels < 3] for part in train], count, rng)[:]
    for row in ROWS:
        run = _run(dataset, row, runtime, options)
        samples = run.job.benchmark.generate(run, run.job.benchmark.train(run))
        yield row, some(concatenate(samples), count, np.random.default_rng(0))


def _of_each_class(images: Examples, count: int) -> Examples:
    """The first ones, and equally many of each."""
    classes = range(images.spec.classes)
    return concatenate([images[images.labels == c][: count // len(classes)] for c in classes])


def _measure(dataset: str, runtime: Any, options: flags.FlagValues) -> None:
    from fedgenbench.benchmarks.metrics import distances, features, quality

    run = _run(dataset, "class_means", runtime, options)
    usual, inception = (
        features.named(name, run, run.data.train)
        for name in (features.for_images(run.job), "inception")
    )
    real = usual.of_real(quality.reference(run, run.data.held_out, 0).values)
    test = labelled_images.load(dataset, planning.data_folder(options.data_dir)).test
    real_of_kid = inception.of_real(_of_each_class(test, options.references))

    print(f"{dataset:20}{'KID × 1000':>12}{'Fréchet':>12}{f'against {_FEWEST}':>12}")
    scores = []
    for name, images in sets_of(dataset, runtime, options):
        made, rng = usual(images), np.random.default_rng(0)
        kid, _ = distances.kernel_distance(real_of_kid, inception(images[: options.samples]), rng)
        frechet = (distances.frechet_distance(held, made) for held in (real, real[:_FEWEST]))
        scores.append((1000 * kid, *frechet))
        print(f"{name:20}" + "".join(f"{score:12.2f}" for score in scores[-1]), flush=True)
    kids, *others = np.transpose(scores)
    agreement = (stats.spearmanr(kids, other).correlation for other in others)
    print(f"{'Spearman with KID':32}" + "".join(f"{value:12.3f}" for value in agreement) + "\n")


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_integer("samples", 200, "Of each set, for KID.", 2, flag_values=options)
    flags.DEFINE_integer("references", 1000, "Test images, for KID.", 2, 2000, flag_values=options)
    flags.DEFINE_string("output_dir", "runs/agreement", "Keeps the work, to resume.", options)
    cli.define_data_dir(options)
    return options


def _measure_each(options: flags.FlagValues, datasets: Sequence[str]) -> int:
    frameworks.require_tensorflow()
    from fedgenbench.federated.runtime.context import Runtime

    with Runtime() as runtime:
        for dataset in datasets or ("fashion_mnist", "cifar10"):
            _measure(dataset, runtime, options)
    return 0


if __name__ == "__main__":
    sys.exit(cli.execute(_measure_each, define_flags(), __doc__, sys.argv[1:]))
