"""Builds a `TorchModel`, and translates between its conventions and those of the benchmarks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client import model_factory
from fedgenbench.federated.client.model_factory import Gradients, Instance, Weights, seeded_torch
from fedgenbench.models.base import TableBatch
from fedgenbench.models.torch_base import TorchModel

torch.set_num_threads(1)  # Clients are the unit of parallelism, and sums must not depend on cores.


def as_tensor(value: Any) -> torch.Tensor:
    """A copy, with whole numbers as int64."""
    tensor = torch.from_numpy(np.array(value))
    return tensor if tensor.is_floating_point() else tensor.long()


def as_seed(seed: Any) -> int:
    """One int from a seed for TensorFlow."""
    return int(np.random.SeedSequence(np.asarray(seed).astype(np.uint32)).generate_state(1)[0])


def as_batch(batch: Any) -> Any:
    rest = {"seed": as_seed(batch.seed), "progress": float(batch.progress)}
    if isinstance(batch, TableBatch):
        return batch._replace(rows=as_tensor(batch.rows), **rest)
    images = channels_first(as_tensor(batch.images))
    return batch._replace(images=images, labels=as_tensor(batch.labels), **rest)


def channels_first(images: torch.Tensor) -> torch.Tensor:
    return images.movedim(-1, 1).clone(memory_format=torch.contiguous_format)


class TorchInstance(Instance):
    """Its `variables` are the module's parameters, and then its buffers."""

    def __init__(self, make_model: Callable[[], TorchModel], first_batch: Any) -> None:
        self.module = module = make_model()
        optimizers = model_factory.attributes_holding(module, torch.optim.Optimizer)
        model_factory.refuse_training_code(module, optimizers)
        lazy = torch.nn.parameter.is_lazy
        before = {name: _array(t) for name, t in self._named().items() if not lazy(t)}
        self._frozen = [part for part in module.modules() if _is_frozen(part)]
        returned = self.run_loss(first_batch)  # Lazy modules take their shape.
        self.initial_weights = [before.get(name, _array(t)) for name, t in self._named().items()]
        self.names = list(self._named())
        trainable = [isinstance(t, torch.nn.Parameter) and t.requires_grad for t in self.variables]
        self.describe(module, self.variables, trainable)
        self.terms = [n for n in self.named_losses(returned, torch.is_tensor) if n != "loss"]
        self.model = _AsModel(module)
        self._parameters = list(module.parameters())

    def _training(self) -> TorchModel:
        self.module.train()
        for part in self._frozen:
            part.eval()
        return self.module

    def _named(self) -> dict[str, torch.Tensor]:
        return dict(self.module.named_parameters()) | dict(self.module.named_buffers())

    @property
    def variables(self) -> list[torch.Tensor]:
        """Looked up anew, since a module may replace a buffer where it could have changed it."""
        return list(self._named().values())

    def assign(self, weights: Weights) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            np.copyto(variable.detach().numpy(), value)

    def read(self) -> Weights:
        return list(map(_array, self.variables))

    def run_loss(self, batch: Any) -> Any:
        return self._training().loss(as_batch(batch))

    def loss_and_gradients(self, batch: Any, only: Sequence[str] = ()) -> tuple[Any, Gradients]:
        batch = batch if isinstance(batch.seed, int) else as_batch(batch)
        module = self.module if self.module.training else self._training()
        with seeded_torch(batch.seed):  # The backward pass draws nothing, so clients overlap there.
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
        total = sum(losses[name].item() for name in self.groups)
        return np.array([total, *(losses[name].item() for name in self.terms)], "f"), gradients


def _is_frozen(part: torch.nn.Module) -> bool:
    """Whether its author has switched off both its gradients and its training mode."""
    learns = {parameter.requires_grad for parameter in part.parameters()}
    return not part.training and learns == {False}


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().numpy().copy()


class _AsModel:
    """Gives a module the methods of a `Model`, on NumPy arrays with the channels last."""

    def __init__(self, module: TorchModel) -> None:
        self.__wrapped__ = module.eval()

    def _call(self, name: str, seed: int, *arguments: Any) -> np.ndarray:
        module = self.__wrapped__.eval()
        with seeded_torch(seed), torch.no_grad():
            returned = getattr(module, name)(*arguments)
        if not torch.is_tensor(returned):
            raise InterfaceError(name, f"must return a tensor, not {returned!r:.60}.")
        return _array(returned.movedim(1, -1) if returned.ndim == 4 else returned)

    def sample(self, labels: Any, seed: Any) -> np.ndarray:
        return self._call("sample", as_seed(seed), as_tensor(labels))

    def sample_rows(self, count: int, seed: Any) -> np.ndarray:
        return self._call("sample_rows", as_seed(seed), count)

    def _decode(self, latents: Any, labels: Any) -> np.ndarray:
        return self._call("decode", 0, as_tensor(latents), as_tensor(labels))

    def _on_batch(self, name: str, batch: Any, *arguments: Any) -> np.ndarray:
        return self._call(name, as_seed(batch.seed), as_batch(batch), *arguments)

    def __getattr__(self, name: str) -> Any:
        """It has an optional method only if the module has."""
        attribute = getattr(self.__wrapped__, name)
        if name in ("encode", "elbo", "log_likelihood"):
            return functools.partial(self._on_batch, name)
        return self._decode if name == "decode" else attribute
