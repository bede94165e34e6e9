"""Opens a run's privacy ledger, and states what its guarantee does and does not cover."""

import json
import math
from typing import Any

from fedgenbench.benchmarks.core.settings import scope
from fedgenbench.benchmarks.privacy import release
from fedgenbench.benchmarks.training.loop import STAGE, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import files
from fedgenbench.data.tables.headers import name_key
from fedgenbench.federated.privacy.budget import Budget, epsilon_of, rho_of
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SEEDED_CAVEAT, Noise, ReleaseNoise, SeededNoise
from fedgenbench.federated.runtime.meter import Meter

_INFERRED = (
    "The schema (categories, bounds and size) was read off the data, so the guarantee does not "
    "cover it. See schema.toml in the run's folder."
)
_ONLY_WEIGHTS = (
    "It covers the server's trained weights, and samples drawn from them alone. Not covered: the "
    "labels that the benchmark asks for, which follow each client's own, and the scores."
)
_PUBLIC_CLIENTS = (
    "The number of clients is public: ε hides a client's data, and not that it took part."
)
_AS_DEALT = (
    "The split and the partition depend on the {0.examples}, so ε holds for the clients' "
    "{0.examples} as they were dealt, and not for the {0.whole}."
)
_PUBLIC_FORM = (
    "Taken to be public: the classes, the clients, the images' shape, whether they are binary, and "
    "their rough number, which may choose a row's defaults."
)
_DECLARED_FORM = "The declared classes, sites, size and colour are public."
_PUBLIC_SIZE = "The table's exact size is taken to be public."
_TOUCHED = {"examples": "a client's data", "state": "a client's private state"}


def image_ledger(run: Run, clients: int, hides_labels: bool) -> Ledger | None:
    """None unless the settings ask for privacy."""
    privacy = scope(run.settings, "privacy")
    if not privacy.get("epsilon"):
        return None
    budget = Budget(privacy["epsilon"], privacy["delta"], privacy.get("unit", "client"))
    form = _DECLARED_FORM if privacy.get("release") else _PUBLIC_FORM
    return _opened(run, budget, clients, [form if hides_labels else _ONLY_WEIGHTS])


def table_ledger(run: Run, clients: int) -> Ledger:
    privacy, data, name = scope(run.settings, "privacy"), run.data, run.job.generator.name
    unit = "person" if data.by_person else privacy["unit"]
    budget = Budget(privacy["epsilon"], privacy["delta"], unit, privacy["rows_per_person"])
    for note in data.notes:
        run.note(note)
    if not run.job.generator.privacy_units:
        run.note(f"{name} is NOT PRIVATE.")
        return Ledger(budget, SeededNoise(run.job.seed), clients)
    not_covered = [_INFERRED] * data.schema.inferred
    if data.schema.rows:
        not_covered.append("The schema's `rows` is taken to be public.")
    elif data.spec.rows and not data.schema.inferred:
        not_covered.append(_PUBLIC_SIZE)
    return _opened(run, budget, clients, not_covered)


def _opened(run: Run, budget: Budget, clients: int, not_covered: list[str]) -> Ledger:
    """Draws from the seed, unless the run is a release."""
    product, released = release.product(run.job), run.settings.get("privacy.release", False)
    not_covered = not_covered + [_PUBLIC_CLIENTS] * (budget.unit == "client")
    details: dict[str, Any] = {"release": released, "not_covered": not_covered, "safe_to_share": []}
    noise: Noise = SeededNoise(run.job.seed)
    if released:
        run.repeatable, noise = False, ReleaseNoise(release.journal(run.folder))
        details["safe_to_share"] = list(product.safe_to_share)
        details[f"{product.whole}_total"] = _record_release(run, budget, product)
    else:
        not_covered += [_AS_DEALT.format(product), SEEDED_CAVEAT]
    ledger = Ledger(budget, noise, clients)
    run.privacy = lambda: ledger.report() | details
    return ledger


