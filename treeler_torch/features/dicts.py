"""Feature dicts in CRFsuite's formats as sparse rows.

msgspec serializes the dicts as MessagePack, and a compiled loop parses that. This takes half the time of a Python loop.
"""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from treeler_torch.data.formats.fields import intern_spans
from treeler_torch.errors import InputError
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.numba_support.jit import inline, kernel

_WORDS_PER_CHUNK = 2**14
_MAX_DEPTH = 32
_BUFFER_FULL, _DONE = -2, -1

_OTHER, _MAP, _ARRAY, _STRING, _UNSIGNED, _SIGNED, _FLOAT = range(7)
_COLON, _LINE_FEED, _VERTICAL_TAB = b":\n\v"


def _build_format_table() -> np.ndarray:
    """Return `[256, 3]`: for each MessagePack type byte, its kind, the size of its argument, and its inline value."""
    formats = np.zeros((256, 3), np.int64)
    for kind, first, numbers in [
        (_SIGNED, 0x00, range(128)),
        (_MAP, 0x80, range(16)),
        (_ARRAY, 0x90, range(16)),
        (_STRING, 0xA0, range(32)),
        (_SIGNED, 0xC2, [False, True]),
        (_SIGNED, 0xE0, range(-32, 0)),
    ]:
        formats[first : first + len(numbers)] = [(kind, 0, number) for number in numbers]
    for kind, first, sizes in [
        (_FLOAT, 0xCB, [8]),
        (_UNSIGNED, 0xCC, [1, 2, 4, 8]),
        (_SIGNED, 0xD0, [1, 2, 4, 8]),
        (_STRING, 0xC4, [1, 2, 4]),  # bytes
        (_STRING, 0xD9, [1, 2, 4]),
        (_ARRAY, 0xDC, [2, 4]),
        (_MAP, 0xDE, [2, 4]),
    ]:
        formats[first : first + len(sizes)] = [(kind, size, 0) for size in sizes]
    return formats


_FORMATS = _build_format_table()


def encode_feature_dicts(
    sentences: Sequence[Sequence[Any]], feature_indices: dict[str, int], learn: bool
) -> SparseRows:
    """Return one row for each word. An unknown feature is added to `feature_indices` if `learn`, or else ignored."""
    words = list(itertools.chain.from_iterable(sentences))
    chunks = [SparseRows.from_arrays([0], [], [])]
    for first in range(0, len(words), _WORDS_PER_CHUNK):
        names, spans, values, ends, status = _flatten_features(words[first : first + _WORDS_PER_CHUNK])
        if status != _DONE:
            starts = np.cumsum([0, *map(len, sentences)])
            sentence = np.searchsorted(starts, first + status, side="right") - 1
            raise InputError(
                f"X[{sentence}][{first + status - starts[sentence]}] is {words[first + status]!r:.200}, but a word's "
                "features must be a list of strings, or a dict from strings to strings, finite numbers, booleans, "
                "numeric arrays, and such lists and dicts"
            )
        try:
            column = intern_spans(names, spans)
        except UnicodeDecodeError:
            raise InputError("a feature in X is bytes that are not UTF-8; decode them to str first") from None
        if learn:
            indices = [feature_indices.setdefault(name, len(feature_indices)) for name in column.values]
        else:
            indices = [feature_indices.get(name, -1) for name in column.values]
        features = np.array(indices, np.int32)[column.codes]
        values[features < 0] = 0
        chunks.append(SparseRows.from_arrays(ends + chunks[-1].offsets[-1], features.clip(min=0), values))
    return SparseRows(*map(np.concatenate, zip(*chunks, strict=True)))


def _to_builtin(value: Any) -> Any:
    """Convert a value that msgspec does not support to a built-in type, or to None, which the parser rejects."""
    for base, builtin in [(str, str), (bytes, bytes), (Real | np.bool_, float), (Mapping, dict)]:
        if isinstance(value, base):
            return builtin(value)
    if not hasattr(value, "__array__"):
        return None
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return array.tolist() if array.ndim else None
    # A vector is one numeric feature for each dimension.
    return {str(index): float(number) for index, number in enumerate(array.flat)} if array.ndim else float(array)


