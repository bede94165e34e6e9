"""IFCA (Ghosh, Chung, Yin and Ramchandran, 2020): users choose among k models by their loss."""

import dataclasses
from typing import Any

import numpy as np

from fedgenbench.federated.aggregators.aggregator import (
    Aggregator,
    Stages,
    Upload,
    scratch_of,
    with_moving_average,
)
from fedgenbench.federated.aggregators.codecs import dense
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.clustered.per_cluster import MODELS, PerCluster
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models.setting import Setting

_SEEDING_ROUNDS = 3


class Ifca(PerCluster):
    """Each user trains the best of k models for its data, and each model averages its users.

    Without care, the first model to be trained wins every user, since reconstruction transfers
    between classes. So all users first share one model. Then each of the k models is fine-tuned on
    the user that the others fit worst, and so is any model that later loses all its users.
    "Worst" compares a user's loss with its loss under the shared model, because raw losses mostly
    tell how hard a class is.

    A model that is tuned on one user cannot be private. So under privacy the k models start as
    copies, and only the noise parts them.
    """

    settings = MODELS | {
        "training.warm_up": Setting(
            10, "Rounds in which ifca shares one model.", minimum=0, smoke=1
        ),
    }

    def __init__(self, inner: FedAvg, clusters: int, *, warm_up: int, sampling_rule: str) -> None:
        super().__init__(inner, (), sampling_rule=sampling_rule)
        self._clusters = clusters
        self._warm_up = warm_up
        inner.fused = False
        self._aggregator = inner.aggregator
        # Seeding picks its users, and waits for them.
        only_codecs = Stages(dense(inner.stages.up), dense(inner.stages.down))
        self._seeding = dataclasses.replace(inner.aggregator, stages=only_codecs, participation=1)

    def assign(self, federation: Federation) -> np.ndarray:
        return np.zeros(len(federation), np.int32)

    def found_clusters(self, state: Tree) -> np.ndarray:
        return state["assignment"]

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, list[AtClients]]:
        aggregator, private = self._aggregator, self._inner.stages.private
        models = list(state["inner"])
        if federation.round == self._warm_up + 1 and private:
            models = [aggregator.initial_state(models[0]["weights"])] * self._clusters
        elif federation.round == self._warm_up + 1:
            baseline = self._try(models[:1], federation)[1]
            state = state | {"baseline": baseline}
            models = self._seed(models[0], baseline, federation)

        cohort = aggregator.stages.draw(aggregator.participation, federation)
        sent = [aggregator.send(model, cohort, model=index) for index, model in enumerate(models)]
        messages, models = map(list, zip(*sent, strict=True))
        answering, silent = aggregator.stages.answering(cohort)
        choices, losses = self._choose(aggregator, messages, models, answering)
        silent.run(lambda client, got: self._received(aggregator, client, got, models), messages)
        members = np.array(answering.members, int)
        choosers = [federation.cohort(members[choices == i].tolist()) for i in range(len(models))]
        totals = [aggregator.sum(users, self._train_chosen) for users in choosers]
        moved = map(aggregator.apply, models, aggregator.with_noise(totals, federation))
        models = [with_moving_average(model, self._inner.ema_decay) for model in moved]

        assignment = state["assignment"].copy()
        assignment[members] = choices
        if federation.round == self.rounds and len(answering) < len(federation):
            absent = np.setdiff1d(federation.members, members)  # They need a model to sample from.
            assignment[absent] = self._try(models, federation.cohort(absent.tolist()))[0]
        sizes = np.bincount(assignment, minlength=len(models))
        federation.log(cluster_sizes=sizes)
        if federation.round < self.rounds and not sizes.all() and not private:
            baseline = state["baseline"][members]
            worst_first = members[np.argsort((baseline - losses) / abs(baseline), kind="stable")]
            for empty, user in zip(np.flatnonzero(sizes == 0), worst_first, strict=False):
                models[empty] = self._tune(models[assignment[user]], user, federation)
        state = state | {"assignment": assignment, "inner": models}
        return state, [self._inner.take_metrics(federation)]

    def _train_chosen(self, client: Client, message: None) -> Upload:
        start = scratch_of(client).pop("chosen")
        return Upload(start, self._inner.train_client(client, start))

    def _seed(self, shared: Tree, baseline: np.ndarray, federation: Federation) -> list[Tree]:
        """Makes the k models by fine-tuning the shared one, each on the worst-fitted user left."""
        user = int(federation.rng.integers(len(federation)))
        models, best = [self._tune(shared, user, federation)], np.full(len(federation), np.inf)
        while len(models) < self._clusters:
            best = np.minimum(best, self._try(models[-1:], federation)[1])
            best[user] = -np.inf
            user = int(np.argmax((best - baseline) / abs(baseline)))
            models.append(self._tune(shared, user, federation))
        return models

    def _tune(self, model: Tree, user: int, federation: Federation) -> Tree:
        def update(client: Client, start: Weights, extras: Any) -> Upload:
            trained = start
            for _ in range(_SEEDING_ROUNDS):
                trained = self._inner.train_client(client, trained)
            return Upload(start, trained)

        first = self._seeding.initial_state(model["weights"])
        tuned = self._seeding.round(first, federation.cohort([user]), update)[0]
        return self._aggregator.initial_state(tuned["weights"])

    def _try(self, models: list[Tree], users: Federation) -> tuple[np.ndarray, np.ndarray]:
        """`_choose`, outside of a round's own exchange."""
        messages = [self._seeding.send(model, users)[0] for model in models]
        return self._choose(self._seeding, messages, models, users)

    def _received(
        self, via: Aggregator, client: Client, messages: Tree, models: list[Tree]
    ) -> Tree:
        pairs = enumerate(zip(messages, models, strict=True))
        return [via.receive(client, got, model["weights"], i)[0] for i, (got, model) in pairs]

    def _choose(
        self, via: Aggregator, messages: Tree, models: list[Tree], users: Federation
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sends all models. Each user keeps the best, and replies with its index and loss."""

        def choose(client: Client, received: Tree) -> Tree:
            candidates = self._received(via, client, received, models)
            batches = self.trainer.batches(client)
            # On one batch, since the whole epoch would cost more than training.
            losses = [self.trainer.first_loss(weights, batches) for weights in candidates]
            best = int(np.argmin(losses))
            scratch_of(client)["chosen"] = candidates[best]
            return np.int32(best), losses[best]

        replies = users.collect(choose, messages)
        return np.array([r[0] for r in replies], np.int32), np.array([r[1] for r in replies])
