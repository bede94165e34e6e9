"""Tells each image's site, class and patient from the folders that it lies in."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedgenbench.data.errors import InputError
from fedgenbench.data.images import splits
from fedgenbench.data.images.options import ImageOptions, folded, shown, some

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_CLIENT = re.compile(
    r"(client|site|user|hospital|clinic|device|party|cent(re|er))s?([\W_\d]|$)", re.I
)
_SPELL_OUT = "what each level is, as in --set images.folders=site/class/patient"

Level = Sequence[str]
"""A name for each image."""


def of(
    folder: Path,
    paths: Sequence[Path],
    listed: Mapping[str, Level],
    options: ImageOptions,
    notes: list[str],
) -> dict[str, Level]:
    """The `site`, `class`, `patient` and `split`, if known. Label files have told the `listed`."""
    declared = {folded(name) for names in (options.declared or {}).values() for name in names}
    levels, split = _without_splits(_levels(folder, paths), declared, options)
    roles = _asked_roles(listed, options)
    found = dict(listed)
    if "stack" in (roles or ()):
        found["patient"] = [shown(path.stem) for path in paths]
    if "class" in listed and not options.levels:
        levels = [level for level in levels if not _repeats(listed["class"], level, paths)]
    roles = roles and [role for role in roles if role != "stack"]
    for level in list(levels):  # One name alone tells nothing.
        idle = len(set(level)) == 1 and folded(level[0]) not in declared
        if idle and len(levels) > len(roles or ()):
            levels.remove(level)
    if roles is None:
        roles = _guessed_roles(folder, levels, listed, options, notes)
    if len(roles) != len(levels):
        raise InputError(
            f"By what is declared, the images in {folder} lie at "
            f"{'/'.join([*roles, 'image']).upper()}, but not {shown(paths[0])}. Declare "
            "the names, as in --set images.sites=north,south --set images.classes=cat,dog, and "
            f"{_SPELL_OUT}."
        )
    return found | split | dict(zip(roles, levels, strict=True))


def _levels(folder: Path, paths: Sequence[Path]) -> list[Level]:
    depths = [len(path.parts) - 1 for path in paths]
    usual = max(set(depths), key=depths.count)
    if odd := [shown(path) for path, own in zip(paths, depths, strict=True) if own != usual]:
        raise InputError(
            f"Most images in {folder} lie {usual} folders deep, but not {some(odd)}. Move those "
            "in with the others, or leave them out with images.ignore."
        )
    return [[shown(path.parts[index]) for path in paths] for index in range(usual)]


def _without_splits(
    levels: Sequence[Level], declared: set[str], options: ImageOptions
) -> tuple[list[Level], dict[str, Level]]:
    kept, split = [], dict[str, Level]()
    for level in levels:
        if not (options.declared or options.has_patients):
            options.check_names(level)
        if declared.isdisjoint(names := set(map(folded, set(level)))) and _are_splits(names):
            split["split"] = list(map(splits.named_in, level))
        else:
            kept.append(level)
    return kept, split


def _are_splits(names: set[str]) -> bool:
    """They must differ only in the split's word, so that `toy_train` and `blood_test` do not."""
    words = [match[1] if (match := splits.WORD.search(name)) else "" for name in names]
    rests = {splits.WORD.sub("", name).strip("_- ") for name in names}
    return names <= _SPLITS or (all(words) and "train" in words and len(rests) == 1)


def _asked_roles(listed: Mapping[str, Level], options: ImageOptions) -> list[str] | None:
    """What the levels are, if the user has said so."""
    if "class" in listed and ("class" in (options.levels or ()) or options.folders == "classes"):
        raise InputError("Both folders and a file give the labels. Add --set images.labels=")
    if options.levels or not (declared := options.declared):
        return options.levels
    in_folders = {"site": declared["sites"], "class": "class" not in listed and declared["classes"]}
    roles = [role for role, names in in_folders.items() if names]
    return roles[::-1] if options.folders == "classes" else roles


def _repeats(labels: Level, level: Level, paths: Sequence[Path]) -> bool:
    """Whether these folders are named after the labels, which they must then agree with."""
    if not set(map(folded, set(level))) <= set(map(folded, set(labels))):
        return False
    every = zip(paths, labels, level, strict=True)
    if odd := [shown(path) for path, label, name in every if folded(label) != folded(name)]:
        raise InputError(
            f"The labels of {some(odd)} are not their folders' names. To go by the folders, add "
            "--set images.labels= or, if they are sites, --set images.folders=site."
        )
    return True


def _guessed_roles(
    folder: Path,
    levels: Sequence[Level],
    listed: Mapping[str, Level],
    options: ImageOptions,
    notes: list[str],
) -> list[str]:
    roles = ["site"] if "class" in listed else ["site", "class"]
    if len(levels) > len(roles):
        raise InputError(f"{folder} has {len(levels)} levels of folders. Say {_SPELL_OUT}.")
    if not levels:
        return []
    if (kind := options.folders) == "auto":
        by_client = len(levels) == len(roles) or all(map(_CLIENT.match, set(levels[0])))
        kind, other = ("clients", "classes") if by_client else ("classes", "clients")
        notes.append(
            f"The folders {some(sorted(set(levels[0])))} were taken for {kind}; if they are not, "
            f"use --set images.folders={'patient' if 'class' in listed else other}."
        )
    return (roles if kind == "clients" else roles[::-1])[: len(levels)]