def _flatten_features(words: list[Any]) -> tuple[bytes, np.ndarray, np.ndarray, np.ndarray, int]:
    """Return the feature names, their spans `[K, 2]` and values `[K]`, each word's end offset, and the status."""
    try:
        data = np.frombuffer(
            msgspec.msgpack.Encoder(enc_hook=_to_builtin, decimal_format="number").encode(words), np.uint8
        )
    except (UnicodeError, OverflowError, RecursionError) as error:
        raise InputError(f"a feature cannot be serialized: {error}") from None
    spans, values = np.empty((len(data), 2), np.int64), np.empty(len(data), np.float32)
    ends, status, capacity = np.zeros(len(words), np.int64), _BUFFER_FULL, len(data)
    while status == _BUFFER_FULL:  # nested features repeat their prefix, so the names can outgrow the data
        names, capacity = np.empty(2 * capacity, np.uint8), 2 * capacity
        status, size = _parse_features(data, _FORMATS, names, spans, values, ends)
    return names[:size].tobytes(), spans[: ends[-1]], values[: ends[-1]], ends, status


@inline
def _read_header(data: np.ndarray, formats: np.ndarray, offset: int) -> tuple[int, int, int]:
    """Return a value's kind, its size or the bits of its number, and the offset of its content."""
    kind, size, number = (
        formats[data[np.uint64(offset)], 0],
        formats[data[np.uint64(offset)], 1],
        formats[data[np.uint64(offset)], 2],
    )
    for byte in range(size):
        number = number << 8 | data[np.uint64(offset + 1 + byte)]
    if kind == _SIGNED and size:
        number = number << (64 - 8 * size) >> (64 - 8 * size)
    return kind, number, offset + 1 + size


@inline
def _copy_name(source: np.ndarray, start: int, size: int, names: np.ndarray, end: int) -> int:
    for index in range(size):
        byte = source[np.uint64(start + index)]
        names[np.uint64(end + index)] = _VERTICAL_TAB if byte == _LINE_FEED else byte  # which `intern` reserves
    return end + size


@kernel
def _parse_features(
    data: np.ndarray, formats: np.ndarray, names: np.ndarray, spans: np.ndarray, values: np.ndarray, ends: np.ndarray
) -> tuple[int, int]:
    """Fill the outputs. Returns `_DONE`, `_BUFFER_FULL` or the index of an invalid word, and the size of `names`."""
    offset, count, end = _read_header(data, formats, 0)[2], 0, 0
    stack = np.empty((_MAX_DEPTH, 4), np.int64)  # the stack of enclosing containers
    for word in range(len(ends)):
        container, remaining, offset = _read_header(data, formats, offset)
        if container != _MAP and container != _ARRAY:
            return word, end
        depth, prefix, prefix_size = 0, end, 0
        while remaining or depth:
            if not remaining:
                depth -= 1
                container, remaining, prefix, prefix_size = (
                    stack[depth, 0],
                    stack[depth, 1],
                    stack[depth, 2],
                    stack[depth, 3],
                )
                continue
            kind, size, offset = _read_header(data, formats, offset)
            if kind != _STRING or depth == _MAX_DEPTH:
                return word, end
            if end + prefix_size + len(data) - offset >= len(names):
                return _BUFFER_FULL, end
            start, value = end, 1.0
            end = _copy_name(data, offset, size, names, _copy_name(names, prefix, prefix_size, names, end))
            offset, remaining = offset + size, remaining - 1
            if container == _MAP:
                kind, size, offset = _read_header(data, formats, offset)
                if kind == _STRING:
                    names[end] = _COLON
                    end, offset = _copy_name(data, offset, size, names, end + 1), offset + size
                elif kind in (_MAP, _ARRAY):
                    stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = (
                        container,
                        remaining,
                        prefix,
                        prefix_size,
                    )
                    names[end] = _COLON
                    depth, end, value = depth + 1, end + 1, 0.0
                    container, remaining, prefix, prefix_size = kind, size, start, end - start
                elif kind == _FLOAT:
                    value = np.int64(size).view(np.float64)
                else:
                    value = np.float64(np.uint64(size)) if kind == _UNSIGNED else np.float64(size)
            if kind == _OTHER or not np.isfinite(np.float32(value)):
                return word, end
            if value:
                spans[count, 0], spans[count, 1], values[count] = start, end, value
                count += 1
        ends[word] = count
    return _DONE, end
