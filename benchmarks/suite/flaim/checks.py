"""Refuses what cannot run, or cannot keep its guarantee, before any noise is drawn."""

import collections
import functools
from typing import cast

from fedgenbench.benchmarks.core import progress
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import Privacy
from fedgenbench.benchmarks.suite.flaim import coding, data
from fedgenbench.benchmarks.training import hyperparameters
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import certainty
from fedgenbench.data.tables.learning import losses, tables
from fedgenbench.data.tables.learning.learner import Allowance
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.user_tables import OwnTable, Source, Table


def check(job: Job) -> None:
    settings, own = job.settings, job.data.own
    by_person = bool(settings["table.person_column"])
    if settings["privacy.rows_per_person"] > 1 and not by_person:
        raise InputError("privacy.rows_per_person needs --set table.person_column=COLUMN.")
    if settings.get("training.for_label") and job.data.spec.label is None:
        raise InputError("training.for_label needs --set table.label=COLUMN.")
    if settings["privacy.unit"] == "client":
        if "client" not in job.generator.privacy_units or by_person:
            raise InputError(
                "privacy.unit=client is only for dp_ctgan and for models, without a person column."
            )
        if not (job.data.spec.rows or settings["synthetic.rows"]):
            raise InputError(
                "With privacy.unit=client, give the schema `rows`, or set synthetic.rows."
            )
    if "privacy.private" in settings:
        _check_training(job)
    if not own or job.stored_in:
        return
    if settings["table.coding"] == 1 and own.source.unknown:
        raise InputError("table.coding=1 is for built-in tables. Declare equal bins in a schema.")
    if settings["table.person_ids"] == "auto":
        certainty.check_shared_ids(own, settings["table.person_column"])
    if job.privacy:
        _check_units(job, job.privacy, own, own.source)
        _check_reading(job, own.source)
    if job.privacy and coding.is_learnt(job):
        _check_learning(job, job.privacy, own.source)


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
    knows_size = job.data.spec.rows or coding.is_learnt(job) or hyperparameters.by_dp_sgd(settings)
    if not (knows_size or settings["synthetic.rows"]):
        raise InputError(
            f"{name} cannot tell the size. Give the schema `rows`, or set synthetic.rows."
        )


def _check_units(job: Job, privacy: Privacy, table: Table, source: Source) -> None:
    if privacy.unit == "row" and "privacy.unit" not in job.overridden:
        certainty.check_rows_are_persons(source)
    most = 1 if table.persons is None else collections.Counter(table.persons).most_common(1)[0][1]
    if most > 1 and "privacy.rows_per_person" not in job.overridden:
        raise InputError(
            f"A person has up to {most} rows. Say how many of each to use, as in --set "
            "rows_per_person=3. Later ones are left out, and the noise grows with the number."
        )
    if privacy.unit == "client" and table.sites is None:
        raise InputError(
            "privacy.unit=client needs real sites: a folder of files, or table.client_column."
        )
    if privacy.unit == "client" and coding.is_learnt(job):
        raise InputError(
            "With privacy.unit=client no schema can be learnt, since it would have to hide whole "
            "sites. Declare all columns, and any client column's sites, with --set table.schema."
        )
    dealt = table.sites is None and not privacy.release
    if dealt and privacy.secret and job.settings["clients.partition"] == "cluster":
        raise InputError(
            "With partition=cluster one row can move others, which ε does not cover. Use iid or "
            "label_skew, or only simulate ε with --set privacy.noise=seeded."
        )


def _check_reading(job: Job, source: Source) -> None:
    if source.declared.inferred:
        raise InputError(
            f"{job.settings['table.schema']} was read off the data, so ε would not cover it. Leave "
            "table.schema out, and a schema is learnt privately."
        )
    _check_files(source)
    commas = set(job.data.punctuation.decimal_commas)
    declared = [c for c in source.known.values() if c.name in commas and not c.decimal_comma]
    as_input = job.settings["synthetic.punctuation"] == "input"
    if declared and as_input and source.options.decimal != "comma":
        raise InputError("For decimal commas in a private table, add --set table.decimal=comma.")


@functools.lru_cache(1)  # All rows of a command ask.
def _check_files(source: Source) -> None:
    certainty.check_layout(source)
    certainty.check_declared_columns(source)


@functools.lru_cache(1)
def _rehearsed(exact: data.TableClients, allowed: Allowance) -> Schema:
    """What would be learnt if all noise were 0. It only ever stops a run, or warns its owner."""
    own = cast(OwnTable, exact.own)
    learnt = tables.learn(own, exact.places[0], allowed, lambda counts, sigma: counts).schema
    losses.check_reading(own.source, own.schema, learnt)
    return learnt


def _check_learning(job: Job, privacy: Privacy, source: Source) -> None:
    foreseen = _rehearsed(job.data, coding.allowance(privacy, job.generator))
    data.check_cells(data.spec_of(foreseen, None, job.settings))
    if not privacy.release or not str(lost := losses.of(source, job.data.schema, foreseen)):
        return
    gone = set(lost.whole).intersection(lost.plain)
    said = f"At ε = {privacy.epsilon:g}, too few rows share {lost}"
    if 2 * len(gone) > len(lost.plain) or foreseen.label in gone:
        raise InputError(
            f"{said}, so the release would lose them. Nothing was spent. Declare the columns' "
            "public values with --set table.schema=FILE, or raise privacy.epsilon."
        )
    progress.say(f"warning: {said}, so the release will lose them. A declared schema keeps them.")
