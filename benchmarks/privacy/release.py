"""A release: a run whose synthetic data is for publishing, and lies in its `share/`."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import files
from fedgenbench.data.errors import InputError

FORMAT_VERSION = 2
"""That of `privacy.json`."""

SHARE = "share"


class _Product(NamedTuple):
    safe_to_share: Sequence[str]
    whole: str
    generator: str


_TABLE = _Product(("synthetic.csv", "schema.toml", "privacy.json"), "table", "mixture_aim")
_IMAGES = _Product(("synthetic.npz", "privacy.json"), "collection", "dp_patches")


def _product(job: Job) -> _Product:
    return _TABLE if job.benchmark.kind == "tables" else _IMAGES


def check_request(jobs: Sequence[Job]) -> None:
    job = jobs[0]
    if not job.settings.get("privacy.release"):
        if job.settings.get("privacy.total_epsilon"):
            raise InputError("privacy.total_epsilon limits releases. Add --set release=true.")
        return
    if len(jobs) > 1 or job.seed:
        raise InputError(
            "Every release spends budget, so it takes one generator and no --seed. Choose it, as "
            f"in --generator={_product(job).generator}."
        )
    if not job.generator.can_release:
        raise InputError(
            f"{job.generator.name} cannot make a release: that is for the built-in private methods "
            f"that measure whole counts or sums, such as {_product(job).generator}."
        )
    if job.settings["privacy.noise"] != "secret":
        raise InputError("A release's noise is secret. Leave privacy.noise out.")


def share(run: Run) -> None:
    """Fills `share/`. What the data has spent in all stays out: one row can link two releases."""
    product, spent = _product(run.job), run.spent_in_all
    guarantee = {**(run.guarantee() or {}), "safe_to_share": list(product.safe_to_share)}
    statement = {"format_version": FORMAT_VERSION, **guarantee, "total_epsilon": spent["limit"]}
    files.write_text(run.folder / "privacy.json", json.dumps(statement, indent=2) + "\n")
    for name in product.safe_to_share:
        files.copy(run.folder / name, run.folder / SHARE / name)
    run.guarantee = lambda: guarantee | {f"{product.whole}_total": spent}
    if others := spent["releases_for_other_units"]:
        run.note(f"{others} of its releases protect another unit, for which the total is no bound.")
    run.note(
        f"With this release, number {spent['releases']}, the {product.whole} has spent "
        f"ε = {spent['epsilon']:.3g} of its total of {spent['limit']:g}. Safe to share: the folder "
        f"{SHARE}/ in {run.folder.name}. Not safe: these scores, and all else."
    )
