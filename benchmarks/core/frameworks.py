"""Loads the heavy frameworks, once something needs them."""

import importlib.util

from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime import startup


def require_tensorflow() -> None:
    """Call it before importing a module that imports TensorFlow, which then starts quietly."""
    if not startup.tff_is_installed():
        raise InputError(f"TensorFlow Federated is not installed. Run: {startup.TFF_INSTALL_LINE}")
    startup.load_tensorflow()


TORCH_CURE = "PyTorch is optional, and is not installed. Run: pip install torch"


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError(TORCH_CURE)


def require_transformers(user: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise InputError(f"{user} needs the PyTorch extra. Run: pip install torch transformers")
