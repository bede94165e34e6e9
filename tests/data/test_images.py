import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from PIL import Image

from fedgenbench.data import examples, partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import arrays, folders
from fedgenbench.data.images.options import ImageOptions

BYTES = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)


def put(folder, name, image, **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(folder / name, **options)


def read(folder, **options):
    return folders.read(folder, ImageOptions(**options))


@pytest.mark.parametrize(
    ("places", "options", "classes", "clients"),
    [
        (["", ""], {}, [], []),
        (["cat/", "dog/"], {}, ["cat", "dog"], []),
        (["10/", "9/"], {}, ["9", "10"], []),
        (["site_1/", "Site 2/"], {}, [], ["Site 2", "site_1"]),
        (["oslo/", "rome/"], {"folders": "clients"}, [], ["oslo", "rome"]),
        (["oslo/cat/", "rome/dog/"], {}, ["cat", "dog"], ["oslo", "rome"]),
        (["cat/oslo/", "dog/rome/"], {"folders": "classes"}, ["cat", "dog"], ["oslo", "rome"]),
        (["all/train/cat/", "all/test/dog/"], {}, ["cat", "dog"], []),
        (
            ["oslo/train/cat/", "rome/val/dog/"],
            {"given_splits": False},
            ["cat", "dog"],
            ["oslo", "rome"],
        ),
        (["training_set/cat/", "test_set/dog/"], {}, ["cat", "dog"], []),
        (["seg_train/cat/", "seg_test/dog/"], {}, ["cat", "dog"], []),
        (["train/cat/", "eval/dog/"], {}, ["cat", "dog"], []),
        (["toy_train/", "blood_test/"], {}, ["blood_test", "toy_train"], []),
        (["a/X/", "a/x/", "b/x/"], {}, ["X", "x"], ["a", "b"]),
    ],
)
def test_what_the_folders_mean(tmp_path, places, options, classes, clients):
    for index, place in enumerate(places):
        put(tmp_path, f"{place}{index}.PNG", BYTES[index], format="png")
    loaded = read(tmp_path, **options)
    assert (loaded.class_names, loaded.client_names) == (classes, clients)
    for index, place in enumerate(places):
        (row,) = np.flatnonzero((loaded.examples.pixels == BYTES[index]).all(axis=(1, 2, 3)))
        assert not classes or classes[loaded.examples.labels[row]] in place.split("/")
        assert not clients or clients[loaded.owners[row]] in place.split("/")


def test_every_kind_of_grey_file_gives_the_same_pixels(tmp_path):
    grey = BYTES[0, ..., 0]
    put(tmp_path, "bytes.png", grey)
    put(tmp_path, "deep.png", grey.astype(np.uint16) * 257)
    put(tmp_path, "floats.tif", grey / np.float32(255))
    put(tmp_path, "wide.tif", grey.astype(np.int32))
    for mode in ("P", "RGB", "RGBA", "LA"):
        put(tmp_path, f"{mode}.png", Image.fromarray(grey).convert(mode))
    loaded = read(tmp_path)
    assert loaded.notes == [] and loaded.examples.spec.shape == (5, 7, 1)
    np.testing.assert_array_equal(loaded.examples.pixels[..., 0], [grey] * 8)


def test_photos_are_turned_upright_cropped_and_scaled(tmp_path):
    upright = np.zeros((900, 600, 3), np.uint8)
    upright[:450, :, 0] = upright[450:, :, 2] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera lay on its side.
    put(tmp_path, "a.jpg", np.rot90(upright), exif=exif)
    put(tmp_path, "b.jpeg", Image.fromarray(upright[::9, ::9]).convert("CMYK"))
    loaded = read(tmp_path)
    assert loaded.examples.spec.shape == (32, 32, 3)
    for image in loaded.examples.pixels:
        np.testing.assert_allclose(image[[2, -2], 16], [[255, 0, 0], [0, 0, 255]], atol=8)
    assert (
        "1 images were turned upright" in loaded.notes[0]
        and "2 images were cropped" in loaded.notes[1]
    )
    assert read(tmp_path, size=8, colour="grey").examples.pixels[0, 0, 0, 0] == pytest.approx(
        76, abs=2
    )


@pytest.mark.parametrize(("background", "shown"), [("white", 255), ("black", 0)])
def test_what_transparency_hides_stays_hidden(tmp_path, background, shown):
    put(tmp_path, "a.png", np.uint8([[[9, 99, 199, 0], [9, 99, 199, 255]]]))
    loaded = read(tmp_path, background=background)
    assert loaded.examples.pixels[0, 0].tolist() == [[shown] * 3, [9, 99, 199]]
    assert loaded.notes == [f"1 images were laid on {background}."]


def test_other_files_are_named_and_damage_stops_the_run_unless_allowed(tmp_path):
    for name in ("cat/a.png", "dog/b.png", "dog/cut.png"):
        put(tmp_path, name, BYTES[0])
    for name in ("notes.txt", "dog/Thumbs.db", ".DS_Store", "dog/._b.png"):
        (tmp_path / name).write_text("x")
    (tmp_path / "empty").mkdir()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    (tmp_path / "dog/cut.png").write_bytes((tmp_path / "dog/b.png").read_bytes()[:60])
    with pytest.raises(InputError, match=r"cut\.png.*skip_damaged"):
        read(tmp_path)
    loaded = read(tmp_path, skip_damaged=True)
    assert len(loaded.examples) == 2 and "cut.png" in loaded.notes[-1]
    assert loaded.notes[0] == "Not read, being no images: dog/Thumbs.db, empty, notes.txt."
    put(tmp_path, "overview.png", BYTES[0])
    with pytest.raises(InputError, match=r"but not overview\.png"):
        read(tmp_path, skip_damaged=True)


def stored(tmp_path, **contents):
    np.savez(tmp_path / "own.npz", **contents)
    return arrays.read(tmp_path / "own.npz", ImageOptions())


@pytest.mark.parametrize(
    "form",
    [
        lambda b: b,
        lambda b: b / 255 * (1 + 1e-6),
        lambda b: b.astype("f"),
        lambda b: b.astype(np.int64),
        lambda b: b.astype(np.uint16) * 257,
        lambda b: b.transpose(0, 3, 1, 2),
        np.asfortranarray,
        lambda b: np.concatenate([b, np.full((6, 5, 7, 1), 255, np.uint8)], axis=-1),
    ],
)
def test_every_form_of_array_gives_the_same_pixels(tmp_path, form):
    np.testing.assert_array_equal(stored(tmp_path, X=form(BYTES)).examples.pixels, BYTES)


@given(shapes.arrays(np.uint8, shapes.array_shapes(min_dims=3, max_dims=3, max_side=9)))
def test_exported_images_read_back_as_they_were(tmp_path_factory, images):
    first = stored(tmp_path_factory.getbasetemp(), images=images).examples
    again = stored(tmp_path_factory.getbasetemp(), images=first.exported()).examples
    np.testing.assert_array_equal(first.pixels[..., 0], images * (255 if images.max() <= 1 else 1))
    np.testing.assert_array_equal(again.pixels, first.pixels)


@pytest.mark.parametrize(
    "labels",
    [
        [3, 7, 3, 7, 7, 3],
        np.float32([[3], [7], [3], [7], [7], [3]]),
        list("abab" + "ba"),
        np.eye(2)[[0, 1, 0, 1, 1, 0]],
    ],
)
def test_every_form_of_label(tmp_path, labels):
    loaded = stored(tmp_path, images=BYTES, labels=labels, clients=labels, extra=[1])
    assert loaded.examples.labels.tolist() == loaded.owners.tolist() == [0, 1, 0, 1, 1, 0]
    assert loaded.notes == ["Not read from own.npz: extra."]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ({"pictures": BYTES}, r"called images, but has \['pictures'\]"),
        ({"images": BYTES.reshape(6, -1)}, r"shape \(6, 105\)"),
        ({"images": BYTES[:0]}, "shape"),
        ({"images": BYTES / 100 - 1}, "span -1"),
        ({"images": BYTES / 100}, "Scale them"),
        ({"images": BYTES * np.nan}, "image 0 has a NaN"),
        ({"images": BYTES, "labels": [1, 2]}, "each of 6 images"),
        ({"images": BYTES, "labels": np.linspace(0, 1, 6)}, "whole numbers"),
        ({"images": np.array([BYTES[0], None], object)}, "Python objects"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, contents, words):
    with pytest.raises(InputError, match=words):
        stored(tmp_path, **contents)


@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 5), st.integers(0, 99))
def test_shards_give_each_client_equally_much_of_few_classes(clients, each, size, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(clients * each), size))
    owners = partitions.shards(labels, clients, each, seed)
    assert np.bincount(owners).tolist() == [each * size] * clients
    assert {len(set(labels[owners == client])) for client in range(clients)} == {each}


