import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedgenbench
from fedgenbench.data import dsprites, dsprites_sources, files
from fedgenbench.data.errors import InputError
from fedgenbench.data.sprite_renderer import FACTOR_SIZES, render_dsprites

RENDERED = dsprites_sources.open_source("rendered", None)
factor_rows = st.tuples(*(st.integers(0, size - 1) for size in FACTOR_SIZES))


def test_the_renderer_matches_real_dsprites(real_data):
    real = np.load(real_data("dsprites/dsprites_real_10k.npz"))
    ours, theirs = fedgenbench.render_dsprites(real["latents_classes"]), real["imgs"]
    assert (ours.dtype, ours.shape) == (np.uint8, theirs.shape)
    assert ((ours & theirs).sum(axis=(1, 2)) / (ours | theirs).sum(axis=(1, 2))).mean() >= 0.999
    np.testing.assert_array_equal(RENDERED.factors[real["official_index"]], real["latents_classes"])


@given(factor_rows)
def test_the_renderer_matches_the_outlines_on_the_whole_canvas(row):
    _, shape, scale, turn, x, y = row
    dy, dx = np.indices((64, 64)) + 0.5 - 16 - np.array([y, x])[:, None, None] * 32 / 31
    turned = (dx + 1j * dy) * np.exp(2j * np.pi * turn / 39) / (0.5 + 0.1 * scale)
    u, v = turned.real, turned.imag

    def height(t):
        return 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)

    tau, level = np.arcsin(np.minimum(abs(u) / 9.596, 1) ** (1 / 3)), -(v + 1.438) / 0.662
    expected = [
        (abs(u) <= 9.6) & (abs(v) <= 9.6),
        np.hypot(u / 12.763, v / 7.216) <= 1,
        (abs(u) <= 9.596) & (height(np.pi - tau) <= level) & (level <= height(tau)),
    ][shape]
    np.testing.assert_array_equal(render_dsprites([row])[0], expected)


@pytest.mark.parametrize(
    ("factors", "words"),
    [
        (np.zeros(6), r"shape \(n, 6\)"),
        ([[0, 3, 0, 0, 0, 0]], "shape 3"),
        ([[0, 0, 0.5, 0, 0, 0]], "scale 0.5"),
        ([[0, 0, 0, 0, -1, 0]], "x -1"),
        ([[0, 0, 0, 0, 0, np.nan]], "y nan"),
    ],
)
def test_wrong_factors_are_named(factors, words):
    with pytest.raises(InputError, match=words):
        render_dsprites(factors)


def test_the_published_split():
    cells = dsprites.split_rows(RENDERED.factors, "test")
    assert {(len(cell.train), len(cell.held_out)) for cell in cells} == {(55_296, 6144)}
    everything = np.concatenate([rows for cell in cells for rows in cell])
    np.testing.assert_array_equal(np.sort(everything), np.arange(737_280))
    for client, (shape, right, low) in {
        0: (0, 0, 0),
        1: (0, 0, 1),
        6: (1, 1, 0),
        11: (2, 1, 1),
    }.items():
        factors = RENDERED.factors[np.concatenate(cells[client])]
        assert np.unique(factors[:, [1, 4, 5]] // [1, 16, 16], axis=0).tolist() == [
            [shape, right, low]
        ]
    assert len(set(RENDERED.factors[cells[0].train[:552], 2])) == 6, "1% holds every scale"


@given(st.integers(0, 1000), st.integers(600, 3000))
def test_validation_touches_neither_test_nor_training_rows(seed, count):
    factors = RENDERED.factors[np.random.default_rng(seed).choice(737_280, count)]
    pairs = zip(
        *(dsprites.split_rows(factors, split) for split in ("test", "validation")), strict=True
    )
    for test, validation in pairs:
        np.testing.assert_array_equal(np.concatenate(validation), test.train)
        assert len(validation.held_out) == len(test.held_out)


def test_smaller_clients_lie_inside_larger_ones():
    small, large = (dsprites.divide(RENDERED, "test", size, 2)[0][7] for size in (5, 20))
    np.testing.assert_array_equal(small.examples.packed, large.examples.packed[:5])
    with pytest.raises(InputError, match=r"clients\.size=49152"):
        dsprites.divide(RENDERED, "validation", 55_296, 2)


FACTORS = RENDERED.factors[::1500]
IMAGES = render_dsprites(FACTORS)


@pytest.mark.parametrize(
    "images",
    [
        IMAGES,
        255 * IMAGES,
        IMAGES > 0,
        IMAGES.astype(">f4"),
        IMAGES[..., None],
        np.asfortranarray(IMAGES),
    ],
)
def test_a_file_gives_its_images_and_its_pickle_is_never_read(tmp_path, images):
    np.savez(tmp_path / "own.npz", imgs=images, latents_classes=FACTORS, metadata=np.array({}))
    source = dsprites_sources.open_source(str(tmp_path / "own.npz"), tmp_path)
    assert source.description == "the file own.npz"
    np.testing.assert_array_equal(
        dsprites.take(source, np.arange(len(IMAGES))).examples.exported(), IMAGES
    )


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"images": IMAGES}, "needs the arrays imgs and latents_classes"),
        ({"imgs": IMAGES[:5], "latents_classes": FACTORS}, "one for each row"),
        ({"imgs": IMAGES / 2, "latents_classes": FACTORS}, "black and white"),
        ({"imgs": IMAGES, "latents_classes": FACTORS + 1}, "colour 1"),
        ({"imgs": IMAGES, "latents_classes": FACTORS.astype(object)}, "Cannot read"),
    ],
)
def test_unusable_files_are_explained(tmp_path, arrays, words):
    np.savez(tmp_path / "own.npz", **arrays)
    with pytest.raises(InputError, match=words):
        dsprites_sources.open_source(str(tmp_path / "own.npz"), tmp_path)


def test_the_official_archive_is_found_in_the_data_folder_and_named(tmp_path, monkeypatch):
    path = tmp_path / dsprites_sources.OFFICIAL.path
    path.parent.mkdir()
    np.savez_compressed(path, imgs=IMAGES, latents_classes=FACTORS)
    with pytest.raises(InputError, match="checksum"):
        dsprites_sources.open_source("official", tmp_path)
    checksum = f"md5:{files.digest(path, 'md5')}"
    stand_in = dataclasses.replace(dsprites_sources.OFFICIAL, checksum=checksum, urls=[])
    monkeypatch.setattr(dsprites_sources, "OFFICIAL", stand_in)
    assert "official" in dsprites_sources.open_source("official", tmp_path).description
