"""Brings pictures of any size, depth and orientation to one shape of bytes."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedgenbench.data.errors import InputError

LARGEST_KEPT_SIDE = 64
USUAL_SIDE = 32
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True)
class ImageOptions:
    """The `images.*` settings, and whether the images are for a private release."""

    size: int = 0
    colour: str = "auto"
    background: str = "white"
    folders: str = "auto"
    skip_damaged: bool = False
    classes: str = ""
    sites: str = ""
    release: bool = False

    @property
    def declared(self) -> dict[str, list[str]] | None:
        """The names of the `sites` and the `classes`, unless they are to be read off the data."""
        if not (self.release or self.sites or self.classes):
            return None
        lists = {"sites": self.sites, "classes": self.classes}
        return {kind: [n.strip() for n in text.split(",") if text] for kind, text in lists.items()}

    def check(self) -> None:
        if self.release and (not self.size or self.colour == "auto"):
            raise InputError(
                "In a release, no image may decide how the others are read. Declare their form, "
                "as in --set images.size=32 --set images.colour=rgb."
            )
        if self.declared and self.folders != "auto":
            raise InputError("images.folders has no effect once sites and classes are declared.")
        for kind, names in (self.declared or {}).items():
            unfit = [name for name in names if not name or name[0] == "." or "/" in name]
            if unfit or len(set(names)) < len(names):
                raise InputError(
                    f"images.{kind} takes distinct names that could be folders', parted by "
                    f"commas; got {names}."
                )


@dataclasses.dataclass(frozen=True)
class Picture:
    """One image in RGB bytes, with what was done to it.

    Attributes:
      square: Its middle square, at the size that is asked for, or else at the usual one.
      whole: All of it, if no size is asked for and it is small enough to keep.
      size: Its upright width and height.
      changes: Such as "turned upright".
    """

    square: np.ndarray
    whole: np.ndarray | None
    size: tuple[int, int]
    changes: Sequence[str]


def read(path: Path, options: ImageOptions) -> Picture:
    try:
        with Image.open(path) as image:
            side = 2 * max(options.size, LARGEST_KEPT_SIDE)
            original = image.size
            image.draft(None, (side, side))  # Lets a large JPEG be decoded at a fraction.
            turned = image.getexif().get(0x0112, 1) in range(2, 9)
            upright = ImageOps.exif_transpose(image)
            picture = convert(upright, options, ["turned upright"] * turned)
            size = original if upright.size == image.size else original[::-1]
            return dataclasses.replace(picture, size=size)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path} ({reason})") from None


def convert(image: Image.Image, options: ImageOptions, changes: Sequence[str] = ()) -> Picture:
    if image.mode.startswith("I;16"):  # 16 bits, which Pillow would clip instead of scaling.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(as_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            image = Image.alpha_composite(Image.new("RGBA", image.size, options.background), image)
            changes = [*changes, f"laid on {options.background}"]
    image, side = image.convert("RGB"), options.size or USUAL_SIDE
    small = not options.size and max(image.size) <= LARGEST_KEPT_SIDE
    square = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    return Picture(np.asarray(square), np.asarray(image) if small else None, image.size, changes)


def as_bytes(images: np.ndarray) -> np.ndarray:
    """Scales pixels to uint8, from a range of 0 to 1, 0 to 255, or 16 bits."""
    if not np.isfinite(images).all():
        raise InputError(f"image {np.argwhere(~np.isfinite(images))[0, 0]} has a NaN or infinity.")
    least, most = (round(float(bound), 3) for bound in (images.min(), images.max()))
    white = 1 if most <= 1 else 65535 if images.dtype == np.uint16 and most > 255 else 255
    # Standardised floats that merely exceed 1 would turn black if they were taken for bytes.
    if least < 0 or most > white or (images.dtype.kind == "f" and 1 < most < 32):
        raise InputError(
            f"pixels must span 0 to 1, or 0 to 255, but these span {least:.4g} to {most:.4g}. "
            "Scale them."
        )
    if images.dtype == np.uint8 and white == 255:
        return images
    return np.rint(images * np.float32(255 / white)).clip(0, 255).astype(np.uint8)


def stacked(pictures: Sequence[Picture], options: ImageOptions) -> tuple[np.ndarray, list[str]]:
    """Bytes of shape (images, height, width, 1 or 3), and notes on what was changed."""
    changes = [change for picture in pictures for change in picture.changes]
    notes = [f"{changes.count(change)} images were {change}." for change in dict.fromkeys(changes)]
    sizes = {picture.size for picture in pictures}
    if len(sizes) == 1 and pictures[0].whole is not None:
        pixels = np.stack([picture.whole for picture in pictures])  # type: ignore[misc]
    else:
        pixels = np.stack([picture.square for picture in pictures])
        if changed := sum(picture.size != pixels.shape[1:3] for picture in pictures):
            notes.append(
                f"{changed} images were cropped to their middle square and scaled to "
                f"{pixels.shape[1]} pixels; images.size chooses another size."
            )
    is_grey = bool((pixels == pixels[..., :1]).all())
    if options.colour == "grey" and not is_grey:
        pixels = np.rint(pixels @ _LUMA).astype(np.uint8)[..., None]
    return pixels[..., :1] if is_grey and options.colour != "rgb" else pixels, notes
