"""Batches of a corpus's sentences, and the conversion between flat and padded layouts of their words."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.data.corpus import Corpus

NO_POSITION = -(2**30)  # the position of a word that does not exist; no offset brings it into a sentence

Fill = int | tuple[int, ...]  # the value of padding: one for all columns, or one for each

_BATCHES_SORTED_TOGETHER = 16


class Ranges:
    """B ranges of consecutive words, P words in all, and their layout in an array `[B, N]`.

    The index arrays are computed on first use, since a training step on a GPU needs none of them.

    Attributes:
        starts, lengths: `[B]`, the index of each range's first word, and its word count.
        padded_length: N, which is by default the greatest length.
        step: the index of the training step that the ranges belong to, or 0.
        uploads: the copies of `starts`, `lengths` and `step` that exist on devices, by device.
    """

    def __init__(
        self, starts: np.ndarray, lengths: np.ndarray, padded_length: int | None = None, step: int = 0
    ) -> None:
        self.starts, self.lengths, self.step = starts, lengths, step
        self.padded_length = int(lengths.max(initial=0)) if padded_length is None else padded_length
        self.uploads: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def mask(self) -> np.ndarray:
        """`[B, N]`, false in the padding."""
        return np.arange(self.padded_length) < self.lengths[:, None]

    @cached_property
    def rows(self) -> np.ndarray:
        """`[P]`, the index of each word's range."""
        return np.arange(len(self)).repeat(self.lengths)

    @cached_property
    def positions(self) -> np.ndarray:
        """`[P]`, each word's position in its range, from 1. Position 0 is a sentence's root."""
        return self._enumerate_words(np.ones_like(self.lengths))

    @cached_property
    def word_indices(self) -> np.ndarray:
        """`[P]`, each word's index in the corpus."""
        return self._enumerate_words(self.starts)

    @cached_property
    def flat_indices(self) -> np.ndarray:
        """`[P]`, each word's index in the flattened `[B, N]`."""
        return self._enumerate_words(np.arange(len(self)) * self.padded_length)

    def pad(self, values: np.ndarray, fill: Fill = IGNORE_INDEX) -> np.ndarray:
        """Gather integers `[words]` into int64 `[B, N]`, or `[words, C]` into `[C, B, N]`, with `fill` as padding."""
        padded = np.full((*values.shape[1:], len(self) * self.padded_length), np.array(fill)[..., None])
        padded[..., self.flat_indices] = values[self.word_indices].T
        return padded.reshape(*values.shape[1:], len(self), self.padded_length)

    def compact(self) -> "Ranges":
        """Return ranges of the same lengths that index an array `[P]`."""
        return Ranges(self._offsets[:-1], self.lengths, self.padded_length)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.concatenate([[0], self.lengths.cumsum()])

    def _enumerate_words(self, firsts: np.ndarray) -> np.ndarray:
        """Return consecutive integers `[P]` for the words of each range, starting at its entry of `firsts` `[B]`."""
        return (firsts - self._offsets[:-1]).repeat(self.lengths) + np.arange(self._offsets[-1])


class Batch(Ranges):
    """The `sentences` `[B]` of a corpus, by index."""

    def __init__(self, corpus: Corpus, sentences: np.ndarray, padded_length: int | None = None, step: int = 0) -> None:
        super().__init__(corpus.offsets[sentences], corpus.lengths[sentences], padded_length, step)
        self.sentences = sentences

    def split(self, corpus: Corpus, max_elements: int, power: int) -> list["Batch"]:
        """Return batches of the same sentences with `B * N ** power <= max_elements`: this one, if it is so small."""
        if len(self) * self.padded_length**power <= max_elements:
            return [self]
        groups = group_by_length(self.lengths, max_elements, power)
        return [Batch(corpus, self.sentences[rows], step=self.step) for rows in groups]


def get_sentence_ranges(corpus: Corpus) -> Ranges:
    """Return the ranges of all sentences of a corpus."""
    return Ranges(corpus.offsets[:-1], corpus.lengths)


def sample_batch_indices(
    lengths: np.ndarray, size: int, generator: np.random.Generator, by_length: bool
) -> list[np.ndarray]:
    """Shuffle the indices of `lengths` into groups of `size`. `by_length` groups similar lengths, to reduce padding."""
    order = generator.permutation(len(lengths))
    if by_length:
        pools = np.arange(len(order)) // (size * _BATCHES_SORTED_TOGETHER)
        keys = pools * (lengths.max() + 1) + lengths[order]
        order = order[np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")]  # 16 bits sort by radix
    groups = [order[start : start + size] for start in range(0, len(order), size)]
    return [groups[index] for index in generator.permutation(len(groups))] if by_length else groups


def iter_batches_by_length(
    corpus: Corpus, max_elements: int, power: int, max_batch_size: int | None = None
) -> Iterator[Batch]:
    return (Batch(corpus, group) for group in group_by_length(corpus.lengths, max_elements, power, max_batch_size))


def group_by_length(
    lengths: np.ndarray, max_elements: int, power: int, max_batch_size: int | None = None
) -> Iterator[np.ndarray]:
    """Yield the indices of nonzero `lengths`, longest first, in groups with `B * N ** power <= max_elements`."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(order):
        group = order[: max(1, max_elements // int(lengths[order[0]]) ** power)][:max_batch_size]
        yield group
        order = order[len(group) :]
