"""Tf-idf features of texts: words, word pairs and character n-grams."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.numba_support.jit import inline, kernel

WordFeature = Literal["word", "stem", "bigram", "pair"]

# The low bits of an n-gram's 32-bit key are its kind.
_KINDS = [*get_args(WordFeature), "bias", "characters"]
_WORD, _STEM, _BIGRAM, _PAIR, _BIAS, _CHARACTERS = range(len(_KINDS))
_KIND_MASK = 7

_SPACE = ord(" ")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PREFIX_SHIFT = 14


class NgramSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    words: list[WordFeature] = ["word", "bigram", "pair"]
    characters: list[PositiveInt] = [2, 3, 4]
    stem_length: PositiveInt = 4
    pair_distance: int = Field(default=12, ge=1, le=100)
    most: PositiveInt = 500_000


class _NormalizationTable(dict[int, str]):
    """A table for `str.translate` that folds case and separates words with spaces."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        is_unspaced = (
            unicodedata.east_asian_width(character) == "W" and not "가" <= character <= "힣"
        )  # Korean has spaces
        if category == "Cf":  # invisible, as a soft hyphen is
            self[code] = ""
        elif category[0] in "ZC":
            self[code] = " "
        else:
            self[code] = f" {character} " if is_unspaced or category[0] in "PS" else character.casefold()
        return self[code]


_NORMALIZATION_TABLE = _NormalizationTable()


class _TextKeys(NamedTuple):
    """Text `t` has `keys[offsets[t]:offsets[t + 1]]`, with repeats."""

    offsets: np.ndarray  # [texts + 1]
    keys: np.ndarray  # [K] uint32
    spans: np.ndarray  # [K, 2] offsets into `normalized_text`; empty unless `with_spans` is set
    normalized_text: str


class Ngrams:
    """The n-gram vocabulary of a training corpus. Feature indices follow the order of the keys.

    `vocabulary` holds the sorted `keys`, their document frequencies `counts`, and the number of training `texts`.
    """

    def __init__(self, settings: NgramSettings, vocabulary: Mapping[str, list[int] | int]) -> None:
        self._settings = settings
        self._keys = np.array(vocabulary["keys"], np.uint32)
        self._idf = (1 + np.log((1 + np.array(vocabulary["texts"])) / (1 + np.array(vocabulary["counts"])))).astype(
            np.float32
        )
        self._prefix_offsets = _build_prefix_offsets(self._keys)

    @staticmethod
    def build_vocabulary(settings: NgramSettings, texts: Sequence[str]) -> dict[str, list[int] | int]:
        """Return the vocabulary of the `settings.most` n-grams with the highest document frequency in `texts`."""
        text_keys = _find_keys(settings, texts)
        keys = np.unique(text_keys.keys, return_counts=True)[0]  # `return_counts` selects NumPy's faster algorithm
        _, features, _ = _compute_tfidf(
            text_keys.offsets, text_keys.keys, keys, _build_prefix_offsets(keys), np.ones(len(keys), np.float32)
        )
        counts = np.bincount(features)
        # Pairs that only one text has would be half of all features, and add nothing to its other n-grams.
        useful = np.flatnonzero((counts > 1) | (keys & _KIND_MASK != _PAIR))
        most_frequent = np.sort(useful[np.argsort(-counts[useful], kind="stable")[: settings.most]])
        return {"keys": keys[most_frequent].tolist(), "counts": counts[most_frequent].tolist(), "texts": len(texts)}

    def __len__(self) -> int:
        return len(self._keys)

    def encode(self, texts: Sequence[str]) -> SparseRows:
        """Return a row of tf-idf values for each text."""
        offsets, keys, *_ = _find_keys(self._settings, texts)
        return SparseRows(*_compute_tfidf(offsets, keys, self._keys, self._prefix_offsets, self._idf))

    def get_feature_name(self, feature: int, text: str) -> str:
        """Return a readable name for a feature index, given a text that contains the feature."""
        _, keys, spans, normalized_text = _find_keys(self._settings, [text], with_spans=True)
        start, end = spans[np.argmax(keys == self._keys[feature])]
        kind, ngram = self._keys[feature] & _KIND_MASK, normalized_text[start:end]
        if kind == _PAIR:
            ngram = (
                f"{ngram.split()[0][: self._settings.stem_length]} … {ngram.split()[-1][: self._settings.stem_length]}"
            )
        return _KINDS[kind] if kind == _BIAS else f"{_KINDS[kind]} {ngram!r}"


def _build_prefix_offsets(keys: np.ndarray) -> np.ndarray:
    """Return the index in the sorted `keys` at which each value of the top bits starts."""
    prefixes = np.bincount(keys >> _PREFIX_SHIFT, minlength=2 ** (32 - _PREFIX_SHIFT))
    return np.cumulative_sum(prefixes, dtype=np.int32, include_initial=True)


