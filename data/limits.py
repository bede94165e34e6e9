"""Refuses what cannot fit in memory, before any of that is taken."""

import contextlib
import os
import resource
from pathlib import Path

from fedgenbench.data.errors import InputError

_LIBRARIES = 1_000_000_000  # What TensorFlow and the others take beside the data.


def memory() -> int:
    """The machine's bytes, or the limit of this container or process."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def check_fits(what: str, size: float, cure: str) -> None:
    """For data of `size` bytes. Reading and dividing it takes that once more."""
    if (need := 2 * size + _LIBRARIES) > (limit := memory()):
        raise InputError(
            f"{what} would need over {need / 1e9:.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:.1f} GB. {cure}."
        )
