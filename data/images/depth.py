"""Scales pixels of any range to bytes."""

import numpy as np

from fedgenbench.data.errors import InputError

FULL_DEPTH = 16
DEPTHS = (8, 10, 12, 14, FULL_DEPTH)


def as_bytes(images: np.ndarray) -> np.ndarray:
    """From a range of 0 to 1, 0 to 255, or 16 bits."""
    least, most = (round(float(bound), 3) for bound in (images.min(), images.max()))
    if not np.isfinite([least, most]).all():
        raise InputError(f"image {np.argwhere(~np.isfinite(images))[0, 0]} has a NaN or infinity.")
    white = 1 if most <= 1 else 65535 if images.dtype == np.uint16 and most > 255 else 255
    # Standardised floats that merely exceed 1 would turn black if they were taken for bytes.
    if least < 0 or most > white or (images.dtype.kind == "f" and 1 < most < 32):
        raise InputError(
            f"pixels must span 0 to 1, or 0 to 255, but these span {least:.4g} to {most:.4g}. "
            "Scale them."
        )
    return images if images.dtype == np.uint8 and white == 255 else scaled(images, white)


def scaled(images: np.ndarray, white: float | np.ndarray, black: float = 0) -> np.ndarray:
    """`white` is one value, or one for each image. It goes one by one, to need no more memory."""
    result = np.empty(images.shape, np.uint8)
    for index, span in enumerate(np.broadcast_to(white - black, len(images))):
        result[index] = np.rint((images[index] - black) * np.float32(255 / span)).clip(0, 255)
    return result


def spans_minus_one_to_one(images: np.ndarray) -> bool:
    return images.dtype.kind == "f" and -1.001 <= images.min() < -0.5 and images.max() <= 1.001


def brightest(image: np.ndarray) -> int:
    """Without the top thousandth, since a few saturated pixels say nothing of the depth."""
    return int(np.quantile(image, 0.999, method="lower"))


def fitting(top: int) -> int:
    """The least depth that holds this value."""
    return next(bits for bits in DEPTHS if top < 2**bits)
