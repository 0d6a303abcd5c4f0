"""Kernels for `SummedSegments`: forward-backward in log space, and Viterbi. A vector holds eight labels.

They keep O(N L) values. A segment's score is summed back from its last position, because differences of prefix sums
would turn a score of -inf into NaN. The backward pass and the backtrace compute an item's terms again.
"""

from math import inf, isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.arrays import allocate_choices, allocate_marginals, as_array
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices, list_unmasked_positions
from treeler_torch.dp.problem import Problem, filter_none
from treeler_torch.numba_support.jit import ParallelKernel, inline, subroutine
from treeler_torch.numba_support.log_products import (
    ScaledMatrix,
    compute_scaled_terms,
    exponentiate_terms,
    scale_matrix,
    scale_sources,
)
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    aligned_zeros,
    load,
    load_masked,
    log,
    maximum,
    pad_to_lanes,
    reduce_sum,
    select_if_less,
    splat,
    store,
    store_masked,
)


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return log Z [B], and each sequence's marginals for the first `marginal_tensor_count` score tensors."""
    mask, scores, operation_count = _get_arguments(problem)
    by_sequence = [scores[0], *(np.broadcast_to(array, (len(mask), *array.shape)) for array in scores[1:])]
    log_z, marginals = np.zeros(len(mask)), allocate_marginals(by_sequence, len(scores) * bool(marginal_tensor_count))
    _forward_backward(mask, log_z, *scores, *marginals, task_count=len(mask), operation_count=8 * operation_count)
    return log_z, marginals


def decode(problem: Problem) -> tuple[Array, Array]:
    """Return the best tags [B, N] and their scores [B]."""
    mask, scores, operation_count = _get_arguments(problem)
    tags, totals = allocate_choices(*mask.shape), np.zeros(len(mask))
    _run_viterbi(mask, totals, tags, *scores, task_count=len(mask), operation_count=operation_count)
    return tags, totals


def _get_arguments(problem: Problem) -> tuple[Array, list[Array], int]:
    mask, scores = as_array(problem.layout[0]), [as_array(tensor) for tensor in filter_none(problem.scores)]
    return mask, scores, mask.size * (scores[1].size + scores[4].size)


class _Sequence(NamedTuple):
    """One sequence's scores, and its tables, whose label axis is padded to whole vectors."""

    tags: Array  # [N, 2L]
    transitions: Array
    start: Array
    end: Array
    widths: Array
    positions: Array  # [step]
    opened: Array  # [step, label], with the score of the segment's first position
    finished: Array  # [step, label]
    terms: Array  # [term, lane]: those of one vector of items


@subroutine
def _allocate_sequence(mask: Array, tags: Array, shared_scores: tuple[Array, ...]) -> _Sequence:
    transitions, start, end, widths = shared_scores
    positions = np.empty(len(mask), np.int64)
    positions = positions[: list_unmasked_positions(mask, positions)]
    opened, finished = _allocate_table(len(positions), len(start)), _allocate_table(len(positions), len(start))
    terms = _allocate_table(max(len(widths), len(start)), LANES)
    return _Sequence(tags, transitions, start, end, widths, positions, opened, finished, terms)


@subroutine
def _allocate_table(row_count: int, label_count: int) -> Array:
    return aligned_zeros(row_count * pad_to_lanes(label_count)).reshape(row_count, pad_to_lanes(label_count))


@ParallelKernel
def _forward_backward(worker: int, worker_count: int, *arguments: Any) -> None:
    mask, log_z, tags, marginals = arguments[0], arguments[1], arguments[2], arguments[7:]
    matrix = scale_matrix(arguments[3])
    for b in get_worker_indices(worker, worker_count, len(mask)):
        sequence = _allocate_sequence(mask[b], tags[b], arguments[3:7])
        if len(sequence.positions):
            log_z[b] = _run_forward(sequence, matrix)
            if len(marginals[0]) and log_z[b] != -inf:
                _run_backward(
                    sequence,
                    matrix,
                    marginals[0][b],
                    marginals[1][b],
                    marginals[2][b],
                    marginals[3][b],
                    marginals[4][b],
                )


@ParallelKernel
def _run_viterbi(worker: int, worker_count: int, *arguments: Any) -> None:
    mask, totals, choices, tags = arguments[:4]
    for b in get_worker_indices(worker, worker_count, len(mask)):
        sequence = _allocate_sequence(mask[b], tags[b], arguments[4:])
        if len(sequence.positions):
            totals[b] = _run_forward(sequence, None)
            if isfinite(totals[b]):
                _trace_back(sequence, choices[b])


@inline
def _run_forward(sequence: _Sequence, matrix: ScaledMatrix | None) -> float:
    """Fill the tables and return the goal: with sums if the transitions' `matrix` is given, and else with maxima."""
    terms, label_count, maximise, shift = sequence.terms, len(sequence.start), matrix is None, 0.0
    for step in range(len(sequence.positions)):
        if matrix is not None and step:
            shift = scale_sources(matrix, sequence.finished[step - 1])
        for label in range(0, label_count, LANES):
            if matrix is not None and step:
                total, offset = compute_scaled_terms(matrix, sequence.finished[step - 1], shift, label, terms)
                opened = log(total) + offset
            else:
                opened = _find_maxima(terms, _load_transition_terms(sequence, step, label))
            opened += load_masked(sequence.tags, (sequence.positions[step], label), label_count - label, 0)
            store(sequence.opened, (step, label), opened)
            finished = _reduce_terms(terms, _load_segment_terms(sequence, step, label), maximise)
            store(sequence.finished, (step, label), finished)
    store(terms, (0, 0), _reduce_terms(terms, _load_goal_terms(sequence), maximise))
    return terms[0, 0]


