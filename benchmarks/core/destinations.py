"""Guards the paths that users choose for output: nothing of theirs, or of a run's, is replaced."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fedgenbench.data import files, outputs
from fedgenbench.data.errors import InputError


def run_around(path: Path) -> Path | None:
    """The run's folder that `path` is or lies in."""
    real = Path(os.path.realpath(path))
    return next((folder for folder in (real, *real.parents) if outputs.is_run(folder)), None)


def check_outside_runs(path: Path, flag: str) -> None:
    if run := run_around(path):
        raise InputError(f"Cannot write {path}: {run} is a run's folder. Choose another {flag}.")


def check_outside_data(path: Path, dataset: str) -> None:
    """Samples look just like data, so the readers could not pass over them."""
    folder = Path(dataset)  # A built-in data set's name is no absolute path.
    inside = folder.is_absolute() and Path(os.path.realpath(path)).is_relative_to(folder)
    if inside and not run_around(path):
        raise InputError(
            f"{path} would lie in the data's folder, {folder}, where a later run could take it for "
            "data. Choose an --output outside it."
        )


def new(name: str) -> Path:
    """A path at which there is nothing, or an empty folder."""
    path = Path(name).expanduser()
    with writing(path):
        if os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
            raise InputError(f"{path} exists already. Choose another --output.")
    # A finished run may get more files beside its own, but none that would pass for its own.
    beside_result = (path.parent / "result.json").exists() and path.stem != "synthetic"
    if not (beside_result and path.suffix in (".csv", ".npz", ".safetensors")):
        check_outside_runs(path, "--output")
    return path


def check_report(path: Path, kind: str, flag: str) -> None:
    """A report may replace only an earlier one of its `kind`."""
    check_outside_runs(path, flag)
    if os.path.lexists(path) and (path.is_symlink() or outputs.kind_of(path) != kind):
        what = "a link" if path.is_symlink() else f"not a file as a {kind} wrote it"
        raise InputError(f"{path} exists, and is {what}. Move it away, or choose another {flag}.")


def write_report(path: Path, content: bytes, kind: str, form: str, flag: str) -> None:
    check_report(path, kind, flag)
    with writing(path, flag), files.atomic_write(path) as file:
        file.write(outputs.sealed(content, kind, form))


@contextlib.contextmanager
def writing(path: Path, flag: str = "--output") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {path} ({cause}). Choose another {flag}.") from None
