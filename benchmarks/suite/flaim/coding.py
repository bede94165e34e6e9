"""Codes a run's rows for its generator. A private run learns the schema that nobody declared.

Planning reads a user's table exactly. That reading serves the scores, and the rows that are not
private. Nothing here lets it reach a private generator.
"""

import dataclasses
import itertools
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core import npz, upgrade
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import Privacy
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import Generator
from fedgenbench.benchmarks.privacy import accounts, guarantee
from fedgenbench.benchmarks.suite.flaim import data
from fedgenbench.benchmarks.suite.flaim.data import TableClients
from fedgenbench.benchmarks.training.loop import STAGE, Run, checkpoint_path
from fedgenbench.data import files
from fedgenbench.data.tables import schema_file, user_tables
from fedgenbench.data.tables.columns import Number
from fedgenbench.data.tables.learning import losses, tables
from fedgenbench.data.tables.learning.counting import AddNoise
from fedgenbench.data.tables.learning.learner import Allowance
from fedgenbench.data.tables.learning.tables import LearntTable
from fedgenbench.data.tables.schema import Cost, Schema
from fedgenbench.data.tables.user_tables import Table
from fedgenbench.data.tables.writing import Punctuation
from fedgenbench.federated.privacy.budget import Charge, rho_of
from fedgenbench.federated.privacy.noise import Noise

_DELTA_SHARE = 0.5


def _path(folder: Path) -> Path:
    """Named so that it moves, and is checked, with the generator's checkpoint."""
    return checkpoint_path(folder, f"{STAGE}-schema")


def is_learnt(job: Job) -> bool:
    return bool(job.privacy and job.data.own and tables.is_needed(job.data.own.source))


def allowance(privacy: Privacy, generator: Generator) -> Allowance:
    """Sampled steps are accounted for only after a charge that was fixed in advance."""
    delta, may_sample = _DELTA_SHARE * privacy.delta, not generator.can_release
    rho = rho_of(privacy.epsilon, privacy.delta - delta)
    return Allowance(rho, delta, privacy.rows_per_unit, fixed=may_sample)


def unpaid(job: Job) -> Cost | None:
    """What the given schema has cost, unless a release of this data has booked that."""
    cost = job.data.schema.cost
    return None if cost and cost.paid_by and accounts.has_booked(job, cost.paid_by) else cost


def drawing_from(noise: Noise) -> AddNoise:
    numbers = itertools.count()
    return lambda counts, sigma: noise.gaussian(
        counts, sigma, (guarantee.SCHEMA_STEP, next(numbers))
    )


def for_training(run: Run) -> TableClients:
    """What the generator trains on. Writes `schema.toml`, unless it would hold exact values."""
    job, coded = run.job, run.job.data
    if job.privacy and is_learnt(job):
        allowed = allowance(job.privacy, job.generator)
        coded = _recoded(job, _learnt_once(run, allowed), allowed.delta)
    elif coded.own:
        npz.save(
            _path(run.folder), {"schema": schema_file.as_text(coded.schema), "rows": coded.size}
        )
    if job.privacy and (cost := unpaid(job)):
        allowed = allowance(job.privacy, job.generator)
        rho = allowed.most_rho if allowed.fixed else cost.rho
        coded = dataclasses.replace(coded, spent=[Charge("the given schema", rho, cost.delta)])
    if not (coded.own and coded.schema.inferred):
        files.write_text(run.folder / "schema.toml", schema_file.as_text(_priced(run, coded)))
    return coded


def _priced(run: Run, coded: TableClients) -> Schema:
    """With all that it has cost, for a later run that is given it."""
    job, schema = run.job, coded.schema
    if not (job.privacy and coded.spent):
        return schema
    cost = schema.cost or Cost(0.0, 0.0, accounts.unit_of(job))
    if is_learnt(job):
        (spent,), same = coded.spent, cost.unit == accounts.unit_of(job)
        unit = cost.unit if same else f"{cost.unit} in part"
        cost = Cost(cost.rho + spent.rho, cost.delta + spent.delta, unit, not job.privacy.secret)
    if job.privacy.release:
        guarantee.noise(run)  # Which books it.
        cost = dataclasses.replace(cost, paid_by=accounts.receipt(run.folder))
    return dataclasses.replace(schema, cost=cost)


