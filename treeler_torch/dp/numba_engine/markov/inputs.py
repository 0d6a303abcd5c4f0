"""Reads a chain's scores into the layout of the kernels.

A state is a context c, which is the previous tag for trigrams and 0 for bigrams, and a tag k. Its index is
`c * pad_to_lanes(L) + k`. The transition matrix leads into it from the states (i, c) for trigrams, and (0, i) for
bigrams. A chain starts in context 0. Step t is a sentence's t-th unmasked position.
"""

from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.markov.sparse_matrix import SparseMatrix, append_entry
from treeler_torch.dp.numba_engine.scheduling import list_unmasked_positions
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    aligned_empty,
    any_less,
    load_masked,
    maximum,
    pad_to_lanes,
    reduce_max,
    reduce_sum,
    splat,
    store,
)


class TagScores(NamedTuple):
    """The scores of single tags, or their marginals or directions. A shared axis has size 1."""

    emissions: Array  # [B, N, L]
    start: Array  # [B, L]
    end: Array  # [B, L]


class NgramScores(NamedTuple):
    """The same for tag n-grams."""

    bigrams: Array  # [B, N-1, L, L]
    trigrams: Array  # [B, N-2, L, L, L], or empty


ChainArrays = tuple[Array, Array, Array, Array, Array]
"""The same arrays in the order of `Markov`'s scores. Numba takes a plain tuple from Python three times as fast."""


class Group(NamedTuple):
    """Sentences that advance together, so that each step is one matrix product. Rows are sorted longest first."""

    sentences: Array  # [row]
    lengths: Array  # [row]
    positions: Array  # [row, step]


@subroutine
def split_arrays(arrays: ChainArrays) -> tuple[TagScores, NgramScores]:
    emissions, bigrams, start, end, trigrams = arrays
    return TagScores(emissions, start, end), NgramScores(bigrams, trigrams)


@subroutine
def allocate_group(row_count: int, position_count: int) -> Group:
    rows = np.empty((2, row_count), np.int64)
    return Group(rows[0], rows[1], np.empty((row_count, position_count), np.int64))


@subroutine
def sort_by_length(sentences: Array, mask: Array) -> Array:
    """Return those of `sentences` that have an unmasked position, longest first. It is a counting sort."""
    lengths, order = np.empty(len(sentences), np.int64), np.empty(len(sentences), np.int64)
    offsets = np.zeros(mask.shape[1] + 2, np.int64)
    for index, b in enumerate(sentences):
        length = 0
        for position in range(mask.shape[1]):
            length += mask[b, position]
        lengths[index] = length
        offsets[length] += 1
    for length in range(mask.shape[1], -1, -1):
        offsets[length] += offsets[length + 1]
    for index, b in enumerate(sentences):
        offsets[lengths[index]] -= 1
        order[offsets[lengths[index]]] = b
    return order[: offsets[0]]


@inline
def load_group(group: Group, sentences: Array, mask: Array) -> int:
    """Fill `group` with the first of `sentences`, and return their number."""
    row_count = min(len(sentences), len(group.sentences))
    for row in range(row_count):
        group.sentences[row] = sentences[row]
        group.lengths[row] = list_unmasked_positions(mask[sentences[row]], group.positions[row])
    return row_count


@subroutine
def allocate_states(row_count: int, step_count: int, state_count: int) -> Array:
    """Return an uninitialized array [row, step, state]."""
    stride = state_count | LANES  # an odd number of vectors spreads the steps over the cache sets
    return aligned_empty(row_count * step_count * stride).reshape(row_count, step_count, stride)


@inline
def get_context_count(ngrams: NgramScores) -> int:
    return ngrams.bigrams.shape[2] if ngrams.trigrams.size else 1


