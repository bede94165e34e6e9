"""PyTorch is optional, but CI must really run it."""

import importlib
import os

import pytest


def import_optional(name):
    return (importlib.import_module if os.environ.get("CI") else pytest.importorskip)(name)


def import_torch():
    return import_optional("torch")
