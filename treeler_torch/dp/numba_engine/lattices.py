"""Kernels for `Lattice`, vectorised along each wavefront.

The forward sweep keeps α as offset + log(factor), with the factor in [1, 1e100]. That has the range of log space and
needs no logarithm. It stores, for each cell and step, the probability that a path which reaches the cell took that
step. The backward sweep propagates the goal's marginal along these probabilities. A Hessian-vector product
also computes and propagates their tangents.
"""

from math import inf, isfinite, log, nan
from typing import NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.arrays import allocate_choices, allocate_marginals, as_array
from treeler_torch.dp.numba_engine.lattice_geometry import Grid, build_grid, encode_steps, get_column_range
from treeler_torch.dp.numba_engine.scaling import flush_small_marginals
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem, Scores, require_tensor
from treeler_torch.dp.recurrences.lattices import Lattice
from treeler_torch.numba_support.jit import ParallelKernel, inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    LOWEST_FINITE,
    Array,
    Vector,
    allocate_registers,
    exp,
    load,
    load_masked,
    maximum,
    select_if_less,
    splat,
    store,
)

_MARGIN = 2  # the columns before column 0
_RING_SIZE = 4  # a power of two above the longest step in wavefronts
_MAX_FACTOR = 1e100
_LOG_MAX_FACTOR = log(_MAX_FACTOR)


class _Workspace(NamedTuple):
    """`offsets`, `factors` and `marginals` hold the latest wavefronts: [wavefront % _RING_SIZE, _MARGIN + column]."""

    offsets: Array
    factors: Array
    marginals: Array
    cells: Array  # [column]: the scores of one wavefront
    probabilities: Array  # [step, cell]: the wavefronts, end to end; it has no cells if only log Z is needed
    starts: Array  # [wavefront]: the index in `probabilities` that column 0 would have


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    scores = as_array(problem.primary_scores)
    marginals = allocate_marginals([scores], marginal_tensor_count)
    return _run_kernel(_sum_paths, problem, scores, marginals[0], None, scores), marginals


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> tuple[Array, list[Array]]:
    scores, direction = as_array(problem.primary_scores), as_array(require_tensor(directions[0]))
    products = allocate_marginals([scores], 1)
    like = np.empty((0, 0, 0), np.float64)  # tangents are differences of long sums, so float32 loses precision
    return _run_kernel(_sum_paths, problem, scores, products[0], direction, like), products


def decode(problem: Problem) -> tuple[Array, Array]:
    scores = as_array(problem.primary_scores)
    choices = allocate_choices(len(scores), *problem.choices_shape())
    rows = choices if choices.ndim == 3 else choices[..., None]
    return choices, _run_kernel(_find_best_paths, problem, scores, rows)


def _run_kernel(kernel: ParallelKernel, problem: Problem, scores: Array, *arguments: Array | None) -> Array:
    assert isinstance(problem.recurrence, Lattice)
    layout, totals = np.column_stack([as_array(tensor) for tensor in problem.layout]), np.empty(len(scores))
    operation_count = 8 * int(layout[:, 0] @ layout[:, 1])
    steps = encode_steps(problem.recurrence)
    kernel(scores, layout, steps, totals, *arguments, task_count=len(scores), operation_count=operation_count)
    return totals


@ParallelKernel
def _sum_paths(
    worker: int,
    workers: int,
    scores: Array,
    layout: Array,
    steps: Array,
    log_z: Array,
    marginals: Array,
    directions: Array | None,
    like: Array,
) -> None:
    """Fill `log_z` [B] and `marginals`, which may have no sentences. With `directions`, those get their tangents.

    The probabilities of the steps are stored in the dtype of `like`.
    """
    for b in get_worker_indices(worker, workers, len(scores)):
        grid = build_grid(steps, layout[b], scores.shape[2])
        workspace = tangents = _allocate_workspace(grid, like, len(marginals) > 0)
        if directions is not None:
            tangents = _allocate_workspace(grid, like, True)
            tangents.factors.fill(0)
        log_z[b] = _sweep_forward(grid, scores[b], workspace, False)
        if len(marginals) and isfinite(log_z[b]):
            if directions is not None:
                _sweep_tangents(grid, directions[b], workspace, tangents)
            _sweep_backward(grid, workspace, directions, tangents, marginals[b])
        elif len(marginals) and log_z[b] != -inf:
            marginals[b] = nan


