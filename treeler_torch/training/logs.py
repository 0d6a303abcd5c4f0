"""A run's progress, on the terminal and in TensorBoard."""

import contextlib
import shutil
import sys
import textwrap
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import yaml
from tqdm import tqdm

from treeler_torch.data.atomic_files import add_filename_to_error

# The suffix distinguishes our event files from those of other programs in the same directory.
_EVENT_FILE_NAME = "events.out.tfevents.{}.treeler"
_EMPTY_FILE_LIFETIME = 600  # seconds
_MAX_HYPERPARAMETER_LENGTH = 100


class Epoch(NamedTuple):
    loss: float  # per word
    words_per_second: float
    metrics: dict[str, float]  # on dev
    scalars: Mapping[str, float] = {}  # further values to log, by TensorBoard tag


class _ProgressBar(tqdm):
    monitor_interval = 0  # no background thread


# tqdm's default lock comes from `multiprocessing`, which would fix the start method of the user's process.
_ProgressBar.set_lock(threading.RLock())


class RunLogger:
    """Writes one task's training to stderr and to a new event file. The step of every event is the epoch.

    It does not use `SummaryWriter`, whose background thread reports a full disk with a traceback. TensorBoard is
    imported on use, because the import is slow and prediction does not need it.
    """

    def __init__(self, directory: Path, config: Mapping[str, Any], name: str = "", file_mode: int = 0o666) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        directory.mkdir(parents=True, exist_ok=True)
        _clear_event_files(directory.glob(_EVENT_FILE_NAME.format("*")))
        self._path = directory / _EVENT_FILE_NAME.format(f"{time.time():.6f}")
        self._path.touch(file_mode)
        self._config = config
        self._prefix = name and f"{name}: "
        self._bar = _ProgressBar(desc=name, unit=" sentences", disable=None, leave=False)
        self._epoch = 0
        self._write_event(file_version="brain.Event:2")
        # This makes a running TensorBoard discard the points that it has read from earlier files.
        self._write_event(session_log=SessionLog(status=SessionLog.START))
        self._write_text("config", yaml.safe_dump(dict(config), allow_unicode=True, sort_keys=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def begin(self, history: Sequence[Epoch], epochs: int, sentences: int, done: int) -> None:
        """Log the finished epochs in `history`, and start the bar after `done` of the next epoch's `sentences`."""
        for epoch in history:
            self._write_epoch(epoch)
        self._bar.reset(epochs * sentences)
        self.advance(len(history) * sentences + min(done, sentences))

    def advance(self, sentence_count: int) -> None:
        self._bar.update(sentence_count)

    def end_epoch(self, epoch: Epoch) -> None:
        self._write_epoch(epoch)
        scores = "".join(f"  dev {name} {value:.2f}" for name, value in epoch.metrics.items())
        line = f"epoch {self._epoch:2}  loss {epoch.loss:.4f}{scores}  {epoch.words_per_second:,.0f} words/s"
        _ProgressBar.write(self._prefix + line, file=sys.stderr)

    def add_sample(self, name: str, text: str, image: np.ndarray | None) -> None:
        """Log a sample prediction, with an optional RGB `image` `[height, width, 3]`."""
        from torch.utils.tensorboard import summary

        self._write_text(f"samples/{name}", text)
        if image is not None:
            self._write_event(summary=summary.image(f"marginals/{name}", image, dataformats="HWC"))

    def _write_text(self, tag: str, text: str) -> None:
        from torch.utils.tensorboard import summary

        # TensorBoard renders Markdown, which shows an indented block verbatim.
        self._write_event(summary=summary.text(tag, textwrap.indent(_escape_surrogates(text), "    ")))

    def _write_epoch(self, epoch: Epoch) -> None:
        from torch.utils.tensorboard import summary

        self._epoch += 1
        scalars = {"train/loss": epoch.loss, "train/words_per_second": epoch.words_per_second, **epoch.scalars}
        scalars |= {f"dev/{name}": value for name, value in epoch.metrics.items()}
        if self._epoch == 1:
            # The first summary would declare this run's keys as the only columns, and hide those of other tasks.
            _, session, _ = summary.hparams(dict(_iter_hyperparameters(self._config)), {})
            self._write_event(summary=session)
        values = [summary.Summary.Value(tag=_escape_surrogates(tag), simple_value=x) for tag, x in scalars.items()]
        self._write_event(summary=summary.Summary(value=values))

    def _write_event(self, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with add_filename_to_error(str(self._path)), self._path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), step=self._epoch, **content).SerializeToString())


def move_logs(source: Path, destination: Path) -> None:
    """Replace the event files in the directory tree `destination` by those in `source`."""
    pattern = _EVENT_FILE_NAME.format("*")
    moves = {path: destination / path.relative_to(source) for path in source.rglob(pattern)}
    reused_directories = {path.parent for path in moves.values()}
    old_paths = list(destination.rglob(pattern))
    _clear_event_files(path for path in old_paths if path.parent in reused_directories)
    for path in sorted(old_paths, reverse=True):
        if path.parent not in reused_directories:
            path.unlink()
            with contextlib.suppress(OSError):  # it has other files
                path.parent.rmdir()
    for path, new_path in moves.items():
        new_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, new_path)


def _clear_event_files(paths: Iterable[Path]) -> None:
    """Replace event files by empty ones, and delete those that have long been empty.

    TensorBoard's Python loader never moves on to a newer file once the file that it is reading has been deleted.
    """
    for path in list(paths):
        status = path.stat()
        path.unlink()
        if status.st_size or time.time() - status.st_mtime < _EMPTY_FILE_LIFETIME:
            path.touch(status.st_mode & 0o777)


def _iter_hyperparameters(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten `config` to numbers and strings. A long list, such as of templates, becomes its length and checksum."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _iter_hyperparameters(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield prefix + key, value
        elif value is not None:
            text = _escape_surrogates(", ".join(map(str, value)) if isinstance(value, list) else str(value))
            if isinstance(value, list) and len(value) > 1 and len(text) > _MAX_HYPERPARAMETER_LENGTH:
                text = f"{len(value)} items, CRC {zlib.crc32(text.encode()):08x}"
            yield prefix + key, text


def _escape_surrogates(text: str) -> str:
    """Make `text` valid UTF-8, which protocol buffers require. File names and JSON may have lone surrogates."""
    return text.encode(errors="backslashreplace").decode()
