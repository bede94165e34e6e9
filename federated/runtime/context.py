"""`Runtime`, the TFF execution context in which every run takes place."""

import contextlib
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff
import threadpoolctl

from fedgenbench.federated.runtime import tff_tree
from fedgenbench.federated.runtime.execution import Execution, Program
from fedgenbench.federated.runtime.meter import Meter
from fedgenbench.federated.runtime.pool import Pool, available_cores
from fedgenbench.federated.runtime.process_group import ProcessGroup
from fedgenbench.federated.runtime.torch_devices import TorchDevices


def visible_gpus() -> list[int]:
    return list(range(len(tf.config.get_visible_devices("GPU"))))


def hide_gpus() -> None:
    """For good. It is too late if TensorFlow has run anything, and then it only stays off them."""
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")


class Runtime(tff_tree.SyncContext):
    """Runs the TFF computations that are called inside its `with` block, in this process.

    Client-placed arguments are lists or `AtClients` handles. If any is a handle, so are the
    client-placed results.

    Args:
      workers: How many clients compute at once; by default, one per core.
      gpus: The GPUs that the workers are spread over; by default, all that TensorFlow sees.
      process_group: The machines among which the clients are divided; by default, only this one.
      torch_devices: Those that a PyTorch model is spread over; by default it stays on the CPU.
      brief: The graphs will run too few steps to repay the seconds that optimising them takes.
    """

    def __init__(
        self,
        workers: int | None = None,
        gpus: Sequence[int] | None = None,
        process_group: ProcessGroup | None = None,
        torch_devices: Sequence[str] = (),
        brief: bool = False,
    ) -> None:
        self.process_group = process_group or ProcessGroup()
        self.devices = [f"/GPU:{index}" for index in (visible_gpus() if gpus is None else gpus)]
        self.gpus_used = {device.strip("/") for device in self.devices}
        self.devices = self.devices or ["/CPU:0"]
        self._torch_devices = TorchDevices(torch_devices, self.gpus_used)
        self.pool = Pool(workers or available_cores(), self.devices, self._prepare_thread)
        self.meter = Meter()
        self._reader = tff_tree.TreeReader(brief)
        # Keyed by identity, since hashing a computation serialises it. A program, with the memory
        # of its leaves, goes when its computation does.
        self._programs: dict[int, Program] = {}
        self._planning = threading.Lock()
        self._cleanup = contextlib.ExitStack()

    def _prepare_thread(self, device: str) -> None:
        tff_tree.make_default(self)
        tf.device(device).__enter__()  # For its eager operations, as long as it lives.

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        with self._planning:
            if id(comp) not in self._programs:
                self._programs[id(comp)] = Program(comp, self._reader)
                weakref.finalize(comp, self._programs.pop, id(comp), None)
        program = self._programs[id(comp)]
        return Execution(program, self.pool, self.meter, self.process_group).run(arg)

    def __enter__(self) -> "Runtime":
        self._cleanup.enter_context(tff_tree.install(self))
        self._cleanup.enter_context(threadpoolctl.threadpool_limits(1))
        self._cleanup.enter_context(tf.device(self.devices[0]))
        self._cleanup.enter_context(self._torch_devices)
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        self.pool.close(wait=kind is not KeyboardInterrupt)  # A client may hang.
        for leaf in self._reader.leaves.values():
            leaf.close()
        self._programs.clear()
        self._cleanup.close()
