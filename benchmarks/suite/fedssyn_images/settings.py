"""The settings of `fedssyn_images`."""

from fedgenbench.benchmarks.core.settings import Setting, with_values
from fedgenbench.benchmarks.suite.federated_images.settings import WITH_LABELS
from fedgenbench.benchmarks.suite.fedssyn.settings import EXPERIMENT

_CLASSIFIER = Setting(
    "large", "Two convolutions and a wide dense layer, or four and a narrow one.",
    choices=("large", "dense"),
)  # fmt: skip

SETTINGS = with_values(
    WITH_LABELS | EXPERIMENT | {"downstream.classifier": _CLASSIFIER},
    {
        "clients.concentration": 0.1,
        "synthetic.count": 10_000,
        "downstream.rounds": 50,
        "downstream.batch_size": 32,
        "downstream.learning_rate": 0.05,
    },
    paper={"synthetic.count": 50_000, "downstream.rounds": 100, "downstream.batch_size": 128},
    datasets={"cifar10": {"downstream.target": 0.45}},
)
