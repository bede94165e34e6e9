"""The settings of `flaim`."""

from fedgenbench.benchmarks.core.privacy import RELEASE
from fedgenbench.benchmarks.core.settings import (
    Setting,
    scoped,
)
from fedgenbench.benchmarks.training.hyperparameters import (
    SPLIT,
    TRAINING,
)

SETTINGS = {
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
        decimal=Setting("auto", "Their decimal mark: point or comma. For one site, bonn:comma."),
        dates=Setting("auto", "Their dates' order: day_first or month_first, also for one site."),
        sheet=Setting("", "The sheet to read, if a workbook has several."),
        encoding=Setting(
            "", "That of your text files if not UTF-8, such as cp1252 or bonn:utf-16."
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

# A model takes its cohorts and its budget from the benchmark's settings.
ROW_SETTINGS = TRAINING | scoped(
    "privacy",
    private=Setting(False, "Train by DP-SGD, or by DP-FedAvg. True on your own table."),
    sampling=Setting(0.1, "DP-SGD's chance that a row joins a batch.", above=0, maximum=1),
)
