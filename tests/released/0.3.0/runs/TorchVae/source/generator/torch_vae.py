"""A model in PyTorch, which needs `pip install torch`.

fedgenbench run --benchmark=custom_images --generator=examples/torch_vae.py:TorchVae
"""

import math

import torch
from torch import nn
from torch.nn import functional

import fedgenbench as fgb


class TorchVae(fgb.TorchModel):
    """A conditional VAE."""

    settings = {"latent_size": fgb.Setting(8, "The length of a code.", minimum=1)}

    def __init__(self, spec: fgb.DataSpec, latent_size: int) -> None:
        super().__init__()
        height, width, channels = spec.shape
        pixels, self.latent_size = math.prod(spec.shape), latent_size
        self.encoder = nn.Sequential(
            nn.Flatten(),
            nn.Linear(pixels, 128),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(128, 2 * latent_size),
        )
        self.label = nn.Embedding(spec.classes, 8)
        self.decoder = nn.Sequential(
            nn.Linear(latent_size + 8, 128),
            nn.ReLU(),
            nn.Linear(128, pixels),
            nn.Unflatten(1, (channels, height, width)),
        )

    def logits(self, latents: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.decoder(torch.cat([latents, self.label(labels)], 1))

    def loss(self, batch: fgb.Batch) -> dict[str, torch.Tensor]:
        mean, log_scale = self.encoder(batch.images).chunk(2, 1)
        logits = self.logits(mean + log_scale.exp() * torch.randn_like(mean), batch.labels)
        costs = functional.binary_cross_entropy_with_logits(logits, batch.images, reduction="sum")
        kl = ((mean**2 + (2 * log_scale).exp() - 1) / 2 - log_scale).sum(1).mean()
        return {"loss": costs / len(logits) + 0.2 * kl, "kl": kl}

    def sample(self, labels: torch.Tensor) -> torch.Tensor:
        return self.logits(torch.randn(len(labels), self.latent_size), labels).sigmoid()
