"""Trains a `TorchModel`. Its weights enter and leave as arrays, which TFF then carries."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from fedgenbench.federated.client import optimizers
from fedgenbench.federated.client.model_factory import Gradients, Group, Weights
from fedgenbench.federated.client.torch_models import (
    CPU,
    TorchFactory,
    as_array,
    as_seed,
    as_tensor,
    as_view,
    channels_first,
)
from fedgenbench.federated.client.trainer import (
    NO_PENALTY,
    ClientBatches,
    ClientMetrics,
    OptimizerState,
    QuadraticPenalty,
    Trainer,
    Update,
)
from fedgenbench.models.common import Batch, TableBatch


class TorchTrainer(Trainer):
    factory: TorchFactory

    def update(
        self,
        weights: Weights,
        optimizer: OptimizerState,
        batches: ClientBatches,
        penalty: QuadraticPenalty = NO_PENALTY,
    ) -> Update:
        steps, turns = int(optimizer.steps), self.turns
        with self.factory.on_device(weights) as instance:
            variables, device = instance.variables, instance.device
            slots = [[as_tensor(array, device) for array in held] for held in optimizer.slots]
            penalty = QuadraticPenalty(*(self._of_trainable(part, device) for part in penalty))
            logged = []
            totals: Gradients = {}
            for batch, rate in self._each(batches, device):
                steps += 1
                for number, (every, names) in enumerate(turns):
                    if steps % every:
                        continue
                    seeded = batch._replace(seed=as_seed([batch.seed, number])) if number else batch
                    losses, gradients = instance.loss_and_gradients(seeded, names)
                    if not number:
                        logged.append(losses)
                    if self.track_gradients:
                        _add(totals, gradients, every)
                    with torch.no_grad():
                        gradients = penalty.added_to(gradients, variables)
                        for group in (self.groups[name] for name in names):
                            self._step(variables, slots, gradients, group, steps // every, rate)
            trained, state = instance.read(), _state(steps, slots)
        means = (
            self._as_weights(totals, max(1, len(batches.labels))) if self.track_gradients else []
        )
        trained = self.factory.prototype.with_frozen(trained, weights)
        metrics = self._metrics(logged, batches)
        learnt = itertools.compress(trained, self.factory.prototype.trainable)
        if not all(np.isfinite(array).all() for array in learnt):  # The last step can do that.
            metrics.summed_losses[0] = np.nan
        return Update(trained, state, metrics, means)

    def _metrics(self, logged: list[torch.Tensor], batches: ClientBatches) -> ClientMetrics:
        losses = (
            as_array(torch.stack(logged)) if logged else np.zeros((0, 1 + len(self.terms)), "f")
        )
        steps = next((n for n, x in enumerate(losses[:, 0], 1) if not np.isfinite(x)), len(losses))
        summed = losses[:steps].sum(axis=0) * np.float32(batches.labels.shape[1])
        return ClientMetrics(summed, np.int64(batches.labels.size), np.int32(steps))

    def _of_trainable(self, arrays: Sequence[Any], device: torch.device) -> list[Any]:
        pairs = zip(self.factory.prototype.trainable, arrays, strict=bool(arrays))
        return [as_tensor(array, device) if trains else None for trains, array in pairs]

    def _as_weights(self, totals: Gradients, count: int = 1) -> Weights:
        """Their means, and zeros for the weights without a gradient."""
        return [
            as_array(totals[position] / count) if position in totals else zeros
            for position, zeros in enumerate(self.factory.zeros)
        ]

    def _each(self, batches: ClientBatches, device: torch.device) -> Iterator[tuple[Any, float]]:
        """Each batch, and the learning rate of its step."""
        count, (start, end) = len(batches.labels), batches.progress
        done = np.linspace(start, end, count + 1, dtype=np.float32)
        rates = np.broadcast_to(self.optimizer.rate(done[0], done[:-1], done[1:]), count)
        seeds = np.random.default_rng(batches.seed).integers(2**32, size=count).tolist()
        # All at once, since a GPU must finish its work before each copy.
        inputs, labels = as_view(batches.inputs).to(device), as_tensor(batches.labels, device)
        for index in range(count):
            rest = seeds[index], float(done[index + 1])
            if self.factory.tabular:
                yield TableBatch(inputs[index].long(), *rest), float(rates[index])
            else:
                images = channels_first(inputs[index] / 255)
                yield Batch(images, labels[index], *rest), float(rates[index])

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
            slopes = list(torch._foreach_mul(slopes, scale))
        if rule.shrinkage:
            torch._foreach_mul_(weights, 1 - rate * rule.shrinkage)
        if isinstance(rule, optimizers.Muon):
            for at in reversed([at for at, w in enumerate(weights) if rule.takes(w.shape)]):
                weight, slope = weights.pop(at), slopes.pop(at)
                momentum = slots[positions.pop(at)][0].mul_(rule.beta1).add_(slope)
                ahead = (slope + rule.beta1 * momentum).flatten(1)
                weight.sub_(rule.orthogonal(ahead, torch.einsum).reshape_as(weight), alpha=rate)
        if isinstance(rule, optimizers.Adam) and weights:
            first, second = ([slots[p][moment] for p in positions] for moment in (0, 1))
            device = weights[0].device
            counts = list(torch.full([len(positions)], number - 1.0, device=device))
            # The fused kernel takes a gradient to be laid out like its weight.
            slopes = [
                g if g.stride() == w.stride() else torch.empty_like(w).copy_(g)
                for g, w in zip(slopes, weights, strict=True)
            ]
            options: Any = {"amsgrad": False, "maximize": False, "weight_decay": 0, "eps": 1e-8}
            options |= {"beta1": rule.beta1, "beta2": rule.beta2, "lr": rate}
            fused = device.type in ("cpu", "cuda") and all(w.is_contiguous() for w in weights)
            adam(weights, slopes, first, second, [], counts, fused=fused, foreach=False, **options)
            return
        for position, weight, slope in zip(positions, weights, slopes, strict=True):
            if isinstance(rule, optimizers.RmsProp):  # With PyTorch's constants.
                square = slots[position][0].mul_(0.99).addcmul_(slope, slope, value=0.01)
                slope = slope / (square.sqrt() + 1e-8)
            weight.sub_(slope, alpha=rate)

    def first_loss(self, weights: Weights, batches: ClientBatches) -> np.float32:
        with self.factory.on_device(weights) as instance:
            batch, _ = next(self._each(batches, instance.device))
            return as_array(instance.loss_and_gradients(batch)[0])[0]

    def first_gradients(
        self, weights: Weights, batches: ClientBatches
    ) -> tuple[Weights, ClientMetrics]:
        with self.factory.on_device(weights) as instance:
            batch, _ = next(self._each(batches, instance.device))
            losses, gradients = instance.loss_and_gradients(batch, tuple(self.groups))
        first = batches._replace(labels=batches.labels[:1])
        return self._as_weights(gradients), self._metrics([losses], first)

    def clipped_gradients(
        self, weights: Weights, batches: ClientBatches, norm: float
    ) -> tuple[Weights, ClientMetrics]:
        totals: Gradients = {}
        with self.factory.on_device(weights) as instance:
            start = [variable.detach().clone() for variable in instance.variables]
            logged = []
            for batch, _ in self._each(batches, instance.device):
                # Every time, so that no batch leaves anything behind for the next one's gradient.
                losses, gradients = instance.holding(start).loss_and_gradients(batch)
                logged.append(losses)
                if math.isfinite(length := _length(gradients.values())):
                    _add(totals, gradients, norm / max(length, norm))
        return self._as_weights(totals), self._metrics(logged, batches)

    def descend(
        self, weights: Weights, optimizer: OptimizerState, gradients: Weights
    ) -> tuple[Weights, OptimizerState]:
        """On the CPU: moving the weights and their slots would cost more than this one step."""
        variables, steps = self._of_trainable(weights, CPU), int(optimizer.steps)
        slots = [list(map(as_tensor, arrays)) for arrays in optimizer.slots]
        before, after = (np.float32((steps + n) / self.work.rounds) for n in (0, 1))
        rate = float(self.optimizer.rate(before, before, after))
        slopes = dict(enumerate(self._of_trainable(gradients, CPU)))
        for group in self.groups.values():
            self._step(variables, slots, slopes, group, steps + 1, rate)
        pairs = zip(variables, weights, strict=True)
        return [old if new is None else new.numpy() for new, old in pairs], _state(steps + 1, slots)


def _add(totals: Gradients, gradients: Gradients, factor: float) -> None:
    for position in gradients.keys() - totals.keys():
        totals[position] = torch.zeros_like(gradients[position])
    scaled = torch._foreach_mul(list(gradients.values()), factor)
    torch._foreach_add_([totals[position] for position in gradients], scaled)


def _length(gradients: Iterable[torch.Tensor]) -> float:
    return float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(list(gradients)))))


def _state(steps: int, slots: Sequence[Sequence[torch.Tensor]]) -> OptimizerState:
    arrays = [[slot.cpu().numpy() for slot in held] for held in slots]
    return OptimizerState(np.int32(steps), arrays)
