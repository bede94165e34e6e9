"""FedWeIT (Yoon et al., 2021) on a masked model, and CONFEDMADE's changes to it (Paul et al.)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.aggregators import sparse
from fedgenbench.federated.aggregators.aggregator import Stages
from fedgenbench.federated.aggregators.server_optimizers import ServerSgd
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.algorithms.continual import fedweit_client, plateau
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import ClientBatches, Trainer
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models.base import apply_in_batches
from fedgenbench.models.decomposition import Penalty
from fedgenbench.models.setting import Setting

BASE_PHASE = "base"
KNOWLEDGE_PHASE = "knowledge_base"

_ADAPTIVE_COST = 0.7  # Each task's adaptive weights add about this fraction to a step's time.
_VALIDATION_DIVISOR = 6  # One part in so many, under the plateau schedule.


@dataclasses.dataclass(frozen=True)
class Masking:
    """CONFEDMADE's four changes. With none of them, the method is plain FedWeIT.

    A matrix entry is "live" if the model's autoregressive mask does not zero it.
    """

    synchronised: bool
    penalties: bool
    adaptives: bool
    base: bool


def kept_columns(scores: np.ndarray, sparsity: float) -> np.ndarray:
    """Marks the columns that score above the `sparsity` quantile; at sparsity 0, all."""
    if not sparsity:
        return np.ones(len(scores), bool)
    return scores > np.sort(scores)[min(int(round(sparsity * len(scores), 6)), len(scores) - 1)]


class FedWeit(Strategy):
    """Clients average sparse base weights, and share the adaptive weights of finished tasks.

    `models.decomposition` defines the terms. The server's state holds the `base` and the knowledge
    base's newest `entries`, both as packets that are ready to send, and the `live` entries.

    The model has `live_entries`, and the trainer's `work` covers one task. Compression also holds
    for the knowledge base, whose entries the server passes on as they arrived. Ranking columns
    `by_magnitude` also keeps the most closed gates.
    """

    never_private = "passes each client's task weights to the others, with no sum to hide them"
    settings = {
        "masking.synchronised": Setting(True, "All clients have the same masks."),
        "masking.penalties": Setting(True, "Only live entries are penalised."),
        "masking.adaptives": Setting(True, "Only live entries enter the knowledge base."),
        "masking.base": Setting(True, "Only live entries of the base travel."),
        "penalty.l1": Setting(1e-4, "On adaptives; smaller ones are not sent.", minimum=0),
        "penalty.drift": Setting(100.0, "On the movement of old tasks' weights.", minimum=0),
        "penalty.gate_l1": Setting(0.0, "On the gates' logits.", minimum=0),
        "penalty.weight_decay": Setting(0.0, "On the current task's parts.", minimum=0),
        "training.sparsity": Setting(0.2, "The share of columns held back.", minimum=0, maximum=1),
        "training.by_magnitude": Setting(False, "Rank columns by |m|, as published, not σ(m)."),
        "training.on_plateau": Setting(False, "Lower the rate when validation loss stalls."),
    }

    def __init__(
        self,
        trainer: Trainer,
        penalty: Penalty,
        masking: Masking,
        *,
        sparsity: float,
        by_magnitude: bool = False,
        on_plateau: bool = False,
        participation: float = 1.0,
        stages: Stages | None = None,
    ) -> None:
        super().__init__(trainer)
        self._penalty = penalty
        self._masking = masking
        self._sparsity = sparsity
        self._by_magnitude = by_magnitude
        self._on_plateau = on_plateau
        self._participation = participation
        self._stages = stages or Stages()
        self._layout = fedweit_client.Layout.of(trainer.factory)
        self._computations: dict[int, Any] = {}

    def initial_state(self, federation: Federation) -> Tree:
        factory, layout = self.trainer.factory, self._layout

        def set_up(client: Client, seed: np.int64) -> None:
            shared = weights = factory.initial_weights(np.random.default_rng(seed))
            if not self._masking.synchronised:
                weights = factory.initial_weights(client.rng)
            client.state.update(
                base=[shared[index] for index in layout.matrices],
                rest=[weights[index] for index in layout.rest],
                live=factory.with_weights(weights).model.live_entries(),
                tasks=[],
            )

        seed = federation.rng.integers(2**63)
        with federation.phase(BASE_PHASE):
            federation.run(set_up, seed)
        first = factory.initial_weights(np.random.default_rng(seed))
        live = factory.with_weights(first).model.live_entries()
        state = {"live": live, "base": [], "entries": []}
        if self._stages.server == ServerSgd() and not self._stages.down.IS_SPARSE:
            return state
        # These stages act on the base's change, so the server must keep all of it.
        matrices = [first[index] for index in layout.matrices]
        return state | {"whole": [(m, self._stages.server.first_state(m.size)) for m in matrices]}

    def round(self, state: Tree, federation: Federation) -> Tree:
        entries, done = state["entries"], (federation.round - 1) % self.rounds
        of_base = self._support(state["live"], self._masking.base)
        of_adaptives = self._support(state["live"], self._masking.adaptives)
        if not done:
            with federation.phase(KNOWLEDGE_PHASE):
                federation.run(self._begin_task, entries)
            federation.log(knowledge_entries=sum(_count(e, of_adaptives) for e in entries))
            entries = []
        with federation.phase(BASE_PHASE):
            cohort = self._stages.draw(self._participation, federation)
            cohort.run(self._receive_base, state["base"])
            cohort = self._stages.answering(cohort)[0]
            metrics = [self._train(cohort, len(federation))] if len(cohort) else []
            self.log_metrics(federation, metrics)
            uploads = cohort.collect(self._upload_base)
        if uploads:
            state = self._averaged(state, uploads, of_base, federation.rng)
        federation.log(
            base_entries_up=[_count(sent, of_base) for sent in uploads],
            base_entries_at_server=_count(state["base"], of_base),
        )
        if done + 1 == self.rounds:
            with federation.phase(KNOWLEDGE_PHASE):
                entries = federation.collect(self._upload_adaptive)
            federation.log(adaptive_entries_up=[_count(e, of_adaptives) for e in entries])
        return state | {"entries": entries}

    def _support(self, live: Weights, masked: bool) -> Weights:
        """The entries that may be sent. Sender and receiver both know them in advance."""
        return live if masked and self._masking.synchronised else list(map(np.ones_like, live))

    def _begin_task(self, client: Client, message: Tree) -> None:
        support = self._support(client.state["live"], self._masking.adaptives)
        decode = functools.partial(sparse.decode, codec=self._stages.up)
        entries = [[matrix for matrix, _ in map(decode, e, support)] for e in message]
        masked = self._masking.penalties
        fedweit_client.begin_task(self.trainer, self._layout, client, entries, masked)
        client.state[SCRATCH]["plateau"] = plateau.Plateau()

    def _receive_base(self, client: Client, message: Tree) -> None:
        support = self._support(client.state["live"], self._masking.base)
        base = client.state["base"]
        for i, packet in enumerate(message):
            matrix, present = sparse.decode(packet, support[i], self._stages.down)
            base[i] = np.where(present, matrix, base[i])
        if self._stages.up.IS_SPARSE:
            client.state[SCRATCH]["start"] = list(base)

    def _train(self, federation: Federation, everyone: int) -> AtClients:
        task, clients = federation.task, federation.clients()
        if task not in self._computations:
            sizes = task, task * everyone
            trainer: Any = self.trainer
            training = fedweit_client.training(trainer, self._layout, self._penalty, *sizes)
            self._computations = {task: training}  # Frees the last task's memory.
        scratch = clients.map(lambda client: client.state[SCRATCH])
        trained, optimizers, metrics = self._computations[task](
            clients.map(lambda client: fedweit_client.trainable_parts(client.state)),
            scratch.map(lambda kept: kept["given"]),
            scratch.map(lambda kept: kept["optimizer"]),
            clients.map(self._batches),
            scratch.map(lambda kept: kept["plateau"].pace),
        )
        federation.keep("trained", trained.map(lambda *both: both, optimizers))
        federation.run(self._after_training)
        return clients.map(lambda client, its: (client.index, its), metrics)

    def _validation_size(self, client: Client) -> int:
        return max(1, len(client.examples) // _VALIDATION_DIVISOR) if self._on_plateau else 0

    def _batches(self, client: Client) -> ClientBatches:
        examples = client.examples[self._validation_size(client) :]
        return self.trainer.batches(dataclasses.replace(client, examples=examples))

    def _after_training(self, client: Client, message: None) -> None:
        scratch = client.state[SCRATCH]
        trained, scratch["optimizer"] = client.state.pop("trained")
        fedweit_client.store_trained(client.state, *trained)
        if self._on_plateau:
            model = super().model({}, client)
            rows = client.examples[: self._validation_size(client)]
            loss = -apply_in_batches(lambda b: model.log_likelihood(b, 1), rows, client.rng).mean()
            rate = self.trainer.optimizer.learning_rate
            scratch["plateau"] = plateau.after(scratch["plateau"], float(loss), rate)

    def _packets(
        self, client: Client, matrices: Weights, wanted: Weights, masked: bool, known: Any = ()
    ) -> Tree:
        live = client.state["live"]
        sent = [a & b if masked else a for a, b in zip(wanted, live, strict=True)]
        encode = functools.partial(sparse.encode, codec=self._stages.up, rng=client.rng)
        supports, known = self._support(live, masked), known or [0] * len(live)
        parts = zip(matrices, sent, supports, known, strict=True)
        return [encode(*arrays, known=before) for *arrays, before in parts]

    def _upload_base(self, client: Client, message: None) -> Tree:
        state = client.state
        scores = (abs(gate) if self._by_magnitude else gate for gate in state["tasks"][-1]["gate"])
        columns = [kept_columns(score, self._sparsity) for score in scores]
        start = state[SCRATCH].pop("start", ())
        return self._packets(client, state["base"], columns, self._masking.base, start)

    def _upload_adaptive(self, client: Client, message: None) -> Tree:
        adaptives = client.state["tasks"][-1]["adaptive"]
        large = [abs(matrix) > self._penalty.l1 for matrix in adaptives]
        return self._packets(client, adaptives, large, self._masking.adaptives)

    def _averaged(
        self, state: Tree, uploads: Sequence[Tree], supports: Weights, rng: np.random.Generator
    ) -> Tree:
        """Each entry's mean over the clients that sent it. What nobody sent stays absent."""
        stages, base, whole = self._stages, [], []
        for i, packets in enumerate(zip(*uploads, strict=True)):
            matrix, sent = sparse.mean(packets, supports[i], stages.up)
            before, optimizer = state["whole"][i] if "whole" in state else (0, None)
            if "whole" in state:
                optimizer, move = stages.server.step(optimizer, (sent * (matrix - before)).ravel())
                matrix = before + sent * move.reshape(matrix.shape)
                whole.append((matrix, optimizer))
            base.append(sparse.encode(matrix, sent, supports[i], stages.down, rng, before))
        return state | {"base": base} | ({"whole": whole} if whole else {})

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        return (1 + _ADAPTIVE_COST * (task + 1)) * super().estimate_seconds(sizes, workers, task)

    def publish(self, state: Tree) -> Tree:
        return {}

    def weights(self, published: Tree, client: Client) -> Weights:
        return fedweit_client.task_weights(self._layout, client.state, client.task)

    def stored_entries(self, client: Client) -> int:
        """Counts the live entries that are not 0 in the base, or exceed `l1` in an adaptive."""
        state, l1 = client.state, self._penalty.l1
        layers = [(state["base"], 0.0), *((task["adaptive"], l1) for task in state["tasks"])]
        return sum(
            np.count_nonzero((abs(matrix) > least) & live)
            for matrices, least in layers
            for matrix, live in zip(matrices, state["live"], strict=True)
        )

    def attention_weights(self, client: Client) -> list[np.ndarray]:
        """For each task, the weight of each knowledge-base entry, averaged over the matrices."""
        return [np.mean(task["attention"], axis=0) for task in client.state["tasks"]]


def _count(packets: Sequence[sparse.Packet], supports: Weights) -> int:
    return sum(map(np.count_nonzero, map(sparse.positions, packets, supports)))
