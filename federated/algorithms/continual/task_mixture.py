"""CONFEDMADE without the task index: a client serves the even mixture of its tasks' models."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from fedgenbench.federated.algorithms.continual import fedweit_client
from fedgenbench.federated.algorithms.continual.fedweit import FedWeit
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.client.model_factory import ModelFactory, Weights
from fedgenbench.models.base import Batch


class Mixture:
    """The even mixture of one model under several sets of weights.

    Its likelihood is at least 1/k of the best component's, so not knowing which of k tasks an
    example is from costs at most ln k nats.
    """

    def __init__(self, factory: ModelFactory, components: Sequence[Weights]) -> None:
        self.components = components
        self._factory = factory

    def _model(self, index: int) -> Any:
        return self._factory.with_weights(self.components[index]).model

    def log_likelihood(self, batch: Batch, draws: int) -> np.ndarray:
        each = [self._model(i).log_likelihood(batch, draws) for i in range(len(self.components))]
        return special.logsumexp(each, axis=0) - math.log(len(each))

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> np.ndarray:
        *seeds, choosing = tf.random.split(seed, len(self.components) + 1)
        chosen = tf.random.stateless_uniform([len(labels)], choosing, 0, len(seeds), tf.int32)
        images = np.zeros((len(labels), *self._factory.shape), np.float32)
        for index in np.unique(chosen):
            its = chosen.numpy() == index
            images[its] = self._model(index).sample(labels[its], seeds[index])
        return images

    def live_entries(self) -> list[np.ndarray]:
        return self._model(0).live_entries()


class TaskMixture(FedWeit):
    """Trains and sends exactly what `FedWeit` does."""

    def model(self, published: Tree, client: Client) -> Mixture:
        tasks = range(len(client.state["tasks"]))
        weights = [fedweit_client.task_weights(self._layout, client.state, task) for task in tasks]
        return Mixture(self.trainer.factory, weights)
