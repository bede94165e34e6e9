import numpy as np
import pytest
import tensorflow as tf

from fedgenbench.data import labelled_images
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.server_generator import ServerGenerator
from fedgenbench.federated.algorithms.images.class_means import ClassMeans
from fedgenbench.federated.algorithms.images.ensemble import Ensemble
from fedgenbench.federated.algorithms.images.gmm import FederatedGmm
from fedgenbench.federated.algorithms.images.mixture_diffusion import MixtureDiffusion
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam, Sgd
from fedgenbench.models.base import Model
from fedgenbench.models.corrected_mixture import CorrectedMixture
from tests.federated import toys

DIGITS = labelled_images.load("digits", None).train
BY_LABEL = [DIGITS[DIGITS.labels % 3 == part] for part in range(3)] + [DIGITS[:0]]


def drawn(protocol, played, labels):
    states, population = played
    return protocol.sample(protocol.publish(states[-1]), population.client(0, 0, 0), labels)


def gmm(**changes):
    options = {"code_size": 20, "components": 20, "margin": 0, "texture": 1, "rounds": 4}
    return FederatedGmm(DIGITS.spec, **options | changes, participation=1)


def test_the_mixture_does_not_depend_on_the_partition(runtime):
    pooled, skewed = (toys.play(runtime, gmm(), parts, 4) for parts in ([DIGITS], BY_LABEL))
    assert {len(mixture[0]) for mixture in skewed[0][-1]["mixtures"]} == {2}
    one, other = (drawn(gmm(), played, np.arange(200) % 10) for played in (pooled, skewed))
    assert np.median(np.abs(one - other).max(axis=(1, 2, 3))) < 0.02


@pytest.mark.parametrize("rounds", [1, 3])
def test_one_component_has_the_mean_and_covariance_of_its_class(runtime, rounds):
    protocol = gmm(components=1, code_size=64, rounds=rounds)
    state = toys.play(runtime, protocol, BY_LABEL, rounds)[0][-1]
    (mean, axes), (_, (code,), (covariance,), _) = state["basis"], state["mixtures"][3]
    real = DIGITS[DIGITS.labels == 3].images.reshape(-1, 64)
    pictures = protocol._frequencies.images(np.vstack([mean + axes @ code, axes.T])).reshape(65, 64)
    assert np.allclose(pictures[0], real.mean(0), atol=2e-3)
    assert np.allclose(
        pictures[1:].T @ covariance @ pictures[1:], np.cov(real.T, ddof=0), atol=1e-3
    )


def test_mixture_diffusion_fits_the_pooled_mixture_and_sends_it_once(runtime):
    options = {"width": 2, "steps": 2, "margin": 0, "guidance": 1}
    factory = keras_factory(
        lambda: CorrectedMixture(DIGITS.spec, code_size=64, components=1, **options),
        DIGITS.spec.shape,
    )
    trainer = KerasTrainer(factory, Adam(0.01), ClientWork(6, 4, 1))
    protocol = MixtureDiffusion(trainer, DIGITS.spec, 0, participation=0.5, ema_decay=0.5)
    (_, state), population = toys.play(runtime, protocol, BY_LABEL, 1)
    runtime.meter.take()
    for number in range(2, 7):
        state = protocol.round(state, Federation(population, number))

    model = protocol.model(protocol.publish(state), population.client(0, 0, 0))
    real = 2 * DIGITS[DIGITS.labels == 3].images.reshape(-1, 64) - 1
    covariance = np.cov(real.T, ddof=0) + 0.5**2 * np.eye(64)
    noise = model.mixture.noise(tf.zeros((1, 8, 8, 1)), tf.constant([0.5]), [3]).numpy().ravel()
    assert np.allclose(noise, 0.5 * np.linalg.solve(covariance, -real.mean(0)), atol=0.02)
    assert np.any(model.network.exit.kernel)

    sent, network = runtime.meter.take(), 4 * sum(v.numpy().size for v in model.trainable_variables)
    mixture = sum(array.nbytes for array in state["mixture"])
    assert (sent["mixture"].up, sent["mixture"].down) == (0, 2 * mixture)  # Two clients were new.
    (averaging,) = (sent[phase] for phase in sent.keys() - {"mixture", "scoring"})
    assert (averaging.up, averaging.down) == (5 * 2 * (network + 4), 5 * 2 * network)


