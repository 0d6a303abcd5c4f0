"""Aligning the words of a system's output with those of the gold file, by the rules of the CoNLL 2018 `udeval`."""

import unicodedata
from typing import NamedTuple

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.metrics import compare_columns
from treeler_torch.errors import InputError

UNALIGNED = -1

_MAX_RESPELT_FRACTION = 0.25  # a system may normalise some words, but a file with more differences has another text


class Segmentation(NamedTuple):
    """The position of each word's token in a corpus's text, which is its tokens concatenated without spaces."""

    text: str
    starts: np.ndarray  # [words]
    ends: np.ndarray  # [words], exclusive
    is_multiword: np.ndarray  # [words]: whether the word is one of several in its token
    forms: list[str]  # [words]


class Alignment(NamedTuple):
    gold_indices: np.ndarray  # [predicted words]: the gold word that each is paired with, or UNALIGNED
    gold: Segmentation
    predicted: Segmentation


def align_words(gold: Corpus, predicted: Corpus) -> Alignment:
    """Pair the words of two corpora that have the same text.

    Words pair if their tokens cover the same characters. Around multiword tokens, they pair by the longest common
    subsequence of their lower-cased forms. If the texts differ but the sentence lengths are equal, words pair by
    position; `udeval` refuses such files.
    """
    expected, actual = _build_segmentation(gold), _build_segmentation(predicted)
    if expected.text != actual.text:
        _check_respelling(gold, predicted)
        return Alignment(np.arange(gold.word_count), expected, expected)
    if expected.forms == actual.forms and np.array_equal(expected.ends, actual.ends):
        return Alignment(np.arange(gold.word_count), expected, actual)
    return Alignment(_pair_words(expected, actual), expected, actual)


def require_same_words(gold: Corpus, predicted: Corpus) -> None:
    """Raise `InputError` unless word indices mean the same in both corpora. A few words may be spelt differently."""
    if not np.array_equal(gold.offsets, predicted.offsets):
        raise _build_length_mismatch_error(gold, predicted)
    align_words(gold, predicted)


def _build_segmentation(corpus: Corpus) -> Segmentation:
    forms = corpus["form"].map_values(_remove_spaces).tolist()
    surfaces, is_multiword = list(forms), np.zeros(corpus.word_count, bool)
    first_words = np.arange(corpus.word_count)
    for start, end, form in corpus.get_multiword_tokens():
        surfaces[start:end] = [_remove_spaces(form), *[""] * (end - start - 1)]
        forms[start:end] = map(corpus["form"].__getitem__, range(start, end))  # udeval keeps their spaces
        is_multiword[start:end], first_words[start:end] = True, start
    offsets = np.cumsum([0, *map(len, surfaces)])
    return Segmentation("".join(surfaces), offsets[first_words], offsets[1:], is_multiword, forms)


def _remove_spaces(form: str) -> str:
    return (
        form if form.isalnum() else "".join(character for character in form if unicodedata.category(character) != "Zs")
    )


class _Cursor:
    """A position among the words of a segmentation."""

    def __init__(self, segmentation: Segmentation) -> None:
        columns = segmentation.starts, segmentation.ends, segmentation.is_multiword
        self._words: list[list[float]] = [*np.transpose(columns).tolist(), [np.inf, np.inf, False]]  # with a sentinel
        self.index = -1
        self.advance()

    def advance(self) -> None:
        self.index += 1
        self.is_done = self.index == len(self._words) - 1
        self.start, self.end, self.is_multiword = self._words[self.index]

    def is_within(self, region_end: float) -> bool:
        """Return whether the word is in a region: a multiword token must start in it, and any other end in it."""
        return self.start < region_end if self.is_multiword else self.end <= region_end


def _pair_words(gold: Segmentation, predicted: Segmentation) -> np.ndarray:
    gold_indices = np.full(len(predicted.forms), UNALIGNED)
    expected, actual = _Cursor(gold), _Cursor(predicted)
    while not (expected.is_done or actual.is_done):
        if expected.is_multiword or actual.is_multiword:
            gold_region, region = _consume_multiword_region(expected, actual)
            for gold_offset, offset in _match_subsequence(gold.forms[gold_region], predicted.forms[region]):
                gold_indices[region.start + offset] = gold_region.start + gold_offset
        elif (expected.start, expected.end) == (actual.start, actual.end):
            gold_indices[actual.index] = expected.index
            expected.advance()
            actual.advance()
        else:
            (expected if expected.start <= actual.start else actual).advance()
    return gold_indices


def _consume_multiword_region(expected: _Cursor, actual: _Cursor) -> tuple[slice, slice]:
    """Advance both cursors past a run of overlapping multiword tokens, and return the words passed on each side."""
    multiword, other = (expected, actual) if expected.is_multiword else (actual, expected)
    region_end = multiword.end
    if not other.is_multiword and other.start < multiword.start:
        other.advance()
    gold_start, start = expected.index, actual.index
    while expected.is_within(region_end) or actual.is_within(region_end):
        cursor = expected if expected.start <= actual.start else actual
        if cursor.is_multiword:
            region_end = max(region_end, cursor.end)
        cursor.advance()
    return slice(gold_start, expected.index), slice(start, actual.index)


def _match_subsequence(gold_forms: list[str], forms: list[str]) -> list[tuple[int, int]]:
    """Return the index pairs of a longest common subsequence, ignoring case. A tie skips the gold word."""
    left, right = [form.lower() for form in gold_forms], [form.lower() for form in forms]
    lengths = [[0] * (len(right) + 1) for _ in range(len(left) + 1)]  # for the suffixes left[i:] and right[j:]
    for i in reversed(range(len(left))):
        for j in reversed(range(len(right))):
            is_match = left[i] == right[j]
            lengths[i][j] = lengths[i + 1][j + 1] + 1 if is_match else max(lengths[i + 1][j], lengths[i][j + 1])
    pairs, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] == right[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif lengths[i][j] == lengths[i + 1][j]:
            i += 1
        else:
            j += 1
    return pairs


def _check_respelling(gold: Corpus, predicted: Corpus) -> None:
    """Raise `InputError` unless the sentences have equal lengths, and few words differ."""
    if not np.array_equal(gold.offsets, predicted.offsets):
        raise _build_length_mismatch_error(gold, predicted)
    is_respelt = ~compare_columns(gold["form"], predicted["form"])
    if is_respelt.mean() > _MAX_RESPELT_FRACTION:
        word = int(is_respelt.argmax())
        raise InputError(
            f"{predicted.format_location(word)}: {predicted['form'][word]!r} is {gold['form'][word]!r} in "
            f"{gold.format_location(word)}, and {is_respelt.mean():.0%} of the words differ; the texts must match"
        )


def _build_length_mismatch_error(gold: Corpus, predicted: Corpus) -> InputError:
    """Return the error for the first sentence whose length differs, or that one corpus lacks."""
    common_count = min(len(gold), len(predicted))
    for sentence in np.flatnonzero(gold.lengths[:common_count] != predicted.lengths[:common_count])[:1]:
        return InputError(
            f"{predicted.format_sentence_location(sentence)}: this sentence has {predicted.lengths[sentence]} words, "
            f"but that of {gold.format_sentence_location(sentence)} has {gold.lengths[sentence]}"
        )
    longer = gold if len(gold) > common_count else predicted
    return InputError(
        f"{longer.format_sentence_location(common_count)}: the other file ends before this sentence; "
        f"the gold one has {len(gold):,} sentences and the prediction {len(predicted):,}"
    )
