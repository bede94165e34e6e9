import numpy as np
import pytest
import tensorflow as tf

from models.classifiers import _FoldedConv2D


@pytest.mark.parametrize(("stride", "channels"), [(4, 1), (2, 3)])
def test_the_folded_convolution_equals_the_plain_one(stride, channels):
    images = np.random.default_rng(0).random((3, 16, 24, channels), np.float32)
    layer = _FoldedConv2D(5, 2 * stride, stride, "same")
    folded = layer(images)
    plain = tf.nn.conv2d(images, layer.kernel, stride, "SAME")
    np.testing.assert_allclose(folded, plain, atol=1e-5)