def test_class_means_are_those_of_the_pooled_images(runtime):
    protocol = ClassMeans(DIGITS.spec)
    images = drawn(protocol, toys.play(runtime, protocol, BY_LABEL, 1), np.array([7]))
    assert np.allclose(images[0], DIGITS[DIGITS.labels == 7].images.mean(0), atol=1e-6)


class Game(Model):
    """The critic moves towards its client's mean less the generator, which follows the critic."""

    def __init__(self):
        super().__init__()
        self.critic, self.generator = tf.Variable(0.0), tf.Variable([0.0] * 100)

    def variable_groups(self):
        return {"critic": [self.critic], "generator": [self.generator]}

    def loss(self, batch):
        gap = tf.reduce_mean(batch.images) - self.generator[0]
        return {
            "critic": (self.critic - gap) ** 2 / 2,
            "generator": -self.critic * self.generator[0],
        }


def trainer_of(model, rate=0.1, steps=2):
    return KerasTrainer(keras_factory(model, toys.SPEC.shape), Sgd(rate), ClientWork(3, 9, steps))


def test_clients_train_the_critic_and_the_server_the_generator(runtime):
    clients = toys.clients()
    states, _ = toys.play(runtime, ServerGenerator(trainer_of(Game), 2, server_steps=3), clients)
    critic = generator = 0.0
    mean = np.mean([part.images.mean() for part in clients])
    for state in states[1:]:
        critic += (1 - 0.9**2) * (mean - generator - critic)
        generator += 3 * 0.1 * critic
        assert (state["weights"][0], state["weights"][1][0]) == pytest.approx((critic, generator))
    (sent,) = (bytes_ for phase, bytes_ in runtime.meter.take().items() if phase != "scoring")
    assert (sent.up, sent.down) == (3 * 4 * (1 + 1) * 4, 3 * 4 * 101 * 4)


def test_a_model_without_a_generator_is_refused():
    with pytest.raises(InterfaceError, match="a group `generator`"):
        ServerGenerator(toys.trainer(), 2, 1)


class Brightness(Model):
    def __init__(self):
        super().__init__()
        self.level, self.kept = tf.Variable(0.0), tf.Variable(0.0)

    def local_variables(self):
        return [self.kept]

    def loss(self, batch):
        return (self.level - tf.reduce_mean(batch.images)) ** 2 / 2 + self.kept**2

    def sample(self, labels, seed):
        return tf.fill((len(labels), *toys.SPEC.shape), self.level)


def test_an_ensemble_draws_a_label_from_its_holders_by_their_counts(runtime):
    held = [(0.2, [0] * 6), (0.6, [0] * 2 + [1] * 3)]
    clients = [
        toys.Examples.from_images(toys.SPEC, np.full((len(labels), 3), level), np.array(labels))
        for level, labels in held
    ]
    protocol = Ensemble(trainer_of(Brightness, rate=1), 2, 1.0)
    played = toys.play(runtime, protocol, clients)
    zeros, ones = drawn(protocol, played, np.arange(4000) // 2000).reshape(2, -1)
    assert np.allclose(ones, 0.6) and np.isclose(zeros, 0.2).mean() == pytest.approx(0.75, abs=0.04)
    (sent,) = (bytes_ for phase, bytes_ in runtime.meter.take().items() if phase != "scoring")
    assert (sent.up, sent.down) == (2 * (1 + 2) * 4, 0)


def test_an_ensembles_sampler_cannot_use_what_stayed_behind(runtime):
    class Personal(Brightness):
        def sample(self, labels, seed):
            return super().sample(labels, seed) + self.kept

    protocol = Ensemble(trainer_of(Personal), 2, 1.0)
    with pytest.raises(InterfaceError, match="never reach the server"):
        drawn(protocol, toys.play(runtime, protocol, toys.clients()), np.zeros(2, int))


@pytest.mark.parametrize(("participation", "kept"), [(0.05, False), (0.1, True)])
def test_clients_that_seldom_join_keep_no_optimiser(runtime, participation, kept):
    protocol = FedAvg(toys.trainer(Adam(0.1)), participation=participation)
    _, population = toys.play(runtime, protocol, toys.clients([4] * 40))
    assert any(np.any(leaf) for leaf in tf.nest.flatten(population.states)) == kept
