"""Decides how many bits each site's 16-bit images use. The files do not say."""

import collections
from collections.abc import Iterable

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.images import depth
from fedgenbench.data.images.options import ImageOptions, some

_ALIKE = 0.85  # The least ratio of two sites' brightest pixels, each scaled by its own depth.


def of(
    images: Iterable[tuple[str, int]], options: ImageOptions, notes: list[str]
) -> dict[str, int]:
    """Takes the site and the `depth.brightest` pixel of each 16-bit image."""
    tops = collections.defaultdict(list)
    for site, top in images:
        tops[site].append(top)
    declared = {site: bits for site in tops if (bits := options.bits_of(site))}
    for site, bits in declared.items():
        if np.median(tops[site]) >= 2**bits:
            options.doubt(
                f"Most images{f' of {site}' * bool(site)} exceed {bits} bits, and turn white. "
                f"Give each site its depth, as in --set images.site_bits={site or 'north'}:16.",
                notes,
            )
    unknown = {site: max(each) for site, each in tops.items() if site not in declared}
    return declared | (_found(unknown, options, notes) if unknown else {})


def _found(tops: dict[str, int], options: ImageOptions, notes: list[str]) -> dict[str, int]:
    if options.secret:
        raise InputError(
            "Under privacy, the brightest image may not decide how all are scaled. Say how many "
            "bits your 16-bit images use, as in --set images.bits=12, or for each site, as in "
            "--set images.site_bits=north:16,south:12."
        )
    found = {site: depth.fitting(top) for site, top in tops.items()}
    levels = [top / 2 ** found[site] for site, top in tops.items()]
    unlike = len(set(found.values())) > 1 and min(levels) < _ALIKE * max(levels)
    if unlike and options.site_bits != "guess":
        pairs = some([f"{site}:{bits}" for site, bits in found.items()])
        raise InputError(
            f"The sites' 16-bit images reach different depths ({pairs}), or else some are only "
            f"darker. Add --set images.site_bits=guess for the first, or --set "
            f"images.bits={max(found.values())} for the second."
        )
    for bits in sorted(set(found.values()) - {depth.FULL_DEPTH}):
        whose = f" of {some([site for site in found if found[site] == bits])}" * (len(found) > 1)
        notes.append(
            f"The 16-bit images{whose} use only {bits} bits, and were scaled by those; "
            "images.bits chooses another depth."
        )
    return found
