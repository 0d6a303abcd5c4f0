"""Every query, in log space, for every recurrence that has a forest. `graph` defines forests."""

from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise
from math import inf, isfinite, nan, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp.numba_engine.arrays import allocate_choices, as_array, select_best
from treeler_torch.dp.numba_engine.forest import (
    derivations,
    grammar,
    lattices,
    log_marginals,
    segments,
    sequences,
    sums,
    trees,
)
from treeler_torch.dp.numba_engine.forest.graph import Forest
from treeler_torch.dp.numba_engine.lattice_geometry import encode_steps
from treeler_torch.dp.numba_engine.random import create_streams
from treeler_torch.dp.numba_engine.rules import encode_table
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.dp.recurrences import (
    ArcLists,
    Grammar,
    Independent,
    Lattice,
    Markov,
    Segments,
    SpanRecurrence,
    SummedSegments,
)
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import Array

# Nodes are numbered in 32 bits, and no forest has more than a few for each score.
_MAX_SCORE_COUNT = 2**28
# No derivation has more items than this for each index along the axes of a sentence's primary scores.
_MAX_ITEMS_PER_INDEX = 8


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return log Z [B] and, unless `marginal_tensor_count` is 0, the marginals of all score tensors."""
    inputs = _convert_problem(problem)
    marginals = np.zeros((len(inputs.layout), inputs.offsets[-1]) if marginal_tensor_count else (0, 0))
    log_z = _run_query(problem, inputs, results=marginals)[:, 0]
    return log_z, _split_rows(problem, inputs.offsets, marginals) if marginal_tensor_count else []


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> list[Array]:
    inputs = _convert_problem(problem)
    products = _concatenate_rows(directions, np.diff(inputs.offsets), len(inputs.layout))
    _run_query(problem, inputs, results=products, has_directions=True)
    return _split_rows(problem, inputs.offsets, products)


def compute_log_marginals(problem: Problem) -> Array:
    """Return the logarithms of the primary scores' marginals, in float64; -inf for a sentence with no structure."""
    inputs = _convert_problem(problem)
    results = np.empty((len(inputs.layout), inputs.offsets[1]))
    results[_run_query(problem, inputs, results=results, is_logarithmic=True)[:, 0] == -inf] = -inf
    return results.reshape(problem.primary_scores.shape)


def compute_log_marginal_gradients(problem: Problem, upstream: Tensor) -> list[Array]:
    """Return each sentence's gradient of the log-marginals, weighted by `upstream`, for all score tensors."""
    inputs, vectors = _convert_problem(problem), [upstream, *[None] * (len(problem.scores) - 1)]
    gradients = _concatenate_rows(vectors, np.diff(inputs.offsets), len(inputs.layout))
    _run_query(problem, inputs, results=gradients, has_directions=True, is_logarithmic=True)
    return _split_rows(problem, inputs.offsets, gradients)


def decode(problem: Problem) -> tuple[Array, Array]:
    return select_best(*decode_topk(problem, 1))


def decode_topk(problem: Problem, k: int) -> tuple[Array, Array]:
    """Return the choices [B, k, ...] and the scores [B, k] of the k best structures."""
    inputs, shape = _convert_problem(problem), problem.choices_shape()
    choices = allocate_choices(len(inputs.layout), k, prod(shape))
    scores = _run_query(problem, inputs, best_choices=choices)
    return choices.reshape(len(choices), k, *shape), scores


def sample(problem: Problem, k: int, generator: torch.Generator | None) -> Array:
    """Return the choices [B, k, ...] of independent samples."""
    inputs, shape = _convert_problem(problem), problem.choices_shape()
    choices = allocate_choices(len(inputs.layout), k, prod(shape))
    _run_query(problem, inputs, samples=choices, states=create_streams(len(choices), generator))
    return choices.reshape(len(choices), k, *shape)


class _Inputs(NamedTuple):
    offsets: Array  # [tensor + 1]: the first node of each score tensor, and then the node `one`
    shape: Array  # of one sentence's primary scores
    layout: Array  # [B, ...]: the layout tensors, flattened and concatenated
    is_shared: Array  # [tensor]
    sentence_scores: Array  # [B, ...]: the tensors that are not shared, flattened and concatenated in float64
    shared_scores: Array  # the same for the shared tensors


def _convert_problem(problem: Problem) -> _Inputs:
    if isinstance(problem.recurrence, SummedSegments):
        segments.check_summed_segment_count(problem)
    batch_size, *shape = problem.primary_scores.shape
    sizes = [0 if tensor is None else tensor.shape[1:].numel() for tensor in problem.per_sentence()]
    if sum(sizes) > _MAX_SCORE_COUNT:
        raise ValueError(f"a sentence has {sum(sizes):,} scores; this query takes up to {_MAX_SCORE_COUNT:,}")
    is_shared = np.array(problem.recurrence.shared(problem.scores))
    layout = [as_array(tensor).reshape(batch_size, tensor.shape[1:].numel()) for tensor in problem.layout]
    return _Inputs(
        np.array([0, *accumulate(sizes)]),
        np.array(shape),
        np.concatenate(layout, 1, dtype=np.int64),
        is_shared,
        _concatenate_rows(problem.scores, ~is_shared * sizes, batch_size),
        _concatenate_rows(problem.scores, is_shared * sizes, 1)[0],
    )


def _concatenate_rows(tensors: Scores, sizes: Array, row_count: int) -> Array:
    """Return `tensors` side by side, as float64 [row_count, sum of sizes]. None is 0, and a size of 0 skips one."""
    rows, start = np.empty((row_count, sizes.sum())), 0
    for tensor, size in zip(tensors, sizes.tolist(), strict=True):
        if size:
            rows[:, start : start + size] = 0 if tensor is None else as_array(tensor).reshape(row_count, size)
            start += size
    return rows


