"""How `flaim` runs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedgenbench.benchmarks.core import results, upgrade
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import RELEASE
from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.core.settings import (
    Settings,
    last_part,
    turns_on,
    with_values,
)
from fedgenbench.benchmarks.core.specs import BYTES, MetricColumn
from fedgenbench.benchmarks.metrics import likelihood, membership, memorisation
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, metrics_of
from fedgenbench.benchmarks.privacy import guarantee
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.flaim import checks, coding, data, metrics, plots
from fedgenbench.benchmarks.suite.flaim.metrics import Synthetic
from fedgenbench.benchmarks.suite.flaim.settings import ROW_SETTINGS, SETTINGS
from fedgenbench.benchmarks.suite.usual import Arrays
from fedgenbench.benchmarks.training import sampling
from fedgenbench.benchmarks.training.loop import Run, is_milestone
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import files
from fedgenbench.data.tables import federations, lines, published, rules
from fedgenbench.data.tables.user_tables import Table
from fedgenbench.federated.api import abilities
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.models import marginals
from fedgenbench.models.base import apply_in_batches

_CURVE_ROWS = 5000
_DRAWS = 20  # For a model whose likelihood is an estimate.


def _check_likelihood(*, run: Run, trained: TrainedGenerator) -> Scores:
    """On rows in the generator's own codes."""
    parts = Parts([], [run.data.train], [run.data.held_out])
    return likelihood.check(run=run, parts=parts, trained=trained)


