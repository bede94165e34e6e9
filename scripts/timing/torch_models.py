"""The timed models in PyTorch. Calling one gives its loss on a batch of images."""

import functools
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from scripts.timing.cases import CASES


def _between_relus(*layers: nn.Module) -> list[nn.Module]:
    return [part for layer in layers for part in (layer, nn.ReLU())][:-1]


def _dense(*widths: int) -> list[nn.Module]:
    return _between_relus(*map(nn.Linear, widths, widths[1:]))


def _cross_entropy(logits: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    total = functional.binary_cross_entropy_with_logits(logits, images, reduction="sum")
    return total / len(images)


class Autoencoder(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(*_dense(784, 392, 196, 392, 784))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return _cross_entropy(super().forward(images.flatten(1)), images.flatten(1)) / 784


class BetaVae(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        down = _between_relus(*(nn.Conv2d(depth, 32, 4, 2, 1) for depth in (1, 32, 32, 32)))
        up = _between_relus(*(nn.ConvTranspose2d(32, depth, 4, 2, 1) for depth in (32, 32, 32, 1)))
        self.encoder = nn.Sequential(*down, nn.ReLU(), nn.Flatten(), *_dense(512, 256, 256, 20))
        self.decoder = nn.Sequential(
            *_dense(10, 256, 256, 512), nn.ReLU(), nn.Unflatten(1, (32, 4, 4)), *up
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        mean, log_variance = self.encoder(images).chunk(2, 1)
        codes = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        rate = (mean**2 + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        return _cross_entropy(self.decoder(codes), images) + 4 * rate


class Classifier(nn.Sequential):
    def __init__(self) -> None:
        layers = nn.Conv2d(1, 16, 8, 4, 2), nn.Conv2d(16, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, 1, 1)
        head = nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, 3)
        super().__init__(*_between_relus(*layers), *head)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        labels = torch.zeros(len(images), dtype=torch.long)
        return functional.cross_entropy(super().forward(images), labels)


class Made(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(784, 400), nn.Linear(400, 784), nn.Linear(784, 784)])
        order, hidden = torch.arange(1, 785), torch.linspace(1, 783, 400).round()
        masks = order <= hidden[:, None], hidden < order[:, None], order < order[:, None]
        self.masks = [mask.float() for mask in masks]

    def _masked(self, index: int, inputs: torch.Tensor) -> torch.Tensor:
        layer = self.layers[index]
        return functional.linear(inputs, layer.weight * self.masks[index], layer.bias)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        bits = images.flatten(1).round()
        logits = self._masked(1, self._masked(0, bits).relu()) + self._masked(2, bits)
        return _cross_entropy(logits, bits)


MODELS = {"dense": Autoencoder, "beta_vae": BetaVae, "classifier": Classifier, "made": Made}


def for_one_core(workload: str) -> tuple[Any, torch.Tensor, Any]:
    """A peer's model, a client's images and an optimiser's maker, in PyTorch's fastest forms."""
    torch.set_num_threads(1)
    case, layout = CASES[workload], torch.channels_last
    images = torch.rand(case.size, 1, case.side, case.side) ** 8
    optimizer = functools.partial(getattr(torch.optim, case.optimizer), fused=True)
    return MODELS[workload]().to(memory_format=layout), images.to(memory_format=layout), optimizer
