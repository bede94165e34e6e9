"""A fault is found as early as it can be, and its message says where it lies."""

import numpy as np
import pytest

import fedgenbench as fgb
from tests.optional import import_torch

torch = import_torch()


class Coins(fgb.TorchModel):
    def __init__(self, spec):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(1, 8, 8))

    def loss(self, batch):
        return (self.logits.sigmoid() - batch.images).square().mean()

    def sample(self, labels):
        return torch.bernoulli(self.logits.sigmoid().expand(len(labels), -1, -1, -1))


class Signed(Coins):
    def sample(self, labels):
        return 2 * super().sample(labels) - 1


class Flat(Coins):
    def sample(self, labels):
        return super().sample(labels).flatten(1)


class Overflows(Coins):
    def loss(self, batch):
        kl = self.logits.sum() * 0 + (np.inf if 0.7 < batch.progress < 0.8 else 0)
        return {"loss": super().loss(batch) + kl, "pixels": super().loss(batch), "kl": kl}


def run(kind, folder):
    return fgb.run("custom_images", kind, preset="smoke", output_dir=folder)[0]


@pytest.mark.parametrize(("kind", "fault"), [(Signed, "span -1 to 1"), (Flat, "shape (2, 64)")])
def test_a_faulty_sampler_costs_no_training(tmp_path, kind, fault):
    result = run(kind, tmp_path)
    assert result.error.startswith("sampling before training: ") and fault in result.error
    assert result.history() == []


def test_a_divergence_says_where_and_what_came_before(tmp_path):
    result = run(Overflows, tmp_path)  # Two rounds of two steps, on three clients.
    assert result.status == "diverged" and result.error == (
        "generator, round 2: the training loss is inf, first on client 0 at its step 1, in `kl` "
        f"(3 clients diverged). The loss up to round 1: {result.history()[-1]['loss']:.3g}"
    )
