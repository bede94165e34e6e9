"""On the real weights, which are downloaded the first time."""

import numpy as np
import pytest
from PIL import Image
from sklearn import datasets

import fedgenbench as fgb
from tests.optional import import_optional

torch, transformers = map(import_optional, ("torch", "transformers"))

pytestmark = pytest.mark.slow


def test_the_features_are_those_of_the_published_pipeline():
    from fedgenbench.models import dinov2

    photos = np.array([photo[:400:4, :400:4] for photo in datasets.load_sample_images().images])
    config = transformers.image_processing_base.ImageProcessingMixin.get_image_processor_dict(
        dinov2.NAME
    )[0]
    scaled = np.array([Image.fromarray(p).resize((224, 224), config["resample"]) for p in photos])
    inputs = (scaled * config["rescale_factor"] - config["image_mean"]) / config["image_std"]
    with torch.inference_mode():
        planes = torch.tensor(inputs, dtype=torch.float32).permute(0, 3, 1, 2)
        expected = dinov2.network()(pixel_values=planes).last_hidden_state[:, 0].numpy()

    found = dinov2.extract(photos / np.float32(255))
    assert found.shape == (2, 384)
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected[0] - expected[1])


@pytest.mark.exhaustive
def test_a_run_tells_real_images_from_blurred_ones(tmp_path):
    settings = {"features": "dinov2", "synthetic.count": 8, "code_size": 1}
    options = {"preset": "smoke", "settings": settings, "output_dir": tmp_path}
    (result,) = fgb.run("custom_images", "federated_pca", **options)
    assert result.provenance["feature_network"]["name"] == "facebook/dinov2-small"
    assert result.metrics["frechet_distance"] > result.metrics["real_frechet_distance"] > 0
