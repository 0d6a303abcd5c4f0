"""The directory of one training run: its lock, checkpoints, logs and model."""

import contextlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock

from treeler_torch.data.atomic_files import TEMPORARY_FILE_GLOB, write_atomically
from treeler_torch.data.privacy import compute_output_mode
from treeler_torch.errors import InputError
from treeler_torch.tasks import Task
from treeler_torch.training.logs import move_logs
from treeler_torch.training.saving import CHECKPOINT_DIRECTORY, DESCRIPTION_FILE, save_task, verify_model
from treeler_torch.workflows.fingerprint import Fingerprint, compute_checksum

_CHECKPOINT_NAME = "stage-{}.checkpoint"


class OutputDirectory:
    """Until the model is saved, a subdirectory holds the run's lock, fingerprint and checkpoints.

    A run that replaces another keeps its logs there too, so an interruption leaves the old model and logs unchanged.
    """

    def __init__(self, path: Path, fingerprint: Fingerprint) -> None:
        self.path = path
        self.file_mode = 0o600  # `open` sets it from the input files
        self._fingerprint = fingerprint
        self._work_directory = path / CHECKPOINT_DIRECTORY
        self._fingerprint_path = self._work_directory / "fingerprint.json"
        self._pending_logs = self._work_directory / "logs"

    def get_log_directory(self, stage: str) -> Path:
        return (self._pending_logs if self._pending_logs.is_dir() else self.path / "logs") / stage

    def get_checkpoint_path(self, stage: str) -> Path:
        return self._work_directory / _CHECKPOINT_NAME.format(quote(stage, safe=""))

    def find_finished_metrics(self, overwrite: bool) -> dict[str, float] | None:
        """Return the dev metrics of the saved model if this same run produced it. A damaged model needs `overwrite`."""
        if not (self.path / DESCRIPTION_FILE).exists() or self._read_saved_fingerprint() == self._fingerprint:
            return None
        try:
            record = verify_model(self.path)["training"]
        except (InputError, FileNotFoundError) as error:
            if overwrite:
                return None
            raise InputError(f"{error}; pass --overwrite to train the model again") from None
        return record["dev"] if record.get("checksum") == compute_checksum(self._fingerprint) else None

    @contextlib.contextmanager
    def open(self, input_paths: Iterable[Path], overwrite: bool, resume: bool) -> Iterator[None]:
        """Lock and prepare the directory. New files get permissions no wider than those of `input_paths`."""
        with self._lock():
            self.file_mode = compute_output_mode(input_paths, self.path)
            saved_fingerprint = self._read_saved_fingerprint()
            if not (resume and saved_fingerprint == self._fingerprint):
                if not overwrite:
                    self._require_unused(saved_fingerprint, resume)
                self._remove_work_files()
                if (self.path / "logs").is_dir():
                    self._pending_logs.mkdir()
                write_atomically(self._fingerprint_path, json.dumps(self._fingerprint).encode(), self.file_mode)
            try:
                yield
            except InputError:
                if not self._has_checkpoints():  # there is nothing to resume
                    self._remove_work_files()
                raise
            self._remove_work_files()

    def save(self, task: Task, record: Mapping[str, Any]) -> None:
        """Save the model with the `record` of its training, and then replace the logs of any previous model."""
        save_task(task, self.path, {**record, "checksum": compute_checksum(self._fingerprint)}, self.file_mode)
        if self._pending_logs.is_dir():
            move_logs(self._pending_logs, self.path / "logs")

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        self._work_directory.mkdir(exist_ok=True)
        lock = filelock.FileLock(self._work_directory / "lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{self.path} is in use by another training; choose another --out") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # before the release, or it could be the next run's lock
                Path(lock.lock_file).unlink()
            lock.release()
            with contextlib.suppress(OSError):  # it has checkpoints, or the user's files
                self._work_directory.rmdir()

    def _require_unused(self, saved_fingerprint: Fingerprint, resume: bool) -> None:
        """Raise `InputError` if starting a new run would destroy a model or checkpoints."""
        if resume and self._has_checkpoints():
            changed = (name for name, value in self._fingerprint.items() if saved_fingerprint.get(name) != value)
            raise InputError(
                f"{self.path}: the unfinished run differs in its {next(changed, 'settings')}; "
                "resume with the same command and files, or pass --overwrite to start again"
            )
        if (self.path / DESCRIPTION_FILE).exists():
            model = "a model of other settings or data" if resume else "a model"
            raise InputError(f"{self.path} already holds {model}; choose another --out, or pass --overwrite")
        if self._has_checkpoints():
            raise InputError(
                f"{self.path} holds an unfinished run; pass --resume to continue it, or --overwrite to start again"
            )

    def _read_saved_fingerprint(self) -> Fingerprint:
        """Return the fingerprint of the unfinished run, which is empty if it is missing or damaged."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads(self._fingerprint_path.read_bytes())
        return {}

    def _has_checkpoints(self) -> bool:
        return any(self._work_directory.glob(_CHECKPOINT_NAME.format("*")))

    def _remove_work_files(self) -> None:
        self._fingerprint_path.unlink(missing_ok=True)
        shutil.rmtree(self._pending_logs, ignore_errors=True)
        for path in [
            *self._work_directory.glob(_CHECKPOINT_NAME.format("*")),
            *self._work_directory.glob(TEMPORARY_FILE_GLOB),
            *self.path.glob(TEMPORARY_FILE_GLOB),
        ]:
            path.unlink()
