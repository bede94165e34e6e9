"""PyTorch is optional, but CI must really run it."""

import importlib
import os

import pytest


def import_torch():
    return (importlib.import_module if os.environ.get("CI") else pytest.importorskip)("torch")
