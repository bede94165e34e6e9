"""One run of `flaim`."""

import numpy as np

from benchmarks import progress
from benchmarks.flaim import guarantee, pictures, scoring
from benchmarks.flaim.scoring import Synthetic
from benchmarks.results import Line
from benchmarks.running import Run, is_milestone, refuse_earlier_checkpoint
from data import files
from data.tables import cells, schema_file, writing
from federated.algorithms.aim import LocalAim
from federated.algorithms.augflaim import OracleFlaim
from federated.federation import Population
from federated.protocol import Protocol, Tree
from models import marginals

_STAGE = "generator"
_CURVE_ROWS = 5000


def _population(run: Run) -> Population:
    pooled = run.job.generator.name == "aim"
    return run.population(_STAGE, [run.data.train] if pooled else run.data.clients)


def execute(run: Run) -> None:
    data, protocol, population = run.data, run.build_generator(), _population(run)
    files.write_text(run.folder / "schema.toml", schema_file.as_text(data.schema))
    population.ledger = guarantee.open_ledger(run, len(population))
    if isinstance(protocol, OracleFlaim):
        protocol.reveal(data.train)

    def observe(number: int, state: Tree) -> Line:
        annealed = run.settings.get("training.rounds") == 0
        if not (annealed or is_milestone(number, protocol.rounds)):
            return {}
        holders = _holders(protocol, population, state)
        if hasattr(protocol, "table_model") and len(holders) == 1:
            model = protocol.table_model(holders[0])
            return {} if model is None else {"workload_error": scoring.model_error(run, model)}
        rows = _synthesize(run, protocol, holders, _CURVE_ROWS).rows
        wanted = marginals.closure(data.spec.workload)
        return {"workload_error": scoring.errors(run, data.train, rows, wanted).mean()}

    state = run.rounds(_STAGE, protocol, population, observe)
    guarantee.finish(run, population.ledger)
    progress.say("  sampling and scoring")
    run.activity = "sampling"
    holders = _holders(protocol, population, state)
    count = (
        run.settings["synthetic.rows"] or data.spec.rows or _estimated_rows(protocol, holders).sum()
    )
    synthetic = _synthesize(run, protocol, holders, min(round(count), cells.MOST_ROWS))
    writing.write_csv(run.folder / "synthetic.csv", _decoded(run, synthetic))

    run.activity = "scoring"
    scoring.score(run, synthetic)
    scoring.score_choices(run, protocol.choices(state) if hasattr(protocol, "choices") else [])
    scoring.score_traffic(run, len(population.contacted))
    run.activity = "pictures"
    name = run.job.generator.name
    pictures.marginals(run.folder / "marginals.png", name, data, synthetic.rows)
    pictures.error_curves(run.folder / "error.png", [(name, run.history)])


def _holders(protocol: Protocol, population: Population, state: Tree) -> list[Tree]:
    """The states that tables are drawn from: the server's, unless each client has its own."""
    return population.states if isinstance(protocol, LocalAim) else [state]


def _estimated_rows(protocol: Protocol, holders: list[Tree]) -> np.ndarray:
    if not hasattr(protocol, "estimated_rows"):
        raise ValueError("The size is not public. Give the schema `rows`, or set synthetic.rows.")
    return np.array(list(map(protocol.estimated_rows, holders)))


def _synthesize(run: Run, protocol: Protocol, holders: list[Tree], count: int) -> Synthetic:
    """Draws and checks `count` rows. Several holders share them out by their noisy sizes."""
    sizes = _estimated_rows(protocol, holders) if len(holders) > 1 else np.ones(1)
    shares = np.diff(np.rint(sizes.cumsum() / sizes.sum() * count), prepend=0).astype(int)
    spec, parts = run.data.spec, []
    for index, (holder, share) in enumerate(zip(holders, shares.tolist(), strict=True)):
        rows = np.asarray(protocol.sample_rows(holder, max(share, 1), run.rng("rows", index)))
        if rows.shape != (max(share, 1), len(spec.sizes)) or rows.dtype.kind not in "iu":
            raise ValueError(
                f"`sample_rows` returned {rows.dtype} of shape {rows.shape}, where whole numbers "
                f"of shape {(max(share, 1), len(spec.sizes))} were asked for."
            )
        if (outside := ((rows < 0) | (rows >= spec.sizes)).any(axis=0)).any():
            raise ValueError(f"`sample_rows` returned no code of {spec.names[outside.argmax()]}.")
        parts.append(rows[:share].astype(np.int16))
    model_of = getattr(protocol, "table_model", lambda holder: None)
    return Synthetic(parts, list(map(model_of, holders)), spec)


def _decoded(run: Run, synthetic: Synthetic) -> dict[str, np.ndarray]:
    return run.data.schema.decode(synthetic.rows, run.rng("values"))


def resample(run: Run, count: int, checkpoint: float | None) -> dict[str, np.ndarray]:
    refuse_earlier_checkpoint(checkpoint)
    protocol, population = run.build_generator(), _population(run)
    holders = _holders(protocol, population, run.restore(_STAGE, population))
    return _decoded(run, _synthesize(run, protocol, holders, count))
