"""A PyTorch model on another device against the same model on the CPU. It needs no TensorFlow.

PyTorch's `lazy` device computes on the CPU, but refuses a CPU's tensors, as a GPU does.
With a GPU and only PyTorch: python -m pytest --noconftest tests/federated/client/test_devices.py
"""

import functools
import subprocess
import sys
from concurrent import futures

import numpy as np
import pytest

from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.optimizers import AdamW, RmsProp, Sgd
from fedgenbench.federated.client.trainer import ClientBatches, QuadraticPenalty
from fedgenbench.federated.runtime.torch_devices import TorchDevices
from fedgenbench.models.common import Batch
from tests.optional import import_torch

torch = import_torch()
nn = torch.nn

from torch._lazy import ts_backend  # noqa: E402

from fedgenbench.federated.client.torch_models import TorchFactory  # noqa: E402
from fedgenbench.federated.client.torch_trainer import TorchTrainer  # noqa: E402
from fedgenbench.models.torch_base import TorchModel  # noqa: E402

SHAPE = 4, 5, 3
GPU = pytest.param("cuda:0", marks=pytest.mark.skipif("not torch.cuda.is_available()"))
start_lazy_device = functools.cache(ts_backend.init)


@pytest.fixture(params=["lazy:0", GPU])
def device(request, monkeypatch):
    start_lazy_device()
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # It keeps only three digits.
    return request.param


class NamesNoDevice(TorchModel):
    """It keeps tensors in all kinds of places, and makes more as it goes."""

    def __init__(self):
        super().__init__()
        self.base = nn.Conv2d(3, 4, 2).requires_grad_(False)
        self.head = nn.Linear(48, 2)
        self.register_buffer("calls", torch.zeros(()))
        self.shift, self.nested = torch.rand(2), {"scales": [(torch.rand(2) + 1,)]}

    def encode(self, batch):
        features = self.base(batch.images).tanh().flatten(1)
        return self.head(features) * self.nested["scales"][0][0] + self.shift + torch.arange(2)

    def loss(self, batch):
        self.calls += 1
        logits = self.encode(batch)
        loss = nn.functional.cross_entropy(logits, batch.labels, reduction="sum")
        return {"loss": loss, "on_cpu": torch.tensor(float(logits.device.type == "cpu"))}

    def sample(self, labels):
        return torch.rand(len(labels), 3, 4, 5) * labels[:, None, None, None]


def set_up(kind=NamesNoDevice, rule=None, size=(3, 4), mixed=False):
    factory, rng = TorchFactory(kind, SHAPE, mixed), np.random.default_rng(0)
    trainer = TorchTrainer(factory, rule or Sgd(0.1), ClientWork(1, 4, 3), track_gradients=True)
    pixels, labels = rng.integers(256, size=(*size, *SHAPE), dtype="u1"), rng.integers(2, size=size)
    batches = ClientBatches(pixels, labels, np.array([1, 2]), np.array([0, 1], "f"), 12)
    return trainer, factory.initial_weights(rng), batches


