"""Trains a `TorchModel`. Its weights enter and leave as arrays, which TFF then carries."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from fedgenbench.federated.client import optimizers
from fedgenbench.federated.client.model_factory import Gradients, Group, Weights
from fedgenbench.federated.client.torch_models import as_seed, as_tensor, channels_first
from fedgenbench.federated.client.trainer import (
    NO_PENALTY,
    ClientBatches,
    ClientMetrics,
    OptimizerState,
    QuadraticPenalty,
    Trainer,
    Update,
)
from fedgenbench.models.base import Batch, TableBatch


class TorchTrainer(Trainer):
    def update(
        self,
        weights: Weights,
        optimizer: OptimizerState,
        batches: ClientBatches,
        penalty: QuadraticPenalty = NO_PENALTY,
    ) -> Update:
        instance = self.factory.with_weights(weights)
        variables = instance.variables
        slots = [list(map(as_tensor, arrays)) for arrays in optimizer.slots]
        penalty = QuadraticPenalty(*(list(map(as_tensor, part)) for part in penalty))
        totals = [torch.zeros(v.shape) for v in variables] if self.track_gradients else []
        summed, steps, turns = np.zeros(1 + len(self.terms), "f"), int(optimizer.steps), self.turns
        for batch, rate in self._each(batches):
            steps += 1
            for number, (every, names) in enumerate(turns):
                if steps % every:
                    continue
                seeded = batch._replace(seed=as_seed([batch.seed, number])) if number else batch
                losses, gradients = instance.loss_and_gradients(seeded, names)
                summed += 0 if number else losses
                for position in gradients if totals else ():
                    totals[position] += every * gradients[position]
                with torch.no_grad():
                    gradients = penalty.added_to(gradients, variables)
                    for group in (self.groups[name] for name in names):
                        self._step(variables, slots, gradients, group, steps // every, rate)
        means = [total.numpy() / np.float32(max(1, len(batches.labels))) for total in totals]
        return Update(instance.read(), _state(steps, slots), _metrics(summed, batches), means)

    def _each(self, batches: ClientBatches) -> Iterator[tuple[Any, float]]:
        """Each batch, and the learning rate of its step."""
        count, (start, end) = len(batches.labels), batches.progress
        done = np.linspace(start, end, count + 1, dtype=np.float32)
        rates = np.broadcast_to(self.optimizer.rate(done[0], done[:-1], done[1:]), count)
        seeds = np.random.default_rng(batches.seed).integers(2**32, size=count).tolist()
        for index, inputs in enumerate(batches.inputs):
            rest = seeds[index], float(done[index + 1])
            if self.factory.tabular:
                yield TableBatch(as_tensor(inputs), *rest), float(rates[index])
            else:
                images = channels_first(as_tensor(inputs / np.float32(255)))
                yield Batch(images, as_tensor(batches.labels[index]), *rest), float(rates[index])

    def _step(
        self,
        variables: Sequence[torch.Tensor],
        slots: Sequence[Sequence[torch.Tensor]],
        gradients: Gradients,
        group: Group,
        number: int,
        rate: float,
    ) -> None:
        """As `torch.optim`'s classes step. Those are slow to load, and we keep their state."""
        rule, positions, slopes = self._share_of(group, gradients)
        weights, rate = [variables[position] for position in positions], group.rate * rate
        if not positions:
            return
        if rule.clip_norm:
            scale = rule.clip_norm / max(_length(slopes), rule.clip_norm)
            slopes = [slope * scale for slope in slopes]
        for weight in weights if rule.shrinkage else ():
            weight.mul_(1 - rate * rule.shrinkage)
        if isinstance(rule, optimizers.Adam):
            first, second = ([slots[p][moment] for p in positions] for moment in (0, 1))
            counts = list(torch.full([len(positions)], number - 1.0))
            # The fused kernel takes a gradient to be laid out like its weight.
            slopes = [
                g if g.stride() == w.stride() else torch.empty_like(w).copy_(g)
                for g, w in zip(slopes, weights, strict=True)
            ]
            options: Any = {"amsgrad": False, "maximize": False, "weight_decay": 0, "eps": 1e-8}
            options |= {"beta1": rule.beta1, "beta2": rule.beta2, "lr": rate}
            fused = all(weight.is_contiguous() for weight in weights)
            adam(weights, slopes, first, second, [], counts, fused=fused, foreach=False, **options)
            return
        for position, weight, slope in zip(positions, weights, slopes, strict=True):
            if isinstance(rule, optimizers.RmsProp):  # With PyTorch's constants.
                square = slots[position][0].mul_(0.99).addcmul_(slope, slope, value=0.01)
                slope = slope / (square.sqrt() + 1e-8)
            weight.sub_(slope, alpha=rate)

    def first_loss(self, weights: Weights, batches: ClientBatches) -> np.float32:
        batch, _ = next(self._each(batches))
        return self.factory.with_weights(weights).loss_and_gradients(batch)[0][0]

    def clipped_gradients(
        self, weights: Weights, batches: ClientBatches, norm: float
    ) -> tuple[Weights, ClientMetrics]:
        totals, summed = list(map(np.zeros_like, weights)), np.zeros(1 + len(self.terms), "f")
        for batch, _ in self._each(batches):
            # Every time, so that no batch leaves anything behind for the next one's gradient.
            losses, gradients = self.factory.with_weights(weights).loss_and_gradients(batch)
            summed += losses
            length = _length(gradients.values())
            for position, slope in gradients.items() if math.isfinite(length) else ():
                totals[position] += (slope * (norm / max(length, norm))).numpy()
        return totals, _metrics(summed, batches)

    def descend(
        self, weights: Weights, optimizer: OptimizerState, gradients: Weights
    ) -> tuple[Weights, OptimizerState]:
        variables, steps = [torch.tensor(array) for array in weights], int(optimizer.steps)
        slots = [list(map(as_tensor, arrays)) for arrays in optimizer.slots]
        before, after = (np.float32((steps + n) / self.work.rounds) for n in (0, 1))
        rate = float(self.optimizer.rate(before, before, after))
        slopes = dict(enumerate(map(as_tensor, gradients)))
        for group in self.groups.values():
            self._step(variables, slots, slopes, group, steps + 1, rate)
        return [variable.numpy() for variable in variables], _state(steps + 1, slots)


def _length(gradients: Iterable[torch.Tensor]) -> float:
    return float(torch.linalg.vector_norm(torch.stack([g.norm() for g in gradients])))


def _state(steps: int, slots: Sequence[Sequence[torch.Tensor]]) -> OptimizerState:
    return OptimizerState(np.int32(steps), [[slot.numpy() for slot in held] for held in slots])


def _metrics(summed: np.ndarray, batches: ClientBatches) -> ClientMetrics:
    labels = batches.labels
    return ClientMetrics(summed * np.float32(labels.shape[1]), np.int64(labels.size))