def _split_rows(problem: Problem, offsets: Array, rows: Array) -> list[Array]:
    """Split `rows` [B, node] into arrays with the shapes and the dtype of `problem.per_sentence()`."""
    dtype = np.float64 if problem.primary_scores.dtype == torch.float64 else np.float32
    return [
        rows[:, start:end].astype(dtype).reshape(0 if tensor is None else tensor.shape)
        for (start, end), tensor in zip(pairwise(offsets), problem.per_sentence(), strict=True)
    ]


def _run_query(
    problem: Problem,
    inputs: _Inputs,
    results: Array | None = None,
    has_directions: bool = False,
    is_logarithmic: bool | None = None,
    best_choices: Array | None = None,
    samples: Array | None = None,
    states: Array | None = None,
) -> Array:
    """Fill one of `results` [B, node], `best_choices` [B, k, slots] and `samples` [B, k, slots].

    `results` gets the marginals or, if it `has_directions` on entry, their tangents; with `is_logarithmic`, their
    logarithms, or the gradient of those. Samples need random `states` [B]. Returns the k best scores, or log Z [B, 1].
    """
    shape, axis, batch_size = problem.primary_scores.shape, problem.recurrence.choice_axis, len(inputs.layout)
    choice_axis = (1, 1) if axis is None else (shape[axis], prod(shape[axis:][1:]))
    totals = np.full((batch_size, 1 if best_choices is None else best_choices.shape[1]), -inf)
    build_forest, *parameters = _select_builder(problem)
    query = results, has_directions, is_logarithmic, best_choices, samples, states
    arguments = inputs, tuple(parameters), choice_axis, totals, *query
    operation_count = 32 * batch_size * int(inputs.offsets[-1])
    _define_kernel(build_forest)(*arguments, task_count=batch_size, operation_count=operation_count)
    return totals


def _select_builder(problem: Problem) -> tuple[Any, ...]:
    """Return a function `(offsets, shape, layout, *parameters)` that builds a sentence's forest, and its parameters."""
    match recurrence := problem.recurrence:
        case Independent():
            return (sequences.build_independent_forest,)
        case Markov():
            return (sequences.build_markov_forest,)
        case Segments():
            return (segments.build_segments_forest,)
        case SummedSegments():
            return (segments.build_summed_segments_forest,)
        case SpanRecurrence():
            return trees.build_span_forest, encode_table(recurrence.table)
        case ArcLists():
            return trees.build_arc_list_forest, recurrence.single_root
        case Lattice():
            return lattices.build_lattice_forest, encode_steps(recurrence)
        case Grammar():
            return (grammar.build_grammar_forest,)
    raise TypeError(f"{type(recurrence).__name__} has no forest")


@cache
def _define_kernel(build_forest: Callable[..., Forest]) -> ParallelKernel:
    """Return the kernel behind `_run_query`. Numba drops the branches on None, so a call compiles only its query."""

    def run(
        worker: int,
        worker_count: int,
        inputs: _Inputs,
        parameters: tuple[Any, ...],
        choice_axis: tuple[int, int],
        totals: Array,
        results: Array | None,
        has_directions: bool,
        is_logarithmic: bool | None,
        best_choices: Array | None,
        samples: Array | None,
        states: Array,
    ) -> None:
        max_step_count = _MAX_ITEMS_PER_INDEX
        for size in inputs.shape:
            max_step_count += _MAX_ITEMS_PER_INDEX * size
        for b in get_worker_indices(worker, worker_count, len(totals)):
            forest = build_forest(inputs.offsets, inputs.shape, inputs.layout[b], *parameters)
            values = np.empty(len(forest.first_run))
            _copy_scores(inputs, b, values)
            direction = results[b] if results is not None and has_directions and is_logarithmic is None else values[:0]
            tangents = sums.run_inside(forest, values, direction, best_choices is not None)
            total = totals[b, 0] = values[forest.goal]
            walk = derivations.Walk(forest, values, *choice_axis)
            if not isfinite(total):
                totals[b] = -inf if total == -inf else nan
                if results is not None:
                    results[b : b + 1] = 0.0 if total == -inf else nan
            elif samples is not None:
                derivations.sample(walk, max_step_count, states, b, samples[b])
            elif best_choices is not None:
                derivations.search_k_best(walk, forest.goal, max_step_count, forest.terms, best_choices[b], totals[b])
            elif results is not None and len(results):
                if is_logarithmic is None:
                    node_results = sums.run_outside(forest, values, tangents)
                else:
                    node_results = log_marginals.compute_log_marginals(forest, values)
                    if has_directions:
                        node_results = log_marginals.compute_log_marginal_gradients(
                            forest, values, node_results, results[b]
                        )
                for node in range(results.shape[1]):
                    results[b, node] = node_results[node]

    run.__name__ = run.__qualname__ = f"{build_forest.__name__}_and_run"  # each kernel needs its own cache files
    return ParallelKernel(run)


@inline
def _copy_scores(inputs: _Inputs, b: int, values: Array) -> None:
    """Copy the scores of sentence b to their nodes in `values`."""
    sentence_start = shared_start = 0
    for tensor, is_shared in enumerate(inputs.is_shared):
        source = inputs.shared_scores[shared_start:] if is_shared else inputs.sentence_scores[b, sentence_start:]
        destination = values[inputs.offsets[tensor] : inputs.offsets[tensor + 1]]
        for index in range(len(destination)):
            destination[index] = source[index]
        shared_start += len(destination) * is_shared
        sentence_start += len(destination) * (not is_shared)