@inline
def load_emissions(scores: TagScores, group: Group, row: int, fill: float, out: Array) -> bool:
    """Write a row's emissions, with `start` and `end` added, to `out` [step, tag]. Returns whether none is NaN."""
    b, length, tag_count, checksum = group.sentences[row], group.lengths[row], scores.emissions.shape[2], splat(0.0)
    for t in range(length):
        for k in range(0, tag_count, LANES):
            emission = load_masked(scores.emissions, (b, group.positions[row, t], k), tag_count - k, fill)
            if t == 0:
                emission += load_masked(scores.start, (min(b, len(scores.start) - 1), k), tag_count - k, 0)
            if t == length - 1:
                emission += load_masked(scores.end, (min(b, len(scores.end) - 1), k), tag_count - k, 0)
            store(out, (t, k), emission)
            checksum += emission
    return not np.isnan(reduce_sum(checksum))


@inline
def get_table_index(tables: Array, b: int, first_position: int) -> tuple[int, int]:
    """Return the index into the batch and position axes of an n-gram tensor; either may be shared."""
    return min(b, len(tables) - 1), min(first_position, tables.shape[1] - 1)


@inline
def get_tables(ngrams: NgramScores, b: int, position: int) -> tuple[Array, Array]:
    """Return the bigram table [L, L] and the trigram table [L, L, L] of the n-grams that end at `position`.

    The views hold no reference, so only `inline` functions may call this.
    """
    bigrams, trigrams = ngrams
    return bigrams[get_table_index(bigrams, b, position - 1)], trigrams[get_table_index(trigrams, b, position - 2)]


@inline
def get_matrix_key(ngrams: NgramScores, group: Group, t: int) -> int:
    """Return a number that is equal for steps with the same transition matrix, and 0 for step 0, which has none."""
    bigrams, trigrams = ngrams
    key, position_count = min(t, 2 if trigrams.size else 1), group.positions.shape[1]
    if key and max(bigrams.shape[1], trigrams.shape[1]) > 1:
        key = t
    if key and max(len(bigrams), len(trigrams)) > 1:
        key += group.sentences[0] * position_count
    return key


@inline
def load_ngram_vector(tables: tuple[Array, Array], uses_trigrams: bool, i: int, j: int, k: int, fill: float) -> Vector:
    """Return `bigrams[j, k:]`, plus `trigrams[i, j, k:]` if `uses_trigrams`. Lanes past the last tag get `fill`."""
    bigrams, trigrams = tables
    vector = load_masked(bigrams, (j, k), len(bigrams) - k, fill)
    return vector + load_masked(trigrams, (i, j, k), len(bigrams) - k, 0) if uses_trigrams else vector


@inline
def load_transition_matrix(ngrams: NgramScores, group: Group, t: int, matrix: SparseMatrix) -> float:
    """Write the scores of the transitions into step t to `matrix`. Returns their maximum, or NaN if one is NaN."""
    tables, has_trigrams = get_tables(ngrams, group.sentences[0], group.positions[0, t]), ngrams.trigrams.size > 0
    tag_count, uses_trigrams = ngrams.bigrams.shape[2], has_trigrams and t > 1
    width, maxima, checksum = pad_to_lanes(tag_count), splat(-inf), splat(0.0)
    for panel in range(len(matrix.entry_counts)):
        matrix.entry_counts[panel] = 0
    for i in range(tag_count if uses_trigrams else 1):
        for j in range(tag_count):
            for k in range(0, tag_count, LANES):
                scores = load_ngram_vector(tables, uses_trigrams, i, j, k, -inf)
                maxima, checksum = maximum(scores, maxima), checksum + scores
                if any_less(-inf, scores):
                    append_entry(matrix, (j * width * has_trigrams + k) // LANES, i * width + j, scores)
    return nan if np.isnan(reduce_sum(checksum)) else reduce_max(maxima)


@inline
def get_ngram(matrix: SparseMatrix, panel: int, entry: int, tag_count: int) -> tuple[Any, Any, Any]:
    """Return the tags (i, j, k) of the first lane of an entry of a transition matrix. i is 0 for a bigram."""
    width, source = pad_to_lanes(tag_count), np.int64(matrix.row_indices[panel, entry])
    if source < width and panel * LANES < width:  # every entry of a bigram matrix: spare it the divisions
        return 0, source, panel * LANES
    return source // width, source % width, panel * LANES % width
