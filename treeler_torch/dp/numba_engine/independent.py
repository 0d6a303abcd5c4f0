"""Kernels for `Independent`: a softmax, or an argmax, at each unmasked position."""

from math import inf, isfinite, log, nan

import numpy as np

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.numba_engine.arrays import allocate_choices, allocate_marginals, as_array
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem
from treeler_torch.numba_support.jit import ParallelKernel, inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    aligned_zeros,
    exp,
    find_lane,
    load,
    load_masked,
    maximum,
    pad_to_lanes,
    reduce_max,
    reduce_sum,
    splat,
    store,
    store_masked,
)

# A row is one long chain of dependent steps. Taking each step for this many rows in turn lets the chains overlap.
_BLOCK_SIZE = 32


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    scores, mask = as_array(problem.primary_scores), as_array(problem.layout[0])
    log_z, marginals = np.zeros(len(scores)), allocate_marginals([scores], marginal_tensor_count)
    _run_softmax(scores, mask, log_z, *marginals, task_count=len(scores), operation_count=4 * scores.size)
    return log_z, marginals


def decode(problem: Problem) -> tuple[Array, Array]:
    scores, mask = as_array(problem.primary_scores), as_array(problem.layout[0])
    labels, best_scores = allocate_choices(*mask.shape), np.zeros(len(scores))
    _run_argmax(scores, mask, labels, best_scores, task_count=len(scores), operation_count=scores.size)
    return labels, best_scores


@ParallelKernel
def _run_softmax(worker: int, worker_count: int, scores: Array, mask: Array, log_z: Array, marginals: Array) -> None:
    labels, (rows, row_count) = scores.shape[2], _list_unmasked_rows(worker, worker_count, mask)
    weights = aligned_zeros(_BLOCK_SIZE * pad_to_lanes(labels)).reshape(_BLOCK_SIZE, -1)
    maxima, sums = np.empty(_BLOCK_SIZE), np.empty(_BLOCK_SIZE)
    for first in range(0, row_count, _BLOCK_SIZE):
        block = rows[first : min(first + _BLOCK_SIZE, row_count)]
        for r in range(len(block)):
            maxima[r] = _find_maximum(scores[block[r, 0], block[r, 1]])
        for r in range(len(block)):
            row, total = scores[block[r, 0], block[r, 1]], splat(0.0)
            for k in range(0, labels, LANES):
                store(weights, (r, k), exp(load_masked(row, k, labels - k, -inf) - maxima[r]))
                total += load(weights, (r, k))
            sums[r] = reduce_sum(total)
        for r in range(len(block)):
            log_z[block[r, 0]] += -inf if maxima[r] == -inf else maxima[r] + log(sums[r])
        for r in range(len(block) if len(marginals) else 0):
            out, scale = marginals[block[r, 0], block[r, 1]], 1 / sums[r]
            for k in range(0, labels, LANES):
                store_masked(out, k, labels - k, load(weights, (r, k)) * scale)
    for r in range(row_count if len(marginals) else 0):
        if log_z[rows[r, 0]] == -inf:
            marginals[rows[r, 0], rows[r, 1]] = 0


@ParallelKernel
def _run_argmax(worker: int, worker_count: int, scores: Array, mask: Array, labels: Array, best_scores: Array) -> None:
    (rows, row_count), maxima = _list_unmasked_rows(worker, worker_count, mask), np.empty(_BLOCK_SIZE)
    for first in range(0, row_count, _BLOCK_SIZE):
        block = rows[first : min(first + _BLOCK_SIZE, row_count)]
        for r in range(len(block)):
            maxima[r] = _find_maximum(scores[block[r, 0], block[r, 1]])
        for r in range(len(block)):
            b, t = block[r, 0], block[r, 1]
            labels[b, t] = _find_first_index(scores[b, t], maxima[r])
            best_scores[b] += maxima[r]
    for r in range(row_count):
        if not isfinite(best_scores[rows[r, 0]]):
            labels[rows[r, 0], rows[r, 1]] = IGNORE_INDEX


@subroutine
def _list_unmasked_rows(worker: int, worker_count: int, mask: Array) -> tuple[Array, int]:
    """Return the sentence and position [row, 2] of the worker's unmasked positions, and their number."""
    sentences, row_count = get_worker_indices(worker, worker_count, len(mask)), 0
    rows = np.empty((len(sentences) * mask.shape[1], 2), np.uint32)
    for b in sentences:
        for t in range(mask.shape[1]):
            rows[row_count, 0], rows[row_count, 1] = b, t
            row_count += mask[b, t]
    return rows, row_count


@inline
def _find_maximum(row: Array) -> float:
    """Return the maximum of `row`, or NaN if it holds one."""
    maxima, checksum = splat(-inf), splat(0.0)
    for start in range(0, len(row), LANES):
        scores = load_masked(row, start, len(row) - start, -inf)
        maxima = maximum(scores, maxima)
        checksum += scores
    return nan if np.isnan(reduce_sum(checksum)) else reduce_max(maxima)


@inline
def _find_first_index(row: Array, max_value: float) -> int:
    """Return the first index of `max_value`. An early exit would be an unpredictable branch."""
    index = 0
    for start in range(pad_to_lanes(len(row)) - LANES, -1, -LANES):
        lane = find_lane(load_masked(row, start, len(row) - start, nan), max_value)
        index = start + lane if lane < LANES else index
    return index
