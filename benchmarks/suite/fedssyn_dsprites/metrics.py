"""Scores the generators and their samples."""

from typing import Any

import numpy as np

from fedgenbench.benchmarks.metrics import disentanglement, features, memorisation, specs, tstr
from fedgenbench.benchmarks.suite.fedssyn_dsprites.data import pooled
from fedgenbench.benchmarks.suite.fedssyn_dsprites.spec import DCI, DISENTANGLEMENT
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import dsprites
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.client import Client
from fedgenbench.models.base import apply_in_batches


def compared_count(run: Run) -> int:
    """How many samples of each client are compared with as many real images."""
    supply = len(run.data.held_out[0].examples), run.settings["clients.size"]
    return min(run.settings["evaluation.samples"], *supply)


def score_samples(run: Run, samples: list[Examples], shared: list[Examples]) -> None:
    """Scores `samples` against real images, and the `shared` ones as training data."""
    each = compared_count(run)
    synthetic = concatenate([part[:each] for part in samples])
    held_out = pooled(run.data.held_out, each)
    judge = features.FeatureNetwork(run, "dsprites")
    judge.score(held_out, synthetic, pooled(run.data.real, each))

    shape, _, x, y = judge.apply("predict", synthetic).T
    blank = synthetic.pixels.max(axis=(1, 2, 3)) < 128
    agrees = dsprites.client_of(shape, x, y) == np.repeat(np.arange(len(samples)), each)
    run.record(label_agreement=np.mean(agrees & ~blank), blank_share=blank.mean())

    unseen = [client.examples for client in run.data.held_out]
    compared, seen = [part[:each] for part in samples], run.data.for_generators(run.settings)
    run.record(**memorisation.compare(run.runtime.pool, compared, seen, unseen))

    real = pooled(run.data.real, len(shared[0]))
    tstr.score(run, concatenate(shared), real, held_out, "pooled")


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


def score_models(run: Run, trained: TrainedGenerator) -> None:
    """Records likelihoods and disentanglement, as means over the clients."""
    draws = run.settings["evaluation.importance_draws"]
    for name, sign, call in (("elbo", 1, ("elbo",)), ("nll", -1, ("log_likelihood", draws))):
        value = mean_over_held_out(run, trained, *call)
        if value is None:
            run.omit([name], f"the generator has no `{call[0]}` method")
        else:
            run.record(**{name: sign * value})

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

    scores = trained.population.map_clients("disentanglement", on_client)
    run.record(**{name: np.mean([client[name] for client in scores]) for name in scores[0]})
    if not scores[0]:
        run.omit(specs.names(DISENTANGLEMENT), "the generator has no `encode` method")
    elif not run.settings["evaluation.dci"]:
        run.omit(specs.names(DCI), "off, being slow; --set evaluation.dci=true computes it")
