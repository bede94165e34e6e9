"""Builds a `TorchModel`, and translates between its conventions and those of the benchmarks."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client import model_factory
from fedgenbench.federated.client.model_factory import (
    Gradients,
    Instance,
    ModelFactory,
    Weights,
    seeded_torch,
)
from fedgenbench.federated.runtime.torch_devices import TorchDevices
from fedgenbench.models.common import TableBatch
from fedgenbench.models.torch_base import TorchModel

torch.set_num_threads(1)  # Clients are the unit of parallelism, and sums must not depend on cores.

CPU = torch.device("cpu")


def as_tensor(value: Any, device: torch.device = CPU) -> torch.Tensor:
    """A copy, with whole numbers as int64."""
    tensor = as_view(value).to(device, copy=True)
    return tensor if tensor.is_floating_point() else tensor.long()


def as_view(value: Any) -> torch.Tensor:
    return (
        value if torch.is_tensor(value) else torch.from_numpy(np.require(value, None, ["C", "W"]))
    )


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """A copy. NumPy has no bfloat16, so that becomes float32."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return tensor.detach().to(CPU, dtype, copy=True, memory_format=torch.contiguous_format).numpy()


def as_seed(seed: Any) -> int:
    """One int from a seed for TensorFlow."""
    return int(np.random.SeedSequence(np.asarray(seed).astype(np.uint32)).generate_state(1)[0])


def as_batch(batch: Any, device: torch.device = CPU) -> Any:
    rest = {"seed": as_seed(batch.seed), "progress": float(batch.progress)}
    if isinstance(batch, TableBatch):
        return batch._replace(rows=as_tensor(batch.rows, device), **rest)
    images = channels_first(as_tensor(batch.images, device))
    return batch._replace(images=images, labels=as_tensor(batch.labels, device), **rest)


def channels_first(images: torch.Tensor) -> torch.Tensor:
    return images.movedim(-1, 1).clone(memory_format=torch.contiguous_format)


class TorchFactory(ModelFactory):
    """The instances that it hands out are on the CPU. Each GPU has one more, which does their work.

    So a GPU holds one model and one client's step, however many workers there are. With `mixed`
    precision, losses and samples are computed in bfloat16 where PyTorch's autocast allows it.
    """

    def __init__(
        self, make_model: Callable[[], TorchModel], shape: Sequence[int], mixed: bool = False
    ) -> None:
        super().__init__(make_model, shape)
        self._mixed = mixed
        self._on_devices: dict[str, TorchInstance] = {}

    def _instance(self) -> Instance:
        return TorchInstance(self._make_model, self._blank_batch(), self._mixed)

    def weights_of(self, model: TorchModel) -> Weights:
        return [as_array(tensor) for tensor in (*model.parameters(), *model.buffers())]

    def make_private(self) -> None:
        super().make_private()
        self._on_devices.clear()

    def with_weights(self, weights: Weights) -> "TorchInstance":
        instance = super().with_weights(weights)
        instance.delegate = self.on_device if TorchDevices.current.names else None
        return instance

    @contextlib.contextmanager
    def on_device(self, weights: Sequence[Any]) -> Iterator["TorchInstance"]:
        """The instance of the next free GPU, or without any this thread's, holding `weights`."""
        if not TorchDevices.current.names:
            yield super().with_weights(list(weights))
            return
        with TorchDevices.current.borrowed() as name:
            if name not in self._on_devices:
                built: Any = self.build()
                self._on_devices[name] = self._reusable(built.to(torch.device(name)))
            yield self._on_devices[name].holding(weights)


