"""Numba kernels over the bytes of a file with one word a line: scanning its lines, reading and replacing fields."""

import numpy as np

from treeler_torch.data.corpus import Column
from treeler_torch.numba_support.jit import inline, kernel

OK, WRONG_WIDTH, BLANK_FIELD, WRONG_ID = range(4)  # the status that `scan_lines` returns

_TAB, _NEWLINE, _SPACE, _HASH, _HYPHEN, _DOT, _ZERO, _NINE, _EQUALS = b"\t\n #-.09="
_DOCUMENT_START = tuple(b"-DOCSTART-")


@inline
def _find_next_field(data: np.ndarray, start: int, separator: int) -> tuple[int, int]:
    """Return the span of the next field, without surrounding white space. The field must exist."""
    while data[np.uint64(start)] <= _SPACE:
        start += 1
    end = position = start
    while position < len(data):
        byte = data[np.uint64(position)]
        position += 1
        if byte > _SPACE:
            end = position
        elif byte in (separator, _TAB, _NEWLINE):
            break
    return start, end


@inline
def _parse_number(data: np.ndarray, position: int) -> tuple[int, int]:
    """Return the value and the end of the digits at `position`. Another byte must follow them."""
    value = 0
    while _ZERO <= data[position] <= _NINE and value < 2**40:
        value = 10 * value + data[position] - _ZERO
        position += 1
    return value, position


@inline
def _count_fields(data: np.ndarray, start: int, separator: int) -> tuple[int, int, int]:
    """Return the end of the line at `start`, its number of fields, and its number of non-blank fields."""
    end, field_count, filled_count, is_filled = start, 1, 0, False
    while end < len(data) and data[np.uint64(end)] != _NEWLINE:
        byte = data[np.uint64(end)]
        is_separator = (byte == _TAB) | (byte == separator)
        field_count += is_separator
        filled_count += is_filled & is_separator
        is_filled = (is_filled & (not is_separator)) | (byte > _SPACE)
        end += 1
    return end, field_count, filled_count + is_filled


@inline
def _is_document_start(data: np.ndarray, start: int, end: int) -> bool:
    length = 0
    while length < min(len(_DOCUMENT_START), end - start) and data[start + length] == _DOCUMENT_START[length]:
        length += 1
    return length == len(_DOCUMENT_START)


@inline
def _is_comment(data: np.ndarray, start: int, end: int, requires_equals: bool) -> bool:
    """Return whether a line that starts with # is `# key = value`, or unless `requires_equals`, `# anything`."""
    if end - start < 3 or data[start + 1] != _SPACE or data[start + 2] <= _SPACE:
        return False
    for position in range(start + 3, end - 1):
        if data[position - 1] == _SPACE and data[position] == _EQUALS and data[position + 1] <= _SPACE:
            return True
    return not requires_equals


@kernel
def scan_lines(
    data: np.ndarray,
    start: int,
    max_word_count: int,
    width: int,
    separator: int,
    has_word_ids: bool,
    is_treebank: bool,
    has_full_width_comments: bool,
) -> tuple[np.ndarray, np.ndarray, int, int, int]:
    """Find the words and sentences of `data[start:]`, whose lines have `width` fields. The flags are `ColumnLayout`'s.

    In a treebank, IDs count from 1, no field is blank, and multiword tokens and empty nodes are skipped.

    Returns:
        The start of each word's line, the sentence offsets, a status, and for a status other than `OK` the start of
        the invalid line and the ID expected there.
    """
    line_starts, offsets = np.empty(max_word_count, np.int64), np.zeros(max_word_count + 1, np.int64)
    word_count, sentence_count, expected_id, status = 0, 0, 1, OK
    while start <= len(data) + 1 and status == OK:  # a virtual blank line past the end closes the last sentence
        end, field_count, filled_count = _count_fields(data, start, separator)
        is_first = word_count == offsets[sentence_count]
        could_be_word = 1 < filled_count == width and not (is_first and has_full_width_comments)
        if filled_count == 0 or (not is_treebank and _is_document_start(data, start, end)):
            sentence_count += not is_first
            offsets[sentence_count], expected_id = word_count, 1
        elif data[start] == _HASH and (
            has_word_ids
            or ((is_first or not could_be_word) and _is_comment(data, start, end, could_be_word or not is_first))
        ):
            pass
        elif (field_count if is_treebank else filled_count) != width:
            status = WRONG_WIDTH
        elif filled_count != width:
            status = BLANK_FIELD
        else:
            id_start, id_end = _find_next_field(data, start, separator)
            word_id, digits_end = _parse_number(data, id_start) if has_word_ids else (expected_id, id_end)
            if is_treebank and id_start < digits_end < id_end and data[digits_end] in (_HYPHEN, _DOT):
                status = OK if digits_end + 1 < id_end == _parse_number(data, digits_end + 1)[1] else WRONG_ID
            elif digits_end == id_end and (word_id == expected_id or (is_first and not is_treebank)):
                line_starts[word_count] = start
                word_count, expected_id = word_count + 1, word_id + 1
            else:
                status = WRONG_ID
        if status == OK:
            start = end + 1
    return line_starts[:word_count], offsets[: sentence_count + 1], status, start, expected_id


