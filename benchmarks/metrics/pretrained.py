"""The pretrained networks that TensorFlow runs, with weights from Hugging Face."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
import tensorflow as tf

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.models import inception, resnet
from fedgenbench.models.frozen import StateDict


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A network, and the file of its weights. Raise `version` if its features change."""

    repository: str
    revision: str
    sha256: str
    features: Callable[[StateDict, tf.Tensor], tf.Tensor]
    batch_size: int
    version: int


NETWORKS = {
    "resnet18": Pretrained(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        resnet.features,
        batch_size=32,
        version=1,
    ),
    "inception": Pretrained(
        "timm/inception_v3.tv_in1k",
        "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
        "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
        inception.features,
        batch_size=8,
        version=1,
    ),
}


def unreachable(repository: str, error: Exception) -> InputError:
    return InputError(
        f"Scoring needs {repository}, which cannot be loaded "
        f"({' '.join(str(error).split())[:200]}). Download it on a machine that reaches Hugging "
        "Face, and set HF_HOME to a copy of that cache. The smoke preset needs no download, nor "
        "does --set features=random outside federated_images."
    )


@functools.cache
def fetch(network: Pretrained) -> Path:
    """Downloads the weights the first time. With a revision, a cached file needs no connection."""
    import huggingface_hub

    try:
        found = huggingface_hub.hf_hub_download(
            network.repository, "model.safetensors", revision=network.revision
        )
    except Exception as error:  # Those of its HTTP library come through, whichever that is.
        raise unreachable(network.repository, error) from None
    if files.digest(path := Path(found)) != network.sha256:
        raise InputError(
            f"The weights of {network.repository} are damaged. Delete {path.parents[2]}, and they "
            "will be downloaded again."
        )
    return path


@functools.lru_cache(2)
def extractor(network: Pretrained, shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """Gives the features of a batch of images in [0, 1]. Any thread may call it."""
    weights = safetensors.numpy.load_file(fetch(network))
    function = tf.function(lambda images: network.features(weights, images), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec((None, *shape)))
    return lambda images: traced(tf.constant(images)).numpy()
