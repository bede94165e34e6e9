import numpy as np
import tensorflow as tf

from fedgenbench.models.ctgan import Ctgan


def test_clipped_gradients_equal_those_of_single_examples():
    gan, rng = Ctgan([3, 2, 4]), np.random.default_rng(0)
    weights = [tf.Variable(2 * array) for array in gan.first_weights(rng)[1]]
    rows = rng.integers([3, 2, 4], size=(6, 3))
    inputs = gan.real_inputs(rows, rng) * np.float32([0.01, 0.1, 1, 1, 3, 3])[:, None]
    np.testing.assert_array_equal(gan.codes(inputs), rows)
    each = []
    for example in inputs:
        with tf.GradientTape() as tape:
            hidden = tf.nn.leaky_relu(example[None] @ weights[0] + weights[1])
            logit = tf.nn.leaky_relu(hidden @ weights[2] + weights[3]) @ weights[4] + weights[5]
            loss = tf.nn.softplus(-logit)
        each.append(np.concatenate([np.ravel(part) for part in tape.gradient(loss, weights)]))
    norms = np.linalg.norm(each, axis=1, keepdims=True)
    assert norms.min() < 1 < norms.max()
    ours = gan.clipped_gradients(list(map(tf.constant, weights)), inputs, tf.ones(()))
    np.testing.assert_allclose(ours, (each / norms.clip(1)).sum(axis=0), atol=1e-5)
