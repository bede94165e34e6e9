"""The settings, rows and metrics of `flaim`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from fedgenbench.benchmarks.core.privacy import RELEASE
from fedgenbench.benchmarks.core.settings import Setting, Settings, last_part, scoped, turns_on
from fedgenbench.benchmarks.core.specs import BYTES, BenchmarkSpec, Generator, Metric, MetricColumn
from fedgenbench.benchmarks.metrics.specs import LEAST_EPSILON, MEMORISATION
from fedgenbench.benchmarks.training.hyperparameters import (
    AVERAGING,
    SPLIT,
    declare,
    for_user_model,
)

_SETTINGS = {
    **scoped(
        "privacy",
        epsilon=Setting(1.0, "The ε of the guarantee.", minimum=1e-3, maximum=1000),
        delta=Setting(1e-5, "Its δ.", minimum=1e-30, maximum=0.1),
        unit=Setting(
            "row", "What it hides. Only gradient methods hide a client.", choices=("row", "client")
        ),
        rows_per_person=Setting(1, "With table.person_column, later rows are left out.", minimum=1),
    ),
    **RELEASE,
    **scoped(
        "federation",
        clients=Setting(100, "Unless the table has sites.", minimum=1, maximum=100_000, smoke=10),
        participation=Setting(
            0.1, "The share of them in a cohort; 1 for real sites.", above=0, maximum=1, smoke=0.5
        ),
    ),
    **scoped(
        "clients",
        partition=Setting(
            "label_skew",
            "How rows are dealt. SynthFS and real sites have their own clients.",
            choices=("label_skew", "iid", "cluster"),
        ),
        beta=Setting(0.1, "The Dirichlet parameter of label_skew.", minimum=1e-6),
        feature_skew=Setting(1.0, "The Zipf exponent of SynthFS.", minimum=0),
        partition_seed=Setting(
            0, "All rows and seeds share the partition.", minimum=0, maximum=2**31
        ),
    ),
    **scoped(
        "table",
        schema=Setting("", "Declares your columns' public values. The others are learnt."),
        label=Setting("", "Your column to predict."),
        client_column=Setting("", "Your column that names each row's site."),
        person_column=Setting("", "Your column that names each row's person."),
        person_ids=Setting(
            "auto",
            "Whether its values mean the same at all sites, or each site numbers its own.",
            choices=("auto", "shared", "by_site"),
        ),
        identifiers=Setting("", "Your columns to leave out, parted by commas."),
        header=Setting("auto", "Whether your files have one.", choices=("auto", "yes", "no")),
        decimal=Setting("auto", "Their decimal mark.", choices=("auto", "point", "comma")),
        dates=Setting("auto", "Their dates' order.", choices=("auto", "day_first", "month_first")),
        sheet=Setting("", "The sheet to read, if a workbook has several."),
        encoding=Setting("", "That of your text files, such as cp1251 or shift_jis."),
        coding=Setting(
            1,
            "How a built-in table is coded: 1 takes two codes of census for amounts.",
            choices=(1, 2),
            datasets={"census": 2},
        ),
    ),
    **scoped(
        "workload",
        size=Setting(64, "Triples of columns to keep.", minimum=1, maximum=1000, smoke=8),
        with_label=Setting(False, "Draw only triples that hold the label."),
    ),
    **scoped(
        "synthetic",
        rows=Setting(
            0, "Rows to make; 0 for the table's size.", minimum=0, maximum=2**24, smoke=2000
        ),
        punctuation=Setting(
            "standard",
            "Commas and decimal points, or the separator and decimal mark of your input.",
            choices=("standard", "input"),
        ),
    ),
    **scoped(
        "evaluation",
        split=SPLIT,
        auc=Setting(True, "Compute auc, which takes most of a run's time."),
    ),
}

_FITTING = scoped(
    "model",
    final_iterations=Setting(500, "Of the last fit.", minimum=1, smoke=20),
)
_ROUNDS = {
    **_FITTING,
    **scoped(
        "model",
        iterations=Setting(50, "Of the fit after each round.", minimum=1, smoke=10),
        model_megabytes=Setting(80.0, "The cap on its size, in MiB.", above=0, maximum=2048),
    ),
    **scoped(
        "training",
        rounds=Setting(
            10, "0 to anneal the noise instead.", minimum=0, smoke=3, datasets={"nist_acs_ten": 15}
        ),
    ),
}
_CHOOSING = _ROUNDS | scoped(
    "training",
    measuring_share=Setting(
        0.9, "The rest of the budget is for choosing.", minimum=0.01, maximum=0.99
    ),
)


def _flaim(*weightings: str) -> dict[str, Setting]:
    return _CHOOSING | scoped(
        "training",
        local_steps=Setting(1, "Marginals that a client chooses in a round.", minimum=1),
        weighting=Setting(
            weightings[0], "The rows that a noisy sum counts for.", choices=weightings
        ),
        stalled_share=Setting(
            0.0, "Annealing waits for this share of choices to stall, or one.", minimum=0, maximum=1
        ),
    )


def _method(
    name: str, summary: str, settings: Mapping[str, Setting], strategy: str = "", **traits: Any
) -> Generator:
    """Those that measure whole counts can make a release."""
    traits = {"can_release": True} | traits
    return Generator(name, summary, strategy or name, settings=settings, **traits)


# A model takes its cohorts and its budget from the benchmark's settings.
_SHARED = "training.participation", "privacy.epsilon", "privacy.delta"
_MODEL_SETTINGS = {
    **declare(
        "training",
        rounds=(2, 150, 600),
        local_steps=(2, 10, 10),
        local_epochs=0,
        batch_size=64,
        learning_rate=3e-3,
        rate_decay=0.3,
        optimizer="adam",
    ),
    **{name: s for name, s in for_user_model(*AVERAGING).items() if name not in _SHARED},
    **scoped(
        "privacy",
        private=Setting(
            False, "Train by DP-SGD or, with unit=client, by DP-FedAvg. True on your own table."
        ),
        sampling=Setting(0.1, "DP-SGD's chance that a row joins a batch.", above=0, maximum=1),
        clip_norm=Setting(0.1, "The longest gradient of a row, or change of a client.", above=0),
    ),
}

_DIFFUSION = scoped(
    "model",
    embedding_size=Setting(8, "The length of a code's vector.", minimum=2),
    width=Setting(128, "The units of a hidden layer.", minimum=1, smoke=16),
    steps=Setting(16, "From noise to a row.", minimum=2, maximum=100_000, smoke=3),
)

_NOT_PRIVATE: dict[str, Any] = {"reference": True, "privacy_units": (), "can_release": False}

_GENERATORS = (
    _method("aim", "AIM on all rows, pooled.", _CHOOSING, reference=True, pooled="clients"),
    _method("distaim", "AIM on the secret-shared counts of the clients met so far.", _CHOOSING),
    _method(
        "naive_flaim", "Clients choose marginals by their own rows.", _flaim("plain", "noisy_size")
    ),
    _method(
        "augflaim_private",
        "The same, less each client's skew against noisy columns.",
        _flaim("noisy_size", "plain"),
    ),
    _method(
        "pooled_aim",
        "Ours: pools small marginals over all cohorts, and then runs AIM on them.",
        _CHOOSING
        | scoped(
            "training",
            upload_kilobytes=Setting(90.0, "A client's one upload.", above=0),
            for_label=Setting(False, "Spend the budget on marginals that hold the label."),
        ),
    ),
    _method(
        "mst",
        "MST on all pairs' counts, pooled over all cohorts.",
        _FITTING | scoped("training", rounds=Setting(10, "Cohorts to pool.", minimum=1, smoke=3)),
    ),
    _method(
        "augflaim_oracle",
        "NOT PRIVATE: measures skew against the true table.",
        _flaim("true_size", "noisy_size", "plain"),
        **_NOT_PRIVATE,
    ),
    _method("random_marginals", "Cohorts measure marginals drawn at random.", _ROUNDS),
    _method("independent", "Each column alone, with the whole budget.", _FITTING),
    _method("local_aim", "Each site runs AIM alone.", _CHOOSING, "aim", reference=True),
    _method(
        "dp_ctgan",
        "A conditional GAN, whose discriminator learns by DP-SGD.",
        scoped(
            "training",
            rounds=Setting(200, "Steps of both networks.", minimum=1, smoke=3, paper=500),
            sampling=Setting(0.1, "The chance that a row joins a batch.", above=0, maximum=1),
            learning_rate=Setting(2e-4, "Adam's, for both networks.", above=0),
        ),
        privacy_units=("row", "client"),
        can_release=False,
    ),
    Generator(
        "fedtabdiff",
        "A diffusion model by FedAvg. On a built-in table, NOT PRIVATE without private=true.",
        model="table_diffusion",
        settings=_DIFFUSION | _MODEL_SETTINGS,
        privacy_units=("row", "client"),
    ),
    _method("real_data", "NOT PRIVATE: copies the training rows.", {}, "real_rows", **_NOT_PRIVATE),
)

BY_ORDER = tuple(
    Metric(f"workload_error_{order}way", "lower", f"The same over marginals of {order} columns.")
    for order in (1, 2, 3)
)
BY_SITE = (
    Metric("site_workload_error", "lower", "workload_error against one real site's rows."),
    Metric("site_nll", "lower", "nll on one real site's held-out rows."),
    Metric("site_auc", "higher", "auc on one real site's held-out rows."),
)
WRITTEN = (
    Metric("k_marginal", "higher", "NIST's score of all pairs of columns, on the written values."),
    Metric("column_distance", "lower", "Between a column's real and written values, 0 to 1."),
    Metric("pair_trends", "higher", "How alike pairs of columns vary together, 0 to 1."),
    Metric("detection_auc", "lower", "Of telling written rows from real ones; 0.5 is not at all."),
    Metric("attribute_inference", "lower", "How much better a training row's cell is guessed."),
)
MEMBERSHIP = (
    Metric("membership_auc", "lower", "Of telling training rows by their nearest synthetic one."),
    Metric("copy_membership_auc", None, "The same for a generator that copies: the control."),
)
HETEROGENEITY = tuple(
    Metric(f"heterogeneity{suffix}", None, f"The {word} over clients of their distance from all.")
    for suffix, word in (("", "mean"), ("_sd", "deviation"), ("_min", "least"), ("_max", "most"))
)


_REAL_SITES = {
    "nist_acs": "NIST's census excerpts, in 20 areas: found in the data folder, or downloaded.",
    "nist_acs_ten": "The same, with the ten columns of NIST's sample reports.",
    "heart": "Heart disease at four hospitals: found in the data folder, or downloaded.",
}


class FlaimSpec(BenchmarkSpec):
    name = "flaim"
    version = 2
    training_version = 1
    summary = "How good is a private synthetic table, made from skewed clients who are seldom met?"
    kind = "tables"
    datasets = {
        **{
            name: f"{title}: found in the data folder, or downloaded."
            for name, title in {
                "adult": "Adult, already coded",
                "magic": "MAGIC Gamma Telescope",
                "marketing": "Bank Marketing",
                "mushroom": "Mushroom",
                "nursery": "Nursery",
                "covtype": "A fifth of Covertype",
            }.items()
        },
        **{
            name: f"SDV's demo table, which you save as {name}/{name}.csv in the data folder."
            for name in ("credit", "census", "intrusion")
        },
        **_REAL_SITES,
        "synthfs": "Generated clients with skewed features; needs no download.",
    }
    offline_dataset = "synthfs"
    user_data = "a CSV, TSV, Excel or Parquet file, or a folder with one for each site"
    settings = _SETTINGS
    scoring_settings = ("evaluation.", "synthetic.")
    # Another coding gives other data, which parts tables anyway.
    side_settings = ("evaluation.auc", "synthetic.punctuation", "table.coding")
    generators = _GENERATORS
    default_generators = ("aim", "distaim", "naive_flaim", "augflaim_private", "pooled_aim")
    metrics = (
        Metric("workload_error", "lower", "Mean L1 distance of the workload's marginals, 0 to 2."),
        *BY_ORDER,
        Metric(
            "unseen_workload_error", "lower", "The same on triples that no generator is told of."
        ),
        *WRITTEN,
        Metric("nll", "lower", "Nats for each held-out row."),
        Metric("auc", "higher", "Of boosted trees that learn the label from synthetic rows."),
        *BY_SITE,
        *MEMBERSHIP,
        MEMORISATION,
        LEAST_EPSILON,
        *HETEROGENEITY,
        Metric("choice_heterogeneity", None, "Choosers' distance from all, on what they chose."),
        Metric("bytes_up_per_client", "lower", "Over the whole run, for a client that took part."),
        Metric("bytes_down_per_client", "lower", "The same, down."),
    )
    columns = (
        MetricColumn("workload_error", "error"),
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
    model_settings = _MODEL_SETTINGS

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        """Real sites and a user's own table have other defaults."""
        own = dataset not in self.datasets
        named = {last_part(name) for name, value in overrides.items() if value}
        in_parts = own and (Path(dataset).is_dir() or "client_column" in named)
        has_sites = in_parts or dataset in _REAL_SITES
        if not (own or has_sites):
            return self
        defaults: dict[str, float | str] = {"federation.participation": 1.0} if has_sites else {}
        if own:
            defaults["table.coding"] = 2
        if own and "label" not in named:
            defaults["clients.partition"] = "iid"
        settings = dict(self.settings)
        for name, default in defaults.items():
            settings[name] = dataclasses.replace(settings[name], default=default, smoke=None)
        line_up = [*self.default_generators, *["local_aim"] * has_sites]
        if turns_on(overrides, "privacy.release", RELEASE["privacy.release"]):
            line_up = ["pooled_aim"]
        return self.replace(settings=settings, default_generators=line_up)
