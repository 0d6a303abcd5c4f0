"""Walks down a forest from its goal, left before right, for samples and for the k best structures."""

from typing import NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.forest.graph import Forest, get_edge_nodes, sum_edge_values
from treeler_torch.dp.numba_engine.forest.sums import compute_edge_probabilities
from treeler_torch.dp.numba_engine.k_best import define_search
from treeler_torch.dp.numba_engine.random import sample_uniform
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import Array


class Walk(NamedTuple):
    """What a walk reads."""

    forest: Forest
    values: Array  # [node]: the result of the inside pass, finite at the goal
    option_count: int  # the size of the choice axis in the first score tensor
    stride: int  # that axis's stride


@subroutine
def sample(walk: Walk, max_step_count: int, states: Array, stream: int, choices: Array) -> None:
    """Fill each row of `choices` [k, slots] with a sample. The walk's values are log-sums."""
    forest, stack = walk.forest, np.empty(max_step_count, np.int64)
    for row in choices:
        stack[0], depth = forest.goal, 1
        while depth:
            edge_count, total = compute_edge_probabilities(forest, stack[depth - 1], walk.values)
            chosen, remaining = 0, sample_uniform(states, stream) * total
            for edge in range(edge_count):
                if forest.terms[edge] > 0:  # if rounding leaves a remainder, the last possible edge takes it
                    chosen, remaining = edge, remaining - forest.terms[edge]
                    if remaining < 0:
                        break
            depth = _expand_edge(walk, chosen, stack, depth, row)


@inline
def _score_edges(walk: Walk, item: int, out: Array) -> int:
    return sum_edge_values(walk.forest, item, walk.values, out)


@inline
def _expand_edge(walk: Walk, edge: int, stack: Array, depth: int, choices: Array) -> int:
    """Replace the item on top of `stack` by the items of `edge`, and write its parts. Returns the new depth."""
    forest, _, option_count, stride = walk
    depth -= 1
    left, right, part, constant = get_edge_nodes(forest, stack[depth], edge)
    for node in (constant, part, right, left):
        if forest.first_run[node] >= 0:
            stack[depth], depth = node, depth + 1
        elif node < len(choices) * option_count:
            outer, inner = divmod(node, option_count * stride)
            choices[outer * stride + inner % stride] = inner // stride
    return depth


search_k_best = define_search(_score_edges, _expand_edge)
