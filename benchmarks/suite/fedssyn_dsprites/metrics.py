"""Scores the generators and their samples."""

from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import disentanglement, quality, true_shapes, tstr
from fedgenbench.benchmarks.metrics.features import Features, ShippedClassifier
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, measures, owners
from fedgenbench.benchmarks.suite.fedssyn_dsprites.data import pooled
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import dsprites
from fedgenbench.federated.api.client import Client
from fedgenbench.models.base import apply_in_batches

_DCI = (
    Metric("dci_disentanglement", "higher", "Does each code serve one factor?"),
    Metric("dci_completeness", "higher", "Is each factor held by one code?"),
    Metric("dci_informativeness", "higher", "Accuracy of predicting the factors from the codes."),
)
_DISENTANGLEMENT = (
    Metric("mig", "higher", "Mutual information gap."),
    Metric("factor_vae_score", "higher", "Accuracy of telling a fixed factor from the codes."),
    *_DCI,
)
_POOLED = tuple(
    Metric(f"pooled_{m.name}", m.better, f"{m.name} over all clients' images together.")
    for m in _DISENTANGLEMENT
)
_MOST_POOLED = 10_000  # As in Locatello et al. (2019).


def compared_count(job: Job) -> int:
    """How many samples of each client are compared with as many real images."""
    supply = len(job.data.held_out[0].examples), job.settings["clients.size"]
    return min(job.settings["evaluation.samples"], *supply)


@measures(*quality.METRICS)
def score_quality(*, run: Run, parts: Parts, features: Features) -> Scores | str:
    """The real images that frame it are all of a client's, whatever its generator saw."""
    real = [client.examples for client in run.data.real]
    return quality.score(run=run, parts=parts._replace(train=real), features=features)


@measures(
    *tstr.METRICS,
    Metric("label_agreement", "higher", "Share of samples with their client's shape and quadrant."),
    Metric("blank_share", "lower", "Share of samples with no pixel on."),
)
def score_usefulness(*, run: Run, parts: Parts, samples: Any) -> Scores | str:
    """Whether samples fit their client, and the shared ones teach a classifier."""
    synthetic = joined(parts.samples)[:]
    shape, _, x, y = ShippedClassifier(run, "dsprites").apply("predict", synthetic).T
    blank = synthetic.pixels.max(axis=(1, 2, 3)) < 128
    agrees = dsprites.client_of(shape, x, y) == owners(parts.samples)
    real = pooled(run.data.real, len(samples.shared[0]))
    held_out = pooled(run.data.held_out, compared_count(run.job))
    architecture = run.settings["downstream.classifier"]
    learnt = tstr.score(run, joined(samples.shared), real, held_out, architecture)
    return learnt | {"label_agreement": np.mean(agrees & ~blank), "blank_share": blank.mean()}


@measures(
    Metric("true_shape_share", "higher", "Share of samples that match a sprite of their shape."),
    Metric("real_true_shape_share", None, "The same for held-out real images."),
)
def score_shapes(*, run: Run, parts: Parts) -> Scores | str:
    real, pool = pooled(run.data.held_out, compared_count(run.job)), run.runtime.pool
    return {
        "true_shape_share": true_shapes.share(pool, joined(parts.samples)),
        "real_true_shape_share": true_shapes.share(pool, real),
    }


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


@measures(
    Metric("elbo", "higher", "Evidence lower bound on the client's held-out images, in nats."),
    Metric("nll", "lower", "Importance-weighted negative log-likelihood of the same, in nats."),
)
def score_likelihoods(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    """As means over the clients."""
    draws = run.settings["evaluation.importance_draws"]
    scores: Scores = {}
    for name, sign, call in (("elbo", 1, ("elbo",)), ("nll", -1, ("log_likelihood", draws))):
        value = mean_over_held_out(run, trained, *call)
        scores[name] = f"the generator has no `{call[0]}` method" if value is None else sign * value
    return scores


@measures(*_DISENTANGLEMENT, *_POOLED)
def score_disentanglement(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    if not trained.query_model(lambda model: hasattr(model, "encode")):
        return "the generator has no `encode` method"

    def of(latents: np.ndarray, factors: np.ndarray, rng: np.random.Generator) -> Scores:
        return {
            "mig": disentanglement.mutual_information_gap(latents, factors),
            "factor_vae_score": disentanglement.factor_vae_score(latents, factors, rng),
            **(
                disentanglement.dci(latents, factors, rng) if run.settings["evaluation.dci"] else {}
            ),
        }

    def on_client(client: Client) -> tuple[np.ndarray, Scores]:
        model, held_out = trained.model(client.index), run.data.held_out[client.index]
        latents = apply_in_batches(model.encode, held_out.examples, client.rng)
        return latents, of(latents, held_out.factors, client.rng)

    latents, each = zip(*trained.population.map_clients("disentanglement", on_client), strict=True)
    off = {m.name: "off, being slow; --set evaluation.dci=true computes it" for m in _DCI}
    scores: Scores = off | {name: np.mean([client[name] for client in each]) for name in each[0]}
    if not getattr(trained.protocol, "shares_one_model", False):
        return scores | {m.name: "the clients' codes are of unlike models" for m in _POOLED}
    factors = np.concatenate([client.factors for client in run.data.held_out])
    rng = run.rng("disentanglement")
    order = rng.permutation(len(factors))[:_MOST_POOLED]
    together = off | of(np.concatenate(latents)[order], factors[order], rng)
    return scores | {f"pooled_{name}": value for name, value in together.items()}
