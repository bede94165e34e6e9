"""Brings pictures of any size, depth and orientation to one shape of bytes."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedgenbench.data import limits
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import decoding, depth
from fedgenbench.data.images.options import ImageOptions

LARGEST_KEPT_SIDE = 64
USUAL_SIDE = 32
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Size = tuple[int, int]
"""A width and a height."""


@dataclasses.dataclass(frozen=True)
class Picture:
    """One image in bytes, grey or RGB, with what was done to it.

    Attributes:
      plane: All of it if that is small enough to keep, and else its middle at the size asked for.
      size: Its own upright width and height.
      changes: Such as "turned upright".
      top: Its `depth.brightest` pixel, if it was stored in 16 bits.
    """

    plane: np.ndarray
    size: Size
    changes: Sequence[str] = ()
    top: int | None = None


def read(
    path: decoding.Source, options: ImageOptions, bits: int, size: Size | None = None
) -> list[Picture]:
    """Its pages. Without a `size` or `options.size`, a small one keeps its own."""

    def upright(page: decoding.Page) -> Picture:
        orientation = page.image.getexif().get(decoding.ORIENTATION, 1)
        changes = [*page.changes, *["turned upright"] * (orientation in range(2, 9))]
        picture = convert(ImageOps.exif_transpose(page.image), options, size, changes)
        own = page.size[::-1] if orientation in range(5, 9) else page.size
        return dataclasses.replace(picture, size=own, top=page.top)

    side = 2 * max(options.size, LARGEST_KEPT_SIDE)
    try:
        pages = decoding.pages(path, bits or depth.FULL_DEPTH, side)
        return list(map(upright, itertools.islice(pages, 1 if options.pages == "first" else None)))
    except decoding.ERRORS as error:
        reason = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path} ({reason})" if isinstance(path, Path) else str(reason)) from None


def convert(
    image: Image.Image, options: ImageOptions, size: Size | None, changes: Sequence[str] = ()
) -> Picture:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            image = Image.alpha_composite(Image.new("RGBA", image.size, options.background), image)
            changes = [*changes, f"laid on {options.background}"]
    image = image if image.mode == "L" else image.convert("RGB")
    fitted = ImageOps.fit(image, size or size_for(image.size, options), Image.Resampling.BICUBIC)
    return Picture(np.asarray(fitted), image.size, changes)


def size_for(own: Size, options: ImageOptions) -> Size:
    """That of images which all have this size."""
    side = options.size or USUAL_SIDE
    return own if not options.size and max(own) <= LARGEST_KEPT_SIDE else (side, side)


def common_size(pictures: Sequence[Picture], options: ImageOptions) -> Size:
    """That which most of them have. Under privacy all must, or one image could tip the count."""
    sizes = collections.Counter(picture.plane.shape[1::-1] for picture in pictures)
    ((usual, count),) = sizes.most_common(1)
    if usual != (USUAL_SIDE, USUAL_SIDE):
        options.check_shared(len(pictures) - count, "have another size", "Add --set images.size=N")
    enough = len(pictures) if options.secret else len(pictures) // 2 + 1
    return (usual[0], usual[1]) if count >= enough else (USUAL_SIDE, USUAL_SIDE)


def check_fit(count: int, size: float) -> None:
    """For so many images, of `size` bytes in all."""
    limits.check_fits(f"{count} images", size, "Use fewer, or a smaller --set images.size")


def stacked(pictures: Sequence[Picture], options: ImageOptions) -> tuple[np.ndarray, list[str]]:
    """Bytes of shape (images, height, width, 1 or 3), and notes on what was changed."""
    changes = [change for picture in pictures for change in picture.changes]
    notes = [f"{changes.count(change)} images were {change}." for change in dict.fromkeys(changes)]
    planes = [np.atleast_3d(picture.plane) for picture in pictures]
    height, width, _ = planes[0].shape
    if changed := sum(picture.size != (width, height) for picture in pictures):
        notes.append(
            f"{changed} images were cropped to their middle and scaled to {width}×{height} "
            "pixels; images.size chooses another size."
        )
    coloured = sum((plane != plane[..., :1]).any() for plane in planes)
    if options.colour == "auto":
        options.check_shared(coloured, "are in colour", "Add --set images.colour=grey or rgb")
    is_grey = not coloured
    channels = {"grey": 1, "rgb": 3}.get(options.colour, 1 if is_grey else 3)
    check_fit(len(planes), len(planes) * height * width * channels)
    pixels = np.empty((len(planes), height, width, channels), np.uint8)
    for index, plane in enumerate(planes):
        if plane.shape[2] > channels:
            plane = plane[..., :1] if is_grey else np.rint(plane @ _LUMA)[..., None]
        pixels[index] = plane
    return pixels, notes
