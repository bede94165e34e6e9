"""Protocols whose clients all use one model, as simulations are often written."""

import threading
import time

import numpy as np
import tensorflow as tf

import fedgenbench as fgb


class SharedLayer(fgb.Protocol):
    """Each client moves one layer's bias halfway to its mean image. The kernel is never sent."""

    rounds = 2

    def __init__(self, spec):
        super().__init__(spec)
        self.parts = {"layers": [tf.keras.layers.Dense(np.prod(spec.shape))]}
        self.parts["layers"][0].build((None, 2))

    def bias(self):
        return self.parts["layers"][0].bias

    def initial_state(self, federation):
        return np.zeros(np.prod(self.spec.shape), np.float32)

    def round(self, state, federation):
        def step(client, start):
            self.bias().assign(start)
            time.sleep(0.02)  # Lets any other client in.
            self.bias().assign_add((client.examples.images.mean(axis=0).ravel() - start) / 2)
            return self.bias()

        return federation.sum(step, state) / np.float32(len(federation))

    def sample(self, published, client, labels):
        self.bias().assign(published)
        noise = client.rng.normal(0, 0.01, (len(labels), *self.spec.shape))
        return np.clip(self.bias().numpy().reshape(self.spec.shape) + noise, 0, 1)

    def model(self, published, client):
        self.bias().assign(published)
        return self.parts["layers"][0]


BIAS = tf.Variable(tf.zeros(64))


class AtModuleLevel(SharedLayer):
    def __init__(self, spec):
        self.spec = spec

    def bias(self):
        return BIAS

    def model(self, published, client):
        return None


class Declared(AtModuleLevel):
    parallel = False


class Unseeded(Declared):
    parallel = None

    def round(self, state, federation):
        return state + np.random.default_rng().random(state.shape, np.float32) / 9


class Aliasing(fgb.Protocol):
    """Hands out its one buffer itself, as `.numpy()` does with a PyTorch parameter."""

    parallel = False

    def initial_state(self, federation):
        self.buffer = np.ones(1)
        return self.buffer

    def round(self, state, federation):
        def step(client, start):
            self.buffer[:] = start + client.index
            client.state["kept"] = self.buffer
            return self.buffer

        return state, federation.collect(step, self.buffer)


class Meeting(fgb.Protocol):
    """Its round ends only if two clients run at once."""

    def round(self, state, federation):
        barrier = threading.Barrier(2, timeout=20)
        federation.cohort([0, 1]).run(lambda client, _: barrier.wait())
        return state
