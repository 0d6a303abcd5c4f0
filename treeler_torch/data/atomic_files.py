"""Atomic output: a file is replaced only once its new content is complete."""

import contextlib
import errno
import os
import stat
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from treeler_torch.data.files import COMPRESSION_BY_SUFFIX, STANDARD_STREAM

TEMPORARY_FILE_GLOB = f".{'[0-9a-f]' * 32}.tmp"  # matches the files that `open_atomic` leaves after SIGKILL


@contextlib.contextmanager
def add_filename_to_error(name: str) -> Iterator[None]:
    """Set `filename` to `name` on an `OSError` that has none, such as that of a write to a full disk."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or name
        raise


@contextlib.contextmanager
def open_atomic(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block raises no exception. `-` is standard output.

    A new file gets the permissions `mode`, less the umask. An existing one keeps those of its own that `mode` has.
    """
    with add_filename_to_error("standard output" if path == STANDARD_STREAM else str(path)):
        if path in (STANDARD_STREAM, Path("/dev/stdout")):
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # a pipe or device must be written to, not replaced
            with path.open("wb") as file:
                yield file
        else:
            with _open_temporary_file(path, mode) as file:
                yield file


@contextlib.contextmanager
def open_compressed_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open `path` as `open_atomic` does, and compress what is written if its suffix is .gz, .bz2 or .xz."""
    compression = COMPRESSION_BY_SUFFIX.get(path.suffix.lower())
    with open_atomic(path) as file:
        if compression is None:
            yield file
        else:
            with compression.open(file, "wb") as compressed:
                yield compressed


@contextlib.contextmanager
def _open_temporary_file(path: Path, mode: int) -> Iterator[BinaryIO]:
    target = path.resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    if target_exists := target.exists():
        if not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        mode &= stat.S_IMODE(target.stat().st_mode)
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if target_exists:
                temporary_path.chmod(mode)  # regardless of the umask
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if str(error.filename) == str(temporary_path):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def write_atomically(path: Path, data: bytes | memoryview, mode: int = 0o666) -> None:
    """Replace the content of `path` by `data`. After a failure it is unchanged. `mode` is as for `open_atomic`."""
    with open_atomic(path, mode) as file:
        file.write(data)