def assert_close(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("rule", [Sgd(0.1), AdamW(0.01, clip_norm=0.3), RmsProp(0.002)])
def test_training_gives_the_weights_of_the_cpu(device, rule):
    trainer, first, batches = set_up(rule=rule)
    penalty = QuadraticPenalty([np.float32(0.5)] * len(first), first, first)

    def two_rounds():
        one = trainer.update(first, trainer.fresh_optimizer(), batches, penalty)
        return trainer.update(one.weights, one.optimizer, batches, penalty)

    here = two_rounds()
    with TorchDevices([device]) as devices:
        there = two_rounds()
    assert devices.used == {device} and not np.allclose(here.weights[2], first[2])
    assert_close([*there.weights, *there.gradients], [*here.weights, *here.gradients])
    assert (here.metrics.summed_losses[1], there.metrics.summed_losses[1]) == (12, 0)


def test_clipped_gradients_are_those_of_a_plain_loop_on_the_cpu(device):
    trainer, weights, batches = set_up(size=(6, 1))
    model, expected, lengths = trainer.factory.build().holding(weights).module, [0, 0], []
    for pixels, labels in zip(batches.inputs, batches.labels, strict=True):
        model.zero_grad()
        batch = Batch(torch.tensor(pixels).permute(0, 3, 1, 2) / 255, torch.tensor(labels), 0, 0)
        model.loss(batch)["loss"].backward()
        lengths.append(nn.utils.clip_grad_norm_(model.parameters(), 2.0))
        expected = [t + p.grad for t, p in zip(expected, model.head.parameters(), strict=True)]
    trainer.factory.make_private()
    with TorchDevices([device]):
        totals, metrics = trainer.clipped_gradients(weights, batches, 2.0)
    assert min(lengths) < 2 < max(lengths) and metrics.summed_losses[1] == 0
    assert_close(totals[2:4], expected)


class Remembers(TorchModel):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = nn.Parameter(torch.zeros(())), torch.zeros(2)

    def loss(self, batch):
        self.seen += 1
        return self.weight * self.seen.sum()


def test_under_privacy_no_example_leaves_anything_on_the_device(device):
    trainer, weights, batches = set_up(Remembers, size=(6, 1))
    trainer.factory.make_private()
    with TorchDevices([device]):
        (total,), _ = trainer.clipped_gradients(weights, batches, 1000.0)
    assert total == 6 * 4  # Each finds the 1 of the call that built the model, and adds its own.


def test_samples_and_codes_are_made_there_from_the_seed(device):
    trainer, weights, batches = set_up()
    batch = trainer.factory.batch(batches.inputs[0], batches.labels[0], [0, 0], 1.0)
    codes = trainer.factory.with_weights(weights).model.encode(batch)
    with TorchDevices([device]) as devices:
        model = trainer.factory.with_weights(weights).model
        assert_close(model.encode(batch), codes)
        one, other, same = (model.sample(np.arange(2), [n, 0]) for n in (1, 2, 1))
    assert devices.used and one.shape == (2, *SHAPE) and not one[0].any() and one[1].all()
    assert not np.array_equal(one, other)
    assert np.array_equal(one, same) or device == "lazy:0"  # That draws when a tensor is read.


class Mixed(NamesNoDevice):
    def loss(self, batch):
        halved = self.head(torch.zeros(48)).dtype == torch.bfloat16
        return {"loss": super().loss(batch)["loss"], "halved": torch.tensor(float(halved))}

    def sample(self, labels):
        return self.base(torch.ones(len(labels), 3, 5, 6))[:, :3].sigmoid()


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_mixed_precision_computes_in_bfloat16_and_keeps_float32_weights(device):
    def outcome(mixed):
        trainer, first, batches = set_up(Mixed, Sgd(0.01), mixed=mixed)
        with TorchDevices([device]):
            update = trainer.update(first, trainer.fresh_optimizer(), batches)
            images = trainer.factory.with_weights(first).model.sample(np.arange(2), [0, 0])
        assert update.metrics.summed_losses[1] == 12 * mixed
        return update.weights[2] - first[2], images

    for exact, rounded in zip(outcome(False), outcome(True), strict=True):
        assert rounded.dtype == np.float32
        assert 1e-5 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.03


def test_clients_are_spread_over_the_devices_with_one_model_on_each():
    built = []
    trainer, first, batches = set_up(lambda: built.append(1) or NamesNoDevice())
    start, before = (first, trainer.fresh_optimizer(), batches), len(built)
    with TorchDevices(["cpu:0", "cpu:1"]) as devices, futures.ThreadPoolExecutor(5) as threads:
        updates = list(threads.map(lambda _: trainer.update(*start), range(10)))
    assert devices.used == {"cpu:0", "cpu:1"} and len(built) == before + 2
    assert all(np.array_equal(update.weights[2], updates[0].weights[2]) for update in updates)


@pytest.mark.slow
def test_the_trainer_imports_without_tensorflow():
    code = (
        "import sys; sys.modules['tensorflow'] = None; import fedgenbench as fgb; "
        "import fedgenbench.federated.client.torch_trainer; fgb.TorchModel, fgb.Batch, fgb.Setting"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
