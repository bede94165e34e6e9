"""FedWeIT's decomposition of one weight matrix (Yoon et al., 2021).

    θₜ = B ∘ σ(mₜ) + Aₜ + Σₖ aₖ Kₖ

B is the base, mₜ gates its columns, Aₜ adapts it to task t, and the attention a weighs the
knowledge base K, which holds other tasks' adaptives.
"""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf


class Learnt(NamedTuple):
    """The parameters that a client trains during a task: B, mₜ, a, and A₁ to Aₜ."""

    base: Any
    gate: Any
    attention: Any
    adaptives: Any


class Given(NamedTuple):
    """What stays fixed during a task.

    Attributes:
      knowledge: The knowledge base, one flattened matrix a row.
      old_gates: mⱼ of each finished task.
      anchors: B ∘ σ(mⱼ) + Aⱼ of each, as it was when this task began.
      penalised: The entries that the penalties apply to.
    """

    knowledge: Any
    old_gates: Any
    anchors: Any
    penalised: Any


def own_part(base: Any, gate: Any, adaptive: Any) -> tf.Tensor:
    return base * tf.sigmoid(gate) + adaptive


def borrowed_part(attention: Any, knowledge: Any, shape: Any) -> tf.Tensor:
    return tf.reshape(tf.matmul(attention[None], knowledge), shape)


def compose(params: Learnt, fixed: Given) -> tf.Tensor:
    local = own_part(params.base, params.gate, params.adaptives[-1])
    if not fixed.anchors:
        return local
    return local + borrowed_part(params.attention, fixed.knowledge, local.shape)


@dataclasses.dataclass(frozen=True)
class Penalty:
    """The regulariser, by the strengths of its terms.

    Attributes:
      l1: On all adaptives, to keep them sparse.
      drift: On old tasks' weights moving, so that their adaptives absorb the base's movement.
      gate_l1: On the gate's logits.
      weight_decay: On the current adaptive and gate, and in the first task on the base.
    """

    l1: float
    drift: float
    gate_l1: float
    weight_decay: float

    def __call__(self, params: Learnt, fixed: Given) -> tf.Tensor:
        live = tf.cast(fixed.penalised, tf.float32)
        total = self.l1 * sum(tf.reduce_sum(tf.abs(a) * live) for a in params.adaptives)
        for gate, old, anchor in zip(
            fixed.old_gates, params.adaptives, fixed.anchors, strict=False
        ):
            total += self.drift * tf.nn.l2_loss((own_part(params.base, gate, old) - anchor) * live)
        if self.gate_l1:
            total += self.gate_l1 * tf.reduce_sum(tf.abs(params.gate))
        if self.weight_decay:
            decayed = [params.adaptives[-1], params.gate, *([] if fixed.anchors else [params.base])]
            total += self.weight_decay * sum(map(tf.nn.l2_loss, decayed))
        return total
