import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedgenbench.data.examples import DataSpec, Examples, concatenate, fingerprint

pixel_arrays = arrays.arrays(np.uint8, arrays.array_shapes(min_dims=4, max_dims=4))


@given(pixel_arrays, st.booleans())
def test_images_survive_packing(pixels, binary):
    pixels = (pixels > 100) * np.uint8(255) if binary else pixels
    examples = Examples.from_images(
        DataSpec(pixels.shape[1:], 1, binary), pixels / 255, np.zeros(len(pixels))
    )
    np.testing.assert_array_equal(examples.pixels, pixels)
    np.testing.assert_allclose(examples[::-1].images, pixels[::-1] / 255, atol=1e-7)
    assert examples[:0].images.shape == (0, *pixels.shape[1:])


def test_binary_and_grey_images_mix_without_loss():
    images = np.float32([[0, 1], [0.2, 0.6]]).reshape(2, 1, 1, 2, 1)
    parts = [
        Examples.from_images(DataSpec((1, 2, 1), 1, i == 0), images[i], np.zeros(1)) for i in (0, 1)
    ]
    np.testing.assert_allclose(concatenate(parts).images, images[:, 0])


def test_the_fingerprint_sees_pixels_labels_and_the_division():
    spec = DataSpec((1, 1, 1), 2, False)
    base = Examples.from_images(spec, np.zeros(3), np.zeros(3))
    others = (
        Examples.from_images(spec, np.ones(3), np.zeros(3)),
        Examples.from_images(spec, np.zeros(3), np.ones(3)),
    )
    versions = [[base], [base[:1], base[1:]], [base[:2], base[2:]], [others[0]], [others[1]]]
    assert len({fingerprint(*parts) for parts in versions}) == 5
