"""Folders as sites keep them, read in an ordinary run and in a release."""

import unicodedata

import numpy as np
import pytest

from fedgenbench.data.errors import InputError
from tests.data.test_images import put, read

RELEASE = {"release": True, "secret": True, "size": 4, "colour": "grey"}
RELEASE |= {"sites": "north,süd", "classes": "healthy,ill"}
TRUTH = [(site, label) for site in ("north", "süd") for label in ("healthy", "ill")] * 2


def image(number):
    """Tells its number."""
    return np.uint8([[number, 255, 0, 0]] * 4)


def fill(folder, pattern):
    for n, (site, label) in enumerate(TRUTH):
        typed = label.title() if site == "süd" else label
        parts = {"site": site, "label": label, "n": n, "split": ("train", "test")[n // 4]}
        parts |= {"typed": typed, "mac": unicodedata.normalize("NFD", site)}
        put(folder, pattern.format(**parts), image(n))


def told(loaded):
    """Each image's site and class, in the order of their numbers."""
    sites = [unicodedata.normalize("NFC", loaded.client_names[i]) for i in loaded.owners]
    labels = [loaded.class_names[i].lower() for i in loaded.examples.labels]
    return [(sites[i], labels[i]) for i in np.argsort(loaded.examples.pixels[:, 0, 0, 0])]


@pytest.mark.parametrize("mode", [{}, RELEASE], ids=["ordinary", "release"])
@pytest.mark.parametrize(
    ("pattern", "folders"),
    [
        ("{site}/{split}/{label}/{n}.png", "auto"),
        ("{split}ing_set/{site}/{label}/{n}.png", "auto"),
        ("export/{mac}/images/{typed}/{n}.png", "auto"),
        ("{label}/{site}/{n}.png", "classes"),
        ("{site}/{label}/p{n}/view.png", "site/class/patient"),
        ("{site}/{split}/{n}/{label}/view.png", "site/patient/class"),
    ],
)
def test_a_release_reads_what_an_ordinary_run_does(tmp_path, mode, pattern, folders):
    fill(tmp_path, pattern)
    loaded = read(tmp_path, folders=folders, **mode)
    assert told(loaded) == TRUTH and len(loaded.class_names) == 2
    assert len(set(loaded.patients)) == 8 if "patient" in folders else loaded.patients is None


@pytest.mark.parametrize("mode", [{}, RELEASE], ids=["ordinary", "release"])
def test_an_unnamed_level_is_not_passed_over(tmp_path, mode):
    fill(tmp_path, "{site}/{label}/p{n}/view.png")
    with pytest.raises(InputError, match="folders=site/class/patient"):
        read(tmp_path, **mode)


@pytest.mark.parametrize("mode", [{}, RELEASE], ids=["ordinary", "release"])
@pytest.mark.parametrize(
    ("pattern", "head", "row"),
    [
        ("{site}/{n}.png", "Scans of 2024\n\nfile,label\n", "{n}.png,{label}\n"),
        ("{site}/images/{n}.png", "\ufeffAge;Class;Image\r\n", "5{n};{label} ;{n}\r\n"),
        ("{site}/{label}/{n}.png", ",path,finding\n", '9{n},"{label}\\{n}.PNG",{label}\n'),
    ],
)
def test_labels_from_a_file_at_each_site(tmp_path, mode, pattern, head, row):
    fill(tmp_path, pattern)
    for site in "north", "süd":
        rows = [row.format(n=n, label=label) for n, (s, label) in enumerate(TRUTH) if s == site]
        (tmp_path / site / "labels.csv").write_text(head + "".join(rows[::-1]))
    assert told(read(tmp_path, **mode)) == TRUTH


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"file,label\na/0.png,x\n", "no row, or an empty cell, for b/0.png"),
        (b"file,label\na/0.png,x\nb/0.png,\n", "no row, or an empty cell, for b/0.png"),
        (b"file,label\n0.png,x\n", "could be a/0.png or b/0.png"),
        (b"file,label\na/0.png,x\na/0.png,y\n", "several rows"),
        (b"file,label\na/0.png,b\nb/0.png,a\n", "not their folders' names"),
        (b"file,age,sex\na/0.png,1,f\nb/0.png,2,m\n", "images.label_column"),
        (b"a/0.png,x\nb/0.png,y\n", "has no header"),
        (b"file,label\na/0.png,Ill\nb/0.png,ill\n", "one class"),
        (b"file,label\na/0.png,x,y\n", "wider than"),
        (b"", "has no image"),
    ],
)
def test_a_doubtful_label_file_is_explained(tmp_path, content, words):
    put(tmp_path, "a/0.png", image(0))
    put(tmp_path, "b/0.png", image(1))
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read(tmp_path)
    assert read(tmp_path, labels="").class_names == ["a", "b"]


