"""LoRA adapters on a pretrained diffusers U-Net. It needs `pip install torch diffusers peft`.

fedgenbench run --benchmark=federated_images --generator=examples/lora_diffusion.py:LoraDiffusion

The base is frozen, so only the adapters and the classes' embeddings travel. Use a GPU.
"""

import diffusers
import peft
import torch
from torch.nn import functional

import fedgenbench as fgb


class LoraDiffusion(fgb.TorchModel):
    """Adapts an unconditional DDPM to the clients' images and classes."""

    settings = {
        "base": fgb.Setting("google/ddpm-cifar10-32", "A DDPM's name on Hugging Face, or folder."),
        "rank": fgb.Setting(4, "Of each adapter.", minimum=1),
        "steps": fgb.Setting(20, "Of DDIM, to draw an image.", minimum=1, smoke=1),
    }
    defaults = {"training.learning_rate": 1e-3}
    outside_data = "a pretrained DDPM"

    def __init__(self, spec: fgb.DataSpec, base: str, rank: int, steps: int) -> None:
        super().__init__()
        self.spec, self.steps = spec, steps
        self.scheduler = diffusers.DDIMScheduler.from_pretrained(base)
        self.unet = diffusers.UNet2DModel.from_pretrained(base).requires_grad_(False)
        layers = ["conv1", "conv2", "to_q", "to_k", "to_v", "to_out.0"]
        adapters = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=layers)
        peft.inject_adapter_in_model(adapters, self.unet)
        # The U-Net adds this to its embedding of the time. At zero, it starts as the base.
        zeros = torch.zeros(spec.classes, self.unet.time_embedding.linear_2.out_features)
        self.unet.class_embedding = torch.nn.Embedding.from_pretrained(zeros, freeze=False)

    def loss(self, batch: fgb.Batch) -> torch.Tensor:
        side, channels = self.unet.config.sample_size, self.unet.config.in_channels
        images = resized(batch.images, (side, side)).expand(-1, channels, -1, -1) * 2 - 1
        noise = torch.randn_like(images)
        times = torch.randint(self.scheduler.config.num_train_timesteps, (len(images),))
        noisy = self.scheduler.add_noise(images, noise, times)
        return functional.mse_loss(self.unet(noisy, times, batch.labels).sample, noise)

    def sample(self, labels: torch.Tensor) -> torch.Tensor:
        side, channels = self.unet.config.sample_size, self.unet.config.in_channels
        images = torch.randn(len(labels), channels, side, side)
        self.scheduler.set_timesteps(self.steps)
        for time in self.scheduler.timesteps:
            noise = self.unet(images, time, labels).sample
            images = self.scheduler.step(noise, time, images).prev_sample
        if self.spec.shape[2] == 1:
            images = images.mean(1, keepdim=True)
        return (resized(images, self.spec.shape[:2]) / 2 + 0.5).clamp(0, 1)


def resized(images: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    return functional.interpolate(images, size, mode="bilinear", antialias=True)
