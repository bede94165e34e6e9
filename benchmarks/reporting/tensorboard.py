"""Writes a run's history, scores and pictures for TensorBoard.

It follows the run's files, so it serves every engine, and finished runs too.
"""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from fedgenbench.benchmarks.core import results
from fedgenbench.data.errors import InputError

_POLL_SECONDS = 5
_SUFFIX = ".fedgenbench"
_Value = summary_pb2.Summary.Value


class _Log:
    def __init__(self, run: Path, destination: Path) -> None:
        for earlier in destination.glob(f"events.out.tfevents.*{_SUFFIX}"):
            earlier.unlink(missing_ok=True)  # The history holds all that it held.
        self._run, self._writer = run, EventFileWriter(str(destination), filename_suffix=_SUFFIX)
        self._records = self._bytes = 0

    def _add(self, step: int, *values: Any) -> None:
        summary = summary_pb2.Summary(value=values)
        self._writer.add_event(event_pb2.Event(wall_time=time.time(), step=step, summary=summary))

    def _add_numbers(self, group: str, step: int, figures: Mapping[str, Any]) -> None:
        numbers = {name: np.asarray(value) for name, value in figures.items()}
        means = {n: a.mean() for n, a in numbers.items() if a.size and a.dtype.kind in "iuf"}
        self._add(step, *(_Value(tag=f"{group}/{n}", simple_value=x) for n, x in means.items()))

    def add_rounds(self) -> None:
        with contextlib.suppress(InputError):  # There is no history yet.
            for record in results.read_history(self._run)[self._records :]:
                self._records += 1
                self._bytes += record["bytes_up"] + record["bytes_down"]
                stage, number, _ = (record.pop(key) for key in ("stage", "round", "format_version"))
                self._add_numbers(stage, number, record | {"bytes_so_far": self._bytes})
        self._writer.flush()

    def close(self, pictures: bool) -> None:
        self.add_rounds()
        with contextlib.suppress(InputError):  # The run was interrupted.
            self._add_numbers("scores", 0, results.load_result(self._run).metrics)
        for path in sorted(self._run.glob("*.png")) if pictures else ():
            with Image.open(path) as image:
                size = {"width": image.width, "height": image.height, "colorspace": 4}
            picture = summary_pb2.Summary.Image(encoded_image_string=path.read_bytes(), **size)
            self._add(0, _Value(tag=path.stem, image=picture))
        self._writer.close()


@contextlib.contextmanager
def following(run: Path, destination: Path, *, pictures: bool) -> Iterator[None]:
    log, ended = _Log(run, destination), threading.Event()

    def follow() -> None:
        while not ended.wait(_POLL_SECONDS):
            log.add_rounds()

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        log.close(pictures)
