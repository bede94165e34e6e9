"""Lets a smooth model draw pure black and pure white."""

from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.models.setting import Setting

MARGIN = Setting(0.3, "How far pure black and white move outwards.", minimum=0, maximum=1)


def widened(images: Any, margin: float) -> Any:
    """Moves pixels of exactly 0 and 1 outwards. Takes an array or a tensor, and returns its like.

    A model that is fitted to these, and whose samples are clipped, keeps plain backgrounds plain.
    """
    where = tf.where if tf.is_tensor(images) else np.where
    black, white = np.float32(-margin), np.float32(1 + margin)
    return where(images <= 0, black, where(images >= 1, white, images))
