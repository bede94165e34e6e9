"""The settings of `confedmade`."""

from fedgenbench.benchmarks.core.settings import Setting, scoped
from fedgenbench.benchmarks.metrics.features import FEATURES
from fedgenbench.benchmarks.training.hyperparameters import (
    SPLIT,
)
from fedgenbench.data.task_orders import SCENARIOS

SETTINGS = {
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
