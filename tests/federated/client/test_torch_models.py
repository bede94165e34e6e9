"""A PyTorch model's training against a plain PyTorch loop on the same batches."""

import numpy as np
import pytest
import tensorflow as tf

from fedgenbench.data.examples import DataSpec
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.feddyn import FedDyn
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.algorithms.averaging.scaffold import Scaffold
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam, AdamW, Muon, RmsProp, Sgd
from fedgenbench.federated.runtime.context import Runtime
from tests.federated import toys
from tests.optional import import_torch

torch = import_torch()
nn = torch.nn

from fedgenbench.federated.client.torch_models import TorchFactory  # noqa: E402
from fedgenbench.federated.client.torch_trainer import TorchTrainer  # noqa: E402
from fedgenbench.models.base import Batch, Model  # noqa: E402
from fedgenbench.models.torch_base import TorchModel  # noqa: E402

COLOUR = DataSpec((4, 5, 3), classes=2, binary=False)
TARGET = np.random.default_rng(0).standard_normal((16, 20, 2, 2), np.float32)


def trainer_of(kind, optimizer, spec=COLOUR, batch_size=4):
    factory = TorchFactory(kind, spec.shape)
    return TorchTrainer(factory, optimizer, ClientWork(3, batch_size, 3))


class Convolutions(TorchModel):
    def __init__(self):
        super().__init__()
        frozen = nn.Conv2d(3, 4, 2).requires_grad_(False)
        self.net = nn.Sequential(
            frozen, nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(48, 2)
        )

    def loss(self, batch):
        return nn.functional.cross_entropy(self.net(batch.images), batch.labels)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Sgd(0.1), lambda p: torch.optim.SGD(p, 0.1)),
        (Adam(0.01, beta1=0.5), lambda p: torch.optim.Adam(p, 0.01, (0.5, 0.999))),
        (AdamW(0.01, beta2=0.9, clip_norm=0.3), lambda p: torch.optim.AdamW(p, 0.01, (0.9, 0.9))),
        (RmsProp(0.002), lambda p: torch.optim.RMSprop(p, 0.002)),
    ],
)
def test_one_client_gives_the_weights_of_a_plain_loop(runtime, ours, theirs):
    method = FedAvg(trainer := trainer_of(Convolutions, ours))
    states, population = toys.play(runtime, method, toys.clients([12], COLOUR))
    model = Convolutions()
    tensors = [*model.parameters(), *model.buffers()]
    for tensor, value in zip(tensors, states[0]["weights"], strict=True):
        tensor.data.copy_(torch.tensor(value))
    optimizer = theirs([p for p in model.parameters() if p.requires_grad])
    for number in 1, 2, 3:
        batches = trainer.batches(population.client(0, number, 0))
        for pixels, labels in zip(batches.inputs, batches.labels, strict=True):
            images = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
            optimizer.zero_grad()
            model.loss(Batch(images, torch.tensor(labels).long(), 0, 0)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), ours.clip_norm or np.inf)
            optimizer.step()
    last = method.weights(states[-1]["weights"], population.client(0, 0, 0))
    for array, tensor in zip(last, tensors, strict=True):
        np.testing.assert_allclose(array, tensor.detach(), atol=1e-5)
    assert last[-1] == 9  # Batch normalisation's counter, which never travels.
    floats = sum(tensor.numel() for tensor in tensors[2:-1])  # Nor does the frozen layer.
    assert runtime.meter.take()["training"].down == 3 * 4 * floats


class Wide(TorchModel):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.sin(torch.arange(16 * 20 * 2 * 2.0)).view(16, 20, 2, 2))
        self.bias = nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        return (self.kernel - torch.tensor(TARGET)).square().sum() + (self.bias - 1) ** 2


class WideInKeras(Model):
    def __init__(self):
        super().__init__()
        self.kernel = tf.Variable(Wide().kernel.detach().numpy().transpose(2, 3, 1, 0))
        self.bias = tf.Variable(0.0)

    def loss(self, batch):
        gap = self.kernel - TARGET.transpose(2, 3, 1, 0)
        return tf.reduce_sum(tf.square(gap)) + (self.bias - 1) ** 2