def _record_release(run: Run, budget: Budget, product: release.Product) -> dict[str, float]:
    files.write_text(run.folder / "SHARING.txt", product.sharing_note)
    person = name_key(run.settings.get("table.person_column", ""))
    unit = f"person ({person})" if person else budget.unit
    releases = release.record(run.job, run.folder, unit, rho_of(budget.epsilon, budget.delta))
    earlier = [entry for entry in releases if entry["unit"] == unit]
    if others := len(releases) - len(earlier):
        run.note(f"{others} earlier releases protected another unit, and no total bounds them too.")
    rho = math.fsum(entry["rho"] for entry in earlier)
    epsilon = epsilon_of(rho, budget.delta)
    run.note(
        f"With this release, number {len(earlier)}, the {product.whole} has spent "
        f"ε = {epsilon:.3g} in all. Safe to share: {', '.join(product.safe_to_share)}. Not safe: "
        "these scores, and all else."
    )
    total = {"releases": len(earlier), "rho": rho, "epsilon": epsilon, "delta": budget.delta}
    return total | {"releases_for_other_units": others}


def settle(run: Run, trained: TrainedGenerator) -> None:
    """After training: withdraws a claim whose noise was not drawn, and says whose claim it is."""
    ledger, privacy = trained.population.ledger, run.privacy()
    if not (ledger and privacy):
        return
    drawn = ledger._drawn()
    if undrawn := [repr(what) for what, used in drawn.items() if not used]:
        run.flag("epsilon", f"it booked noise for {', '.join(undrawn)}, and never drew it")
    if any(drawn.values()):
        run.privacy = lambda: privacy | {"claim": _claim(run)}
    else:
        run.privacy = lambda: None
        run.note(f"{run.job.generator.name} drew no noise from the ledger, so it is NOT PRIVATE.")
    if not run.repeatable:
        statement = {"format_version": release.FORMAT_VERSION, **(run.privacy() or {})}
        statement.pop("collection_total", None)  # One shared image can link two releases.
        files.write_text(run.folder / "privacy.json", json.dumps(statement, indent=2) + "\n")


def _claim(run: Run) -> str:
    """`enforced` if all that a plug-in's clients sent was clipped and noised by our code."""
    generator = run.job.generator
    if not generator.origin:
        return "built-in"
    lines = (line for line in run.history if line["stage"] == STAGE)
    phases = {p for line in lines for p, sent in line["traffic"].items() if sent["bytes_up"]}
    own_exchanges = isinstance(generator.strategy, type) and phases - {Meter.PRIVATE, Meter.SCORING}
    return "self-declared" if own_exchanges else "enforced"


def check_sampling(run: Run, trained: TrainedGenerator) -> None:
    """Records who sampled, and flags a private run whose samples its ε does not cover."""
    read = [text for name, text in _TOUCHED.items() if name in trained.touched()]
    run.sampled_by = "clients" if read or run.personalised else "server"
    if run.privacy() and read:
        run.flag("epsilon", f"its sampling reads {' and '.join(read)}, which ε does not cover")
    elif run.privacy() and getattr(trained.protocol, "sampling_rule", "model") != "model":
        run.flag("epsilon", "it samples from a density over codes that was fitted without noise")


def announce(run: Run) -> None:
    """Puts the guarantee below the table, if there is one and no check has refuted it."""
    privacy, name = run.privacy(), run.job.generator.name
    if not privacy or "epsilon" in run.flags:
        return
    run.note("Privacy: ε = {epsilon:g} and δ = {delta:g} for each {unit}.".format(**privacy))
    for caveat in _ONLY_WEIGHTS, _INFERRED:
        if caveat in privacy["not_covered"]:
            run.note(caveat)
    own_data = (
        "privacy.release" in run.settings and run.job.dataset not in run.job.benchmark.datasets
    )
    if own_data and run.repeatable:
        run.note(f"{SEEDED_CAVEAT} To publish the samples, use --set privacy.release=true.")
    if privacy.get("claim") == "self-declared":
        run.note(f"The ε of {name} is self-declared: its own code bounds what it sends.")
