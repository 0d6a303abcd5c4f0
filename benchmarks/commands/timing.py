"""Timing one process."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

TREELER = [sys.executable, "-m", "treeler_torch"]


class Measurement(NamedTuple):
    seconds: float
    megabytes: float


class Row(NamedTuple):
    job: str
    ours: Measurement
    peer: str
    peer_result: Measurement


def time_command(*command: object, repeats: int = 1) -> Measurement:
    """Return the least wall time of `repeats` runs of `command`, and that run's peak resident memory."""
    return min(_time_once(list(map(str, command))) for _ in range(repeats))


def _time_once(command: list[str]) -> Measurement:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{errors}")
    return Measurement(time.perf_counter() - started, usage.ru_maxrss / 1024)
