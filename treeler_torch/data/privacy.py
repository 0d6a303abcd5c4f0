"""What keeps a model and its logs from disclosing their data: file permissions, and the treatment of rare words."""

import hashlib
import os
import stat
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from treeler_torch.data.corpus import Column
from treeler_torch.data.files import STANDARD_STREAM

REDACTED_WORD = "<rare>"

_PUBLIC, _GROUP_ONLY, _OWNER_ONLY = 0o666, 0o660, 0o600


def compute_output_mode(input_paths: Iterable[Path], output_directory: Path) -> int:
    """Return the permissions with which a new file in `output_directory` is no more readable than any input file."""
    output_directory = output_directory.resolve()
    output_status = output_directory.stat()
    # A directory with the setgid bit gives its own group to new files. Windows has no groups.
    inherits_group = output_status.st_mode & stat.S_ISGID or not hasattr(os, "getegid")
    output_group = output_status.st_gid if inherits_group else os.getegid()

    def get_mode(path: Path, other_bit: int, group_bit: int) -> int:
        status = path.stat()
        if status.st_mode & other_bit:
            return _PUBLIC
        return _GROUP_ONLY if status.st_mode & group_bit and status.st_gid == output_group else _OWNER_ONLY

    mode = _PUBLIC
    for path in input_paths:
        if path == STANDARD_STREAM or not path.is_file():  # the source of a pipe is unknown
            return _OWNER_ONLY
        mode &= get_mode(path, stat.S_IROTH, stat.S_IRGRP)
        for directory in path.resolve().parents:
            if not output_directory.is_relative_to(directory):  # a shared ancestor protects both alike
                mode &= get_mode(directory, stat.S_IXOTH, stat.S_IXGRP)
    return mode


def normalize_word(word: str) -> str:
    """Return the word type of `word`: its NFC form in lower case."""
    return unicodedata.normalize("NFC", word).lower()


def find_singletons(column: Column) -> np.ndarray:
    """Return the mask `[words]` of the words whose type occurs only once in `column`."""
    codes = column.map_values(normalize_word).codes
    return np.bincount(codes)[codes] == 1


def hash_word(word: str) -> int:
    """Return the 48-bit hash under which a model stores a word instead of its text."""
    return int.from_bytes(hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=6).digest())


def hash_form(form: str) -> int:
    """Return the `hash_word` of `form` in NFC."""
    return hash_word(unicodedata.normalize("NFC", form))
