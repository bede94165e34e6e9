"""Each way to store a picture gives the same bytes."""

import resource
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from fedgenbench.data import limits
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import arrays
from fedgenbench.data.images.options import ImageOptions
from tests.data.test_images import BYTES, put, read

RGB = BYTES[0] | np.uint8(np.arange(7) == 0)[:, None] * 255
GREY = RGB[..., 0]
WHITE_IS_ZERO = {"photometric": "miniswhite"}


def deep(image, bits=16):
    return np.rint(image * ((2**bits - 1) / 255)).astype(np.uint16)


def only(folder, **options):
    (image,) = read(folder, **options).examples.pixels
    return image.squeeze()


@pytest.mark.parametrize(
    ("expected", "stored", "tags"),
    [
        (GREY, 255 - GREY, WHITE_IS_ZERO),
        (GREY, deep(255 - GREY), WHITE_IS_ZERO | {"byteorder": ">"}),
        (GREY, deep(255 - GREY, 12), WHITE_IS_ZERO),
        (GREY, np.float32(1 - GREY / 255), WHITE_IS_ZERO),
        (255 * (GREY > 99), GREY <= 99, WHITE_IS_ZERO),
        (GREY, deep(GREY, 12).astype(np.int16), {"compression": "lzw", "predictor": True}),
        (GREY, deep(np.rot90(GREY)), {"extratags": [(274, "H", 1, 6)]}),
        (GREY, GREY[::-1], {"extratags": [(274, "H", 1, 4)]}),
        (RGB, deep(RGB, 12), {"compression": "zlib"}),
        (RGB, np.moveaxis(deep(RGB), 2, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        (RGB, np.float32(RGB / 255), {"photometric": "rgb"}),
        (RGB, deep(np.dstack([255 - RGB, 0 * GREY])), {"photometric": "separated"}),
        (RGB, np.dstack([RGB, GREY]), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (
            RGB,
            np.arange(35, dtype=np.uint8).reshape(5, 7),
            {"colormap": np.resize(deep(RGB), (256, 3)).T},
        ),
        # A black shape on white, by its opacity alone.
        (
            255 - GREY,
            deep(np.dstack([0 * GREY, GREY])),
            {"extrasamples": ["unassalpha"], "photometric": "minisblack"},
        ),
        # White at any opacity, multiplied by that.
        (0 * GREY + 255, deep(np.dstack([GREY] * 4)), {"extrasamples": ["assocalpha"]}),
    ],
)
def test_a_tiffs_tags_are_heeded_at_every_depth(tmp_path, expected, stored, tags):
    tifffile.imwrite(tmp_path / "a.tif", stored, **tags)
    np.testing.assert_array_equal(only(tmp_path), expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "packbits"), ("YCbCr", "jpeg"), ("YCbCr", "raw"), ("LAB", "raw")],
)
def test_a_tiff_of_bytes_looks_as_it_does_to_libtiff(tmp_path, mode, compression):
    smooth = Image.fromarray(RGB[:2, :2]).resize((32, 32), Image.Resampling.BICUBIC)
    put(tmp_path, "a.tif", smooth.convert(mode), compression=compression)
    source = smooth if mode == "YCbCr" else Image.open(tmp_path / "a.tif").convert("RGB")
    np.testing.assert_allclose(only(tmp_path, colour="rgb"), source, atol=12 * (mode == "YCbCr"))


@pytest.mark.parametrize("options", [{}, {"bits": 12, "secret": True, "colour": "rgb"}])
def test_colour_keeps_its_low_bits(tmp_path, options):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep(RGB, 12)))
    np.testing.assert_array_equal(only(tmp_path, classes="", release=bool(options), **options), RGB)


def test_signed_values_and_lost_pages_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY.astype(np.int16) * 8 - 1024)
    with pytest.raises(InputError, match=r"a\.tif.*Scale them"):
        read(tmp_path)
    tifffile.imwrite(tmp_path / "a.tif", BYTES[..., 0], compression="zlib")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        end = tiff.pages[3].offset
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:end])
    with pytest.raises(InputError, match="pages are missing"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.gif"])
def test_every_page_is_an_image(tmp_path, name):
    first, *rest = map(Image.fromarray, BYTES[..., 0])
    put(tmp_path, name, first, save_all=True, append_images=rest)
    if name == "a.tif":
        tifffile.imwrite(tmp_path / name, GREY[:2, :2], append="force", subfiletype=1)  # A preview.
    loaded = read(tmp_path)
    np.testing.assert_array_equal(loaded.examples.pixels, BYTES[..., :1])
    assert "Each page of" in loaded.notes[0] and len(read(tmp_path, pages="first").examples) == 1
    with pytest.raises(InputError, match="each page alone"):
        read(tmp_path, secret=True)
    assert read(tmp_path, secret=True, folders="stack").patients.tolist() == ["a"] * 6


def test_one_odd_size_does_not_shrink_the_others(tmp_path):
    for index, image in enumerate(BYTES[:3]):
        put(tmp_path, f"{index}.png", image)
    put(
        tmp_path,
        "odd.png",
        np.pad(np.full((100, 140, 3), 77, np.uint8), [(60, 60), (0, 0), (0, 0)]),
    )
    loaded = read(tmp_path)
    np.testing.assert_array_equal(loaded.examples.pixels[:3], BYTES[:3])
    assert (loaded.examples.pixels[3, 2] == 77).all() and "1 images were" in loaded.notes[0]


def test_a_darker_site_is_not_taken_for_a_shallower_one(tmp_path):
    put(tmp_path, "site_a/0.png", deep(GREY))
    put(tmp_path, "site_b/0.png", deep(GREY // 2, 12))
    with pytest.raises(InputError, match="site_a:16, site_b:12"):
        read(tmp_path)
    for depths in {"site_bits": "guess"}, {"bits": 12, "site_bits": "Site_A:16"}:
        assert (read(tmp_path, **depths).examples.pixels[..., 0] == [GREY, GREY // 2]).all()
    assert "Most images of site_a exceed 12 bits" in read(tmp_path, bits=12).notes[-1]
    for wrong, words in ("site_c:12", "no site"), ("site_a:11", "north:16"):
        with pytest.raises(InputError, match=words):
            read(tmp_path, site_bits=wrong)


def test_what_cannot_fit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(
        resource, "getrlimit", lambda kind: [-1, 1_050_000_000][kind == resource.RLIMIT_DATA :]
    )
    assert limits.memory() == 1_050_000_000
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((1000, 8, 8), np.uint8))
    with pytest.raises(InputError, match=r"1000 images would need over 1\.1 GB"):
        arrays.read(tmp_path / "a.npz", ImageOptions(size=256))
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((1000, 200, 200), np.uint8))
    monkeypatch.setattr(zipfile.ZipFile, "open", pytest.fail)
    with pytest.raises(InputError, match=r"its images would need over 1\.1 GB"):
        arrays.read(tmp_path / "a.npz", ImageOptions())
