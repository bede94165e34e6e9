"""Scores samples and likelihoods on the clients' held-out images."""

from typing import Any

import numpy as np

from fedgenbench.benchmarks.metrics import features, memorisation, specs, tstr
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.models.base import apply_in_batches

_MOST_COMPARED = 2000


def score_samples(run: Run, samples: Examples) -> None:
    def mixed(name: str, examples: Examples) -> Examples:
        return examples[run.rng("compared", name).permutation(len(examples))]

    train = mixed("train", concatenate(run.data.train))
    unseen = mixed("held", concatenate(run.data.held_out))[:_MOST_COMPARED]
    compared = mixed("samples", samples)[:_MOST_COMPARED]
    features.RandomFeatures(run, train[:_MOST_COMPARED]).score_parts([unseen], [compared], [train])
    run.record(**memorisation.compare(run.runtime.pool, [compared], [train], [unseen]))
    if run.data.spec.classes > 1:
        tstr.score(run, samples, train[: len(samples)], unseen, "dense")
    else:
        run.omit(specs.names(specs.TRAINED_ON_SAMPLES), "the images have no classes")


def score_likelihood(run: Run, trained: TrainedGenerator) -> None:
    if not trained.query_model(lambda model: hasattr(model, "log_likelihood")):
        run.omit(["nll"], "the generator has no `log_likelihood` method")
        return
    most = run.settings["evaluation.likelihood_images"]
    draws = run.settings["evaluation.importance_draws"]
    sizes = {user: len(images) for user, images in enumerate(run.data.held_out) if len(images)}

    def of_user(model: Any, user: int) -> float:
        images, rng = run.data.held_out[user][:most], run.rng("nll", user)
        return apply_in_batches(lambda b: model.log_likelihood(b, draws), images, rng, 50).mean()

    run.record(nll=-np.average(trained.map_models(of_user, [*sizes]), weights=[*sizes.values()]))
