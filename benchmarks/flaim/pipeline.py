"""One run of `flaim`."""

import numpy as np

from fedgenbench.benchmarks import progress, results, samples
from fedgenbench.benchmarks.flaim import guarantee, pictures, scoring
from fedgenbench.benchmarks.flaim.scoring import Synthetic
from fedgenbench.benchmarks.results import RoundRecord
from fedgenbench.benchmarks.running import Run, is_milestone
from fedgenbench.benchmarks.training import STAGE
from fedgenbench.data import files
from fedgenbench.data.tables import cells, schema_file
from fedgenbench.federated.algorithms.tabular.aim import LocalAim
from fedgenbench.federated.algorithms.tabular.augflaim import OracleFlaim
from fedgenbench.federated.algorithms.tabular.marginal_method import MarginalMethod
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models import marginals

_CURVE_ROWS = 5000


def population_of(run: Run, protocol: Protocol) -> Population:
    return run.population(STAGE, [run.data.train] if run.job.generator.pooled else run.data.clients)


def execute(run: Run) -> None:
    data, protocol = run.data, run.build_generator()
    population = population_of(run, protocol)
    files.write_text(run.folder / "schema.toml", schema_file.as_text(data.schema))
    if data.schema.given:
        with files.atomic_write(run.folder / results.input_copy("table.schema")) as file:
            file.write(data.schema.given)
    population.ledger = guarantee.open_ledger(run, len(population))
    if isinstance(protocol, OracleFlaim):
        protocol.reveal(data.train)

    def observe(number: int, state: Tree) -> RoundRecord:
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

    state = run.rounds(STAGE, protocol, population, observe)
    guarantee.finish(run, population.ledger)
    progress.say("  sampling and scoring")
    run.activity = "sampling"
    holders = _holders(protocol, population, state)
    count = (
        run.settings["synthetic.rows"] or data.spec.rows or _estimated_rows(protocol, holders).sum()
    )
    synthetic = _synthesize(run, protocol, holders, min(round(count), cells.MOST_ROWS))
    run.export(_decoded(run, synthetic), lambda: data.schema.decode(data.held_out, run.rng("real")))

    scoring.score(run, synthetic)
    scoring.score_choices(
        run, protocol.choices(state) if isinstance(protocol, MarginalMethod) else []
    )
    scoring.score_traffic(run, len(population.contacted))
    run.activity = "pictures"
    name = run.job.generator.name
    pictures.marginals(run.folder / "marginals.png", name, data, synthetic.rows)
    pictures.error_curves(run.folder / "error.png", [(name, run.history)])


def _holders(protocol: Protocol, population: Population, state: Tree) -> list[Tree]:
    """The states that tables are drawn from: the server's, unless each client has its own."""
    if isinstance(protocol, LocalAim):
        return population.map_clients("holders", lambda client: client.state)
    return [state]


def _estimated_rows(protocol: Protocol, holders: list[Tree]) -> np.ndarray:
    if not hasattr(protocol, "estimated_rows"):
        raise ValueError("The size is not public. Give the schema `rows`, or set synthetic.rows.")
    return np.array(list(map(protocol.estimated_rows, holders)))


def _synthesize(run: Run, protocol: Protocol, holders: list[Tree], count: int) -> Synthetic:
    """Draws and checks `count` rows. Several holders share them out by their noisy sizes."""
    sizes = _estimated_rows(protocol, holders) if len(holders) > 1 else np.ones(1)
    shares = samples.shares_by_size(count, sizes)
    spec, parts = run.data.spec, []
    for index, (holder, share) in enumerate(zip(holders, shares, strict=True)):
        rows = samples.draw_rows(protocol, holder, spec, max(share, 1), run.rng("rows", index))
        parts.append(rows[:share])
    model_of = getattr(protocol, "table_model", lambda holder: None)
    return Synthetic(parts, list(map(model_of, holders)), spec)


def _decoded(run: Run, synthetic: Synthetic) -> dict[str, np.ndarray]:
    return run.data.schema.decode(synthetic.rows, run.rng("values"))


def resample(run: Run, count: int, checkpoint: float | None) -> dict[str, np.ndarray]:
    trained = samples.restored(run, checkpoint)
    holders = _holders(trained.protocol, trained.population, trained.state)
    return _decoded(run, _synthesize(run, trained.protocol, holders, count))
