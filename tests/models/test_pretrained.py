"""On the real weights, which are downloaded the first time, against features that timm gave.

With timm installed, `python -m tests.models.test_pretrained` records those again.
"""

from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets

from fedgenbench.benchmarks.metrics import pretrained

RECORDED = Path(__file__).with_name("timm_features.npz")


def photos(kind):
    colour = np.array(datasets.load_sample_images().images)[:, 50:370:10, 150:470:10]
    return (colour if kind == "colour" else colour[:, :28, :28, 1:2]) / np.float32(255)


def by_timm(name, images):
    import timm
    import torch

    network = pretrained.NETWORKS[name]
    model = timm.create_model(f"hf-hub:{network.repository}@{network.revision}", pretrained=True)
    x = torch.tensor(images).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
    for side in (32, 299) if name == "inception" else [64]:
        x = torch.nn.functional.interpolate(x, side, mode="bilinear", align_corners=False)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.inference_mode():
        x = (x - mean) / deviation
        if name == "inception":
            return model.eval().forward_features(x).mean((2, 3)).numpy()
        stages = model.eval().forward_intermediates(x, intermediates_only=True)[1:]
        return torch.cat([stage.mean((2, 3)) for stage in stages], 1).numpy()


CASES = [("inception", "grey"), ("resnet18", "colour")]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_the_features_are_timms(name, kind):
    images = photos(kind)
    found = pretrained.extractor(pretrained.NETWORKS[name], images.shape[1:])(images)
    np.testing.assert_allclose(found, np.load(RECORDED)[name], atol=1e-3, rtol=0)


if __name__ == "__main__":
    np.savez(RECORDED, **{name: by_timm(name, photos(kind)) for name, kind in CASES})
