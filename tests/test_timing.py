"""The scripts that time us against other simulators."""

import subprocess
import sys
from pathlib import Path

WAITS_FOR_A_DEAD_WORKER = """
import multiprocessing
from scripts.timing import stock

barrier = multiprocessing.Barrier(3)
works = barrier.wait, lambda: 1 / 0
stock.start_watched([multiprocessing.Process(target=work) for work in works])
barrier.wait()
"""


def test_a_peer_ends_with_an_error_if_its_worker_dies():
    command, root = [sys.executable, "-c", WAITS_FOR_A_DEAD_WORKER], Path(__file__).parents[1]
    ended = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and "A worker has died" in ended.stderr