@ParallelKernel
def _find_best_paths(
    worker: int, workers: int, scores: Array, layout: Array, steps: Array, totals: Array, choices: Array
) -> None:
    """Fill `totals` [B], and `choices`, which is [B, N, M] for a skewed lattice and [B, N, 1] otherwise."""
    for b in get_worker_indices(worker, workers, len(scores)):
        grid = build_grid(steps, layout[b], scores.shape[2])
        workspace = _allocate_workspace(grid, scores, True)
        totals[b] = _sweep_forward(grid, scores[b], workspace, True)
        wavefront, column = grid.wavefront_count - 1, grid.column_count
        while isfinite(totals[b]):
            step = len(steps) - 1
            while not workspace.probabilities[step, workspace.starts[wavefront] + column]:
                step -= 1
            wavefront, column = wavefront - steps[step, 0], column - steps[step, 1]
            if column < 0:
                break
            if grid.skew:
                choices[b, wavefront - column, column] = 0
            else:
                choices[b, wavefront, 0] = grid.tokens[column]


@subroutine
def _allocate_workspace(grid: Grid, like: Array, with_probabilities: bool) -> _Workspace:
    starts, cell_count = np.empty(grid.wavefront_count, np.int64), 0
    for wavefront in range(grid.wavefront_count):
        first, end = get_column_range(grid, wavefront)
        starts[wavefront], cell_count = cell_count - first, cell_count + end - first
    shape = (_RING_SIZE, _MARGIN + grid.column_count + LANES)
    probabilities = np.empty((len(grid.steps), cell_count + LANES if with_probabilities else 0), like.dtype)
    return _Workspace(np.full(shape, -inf), np.ones(shape), np.zeros(shape), np.zeros(shape[1]), probabilities, starts)


@inline
def _sweep_forward(grid: Grid, scores: Array, workspace: _Workspace, maximize: bool) -> float:
    """Return log Z, or the best score if `maximize`."""
    if not grid.is_valid:
        return -inf
    offsets, cells = workspace.offsets, workspace.cells
    offsets[(-1 - grid.skew) % _RING_SIZE, _MARGIN - 1] = 0.0
    for wavefront in range(grid.wavefront_count):
        first, end = get_column_range(grid, wavefront)
        _gather_cells(grid, scores, wavefront, first, end, cells)
        # Later wavefronts read up to `_MARGIN` columns before `first`, where the ring holds older values.
        for column in range(first, first + _MARGIN):
            offsets[wavefront % _RING_SIZE, column] = -inf
        for column in range(first, end, LANES):
            values = load_masked(cells, column, end - column, -inf)
            if maximize:
                _maximize_over_steps(grid, workspace, wavefront, column, values)
            else:
                _sum_over_steps(grid, workspace, wavefront, column, values)
    goal = ((grid.wavefront_count - 1) % _RING_SIZE, _MARGIN + grid.column_count)
    return offsets[goal] + np.log(workspace.factors[goal])


@inline
def _gather_cells(grid: Grid, scores: Array, wavefront: int, first: int, end: int, cells: Array) -> None:
    """Copy a wavefront's elements of `scores` to `cells[first:end]`. The goal has none."""
    for column in range(first, min(end, grid.column_count)):
        index = np.uint64(column)
        cells[index] = scores[np.uint64(wavefront - grid.skew * column), np.uint64(grid.tokens[index])]


@inline
def _locate_source(grid: Grid, wavefront: int, column: int, step: int) -> tuple[int, int]:
    """Return the index in a ring of the cell from which `step` leads to `column` of `wavefront`."""
    return (wavefront - grid.steps[step, 0]) & (_RING_SIZE - 1), _MARGIN + column - grid.steps[step, 1]


@inline
def _load_source_offsets(grid: Grid, workspace: _Workspace, wavefront: int, column: int, step: int) -> Vector:
    offsets = load(workspace.offsets, _locate_source(grid, wavefront, column, step))
    return offsets + load(grid.skip_scores, column) if grid.steps[step, 1] == 2 else offsets


