"""A model small enough to train by hand."""

import numpy as np
import tensorflow as tf

from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Sgd
from fedgenbench.models.base import Model

SPEC = DataSpec((1, 3, 1), classes=2, binary=False)


class Regression(Model):
    """Least squares from the pixels to the label."""

    def __init__(self, size=3, bias=True):
        super().__init__()
        self.slope = tf.Variable(tf.random.normal([size]))
        self.bias = tf.Variable(0.5) if bias else 0.0

    def loss(self, batch):
        predicted = tf.reduce_sum(batch.images[:, 0, :, 0] * self.slope, 1) + self.bias
        return 0.5 * tf.reduce_mean(tf.square(predicted - tf.cast(batch.labels, tf.float32)))


def gradient(flat_weights, examples):
    inputs = np.hstack([examples.images[:, 0, :, 0], np.ones((len(examples), 1))])
    return inputs.T @ (inputs @ flat_weights - examples.labels) / len(examples)


def clients(sizes=(4, 4, 4, 4), spec=SPEC):
    rng = np.random.default_rng(0)
    return [
        Examples.from_images(spec, rng.random((size, *spec.shape)), rng.integers(2, size=size))
        for size in sizes
    ]


def trainer(optimizer=None, steps=3, batch_size=100):
    """Its batches are a client's whole data, unless `batch_size` is small."""
    work = ClientWork(rounds=3, batch_size=batch_size, local_steps=steps)
    return KerasTrainer(keras_factory(Regression, SPEC.shape), optimizer or Sgd(0.1), work)


def flat(weights):
    return np.concatenate([np.ravel(array) for array in weights])


def play(runtime, protocol, examples, rounds=3):
    """The server's state before the first round and after each, and the population."""
    population = Population(runtime, examples, 0, "test")
    states = [protocol.initial_state(Federation(population, 0))]
    for number in range(1, rounds + 1):
        states.append(protocol.round(states[-1], Federation(population, number)))
    return states, population
