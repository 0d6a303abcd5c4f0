"""A sentence's dynamic program as data: a hypergraph, on which one piece of code answers each query in log space.

Nodes are numbered. The first are the scores, flattened and laid end to end; then comes `one`, and then the items. An
item is the ⊕ of its edges, and an edge the ⊗ of four nodes. Edges come in *runs*, along which the nodes advance by
fixed steps, so the size of a forest is proportional to that of its chart. An item's runs are adjacent, and follow
those of all the items that it uses.

Only `LEFT` and `RIGHT` may have several derivations. Ties go to the first edge, and then are broken left to right.
"""

from typing import Any, NamedTuple

import numpy as np

from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    aligned_zeros,
    gather,
    keep_first_lanes,
    load,
    load_masked,
    reduce_sum,
    splat,
    store,
)

OUT, COUNT, LEFT, LEFT_STEP, RIGHT, RIGHT_STEP, PART, PART_STEP, CONSTANT = range(9)

Factor = tuple[int, int]
"""A node, and its step along a run."""


class ForestBuilder(NamedTuple):
    """A forest that is being built."""

    runs: Array
    counts: Array  # of runs and of nodes so far
    one: int


class Forest(NamedTuple):
    runs: Array
    first_run: Array  # [node]: -1 for a score, or an item with no edges
    one: int
    goal: int
    terms: Array  # scratch space for the edges of one item


@subroutine
def start_forest(max_run_count: int, one: int) -> ForestBuilder:
    return ForestBuilder(np.empty((max_run_count, CONSTANT + 1), np.int32), np.array([0, one + 1]), one)


@inline
def reserve_nodes(forest: ForestBuilder, count: int) -> int:
    """Reserve `count` consecutive items, and return the first."""
    forest.counts[1] += count
    return forest.counts[1] - count


@inline
def add_run(
    forest: ForestBuilder, out: int, count: int, left: Factor, right: Factor, part: Factor, constant: int
) -> None:
    """Add `count` edges to the item `out`. All of them have the node `constant` as their fourth factor."""
    if count > 0:
        run = forest.runs[forest.counts[0]]
        run[OUT], run[COUNT], run[CONSTANT] = out, count, constant
        run[LEFT], run[LEFT_STEP] = left
        run[RIGHT], run[RIGHT_STEP] = right
        run[PART], run[PART_STEP] = part
        forest.counts[0] += 1


@subroutine
def finish_forest(forest: ForestBuilder, goal: int) -> Forest:
    runs, first_run = forest.runs[: forest.counts[0]], np.full(forest.counts[1], -1, np.int32)
    edge_count = max_edge_count = 0
    for index in range(len(runs)):
        if first_run[runs[index, OUT]] < 0:
            first_run[runs[index, OUT]], edge_count = index, 0
        edge_count += runs[index, COUNT]
        max_edge_count = max(max_edge_count, edge_count)
    return Forest(runs, first_run, forest.one, goal, aligned_zeros(max_edge_count + LANES))


@inline
def sum_edge_values(forest: Forest, node: int, values: Array, out: Array) -> int:
    """Write to `out`, for each edge of the item `node`, the sum of its nodes' `values`. Returns the edge count."""
    runs, index, edge_count = forest.runs, np.uint32(forest.first_run[node]), 0
    while index < len(runs) and runs[index, OUT] == node:
        run = runs[index]
        for k in range(0, run[COUNT], LANES):
            pair = _load_factor(run, LEFT, k, values) + _load_factor(run, RIGHT, k, values)
            sums = pair + _load_factor(run, PART, k, values) + values[np.uint32(run[CONSTANT])]
            store(out, edge_count + k, sums)
        index, edge_count = np.uint32(index + 1), edge_count + run[COUNT]
    return edge_count


@inline
def _load_factor(run: Array, factor: int, k: int, values: Array) -> Vector:
    """Return the values of one factor for the edges from k on. Lanes past the run's end are undefined."""
    step = run[factor + 1]
    if step == 0:
        return splat(values[np.uint32(run[factor])])
    if step == 1:
        return load_masked(values, run[factor] + k, run[COUNT] - k, 0)
    return gather(values, run[factor] + k * step, step, run[COUNT] - k, 0)


@inline
def scatter_edge_values(forest: Forest, node: int, edge_values: Array, totals: Array) -> None:
    """Add each edge's value to the `totals` of its nodes. It is the transpose of `sum_edge_values`."""
    runs, index, edge_count = forest.runs, np.uint32(forest.first_run[node]), 0
    while index < len(runs) and runs[index, OUT] == node:
        run, sums = runs[index], splat(0.0)
        for k in range(0, run[COUNT], LANES):
            sums += keep_first_lanes(load(edge_values, edge_count + k), run[COUNT] - k, 0)
        for factor in (LEFT, RIGHT, PART, CONSTANT):
            first, step = run[factor], 0 if factor == CONSTANT else run[factor + 1]
            if step:
                for k in range(run[COUNT]):
                    totals[np.uint32(first + k * step)] += edge_values[np.uint32(edge_count + k)]
            elif first != forest.one:
                totals[np.uint32(first)] += reduce_sum(sums)
        index, edge_count = np.uint32(index + 1), edge_count + run[COUNT]


@inline
def get_edge_nodes(forest: Forest, node: int, edge: int) -> tuple[Any, ...]:
    index = forest.first_run[node]
    while edge >= forest.runs[index, COUNT]:
        index, edge = index + 1, edge - forest.runs[index, COUNT]
    return get_run_nodes(forest.runs[index], edge)


@inline
def get_run_nodes(run: Array, edge: int) -> tuple[Any, ...]:
    """Return the four nodes of the edge at index `edge` within `run`."""
    left, right = run[LEFT] + edge * run[LEFT_STEP], run[RIGHT] + edge * run[RIGHT_STEP]
    return left, right, run[PART] + edge * run[PART_STEP], np.int64(run[CONSTANT])