def test_a_range_that_is_too_small_is_named_and_each_client_has_its_own(tmp_path):
    assert "nearly black" in stored(tmp_path, images=BYTES // 16).notes[0]
    loaded = arrays.from_clients("two", {"a": BYTES / 255, "b": BYTES})
    np.testing.assert_array_equal(loaded.examples.pixels, [*BYTES, *BYTES])


def test_sites_that_spell_a_class_in_another_case_share_it(tmp_path):
    for index, place in enumerate(["a/Box", "a/Disc", "b/box", "b/disc"]):
        put(tmp_path, f"{place}/0.png", BYTES[index])
    loaded = read(tmp_path)
    assert (loaded.class_names, loaded.examples.labels.tolist()) == (["Box", "Disc"], [0, 1, 0, 1])


@pytest.mark.parametrize("bits", [8, 12, 14, 16])
def test_each_site_is_scaled_by_the_bits_that_it_uses(tmp_path, bits):
    grey = BYTES[0, ..., 0]
    deep = np.rint(grey * ((2**bits - 1) / 255)).astype(np.uint16)
    deep[0, 0] = 65535  # One saturated pixel.
    put(tmp_path, "site_a/0.png", grey)
    put(tmp_path, "site_b/0.png", deep)
    put(tmp_path, "site_c/0.png", grey.astype(np.uint16) * 257)
    np.savez(tmp_path / "all.npz", images=[deep, grey * np.uint16(257)], clients=["b", "c"])
    for loaded in (
        read(tmp_path),
        arrays.read(tmp_path / "all.npz", ImageOptions()),
    ):
        assert (loaded.examples.pixels[:, 1:, :, 0] == grey[1:]).all()
        assert any(f"b use only {bits} bits" in note for note in loaded.notes) == (bits < 16)
    assert (read(tmp_path, bits=bits).examples.pixels[1, 1:, :, 0] == grey[1:]).all()


def test_what_looks_misread_is_noted(tmp_path):
    put(tmp_path, "icons/0.png", np.dstack([np.full_like(BYTES[0], 255), BYTES[1, ..., 0]]))
    assert "background=black" in read(tmp_path / "icons").notes[-1]
    assert len(read(tmp_path / "icons", background="black").notes) == 1
    put(tmp_path, "dim/site_a/0.png", BYTES[0])
    put(tmp_path, "dim/site_b/0.png", BYTES[0] // 16)
    assert "of site_b are nearly black" in read(tmp_path / "dim").notes[-1]
    np.save(tmp_path / "matlab.npy", BYTES[:5, :, :, 0])
    assert "moveaxis" in arrays.read(tmp_path / "matlab.npy", ImageOptions()).notes[0]


def test_arrays_as_other_programs_save_them(tmp_path):
    def saved(**stored):
        np.savez(tmp_path / "a.npz", **{"images": BYTES, **stored})
        return arrays.read(tmp_path / "a.npz", ImageOptions())

    assert (saved(images=BYTES / 127.5 - 1).examples.pixels == BYTES).all()
    np.save(tmp_path / "a.npy", BYTES)
    assert (arrays.read(tmp_path / "a.npy", ImageOptions()).examples.pixels == BYTES).all()
    ids = np.arange(6) % 2
    named = saved(labels=ids, class_names=["z", "a"], clients=2 * ids, client_names=["x", "y", "w"])
    assert (named.class_names, named.client_names, named.notes) == (["z", "a"], ["x", "w"], [])
    assert (named.examples.labels == ids).all() and (named.owners == ids).all()
    for stored, cure in (
        ({"labels": ids.astype(str).astype(object)}, r"np.asarray\(labels\).astype\(str\)"),
        ({"labels": np.ones((6, 3))}, "leave the labels out"),
        ({"labels": ids, "class_names": ["z"]}, "a name of its own for each of 0 to 1"),
    ):
        with pytest.raises(InputError, match=cure):
            saved(**stored)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.booleans(), st.randoms())
def test_joined_examples_index_like_their_concatenation(sizes, mixed, random):
    spec = examples.DataSpec((5, 7, 3), 6, False)
    parts = [examples.Examples.from_images(spec, BYTES[:n] / 255, np.arange(n)) for n in sizes]
    if mixed:
        binary = examples.DataSpec((5, 7, 3), 6, True)
        parts.append(examples.Examples.from_images(binary, BYTES / 255, np.arange(6)))
    whole = examples.concatenate(parts)
    order = np.array(random.sample(range(len(whole)), len(whole)), int)
    ours, theirs = examples.Joined(parts, order)[1:4], whole[order][1:4]
    assert np.array_equal(ours.pixels, theirs.pixels) and np.array_equal(ours.labels, theirs.labels)
    assert np.array_equal(examples.ExportedImages(parts), whole.exported())
