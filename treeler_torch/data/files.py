"""Input for every reader: a file or standard input, decompressed and validated as UTF-8, in bounded chunks."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from treeler_torch.errors import InputError

STANDARD_STREAM = Path("-")
MAX_RECORD_BYTES = 2**24  # of one line, or of one sentence of a token file

_BLOCK_BYTES = 2**18


class _Compression(NamedTuple):
    signature: bytes
    open: Callable[[Any, str], Any]


COMPRESSION_BY_SUFFIX = {
    ".gz": _Compression(b"\x1f\x8b", gzip.open),
    ".bz2": _Compression(b"BZh91AY&SY", bz2.open),
    ".xz": _Compression(b"\xfd7zXZ\0", lzma.open),
}
_BINARY_FORMAT_BY_SIGNATURE = {
    b"PAR1\x15": "Parquet; give it as a file whose name ends in .parquet",
    b"ARROW1": "Arrow; save it as Parquet",
    b"PK\x03\x04": "a ZIP archive or an Office document; extract it, or save it as CSV or text",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; decompress it, or use gzip, bzip2 or xz",
    b"%PDF-": "PDF; save it as text",
}


class Boundary(NamedTuple):
    """A position at which a file may be split into chunks."""

    pattern: bytes  # a regular expression
    name: str


LINE_END = Boundary(rb"\n", "line break")
BLANK_LINE = Boundary(rb"\n[ \t\r]*\n", "blank line")


@dataclass(frozen=True)
class Chunk:
    """Consecutive bytes of a file, validated as UTF-8."""

    data: bytes  # as in the file, with any byte-order mark and carriage returns
    source: str
    first_line: int = 1

    @property
    def start(self) -> int:
        """The index in `data` at which the text starts, after any byte-order mark."""
        return len(codecs.BOM_UTF8) if self.first_line == 1 and self.data.startswith(codecs.BOM_UTF8) else 0

    def decode(self) -> str:
        return self.data[self.start :].decode()

    def format_location(self, position: int) -> str:
        """Return `file:line` for the byte `data[position]`."""
        return f"{self.source}:{self.first_line + self._line_ends.searchsorted(position)}"

    @cached_property
    def _line_ends(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))


class Source:
    """A text file, possibly compressed, or standard input for `-`. It can be read once, by one of its methods.

    A file that is empty or not UTF-8 raises `InputError`. A missing file or a directory raises `OSError`.

    Args:
        blocks: the content as UTF-8, for a binary file that the caller converts to text.
        split: the key of the list to read, in a JSON object that has several.

    Attributes:
        head: the start of the text, for format detection. It may end within a line.
        suffix: the result of `get_format_suffix`.
    """

    def __init__(self, path: Path, blocks: Iterator[bytes] | None = None, split: str | None = None) -> None:
        self.name = "standard input" if path == STANDARD_STREAM else str(path)
        self.suffix, self.split, self.is_converted = get_format_suffix(path), split, blocks is not None
        blocks = blocks or _read_blocks(path, self.name)
        first_block = next(blocks, b"")
        self._blocks = itertools.chain([first_block], blocks)
        self.head = first_block.decode("utf-8-sig", "ignore")
        self.has_byte_order_mark = first_block.startswith(codecs.BOM_UTF8)
        if len(first_block) < _BLOCK_BYTES and not self.head.strip():
            raise InputError(f"{self.name}:1: the file is empty")

    def iter_chunks(self, boundary: Boundary = LINE_END, lines: int = 2**17) -> Iterator[Chunk]:
        """Yield chunks that end at a `boundary`, each with about `lines` lines or `MAX_RECORD_BYTES` bytes."""
        last_boundary = re.compile(b"(?s:.*)" + boundary.pattern)
        buffer, line_count, line_threshold, first_line = bytearray(), 0, lines, 1
        for block in self._blocks:
            if line_count >= line_threshold or len(buffer) > MAX_RECORD_BYTES:
                if match := last_boundary.match(buffer):
                    yield Chunk(bytes(memoryview(buffer)[: match.end()]), self.name, first_line)
                    del buffer[: match.end()]
                    remaining_count = count_lines(buffer)
                    first_line += line_count - remaining_count
                    line_count, line_threshold = remaining_count, lines
                elif len(buffer) > MAX_RECORD_BYTES:
                    size = MAX_RECORD_BYTES >> 20
                    raise InputError(f"{self.name}:{first_line}: no {boundary.name} in the {size} MB that start here")
                else:
                    line_threshold *= 2  # searching after every block would take quadratic time
            buffer += block
            line_count += count_lines(block)
        yield Chunk(bytes(buffer), self.name, first_line)

    def read_all(self, boundary: Boundary | None = None) -> Chunk:
        """Return the file as one chunk. With a `boundary`, raise at a record of over `MAX_RECORD_BYTES`."""
        parts = (chunk.data for chunk in self.iter_chunks(boundary)) if boundary else self._blocks
        return Chunk(b"".join(parts), self.name)

    def read_text(self) -> str:
        """Return the whole text, with its line endings unchanged."""
        return self.read_all().decode()

    def iter_text_blocks(self) -> Iterator[str]:
        """Yield the text in blocks, which may end at any character."""
        return codecs.iterdecode(self._blocks, "utf-8-sig")

    def iter_lines(self) -> Iterator[str]:
        """Yield each line with its line ending. Only a line feed ends a line."""
        for chunk in self.iter_chunks():
            yield from io.StringIO(chunk.decode(), newline="\n")


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that names the file's format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSION_BY_SUFFIX else path).suffix.lower()


def iter_batches[Item](
    items: Iterable[Item], max_count: int, get_size: Callable[[Item], int], max_size: int = MAX_RECORD_BYTES
) -> Iterator[list[Item]]:
    """Group consecutive items. A batch ends at `max_count` items, or once their total size reaches `max_size`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += get_size(item)
        if len(batch) == max_count or size >= max_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def count_lines(data: bytes | bytearray) -> int:
    """Count the line feeds, several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


@contextlib.contextmanager
def open_decompressed(path: Path, name: str) -> Iterator[BinaryIO]:
    """Open a file or standard input for binary reading, and decompress it if it has a known signature."""
    with contextlib.nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else path.open("rb") as file:
        start = file.peek(16) if isinstance(file, io.BufferedReader) else b""
        openers = [opener for signature, opener in COMPRESSION_BY_SUFFIX.values() if start.startswith(signature)]
        if not openers:
            yield file
            return
        try:
            with openers[0](file, "rb") as decompressed:
                yield decompressed
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{name}: the compressed data is damaged or incomplete: {error}") from None


def _read_blocks(path: Path, name: str) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder("utf-8")(), 1
    with open_decompressed(path, name) as file:
        block = file.read(_BLOCK_BYTES)
        for signature, description in _BINARY_FORMAT_BY_SIGNATURE.items():
            if block.startswith(signature):
                raise InputError(f"{name}: this file is {description}")
        has_cr_line_endings = b"\r" in block[:-1] and b"\n" not in block  # as classic Mac OS programs save
        while block:
            if has_cr_line_endings:
                block = block.replace(b"\r", b"\n")
            next_block = file.read(_BLOCK_BYTES)
            try:
                decoder.decode(block, final=not next_block)
            except UnicodeDecodeError as error:
                raise _build_encoding_error(Chunk(error.object, name, line), error.start) from None
            if b"\0" in block:
                raise _build_encoding_error(Chunk(block, name, line), block.index(b"\0"))
            yield block
            block, line = next_block, line + count_lines(block)


def _build_encoding_error(chunk: Chunk, position: int) -> InputError:
    byte = chunk.data[position]
    cause = f"the byte {byte:#04x}" + ", as in UTF-16 or binary data" * (byte in (0x00, 0xFE, 0xFF))
    return InputError(f"{chunk.format_location(position)}: not UTF-8 text ({cause}); save the file as UTF-8")
