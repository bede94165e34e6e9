"""Loads TensorFlow quietly, configured for one client per thread."""

import contextlib
import functools
import gc
import importlib.util
import logging
import os
import warnings

TFF_INSTALL_LINE = "pip install --no-deps tensorflow-federated==0.87.0"


def tff_is_installed() -> bool:
    return importlib.util.find_spec("tensorflow_federated") is not None


@functools.cache
def load_tensorflow() -> None:
    """Imports TensorFlow. Call it before anything else does, since its pools are sized once."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # TensorFlow leaves oneDNN off on processors without AVX-512, where it helps just as much.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # Google's packages import it. TensorBoard needs it too, which is why it is still installed.
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    usual = gc.get_threshold()
    gc.set_threshold(0)  # Collecting among so many new objects takes a quarter of the time.
    try:
        import tensorflow as tf
    finally:
        gc.set_threshold(*usual)

    tf.get_logger().setLevel(logging.ERROR)
    # This fails if the caller has already used TensorFlow, whose pools then stay as they are.
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(-1)


def give_back_freed_tensors() -> None:
    """oneDNN otherwise keeps its peak for good, which is faster. It decides at its first tensor."""
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
