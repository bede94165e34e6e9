"""The settings, rows and metrics of `confedmade`."""

from collections.abc import Mapping
from typing import Any

from fedgenbench.benchmarks.core.privacy import NOISE
from fedgenbench.benchmarks.core.settings import Setting, scoped
from fedgenbench.benchmarks.core.specs import (
    YES_OR_NO,
    BenchmarkSpec,
    Generator,
    Metric,
    MetricColumn,
)
from fedgenbench.benchmarks.metrics.specs import (
    COPYING,
    EXAMPLES_SEEN,
    FEATURES,
    LEAST_EPSILON,
    MEMORISATION_COLUMN,
    SAMPLE_QUALITY,
    WORST_CLIENT,
)
from fedgenbench.benchmarks.training.hyperparameters import (
    AVERAGING,
    SPLIT,
    STAGES,
    declare,
    for_user_model,
)
from fedgenbench.data.task_orders import SCENARIOS

_SETTINGS = {
    **scoped(
        "tasks",
        scenario=Setting("standard", "Who meets which task when.", choices=SCENARIOS),
        seed=Setting(0, "Draws the tasks' rows, and a random scenario.", minimum=0, maximum=2**31),
        size=Setting(2000, "Training rows of a task; 0 for all.", minimum=0, smoke=60, paper=0),
        held_out_size=Setting(500, "Its held-out rows; 0 for all.", minimum=0, smoke=20, paper=0),
        clients=Setting(
            3, "Clients of a random scenario, or of your own folder.", minimum=1, maximum=1000
        ),
        count=Setting(5, "Tasks of a client in a random scenario.", minimum=1, maximum=1000),
        sources=Setting(2, "Digits or data sets in each task of a random scenario.", minimum=1),
        first=Setting(0, "Stop after so many tasks; 0 for all.", minimum=0, smoke=2),
    ),
    **scoped(
        "evaluation",
        split=SPLIT,
        features=FEATURES,
        samples=Setting(100, "Samples of each client's each task.", minimum=6, smoke=8, paper=500),
    ),
}

_TRAINING = declare(
    "training",
    rounds=(2, 5, 20),
    local_steps=0,
    local_epochs=1,
    batch_size=(30, 100, 100),
    learning_rate=(1e-2, 1e-2, 1e-3),
    optimizer="adam",
)

_MADE = scoped(
    "model",
    hidden_size=Setting(
        400,
        "Units in a hidden layer.",
        minimum=1,
        smoke=32,
        datasets={"binary": 110, "non_miid": 500, "digits": 64},
    ),
    hidden_layers=Setting(1, "How many there are.", minimum=1, maximum=1000),
    direct=Setting(True, "Also connect inputs straight to outputs."),
    connectivity_weights=Setting(
        False, "Biases that depend on the mask.", datasets={"binary": True, "non_miid": True}
    ),
    natural_order=Setting(True, "The first order is that of the pixels, not a random one."),
    orders=Setting(
        1,
        "Orders of the inputs, used in turn; 0 for fresh draws.",
        minimum=0,
        maximum=100_000,
        datasets={"binary": 0},
    ),
    connectivities=Setting(
        1,
        "The same for the hidden units' degrees.",
        minimum=0,
        maximum=100_000,
        datasets={"binary": 2},
    ),
)


def _decomposed(changes: bool) -> dict[str, Setting]:
    return {
        **scoped(
            "masking",
            synchronised=Setting(changes, "All clients have the same masks."),
            penalties=Setting(changes, "Only live entries are penalised."),
            adaptives=Setting(changes, "Only live entries enter the knowledge base."),
            base=Setting(changes, "Only live entries of the base travel."),
        ),
        **scoped(
            "penalty",
            l1=Setting(1e-4, "On adaptives; also the size below which none is sent.", minimum=0),
            drift=Setting(100.0, "On the movement of old tasks' weights.", minimum=0),
            gate_l1=Setting(0.0, "On the gates' logits.", minimum=0),
            weight_decay=Setting(0.0, "On the current task's parts.", minimum=0),
        ),
        **scoped(
            "training",
            sparsity=Setting(
                0.2, "The share of the base's columns held back.", minimum=0, maximum=1
            ),
            by_magnitude=Setting(False, "Rank columns by |m|, as the authors do, and not by σ(m)."),
            on_plateau=Setting(False, "Lower the rate when a client's validation loss stalls."),
        ),
    }


def _strength(default: float, symbol: str) -> dict[str, Setting]:
    return scoped("penalty", strength=Setting(default, f"The penalty's {symbol}.", minimum=0))


def _made(
    name: str, summary: str, strategy: str, extra: Mapping[str, Setting], pooled: Any = ""
) -> Generator:
    settings = {**_MADE, **_TRAINING, **extra}
    return Generator(name, summary, strategy, "made", settings, bool(pooled), pooled)


