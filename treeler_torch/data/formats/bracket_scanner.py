"""A Numba scanner that extracts the words, tags and parse bits from the bytes of bracketed trees.

A word's parse bit is the brackets that open before it and close after it, as in CoNLL-2012: in
`(S (NP (DT a) (NN cat)) ...` they are `(S(NP` and `)`. Empty elements and an `(ID ...)` node beside the tree are not
words, and a bracket that holds no word is in no bit.
"""

import re
from typing import NamedTuple

import numpy as np

from treeler_torch.data.files import Chunk
from treeler_torch.errors import InputError
from treeler_torch.numba_support.jit import inline, kernel

MAX_WORDS = 10_000
MAX_DEPTH = 10_000

_OPEN, _CLOSE, _SPACE = b"() "
_EMPTY_ELEMENT_TAG, _ID_TAG = np.frombuffer(b"-NONE-", np.uint8), np.frombuffer(b"ID", np.uint8)

_OK, _OUTSIDE_TREE, _UNMATCHED_CLOSE, _UNTAGGED, _EMPTY_BRACKET, _UNLABELLED, _WORDLESS, _TOO_LONG, _TOO_DEEP = range(9)
_WORD_ADVICE = "write each word as (TAG word), with -LRB- and -RRB- for round brackets"
_MESSAGE_BY_STATUS = {
    _OUTSIDE_TREE: "{text!r} is outside any tree; a tree starts with (",
    _UNMATCHED_CLOSE: "a ) that closes nothing",
    _UNTAGGED: f"{{text!r}} has no tag of its own; {_WORD_ADVICE}",
    _EMPTY_BRACKET: f"a bracket with nothing in it; {_WORD_ADVICE}",
    _UNLABELLED: "a bracket with no label, inside the tree that starts at {tree}; is a ) missing there?",
    _WORDLESS: "a tree with no words, other than empty elements",
    _TOO_LONG: f"the tree that starts at {{tree}} has over {MAX_WORDS:,} words; is a ) missing there?",
    _TOO_DEEP: f"the tree that starts at {{tree}} is over {MAX_DEPTH:,} brackets deep; is a ) missing there?",
}


class Scan(NamedTuple):
    """The complete trees of a chunk. `tags`, `forms` and `bits` are `[words, 2]`: a start and an end."""

    offsets: np.ndarray  # [trees + 1]
    tags: np.ndarray  # in the chunk's data
    forms: np.ndarray
    bits: np.ndarray  # in `bit_text`
    bit_text: bytes
    remainder_start: int  # of an incomplete last tree, or else the chunk's length


def scan_trees(chunk: Chunk) -> Scan:
    """Scan a chunk. Raise `InputError` at the first syntax error."""
    data = np.frombuffer(chunk.data, np.uint8)
    spans, offsets, bit_text, status, position, tree_start = _scan_bytes(data, chunk.start, chunk.data.count(b")"))
    if status != _OK:
        text = re.split(r"[\s()]", chunk.data[position : position + 30].decode(errors="ignore"))[0]
        message = _MESSAGE_BY_STATUS[status].format(text=text, tree=chunk.format_location(tree_start))
        raise InputError(f"{chunk.format_location(position)}: {message}")
    tags, forms, bits = spans[:, : offsets[-1]]
    return Scan(offsets, tags, forms, bits, bit_text.tobytes(), tree_start)


@inline
def _skip_space(data: np.ndarray, position: int) -> int:
    while position < len(data) and data[position] <= _SPACE:
        position += 1
    return position


@inline
def _find_atom_end(data: np.ndarray, position: int) -> int:
    while position < len(data) and data[position] > _SPACE and data[position] != _OPEN and data[position] != _CLOSE:
        position += 1
    return position


@inline
def _is_tag(data: np.ndarray, start: int, end: int, tag: np.ndarray) -> bool:
    is_equal = end - start == len(tag)
    for index in range(len(tag)):
        is_equal = is_equal and data[start + index] == tag[index]
    return is_equal


@kernel
def _scan_bytes(
    data: np.ndarray, position: int, max_word_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int, int]:
    """Return the spans `[3, max_word_count, 2]` of tags, forms and bits, the tree offsets, the text of the bits, a
    status, the position of any error, and the start of the incomplete tree or else `len(data)`.
    """
    spans, offsets = np.empty((3, max_word_count, 2), np.int64), np.zeros(max_word_count + 1, np.int64)
    text, labels = np.empty(len(data), np.uint8), np.empty((MAX_DEPTH, 2), np.int64)
    word_count = tree_count = size = depth = tree_start = 0
    emitted_depth = 0  # the number of open brackets, from the outermost, that are already in a bit
    status, position = _OK, _skip_space(data, position)
    while position < len(data):
        if not depth:
            tree_start = position
        if data[position] == _OPEN:
            label = _skip_space(data, position + 1)
            label_end = _find_atom_end(data, label)
            form = _skip_space(data, label_end)
            form_end = _find_atom_end(data, form)
            next_position = _skip_space(data, form_end)
            if next_position == len(data):
                return spans, offsets[: tree_count + 1], text[:size], status, position, tree_start
            if form == form_end:
                if data[next_position] == _CLOSE:
                    status = _EMPTY_BRACKET
                elif depth and label == label_end:
                    status = _UNLABELLED
                elif depth == MAX_DEPTH:
                    status = _TOO_DEEP
                else:
                    labels[depth, 0], labels[depth, 1] = label, label_end
                    depth, position = depth + 1, next_position
                    continue
            elif data[next_position] != _CLOSE:
                status, position = _UNTAGGED, form
            elif word_count - offsets[tree_count] == MAX_WORDS:
                status = _TOO_LONG
            else:
                position = next_position
                is_id = depth == 1 and labels[0, 0] == labels[0, 1] and _is_tag(data, label, label_end, _ID_TAG)
                if not (is_id or _is_tag(data, label, label_end, _EMPTY_ELEMENT_TAG)):
                    spans[0, word_count, 0], spans[0, word_count, 1] = label, label_end
                    spans[1, word_count, 0], spans[1, word_count, 1] = form, form_end
                    spans[2, word_count, 0] = size
                    for level in range(emitted_depth, depth):
                        text[size] = _OPEN
                        size += 1
                        for index in range(labels[level, 0], labels[level, 1]):
                            text[size] = data[index]
                            size += 1
                    spans[2, word_count, 1] = size
                    word_count, emitted_depth = word_count + 1, depth
        elif not depth:
            status = _UNMATCHED_CLOSE if data[position] == _CLOSE else _OUTSIDE_TREE
        elif data[position] != _CLOSE:
            status = _UNTAGGED
        else:
            depth -= 1
            if emitted_depth > depth:
                text[size] = _CLOSE
                size, emitted_depth = size + 1, depth
                spans[2, word_count - 1, 1] = size
        if status == _OK and not depth and word_count == offsets[tree_count]:
            status, position = _WORDLESS, tree_start
        if status != _OK:
            break
        if not depth:
            tree_count += 1
            offsets[tree_count] = word_count
        position = _skip_space(data, position + 1)
    return spans, offsets[: tree_count + 1], text[:size], status, position, tree_start if depth else len(data)
