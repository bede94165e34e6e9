"""The generator's training budget."""

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics.parts import Scores, measures
from fedgenbench.benchmarks.training.loop import STAGE, Run


@measures(Metric("examples_seen", None, "The generator's training budget, over all clients."))
def score(*, run: Run) -> Scores | str:
    training = (line for line in run.history if line["stage"] == STAGE)
    seen = [line["examples"] for line in training if "examples" in line]
    return {"examples_seen": sum(seen)} if seen else "the protocol logs no `examples`"
