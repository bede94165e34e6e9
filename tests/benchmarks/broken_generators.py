"""Plug-ins with one fault each."""

import sys

import numpy as np
import tensorflow as tf

import fedgenbench as fgb
from tests.benchmarks.plugin_generators import MeanImage, PixelCoins


class VectorLoss(PixelCoins):
    def loss(self, batch):
        return -self.log_likelihood(batch, 1)


class NanLoss(PixelCoins):
    def loss(self, batch):
        return tf.math.log(-super().loss(batch))


class NoGradient(PixelCoins):
    def loss(self, batch):
        return tf.stop_gradient(super().loss(batch))


class FixedBatch(PixelCoins):
    def loss(self, batch):
        return super().loss(batch._replace(images=tf.reshape(batch.images, [32, 8, 8, 1])))


class HiddenVariable(PixelCoins):
    def __init__(self, spec, start):
        super().__init__(spec, start)
        hidden = tf.Variable(1.0)
        self.scale = lambda: hidden


class SamplesLogits(PixelCoins):
    def sample(self, labels, seed):
        return self.logits + super().sample(labels, seed)


class SamplesFlat(PixelCoins):
    def sample(self, labels, seed):
        return tf.reshape(super().sample(labels, seed), [len(labels), -1])


class SamplesNan(PixelCoins):
    def sample(self, labels, seed):
        return super().sample(labels, seed) * np.nan


class MeanLikelihood(PixelCoins):
    def elbo(self, batch):
        return -self.loss(batch)


class IgnoresSeed(PixelCoins):
    def sample(self, labels, seed):
        return super().sample(labels, [1, 2])


class UnseededLoss(PixelCoins):
    def loss(self, batch):
        noise = tf.random.uniform(tf.shape(batch.images))
        return super().loss(batch._replace(images=batch.images * noise))


class CountsInPython(PixelCoins):
    steps = 0

    def loss(self, batch):
        self.steps += 1
        return super().loss(batch) * (1 + self.steps / 10)


class UnseededSampler(MeanImage):
    def sample(self, published, client, labels):
        return np.random.default_rng().random((len(labels), *published.shape)) < published


class Flat(PixelCoins):
    def loss(self, batch):
        return 0 * super().loss(batch)


class WrongSign(PixelCoins):
    defaults = {"learning_rate": 0.02}

    def loss(self, batch):
        return -super().loss(batch)


class KeepsInSelf(MeanImage):
    def round(self, state, federation):
        self.seen = getattr(self, "seen", 0) + 1
        return super().round(state, federation) * np.float32(1 - 0.001 * self.seen)


class KeepsAnObject(MeanImage):
    def round(self, state, federation):
        federation.run(lambda client, _: client.state.update(kind=range))
        return super().round(state, federation)


class Exits(MeanImage):
    def round(self, state, federation):
        sys.exit("gave up")


class RandomRows(fgb.Protocol):
    def round(self, state, federation):
        return state

    def sample_rows(self, state, count, rng):
        return rng.integers(self.spec.sizes, size=(count, len(self.spec.sizes)))


class NoSuchCode(RandomRows):
    def sample_rows(self, state, count, rng):
        return super().sample_rows(state, count, rng) + 1


class ForgetsSetting(PixelCoins):
    settings = {"start": -3.0, "width": 8}


class WrongDefault(PixelCoins):
    defaults = {"training.learning_rat": 0.1}


class WrongKind(PixelCoins):
    takes = ("pictures",)


class NoSampler(fgb.Protocol):
    pass
