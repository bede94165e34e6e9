"""Scores the generators and their samples."""

from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.metrics import disentanglement, quality, specs, tstr
from fedgenbench.benchmarks.metrics.features import Features, ShippedClassifier
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, owners
from fedgenbench.benchmarks.suite.fedssyn_dsprites.data import pooled
from fedgenbench.benchmarks.suite.fedssyn_dsprites.spec import ABOUT_GENERATOR, DCI, DISENTANGLEMENT
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import dsprites
from fedgenbench.federated.api.client import Client
from fedgenbench.models.base import apply_in_batches


def compared_count(job: Job) -> int:
    """How many samples of each client are compared with as many real images."""
    supply = len(job.data.held_out[0].examples), job.settings["clients.size"]
    return min(job.settings["evaluation.samples"], *supply)


def score_no_generator() -> Scores:
    return dict.fromkeys(specs.names(ABOUT_GENERATOR), "this row has no generator")


def score_quality(*, run: Run, parts: Parts, features: Features) -> Scores:
    """The real images that frame it are all of a client's, whatever its generator saw."""
    real = [client.examples for client in run.data.real]
    return quality.score(run=run, parts=parts._replace(train=real), features=features)


def score_usefulness(*, run: Run, parts: Parts, samples: Any) -> Scores:
    """Whether samples fit their client, and the shared ones teach a classifier."""
    synthetic = joined(parts.samples)
    shape, _, x, y = ShippedClassifier(run, "dsprites").apply("predict", synthetic).T
    blank = synthetic.pixels.max(axis=(1, 2, 3)) < 128
    agrees = dsprites.client_of(shape, x, y) == owners(parts.samples)
    real = pooled(run.data.real, len(samples.shared[0]))
    held_out = pooled(run.data.held_out, compared_count(run.job))
    learnt = tstr.score(run, joined(samples.shared), real, held_out, "pooled")
    return learnt | {"label_agreement": np.mean(agrees & ~blank), "blank_share": blank.mean()}


def mean_over_held_out(
    run: Run, trained: TrainedGenerator, method: str, *arguments: Any
) -> float | None:
    """The mean of a model's per-image `method`, if it has it, on its client's held-out images."""
    most = run.settings["evaluation.likelihood_images"]

    def on_client(client: Client) -> float | None:
        function = getattr(trained.model(client.index), method, None)
        if function is None:
            return None
        images = run.data.held_out[client.index].examples[:most]
        values = apply_in_batches(lambda batch: function(batch, *arguments), images, client.rng, 50)
        return float(values.mean(dtype=np.float64))

    means = trained.population.map_clients(method, on_client)
    return None if None in means else float(np.array(means).mean())


def score_models(*, run: Run, trained: TrainedGenerator) -> Scores:
    """Likelihoods and disentanglement, as means over the clients."""
    draws = run.settings["evaluation.importance_draws"]
    scores: Scores = dict.fromkeys(
        specs.names(DISENTANGLEMENT), "the generator has no `encode` method"
    )
    for name, sign, call in (("elbo", 1, ("elbo",)), ("nll", -1, ("log_likelihood", draws))):
        value = mean_over_held_out(run, trained, *call)
        scores[name] = f"the generator has no `{call[0]}` method" if value is None else sign * value

    def on_client(client: Client) -> dict[str, float]:
        model, held_out = trained.model(client.index), run.data.held_out[client.index]
        if not hasattr(model, "encode"):
            return {}
        latents = apply_in_batches(model.encode, held_out.examples, client.rng)
        factors = held_out.factors
        return {
            "mig": disentanglement.mutual_information_gap(latents, factors),
            "factor_vae_score": disentanglement.factor_vae_score(latents, factors, client.rng),
            **(
                disentanglement.dci(latents, factors, client.rng)
                if run.settings["evaluation.dci"]
                else {}
            ),
        }

    each = trained.population.map_clients("disentanglement", on_client)
    if each[0]:
        off = "off, being slow; --set evaluation.dci=true computes it"
        scores |= dict.fromkeys(specs.names(DCI), off)
    return scores | {name: np.mean([client[name] for client in each]) for name in each[0]}
