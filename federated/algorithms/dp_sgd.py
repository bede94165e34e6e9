"""DP-SGD (Abadi et al., 2016) across clients. It protects each row or image."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.aggregators.aggregator import served_weights, with_moving_average
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Role, Weights
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.federated.privacy.budget import noise_scales
from fedgenbench.models.chunking import unflatten

_STEP = "clipped gradients"
_SIZE_SHARE = 0.01  # Of the budget in zCDP, for the number of rows if that is not public.


def spend_on_gradients(
    federation: Federation, what: str, rounds: int, participation: float, sampling: float
) -> None:
    """Spends the rest of the budget on one noisy sum a round, over each round's cohort.

    The cohorts are drawn ahead, and the noise is set for the client that joins most often. They are
    no secret, so only the `sampling` of a client's rows earns credit.
    """
    later = (federation._in_round(number) for number in range(1, rounds + 1))
    cohorts = (future.independent_cohort(participation).members for future in later)
    uses = max(collections.Counter(member for cohort in cohorts for member in cohort).values())
    federation.ledger.gaussian(what, federation.ledger.least_sigma(uses, sampling), uses, sampling)


class DpSgd(Strategy):
    """Each round is one step of the server's optimiser, on a noisy sum of clipped gradients.

    `rows` counts the examples of all clients, if that is public. `sampling` is the chance that an
    example joins its client's batch.
    """

    def __init__(
        self,
        trainer: Trainer,
        *,
        rows: int | None,
        participation: float,
        sampling: float,
        clip_norm: float,
        **options: Any,
    ) -> None:
        if any(group.every > 1 for group in trainer.groups.values()):
            raise ValueError("DP-SGD steps all groups together. Leave `group_every` out.")
        if trainer.factory.prototype.updated:
            raise InterfaceError(
                "loss",
                "changes a variable, which DP-SGD resets for each example. Use `batch.progress` to "
                "count, and layer normalisation in place of batch normalisation.",
            )
        if trainer.factory.prototype.learns_locally:
            raise InterfaceError("local_variables", "cannot be trained by DP-SGD. Try unit=client.")
        super().__init__(trainer, **options)
        trainer.factory.make_private()
        self.personalised = self.sampling_rule != "model"
        self._rows = rows
        self._participation = participation
        self._sampling = sampling
        self._clip_norm = clip_norm

    def initial_state(self, federation: Federation) -> Tree:
        ledger, rows = federation.ledger, self._rows or 0.0
        if not rows:
            sigma = noise_scales(_SIZE_SHARE * ledger.budget.rho, 1, 0, 1.0)[0]
            with federation.phase("start_up"):
                exact = federation.sum(lambda client, _: np.int32(len(client.examples)))
            what = f"the number of {'rows' if self.trainer.factory.tabular else 'images'}"
            noisy = ledger.gaussian(what, sigma).add_noise(exact, federation.members)
            rows = max(1.0, float(noisy))
        spend_on_gradients(federation, _STEP, self.rounds, self._participation, self._sampling)
        weights = self.trainer.factory.initial_weights(federation.rng)
        return {"weights": weights, "optimizer": self.trainer.fresh_optimizer(), "rows": rows}

    def round(self, state: Tree, federation: Federation) -> Tree:
        trainer, cohort = self.trainer, federation.independent_cohort(self._participation)
        roles = trainer.factory.prototype.roles
        trained = [position for position, role in enumerate(roles) if role is Role.TRAINABLE]
        sent = {p: a for p, a in enumerate(state["weights"]) if roles[p] is not Role.FROZEN}

        def gradients(client: Client, received: Weights) -> np.ndarray:
            arrived = dict(zip(sent, received, strict=True))
            weights = [arrived.get(p, frozen) for p, frozen in enumerate(state["weights"])]
            one_each = trainer.batches_at(client, client._poisson_sample(self._sampling)[:, None])
            # Otherwise a row's `progress`, and so its gradient, would depend on the other rows.
            one_each = one_each._replace(progress=one_each.progress[[1, 1]])
            total, client.state["metrics"] = trainer.clipped_gradients(
                weights, one_each, self._clip_norm
            )
            return np.concatenate([total[position] for position in trained], axis=None)

        summed = cohort.sum(gradients, list(sent.values())) / self._clip_norm
        metrics = cohort.clients().map(lambda client: (client.index, client.state.pop("metrics")))
        self.log_metrics(federation, [metrics])
        noisy = federation.ledger.find_step(_STEP).add_noise(summed, cohort.members)
        expected = self._sampling * state["rows"] * len(cohort) / len(federation)
        flat, zeros = (noisy * self._clip_norm / expected).astype("f"), trainer.factory.zeros
        parts = iter(unflatten(flat, [zeros[position].shape for position in trained]))
        mean = [next(parts) if p in trained else zero for p, zero in enumerate(zeros)]
        weights, optimizer = trainer.descend(state["weights"], state["optimizer"], mean)
        state = state | {"weights": weights, "optimizer": optimizer}
        return with_moving_average(state, self.ema_decay)

    def publish(self, state: Tree) -> Tree:
        return served_weights(state)

    def weights(self, published: Tree, client: Client) -> Weights:
        return published

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        """One example's gradient is taken to cost as much as a step on a batch of one."""
        work = dataclasses.replace(self.trainer.work, batch_size=1, local_steps=1, local_epochs=0)
        single = Strategy(dataclasses.replace(self.trainer, work=work))
        examples = self._participation * self._sampling * sum(sizes)
        return examples * single.estimate_seconds([1], 1) / min(workers, len(sizes))

    def estimated_rows(self, state: Tree) -> float:
        return state["rows"]
