"""Federated CTGAN, whose discriminator learns from real rows by DP-SGD."""

from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.aggregators.server_optimizers import ServerAdam
from fedgenbench.federated.algorithms.dp_sgd import spend_on_gradients
from fedgenbench.federated.algorithms.tabular.marginal_method import COUNT_BITS
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.privacy.budget import noise_scales
from fedgenbench.models import marginals
from fedgenbench.models.base import draw_seed
from fedgenbench.models.chunking import chunks, unflatten
from fedgenbench.models.ctgan import Ctgan
from fedgenbench.models.setting import Setting

_CONDITION_SHARE = 0.1  # Of the budget in zCDP, for the columns' shares.
_FAKE_BATCH = 256
_STEP = "discriminator gradients"


class DpCtgan(Protocol):
    """Each round, a cohort sends clipped gradients of the discriminator's loss on real rows.

    Everything about generated rows needs no data, so the server does it. The cohorts are drawn
    ahead, and the noise is set for the client that joins most often. If the ledger's unit is the
    client, each one sends the mean over its batch, and sampling amplifies nothing.
    """

    gaussian_only = True
    privacy_units = "row", "client"
    settings = {
        "training.rounds": Setting(200, "Steps of both networks.", minimum=1, smoke=3),
        "training.sampling": Setting(
            0.1, "The chance that a row joins a batch.", above=0, maximum=1
        ),
        "training.learning_rate": Setting(2e-4, "Adam's, for both networks.", above=0),
    }

    def __init__(
        self, spec: Any, *, rounds: int, participation: float, sampling: float, learning_rate: float
    ) -> None:
        super().__init__(spec)
        self.rounds = rounds
        self._participation = participation
        self._sampling = sampling
        self._optimizer = ServerAdam(learning_rate, momentum=0.5, second_decay=0.9, epsilon=1e-8)
        self._gan = Ctgan(spec.sizes)

    def initial_state(self, federation: Federation) -> Tree:
        ledger, sizes = federation.ledger, self.spec.sizes
        by_client = ledger.budget.unit == "client"

        def count(client: Client, message: None) -> np.ndarray:
            columns = [marginals.counts(client.examples, sizes, (c,)) for c in range(len(sizes))]
            return np.concatenate(columns) / (max(1, len(client.examples)) if by_client else 1)

        sigma = noise_scales(_CONDITION_SHARE * ledger.budget.rho, len(sizes), 0, 1.0)[0]
        step = ledger.gaussian("shares of the conditions", sigma, len(sizes))
        cohorts = [federation.independent_cohort(self._participation, d) for d in range(len(sizes))]
        met = federation.cohort(sorted({member for drawn in cohorts for member in drawn.members}))
        with federation.phase("start_up"):
            total = met.sum(count) if by_client else met.secure_sum(count, bits=COUNT_BITS)
        parts = np.split(total, np.cumsum(sizes)[:-1])
        noisy = [step.add_noise(part, met.members) for part in parts]
        units_met = max(1.0, float(np.mean([part.sum() for part in noisy])))
        kept = [part.clip(1e-6) for part in noisy]

        sampling = 1.0 if by_client else self._sampling
        spend_on_gradients(federation, _STEP, self.rounds, self._participation, sampling)
        generator, critic = (
            {"weights": arrays, "moments": self._optimizer.first_state(sum(map(np.size, arrays)))}
            for arrays in self._gan.first_weights(federation.rng)
        )
        return {
            "generator": generator,
            "critic": critic,
            "shares": np.concatenate([part / part.sum() for part in kept]),
            "units": units_met * len(federation) / len(met),
        }

    def round(self, state: Tree, federation: Federation) -> Tree:
        gan, rng = self._gan, federation.rng
        cohort = federation.independent_cohort(self._participation)
        by_client = federation.ledger.budget.unit == "client"
        sampling = 1.0 if by_client else self._sampling

        def gradients(client: Client, critic: list[np.ndarray]) -> np.ndarray:
            rows = client.examples[client._poisson_sample(self._sampling)]
            inputs = tf.constant(gan.real_inputs(rows, client.rng))
            total = gan.clipped_gradients(_tensors(critic), inputs, tf.ones(())).numpy()
            return total / np.float32(max(1, len(rows)) if by_client else 1)

        summed = cohort.sum(gradients, state["critic"]["weights"])
        noisy = federation.ledger.find_step(_STEP).add_noise(summed, cohort.members)
        real = noisy / (sampling * state["units"] * len(cohort) / len(federation))

        def fake_batch() -> tuple[tf.Tensor, tf.Tensor]:
            conditions = gan.conditions(state["shares"], _FAKE_BATCH, rng)
            return tf.constant(conditions), tf.constant(draw_seed(rng))

        weights, critic = (_tensors(state[name]["weights"]) for name in ("generator", "critic"))
        fake = gan.clipped_gradients(critic, gan.generate(weights, *fake_batch()), tf.zeros(()))
        stepped = self._descended(state["critic"], real + fake.numpy() / _FAKE_BATCH)
        slope = gan.generator_gradients(weights, _tensors(stepped["weights"]), *fake_batch())
        generator = self._descended(state["generator"], slope.numpy())
        return state | {"critic": stepped, "generator": generator}

    def _descended(self, network: Tree, gradient: np.ndarray) -> Tree:
        moments, flat = self._optimizer.step(network["moments"], gradient.astype(np.float32))
        moves = unflatten(flat, [array.shape for array in network["weights"]])
        return {"weights": list(map(np.subtract, network["weights"], moves)), "moments": moments}

    def publish(self, state: Tree) -> Tree:
        return {"weights": state["generator"]["weights"], "shares": state["shares"]}

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        gan, weights, parts = self._gan, _tensors(state["generator"]["weights"]), []
        for chunk in chunks(count, 2000):
            conditions = gan.conditions(state["shares"], len(range(count)[chunk]), rng)
            generated = gan.generate(weights, tf.constant(conditions), tf.constant(draw_seed(rng)))
            parts.append(gan.codes(generated.numpy()))
        return np.concatenate(parts)

    def estimated_rows(self, state: Tree) -> float:
        return state["units"]


def _tensors(arrays: list[np.ndarray]) -> list[tf.Tensor]:
    return list(map(tf.constant, arrays))
