import numpy as np
import pytest
import tensorflow as tf

from fedgenbench.models.layers import FoldedConv2D, UnfoldedConv2DTranspose


@pytest.mark.parametrize(("stride", "channels"), [(4, 1), (2, 3)])
def test_the_folded_convolution_equals_the_plain_one(stride, channels):
    images = np.random.default_rng(0).random((3, 16, 24, channels), np.float32)
    layer = FoldedConv2D(5, 2 * stride, stride, "same")
    folded = layer(images)
    plain = tf.nn.conv2d(images, layer.kernel, stride, "SAME")
    np.testing.assert_allclose(folded, plain, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_unfolded_transpose_equals_the_plain_one_and_so_do_its_gradients(channels):
    rng = np.random.default_rng(0)
    inputs = tf.constant(rng.random((3, 5, 7, 6), np.float32))
    outer, results = tf.constant(rng.random((3, 10, 14, channels), np.float32)), []
    for kind in UnfoldedConv2DTranspose, tf.keras.layers.Conv2DTranspose:
        first = tf.keras.initializers.RandomNormal(seed=1)
        layer = kind(channels, 4, 2, "same", kernel_initializer=first, bias_initializer="ones")
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            images = layer(inputs)
        results.append([images, *tape.gradient(images, [inputs, *layer.weights], outer)])
    for ours, plain in zip(*results, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-5)
