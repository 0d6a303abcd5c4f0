"""Compiled search for the new heads that a word of a tree could move to, and the moves themselves."""

from typing import NamedTuple

import numpy as np

from treeler_torch.data.trees import crosses_arc
from treeler_torch.numba_support.jit import inline, kernel

_MAX_STEPS_UP, _MAX_STEPS = 2, 3  # the path in the tree from a word's head to a candidate
_MAX_CANDIDATES = 16


class HeadCandidates(NamedTuple):
    """The C candidate heads of P words, word by word. A word's first candidate is its present head."""

    counts: np.ndarray  # [P]
    heads: np.ndarray  # [C] positions in the sentence
    paths: np.ndarray  # [C] an index for the numbers of steps up and down from the present head
    is_crossing: np.ndarray  # [C] whether the new arc would cross another


def find_head_candidates(heads: np.ndarray, lengths: np.ndarray, crossing_only: bool) -> HeadCandidates:
    """Return the words that are near each word's head in the trees `heads` `[P]`, and are not its descendants."""
    counts, table = np.zeros(len(heads), np.int64), np.empty((3, len(heads) * _MAX_CANDIDATES), np.int16)
    _find_head_candidates(heads.astype(np.int64), lengths, crossing_only, counts, table)
    candidates, paths, is_crossing = table[:, : counts.sum()].astype(np.int64)
    return HeadCandidates(counts, candidates, paths, is_crossing > 0)


@kernel
def _find_head_candidates(
    heads: np.ndarray, lengths: np.ndarray, crossing_only: bool, counts: np.ndarray, table: np.ndarray
) -> None:
    start = size = 0
    for length in lengths:
        tree = heads[start : start + length]
        for mod in range(1, length + 1):
            first = size
            table[0, size], table[1, size], table[2, size] = tree[mod - 1], 0, 0
            size += 1
            for rank in range(2, 2 * length if tree[mod - 1] else 0):  # the nearest words come first
                head = mod + (rank // 2 if rank % 2 else -(rank // 2))
                path = _find_path(tree, mod, head) if 1 <= head <= length and size - first < _MAX_CANDIDATES else 0
                if path:
                    is_crossing = crosses_arc(tree, head, mod)
                    if is_crossing or not crossing_only:
                        table[0, size], table[1, size], table[2, size] = head, path, is_crossing
                        size += 1
            counts[start + mod - 1] = size - first
        start += length


@inline
def _find_path(tree: np.ndarray, mod: int, word: int) -> int:
    """Return the index of the path from the head of `mod` to `word`, or 0 if it is too long or passes `mod`."""
    for steps_down in range(_MAX_STEPS + 1):
        if word in (0, mod):
            break
        ancestor = tree[mod - 1]
        for steps_up in range(min(_MAX_STEPS_UP, _MAX_STEPS - steps_down) + 1):
            if ancestor == word:
                return steps_up * (_MAX_STEPS + 1) + steps_down
            ancestor = tree[ancestor - 1] if ancestor else 0
        word = tree[word - 1]
    return 0


@kernel
def apply_moves(heads: np.ndarray, words: np.ndarray, starts: np.ndarray, new_heads: np.ndarray) -> None:
    """Give each of `words` its new head in `heads`, in order, unless that makes a cycle.

    `starts` has the index of the first word of each one's sentence.
    """
    for move, word in enumerate(words):
        ancestor = new_heads[move]
        while ancestor and starts[move] + ancestor - 1 != word:
            ancestor = heads[starts[move] + ancestor - 1]
        if not ancestor:
            heads[word] = new_heads[move]
