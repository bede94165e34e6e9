"""Scores reconstructions, found clusters, samples and traffic."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn import metrics

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.metrics import features, memorisation, specs
from fedgenbench.benchmarks.suite.clustered_fashion_mnist.spec import CLUSTERING, RECONSTRUCTION
from fedgenbench.benchmarks.training.hyperparameters import has_latents
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.clusters import DOMINANT_CLASSES
from fedgenbench.data.examples import Examples
from fedgenbench.federated.algorithms.clustered.two_level import CLUSTER_LINK
from fedgenbench.federated.api.abilities import FindsClusters, HasServerModel
from fedgenbench.models.base import Batch, apply_in_batches

_CLIP = 1e-7


def cross_entropy(images: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each image's mean binary cross-entropy per pixel, in nats."""
    predicted = np.clip(predicted, _CLIP, 1 - _CLIP)
    per_pixel = images * np.log(predicted) + (1 - images) * np.log(1 - predicted)
    return -per_pixel.reshape(len(images), -1).mean(axis=1, dtype=np.float64)


def entropy_floor(examples: Examples) -> float:
    """The cross-entropy of grey images with themselves, which no reconstruction can beat."""
    levels = np.arange(256) / 255
    counts = np.bincount(examples.pixels.ravel(), minlength=256)
    return float(np.average(special.entr(levels) + special.entr(1 - levels), weights=counts))


def reconstruct(model: Any, batch: Batch) -> np.ndarray:
    decoded = model.decode(model.encode(batch), batch.labels)
    return np.reshape(decoded, batch.images.shape)


def apply(
    run: Run, function: Callable[[Any, Batch], np.ndarray], model: Any, images: Examples
) -> np.ndarray:
    unlabelled, rng = run.data.unlabelled(images), run.rng("reconstruction")
    return apply_in_batches(lambda batch: function(model, batch), unlabelled, rng)


def bce(
    run: Run,
    trained: TrainedGenerator,
    per_user: Sequence[Examples],
    model_of: Callable[[int], Any] | None = None,
) -> np.ndarray:
    """Each cluster's mean cross-entropy, every user reconstructing its own of `per_user`."""

    def of_batch(model: Any, batch: Batch) -> np.ndarray:
        return cross_entropy(np.asarray(batch.images), reconstruct(model, batch))

    def summed(user: int) -> float:
        if not len(per_user[user]):
            return 0.0
        return apply(run, of_batch, (model_of or trained.model)(user), per_user[user]).sum()

    totals, clusters = trained.map_users(summed, range(len(per_user))), run.data.clusters
    return np.bincount(clusters, totals) / np.bincount(clusters, list(map(len, per_user)))


def score_reconstructions(run: Run, trained: TrainedGenerator) -> None:
    data = run.data
    if not trained.query_model(has_latents):
        reason = "the generator has no `encode` and `decode` methods"
        run.omit([*specs.names(RECONSTRUCTION), "server_bce"], reason)
        return

    # A cluster's users share out a common set, so each image is scored once by that cluster.
    users, everything = run.settings["clients.users"], data.images.test

    def shared_out(per_cluster: Sequence[Examples]) -> list[Examples]:
        return [images[user::users] for images in per_cluster for user in range(users)]

    dominant = DOMINANT_CLASSES[: len(data.cluster_names)]
    in_cluster = bce(run, trained, data.held_out)
    scores = {
        "bce": in_cluster,
        "excess_bce": in_cluster - list(map(entropy_floor, data.by_cluster(data.held_out))),
        "dominant_class_bce": bce(
            run, trained, shared_out([everything[everything.labels == c] for c in dominant])
        ),
        "all_classes_bce": bce(run, trained, shared_out([everything] * len(dominant))),
    }
    for name, values in scores.items():
        parts = zip(data.cluster_names, values, strict=True)
        run.record(**{name: values.mean()}, **{f"{name}/{part}": value for part, value in parts})

    latent = trained.query_model(
        lambda model: apply(run, lambda m, batch: m.encode(batch), model, everything[:1])
    )
    run.record(compression_ratio=everything[:1].pixels.size / latent.size)

    protocol, state = trained.protocol, trained.state
    if isinstance(protocol, HasServerModel) and protocol.server_model(state) is not None:
        by_cluster = bce(run, trained, data.held_out, lambda _: protocol.server_model(state))
        run.record(server_bce=by_cluster.mean())
    else:
        run.omit(["server_bce"], "this method keeps no single, whole model at a server")


def found_clusters(trained: TrainedGenerator) -> np.ndarray | None:
    protocol = trained.protocol
    return protocol.found_clusters(trained.state) if isinstance(protocol, FindsClusters) else None


def clustering_scores(truth: np.ndarray, assignment: np.ndarray) -> dict[str, float]:
    table = metrics.cluster.contingency_matrix(truth, assignment)
    matched = table[optimize.linear_sum_assignment(table, maximize=True)].sum()
    return {
        "adjusted_rand_index": metrics.adjusted_rand_score(truth, assignment),
        "cluster_accuracy": matched / len(truth),
    }


def score_clusters(run: Run, trained: TrainedGenerator) -> None:
    if (assignment := found_clusters(trained)) is None:
        run.omit(specs.names(CLUSTERING), "this method does not look for clusters")
    else:
        run.record(**clustering_scores(run.data.clusters, assignment))


def score_samples(run: Run, samples: list[Examples]) -> None:
    """Compares the users' samples with equally many of their held-out images."""
    data = run.data
    features.FeatureNetwork(run, run.job.dataset).score_parts(data.held_out, samples, data.train)
    training = data.by_cluster(data.train)
    if run.settings.get("training.whole_set"):
        training = [
            data.images.train[np.isin(data.images.train.labels, part.labels)] for part in training
        ]
    sets = data.by_cluster(samples), training, data.by_cluster(data.held_out)
    run.record(**memorisation.compare(run.runtime.pool, *sets))


def score_traffic(run: Run) -> None:
    phases = results.communication(run.history)["by_phase"]
    totals = {phase: spent["bytes_up"] + spent["bytes_down"] for phase, spent in phases.items()}
    run.record(
        bytes_cluster_server=totals.pop(CLUSTER_LINK, 0), bytes_user_cluster=sum(totals.values())
    )
