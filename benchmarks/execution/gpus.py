"""Gives a command's GPUs to PyTorch or to TensorFlow.

Neither hands memory back, and their builds need different versions of CUDA. So they never share.
"""

import dataclasses
from collections.abc import Sequence

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.training.hyperparameters import in_torch
from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime import context
from fedgenbench.federated.runtime.process_group import ProcessGroup


def visible(to_torch: bool) -> list[int]:
    if not to_torch:
        return context.visible_gpus()
    import torch

    return list(range(torch.cuda.device_count() if torch.cuda.is_available() else 0))


def refusal(asked: str, to_torch: bool, seen: str) -> InputError:
    name, cure = ("PyTorch", "its CUDA build") if to_torch else ("TensorFlow", "the gpu extra")
    return InputError(
        f"{asked}, but {name} sees {seen}. Install {cure} and a driver, or ask for no GPU."
    )


def assigned(jobs: Sequence[Job], resources: Resources) -> Resources:
    """They go to PyTorch if any of the jobs has a `TorchModel`. A missing one is refused."""
    to_torch = any(in_torch(job.generator.model) for job in jobs)
    if resources.engine == "ray":  # Its workers check their own.
        return dataclasses.replace(resources, for_torch=to_torch and bool(resources.ray_gpus))
    present = visible(to_torch)
    if missing := sorted(set(resources.gpus or ()) - set(present)):
        seen = f"only {present}" if present else "no GPU"
        raise refusal(f"--gpus names {missing}", to_torch, seen)
    wanted = present if resources.gpus is None else resources.gpus
    return dataclasses.replace(resources, for_torch=to_torch and bool(wanted))


def runtime(
    job: Job, resources: Resources, workers: int | None = None, group: ProcessGroup | None = None
) -> context.Runtime:
    if not resources.for_torch:
        return context.Runtime(workers, resources.gpus, group, brief=job.brief)
    indices = visible(True) if resources.gpus is None else resources.gpus
    return context.Runtime(workers, [], group, [f"cuda:{index}" for index in indices], job.brief)