@pytest.mark.parametrize("count", [19, 20])
@pytest.mark.parametrize(
    ("head", "line", "is_clear"),
    [
        (",image", "{row},{n}", False),
        (",row", "{n},{row}", False),
        ("who,row", "{n},{row}", False),
        (",image", "{row},{n}.png", True),
        ("file,path", "{n}.png,img/{n}.png", True),
        (",age", "{n},{age}", True),
    ],
)
def test_other_numbers_are_not_taken_for_the_files_names(tmp_path, count, head, line, is_clear):
    lines = [f"{head},label"]
    for row, n in enumerate(np.random.default_rng(0).permutation(20)[:count]):
        put(tmp_path, f"img/{n}.png", image(n))
        lines.append(f"{line.format(row=row, n=n, age=row % 14)},{n // 10}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    if is_clear:
        loaded = read(tmp_path).examples
        assert np.array_equal(loaded.labels, loaded.pixels[:, 0, 0, 0] // 10)
    else:
        with pytest.raises(InputError, match="could both name the images"):
            read(tmp_path, patient_column="who" * ("who" in head))


@pytest.mark.parametrize("by", [{"patient_column": "who"}, {"folders": "site/stack"}])
def test_a_patient_is_one_however_sites_write_the_number(tmp_path, by):
    for site, name in zip("abc", ("7", "0007", "7.0"), strict=True):
        put(tmp_path, f"{site}/{name}.png", image(len(name)))
        (tmp_path / site / "labels.csv").write_text(f"file,label,who\n{name}.png,x,{name}\n")
    options = {"secret": True, "sites": "a,b,c", "classes": "x", "size": 4, "colour": "grey", **by}
    with pytest.raises(InputError, match="7 are at several sites"):
        read(tmp_path, **options)
    assert len(set(read(tmp_path, patient_ids="shared", **options).patients)) == 1


def test_one_id_at_two_sites_is_asked_about(tmp_path):
    fill(tmp_path, "{site}/{n}.png")
    rows = [f"{site}/{n}.png,{label},P{n // 4}" for n, (site, label) in enumerate(TRUTH)]
    (tmp_path / "list.csv").write_text("\n".join(["file,finding,who", *rows]))
    options = {"labels": "list.csv", "patient_column": "Who", **RELEASE}
    with pytest.raises(InputError, match="p0, p1 are at several sites"):
        read(tmp_path, **options)
    for ids, count in ("shared", 2), ("by_site", 4):
        loaded = read(tmp_path, patient_ids=ids, **options)
        assert told(loaded) == TRUTH and len(set(loaded.patients)) == count


@pytest.mark.parametrize(
    ("scan", "mask", "pattern"),
    [
        ("case{n}.png", "case{n}_mask.png", "*_mask.*"),
        ("{n}.jpg.png", "Seg-{n}.jpg.png", "seg-*"),
        ("images/{n}.png", "masks/{n}.png", "masks/"),
    ],
)
def test_masks_are_not_taken_for_scans(tmp_path, scan, mask, pattern):
    fill(tmp_path, "{site}/{label}/" + mask)
    assert len(read(tmp_path).examples) == 8  # Alone, they are the data.
    fill(tmp_path, "{site}/{label}/" + scan)
    loaded = read(tmp_path)
    assert told(loaded) == TRUTH and "and 3 more look like masks" in loaded.notes[0]
    with pytest.raises(InputError, match=r"look like masks.*--set ignore"):
        read(tmp_path, **RELEASE)
    assert told(read(tmp_path, ignore=pattern, **RELEASE)) == TRUTH
    with pytest.raises(InputError, match="no image matches"):
        read(tmp_path, ignore="*_maks.*")
