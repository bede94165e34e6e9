"""Brings pictures of any size, depth and orientation to one shape of bytes."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedgenbench.data.errors import InputError
from fedgenbench.data.images import depth

LARGEST_KEPT_SIDE = 64
USUAL_SIDE = 32
FEWEST_ALIKE = 5
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True)
class ImageOptions:
    """The `images.*` settings, and whether the images are `secret`, or even for a `release`."""

    size: int = 0
    colour: str = "auto"
    background: str = "white"
    folders: str = "auto"
    skip_damaged: bool = False
    classes: str = ""
    sites: str = ""
    bits: int = 0
    secret: bool = False
    release: bool = False

    def check_shared(self, count: int, trait: str, cure: str) -> None:
        """Refuses a trait that few secret images have, since it would show in all the samples.

        So two collections that are both accepted, and differ in one image, are read alike.
        """
        if self.secret and 0 < count < FEWEST_ALIKE:
            raise InputError(
                f"Only {count} of the images {trait}. Under privacy, so few may not decide how all "
                f"are read. {cure}."
            )

    def check_names(self, names: Iterable[str]) -> None:
        """The same for each image's class, site or folder."""
        cure = "Declare what is public, as in --set images.sites=a,b --set images.classes=x,y"
        for name, count in collections.Counter(names).items():
            self.check_shared(count, f"belong to {name!r}", cure)

    @property
    def finds_depth(self) -> bool:
        return not self.bits and (self.secret or not self.release)

    @property
    def declared(self) -> dict[str, list[str]] | None:
        """The names of the `sites` and the `classes`, unless they are to be read off the data."""
        if not (self.release or self.sites or self.classes):
            return None
        lists = {"sites": self.sites, "classes": self.classes}
        return {kind: [n.strip() for n in text.split(",") if text] for kind, text in lists.items()}

    def check_depth_may_be_found(self) -> None:
        if self.secret:
            raise InputError(
                "Under privacy, the brightest image may not decide how all are scaled. Say how "
                "many bits your 16-bit images use, as in --set images.bits=12."
            )

    def doubt(self, text: str, notes: list[str]) -> None:
        """A release stops at what an ordinary run only notes, since it cannot be made twice."""
        if self.release and self.secret:
            raise InputError(f"{text} Nothing was spent.")
        notes.append(text)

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
    """One image in bytes, grey or RGB, with what was done to it.

    Attributes:
      square: Its middle square, at the size that is asked for, or else at the usual one.
      whole: All of it, if no size is asked for and it is small enough to keep.
      size: Its upright width and height.
      changes: Such as "turned upright".
      top: Its `depth.brightest` pixel, if it was stored in 16 bits.
      pages: How many pages or frames its file has. It is the first.
    """

    square: np.ndarray
    whole: np.ndarray | None
    size: tuple[int, int]
    changes: Sequence[str] = ()
    top: int | None = None
    pages: int = 1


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
            return dataclasses.replace(picture, size=size, pages=getattr(image, "n_frames", 1))
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{path} ({reason})") from None


def convert(image: Image.Image, options: ImageOptions, changes: Sequence[str] = ()) -> Picture:
    top = None
    if image.mode.startswith("I;16"):  # 16 bits, which Pillow would clip instead of scaling.
        plane, white = np.asarray(image), 2 ** (options.bits or depth.FULL_DEPTH) - 1
        top = depth.brightest(plane)
        image = Image.fromarray(np.rint(plane / (white / 255)).clip(0, 255).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(depth.as_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            image = Image.alpha_composite(Image.new("RGBA", image.size, options.background), image)
            changes = [*changes, f"laid on {options.background}"]
    image, side = image if image.mode == "L" else image.convert("RGB"), options.size or USUAL_SIDE
    small = not options.size and max(image.size) <= LARGEST_KEPT_SIDE
    square = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)
    whole = np.asarray(image) if small else None
    return Picture(np.asarray(square), whole, image.size, changes, top)


def stacked(pictures: Sequence[Picture], options: ImageOptions) -> tuple[np.ndarray, list[str]]:
    """Bytes of shape (images, height, width, 1 or 3), and notes on what was changed."""
    changes = [change for picture in pictures for change in picture.changes]
    notes = [f"{changes.count(change)} images were {change}." for change in dict.fromkeys(changes)]
    if further := sum(picture.pages - 1 for picture in pictures):
        options.doubt(
            f"Only the first page or frame of a file is read, so {further} are left out. Save "
            "each as a file of its own to use them.",
            notes,
        )
    planes = [picture.whole for picture in pictures if picture.whole is not None]
    kept_sizes = collections.Counter(plane.shape[:2] for plane in planes)
    if others := len(pictures) - max(kept_sizes.values(), default=0):
        if not options.size:
            options.check_shared(others, "have another size", "Add --set images.size=PIXELS")
        planes = [picture.square for picture in pictures]
        if changed := sum(picture.size != planes[0].shape[:2] for picture in pictures):
            notes.append(
                f"{changed} images were cropped to their middle square and scaled to "
                f"{len(planes[0])} pixels; images.size chooses another size."
            )
    planes = list(map(np.atleast_3d, planes))
    coloured = sum((plane != plane[..., :1]).any() for plane in planes)
    if options.colour == "auto":
        options.check_shared(coloured, "are in colour", "Add --set images.colour=grey or rgb")
    is_grey = not coloured
    channels = {"grey": 1, "rgb": 3}.get(options.colour, 1 if is_grey else 3)
    pixels = np.empty((len(planes), *planes[0].shape[:2], channels), np.uint8)
    for index, plane in enumerate(planes):
        if plane.shape[2] > channels:
            plane = plane[..., :1] if is_grey else np.rint(plane @ _LUMA)[..., None]
        pixels[index] = plane
    return pixels, notes