class TorchInstance(Instance):
    """Its `variables` are the module's parameters, and then its buffers."""

    device = CPU
    delegate: Callable[[Sequence[Any]], Any] | None = None  # Lends an instance on a GPU.

    def __init__(self, make_model: Callable[[], TorchModel], first_batch: Any, mixed: bool) -> None:
        self.module = module = make_model().to(CPU)
        self._mixed = mixed
        optimizers = model_factory.attributes_holding(module, torch.optim.Optimizer)
        model_factory.refuse_training_code(module, optimizers)
        lazy = torch.nn.parameter.is_lazy
        before = {name: as_array(t) for name, t in self._named().items() if not lazy(t)}
        self._asleep = [part for part in module.modules() if _is_frozen(part) and not part.training]
        returned = self.run_loss(first_batch)  # Lazy modules take their shape.
        named = self._named()
        self.initial_weights = [before[n] if n in before else as_array(named[n]) for n in named]
        self.names = list(named)
        trainable = [isinstance(t, torch.nn.Parameter) and t.requires_grad for t in named.values()]
        dtypes = (tensor.dtype for tensor in named.values())
        if any(t and dtype != torch.float32 for t, dtype in zip(trainable, dtypes, strict=True)):
            raise InterfaceError("__init__", model_factory.ONLY_FLOAT32)
        self.describe(module, self.variables, trainable)
        self.terms = [n for n in self.named_losses(returned, torch.is_tensor) if n != "loss"]
        self.model = _AsModel(self)
        self._parameters = list(module.parameters())

    def to(self, device: torch.device) -> "TorchInstance":
        self.device = device
        _moved(self.module, device, set())
        self._parameters = list(self.module.parameters())
        return self

    def declared_frozen(self) -> list[torch.Tensor]:
        """Parameters that need no gradient, and the buffers of parts that have only such."""
        parts = filter(_is_frozen, self.module.modules())
        buffers = (buffer for part in parts for buffer in part.buffers())
        return [*(p for p in self.module.parameters() if not p.requires_grad), *buffers]

    def _training(self) -> TorchModel:
        self.module.train()
        for part in self._asleep:
            part.eval()
        return self.module

    def _named(self) -> dict[str, torch.Tensor]:
        return dict(self.module.named_parameters()) | dict(self.module.named_buffers())

    @property
    def variables(self) -> list[torch.Tensor]:
        """Looked up anew, since a module may replace a buffer where it could have changed it."""
        return list(self._named().values())

    def assign(self, weights: Sequence[Any]) -> None:
        """Takes arrays, or tensors on any device."""
        with torch.no_grad():
            torch._foreach_copy_(self.variables, list(map(as_view, weights)))

    def read(self) -> Weights:
        return list(map(as_array, self.variables))

    @contextlib.contextmanager
    def _running(self, seed: int, mixed: bool) -> Iterator[None]:
        """The surroundings of the author's code."""
        with seeded_torch(seed, self.device), contextlib.ExitStack() as stack:
            if self.device != CPU:
                stack.enter_context(self.device)
            if self.device.type == "cuda":  # So that `.cuda()` means this one.
                stack.enter_context(torch.cuda.device(self.device))
            if mixed:
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16))
            yield

    def run_loss(self, batch: Any) -> Any:
        with torch.autocast(CPU.type, torch.bfloat16, enabled=self._mixed):
            return self._training().loss(as_batch(batch))

    def loss_and_gradients(self, batch: Any, only: Sequence[str] = ()) -> tuple[Any, Gradients]:
        """The losses stay on the device, since reading them would make a GPU wait."""
        batch = batch if isinstance(batch.seed, int) else as_batch(batch, self.device)
        module = self.module if self.module.training else self._training()
        # The backward pass draws nothing, so clients overlap there.
        with self._running(batch.seed, self._mixed):
            losses = self.named_losses(module.loss(batch), torch.is_tensor)
        names = [name for name in only or self.groups if losses[name].requires_grad]
        gradients: Gradients = {}
        for name in (name for name in names if self.groups[name].positions):
            positions = self.groups[name].positions
            inputs, more = [self._parameters[p] for p in positions], name != names[-1]
            slopes = torch.autograd.grad(losses[name], inputs, retain_graph=more, allow_unused=True)
            model_factory.accumulate(gradients, positions, slopes)
        if not gradients:
            raise InterfaceError("loss", "has no gradient with respect to any variable.")
        values = {n: loss.detach().to(self.device, torch.float32) for n, loss in losses.items()}
        total = sum(values[name] for name in self.groups)
        return torch.stack([total, *(values[name] for name in self.terms)]), gradients

    def call(self, name: str, seed: int, *arguments: Any) -> np.ndarray:
        """One of the methods outside training. It takes and returns arrays, with channels last."""
        if self.delegate:
            with self.delegate(self.variables) as on_gpu:
                return on_gpu.call(name, seed, *arguments)
        given = [self._argument(argument) for argument in arguments]
        mixed = self._mixed and name in ("sample", "sample_rows", "decode")  # Scores stay exact.
        with self._running(seed, mixed), torch.no_grad():
            returned = getattr(self.module.eval(), name)(*given)
        if not torch.is_tensor(returned):
            raise InterfaceError(name, f"must return a tensor, not {returned!r:.60}.")
        return as_array(returned.movedim(1, -1) if returned.ndim == 4 else returned)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return as_batch(value, self.device)
        return as_tensor(value, self.device) if np.ndim(value) else value


def _is_frozen(part: torch.nn.Module) -> bool:
    return {parameter.requires_grad for parameter in part.parameters()} == {False}


def _moved(value: Any, device: torch.device, seen: set[int]) -> Any:
    """`Module.to` alone would leave behind what is in plain attributes, lists and dictionaries."""
    if torch.is_tensor(value):
        return value.to(device)
    if type(value) is tuple:
        moved = tuple(_moved(item, device, seen) for item in value)
        return value if all(map(operator.is_, moved, value)) else moved
    if id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, torch.nn.Module):
            _moved(vars(value.to(device)), device, seen)
        elif isinstance(value, list | dict):
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if (there := _moved(item, device, seen)) is not item:
                    value[key] = there
    return value


class _AsModel:
    """Gives a module the methods of a `Model`."""

    def __init__(self, instance: TorchInstance) -> None:
        self.__wrapped__, self._call = instance.module.eval(), instance.call

    def sample(self, labels: Any, seed: Any) -> np.ndarray:
        return self._call("sample", as_seed(seed), labels)

    def sample_rows(self, count: int, seed: Any) -> np.ndarray:
        return self._call("sample_rows", as_seed(seed), count)

    def _on_batch(self, name: str, batch: Any, *arguments: Any) -> np.ndarray:
        return self._call(name, as_seed(batch.seed), batch, *arguments)

    def __getattr__(self, name: str) -> Any:
        """It has an optional method only if the module has."""
        attribute = getattr(self.__wrapped__, name)
        if name in ("encode", "elbo", "log_likelihood"):
            return functools.partial(self._on_batch, name)
        return functools.partial(self._call, name, 0) if name == "decode" else attribute
