"""Scores samples and likelihoods on the clients' held-out images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import memorisation, quality, tstr
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, drawn, joined, measures, metrics_of
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples, Joined
from fedgenbench.models.base import apply_in_batches
from fedgenbench.models.chunking import at_once

_MOST_TESTED = 10_000
_FEWEST_SEARCHED, _MOST_SEARCHED = 100, 500  # Each is compared with every training image.
_MOST_LIKELIHOOD_CLIENTS = 10


def _mixed(run: Run, name: str, parts: Sequence[Examples], most: int) -> Joined:
    return drawn(parts, most, run.rng("compared", name))


def omit_worst_client(*, run: Run) -> Scores:
    return {
        m.name: "private samples belong to no client"
        for m in quality.WORST_CLIENT
        if run.job.privacy
    }


@measures(*metrics_of(memorisation.exact_copies))
def score_copies(*, run: Run, parts: Parts) -> Scores | str:
    most = max(_FEWEST_SEARCHED, at_once(run.data.spec.shape, _MOST_SEARCHED))
    samples = _mixed(run, "samples", parts.samples, most)
    unseen = _mixed(run, "held", parts.held_out, most)
    return memorisation.exact_copies(
        run=run, parts=Parts([samples[:]], [joined(parts.train)], [unseen])
    )


@measures(*tstr.METRICS)
def score_usefulness(*, run: Run, parts: Parts) -> Scores | str:
    if run.data.spec.classes == 1:
        return "the images have no classes"
    samples = joined(parts.samples)
    real = _mixed(run, "train", parts.train, len(samples))
    held_out = _mixed(run, "held", parts.held_out, _MOST_TESTED)
    large = run.settings.get("evaluation.classifier") == "large"
    return tstr.score(run, samples, real, held_out, "large" if large else "dense", annealed=True)


@measures(Metric("nll", "lower", "Negative log-likelihood of a client's held-out images, in nats."))
def score_likelihood(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    if not trained.query_model(lambda model: hasattr(model, "log_likelihood")):
        return "the generator has no `log_likelihood` method"
    most = run.settings["evaluation.likelihood_images"]
    draws = run.settings["evaluation.importance_draws"]
    held_out, personalised = run.data.held_out, trained.personalised
    served = held_out[: len(trained.population)]
    unseen_only = not any(map(len, served))
    if personalised is False or run.job.generator.pooled or (unseen_only and not personalised):
        most *= min(len(held_out), _MOST_LIKELIHOOD_CLIENTS)  # One model serves them all.
        served = [_mixed(run, "nll", held_out, most)]
    if not (sizes := {user: len(images) for user, images in enumerate(served) if len(images)}):
        return "no client that has a model has held-out images"

    def of_user(model: Any, user: int) -> float:
        images, rng = served[user][:most], run.rng("nll", user)
        return apply_in_batches(lambda b: model.log_likelihood(b, draws), images, rng, 50).mean()

    return {"nll": -np.average(trained.map_models(of_user, [*sizes]), weights=[*sizes.values()])}