@subroutine
def _run_backward(
    sequence: _Sequence, matrix: ScaledMatrix, tags: Array, transitions: Array, start: Array, end: Array, widths: Array
) -> None:
    """Write the marginals of the five score tensors."""
    terms, label_count, length = sequence.terms, len(start), len(sequence.positions)
    opened, finished = _allocate_table(length, label_count), _allocate_table(length, label_count)
    transition_sums, width_sums = _allocate_table(label_count, label_count), _allocate_table(len(widths), label_count)
    _distribute_marginals(terms, _load_goal_terms(sequence), splat(1.0))
    for label in range(label_count):
        end[label] = finished[length - 1, label] = terms[label, 0]
    for step in range(length - 1, -1, -1):
        position, sources = sequence.positions[step], sequence.finished[max(step - 1, 0)]
        shift = scale_sources(matrix, sources)
        for label in range(0, label_count, LANES):
            # So far, `opened` counts the segments that end at this step or later.
            count, continuing = _load_segment_terms(sequence, step, label), splat(0.0)
            _distribute_marginals(terms, count, load(finished, (step, label)))
            for row in range(count):
                covering = load(opened, (step - row, label)) + load(terms, (row, 0))
                store(opened, (step - row, label), covering)
                store(width_sums, (row, label), load(width_sums, (row, label)) + load(terms, (row, 0)))
                continuing += covering if row else splat(0.0)
            store_masked(tags, (position, label), label_count - label, load(opened, (step, label)))
            store_masked(tags, (position, label_count + label), label_count - label, continuing)
            if step:
                total, _ = compute_scaled_terms(matrix, sources, shift, label, terms)
                factors = select_if_less(0.0, total, load(opened, (step, label)) / total, 0.0)
                for source in range(label_count):
                    shares = load(terms, (source, 0)) * factors
                    store(transition_sums, (source, label), load(transition_sums, (source, label)) + shares)
                    finished[step - 1, source] += reduce_sum(shares)
    for label in range(label_count):
        start[label] = opened[0, label]
        for source in range(label_count):
            transitions[source, label] = transition_sums[source, label]
        for row in range(len(widths)):
            widths[row, label] = width_sums[row, label]


@inline
def _trace_back(sequence: _Sequence, choices: Array) -> None:
    terms, step = sequence.terms, len(sequence.positions) - 1
    label = _find_best_term(terms, _load_goal_terms(sequence), 0)
    while step >= 0:
        first = step - _find_best_term(terms, _load_segment_terms(sequence, step, label - label % LANES), label % LANES)
        for covered in range(first, step + 1):
            choices[sequence.positions[covered]] = label if covered == first else label + len(sequence.start)
        label = _find_best_term(terms, _load_transition_terms(sequence, first, label - label % LANES), label % LANES)
        step = first - 1


@inline
def _load_transition_terms(sequence: _Sequence, step: int, label: int) -> int:
    """Write the terms of `opened` without the first position's score, by previous label. Returns their number."""
    label_count = len(sequence.start)
    if not step:
        store(sequence.terms, (0, 0), load_masked(sequence.start, label, label_count - label, 0))
        return 1
    for source in range(label_count):
        scores = load_masked(sequence.transitions, (source, label), label_count - label, 0)
        store(sequence.terms, (source, 0), scores + sequence.finished[step - 1, source])
    return label_count


@inline
def _load_segment_terms(sequence: _Sequence, step: int, label: int) -> int:
    """Write the terms of `finished`, by width - 1. Returns their number."""
    label_count, count, continuation = len(sequence.start), min(len(sequence.widths), step + 1), splat(0.0)
    for row in range(count):
        width_scores = load_masked(sequence.widths, (row, label), label_count - label, 0)
        store(sequence.terms, (row, 0), load(sequence.opened, (step - row, label)) + continuation + width_scores)
        index = (sequence.positions[step - row], label_count + label)
        continuation += load_masked(sequence.tags, index, label_count - label, 0)
    return count


@inline
def _load_goal_terms(sequence: _Sequence) -> int:
    """Write the terms of the goal into every lane, by last label. Returns their number."""
    for label in range(len(sequence.end)):
        store(sequence.terms, (label, 0), sequence.finished[len(sequence.positions) - 1, label] + sequence.end[label])
    return len(sequence.end)


@inline
def _reduce_terms(terms: Array, count: int, maximise: bool) -> Vector:
    """Return the maximum or the log-sum-exp of the first `count` terms, which may be overwritten."""
    maxima = _find_maxima(terms, count)
    if maximise:
        return maxima
    return maxima + log(exponentiate_terms(terms, count, maxima))


@inline
def _distribute_marginals(terms: Array, count: int, marginals: Vector) -> None:
    """Replace the first `count` terms by their shares of `marginals`."""
    scale = marginals / maximum(1.0, exponentiate_terms(terms, count, _find_maxima(terms, count)))
    for row in range(count):
        store(terms, (row, 0), load(terms, (row, 0)) * scale)


@inline
def _find_maxima(terms: Array, count: int) -> Vector:
    """Return the maximum of the first `count` terms in each lane; NaN if one is NaN or +inf."""
    maxima, checksum = splat(-inf), splat(0.0)
    for row in range(count):
        maxima, checksum = maximum(load(terms, (row, 0)), maxima), checksum + load(terms, (row, 0))
    return select_if_less(checksum, inf, maxima, nan)


@inline
def _find_best_term(terms: Array, count: int, lane: int) -> int:
    best = 0
    for row in range(1, count):
        best = row if terms[row, lane] > terms[best, lane] else best
    return best
