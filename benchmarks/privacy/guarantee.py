"""Opens a run's privacy ledger, and states what its guarantee does and does not cover."""

from collections.abc import Sequence

from fedgenbench.benchmarks.core.privacy import Privacy
from fedgenbench.benchmarks.privacy import accounts, journal
from fedgenbench.benchmarks.training.loop import STAGE, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.federated.api.abilities import KeepsTablesOnClients
from fedgenbench.federated.privacy.budget import Budget, Charge
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import Noise, ReleaseNoise, SeededNoise
from fedgenbench.federated.runtime.meter import Meter

SCHEMA_STEP = 2**31
"""Starts the keys of the noise that learns a schema. No ledger has so many steps."""

ONLY_WEIGHTS = (
    "It covers the server's trained weights, and samples drawn from them alone. Not covered: the "
    "labels that the benchmark asks for, which follow each client's own, and the scores."
)
_SEEDED = (
    "The noise, the split and the partition follow from the seed, so ε is only simulated: whoever "
    "knows the seed can subtract the noise."
)
_PUBLIC_CLIENTS = (
    "The number of clients is public: ε hides a client's data, and not that it took part."
)
_TOUCHED = {"examples": "a client's data", "state": "a client's private state"}


def budget_of(privacy: Privacy, spent_before: Sequence[Charge] = ()) -> Budget:
    fields = privacy.epsilon, privacy.delta, privacy.unit, privacy.rows_per_unit
    return Budget(*fields, tuple(spent_before))


def noise(run: Run) -> Noise:
    """The source of all of a run's noise. A release gets it only once its budget is booked."""
    if not (run.job.privacy and run.job.privacy.release):
        return SeededNoise(run.seed)
    run.spent_in_all = accounts.book(run.job, run.folder)
    return ReleaseNoise(journal.recorder(run.folder))


def open_ledger(
    run: Run, clients: int, spent_before: Sequence[Charge] = (), not_covered: Sequence[str] = ()
) -> Ledger | None:
    """None unless the run is private. `not_covered` says what the benchmark takes to be public."""
    if not (privacy := run.job.privacy):
        return None
    ledger = Ledger(budget_of(privacy, spent_before), noise(run), clients)
    caveats = [_PUBLIC_CLIENTS] * (privacy.unit == "client") + [_SEEDED] * (not privacy.secret)
    details = {
        "noise": "secret" if privacy.secret else "seeded",
        "release": privacy.release,
        "not_covered": [*not_covered, *caveats],
    }
    run.guarantee = lambda: ledger.report() | details
    return ledger


def settle(run: Run, trained: TrainedGenerator) -> None:
    """After training: withdraws a claim whose noise was not drawn, and says whose claim it is."""
    ledger, guarantee = trained.population.ledger, run.guarantee()
    if not (ledger and guarantee):
        return
    drawn = ledger._drawn()
    if undrawn := [repr(what) for what, used in drawn.items() if not used]:
        run.flag("epsilon", f"it booked noise for {', '.join(undrawn)}, and never drew it")
    if any(drawn.values()):
        run.guarantee = lambda: guarantee | {"claim": _claim(run)}
    else:
        run.guarantee = lambda: None
        run.note(f"{run.job.generator.name} drew no noise from the ledger, so it is NOT PRIVATE.")


def _claim(run: Run) -> str:
    """`enforced` if all that a plug-in's clients sent was clipped and noised by our code."""
    generator = run.job.generator
    if not generator.origin:
        return "built-in"
    lines = (line for line in run.history if line["stage"] == STAGE)
    phases = {p for line in lines for p, sent in line["traffic"].items() if sent["bytes_up"]}
    own_exchanges = generator.own_protocol and phases - {Meter.PRIVATE, Meter.SCORING}
    return "self-declared" if own_exchanges else "enforced"


def check_sampling(run: Run, trained: TrainedGenerator) -> None:
    """Records who sampled, and flags a private run whose samples its ε does not cover."""
    read = [text for name, text in _TOUCHED.items() if name in trained.touched()]
    run.sampled_by = "clients" if read or run.personalised else "server"
    # Our own clients' tables are fitted to noisy answers alone.
    noised = isinstance(trained.protocol, KeepsTablesOnClients) and not run.job.generator.origin
    if run.guarantee() and read and not noised:
        run.flag("epsilon", f"its sampling reads {' and '.join(read)}, which ε does not cover")
    elif run.guarantee() and getattr(trained.protocol, "sampling_rule", "model") != "model":
        run.flag("epsilon", "it samples from a density over codes that was fitted without noise")


def announce(run: Run) -> None:
    """Puts the guarantee below the table, or withdraws it if a check has refuted it."""
    if "epsilon" in run.flags:
        run.guarantee = lambda: None
    if not (guarantee := run.guarantee()):
        return
    run.note("Privacy: ε = {epsilon:g} and δ = {delta:g} for each {unit}.".format(**guarantee))
    for caveat in [ONLY_WEIGHTS] + [_SEEDED] * run.job.own_data:
        if caveat in guarantee["not_covered"]:
            run.note(caveat)
    if guarantee.get("claim") == "self-declared":
        name = run.job.generator.name
        run.note(f"The ε of {name} is self-declared: its own code bounds what it sends.")
