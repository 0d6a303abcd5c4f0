"""A user's word vectors, from word2vec's or GloVe's text format, as fixed dense features."""

import base64
import math
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.files import Source
from treeler_torch.data.privacy import find_singletons
from treeler_torch.errors import InputError
from treeler_torch.features.word_lists import iter_nonblank_lines, make_word_lookup

OFFSETS = (-1, 0, 1)

_VECTOR_NORM = 3  # gives a vector about the same effective learning rate as all of a word's sparse features
_STORAGE_DTYPE = "<f2"
_ENDS_IN_A_NUMBER = re.compile(r" -?\d[\d.e+-]*$")


def read_vectors(path: Path, max_words: int, corpus: Corpus) -> dict[str, Any]:
    """Read the file's first `max_words` vectors, and those of other words that `corpus` has twice, as plain JSON."""
    forms = [unicodedata.normalize("NFC", form) for form in corpus["form"].values]
    frequent = [forms[code] for code in np.unique(corpus["form"].codes[~find_singletons(corpus["form"])]).tolist()]
    corpus_words, size = {*frequent, *map(str.lower, frequent)}, 0
    vectors: dict[str, bytes] = {}
    for location, line in iter_nonblank_lines(Source(path)):
        line = line.replace("\t", " ")
        if not size:
            fields = line.split(" ")
            has_header = len(fields) == 2 and all(map(str.isdecimal, fields))
            size = max(1, int(fields[1]) if has_header else len(fields) - 1)
            if has_header:
                continue
        if len(vectors) < max_words or line[: line.find(" ")] in corpus_words or line.count(" ") != size:
            word, vector = _parse_line(location, line, size)
            if len(vectors) < max_words or word in corpus_words:
                vectors.setdefault(word, vector.tobytes())
    if vectors.keys().isdisjoint([*forms, *map(str.lower, forms)]):
        raise InputError(f"{path}: none of the training file's words has a vector here")
    return {"words": list(vectors), "values": base64.b64encode(b"".join(vectors.values())).decode()}


def _parse_line(location: str, line: str, size: int) -> tuple[str, np.ndarray]:
    """Return a line's word, which may contain spaces, and its vector scaled to `_VECTOR_NORM`."""
    word, *numbers = line.rsplit(" ", size)
    try:
        vector = np.array(numbers, np.float64)
    except ValueError:
        vector = np.empty(0)
    if len(vector) != size or not np.isfinite(vector).all() or _ENDS_IN_A_NUMBER.search(word):
        raise InputError(f"{location}: expected a word and {size} numbers, as in word2vec's or GloVe's text format")
    return word, (vector / (math.hypot(*vector.tolist()) or 1) * _VECTOR_NORM).astype(_STORAGE_DTYPE)


class WordVectors(torch.nn.Module):
    """Looks up the vectors of a word and its two neighbours. Unknown words and sentence edges give zeros."""

    _table: Tensor

    def __init__(self, stored: Mapping[str, Any]) -> None:
        super().__init__()
        words = stored["words"]
        self._get_row = make_word_lookup({word: row for row, word in enumerate(words, start=1)}, 0)
        values = np.frombuffer(base64.b64decode(stored["values"]), _STORAGE_DTYPE).reshape(len(words), -1)
        self.register_buffer("_table", torch.from_numpy(np.pad(values, ((1, 0), (0, 0)))), persistent=False)
        self.size = values.shape[1]  # D

    def encode(self, corpus: Corpus) -> np.ndarray:
        """Each word's row in the table."""
        return corpus["form"].map_to_array(self._get_row, np.int32)

    def forward(self, rows: Tensor) -> Tensor:
        """Return vectors `[B, N, 3, D]`, in the order of `OFFSETS`, for table `rows` `[B, N]` padded with 0."""
        return self._table[torch.constant_pad_nd(rows, (1, 1)).unfold(1, len(OFFSETS), 1)].float()
