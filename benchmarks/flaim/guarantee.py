"""Opens a run's privacy ledger, and states what its guarantee does and does not cover."""

import json
import math
from typing import Any

from fedgenbench.benchmarks.flaim import release
from fedgenbench.benchmarks.flaim.definition import NOT_PRIVATE
from fedgenbench.benchmarks.running import Run
from fedgenbench.benchmarks.settings import scope
from fedgenbench.data import files
from fedgenbench.data.tables.headers import name_key
from fedgenbench.federated.privacy.budget import Budget, epsilon_of, rho_of
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SEEDED_CAVEAT, Noise, ReleaseNoise, SeededNoise

_INFERRED = (
    "The schema (categories, bounds and size) was read off the data, so the guarantee does not "
    "cover it. See schema.toml in the run's folder."
)


def open_ledger(run: Run, clients: int) -> Ledger:
    own, data, name = scope(run.settings, "privacy"), run.data, run.job.generator.name
    unit = "person" if data.by_person else own["unit"]
    budget = Budget(own["epsilon"], own["delta"], unit, own["rows_per_person"])
    noise: Noise = SeededNoise(run.job.seed)
    details: dict[str, Any] = {"release": own["release"], "not_covered": [], "safe_to_share": []}
    run.note(f"Privacy: ε = {budget.epsilon:g} and δ = {budget.delta:g} for each {unit}.")
    for note in data.notes:
        run.note(note)
    if data.schema.rows:
        details["not_covered"].append("The schema's `rows` is taken to be public.")
    if data.schema.inferred:
        details["not_covered"].append(_INFERRED)
        run.note(_INFERRED)
    if own["release"]:
        run.repeatable, noise = False, ReleaseNoise(release.journal(run.folder))
        details |= {"safe_to_share": list(release.SAFE_TO_SHARE), "table_total": _book(run, budget)}
    else:
        details["not_covered"].append(SEEDED_CAVEAT)
        if run.job.dataset not in run.job.benchmark.datasets:
            run.note(f"{SEEDED_CAVEAT} To publish a table, use --set privacy.release=true.")

    ledger = Ledger(budget, noise, clients)
    if name in NOT_PRIVATE:
        run.note(f"{name} is NOT PRIVATE.")
    else:
        run.privacy = lambda: ledger.report() | details
    return ledger


def _book(run: Run, budget: Budget) -> dict[str, float]:
    files.write_text(run.folder / "SHARING.txt", release.SHARING_NOTE)
    person = name_key(run.settings["table.person_column"])
    unit = f"person ({person})" if person else budget.unit
    every = release.book(run.job, run.folder, unit, rho_of(budget.epsilon, budget.delta))
    earlier = [entry for entry in every if entry["unit"] == unit]
    if others := len(every) - len(earlier):
        run.note(f"{others} earlier releases protected another unit, and no total bounds them too.")
    rho = math.fsum(entry["rho"] for entry in earlier)
    epsilon = epsilon_of(rho, budget.delta)
    run.note(
        f"With this release, number {len(earlier)}, the table has spent ε = {epsilon:.3g} in all. "
        f"Safe to share: {', '.join(release.SAFE_TO_SHARE)}. Not safe: these scores, and all else."
    )
    total = {"releases": len(earlier), "rho": rho, "epsilon": epsilon, "delta": budget.delta}
    return total | {"releases_for_other_units": others}


def finish(run: Run, ledger: Ledger) -> None:
    """Withdraws the claim from a generator that drew no noise, and writes a release's statement."""
    if run.privacy() and not ledger.entries:
        run.privacy = lambda: None
        run.note(f"{run.job.generator.name} drew no noise from the ledger, so it is NOT PRIVATE.")
    if not run.repeatable:
        statement = {"format_version": release.FORMAT_VERSION, **(run.privacy() or {})}
        files.write_text(run.folder / "privacy.json", json.dumps(statement, indent=2) + "\n")
