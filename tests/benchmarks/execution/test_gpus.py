"""Who gets the GPUs. Two names of the CPU stand in for them."""

import os
from pathlib import Path

import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks.execution import child, execute, gpus
from fedgenbench.federated.runtime import context
from fedgenbench.federated.runtime.torch_devices import TorchDevices
from tests.optional import import_torch

torch = import_torch()
VAE = f"{Path(__file__).parents[3]}/examples/torch_vae.py:TorchVae"


def test_a_missing_gpu_is_refused_in_the_name_of_the_models_framework(tmp_path):
    with pytest.raises(fgb.InputError, match=r"names \[97\], but PyTorch sees .* CUDA build"):
        fgb.run("custom_images", VAE, gpus=[97], output_dir=tmp_path)


@pytest.mark.slow
def test_pytorch_gets_the_gpus_and_the_result_names_those_that_it_used(tmp_path, monkeypatch):
    asked, hidden = [], []

    def stand_ins(names, used):
        asked.append(list(names))
        return TorchDevices([name.replace("cuda", "cpu") for name in names], used)

    monkeypatch.setattr(gpus, "visible", lambda to_torch: [0, 1, 2] * to_torch)
    monkeypatch.setattr(context, "TorchDevices", stand_ins)
    monkeypatch.setattr(execute, "hide_gpus", lambda: hidden.append(True))
    options = {"preset": "smoke", "output_dir": tmp_path, "settings": {"precision": "bfloat16"}}
    ours, means = fgb.run("custom_images", [VAE, "class_means"], gpus=[0, 2], **options)
    assert asked[0] == ["cuda:0", "cuda:2"] and len(hidden) == 2 and ours.error is None
    assert (ours.provenance["device"], means.provenance["device"]) == ("cpu:0, cpu:2", "CPU:0")
    assert ours.settings["training.precision"] == "bfloat16" and ours.frozen_parameters == 0


def test_a_child_is_replaced_when_the_gpus_change_hands():
    child.replace_if_outdated(False)
    first = child.call(os.getpid)
    child.replace_if_outdated(False)
    assert child.call(os.getpid) == first
    child.replace_if_outdated(True)
    assert child.call(os.getpid) != first
    child.replace_if_outdated(False)