def test_muon_is_pytorchs_on_a_kernel_and_adam_elsewhere_in_both_frameworks(runtime):
    kernel, bias = nn.Parameter(Wide().kernel.detach().flatten(1)), nn.Parameter(torch.zeros(()))
    start, scaled = kernel.detach().clone(), {"adjust_lr_fn": "match_rms_adamw"}
    theirs = [
        torch.optim.Muon([kernel], 0.1, weight_decay=0, momentum=0.7, **scaled),
        torch.optim.Adam([bias], 0.1, (0.7, 0.999)),
    ]
    for _ in range(9):
        kernel.grad = 2 * (kernel.detach() - torch.tensor(TARGET).flatten(1))
        bias.grad = 2 * (bias.detach() - 1)
        for optimizer in theirs:
            optimizer.step()

    rule = Muon(0.1, beta1=0.7)
    keras = KerasTrainer(keras_factory(WideInKeras, COLOUR.shape), rule, ClientWork(3, 4, 3))
    for trainer, axes in (trainer_of(Wide, rule), (0, 1, 2, 3)), (keras, (3, 2, 0, 1)):
        states, _ = toys.play(runtime, FedAvg(trainer), toys.clients([12], COLOUR))
        ours, our_bias = states[-1]["weights"]
        error = ours.transpose(axes).reshape(16, -1) - kernel.detach().numpy()
        # PyTorch's iterations are in bfloat16.
        assert np.linalg.norm(error) < 0.03 * float((kernel.detach() - start).norm())
        assert our_bias == pytest.approx(float(bias.detach()), abs=1e-4)


class Regression(TorchModel):
    def __init__(self):
        super().__init__()
        self.slope, self.bias = nn.Parameter(torch.ones(3)), nn.Parameter(torch.tensor(0.5))

    def loss(self, batch):
        return 0.5 * (batch.images[:, 0, 0] @ self.slope + self.bias - batch.labels).square().mean()


class InKeras(toys.Regression):
    def __init__(self):
        super().__init__()
        self.slope.assign([1, 1, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"), [(FedProx, {"strength": 0.5}), (Scaffold, {}), (FedDyn, {"alpha": 0.3})]
)
def test_a_variant_through_the_aggregator_equals_its_fused_round_in_keras(runtime, kind, options):
    rule = Adam(0.05, warmup=0.2, cosine=True)
    keras = KerasTrainer(keras_factory(InKeras, toys.SPEC.shape), rule, ClientWork(3, 9, 3))
    ends = [
        toys.play(runtime, kind(trainer, participation=0.5, **options), toys.clients())[0][-1]
        for trainer in (keras, trainer_of(Regression, rule, toys.SPEC, 9))
    ]
    for key in "weights", "memory":
        fused, aggregated = (toys.flat([[], *end[key]]) for end in ends)
        np.testing.assert_allclose(aggregated, fused, atol=1e-5)


class Random(TorchModel):
    group_every = {"slow": 3}

    def __init__(self):
        super().__init__()
        self.fast, self.slow = (nn.Parameter(torch.zeros(300)) for _ in range(2))

    def variable_groups(self):
        return {"fast": [self.fast], "slow": [self.slow]}

    def loss(self, batch):
        return {"fast": self.fast @ torch.randn(300), "slow": -self.slow.sum()}

    def sample(self, labels):
        return torch.rand(len(labels), 3, 4, 5) * (not self.training)


def test_ordinary_random_functions_follow_the_seed_on_any_number_of_threads():
    def last(workers):
        with Runtime(workers) as runtime:
            method = FedAvg(trainer_of(Random, Sgd(1.0)))
            return toys.play(runtime, method, toys.clients(spec=COLOUR))[0][-1]["weights"]

    before = torch.get_rng_state()
    (fast, slow), again = last(1), last(4)
    assert np.array_equal(fast, again[0]) and torch.equal(before, torch.get_rng_state())
    assert fast.var() == pytest.approx(9 / 4, rel=0.25)  # Nine steps, a mean over four clients.
    assert slow.tolist() == [3] * 300

    model = trainer_of(Random, Sgd(1.0)).factory.build().model
    one, other, same = (model.sample([0, 1], [n, 0]) for n in (1, 2, 1))
    assert one.shape == (2, 4, 5, 3) and np.array_equal(one, same) and not np.allclose(one, other)
    assert not hasattr(model, "encode")


def test_its_own_optimiser_is_refused():
    class Lightning(Regression):
        def configure_optimizers(self):
            pass

    with pytest.raises(InterfaceError, match="`configure_optimizers` would never be called"):
        trainer_of(Lightning, Sgd(1.0), toys.SPEC).factory.build()


class Idioms(TorchModel):
    """It clips a weight that two groups share, and has a frozen part."""

    def __init__(self):
        super().__init__()
        self.shared = nn.Parameter(torch.tensor(1.0))
        self.backbone = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout()).requires_grad_(False).eval()

    def variable_groups(self):
        return {"one": [self.shared], "ten": [self.shared]}

    def loss(self, batch):
        assert self.training and torch.allclose(self.backbone(batch.images), batch.images, 1e-4)
        self.shared.data = self.shared.data.clamp(-5, 5)
        return {"one": self.shared, "ten": 10 * self.shared}


def test_rebound_shared_and_frozen_parts_train_as_their_author_means(runtime):
    method = FedAvg(trainer_of(Idioms, Sgd(1.0)))
    states, _ = toys.play(runtime, method, toys.clients([12], COLOUR), rounds=1)
    assert states[-1]["weights"][0] == -5 - 11
