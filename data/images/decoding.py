"""Decodes each page of an image file to bytes that mean what its values meant.

Pillow drops the low byte of 16-bit colour, and heeds a TIFF's tags only at some depths. So it gets
neither a TIFF nor a 16-bit PNG.
"""

import io
import logging
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageSequence

from fedgenbench.data import files
from fedgenbench.data.images import depth

ERRORS = (
    *files.READ_ERRORS,
    TypeError,
    SyntaxError,
    RuntimeError,
    LookupError,
    struct.error,
    Image.DecompressionBombError,
)
"""What the libraries raise for a damaged file."""

Source = Path | bytes
"""A file, or its content."""

ORIENTATION = ExifTags.Base.Orientation
_PNG_DEPTH = 24  # Its place in the file.
_FAX = 2, 3, 4  # Kinds of compression.
_JPEG = 6, 7, 34892
_TIFF_MODES = {
    "MINISBLACK": "L",
    "MINISWHITE": "L",
    "RGB": "RGB",
    "PALETTE": "RGB",
    "SEPARATED": "CMYK",
    "YCBCR": "YCbCr",
    "CIELAB": "LAB",
}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It logs each odd private tag.


class Page(NamedTuple):
    """One image of a file.

    Attributes:
      image: Its bytes, not yet turned by its EXIF data. A large JPEG's are fewer than stored.
      size: Its stored width and height.
      top: Its `depth.brightest` value, if it was stored in 16 bits.
      changes: What was done to it, for a note.
    """

    image: Image.Image
    size: tuple[int, int]
    top: int | None = None
    changes: Sequence[str] = ()


def pages(source: Source, bits: int, side: int) -> Iterator[Page]:
    """Takes 16-bit values to use so many `bits`. No more than `side` pixels a side are needed."""
    head = _start(source, _PNG_DEPTH + 1)
    if imagecodecs.tiff_check(head) and not _is_fax(source):
        yield from _tiff_pages(source, bits)
        return
    with Image.open(_file(source)) as image:
        size = image.size
        if image.format == "PNG" and head[_PNG_DEPTH] == 16:
            samples = np.atleast_3d(imagecodecs.png_decode(_start(source)))
            page = _page(samples, ("L", "LA", "RGB", "RGBA")[samples.shape[2] - 1], bits)
            page.image.getexif()[ORIENTATION] = image.getexif().get(ORIENTATION, 1)
            yield page
        elif image.format in ("JPEG", "MPO"):  # A camera's further frames are previews and maps.
            image.draft(None, (side, side))
            yield Page(image, size)
        else:
            yield from (Page(frame, frame.size) for frame in ImageSequence.Iterator(image))


def _file(source: Source) -> Path | IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source


def _start(source: Source, count: int = -1) -> bytes:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return file.read(count)


def _is_fax(source: Source) -> bool:
    """Only Pillow has a decoder for these, and they have one bit."""
    with tifffile.TiffFile(_file(source)) as tiff:
        return tiff.pages.first.compression in _FAX


def _tiff_pages(source: Source, bits: int) -> Iterator[Page]:
    with tifffile.TiffFile(_file(source), is_ome=False) as tiff:
        every = [page.aspage() for page in tiff.pages]
        if not every or _lacks_pages(tiff):
            raise ValueError("some of its pages are missing")
        for page in [page for page in every if not (page.is_reduced or page.is_mask)] or every[:1]:
            if page.size > 8 * (Image.MAX_IMAGE_PIXELS or np.inf):
                raise Image.DecompressionBombError(f"its {page.size} values are too many")
            # The axes are separate channels, planes, height, width and interleaved channels.
            for plane in np.moveaxis(page.asarray().reshape(page.shaped), 0, -1):
                yield _tiff_page(page, plane.reshape(*plane.shape[:2], -1), bits)


def _lacks_pages(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page that can be found points to another, or stands for several."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize)) or tiff.series[0].is_truncated


def _tiff_page(tags: tifffile.TiffPage, samples: np.ndarray, bits: int) -> Page:
    meaning = tifffile.PHOTOMETRIC(tags.photometric).name
    if not (mode := _TIFF_MODES.get(meaning)) or (mode == "LAB" and samples.itemsize > 1):
        raise ValueError(f"its colours are {meaning} in {tags.bitspersample} bits; save it as RGB")
    if meaning == "YCBCR" and tags.compression in _JPEG:  # The decoder has converted them.
        mode = "RGB"
    if meaning == "PALETTE":
        samples = (np.asarray(tags.colormap).T[samples[..., 0].astype(int)] >> 8).astype(np.uint8)
    elif isinstance(tags.bitspersample, int) and tags.bitspersample in {*range(1, 16)} - {8}:
        samples = depth.scaled(samples, 2**tags.bitspersample - 1)
    channels = Image.getmodebands(mode)
    if mode in ("L", "RGB") and samples.shape[2] > channels and any(tags.extrasamples[:1]):
        mode += "a" if tags.extrasamples[0] == tifffile.EXTRASAMPLE.ASSOCALPHA else "A"
        channels += 1
    page = _page(samples[..., :channels], mode, bits, inverted=meaning == "MINISWHITE")
    page.image.getexif()[ORIENTATION] = int(tags.tags.valueof(ORIENTATION, 1))
    cut = samples.shape[2] > channels
    return page._replace(changes=["read without their further channels"] * cut)


def _page(samples: np.ndarray, mode: str, bits: int, inverted: bool = False) -> Page:
    """`samples` has the channels of Pillow's `mode`, as numbers of any type."""
    if samples.dtype.kind == "i" and samples.itemsize <= 2 and samples.min() >= 0:
        samples = samples.astype(f"u{samples.itemsize}")
    colour, alpha = np.split(samples, [samples.shape[2] - (mode[-1] in "aA")], axis=2)
    top = None
    if samples.dtype == np.uint16:
        top = depth.brightest(colour)
        colour, alpha = depth.scaled(colour[None], 2**bits - 1)[0], alpha >> 8
    elif samples.dtype != np.uint8:
        colour, alpha = depth.as_bytes(colour), depth.as_bytes(alpha) if alpha.size else alpha
    whole = np.dstack([255 - colour if inverted else colour, alpha]).astype(np.uint8)
    image = Image.frombytes(mode, (whole.shape[1], whole.shape[0]), whole.tobytes())
    return Page(image.convert(mode.upper()) if mode.endswith("a") else image, image.size, top)
