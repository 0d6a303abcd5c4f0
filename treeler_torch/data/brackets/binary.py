"""Binarised constituency trees, as `SpanTree` needs. Each pair of adjacent words is the split point of one phrase."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.data.batch import NO_POSITION, Ranges
from treeler_torch.data.brackets.trees import Brackets, get_category
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.numba_support.jit import kernel

PHRASE_ROLES = ("first", "last", "split", "left_sibling", "right_sibling")
WORD_ROLES = ("word", "left_sibling", "right_sibling")


class Binarised(NamedTuple):
    """For each word, the phrase whose right child starts there. For a sentence's first word it is 0 to 0.

    A label is a unary chain, top first, such as `S VP`. It is empty where the treebank has no bracket.
    """

    starts: np.ndarray  # [words]: fenceposts of the sentence
    ends: np.ndarray
    labels: Column
    owners: Column  # the label of the lowest bracket around both children
    word_labels: Column  # of the word alone

    def get_categories(self) -> Column:
        """Return the lowest category of each phrase's chain; for an added phrase, its owner's followed by `*`."""
        lowest_categories = [get_category(chain.rpartition(" ")[2]) for chain in self.owners.values]
        names, is_added = (
            Column.from_values([*lowest_categories, *(f"{category}*" for category in lowest_categories)]),
            self.labels.codes != self.owners.codes,
        )
        return Column(names.codes[self.owners.codes + len(lowest_categories) * is_added], names.values)


def binarise_brackets(corpus: Corpus, brackets: Brackets) -> Binarised:
    """Convert `brackets` to binary trees. A bracket with more than two children branches to the left."""
    starts, ends, chains = _merge_unary_chains(brackets)
    words, before = np.arange(corpus.word_count), np.repeat(corpus.offsets[:-1], corpus.lengths)
    empty_code = len(chains.values) - 1

    is_single_word = ends - starts == 1
    word_labels = np.full(corpus.word_count, empty_code, np.int32)
    word_labels[starts[is_single_word]] = chains.codes[is_single_word]

    owner_starts, owner_ends = before.copy(), np.repeat(corpus.offsets[1:], corpus.lengths)
    owners = np.full(corpus.word_count, empty_code, np.int32)
    _assign_owners(starts, ends, chains.codes, owner_starts, owner_ends, owners)
    child_ends = words + 1  # of the owner's child that starts at each word
    np.maximum.at(child_ends, starts, ends)
    inner = words > before
    return Binarised(
        ((owner_starts - before) * inner).astype(np.int32),
        ((child_ends - before) * inner).astype(np.int32),
        Column(np.where(child_ends == owner_ends, owners, empty_code), chains.values),
        Column(owners, chains.values),
        Column(word_labels, chains.values),
    )


def _merge_unary_chains(brackets: Brackets) -> Brackets:
    """Merge the brackets that share a span into one. The last of the label values is the empty label."""
    starts, ends, labels = brackets
    tops = np.flatnonzero((np.diff(starts, prepend=-1) != 0) | (np.diff(ends, prepend=-1) != 0))
    sizes = np.diff(tops, append=len(starts))
    codes, names = labels.codes[tops], {name: code for code, name in enumerate(labels.values)}
    for chain in np.flatnonzero(sizes > 1).tolist():
        name = " ".join(labels[bracket] for bracket in range(tops[chain], tops[chain] + sizes[chain]))
        codes[chain] = names.setdefault(name, len(names))
    return Brackets(starts[tops], ends[tops], Column(codes, [*names, ""]))


@kernel
def _assign_owners(
    starts: np.ndarray,
    ends: np.ndarray,
    labels: np.ndarray,
    owner_starts: np.ndarray,
    owner_ends: np.ndarray,
    owners: np.ndarray,
) -> None:
    """For each word, store the lowest bracket that also holds the previous word. Inner brackets overwrite outer."""
    for bracket in range(len(starts)):
        for word in range(starts[bracket] + 1, ends[bracket]):
            owner_starts[word], owner_ends[word], owners[word] = starts[bracket], ends[bracket], labels[bracket]


class BinaryTrees:
    """The trees of a batch, whose P words lie in Q = P - B phrases. `starts` and `ends` `[P]` are as in `Binarised`."""

    def __init__(self, batch: Ranges, starts: np.ndarray, ends: np.ndarray) -> None:
        self.batch = batch
        self.inner = np.flatnonzero(batch.positions > 1)  # [Q]: each phrase's word
        self.rows, self.starts, self.ends = batch.rows[self.inner], starts[self.inner], ends[self.inner]  # [Q]
        # The start and end of the phrase that splits at each fencepost. A sentence's last is the next one's first.
        self._first_posts = batch.compact().starts
        self._span_by_split = np.full((2, len(batch.rows) + 1), NO_POSITION)
        self._span_by_split[:, self.inner] = self.starts, self.ends

    @classmethod
    def from_chart(cls, batch: Ranges, chart: np.ndarray) -> Self:
        rows, starts, ends = np.unravel_index(np.flatnonzero(chart != IGNORE_INDEX), chart.shape)
        phrases = np.flatnonzero(ends - starts > 1)
        # The span before a phrase in the chart is its left child.
        words = (np.cumsum(batch.lengths) - batch.lengths)[rows[phrases]] + ends[phrases - 1]
        spans = np.zeros((2, len(batch.rows)), np.int32)
        spans[:, words] = starts[phrases], ends[phrases]
        return cls(batch, *spans)

    def to_chart(self) -> np.ndarray:
        """Return the trees as the chart `[B, N+1, N+1]` of an unlabelled `SpanTree`."""
        fencepost_count = self.batch.padded_length + 1
        chart = np.full((len(self.batch), fencepost_count, fencepost_count), IGNORE_INDEX)
        chart[self.get_spans()] = 0
        return chart

    def get_spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the batch row, start and end `[Q + P]` of each phrase, and then of each word."""
        words = self.batch.rows, self.batch.positions - 1, self.batch.positions
        rows, starts, ends = map(np.concatenate, zip((self.rows, self.starts, self.ends), words, strict=True))
        return rows, starts, ends

    def get_root_indices(self) -> np.ndarray:
        """Return the indices into `get_spans()` of the spans that cover a whole sentence."""
        rows, starts, ends = self.get_spans()
        return np.flatnonzero(ends - starts == self.batch.lengths[rows])

    def get_right_children(self) -> np.ndarray:
        """Return the indices, below Q, of the phrases that are right children. Binarisation adds none of those."""
        return np.flatnonzero(self._span_by_split[1, self._first_posts[self.rows] + self.starts] == self.ends)

    def get_phrase_roles(self) -> dict[str, np.ndarray]:
        """Return the positions `[Q]` of each phrase's `PHRASE_ROLES`. `split` is the first word of its right child."""
        positions = {"first": self.starts + 1, "last": self.ends, "split": self.batch.positions[self.inner]}
        return positions | self._get_sibling_positions(self.rows, self.starts, self.ends)

    def get_word_roles(self) -> dict[str, np.ndarray]:
        """Return the positions `[P]` of each word's `WORD_ROLES`."""
        positions = self.batch.positions
        return {"word": positions} | self._get_sibling_positions(self.batch.rows, positions - 1, positions)

    def _get_sibling_positions(self, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> dict[str, np.ndarray]:
        """Return the position of the outermost word of each span's sibling."""
        before, after = (
            self._span_by_split[:, self._first_posts[rows] + fencepost_count] for fencepost_count in (starts, ends)
        )
        return {
            "left_sibling": np.where(before[1] == ends, before[0] + 1, NO_POSITION),
            "right_sibling": np.where(after[0] == starts, after[1], NO_POSITION),
        }


def unbinarise_trees(labelled: Sequence[tuple[BinaryTrees, np.ndarray]], chains: Sequence[str]) -> Brackets:
    """Convert batches of trees to brackets. Each comes with an index into `chains` for each span; 0 is no label."""
    parts = [np.empty((3, 0), np.int64)]
    for trees, labels in labelled:
        rows, starts, ends = trees.get_spans()
        before = trees.batch.starts[rows]
        parts.append(np.stack([before + starts, before + ends, labels])[:, labels > 0])
    starts, ends, labels = np.concatenate(parts, axis=1)
    order = np.lexsort((-ends, starts))
    return Brackets(starts[order], ends[order], Column(labels[order], chains))
