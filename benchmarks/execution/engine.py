"""What a request says about where its runs are made."""

import dataclasses
from collections.abc import Sequence

from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.data.errors import InputError

ENGINES = ("local", "ray")


@dataclasses.dataclass(frozen=True)
class Resources:
    """The flags that change where and how fast runs are made, but on a CPU never their numbers.

    Attributes:
      workers: How many clients train at once in each process.
      gpus: This machine's GPUs that they are spread over.
      engine: One of `ENGINES`.
      processes: How many share the work: a run each in a sweep, or else a part of the clients.
      ray_address: A running cluster. Without it, a private one is started.
      ray_gpus: The GPUs, or the share of one, that Ray gives each process.
      timeout: The seconds after which a run is ended, and left as a failed row.
      tensorboard: Whether to write logs for TensorBoard.
      for_torch: Whether PyTorch gets the GPUs, and TensorFlow none. It follows from the rows.
    """

    workers: int | None = None
    gpus: Sequence[int] | None = None
    engine: str = "local"
    processes: int | None = None
    ray_address: str | None = None
    ray_gpus: float = 0.0
    timeout: float | None = None
    tensorboard: bool = False
    for_torch: bool = False

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise unknown("engine", self.engine, ENGINES)
        for name, count in ("workers", self.workers), ("processes", self.processes):
            if count is not None and count < 1:
                raise InputError(f"--{name} must be at least 1, not {count}.")
        if self.timeout is not None and not 0 < self.timeout < 1e8:
            raise InputError(f"--timeout takes seconds, above 0 and below 1e8; not {self.timeout}.")
        if self.engine != "ray" and (self.ray_address or self.ray_gpus):
            raise InputError("--ray_address and --ray_gpus need --engine=ray.")
        if self.engine == "ray" and self.gpus is not None:
            raise InputError("--gpus names this machine's GPUs. With Ray, use --ray_gpus.")
        if not (0 <= self.ray_gpus <= 1 or (self.ray_gpus > 1 and self.ray_gpus % 1 == 0)):
            raise InputError(
                f"--ray_gpus is a share of one or a whole number, not {self.ray_gpus}."
            )
