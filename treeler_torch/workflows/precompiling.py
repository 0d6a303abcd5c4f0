"""Compiles the kernels of a pipeline's later stages in a second process, while its first stage compiles and trains.

The two processes share only the disk cache of kernels. If the second fails or is late, the first compiles them itself.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import torch
from numba.core import event

from treeler_torch.workflows.config import Config


@contextlib.contextmanager
def precompile_later_stages(config: Config) -> Iterator[None]:
    """Start `warm_up` if a kernel is compiled inside this context, and stop it at the end."""
    has_spare_core = torch.get_num_threads() > 1 and "RANK" not in os.environ
    with contextlib.ExitStack() as stack:
        if has_spare_core and config.training.device == "cpu" and (job_names := _select_jobs(config)):
            stack.enter_context(event.install_listener("numba:compile", _Launcher(job_names, stack)))
        yield


def _select_jobs(config: Config) -> list[str]:
    """Return the jobs of `warm_up` for the stages that follow a tagger."""
    if config.task.name == "relations":
        return ["first-order-parser", "tree-sampling", "filter"]
    return ["parser"] if config.task.name == "ud" or getattr(config.settings, "own_tags", None) else []


class _Launcher(event.Listener):
    def __init__(self, job_names: list[str], stack: contextlib.ExitStack) -> None:
        self._job_names, self._stack = job_names, stack

    def on_start(self, _: event.Event) -> None:
        job_names, self._job_names = self._job_names, []
        if not job_names:
            return
        with contextlib.suppress(OSError):
            directory = self._stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.warm_up", directory, *job_names],
                env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            self._stack.enter_context(process)
            self._stack.callback(process.kill)

    def on_end(self, _: event.Event) -> None:
        """Do nothing."""
