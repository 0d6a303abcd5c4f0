"""Checkpoints of an unfinished run. Training is deterministic, so their frequency does not affect the result."""

import contextlib
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from treeler_torch.data.atomic_files import open_atomic
from treeler_torch.errors import InputError
from treeler_torch.training import distributed

_INTERVAL_PER_WRITE_TIME = 20  # so writing takes at most a twentieth of the run


class Checkpoint:
    """A file with the permissions `file_mode`, which rank 0 replaces at most once in `interval` seconds."""

    def __init__(self, path: Path, interval: float, file_mode: int = 0o666) -> None:
        self._path, self._interval, self._file_mode = path, interval, file_mode
        self._due_time = time.monotonic() + interval

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_time

    def write(self, state: Mapping[str, Any]) -> None:
        if distributed.get_rank() > 0:
            return
        start_time = time.monotonic()
        with open_atomic(self._path, self._file_mode) as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # torch wraps the OSError of a failed write
                raise error.__context__ or error from None
        min_interval = _INTERVAL_PER_WRITE_TIME * (time.monotonic() - start_time)
        self._due_time = time.monotonic() + (self._interval and max(self._interval, min_interval))

    def read(self) -> dict[str, Any] | None:
        """Return the state that was last written, or None if there is none."""
        is_readable = distributed.get_rank() == 0 and self._path.exists()
        return distributed.broadcast_value(self._load() if is_readable else None)

    def _load(self) -> dict[str, Any]:
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(self._path) as archive:
            if archive.testzip() is None:  # torch writes checksums, but does not verify them
                return torch.load(self._path, map_location="cpu", weights_only=True)
        raise InputError(f"{self._path}: the file is damaged; delete it to train that stage again")
