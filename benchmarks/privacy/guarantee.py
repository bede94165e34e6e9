"""Opens a run's privacy ledger, and states what its guarantee does and does not cover."""

import json
import math
from typing import Any

from fedgenbench.benchmarks.core.settings import scope
from fedgenbench.benchmarks.privacy import release
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import files
from fedgenbench.data.tables.headers import name_key
from fedgenbench.federated.privacy.budget import Budget, epsilon_of, rho_of
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SEEDED_CAVEAT, Noise, ReleaseNoise, SeededNoise

_INFERRED = (
    "The schema (categories, bounds and size) was read off the data, so the guarantee does not "
    "cover it. See schema.toml in the run's folder."
)
_ONLY_WEIGHTS = (
    "It covers the server's trained weights. Not covered: the samples, which follow each client's "
    "own labels; any density over codes, whose sums a cluster gets without noise; and the scores."
)


def client_ledger(run: Run, clients: int) -> Ledger | None:
    """A ledger whose unit is the client, if the settings ask for privacy."""
    if not run.settings.get("privacy.epsilon"):
        return None
    budget = Budget(run.settings["privacy.epsilon"], run.settings["privacy.delta"], "client")
    ledger = Ledger(budget, SeededNoise(run.job.seed), clients)
    run.privacy = lambda: ledger.report() | {"not_covered": [_ONLY_WEIGHTS, SEEDED_CAVEAT]}
    run.note(
        f"{run.job.generator.name} has ε = {budget.epsilon:g} and δ = {budget.delta:g} for each "
        f"client. {_ONLY_WEIGHTS}"
    )
    return ledger


def table_ledger(run: Run, clients: int) -> Ledger:
    privacy, data, name = scope(run.settings, "privacy"), run.data, run.job.generator.name
    unit = "person" if data.by_person else privacy["unit"]
    budget = Budget(privacy["epsilon"], privacy["delta"], unit, privacy["rows_per_person"])
    noise: Noise = SeededNoise(run.job.seed)
    details: dict[str, Any] = {
        "release": privacy["release"],
        "not_covered": [],
        "safe_to_share": [],
    }
    run.note(f"Privacy: ε = {budget.epsilon:g} and δ = {budget.delta:g} for each {unit}.")
    for note in data.notes:
        run.note(note)
    if data.schema.rows:
        details["not_covered"].append("The schema's `rows` is taken to be public.")
    if data.schema.inferred:
        details["not_covered"].append(_INFERRED)
        run.note(_INFERRED)
    if privacy["release"]:
        run.repeatable, noise = False, ReleaseNoise(release.journal(run.folder))
        details |= {
            "safe_to_share": list(release.SAFE_TO_SHARE),
            "table_total": _record_release(run, budget),
        }
    else:
        details["not_covered"].append(SEEDED_CAVEAT)
        if run.job.dataset not in run.job.benchmark.datasets:
            run.note(f"{SEEDED_CAVEAT} To publish a table, use --set privacy.release=true.")

    ledger = Ledger(budget, noise, clients)
    if not run.job.generator.privacy_units:
        run.note(f"{name} is NOT PRIVATE.")
    else:
        run.privacy = lambda: ledger.report() | details
    return ledger


def _record_release(run: Run, budget: Budget) -> dict[str, float]:
    files.write_text(run.folder / "SHARING.txt", release.SHARING_NOTE)
    person = name_key(run.settings["table.person_column"])
    unit = f"person ({person})" if person else budget.unit
    releases = release.record(run.job, run.folder, unit, rho_of(budget.epsilon, budget.delta))
    earlier = [entry for entry in releases if entry["unit"] == unit]
    if others := len(releases) - len(earlier):
        run.note(f"{others} earlier releases protected another unit, and no total bounds them too.")
    rho = math.fsum(entry["rho"] for entry in earlier)
    epsilon = epsilon_of(rho, budget.delta)
    run.note(
        f"With this release, number {len(earlier)}, the table has spent ε = {epsilon:.3g} in all. "
        f"Safe to share: {', '.join(release.SAFE_TO_SHARE)}. Not safe: these scores, and all else."
    )
    total = {"releases": len(earlier), "rho": rho, "epsilon": epsilon, "delta": budget.delta}
    return total | {"releases_for_other_units": others}


def finish(run: Run, ledger: Ledger | None) -> None:
    """Withdraws the claim from a generator that drew no noise, and writes a release's statement."""
    if run.privacy() and not (ledger and ledger.entries):
        run.privacy = lambda: None
        run.note(f"{run.job.generator.name} drew no noise from the ledger, so it is NOT PRIVATE.")
    if not run.repeatable:
        statement = {"format_version": release.FORMAT_VERSION, **(run.privacy() or {})}
        files.write_text(run.folder / "privacy.json", json.dumps(statement, indent=2) + "\n")
