"""Kernels for tables of span rules: Eisner, its sibling variant, and CKY."""

from math import prod
from typing import cast

import numpy as np

from treeler_torch.dp.numba_engine.arrays import allocate_choices, allocate_marginals, as_array
from treeler_torch.dp.numba_engine.rules import encode_table
from treeler_torch.dp.numba_engine.spans.decoding import run_decoding
from treeler_torch.dp.numba_engine.spans.inside_outside import run_inside_outside
from treeler_torch.dp.problem import Problem, Scores, filter_none
from treeler_torch.dp.recurrences import SpanRecurrence
from treeler_torch.numba_support.simd import Array


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals of the first `marginal_tensor_count` tensors."""
    return _run_inside_outside(problem, marginal_tensor_count, None)


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals' derivatives along `directions`."""
    return _run_inside_outside(problem, len(problem.scores), directions)


def decode(problem: Problem) -> tuple[Array, Array]:
    """Return the choices [B, ...] and the score [B] of the best structure."""
    (table, lengths, scores, operation_count), shape = _convert_problem(problem), problem.choices_shape()
    choices, best_scores = allocate_choices(len(lengths), prod(shape)), np.zeros(len(lengths))
    arguments = table, lengths, *_pad_with_none(scores), choices, best_scores
    run_decoding(*arguments, task_count=len(lengths), operation_count=operation_count)
    return choices.reshape(len(lengths), *shape), best_scores


def _run_inside_outside(problem: Problem, result_count: int, directions: Scores | None) -> tuple[Array, list[Array]]:
    table, lengths, scores, operation_count = _convert_problem(problem)
    log_z, results = np.zeros(len(lengths)), allocate_marginals(scores, result_count)
    direction_arrays = [
        np.zeros_like(array) if direction is None else as_array(direction)
        for direction, array in zip(directions or (), scores, strict=False)
    ]
    arguments = *_pad_with_none(scores), *_pad_with_none(direction_arrays), log_z, *_pad_with_none(results)
    run_inside_outside(table, lengths, *arguments, task_count=len(lengths), operation_count=3 * operation_count)
    return log_z, results


def _convert_problem(problem: Problem) -> tuple[Array, Array, list[Array], int]:
    """Return the encoded table, the lengths, the scores that are present, and the operation count of one pass."""
    scores = [as_array(tensor) for tensor in filter_none(problem.scores)]
    operation_count = scores[0].size * (scores[0].shape[1] + 32) // 8 * len(scores) ** 2
    table = encode_table(cast(SpanRecurrence, problem.recurrence).table)
    return table, as_array(problem.layout[0]), scores, operation_count


def _pad_with_none(arrays: list[Array]) -> list[Array | None]:
    """Return one array or None for the arcs or spans, and one for the siblings."""
    return [*arrays, None, None][:2]
