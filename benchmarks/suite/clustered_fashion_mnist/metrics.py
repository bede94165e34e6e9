"""Scores reconstructions, found clusters, samples and traffic."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn import metrics

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import memorisation, quality
from fedgenbench.benchmarks.metrics.features import Features
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, measures, metrics_of, owners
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


@measures(
    Metric("bce", "lower", "Cross-entropy per pixel on each cluster's own held-out mixture."),
    Metric("excess_bce", "lower", "The same, less the images' cross-entropy with themselves."),
    Metric("dominant_class_bce", "lower", "On all held-out images of the cluster's own class."),
    Metric("all_classes_bce", "lower", "On all held-out images."),
    Metric("code_size", None, "Entries of the code behind those reconstructions."),
    Metric("compression_ratio", None, "Pixels for each entry of a code."),
    Metric("server_bce", "lower", "Of the server's one model, on all clusters' mixtures."),
)
def score_reconstructions(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    data = run.data
    if not trained.query_model(has_latents):
        return "the generator has no `encode` and `decode` methods"

    # A cluster's users share out a common set, so each image is scored once by that cluster.
    users, everything = run.settings["clients.users"], data.images.test

    def shared_out(per_cluster: Sequence[Examples]) -> list[Examples]:
        return [images[user::users] for images in per_cluster for user in range(users)]

    dominant = DOMINANT_CLASSES[: len(data.cluster_names)]
    in_cluster = bce(run, trained, data.held_out)
    by_cluster = {
        "bce": in_cluster,
        "excess_bce": in_cluster - list(map(entropy_floor, data.by_cluster(data.held_out))),
        "dominant_class_bce": bce(
            run, trained, shared_out([everything[everything.labels == c] for c in dominant])
        ),
        "all_classes_bce": bce(run, trained, shared_out([everything] * len(dominant))),
    }
    scores: Scores = {}
    for name, values in by_cluster.items():
        parts = zip(data.cluster_names, values, strict=True)
        scores |= {name: values.mean(), **{f"{name}/{part}": value for part, value in parts}}

    latent = trained.query_model(
        lambda model: apply(run, lambda m, batch: m.encode(batch), model, everything[:1])
    )
    scores |= {
        "code_size": latent.size,
        "compression_ratio": everything[:1].pixels.size / latent.size,
    }

    protocol, state = trained.protocol, trained.state
    if not isinstance(protocol, HasServerModel) or protocol.server_model(state) is None:
        return scores | {"server_bce": "this method keeps no single, whole model at a server"}
    of_server = bce(run, trained, data.held_out, lambda _: protocol.server_model(state))
    return scores | {"server_bce": of_server.mean()}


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


@measures(
    Metric("adjusted_rand_index", "higher", "Agreement of the found clusters with the true ones."),
    Metric("cluster_accuracy", "higher", "Share of users placed right, under the best matching."),
)
def score_clusters(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    if (assignment := found_clusters(trained)) is None:
        return "this method does not look for clusters"
    return clustering_scores(run.data.clusters, assignment)


@measures(
    Metric("cluster_kernel_distance", "lower", "kernel_distance on each cluster's own images."),
    Metric("cluster_frechet_distance", "lower", "The same for frechet_distance."),
)
def score_by_cluster(*, run: Run, parts: Parts, features: Features) -> Scores | str:
    """Compares each cluster's samples with all of its own held-out images."""
    samples = quality.Side(features(joined(parts.samples)), owners(parts.samples))
    held_out = quality.Side(features.of_real(joined(parts.held_out)), owners(parts.held_out))
    clusters = quality.by_group(held_out, samples, run.data.clusters, run)
    if len(clusters) < len(run.data.cluster_names):
        return "a cluster has too few images"
    scores: Scores = {
        f"cluster_{kind}_distance": quality.over_groups(clusters, kind, statistics.fmean)
        for kind in ("kernel", "frechet")
    }
    names = enumerate(run.data.cluster_names)
    return scores | {f"cluster_kernel_distance/{name}": clusters[i]["kernel"] for i, name in names}


@measures(*metrics_of(memorisation.exact_copies))
def score_copies(*, run: Run, parts: Parts) -> Scores | str:
    data = run.data
    samples, training, held_out = map(data.by_cluster, parts)
    if run.settings.get("training.whole_set"):
        training = [
            data.images.train[np.isin(data.images.train.labels, part.labels)] for part in training
        ]
    return memorisation.exact_copies(run=run, parts=Parts(samples, training, held_out))


@measures(
    Metric("bytes_user_cluster", "lower", "Traffic on the users' links, both ways."),
    Metric("bytes_cluster_server", "lower", "Traffic between clusters and server, both ways."),
)
def score_traffic(*, run: Run) -> Scores | str:
    phases = results.communication(run.history)["by_phase"]
    totals = {phase: spent["bytes_up"] + spent["bytes_down"] for phase, spent in phases.items()}
    above = totals.pop(CLUSTER_LINK, 0)
    return {"bytes_cluster_server": above, "bytes_user_cluster": sum(totals.values())}