def _learnt_once(run: Run, allowed: Allowance) -> LearntTable:
    if not _path(run.folder).exists():
        run.activity = "learning the schema"
        exact, add_noise = run.job.data, drawing_from(guarantee.noise(run))
        learnt = tables.learn(exact.own, exact.places[0], allowed, add_noise)
        texts = {"schema": schema_file.as_text(learnt.schema), "sites": ""}
        texts |= {"sites": schema_file.as_text(learnt.sites)} if learnt.sites else {}
        npz.save(_path(run.folder), learnt._asdict() | texts)
    saved = npz.load(_path(run.folder))
    sites = schema_file.from_text(saved["sites"]) if saved["sites"] else None
    return LearntTable(schema_file.from_text(saved["schema"]), sites, saved["rows"], saved["rho"])


def _recoded(job: Job, learnt: LearntTable, delta: float) -> TableClients:
    exact, schema = job.data, learnt.schema
    source, (train, held_out) = exact.own.source, exact.places
    table = user_tables.encoded(exact.source, schema, source.files)
    count, site_clients = len(exact.clients), []
    owners = np.repeat(np.arange(count), list(map(len, exact.clients)))
    if learnt.sites:
        of_rows = user_tables.encoded("", learnt.sites, source.files).rows[:, 0]
        train = np.sort(train)
        owners, count = of_rows[train], learnt.sites.columns[0].size
        site_clients = of_rows[np.unique(exact.own.sites, return_index=True)[1]].tolist()
    notes = [note for note in exact.notes if note not in user_tables.schema_notes(exact.schema)]
    notes += user_tables.schema_notes(schema)
    lost = losses.of(source, exact.schema, schema)
    if str(lost):
        notes.append(
            f"Too few rows share {lost}, so the privately learnt schema has lost them. A declared "
            "schema keeps them: --set table.schema=FILE."
        )
    if lost.smeared:
        notes.append(
            f"{', '.join(lost.smeared)} may hold codes, dates or times, but too few rows show "
            "that, so numbers in between are written too. Declare their `categories`, or a date's "
            '`format` such as "%Y%m" or "%-H%M": --set table.schema=FILE.'
        )
    spec = data.spec_of(schema, schema.rows or learnt.rows, job.settings)
    return dataclasses.replace(
        data.dealt(table, spec, train, held_out, owners, count),
        notes=notes,
        size=schema.rows or round(learnt.rows / data.training_share(job.settings)),
        spent=[Charge("the schema", learnt.rho, delta)],
        site_clients=site_clients,
    )


def punctuation(run: Run) -> Punctuation:
    """The input's. A private table has decimal commas only if they are declared or learnt."""
    read = run.job.data.punctuation
    if not (run.job.privacy and run.job.data.own):
        return read
    comma = run.job.data.own.source.firsts[0].parsing.decimal == ","
    numbers = (column for column in run.data.schema.columns if isinstance(column, Number))
    commas = [column.name for column in numbers if comma or column.decimal_comma]
    return read._replace(decimal_commas=commas)


def of_stored_run(result: Result, settings: Settings) -> TableClients:
    """Clients without rows, which are all that drawing from the run needs."""
    path = _path(result.folder)
    saved = npz.load(path) if path.exists() else upgrade.table_coding(result.folder)
    schema = schema_file.from_text(saved["schema"])
    spec = data.spec_of(schema, schema.rows or saved["rows"], settings)
    table = Table(
        result.provenance["data_source"], schema, np.zeros((0, len(spec.sizes)), np.int16)
    )
    count = len(npz.load(checkpoint_path(result.folder, STAGE))["clients"])
    none = np.zeros(0, np.int64)
    return data.dealt(table, spec, none, none, none, count)
