"""Times DDPM's U-Net for CIFAR-10 on the first GPU, in our trainer and in a bare PyTorch loop.

It needs PyTorch and diffusers, and no TensorFlow: python -m scripts.timing.gpu
"""

import statistics
import time
from collections.abc import Callable

import diffusers
import numpy as np
import torch

import fedgenbench as fgb
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.optimizers import Adam
from fedgenbench.federated.client.torch_models import TorchFactory
from fedgenbench.federated.client.torch_trainer import TorchTrainer
from fedgenbench.federated.client.trainer import ClientBatches
from fedgenbench.federated.runtime.torch_devices import TorchDevices

_SHAPE, _GPU = (32, 32, 3), "cuda:0"
_STEPS, _BATCH, _PRIVATE = 50, 128, 32


class Ddpm(fgb.TorchModel):
    def __init__(self) -> None:
        super().__init__()
        self.scheduler = diffusers.DDPMScheduler()
        self.unet = diffusers.UNet2DModel(
            block_out_channels=(128, 256, 256, 256),
            down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
            attention_head_dim=None,
        )

    def loss(self, batch: fgb.Batch) -> torch.Tensor:
        noise, times = torch.randn_like(batch.images), torch.randint(1000, (len(batch.images),))
        noisy = self.scheduler.add_noise(2 * batch.images - 1, noise, times)
        return torch.nn.functional.mse_loss(self.unet(noisy, times).sample, noise)


def _batches(steps: int, size: int) -> ClientBatches:
    pixels = np.random.default_rng(0).integers(256, size=(steps, size, *_SHAPE), dtype=np.uint8)
    labels = np.zeros((steps, size), np.int32)
    return ClientBatches(pixels, labels, np.zeros(2, np.int32), np.array([0, 1], "f"), labels.size)


def _report(what: str, images: int, work: Callable[[], object], repeats: int = 3) -> None:
    seconds = []
    for _ in range(1 + repeats):  # The first builds the model.
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    print(f"  {what:32}{images / statistics.median(seconds[1:]):8.1f} images a second", flush=True)


def _bare(mixed: bool) -> Callable[[], None]:
    model, images = Ddpm().to(_GPU), torch.rand(_BATCH, 3, 32, 32, device=_GPU)
    optimizer = torch.optim.Adam(model.parameters(), 2e-4, fused=True)

    def steps() -> None:
        for _ in range(_STEPS):
            optimizer.zero_grad()
            with torch.device(_GPU), torch.autocast("cuda", torch.bfloat16, enabled=mixed):
                loss = model.loss(fgb.Batch(images, None, 0, 0.0))
            loss.backward()
            optimizer.step()

    return steps


def _time(precision: str) -> None:
    mixed = precision == "bfloat16"
    factory = TorchFactory(Ddpm, _SHAPE, mixed)
    trainer = TorchTrainer(factory, Adam(2e-4), ClientWork(1, _BATCH, _STEPS))
    weights, state = factory.initial_weights(np.random.default_rng(0)), trainer.fresh_optimizer()
    few, many, singly = _batches(1, 16), _batches(_STEPS, _BATCH), _batches(_PRIVATE, 1)
    print(f"{precision}, {sum(array.size for array in weights):,} weights:")
    if not mixed:
        _report("one CPU core", 16, lambda: trainer.update(weights, state, few), 1)
    _report("a bare loop", _STEPS * _BATCH, _bare(mixed))
    with TorchDevices([_GPU]):
        _report("a client's round", _STEPS * _BATCH, lambda: trainer.update(weights, state, many))
        factory.make_private()
        _report("DP-SGD", _PRIVATE, lambda: trainer.clipped_gradients(weights, singly, 1.0), 1)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name(_GPU)}, PyTorch {torch.__version__}")
    for name in "float32", "bfloat16":
        _time(name)
