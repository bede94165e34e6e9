"""How the user asks for images to be read, and the rules that hold if they are secret."""

import collections
import dataclasses
import functools
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from fedgenbench.data.errors import InputError
from fedgenbench.data.images import depth

FEWEST_ALIKE = 5
_MOST_NAMED = 5
_LEVELS = "site", "class", "patient", "stack"


@dataclasses.dataclass(frozen=True)
class ImageOptions:
    """The `images.*` settings; whether the images are `secret`, for which `unit` of privacy, and
    whether for a `release`."""

    size: int = 0
    colour: str = "auto"
    background: str = "white"
    pages: str = "auto"
    bits: int = 0
    site_bits: str = ""
    folders: str = "auto"
    ignore: str = "auto"
    skip_damaged: bool = False
    classes: str = ""
    sites: str = ""
    labels: str = "auto"
    label_column: str = ""
    patient_column: str = ""
    patient_ids: str = "auto"
    given_splits: bool = True
    secret: bool = False
    unit: str = "image"
    release: bool = False

    @property
    def declared(self) -> dict[str, list[str]] | None:
        """The names of the `sites` and the `classes`, unless they are to be read off the data."""
        if not (self.release or self.sites or self.classes):
            return None
        return {"sites": listed(self.sites), "classes": listed(self.classes)}

    @property
    def levels(self) -> list[str] | None:
        """What each level of folders is, if the user has spelt that out."""
        return None if self.folders in ("auto", "classes", "clients") else self.folders.split("/")

    @property
    def has_patients(self) -> bool:
        return bool(self.patient_column or {"patient", "stack"}.intersection(self.levels or ()))

    @property
    def guesses_range(self) -> bool:
        """Whether the brightest images may tell the pixels' range. They could be one unit's."""
        return not self.release and self.unit == "image"

    @functools.cached_property
    def bits_of_sites(self) -> dict[str, int]:
        """By each site's `folded` name."""
        pairs = [item.rpartition(":") for item in listed(self.site_bits) if item != "guess"]
        if not all(site and bits.strip() in map(str, depth.DEPTHS) for site, _, bits in pairs):
            raise InputError(
                f"images.site_bits takes guess, or pairs as in north:16,south:12, where the depths "
                f"are among {depth.DEPTHS}; got {self.site_bits!r}."
            )
        return {folded(site): int(bits) for site, _, bits in pairs}

    def bits_of(self, site: str) -> int:
        """The depth that is declared for its 16-bit images, or 0."""
        return self.bits_of_sites.get(folded(site), self.bits)

    def check_site_bits(self, sites: Iterable[str]) -> None:
        if odd := self.bits_of_sites.keys() - map(folded, {*sites, *listed(self.sites)}):
            raise InputError(f"images.site_bits names {some(sorted(odd))}, which is no site.")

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
        levels = self.levels or []
        people = levels.count("patient") + levels.count("stack") + bool(self.patient_column)
        if not set(levels) <= {*_LEVELS} or len(set(levels)) < len(levels):
            raise InputError(
                "images.folders takes auto, classes, clients, or a name for each level, as in "
                f"site/class/patient; got {self.folders!r}. The names are {', '.join(_LEVELS)}."
            )
        if people > 1 or "stack" in levels[:-1]:
            raise InputError(
                "Say in one way who the patient is: by a level of folders, by `stack` at the end "
                "of images.folders, or by images.patient_column."
            )
        if self.patient_ids != "auto" and not people:
            raise InputError("images.patient_ids has no effect, since no patients are declared.")
        for kind, names in (self.declared or {}).items():
            unfit = [name for name in names if not name or name[0] == "." or "/" in name]
            if unfit or len(set(names)) < len(names):
                raise InputError(
                    f"images.{kind} takes distinct names that could be folders', parted by "
                    f"commas; got {names}."
                )


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if text]


def folded(name: str) -> str:
    """The same however it is cased, and however a file system composes its accents."""
    return unicodedata.normalize("NFKC", name.strip()).casefold()


def shown(path: Path | str) -> str:
    """As text that can be printed, whatever bytes the file system has."""
    return os.fsencode(path).decode(errors="replace")


def some(names: Sequence[str]) -> str:
    """The first few, for a message."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