def _find_keys(settings: NgramSettings, texts: Sequence[str], with_spans: bool = False) -> _TextKeys:
    normalized = [
        " ".join(["", *unicodedata.normalize("NFKC", text).translate(_NORMALIZATION_TABLE).split(), ""])
        for text in texts
    ]
    normalized_text, bounds = "".join(normalized), np.cumsum([0, *map(len, normalized)])
    is_enabled = np.array([kind in settings.words for kind in _KINDS])
    max_key_count = (
        normalized_text.count(" ") * (3 + settings.pair_distance * is_enabled[_PAIR])
        + len(normalized_text) * len(settings.characters) * 2
    )
    text_keys = _TextKeys(
        np.zeros_like(bounds),
        np.empty(max_key_count, np.uint32),
        np.empty((max_key_count * with_spans, 2), np.int64),
        normalized_text,
    )
    codes, sizes = np.frombuffer(normalized_text.encode("utf-32-le"), "<u4"), np.array(settings.characters, np.int64)
    _list_keys(codes, bounds, is_enabled, sizes, settings.stem_length, settings.pair_distance, *text_keys[:3])
    return text_keys._replace(keys=text_keys.keys[: text_keys.offsets[-1]])


@inline
def _mix_hash(state: np.uint64, value: np.uint64) -> np.uint64:
    product = (state + np.uint64(value)) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


@inline
def _hash_range(codes: np.ndarray, start: int, end: int) -> np.uint64:
    state = np.uint64(0)
    for position in range(start, end):
        state = _mix_hash(state, codes[position])
    return state


@inline
def _append_key(
    keys: np.ndarray, spans: np.ndarray, count: int, kind: int, state: np.uint64, start: int, end: int
) -> int:
    keys[count] = np.int64(state >> np.uint64(32)) & ~_KIND_MASK | kind
    if len(spans):
        spans[count, 0], spans[count, 1] = start, end
    return count + 1


@kernel
def _list_keys(
    codes: np.ndarray,
    bounds: np.ndarray,
    is_enabled: np.ndarray,
    sizes: np.ndarray,
    stem_length: int,
    distance: int,
    offsets: np.ndarray,
    keys: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Fill the fields of `_TextKeys`. Text `t` is `codes[bounds[t]:bounds[t + 1]]`, with a space around each word."""
    stems, starts, count = (
        np.empty(distance, np.uint64),
        np.empty(distance, np.int64),
        0,
    )  # ring buffers of the preceding words
    for text in range(len(bounds) - 1):
        first, last = bounds[text], bounds[text + 1]
        count = _append_key(keys, spans, count, _BIAS, np.uint64(0), first, first)
        words, previous, start = 0, first, first + 1
        for end in range(start, last):
            if codes[end] != _SPACE:
                continue
            stem_end = min(end, start + stem_length)
            stem = _hash_range(codes, start, stem_end)
            if is_enabled[_WORD]:
                count = _append_key(keys, spans, count, _WORD, _hash_range(codes, start, end), start, end)
            if is_enabled[_STEM]:
                count = _append_key(keys, spans, count, _STEM, stem, start, stem_end)
            if is_enabled[_BIGRAM]:
                count = _append_key(keys, spans, count, _BIGRAM, _hash_range(codes, previous, end), previous, end)
                if end == last - 1:
                    count = _append_key(keys, spans, count, _BIGRAM, _hash_range(codes, start, last), start, last)
            for other in range(min(words, distance) if is_enabled[_PAIR] else 0):
                count = _append_key(keys, spans, count, _PAIR, _mix_hash(stem, stems[other]), starts[other], end)
            for size in sizes:
                for left in range(start - 1, end + 2 - size):
                    count = _append_key(
                        keys, spans, count, _CHARACTERS, _hash_range(codes, left, left + size), left, left + size
                    )
            stems[words % distance], starts[words % distance] = stem, start
            words, previous, start = words + 1, start, end + 1
        offsets[text + 1] = count


@kernel
def _compute_tfidf(
    bounds: np.ndarray, keys: np.ndarray, known_keys: np.ndarray, prefix_offsets: np.ndarray, idf: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return CSR rows with the value (1 + log count) * idf for each known key.

    The character n-grams of a row are scaled to unit norm, and so are its other features.
    """
    offsets, features, values = np.zeros_like(bounds), np.empty_like(keys), np.empty(len(keys), np.float32)
    counts, squares, end = np.zeros(len(known_keys), np.int32), np.empty(2), 0
    for text in range(len(bounds) - 1):
        start = end
        for key in keys[bounds[text] : bounds[text + 1]]:
            for feature in range(prefix_offsets[key >> _PREFIX_SHIFT], prefix_offsets[(key >> _PREFIX_SHIFT) + 1]):
                if known_keys[feature] == key:
                    features[end] = feature
                    end += counts[feature] == 0
                    counts[feature] += 1
        squares[0] = squares[1] = 0
        for entry in range(start, end):
            feature = features[entry]
            values[entry] = idf[feature] * (1 + np.log(counts[feature]) if counts[feature] > 1 else 1)
            squares[int(known_keys[feature] & _KIND_MASK == _CHARACTERS)] += values[entry] ** 2
            counts[feature] = 0
        for entry in range(start, end):
            values[entry] /= np.sqrt(squares[int(known_keys[features[entry]] & _KIND_MASK == _CHARACTERS)])
        offsets[text + 1] = end
    return offsets, features[:end], values[:end]
