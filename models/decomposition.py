"""FedWeIT's decomposition of one weight matrix (Yoon et al., 2021).

    θₜ = B ∘ σ(mₜ) + Aₜ + Σₖ aₖ Kₖ

B is the base that all tasks share, and the gate mₜ scales its columns for task t. Aₜ holds that
task's adaptive weights ("adaptives"). The attention a weighs the knowledge base K, which holds
the adaptives of other tasks.
"""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf


class TrainableParts(NamedTuple):
    """What a client trains during a task: B, mₜ, a, and A₁ to Aₜ."""

    base: Any
    gate: Any
    attention: Any
    adaptives: Any


class Given(NamedTuple):
    """What stays fixed during a task. Checkpoints store this class's name and its fields' names."""

    knowledge: Any  # The knowledge base, with one flattened matrix in each row.
    old_gates: Any  # mⱼ of each finished task.
    anchors: Any  # B ∘ σ(mⱼ) + Aⱼ of each finished task, as it was when this task began.
    penalised: Any  # The entries that the penalties apply to.


def local_part(base: Any, gate: Any, adaptive: Any) -> tf.Tensor:
    return base * tf.sigmoid(gate) + adaptive


def compose(parts: TrainableParts, fixed: Given) -> tf.Tensor:
    local = local_part(parts.base, parts.gate, parts.adaptives[-1])
    if not fixed.anchors:
        return local
    return local + tf.reshape(tf.matmul(parts.attention[None], fixed.knowledge), local.shape)


@dataclasses.dataclass(frozen=True)
class Penalty:
    """FedWeIT's regulariser. Each attribute is the strength of one term."""

    l1: float  # On all adaptives, to keep them sparse.
    drift: float  # On changes to old tasks' weights, so that their adaptives offset the base's.
    gate_l1: float  # On the gate's logits.
    weight_decay: float  # On the current adaptive and gate, and in the first task on the base.

    def __call__(self, parts: TrainableParts, fixed: Given) -> tf.Tensor:
        live = tf.cast(fixed.penalised, tf.float32)
        total = self.l1 * sum(tf.reduce_sum(tf.abs(a) * live) for a in parts.adaptives)
        for gate, old, anchor in zip(fixed.old_gates, parts.adaptives, fixed.anchors, strict=False):
            total += self.drift * tf.nn.l2_loss((local_part(parts.base, gate, old) - anchor) * live)
        if self.gate_l1:
            total += self.gate_l1 * tf.reduce_sum(tf.abs(parts.gate))
        if self.weight_decay:
            decayed = [parts.adaptives[-1], parts.gate, *([] if fixed.anchors else [parts.base])]
            total += self.weight_decay * sum(map(tf.nn.l2_loss, decayed))
        return total