class Flaim(Benchmark):
    name = "flaim"
    version = 3
    training_version = 1
    summary = "How good is a private synthetic table, made from skewed clients who are seldom met?"
    kind = "tables"
    datasets = {
        **{name: table.summary for name, table in published.TABLES.items()},
        **{name: table.summary for name, table in federations.TABLES.items()},
        "synthfs": "Generated clients with skewed features; needs no download.",
    }
    offline_dataset = "synthfs"
    user_data = "a CSV, TSV, Excel or Parquet file, or a folder with one for each site"
    settings = SETTINGS
    scoring_settings = ("evaluation.", "synthetic.")
    side_settings = ("evaluation.auc", "synthetic.punctuation")
    rows = "flaim/rows.toml"
    row_settings = ROW_SETTINGS
    default_generators = ("aim", "distaim", "naive_flaim", "augflaim_private", "pooled_aim")
    scorers = (
        metrics.score,
        metrics.score_choices,
        metrics.score_traffic,
        memorisation.score,
        membership.score,
        _check_likelihood,
    )
    metrics = metrics_of(*scorers)
    columns = (
        MetricColumn("workload_error", "error"),
        MetricColumn("pairs_kept", "pairs kept", ".2f"),
        MetricColumn("nll", "NLL", ".2f"),
        MetricColumn("auc", "AUC"),
        MetricColumn("detection_auc", "detected", ".2f"),
        MetricColumn("membership_auc", "member", ".2f"),
        MetricColumn("bytes_up_per_client", "up a client", BYTES),
    )
    curve = "workload_error"
    breakdowns = (
        MetricColumn("site_workload_error", "Workload error at each site"),
        MetricColumn("site_auc", "AUC at each site"),
    )

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        """Real sites and a user's own table have other defaults."""
        own = dataset not in self.datasets
        named = {last_part(name) for name, value in overrides.items() if value}
        in_parts = own and (Path(dataset).is_dir() or "client_column" in named)
        has_sites = in_parts or dataset in federations.TABLES
        if not (own or has_sites):
            return self
        defaults: dict[str, float | str] = {"federation.participation": 1.0} if has_sites else {}
        if own and "label" not in named:
            defaults["clients.partition"] = "iid"
        settings = with_values(self.settings, defaults, smoke=defaults)
        line_up = [*self.default_generators, *["local_aim"] * has_sites]
        if own:
            line_up = ["mixture_aim", *(name for name in line_up if name != "pooled_aim")]
        if turns_on(overrides, "privacy.release", RELEASE["privacy.release"]):
            line_up = ["mixture_aim"]
        return self.replace(settings=settings, default_generators=line_up)

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> data.TableClients:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        checks.check(job)

    def data_to_sample(self, result: Result, settings: Settings) -> data.TableClients | None:
        unlike_today = results.on_own_data(result) or upgrade.was_recoded(result)
        return coding.of_stored_run(result, settings) if unlike_today else None

    def set_up(self, run: Run) -> tuple[Protocol, Population]:
        protocol = self._build(dataclasses.replace(run.job, data=run.data))
        return protocol, self.population_of(run, protocol, self.clients(run))

    def clients(self, run: Run) -> Sequence[np.ndarray]:
        if alone.is_alone(run.job):
            names = () if run.data.site_clients else run.data.site_names
            return alone.handed(run, run.data.clients, names)
        return [run.data.train] if run.job.generator.pooled else run.data.clients

    def holdings(self, run: Run) -> Sequence[np.ndarray]:
        return run.data.clients

    def open_ledger(self, run: Run, clients: int) -> Ledger:
        data, privacy = run.data, run.settings
        for note in data.notes:
            run.note(note)
        public = ["The schema was read off the data."] * data.schema.inferred
        if run.job.privacy and run.job.data.schema.cost and not coding.unpaid(run.job):
            public.append("The given schema, for which an earlier release has paid.")
        if data.schema.rows or (data.spec.rows and not (data.schema.inferred or data.spent)):
            public.append("The table's size is taken to be public.")
        if ledger := guarantee.open_ledger(run, clients, data.spent, public):
            return ledger
        run.note(f"{run.job.generator.name} is NOT PRIVATE.")
        budget = Budget(privacy["privacy.epsilon"], privacy["privacy.delta"])  # An oracle's noise.
        return Ledger(budget, guarantee.noise(run), clients)

    def train(self, run: Run) -> TrainedGenerator:
        """From here on `run.data` is coded for the generator, and `run.job.data` for the scores."""
        if declared := run.data.schema.source_bytes:
            with files.atomic_write(run.folder / results.input_copy("table.schema")) as file:
                file.write(declared)
        run.data = coding.for_training(run)
        protocol, population = self.set_up(run)
        if run.settings["synthetic.punctuation"] == "input":
            run.provenance["punctuation"] = coding.punctuation(run)._asdict()
        population.ledger = self.open_ledger(run, len(population))
        if run.job.generator.reference and isinstance(protocol, abilities.NeedsPooledRows):
            protocol.reveal_pooled_rows(run.data.train)

        def observe(number: int, state: Tree) -> RoundRecord:
            annealed = run.settings.get("training.rounds") == 0
            if not (annealed or is_milestone(number, protocol.rounds)):
                return {}
            return self._error_so_far(run, TrainedGenerator(protocol, population, state))

        return run.train_generator(protocol, population, observe)

    def _error_so_far(self, run: Run, trained: TrainedGenerator) -> RoundRecord:
        states = _table_states(trained)
        if isinstance(trained.protocol, abilities.HasTableModel) and len(states) == 1:
            model = trained.protocol.table_model(states[0])
            return {} if model is None else {"workload_error": metrics.model_error(run, model)}
        rows = self.generate(run, trained, _CURVE_ROWS).rows
        wanted = marginals.closure(run.data.spec.workload)
        return {"workload_error": metrics.errors(run.data, run.data.train, rows, wanted).mean()}

    def generate(self, run: Run, trained: TrainedGenerator, count: int | None = None) -> Synthetic:
        """Clients that each keep a table share the rows out by their noisy sizes."""
        protocol, spec, states = trained.protocol, run.data.spec, _table_states(trained)

        def sizes() -> np.ndarray:
            if isinstance(protocol, abilities.EstimatesRows):
                return np.array(list(map(protocol.estimated_rows, states)))
            raise ValueError(
                "The size is not public. Give the schema `rows`, or set synthetic.rows."
            )

        if count is None:
            wanted = run.settings["synthetic.rows"] or run.data.size or sizes().sum()
            count = min(round(wanted), lines.MOST_ROWS)
        counts = sampling.counts_by_size(count, sizes() if len(states) > 1 else np.ones(1))
        parts, numbers, schema = [], [], run.data.schema
        for index, (state, size) in enumerate(zip(states, counts, strict=True)):
            least, rng = rules.FEWEST_ROWS if schema.rules else 1, run.rng("rows", index)
            rows = sampling.draw_rows(protocol, state, spec, max(size, least), rng)
            if schema.rules:
                rows, amounts = schema.obeying(rows, rng)
                numbers.append(amounts[:size])
            parts.append(rows[:size])
        models: Sequence[Any] = [None] * len(parts)
        if isinstance(protocol, abilities.HasTableModel):
            models = list(map(protocol.table_model, states))
        elif hasattr(run.job.generator.model, "log_likelihood"):
            models = [_RowLikelihood(trained)]
        mended = dict(enumerate(np.concatenate(numbers).T)) if numbers else None
        return Synthetic(parts, models, run.data, mended)

    def uploaded(self, samples: Synthetic) -> Sequence[np.ndarray]:
        return samples.parts

    def export(self, run: Run, samples: Synthetic) -> Arrays:
        return run.data.schema.texts(samples.rows, samples.written(run).numbers)

    def export_real(self, run: Run, parts: Sequence[np.ndarray]) -> Arrays:
        exact = run.job.data
        real = exact.written(held_out=parts[0] is exact.held_out)
        return exact.schema.texts(real.codes, real.numbers)

    def sample_counts(self, job: Job, count: int | None = None) -> list[int]:
        return [
            count or job.settings["synthetic.rows"] or job.data.spec.rows or len(job.data.train)
        ]

    def real_parts(self, job: Job) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [job.data.train], [job.data.held_out]

    def parts(self, run: Run, samples: Synthetic) -> Parts:
        return super().parts(run, [samples.as_scored(run).rows])

    def from_parts(self, job: Job, parts: Sequence[Table]) -> Synthetic:
        return Synthetic([parts[0].rows], [None], job.data, parts[0].amounts)

    def usual_features(self, job: Job) -> None:
        return None

    def plot(self, run: Run, trained: TrainedGenerator, samples: Synthetic) -> None:
        name = run.job.generator.name
        if run.job.privacy and run.job.privacy.release:
            plots.columns(run.folder / "marginals.png", name, None, samples.written(run))
        else:
            made = samples.as_scored(run).written(run)
            plots.columns(run.folder / "marginals.png", name, run.job.data.written(), made)
            plots.correlations(run.folder / "correlations.png", name, run.job.data.written(), made)
        plots.error_curves(run.folder / "error.png", [(name, run.history)])

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.error_curves(path, [(result.generator, result.history()) for result in results])


@dataclasses.dataclass(frozen=True)
class _RowLikelihood:
    """That of a `Model`, in the form of a `table_model`."""

    trained: TrainedGenerator

    def log_likelihood(self, rows: np.ndarray) -> np.ndarray:
        model, rng = self.trained.model(0), np.random.default_rng(0)
        return apply_in_batches(lambda batch: model.log_likelihood(batch, _DRAWS), rows, rng, 1000)


def _table_states(trained: TrainedGenerator) -> list[Tree]:
    """The states that tables are drawn from: the server's, unless each client has its own."""
    if isinstance(trained.protocol, abilities.KeepsTablesOnClients):
        return trained.population.map_clients("holders", trained.protocol.table_state)
    return [trained.state]
