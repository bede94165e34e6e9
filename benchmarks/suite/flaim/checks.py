"""Refuses what cannot run, or cannot keep its guarantee, before any noise is drawn."""

import collections
import functools
import itertools
import shlex
from typing import cast

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import Privacy
from fedgenbench.benchmarks.privacy import accounts
from fedgenbench.benchmarks.suite.flaim import coding, data
from fedgenbench.benchmarks.training import hyperparameters
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import agreement, certainty, copies
from fedgenbench.data.tables.columns import Number
from fedgenbench.data.tables.learning import losses, tables
from fedgenbench.data.tables.learning.learner import Allowance
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.sources import Source
from fedgenbench.data.tables.user_tables import OwnTable, Table
from fedgenbench.federated.algorithms.tabular.mixture_aim import named_groups

_BAD_LUCK = 2  # A count falls further short once in 44 times.


def check(job: Job) -> None:
    settings, own = job.settings, job.data.own
    by_person = bool(settings["table.person_column"])
    if settings["privacy.rows_per_person"] > 1 and not by_person:
        raise InputError("privacy.rows_per_person needs --set table.person_column=COLUMN.")
    if settings.get("training.for_label") and job.data.spec.label is None:
        raise InputError("training.for_label needs --set table.label=COLUMN.")
    for name in _kept(job):
        if name not in job.data.spec.names and not job.stored_in:
            raise InputError(
                f"training.keep names {name!r}, which is not among the modelled columns: "
                f"{', '.join(job.data.spec.names)}. Part names by commas, and groups by semicolons."
            )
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
    if settings["table.person_ids"] == "auto":
        certainty.check_shared_ids(own, settings["table.person_column"])
    agreement.check_bounds(own)
    if not job.privacy:
        return
    _check_units(job, job.privacy, own, own.source)
    _check_reading(job, own)
    _check_cost(job, job.privacy)
    if job.privacy.release:
        _check_agreement(own)
    if coding.is_learnt(job):
        _check_learning(job, job.privacy, own.source)


def _kept(job: Job) -> list[str]:
    return list(itertools.chain(*named_groups(job.settings.get("training.keep", ""))))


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


def _check_reading(job: Job, table: OwnTable) -> None:
    source = table.source
    if source.declared.inferred:
        raise InputError(
            f"{job.settings['table.schema']} was read off the data, so ε would not cover it. Leave "
            "table.schema out, and a schema is learnt privately."
        )
    _check_files(job.data)
    commas = set(job.data.punctuation.decimal_commas)
    numbers = (column for column in source.known.values() if isinstance(column, Number))
    declared = [c for c in numbers if c.name in commas and not c.decimal_comma]
    as_input = job.settings["synthetic.punctuation"] == "input"
    if declared and as_input and source.firsts[0].parsing.decimal != ",":
        raise InputError("For decimal commas in a private table, add --set table.decimal=comma.")


@functools.lru_cache(1)  # All rows of a command ask.
def _check_files(exact: data.TableClients) -> None:
    own = cast(OwnTable, exact.own)
    certainty.check_layout(own.source)
    copies.check(own)
    certainty.check_declared_columns(own.source)


def _check_cost(job: Job, privacy: Privacy) -> None:
    """Of a schema that an earlier run has learnt."""
    cost, unpaid = job.data.schema.cost, coding.unpaid(job)
    if cost and cost.seeded and privacy.secret:
        fault = "with seeded noise, which hides nothing"
    elif not unpaid:
        return
    elif unpaid.unit != accounts.unit_of(job):
        fault = f"for each {unpaid.unit}, and this run protects each {accounts.unit_of(job)}"
    elif not coding.allowance(privacy, job.generator).covers(unpaid):
        fault = "at a larger ε or δ than this run can pay for"
    elif coding.is_learnt(job):
        fault = "without some columns or sites, and a run pays for learning only once"
    else:
        return
    raise InputError(
        f"{job.settings['table.schema']} was learnt {fault}. Leave table.schema out, and the "
        "schema is learnt afresh."
    )


def _check_agreement(table: OwnTable) -> None:
    if doubts := agreement.doubts(table):
        raise InputError(
            f"{' '.join(doubts)} Nothing was spent. Make the files agree. If they do, declare the "
            "column with --set table.schema=FILE, or leave it out with table.identifiers."
        )


@functools.lru_cache(2)
def _rehearsed(exact: data.TableClients, allowed: Allowance, bad_luck: float = 0) -> Schema:
    """What would be learnt if all noise were so many deviations below 0. It only stops runs."""
    own = cast(OwnTable, exact.own)
    learnt = tables.learn(own, exact.places[0], allowed, lambda n, sigma: n - bad_luck * sigma)
    losses.check_reading(own.source, own.schema, learnt.schema)
    return learnt.schema


def _check_learning(job: Job, privacy: Privacy, source: Source) -> None:
    exact, allowed = job.data, coding.allowance(privacy, job.generator)
    foreseen = _rehearsed(exact, allowed)
    data.check_cells(data.spec_of(foreseen, None, job.settings))
    if not privacy.release:
        return
    said = f"At ε = {privacy.epsilon:g}, too few rows share"
    cure = "Nothing was spent. Declare the public values with --set table.schema=FILE"
    if label := foreseen.label:
        risked = losses.of(source, exact.schema, _rehearsed(exact, allowed, _BAD_LUCK))
        if risked.labels or label in risked.whole:
            raise InputError(
                f"{said} {', '.join(risked.labels) or 'the values'} of the label {label}, so the "
                f"release could lose them. {cure}, or raise privacy.epsilon."
            )
    lost = losses.of(source, exact.schema, foreseen)
    if gone := [name for name in lost.whole if name in _kept(job)]:
        raise InputError(
            f"{said} the values of {', '.join(gone)}, which training.keep names. {cure}, or raise "
            "privacy.epsilon."
        )
    if gone := lost.plain:
        left_out = shlex.quote(",".join(filter(None, [source.options.identifiers, *gone])))
        raise InputError(
            f"{said} the values of {', '.join(gone)}, so the release would keep one at most. {cure}"
            f", raise privacy.epsilon, or give them up: --set table.identifiers={left_out}."
        )
