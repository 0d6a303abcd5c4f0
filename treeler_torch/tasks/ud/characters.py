"""The characters of a text as a corpus, for the tokenizer's chain.

A *chunk* is the text between two spaces, and is one sequence of the chain. A *run* is a maximal sequence of letters or
of digits, or any other single character. The columns about runs give the context beyond the chunk.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np
import regex

from treeler_torch.data.corpus import EMPTY, Column
from treeler_torch.data.tokenization import Span
from treeler_torch.tasks.ud.columns import ColumnCorpus, take_rows

_MAX_CHUNK_LENGTH = 2_000
_MAX_REMAINING = 9
_RUN_OFFSETS = {"second_previous_run": -2, "previous_run": -1, "next_run": 1, "second_next_run": 2, "third_next_run": 3}
_SPACED_LETTER = regex.compile(r"[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]]", regex.VERSION1)
_SINGLE, _LETTER, _DIGIT, _SPACE = range(4)


class Characters(ColumnCorpus):
    """The characters other than spaces of the `paragraphs` of `text`. docs/ud.md lists the columns."""

    def __init__(self, text: str, paragraphs: Sequence[Span]) -> None:
        code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        distinct, codes = np.unique(code_points, return_inverse=True)
        characters = Column(codes.astype(np.int32), list(map(chr, distinct.tolist())))
        classes = characters.map_to_array(_classify_character, np.int8)
        self.indices = np.flatnonzero(classes != _SPACE)  # [characters]: their offsets in `text`
        characters, classes = take_rows(characters, self.indices), classes[self.indices]
        paragraph_indices = np.searchsorted([end for _, end in paragraphs], self.indices, side="right")
        self.ends_paragraph = np.diff(paragraph_indices, append=-1) != 0  # [characters]
        self.ends_chunk = (np.diff(self.indices, append=-1) != 1) | self.ends_paragraph  # [characters]
        ends_run = self.ends_chunk | (classes == _SINGLE) | (np.diff(classes, append=_SPACE) != 0)

        chunks, chunk_indices, chunk_ends = self._split_text(text, self.ends_chunk)
        runs, run_indices, run_ends = self._split_text(text, ends_run)
        remaining = run_ends[run_indices] - np.arange(len(self.indices))
        # Bit 0 is a space before the run, bit 1 after it, and bit 2 after the next run.
        has_space = self.ends_chunk[run_ends].astype(np.int32)
        spacing = np.roll(has_space, 1) + 2 * has_space + 4 * np.roll(has_space, -1)
        columns = {
            "char": characters,
            "category": characters.map_values(_get_category),
            "chunk": take_rows(chunks, chunk_indices),
            "chunk_marks": take_rows(chunks.map_values(_list_marks), chunk_indices),
            "run": take_rows(runs, run_indices),
            "remaining": _number_column(remaining.clip(max=_MAX_REMAINING), _MAX_REMAINING + 1),
            "spacing": _number_column(np.where(ends_run, spacing[run_indices], 8), 9),
        }
        # Only the last character of a run has neighbouring runs, and only in its own paragraph.
        values, run_paragraphs = [*runs.values, "", EMPTY * 2], paragraph_indices[run_ends]
        for name, offset in _RUN_OFFSETS.items():
            neighbours = np.arange(len(run_ends)) + offset
            clipped = neighbours.clip(0, len(run_ends) - 1)
            exists = (neighbours == clipped) & (run_paragraphs[clipped] == run_paragraphs)
            neighbour_codes = np.full(len(self.indices), len(values) - 1, np.int32)
            neighbour_codes[run_ends] = np.where(exists, runs.codes[clipped], len(values) - 2)
            columns[name] = Column(neighbour_codes, values)

        chunk_starts = np.insert(chunk_ends + 1, 0, 0)
        positions = np.arange(len(self.indices)) - chunk_starts[chunk_indices]
        super().__init__(np.append(np.flatnonzero(positions % _MAX_CHUNK_LENGTH == 0), len(self.indices)), columns)

    def _split_text(self, text: str, is_last: np.ndarray) -> tuple[Column, np.ndarray, np.ndarray]:
        """Return the segments that end where `is_last`, each character's segment, and each segment's last character."""
        lasts = np.flatnonzero(is_last)
        starts, ends = self.indices[np.insert(lasts[:-1] + 1, 0, 0)], self.indices[lasts] + 1
        segments = Column.from_values(map(text.__getitem__, map(slice, starts.tolist(), ends.tolist())))
        return segments, np.cumsum(is_last) - is_last, lasts


def _number_column(numbers: np.ndarray, count: int) -> Column:
    return Column(numbers.astype(np.int32), list(map(str, range(count))))


def _classify_character(character: str) -> int:
    if character.isspace():
        return _SPACE
    return _LETTER if _SPACED_LETTER.match(character) else _DIGIT if character.isdecimal() else _SINGLE


def _get_category(character: str) -> str:
    """Return the Unicode category, and for a caseless letter the first word of its name, such as HIRAGANA."""
    category = unicodedata.category(character)
    return unicodedata.name(character, category).split()[0] if category == "Lo" else category


def _list_marks(chunk: str) -> str:
    """Return the distinct characters of `chunk` that are no letters or digits, which identify a URL or an address."""
    return "" if chunk.isalnum() else "".join(sorted({character for character in chunk if not character.isalnum()}))
