"""Scores the generators and their samples."""

from typing import Any

import numpy as np

from fedgenbench.benchmarks.fedssyn import clients
from fedgenbench.benchmarks.fedssyn.definition import DCI, DISENTANGLEMENT
from fedgenbench.benchmarks.metrics import (
    declared,
    disentanglement,
    features,
    memorisation,
    usefulness,
)
from fedgenbench.benchmarks.running import Run
from fedgenbench.data import dsprites
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models.base import apply_in_batches


def compared_count(run: Run) -> int:
    """How many samples of each client are compared with as many real images."""
    supply = len(run.data.held_out[0].examples), run.settings["clients.size"]
    return min(run.settings["evaluation.samples"], *supply)


def score_samples(run: Run, samples: list[Examples], shared: list[Examples]) -> None:
    """Scores `samples` against real images, and the `shared` ones as training data."""
    each = compared_count(run)
    synthetic = concatenate([own[:each] for own in samples])
    held_out = clients.pooled(run.data.held_out, each)
    judge = features.FeatureNetwork(run, "dsprites")
    judge.score(held_out, synthetic, clients.pooled(run.data.real, each))

    shape, _, x, y = judge.apply("predict", synthetic).T
    blank = synthetic.pixels.max(axis=(1, 2, 3)) < 128
    agrees = dsprites.client_of(shape, x, y) == np.repeat(np.arange(len(samples)), each)
    run.record(label_agreement=np.mean(agrees & ~blank), blank_share=blank.mean())

    unseen = [client.examples for client in run.data.held_out]
    compared, seen = [own[:each] for own in samples], run.data.for_generators(run.settings)
    run.record(**memorisation.compare(run.runtime.pool, compared, seen, unseen))

    real = clients.pooled(run.data.real, len(shared[0]))
    usefulness.score(run, concatenate(shared), real, held_out, "pooled")


def mean_over_held_out(
    run: Run, protocol: Protocol, state: Tree, population: Population, method: str, *arguments: Any
) -> float | None:
    """The mean of a model's per-image `method`, if it has it, on its client's held-out images."""
    published = protocol.publish(state)

    def on_client(client: Client) -> float | None:
        function = getattr(protocol.model(published, client), method, None)
        if function is None:
            return None
        images = run.data.held_out[client.index].examples[
            : run.settings["evaluation.likelihood_images"]
        ]
        values = apply_in_batches(lambda batch: function(batch, *arguments), images, client.rng, 50)
        return float(values.mean(dtype=np.float64))

    means = population.map_clients(method, on_client)
    return None if None in means else float(np.array(means).mean())


def score_models(run: Run, protocol: Protocol, state: Tree, population: Population) -> None:
    """Records likelihoods and disentanglement, as means over the clients."""
    draws = run.settings["evaluation.importance_draws"]
    for name, sign, call in (("elbo", 1, ("elbo",)), ("nll", -1, ("log_likelihood", draws))):
        value = mean_over_held_out(run, protocol, state, population, *call)
        if value is None:
            run.omit([name], f"the generator has no `{call[0]}` method")
        else:
            run.record(**{name: sign * value})

    published = protocol.publish(state)

    def on_client(client: Client) -> dict[str, float]:
        model, held_out = protocol.model(published, client), run.data.held_out[client.index]
        if not hasattr(model, "encode"):
            return {}
        codes = apply_in_batches(model.encode, held_out.examples, client.rng)
        factors = held_out.factors
        return {
            "mig": disentanglement.mutual_information_gap(codes, factors),
            "factor_vae_score": disentanglement.factor_vae_score(codes, factors, client.rng),
            **(
                disentanglement.dci(codes, factors, client.rng)
                if run.settings["evaluation.dci"]
                else {}
            ),
        }

    scores = population.map_clients("disentanglement", on_client)
    run.record(**{name: np.mean([own[name] for own in scores]) for name in scores[0]})
    if not scores[0]:
        run.omit(declared.names(DISENTANGLEMENT), "the generator has no `encode` method")
    elif not run.settings["evaluation.dci"]:
        run.omit(declared.names(DCI), "off, being slow; --set evaluation.dci=true computes it")