@inline
def _sum_over_steps(grid: Grid, workspace: _Workspace, wavefront: int, column: int, scores: Vector) -> None:
    terms, offset, factor = allocate_registers(), splat(LOWEST_FINITE), splat(0.0)
    for step in range(len(grid.steps)):
        terms[step] = _load_source_offsets(grid, workspace, wavefront, column, step)
        offset = maximum(terms[step], offset)
    for step in range(len(grid.steps)):
        terms[step] = exp(terms[step] - offset) * load(workspace.factors, _locate_source(grid, wavefront, column, step))
        factor += terms[step]
    if workspace.probabilities.shape[1]:
        inverse = 1.0 / factor
        for step in range(len(grid.steps)):
            probability = select_if_less(0.0, factor, terms[step] * inverse, 0.0)
            store(workspace.probabilities, (step, workspace.starts[wavefront] + column), probability)
    target = (wavefront & (_RING_SIZE - 1), _MARGIN + column)
    store(workspace.offsets, target, offset + scores + select_if_less(factor, _MAX_FACTOR, 0.0, _LOG_MAX_FACTOR))
    store(workspace.factors, target, factor * select_if_less(factor, _MAX_FACTOR, 1.0, 1 / _MAX_FACTOR))


@inline
def _maximize_over_steps(grid: Grid, workspace: _Workspace, wavefront: int, column: int, scores: Vector) -> None:
    """Mark each step that beats all earlier ones, so that the last marked step wins. A NaN term gives NaN."""
    best = splat(-inf)
    for step in range(len(grid.steps)):
        term = _load_source_offsets(grid, workspace, wavefront, column, step)
        store(workspace.probabilities, (step, workspace.starts[wavefront] + column), select_if_less(best, term, 1, 0))
        best = select_if_less(term, inf, maximum(term, best), nan)
    store(workspace.offsets, (wavefront & (_RING_SIZE - 1), _MARGIN + column), best + scores)


@inline
def _sweep_tangents(grid: Grid, directions: Array, workspace: _Workspace, tangents: _Workspace) -> None:
    """Fill `tangents.probabilities`. Its `factors` hold the tangents of log α, and start at 0."""
    for wavefront in range(grid.wavefront_count):
        first, end = get_column_range(grid, wavefront)
        _gather_cells(grid, directions, wavefront, first, end, tangents.cells)
        for column in range(first, end, LANES):
            cell, mean = workspace.starts[wavefront] + column, splat(0.0)
            for step in range(len(grid.steps)):
                source_tangent = load(tangents.factors, _locate_source(grid, wavefront, column, step))
                mean += load(workspace.probabilities, (step, cell)) * source_tangent
            for step in range(len(grid.steps)):
                difference = load(tangents.factors, _locate_source(grid, wavefront, column, step)) - mean
                store(tangents.probabilities, (step, cell), load(workspace.probabilities, (step, cell)) * difference)
            tangent = mean + load_masked(tangents.cells, column, end - column, 0)
            store(tangents.factors, (wavefront % _RING_SIZE, _MARGIN + column), tangent)


@inline
def _sweep_backward(
    grid: Grid, workspace: _Workspace, directions: Array | None, tangents: _Workspace, outputs: Array
) -> None:
    """Add each cell's marginal, or with `directions` its tangent, to its score's element of `outputs`.

    Without `directions`, `tangents` must be `workspace`.
    """
    marginals, results = workspace.marginals, tangents.marginals
    marginals[(grid.wavefront_count - 1) % _RING_SIZE, _MARGIN + grid.column_count] = 1.0
    for wavefront in range(grid.wavefront_count - 1, -1, -1):
        first, end = get_column_range(grid, wavefront)
        current, current_results = marginals[wavefront % _RING_SIZE], results[wavefront % _RING_SIZE]
        for step in range(len(grid.steps)):
            for column in range(first, end, LANES):
                cell, marginal = (step, workspace.starts[wavefront] + column), load(current, _MARGIN + column)
                source = _locate_source(grid, wavefront, column, step)
                flow = flush_small_marginals(marginal * load(workspace.probabilities, cell))
                if directions is not None:
                    flow_tangent = load(current_results, _MARGIN + column) * load(workspace.probabilities, cell)
                    flow_tangent += marginal * load(tangents.probabilities, cell)
                    store(results, source, load(results, source) + select_if_less(0.0, flow, flow_tangent, 0.0))
                store(marginals, source, load(marginals, source) + flow)
        for column in range(first, min(end, grid.column_count)):
            row, token = np.uint64(wavefront - grid.skew * column), np.uint64(grid.tokens[np.uint64(column)])
            outputs[row, token] += current_results[np.uint64(_MARGIN + column)]
        for column in range(first, end, LANES):
            store(current, _MARGIN + column, 0.0)
            if directions is not None:
                store(current_results, _MARGIN + column, 0.0)
