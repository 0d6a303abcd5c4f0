import errno
import io
import os
import sys
from pathlib import Path

import pytest

from treeler_torch.data import files
from treeler_torch.data.atomic_files import open_atomic, write_atomically
from treeler_torch.data.files import BLANK_LINE, Source
from treeler_torch.errors import InputError


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Return a function that opens bytes as a `Source`, with tiny blocks so that every boundary case occurs."""
    monkeypatch.setattr(files, "_BLOCK_BYTES", 7)
    monkeypatch.setattr(files, "MAX_RECORD_BYTES", 100)

    def source(data):
        (tmp_path / "input").write_bytes(data)
        return Source(tmp_path / "input")

    return source


def test_iter_lines_removes_only_the_byte_order_mark(source):
    lines = ["čaj\r\n", "\ufeff€\u2028€€\n", "\n", "a\rb\n", "last"]
    assert list(source("".join(lines).encode("utf-8-sig")).iter_lines()) == lines


def test_lines_may_end_in_a_carriage_return_alone(source):
    assert list(source(b"a\rb\r\rlonger\r").iter_lines()) == ["a\n", "b\n", "\n", "longer\n"]


def test_chunks_end_at_a_boundary_and_have_line_numbers(source):
    data = b"".join(b"%d\r\nword\r\n \t\r\n" % (3 * number + 1) for number in range(20))
    chunks = list(source(data).iter_chunks(BLANK_LINE, lines=2))
    assert len(chunks) > 10
    assert b"".join(chunk.data for chunk in chunks) == data
    assert all(chunk.format_location(0).endswith(f"input:{chunk.decode().split()[0]}") for chunk in chunks)


def test_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"one\ntwo")))
    source = Source(Path("-"))
    assert (source.name, source.head, source.read_text()) == ("standard input", "one\ntwo", "one\ntwo")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", ":1: the file is empty"),
        (b"\xef\xbb\xbf \r\n", ":1: the file is empty"),
        ("one\ntwo\nthree\ncafé noir".encode("cp1252"), r":4: not UTF-8 text \(the byte 0xe9\)"),
        ("one\ntwo\n€".encode()[:-1], ":3: not UTF-8"),
        ("one".encode("utf-16"), r":1: not UTF-8 text .*UTF-16"),
        ("one".encode("utf-16-le"), r":1: not UTF-8 text .*UTF-16"),
        (b"one\n\n" + b"two\n" * 100, ":3: no blank line in"),
    ],
)
def test_error_has_line_number(source, data, message):
    with pytest.raises(InputError, match=f"input{message}"):
        source(data).read_all(BLANK_LINE)


def test_failure_while_writing_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_missing_directory_error_names_the_output_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/out"):
        write_atomically(tmp_path / "missing/out", b"new")


def test_full_disk_keeps_the_old_file_and_removes_the_temporary_one(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "out"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space left on device: '.*out'"):
        write_atomically(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_link_and_the_permissions_are_kept(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (b"new", 0o600)


def test_pipe_is_written_to():
    reader, writer = os.pipe()
    write_atomically(Path(f"/dev/fd/{writer}"), b"new")
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        assert pipe.read() == b"new"
