"""The settings of the shuffle, and of the classifier that the clients then train."""

from fedgenbench.benchmarks.core.settings import Setting, scope, scoped, with_values
from fedgenbench.benchmarks.training.hyperparameters import SCHEDULE, SHARED

EXPERIMENT = {
    "synthetic.shuffle": Setting(
        True, "Pool, shuffle and deal the samples; if false, each client keeps its own."
    ),
    **with_values(
        scoped("downstream", **scope(SCHEDULE, "training")),
        {"rounds": 30, "local_steps": 20, "batch_size": 16, "learning_rate": 0.1},
        paper={
            "rounds": 100,
            "local_steps": 0,
            "local_epochs": 10,
            "batch_size": 128,
            "learning_rate": 0.05,
        },
        smoke={"rounds": 3, "local_steps": 2},
    ),
    "downstream.participation": SHARED["training.participation"],
    **scoped(
        "downstream",
        algorithm=Setting(
            "fedavg",
            "Trains the classifier.",
            choices=("fedavg", "fedprox", "scaffold", "feddyn", "fedpvr"),
        ),
        proximal_strength=Setting(0.01, "FedProx's λ.", minimum=0),
        alpha=Setting(0.01, "FedDyn's α.", above=0),
        corrected_layers=Setting(1, "How many of the last layers FedPVR corrects.", minimum=0),
        target=Setting(0.8, "The accuracy behind rounds_to_target.", above=0, maximum=1),
    ),
}
