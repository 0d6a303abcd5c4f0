"""Constituency trees as arrays of labelled spans, and their conversion to text."""

import re
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus

TAGS = "xpos"  # the columns of a bracket file, beside `form`
BITS = "bracket bits"
TREE = "tree"  # the predicted column: each sentence's tree, as text

_OUTER_LABELS = frozenset(["", "ROOT", "TOP", "VROOT", "S1"])
_AFTER_CATEGORY = re.compile(r"(?<=.)[-=].*")
_INDEX = re.compile(r"(?<=.)[-=]\d+(?=[-=]|$)")
_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-"} | dict.fromkeys(map(chr, range(33)), "\N{NO-BREAK SPACE}"))


def get_category(label: str) -> str:
    """Return `NP` for `NP-SBJ-1`."""
    return _AFTER_CATEGORY.sub("", label)


def strip_indices(label: str) -> str:
    """Return `NP-SBJ` for `NP-SBJ-1` or `NP-SBJ=2`."""
    return _INDEX.sub("", label)


def escape_word(word: str) -> str:
    """Replace the round brackets and white space that a word in a tree cannot contain."""
    return word if word.isalnum() else word.translate(_ESCAPES) or EMPTY


def unescape_words(words: Column) -> Column:
    """Replace `-LRB-` and `-RRB-` by round brackets."""
    return words.map_values(lambda word: word.replace("-LRB-", "(").replace("-RRB-", ")"))


class Brackets(NamedTuple):
    """The brackets above the tags of a corpus, in the order in which they open."""

    starts: np.ndarray  # [K]: the index in the corpus of each one's first word
    ends: np.ndarray  # [K]: and of the word after its last
    labels: Column  # [K]

    @classmethod
    def from_corpus(cls, corpus: Corpus, relabel: Callable[[str], str] = str) -> Self:
        """Parse the column `BITS`, without each tree's outer bracket if that is unlabelled or is ROOT or the like."""
        bits = corpus[BITS]
        opening = [bit.rstrip(")").split("(")[1:] for bit in bits.values]
        counts = np.array([len(labels) for labels in opening], np.int64)
        opens, closes = counts[bits.codes], bits.map_to_array(lambda bit: bit.count(")"), np.int64)
        words = np.arange(corpus.word_count)
        starts, ends = np.repeat(words, opens), np.repeat(words + 1, closes)

        # At any one depth, brackets close in the order in which they opened.
        opened, closed = np.cumsum(opens), np.cumsum(closes)
        order = np.arange(len(starts))
        depths = order - (closed - closes)[starts]
        closing_depths = opened[ends - 1] - order - 1
        ends[_argsort_depths(depths)] = ends[_argsort_depths(closing_depths)]

        flat_list = [label for labels in opening for label in labels]
        indices = (np.cumsum(counts)[bits.codes] - opened)[starts] + order
        kept = (depths > 0) | ~np.array([label in _OUTER_LABELS for label in flat_list], bool)[indices]
        labels = Column.from_values(map(relabel, flat_list))
        return cls(starts[kept], ends[kept], Column(labels.codes[indices[kept]], labels.values))


def _get_outer_labels(corpus: Corpus) -> list[str | None]:
    """Return the label of each tree's outer bracket, or None if it has none; '' if the corpus has no trees."""
    if BITS not in corpus.column_names:
        return [""] * len(corpus)
    first_labels = (corpus[BITS][word].rstrip(")").split("(")[1:2] for word in corpus.offsets[:-1].tolist())
    return [first[0] if first and first[0] in _OUTER_LABELS else None for first in first_labels]


def are_rooted(corpus: Corpus, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return whether each sentence `[sentences]` is exactly covered by one of the spans."""
    max_ends = np.zeros(corpus.word_count + 1, np.int64)
    np.maximum.at(max_ends, starts, ends)
    return max_ends[corpus.offsets[:-1]] == corpus.offsets[1:]


def format_trees(corpus: Corpus, brackets: Brackets) -> list[str]:
    """Return each sentence's tree on one line. A label such as `S VP` is a chain of brackets.

    A tree keeps the outer bracket that it has in the corpus, and gains one if no other bracket covers the sentence.
    """
    chains = [label.split(" ") for label in brackets.labels.values]
    openings = np.array(["".join(f"({label} " for label in chain) for chain in chains], object)
    sizes = np.array([len(chain) for chain in chains], np.int64)[brackets.labels.codes]
    closes = np.bincount(brackets.ends - 1, sizes, corpus.word_count).astype(np.int64)
    closings = np.array([")" * (count + 1) + " " for count in range(closes.max(initial=0) + 1)], object)

    # Each word has three fragments, which follow those of the brackets that open at or before it.
    opened = np.cumsum(np.bincount(brackets.starts, minlength=corpus.word_count))
    indices = opened + 3 * np.arange(corpus.word_count)
    fragments = np.empty(len(sizes) + 3 * corpus.word_count, object)
    fragments[np.arange(len(sizes)) + 3 * brackets.starts] = openings[brackets.labels.codes]
    fragments[indices] = corpus[TAGS].map_to_array(lambda tag: f"({escape_word(tag)} ", object)
    fragments[indices + 1] = corpus["form"].map_to_array(escape_word, object)
    fragments[indices + 2] = closings[closes]

    is_rooted = are_rooted(corpus, brackets.starts, brackets.ends) | (corpus.lengths == 1)
    bounds, flat_list = np.append(0, indices + 3)[corpus.offsets].tolist(), fragments.tolist()
    trees = []
    for start, end, outer, has_root in zip(
        bounds[:-1], bounds[1:], _get_outer_labels(corpus), is_rooted.tolist(), strict=True
    ):
        tree = "".join(flat_list[start:end])[:-1]
        trees.append(tree if not tree or (outer is None and has_root) else f"({outer or ''} {tree})")
    return trees


def _argsort_depths(depths: np.ndarray) -> np.ndarray:
    return np.argsort(depths.astype(np.int16), kind="stable")  # NumPy sorts 16-bit numbers in linear time
