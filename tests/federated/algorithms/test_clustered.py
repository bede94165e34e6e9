"""The clustered algorithms, against hand calculations and scikit-learn."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn import decomposition, metrics

from fedgenbench.data.examples import DataSpec, Examples, concatenate
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.fedsgd import FedSgd
from fedgenbench.federated.algorithms.clustered.auto_clustered import AutoClustered
from fedgenbench.federated.algorithms.clustered.ifca import Ifca
from fedgenbench.federated.algorithms.clustered.per_cluster import PerCluster
from fedgenbench.federated.algorithms.clustered.two_level import Clustered
from fedgenbench.federated.algorithms.federated_pca import FederatedPca
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam, Sgd
from fedgenbench.federated.runtime.meter import Traffic
from fedgenbench.models.autoencoder import Autoencoder
from fedgenbench.models.base import Batch
from tests.federated import toys

SIZES, ASSIGNMENT = (2, 9, 4, 5, 3), [0, 1, 0, 1, 1]


def clustered(sync_every):
    inner = FedAvg(toys.trainer(), weighted=True)
    return Clustered(inner, ASSIGNMENT, sync_every=sync_every, sampling_rule="model")


@pytest.mark.slow
def test_two_levels_by_hand_and_their_links_are_counted_apart(runtime):
    data = toys.clients(SIZES)
    states, _ = toys.play(runtime, clustered(sync_every=2), data)
    members, sizes = [[0, 2], [1, 3, 4]], np.array(SIZES)
    models = [toys.flat(states[0]["server"]).astype(float)] * 2

    def trained(start, examples):
        for _ in range(3):
            start = start - 0.1 * toys.gradient(start, examples)
        return start

    for number in (1, 2, 3):
        models = [
            np.average([trained(model, data[u]) for u in users], 0, sizes[users])
            for model, users in zip(models, members, strict=True)
        ]
        server = np.average(models, 0, [6, 17])
        models = [server] * 2 if number == 2 else models  # For round 3 to start from.
    ours = [toys.flat(inner["weights"]) for inner in states[-1]["inner"]]
    np.testing.assert_allclose(ours, models, atol=1e-5)
    np.testing.assert_allclose(toys.flat(states[-1]["server"]), server, atol=1e-5)
    traffic = runtime.meter.take()
    assert traffic["user_cluster"] == Traffic(up=3 * 5 * 20, down=3 * 5 * 16)
    assert traffic["cluster_server"] == Traffic(up=3 * 2 * 20, down=2 * 16)


class Personal(toys.Regression):
    def __init__(self):
        super().__init__()
        self.calls = tf.Variable(0, trainable=False)

    def local_variables(self):
        return [self.bias]


@pytest.mark.slow
def test_local_variables_cross_no_link_and_leave_no_model_at_the_server(runtime):
    trainer = KerasTrainer(keras_factory(Personal, toys.SPEC.shape), Sgd(0.1), ClientWork(3, 9, 1))
    method = Clustered(FedAvg(trainer), ASSIGNMENT, sync_every=2, sampling_rule="model")
    states, _ = toys.play(runtime, method, toys.clients(SIZES))
    assert runtime.meter.take()["cluster_server"] == Traffic(up=3 * 2 * 16, down=2 * 12)
    assert method.server_model(states[-1]) is None


@pytest.mark.slow
def test_the_servers_model_is_a_moving_average_too(runtime):
    inner = FedAvg(toys.trainer(), ema_decay=0.5)
    method = Clustered(inner, ASSIGNMENT, sync_every=0, sampling_rule="model")
    states, _ = toys.play(runtime, method, toys.clients(SIZES))
    expected = np.average([state["server"][0] for state in states[1:]], 0, [1, 2, 4])
    np.testing.assert_allclose(method.server_model(states[-1]).slope, expected, rtol=1e-5)


@pytest.mark.slow
def test_syncing_every_round_is_fedavg(runtime):
    data = toys.clients(SIZES)
    synced = toys.play(runtime, clustered(sync_every=1), data)[0][-1]["server"]
    plain = toys.play(runtime, FedAvg(toys.trainer(), weighted=True), data)[0][-1]["weights"]
    np.testing.assert_allclose(toys.flat(synced), toys.flat(plain), atol=1e-5)


@pytest.mark.slow
def test_the_one_batch_form_is_adam_on_the_pooled_data(runtime):
    data, trainer = toys.clients(SIZES), toys.trainer(Adam(0.1), steps=1)
    federated = toys.play(runtime, FedSgd(trainer, weighted=True), data)[0][-1]["weights"]
    pooled = toys.play(runtime, Local(trainer), [concatenate(data)])[1].states[0]["weights"]
    np.testing.assert_allclose(toys.flat(federated), toys.flat(pooled), atol=1e-5)


def three_kinds():
    """Nine users, whose one bright pixel means the label 1 to some and 0 to others."""
    rng, truth = np.random.default_rng(0), np.arange(9) % 3
    users = []
    for kind in truth:
        images = rng.random((40, *toys.SPEC.shape)) ** np.roll([0.5, 2, 2], kind)[:, None]
        users.append(Examples.from_images(toys.SPEC, images, 9 * images[:, 0, kind, 0]))
    return users, truth


def test_mean_images_reveal_the_clusters_for_a_byte_a_pixel(runtime):
    users, truth = three_kinds()
    method = AutoClustered(FedAvg(toys.trainer()), 3, sync_every=0, sampling_rule="model")
    states, _ = toys.play(runtime, method, users, rounds=0)
    assert metrics.adjusted_rand_score(truth, method.found_clusters(states[0])) == 1
    assert runtime.meter.take() == {"clustering": Traffic(up=9 * (3 + 4))}


@pytest.mark.slow
@pytest.mark.parametrize("warm_up", [0, 2])
def test_ifca_separates_users_instead_of_collapsing(runtime, warm_up):
    users, truth = three_kinds()
    trainer = KerasTrainer(toys.trainer().factory, Sgd(0.5), ClientWork(5, 40, local_steps=20))
    method = Ifca(FedAvg(trainer), 3, warm_up=warm_up, sampling_rule="model")
    states, _ = toys.play(runtime, method, users, rounds=5)
    assert metrics.adjusted_rand_score(truth, method.found_clusters(states[-1])) == 1


def test_federated_pca_equals_pooled_pca(runtime):
    spec = DataSpec((2, 3, 1), 1, binary=False)
    data, method = toys.clients((20, 7, 30), spec), FederatedPca(spec, code_size=2)
    model = method.server_model(toys.play(runtime, method, data, rounds=1)[0][-1])
    images = concatenate(data).images
    flat = images.reshape(57, 6)
    reference = decomposition.PCA(2).fit(flat)
    ours = model.decode(model.encode(Batch(images, None, None, None)), None).reshape(57, 6)
    expected = reference.inverse_transform(reference.transform(flat)).clip(1e-3, 1 - 1e-3)
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    assert model.noise == pytest.approx(reference.noise_variance_ * 56 / 57, rel=1e-3)
    assert runtime.meter.take() == {"training": Traffic(up=3 * 4 * (1 + 6 + 21))}


@pytest.mark.slow
def test_a_clusters_density_is_that_of_its_pooled_codes(runtime):
    data = toys.clients((30, 20, 25))
    factory = keras_factory(
        lambda: Autoencoder(toys.SPEC, hidden_size=8, code_size=4), toys.SPEC.shape
    )
    inner = FedAvg(KerasTrainer(factory, Sgd(0.1), ClientWork(1, 10, local_epochs=1)))
    method = PerCluster(inner, [0, 1, 0], sampling_rule="gaussian")
    states, population = toys.play(runtime, method, data, rounds=1)
    model = method.model(states[-1], population.client(2, 0, "test"))
    codes = model.encode(Batch(concatenate(data[::2]).images, None, None, None)).numpy()
    _, means, covariances = states[-1]["densities"][0]
    assert codes.std() > 0.01
    np.testing.assert_allclose(means[0], codes.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(covariances[0], np.cov(codes.T, bias=True), atol=1e-5)
