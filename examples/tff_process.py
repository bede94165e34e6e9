"""A `tff.learning` process with a `tff.aggregators` stage, run and metered like any other.

fedgenbench run --benchmark=custom_images --generator=examples/tff_process.py:RowByRow
"""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

import fedgenbench as fgb


class RowByRow(fgb.Process):
    """Draws each row of pixels from the row above, its place and the label."""

    settings = {"rounds": fgb.Setting(30, "Rounds of FedAvg.", minimum=1, smoke=4)}

    def __init__(self, spec: fgb.DataSpec, rounds: int) -> None:
        super().__init__(spec)
        self.rounds, self.height, self.row = rounds, spec.shape[0], spec.shape[1] * spec.shape[2]

    def inputs(self, above: np.ndarray, places: np.ndarray, labels: np.ndarray) -> np.ndarray:
        marks = np.eye(self.height)[places], np.eye(self.spec.classes)[labels]
        return np.hstack([above, *marks]).astype(np.float32)

    def build(self) -> tff.learning.templates.LearningProcess:
        def model() -> tff.learning.models.VariableModel:
            sizes = self.row + self.height + self.spec.classes, self.row
            hidden = tf.keras.layers.Dense(64, "relu", input_shape=sizes[:1])
            network = tf.keras.Sequential([hidden, tf.keras.layers.Dense(self.row)])
            loss = tf.keras.losses.BinaryCrossentropy(from_logits=True)
            specs = tuple(tf.TensorSpec([None, size]) for size in sizes)
            return tff.learning.models.from_keras_model(network, loss, specs)

        clipped = tff.aggregators.clipping_factory(10.0, tff.aggregators.MeanFactory())
        adam = tff.learning.optimizers.build_adam(0.01)
        return tff.learning.algorithms.build_weighted_fed_avg(model, adam, model_aggregator=clipped)

    def client_input(self, client: fgb.Client) -> tf.data.Dataset:
        count = 1280 * bool(len(client.examples))
        chosen = client.examples[client.rng.choice(len(client.examples), count)]
        rows = np.pad(chosen.images.reshape(count, self.height, self.row), [(0, 0), (1, 0), (0, 0)])
        places, each = client.rng.integers(self.height, size=count), np.arange(count)
        pairs = self.inputs(rows[each, places], places, chosen.labels), rows[each, places + 1]
        return tf.data.Dataset.from_tensor_slices(pairs).batch(64)

    def publish(self, state: tff.learning.templates.LearningAlgorithmState) -> list[np.ndarray]:
        return list(state.global_model_weights.trainable)

    def sample(self, published: list, client: fgb.Client, labels: np.ndarray) -> np.ndarray:
        first, bias, last, offset = published
        rows = [np.zeros((len(labels), self.row))]
        for place in range(self.height):
            inputs = self.inputs(rows[-1], np.full(len(labels), place), labels)
            chances = tf.sigmoid(np.maximum(inputs @ first + bias, 0) @ last + offset).numpy()
            levels = 1 if self.spec.binary else 8
            rows.append(client.rng.binomial(levels, chances) / levels)
        return np.stack(rows[1:], axis=1).reshape(-1, *self.spec.shape)