@inline
def _are_equal(data: np.ndarray, start: int, end: int, other_start: int, other_end: int) -> bool:
    if end - start != other_end - other_start:
        return False
    while start < end and data[np.uint64(start)] == data[np.uint64(other_start)]:
        start += 1
        other_start += 1
    return start == end


@inline
def _append_bytes(output: np.ndarray, size: int, source: np.ndarray, start: int, end: int) -> int:
    """Copy `source[start:end]` to `output[size:]`, and return the new size."""
    for index in range(end - start):
        output[np.uint64(size + index)] = source[np.uint64(start + index)]
    return size + end - start


@kernel
def find_field_spans(data: np.ndarray, line_starts: np.ndarray, field_index: int, separator: int) -> np.ndarray:
    """Return the start and end `[words, 2]` of one field in each word's line."""
    spans = np.empty((len(line_starts), 2), np.int64)
    for word in range(len(line_starts)):
        start = end = line_starts[word]
        for _ in range(field_index + 1):
            start, end = _find_next_field(data, end, separator)
        spans[word, 0], spans[word, 1] = start, end
    return spans


def intern_spans(data: bytes, spans: np.ndarray) -> Column:
    """Dictionary-encode the UTF-8 strings at `spans` `[words, 2]`. None may contain a line feed."""
    codes, texts = _intern_spans(np.frombuffer(data, np.uint8), spans)
    return Column(codes, texts.tobytes().decode().split("\n")[:-1])


@kernel
def _intern_spans(data: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each span's code, and the distinct strings in code order, each followed by a line feed."""
    codes, offsets = np.empty(len(spans), np.int32), np.zeros(len(spans) + 1, np.int64)
    size = len(spans)
    for word in range(len(spans)):
        size += spans[word, 1] - spans[word, 0]
    texts = np.empty(size, np.uint8)
    mask = (4 << int(np.log2(len(spans) + 1))) - 1
    table = np.full(mask + 1, -1, np.int32)  # open addressing, at most half full
    value_count = 0
    for word in range(len(spans)):
        start, digest = offsets[value_count], 0
        end = _append_bytes(texts, start, data, spans[word, 0], spans[word, 1])
        for position in range(start, end):
            digest = (digest ^ texts[np.uint64(position)]) * 0x2545F4914F6CDD1D
        slot = (digest >> 32) & mask
        while table[slot] >= 0 and not _are_equal(
            texts, start, end, offsets[table[slot]], offsets[table[slot] + 1] - 1
        ):
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], texts[end] = value_count, _NEWLINE
            value_count += 1
            offsets[value_count] = end + 1
        codes[word] = table[slot]
    return codes, texts[: offsets[value_count]]


@kernel
def splice_fields(
    data: np.ndarray,
    line_starts: np.ndarray,
    separator: int,
    edits: np.ndarray,
    text_indices: np.ndarray,
    texts: np.ndarray,
    text_offsets: np.ndarray,
    output: np.ndarray,
) -> int:
    """Copy `data` to `output` with E edits in each word's line, and return the output's size.

    Args:
        edits: `[E, 2]`, sorted: a field index, and 1 to insert the text after that field or 0 to replace it.
        text_indices: `[E, words]`: which text each edit uses. Text `i` starts at `texts[text_offsets[i]]`.
    """
    size = copied = 0
    for word in range(len(line_starts)):
        field_index, start, end = -1, line_starts[word], line_starts[word]
        for edit in range(len(edits)):
            while field_index < edits[edit, 0]:
                start, end = _find_next_field(data, end, separator)
                field_index += 1
            text_index = text_indices[edit, word]
            size = _append_bytes(output, size, data, copied, end if edits[edit, 1] else start)
            size = _append_bytes(output, size, texts, text_offsets[text_index], text_offsets[text_index + 1])
            copied = end
    return _append_bytes(output, size, data, copied, len(data))
