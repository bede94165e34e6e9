"""How well a classifier learns from synthetic images alone."""

from fedgenbench.benchmarks.metrics import features
from fedgenbench.benchmarks.running import Run
from fedgenbench.data.examples import Examples
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.optimizers import Adam
from fedgenbench.federated.client.trainer import Trainer


def score(
    run: Run, synthetic: Examples, real: Examples, held_out: Examples, architecture: str
) -> None:
    """Trains a fresh classifier on each of the two sets, side by side."""
    network = features.classifier(run.data.spec, architecture)
    steps = run.settings["evaluation.classifier_steps"]
    rounds = -(-steps // 250)  # Short ones, since a round's images are all in memory at once.
    method = Local(Trainer(network, Adam(2e-3), ClientWork(rounds, 32, -(-steps // rounds))))
    population = run.population("fresh classifiers", [synthetic, real])
    method.initial_state(Federation(population, 0))
    for number in range(1, rounds + 1):
        method.round({}, Federation(population, number))
    on_synthetic, on_real = (
        features.accuracy(run.runtime.pool, network, weights, held_out)
        for weights in population.map_clients("weights", lambda client: client.state["weights"])
    )
    run.record(train_on_synthetic_accuracy=on_synthetic, train_on_real_accuracy=on_real)
