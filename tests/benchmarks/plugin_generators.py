"""Plug-ins for the runner's tests, through both doors, sound and broken."""

import numpy as np
import tensorflow as tf

import fedgenbench as fgb


class PixelCoins(fgb.Model):
    """Independent pixels."""

    settings = {"start": fgb.Setting(-3.0, "The first logit.")}

    def __init__(self, spec, start):
        super().__init__()
        self.logits = tf.Variable(tf.fill(spec.shape, start))

    def log_likelihood(self, batch, draws):
        logits = self.logits + 0 * batch.images
        return -tf.reduce_sum(
            tf.nn.sigmoid_cross_entropy_with_logits(batch.images, logits), [1, 2, 3]
        )

    def loss(self, batch):
        return -tf.reduce_mean(self.log_likelihood(batch, 1))

    def sample(self, labels, seed):
        draws = tf.random.stateless_uniform((len(labels), *self.logits.shape), seed)
        return tf.cast(draws < tf.sigmoid(self.logits), tf.float32)


class MeanImage(fgb.Protocol):
    """A running mean of random images, with state on both sides."""

    rounds = 4

    def initial_state(self, federation):
        return np.zeros(self.spec.shape, np.float32)

    def round(self, state, federation):
        def contribute(client, mean):
            client.state["visits"] = client.state.get("visits", 0) + 1
            image = client.rng.choice(client.examples.images)
            return (image - mean) / np.float32(client.state["visits"])

        return state + federation.sum(contribute, state) / np.float32(len(federation))

    def sample(self, published, client, labels):
        return client.rng.random((len(labels), *published.shape)) < published


class MeanOfTasks(MeanImage):
    takes = ("tasks",)


class TurnsNan(MeanImage):
    def round(self, state, federation):
        return state * np.nan if federation.round == 3 else state


class Raises(MeanImage):
    def round(self, state, federation):
        return {}["forgotten"]


class TooFew(MeanImage):
    def sample(self, published, client, labels):
        return super().sample(published, client, labels[1:])


class TooBright(MeanImage):
    def sample(self, published, client, labels):
        return 255 * super().sample(published, client, labels)


class _Identity:
    def encode(self, batch):
        return tf.reshape(batch.images, [len(batch.labels), -1])

    def decode(self, codes, labels):
        return codes


class EveryImageMethod(MeanImage):
    def model(self, published, client):
        return _Identity()

    def server_model(self, state):
        return _Identity()

    def found_clusters(self, state):
        return np.arange(6) // 2


class OnlyLikelihoods(MeanImage):
    def model(self, published, client):
        return self

    def elbo(self, batch):
        return np.full(len(batch.labels), -5000.0)

    def log_likelihood(self, batch, draws):
        return np.full(len(batch.labels), -4000.0)


class EveryTableMethod(fgb.Protocol):
    """A fair coin, for a table of one column with two codes, and a third for missing values."""

    def round(self, state, federation):
        return state

    def sample_rows(self, state, count, rng):
        return rng.integers(2, size=(count, 1))

    def estimated_rows(self, state):
        return 17

    def table_model(self, state):
        return self

    def log_likelihood(self, rows):
        return np.full(len(rows), np.log(0.5))

    def marginal(self, columns):
        return np.array([0.5, 0.5, 0])
