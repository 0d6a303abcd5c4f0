"""The Viterbi kernel."""

from math import inf, isfinite, isnan, nan

import numpy as np

from treeler_torch.dp.numba_engine.markov.inputs import (
    ChainArrays,
    Group,
    NgramScores,
    allocate_group,
    allocate_states,
    get_context_count,
    get_matrix_key,
    get_tables,
    load_emissions,
    load_group,
    load_transition_matrix,
    sort_by_length,
    split_arrays,
)
from treeler_torch.dp.numba_engine.markov.sparse_matrix import MAX_PLUS, allocate_matrix, multiply_matrices
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import LANES, Array, load, pad_to_lanes, store


@ParallelKernel
def run_viterbi(
    worker: int,
    worker_count: int,
    scores: ChainArrays,
    mask: Array,
    group_size: int,
    tags: Array,
    best_scores: Array,
) -> None:
    """Write the best `tags` [B, N] and their scores to `best_scores` [B], which starts at 0."""
    tag_scores, ngrams = split_arrays(scores)
    sentences = sort_by_length(get_worker_indices(worker, worker_count, len(mask)), mask)
    tag_count = ngrams.bigrams.shape[2]
    group_size, width = min(group_size, len(sentences)), pad_to_lanes(tag_count)
    group, state_count = allocate_group(group_size, mask.shape[1]), get_context_count(ngrams) * width
    states = allocate_states(group_size, mask.shape[1], state_count)
    matrix, matrix_key, has_nan = allocate_matrix(state_count // LANES, tag_count), 0, False
    for first in range(0, len(sentences), max(group_size, 1)):
        row_count = active_count = load_group(group, sentences[first:], mask)
        for row in range(row_count):
            if not load_emissions(tag_scores, group, row, -inf, states[row]):
                best_scores[group.sentences[row]] = nan
            for t in range(group.lengths[row] if state_count > width else 0):
                for state in range(width, state_count, LANES):
                    store(states, (row, t, state), load(states, (row, t, state - width)))
        for t in range(1, group.lengths[0]):
            while group.lengths[active_count - 1] <= t:
                active_count -= 1
            if matrix_key != get_matrix_key(ngrams, group, t):
                matrix_key = get_matrix_key(ngrams, group, t)
                has_nan = isnan(load_transition_matrix(ngrams, group, t, matrix))
            for row in range(active_count if has_nan else 0):
                best_scores[group.sentences[row]] = nan
            multiply_matrices(states, t, states, t - 1, active_count, matrix, MAX_PLUS)
        for row in range(row_count):
            b = group.sentences[row]
            if not isnan(best_scores[b]):
                best_scores[b] = _backtrace_tags(ngrams, group, row, states[row], tags[b])


@inline
def _backtrace_tags(ngrams: NgramScores, group: Group, row: int, states: Array, tags: Array) -> float:
    """Return a row's best score and, if it is finite, write its `tags` [N]. `states` is [step, state].

    Recomputing the best predecessor of one state for each step is cheaper than storing those of all states.
    """
    tag_count, length, has_trigrams = ngrams.bigrams.shape[2], group.lengths[row], ngrams.trigrams.size > 0
    width, best_score, context, tag = pad_to_lanes(tag_count), -inf, 0, 0
    for k in range(tag_count):
        for c in range(get_context_count(ngrams) if length > 1 else 1):
            if states[length - 1, c * width + k] > best_score:
                best_score, context, tag = states[length - 1, c * width + k], c, k
    if not isfinite(best_score):
        return best_score
    for t in range(length - 1, 0, -1):
        position, source, max_score = group.positions[row, t], 0, -inf
        tags[position] = tag
        bigrams, trigrams = get_tables(ngrams, group.sentences[row], position)
        incoming = trigrams[:, context, tag] if has_trigrams and t > 1 else bigrams[:, tag]
        stride = width if has_trigrams else 1
        for i in range(0 if has_trigrams and t == 1 else tag_count):
            score = states[t - 1, np.uint64(i * stride + context)] + incoming[i]
            source, max_score = i if score > max_score else source, max(max_score, score)
        context, tag = (source, context) if has_trigrams else (0, source)
    tags[group.positions[row, 0]] = tag
    return best_score
