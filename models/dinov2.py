"""The features of DINOv2 (Oquab et al., 2024), as Stein et al. (2023) use them to score samples."""

import functools
from typing import Any

import numpy as np
import torch
import transformers

from fedgenbench.models.frozen import DEVIATION, MEAN

NAME = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_SIDE = 224


@functools.cache
def network() -> Any:
    """Downloads the weights the first time."""
    transformers.logging.disable_progress_bar()
    return transformers.Dinov2Model.from_pretrained(NAME, revision=REVISION).eval()


def extract(images: np.ndarray) -> np.ndarray:
    """The class token of each image in [0, 1]. The whole image is scaled, and none is cropped."""
    torch.set_num_threads(1)  # Each worker takes one core, and sums then never change their order.
    with torch.inference_mode():
        planes = torch.tensor(images).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
        scaled = torch.nn.functional.interpolate(planes, _SIDE, mode="bicubic", antialias=True)
        mean, deviation = (torch.tensor(values)[:, None, None] for values in (MEAN, DEVIATION))
        return network()((scaled.clamp(0, 1) - mean) / deviation).pooler_output.numpy()
