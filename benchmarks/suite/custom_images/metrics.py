"""Scores samples and likelihoods on the clients' held-out images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.metrics import memorisation, quality, specs, tstr
from fedgenbench.benchmarks.metrics.features import Features
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, some
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples
from fedgenbench.models.base import apply_in_batches

_MOST_COMPARED = 2000


def _mixed(run: Run, name: str, parts: Sequence[Examples], most: int) -> Examples:
    return some(joined(parts), most, run.rng("compared", name))


def score_quality(
    *, run: Run, parts: Parts, features: Features, rng: np.random.Generator
) -> Scores:
    sides = quality.mixed(parts, _MOST_COMPARED, rng)
    return quality.compare(run, sides, features, np.arange(len(parts.train)))


def score_copies(*, run: Run, parts: Parts) -> Scores:
    samples = _mixed(run, "samples", parts.samples, _MOST_COMPARED)
    unseen = _mixed(run, "held", parts.held_out, _MOST_COMPARED)
    return memorisation.exact_copies(
        run=run, parts=Parts([samples], [joined(parts.train)], [unseen])
    )


def score_usefulness(*, run: Run, parts: Parts) -> Scores:
    if run.data.spec.classes == 1:
        return dict.fromkeys(specs.names(specs.TRAINED_ON_SAMPLES), "the images have no classes")
    samples = joined(parts.samples)
    real = _mixed(run, "train", parts.train, len(samples))
    return tstr.score(
        run, samples, real, _mixed(run, "held", parts.held_out, _MOST_COMPARED), "dense"
    )


def score_likelihood(*, run: Run, trained: TrainedGenerator) -> Scores:
    if not trained.query_model(lambda model: hasattr(model, "log_likelihood")):
        return {"nll": "the generator has no `log_likelihood` method"}
    most = run.settings["evaluation.likelihood_images"]
    draws = run.settings["evaluation.importance_draws"]
    sizes = {user: len(images) for user, images in enumerate(run.data.held_out) if len(images)}

    def of_user(model: Any, user: int) -> float:
        images, rng = run.data.held_out[user][:most], run.rng("nll", user)
        return apply_in_batches(lambda b: model.log_likelihood(b, draws), images, rng, 50).mean()

    return {"nll": -np.average(trained.map_models(of_user, [*sizes]), weights=[*sizes.values()])}