_GENERATORS = (
    _made(
        "task_mixture",
        "Ours: confedmade, served as a mixture of its tasks' models, so it needs no task index.",
        "task_mixture",
        _decomposed(True) | STAGES,
    ),
    _made("finetune", "Each client trains one MADE on task after task, alone.", "local", {}),
    _made("fedavg", "The same, averaged over the clients each round.", "fedavg", STAGES),
    _made(
        "confedmade",
        "FedWeIT with shared masks, which also thin its messages.",
        "fedweit",
        _decomposed(True) | STAGES,
    ),
    _made(
        "fedweit_made",
        "A shared base, and parts of its own for each task.",
        "fedweit",
        _decomposed(False) | STAGES,
    ),
    _made(
        "fedprox",
        "fedavg, pulled towards the server's weights.",
        "fedprox",
        _strength(0.01, "μ") | STAGES,
    ),
    _made(
        "fedcurv",
        "fedavg, pulled towards other clients' important weights.",
        "fedcurv",
        _strength(0.3, "λ") | STAGES,
    ),
    _made(
        "ewc", "finetune, pulled towards old tasks' important weights.", "ewc", _strength(0.3, "λ")
    ),
    _made("replay", "Each client trains alone on all its tasks so far.", "local", {}, "past_tasks"),
    _made("offline", "One MADE on all tasks of all clients, pooled.", "local", {}, "clients"),
    _made("federated_offline", "FedAvg over clients that pool their tasks.", "fedavg", {}, "tasks"),
)

_VIEW = (
    Metric("average_nll", "lower", "Nats an example after the last task, over all tasks."),
    Metric("base_nll", "lower", "The same on the first task."),
    Metric("new_nll", "lower", "On each task, just after training on it."),
    Metric("forgetting", "lower", "How far old tasks ended above their best NLL."),
)
LIKELIHOOD = (
    *_VIEW,
    *(Metric(f"latest_{m.name}", "lower", f"{m.name} without the task index.") for m in _VIEW),
    Metric("uses_task_index", None, "1 if being told the task changes the scores, else 0."),
)
SIZES = (
    Metric("capacity", "lower", "A client's stored entries, as a share of the dense matrices'."),
    Metric("knowledge_base_capacity", "lower", "The same for its knowledge base."),
    Metric("base_up_share", "lower", "A client's bytes up a round, as a share of those matrices'."),
    Metric("base_down_share", "lower", "The same down."),
    Metric("knowledge_base_share", "lower", "The same for the knowledge base, both ways."),
)


class ConfedmadeSpec(BenchmarkSpec):
    name = "confedmade"
    version = 2
    training_version = 1
    summary = "Can clients learn the densities of task after task, together, without forgetting?"
    kind = "tasks"
    datasets = {
        "mnist": "A task is a digit of binarised MNIST: found in the data folder, or downloaded.",
        "binary": "A task is one of the 0/1 tables adult, connect4, tretail and rcv1.",
        "non_miid": "A task is MNIST or half of EMNIST's letters, which you supply.",
        "digits": "A task is one of scikit-learn's 8×8 digits; needs no download.",
        **{
            name: f"One client with one task, the 0/1 table {name}, in its published splits."
            for name in ("adult", "mushrooms", "dna")
        },
    }
    offline_dataset = "digits"
    user_data = "a folder with a sub-folder of 0/1 files for each task, or a run's tasks.npz"
    refused_datasets = {
        "non_iid_50": "it is FedWeIT's supervised benchmark of colour images, and no density task"
    }
    settings = _SETTINGS | NOISE
    side_settings = ("evaluation.features", "evaluation.samples")
    generators = _GENERATORS
    default_generators = ("task_mixture", "finetune", "fedavg", "confedmade", "fedweit_made")
    metrics = (
        *LIKELIHOOD,
        *SIZES,
        Metric("bytes_base", "lower", "All traffic but the knowledge base's, both ways."),
        Metric("bytes_knowledge_base", "lower", "The knowledge base's traffic, both ways."),
        *SAMPLE_QUALITY,
        *WORST_CLIENT,
        *COPYING,
        LEAST_EPSILON,
        EXAMPLES_SEEN,
    )
    columns = (
        MetricColumn("latest_average_nll", "NLL", ".1f"),
        MetricColumn("latest_forgetting", "forgetting", ".1f"),
        MetricColumn("uses_task_index", "task index", YES_OR_NO),
        MetricColumn("average_nll", "told NLL", ".1f"),
        MetricColumn("forgetting", "told forgetting", ".1f"),
        MEMORISATION_COLUMN,
    )
    curve = "nll"
    model_settings = (
        _TRAINING
        | declare("training", learning_rate=1e-3, rate_decay=0.0)  # MADE's rate suits few others.
        | for_user_model(*AVERAGING, "local")
    )
    sampling_rules = ("model",)
    weighted_mean = False
