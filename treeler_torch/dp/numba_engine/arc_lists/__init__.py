"""Kernels for `ArcLists`."""

from math import inf
from typing import Any, cast

import numpy as np

from treeler_torch.dp.numba_engine.arc_lists.decoding import run_decoding
from treeler_torch.dp.numba_engine.arc_lists.inside_outside import run_inside_outside
from treeler_torch.dp.numba_engine.arrays import allocate_choices, allocate_marginals, as_array, select_best
from treeler_torch.dp.problem import Problem, Scores, filter_none
from treeler_torch.dp.recurrences import ArcLists
from treeler_torch.numba_support.simd import Array


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals of the first `marginal_tensor_count` tensors."""
    return _run_inside_outside(problem, marginal_tensor_count, None)


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals' derivatives along `directions`."""
    _, (arcs, *second_order), _ = _convert_problem(problem.with_scores(directions))
    return _run_inside_outside(problem, len(problem.scores), (arcs, tuple(second_order)))


def decode(problem: Problem) -> tuple[Array, Array]:
    return select_best(*decode_topk(problem, 1))


def decode_topk(problem: Problem, k: int) -> tuple[Array, Array]:
    """Return each word's index among its candidates [B, k, N+1] in the k best trees, and their scores [B, k]."""
    layout, (arcs, *second_order), operation_count = _convert_problem(problem)
    choices, scores = allocate_choices(len(arcs), k, arcs.shape[2]), np.full((len(arcs), k), -inf)
    arguments = arcs, tuple(second_order), choices, scores
    run_decoding(*layout, *arguments, task_count=len(arcs), operation_count=operation_count)
    return choices, scores


def _run_inside_outside(problem: Problem, result_count: int, directions: Any) -> tuple[Array, list[Array]]:
    layout, scores, operation_count = _convert_problem(problem)
    log_z, results = np.empty(len(scores[0])), allocate_marginals(scores, result_count)
    arguments = scores[0], tuple(scores[1:]), directions, log_z, results[0], tuple(results[1:])
    run_inside_outside(*layout, *arguments, task_count=len(log_z), operation_count=3 * operation_count)
    return log_z, results


def _convert_problem(problem: Problem) -> tuple[tuple[Any, ...], list[Array], int]:
    """Return the layout with `single_root`, the scores with an empty array for None, and the operation count."""
    arcs, *second_order = map(as_array, filter_none(problem.scores))
    empty, remaining = np.empty((0, 0, 0, 0), (second_order or [arcs])[0].dtype), iter(second_order)
    others = [empty if scores is None else next(remaining) for scores in problem.scores[1:]]
    arguments = (*map(as_array, problem.layout), cast(ArcLists, problem.recurrence).single_root)
    return arguments, [arcs, *others], 4 * arcs.size * arcs.shape[2]
