"""How `flaim` runs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.metrics.parts import Parts
from fedgenbench.benchmarks.privacy import guarantee
from fedgenbench.benchmarks.suite.base import Arrays, Benchmark, Scorer
from fedgenbench.benchmarks.suite.flaim import data, metrics, plots
from fedgenbench.benchmarks.suite.flaim.metrics import Synthetic
from fedgenbench.benchmarks.suite.flaim.spec import FlaimSpec
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.loop import Run, is_milestone
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import lines, schema_file
from fedgenbench.data.tables.user_tables import Table
from fedgenbench.federated.api import abilities
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.models import marginals
from fedgenbench.models.base import apply_in_batches

_CURVE_ROWS = 5000
_DRAWS = 20  # For a model whose likelihood is an estimate.


class Flaim(FlaimSpec, Benchmark):
    def load(self, settings: Settings, dataset: str, data_dir: Path) -> data.TableClients:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        data.check(job)
        if "privacy.private" in job.settings:
            _check_training(job)
        if job.settings["privacy.release"] and job.data.schema.inferred:
            raise InputError("A release needs a schema. Give it as --set table.schema=FILE.")

    def clients(self, run: Run) -> Sequence[np.ndarray]:
        return [run.data.train] if run.job.generator.pooled else run.data.clients

    def holdings(self, run: Run) -> Sequence[np.ndarray]:
        return run.data.clients

    def open_ledger(self, run: Run, clients: int) -> Ledger:
        data, privacy = run.data, run.settings
        for note in data.notes:
            run.note(note)
        public = ["The schema was read off the data."] * data.schema.inferred
        if data.schema.rows or (data.spec.rows and not data.schema.inferred):
            public.append("The table's size is taken to be public.")
        if ledger := guarantee.open_ledger(run, clients, not_covered=public):
            return ledger
        run.note(f"{run.job.generator.name} is NOT PRIVATE.")
        budget = Budget(privacy["privacy.epsilon"], privacy["privacy.delta"])  # An oracle's noise.
        return Ledger(budget, guarantee.noise(run), clients)

    def train(self, run: Run) -> TrainedGenerator:
        protocol, population = self.set_up(run)
        files.write_text(run.folder / "schema.toml", schema_file.as_text(run.data.schema))
        if run.data.schema.source_bytes:
            with files.atomic_write(run.folder / results.input_copy("table.schema")) as file:
                file.write(run.data.schema.source_bytes)
        if run.settings["synthetic.punctuation"] == "input":
            run.provenance["punctuation"] = run.data.punctuation._asdict()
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
        return {"workload_error": metrics.errors(run, run.data.train, rows, wanted).mean()}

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
            wanted = run.settings["synthetic.rows"] or spec.rows or sizes().sum()
            count = min(round(wanted), lines.MOST_ROWS)
        counts = sampling.counts_by_size(count, sizes() if len(states) > 1 else np.ones(1))
        parts = [
            sampling.draw_rows(protocol, state, spec, max(size, 1), run.rng("rows", index))[:size]
            for index, (state, size) in enumerate(zip(states, counts, strict=True))
        ]
        if isinstance(protocol, abilities.HasTableModel):
            return Synthetic(parts, list(map(protocol.table_model, states)), spec)
        if hasattr(run.job.generator.model, "log_likelihood"):
            return Synthetic(parts, [_RowLikelihood(trained)], spec)
        return Synthetic(parts, [None] * len(parts), spec)

    def export(self, run: Run, samples: Synthetic) -> Arrays:
        return run.data.schema.texts(samples.rows, samples.written(run).numbers)

    def export_real(self, run: Run, parts: Sequence[np.ndarray]) -> Arrays:
        real = run.data.written(held_out=parts[0] is run.data.held_out)
        return run.data.schema.texts(real.codes, real.numbers)

    def sample_counts(self, job: Job, count: int | None = None) -> list[int]:
        return [
            count or job.settings["synthetic.rows"] or job.data.spec.rows or len(job.data.train)
        ]

    def real_parts(self, job: Job) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [job.data.train], [job.data.held_out]

    def parts(self, run: Run, samples: Synthetic) -> Parts:
        return super().parts(run, [samples.rows])

    def from_parts(self, job: Job, parts: Sequence[Table]) -> Synthetic:
        return Synthetic([parts[0].rows], [None], job.data.spec, parts[0].amounts)

    def shipped_features(self, job: Job) -> None:
        return None

    def scorers(self, run: Run) -> Sequence[Scorer]:
        return metrics.score, metrics.score_choices, metrics.score_traffic, *super().scorers(run)

    def plot(self, run: Run, trained: TrainedGenerator, samples: Synthetic) -> None:
        name = run.job.generator.name
        made = samples.written(run)
        plots.columns(run.folder / "marginals.png", name, run.data.written(), made)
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


def _check_training(job: Job) -> None:
    """For a generator that is trained by gradients, or averages weights."""
    settings, name = job.settings, job.generator.name
    hyperparameters.check_local_work(settings, "training")
    asked = sorted(n for n in job.overridden - {"privacy.noise"} if n.startswith("privacy."))
    if job.privacy:
        hyperparameters.check_private_training(job.generator, settings, job.overridden)
    elif asked and "privacy.private" not in asked:
        raise InputError(
            f"{asked[0]} has no effect on {name}, which adds no noise by default. Add "
            "--set privacy.private=true, or false to run it without privacy."
        )
    knows_size = job.data.spec.rows or hyperparameters.by_dp_sgd(settings)
    if not (knows_size or settings["synthetic.rows"]):
        raise InputError(
            f"{name} cannot tell the size. Give the schema `rows`, or set synthetic.rows."
        )


def _table_states(trained: TrainedGenerator) -> list[Tree]:
    """The states that tables are drawn from: the server's, unless each client has its own."""
    if isinstance(trained.protocol, abilities.KeepsTablesOnClients):
        return trained.population.map_clients("holders", trained.protocol.table_state)
    return [trained.state]
