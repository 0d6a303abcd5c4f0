"""Dependency trees as arrays of heads: validating gold trees, finding each word's relatives, and deprojectivizing."""

import numpy as np

from treeler_torch.data.batch import NO_POSITION
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.numba_support.jit import inline, kernel

RELATIVES = (
    *("mod", "head", "left_head", "right_head", "grandparent"),
    *("first_child", "second_child", "last_child", "left_child", "right_child"),
    *("left_sibling", "right_sibling"),
)
_MOD, _HEAD, _LEFT_HEAD, _RIGHT_HEAD, _GRANDPARENT = range(5)
_FIRST_CHILD, _SECOND_CHILD, _LAST_CHILD, _LEFT_CHILD, _RIGHT_CHILD = range(5, 10)
_LEFT_SIBLING, _RIGHT_SIBLING = range(10, 12)


def parse_heads(column: Column) -> np.ndarray:
    """Return a HEAD column as integers `[words]`, with -1 for a value that is not a number."""
    return column.map_to_array(lambda text: int(text) if text.isdecimal() and len(text) < 10 else -1, np.int64)


def parse_gold_heads(corpus: Corpus) -> np.ndarray:
    """Return the HEAD column as positions `[words]`, 0 for the root. Raise `InputError` unless it forms trees."""
    column = corpus.get_gold_column("head")
    heads = parse_heads(column)
    starts, lengths = np.repeat(corpus.offsets[:-1], corpus.lengths), np.repeat(corpus.lengths, corpus.lengths)
    corpus.raise_at_first_word(
        np.flatnonzero((heads < 0) | (heads > lengths)),
        lambda word: f"HEAD is {column[word]!r}, but must be a number from 0 to {lengths[word]}, the sentence's length",
    )

    # Pointer jumping takes each word to a child of the root, or else into a cycle.
    ancestors = np.where(heads == 0, np.arange(corpus.word_count), starts + heads - 1)
    for _ in range(int(corpus.lengths.max()).bit_length()):
        ancestors = ancestors[ancestors]
    corpus.raise_at_first_word(
        ancestors[heads[ancestors] != 0], lambda _: "this word is its own ancestor: the heads form a cycle"
    )

    # Older treebanks attach several words to the root. One that follows Universal Dependencies must not.
    root_children = np.flatnonzero(heads == 0)
    if len(
        np.unique(starts[root_children[corpus["deprel"].map_to_array("root".__eq__, bool)[root_children]]])
    ) == np.count_nonzero(corpus.lengths):
        extra_root_children = root_children[1:][np.diff(starts[root_children]) == 0]
        corpus.raise_at_first_word(
            extra_root_children, lambda _: "a second word with HEAD 0; in Universal Dependencies a sentence has one"
        )
    return heads


def find_relatives(heads: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
    """Return the position `[words]` of each word's `RELATIVES`, or NO_POSITION. `heads` is `[words]`."""
    positions = np.full((len(RELATIVES), len(heads)), NO_POSITION)
    _find_relatives(heads, lengths, positions)
    return dict(zip(RELATIVES, positions, strict=True))


@kernel
def _find_relatives(heads: np.ndarray, lengths: np.ndarray, positions: np.ndarray) -> None:
    offset = -1  # the word at position p of the current sentence is `offset + p`
    for length in lengths:
        for position in range(1, length + 1):
            word = offset + position
            positions[_MOD, word], positions[_HEAD, word] = position, heads[word]
            if heads[word] == 0:
                continue
            head = offset + heads[word]
            positions[_LEFT_HEAD if head < word else _RIGHT_HEAD, word] = heads[word]
            positions[_GRANDPARENT, word] = heads[head]
            sibling = positions[_LAST_CHILD, head]
            if sibling < 0:
                positions[_FIRST_CHILD, head] = position
            else:
                positions[_LEFT_SIBLING, word] = sibling
                positions[_RIGHT_SIBLING, offset + sibling] = position
                if positions[_SECOND_CHILD, head] < 0:
                    positions[_SECOND_CHILD, head] = position
            positions[_LAST_CHILD, head] = position
            if word < head:
                positions[_LEFT_CHILD, head] = position
            elif positions[_RIGHT_CHILD, head] < 0:
                positions[_RIGHT_CHILD, head] = position
        offset += length


@kernel
def deprojectivize_heads(
    heads: np.ndarray, relations: np.ndarray, lifts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return `heads` `[words]` with the lifted arcs restored (the "head" scheme of Nivre and Nilsson 2005).

    A word's lift is the relation of its true head, or -1. That head is the highest word with this relation below the
    present one, and the nearest of those, from which the arc would cross another. If there is none, the word stays.
    """
    result, start = heads.copy(), 0
    for length in lengths:
        tree = result[start : start + length]
        for mod in range(1, length + 1):
            if lifts[start + mod - 1] < 0:
                continue
            top, best_rank = tree[mod - 1], (length + 1, 0)
            for head in range(1, length + 1):
                if relations[start + head - 1] == lifts[start + mod - 1]:
                    rank = (_get_depth(tree, head, top, mod), abs(head - mod))
                    if (1, 0) < rank < best_rank and crosses_arc(tree, head, mod):
                        tree[mod - 1], best_rank = head, rank
        start += length
    return result


@inline
def _get_depth(tree: np.ndarray, word: int, top: int, avoided: int) -> int:
    """Return the number of arcs from `top` down to `word`, or 0 if there is no such path that avoids `avoided`."""
    depth = 0
    while word not in (top, avoided, 0):
        word, depth = int(np.int64(tree[word - 1])), depth + 1
    return depth if word == top else 0


@inline
def crosses_arc(tree: np.ndarray, head: int, mod: int) -> bool:
    left, right = min(head, mod), max(head, mod)
    for word in range(1, len(tree) + 1):
        low, high = min(word, tree[word - 1]), max(word, tree[word - 1])
        if word != mod and (low < left < high < right or left < low < right < high):
            return True
    return False
