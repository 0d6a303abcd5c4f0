"""The search for the k best derivations of a hypergraph whose best scores are known.

A derivation is the list of edges chosen on a depth-first walk from the goal. Each next derivation follows an earlier
one up to some step, takes another edge there, and the best edges from then on. Its score is that of the earlier one,
minus the difference between the best edge and the other. The search takes O(k · steps) memory beyond the chart.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import Array, argmax

# The rows of `branches`: a derivation leaves the one of rank `_PARENT` at `_STEP`, by `_EDGE`.
_PARENT, _STEP, _EDGE = range(3)


def define_search(score_edges: Callable[..., int], expand_edge: Callable[..., int]) -> Callable[..., None]:
    """Return the compiled search for one kind of `graph`, whose items are integers.

    Args:
        score_edges: `(graph, item, out)` writes the best score of each of the item's edges, and returns their number.
        expand_edge: `(graph, edge, stack, depth, choices)` replaces the item on top of the stack by the items of one of
            its edges, writes the edge's parts to `choices`, and returns the new depth.
    """

    @subroutine
    def search(graph: Any, goal: int, max_step_count: int, edge_scores: Array, choices: Array, scores: Array) -> None:
        """Fill `choices` [k, slots] and `scores` [k], which has the best score and then -inf, and is also the queue."""
        k, stack = len(scores), np.empty(max_step_count, np.int64)
        derivations, branches = np.empty((k, max_step_count), np.int32), np.empty((3, k), np.int32)
        prefix_lengths = np.empty(k, np.int64)
        branches[_PARENT, 0], branches[_STEP, 0] = 0, -1
        for rank in range(k):
            if scores[rank] == -inf:
                return
            parent, branch_step = branches[_PARENT, rank], branches[_STEP, rank]
            for earlier in range(rank + 1):
                prefix_lengths[earlier] = 0
            stack[0], depth, step = goal, 1, 0
            while depth:
                if step <= branch_step:
                    edge_count, chosen = 0, derivations[parent, step] if step < branch_step else branches[_EDGE, rank]
                else:
                    edge_count = score_edges(graph, stack[depth - 1], edge_scores)
                    chosen = argmax(edge_scores, edge_count)[0]
                derivations[rank, step] = chosen
                for edge in range(edge_count if rank < k - 1 else 0):
                    score = scores[rank] - (edge_scores[chosen] - edge_scores[edge])
                    if edge != chosen and score >= scores[k - 1] and score > -inf:
                        _enqueue_branch(score, rank, step, edge, scores, branches, derivations, prefix_lengths)
                depth, step = expand_edge(graph, chosen, stack, depth, choices[rank]), step + 1

    return search


@inline
def _enqueue_branch(
    score: float,
    rank: int,
    step: int,
    edge: int,
    scores: Array,
    branches: Array,
    derivations: Array,
    prefix_lengths: Array,
) -> None:
    """Insert a branch of derivation `rank` into the queue. Equal scores are ordered by their first differing edge.

    `prefix_lengths` is the number of steps that each earlier derivation is known to share with this one.
    """
    low, high, middle = rank + 1, len(scores), len(scores) - 1  # most branches lose to the last, so it is tried first
    while low < high:
        precedes = score > scores[middle]
        if score == scores[middle]:
            parent, other_step, other_edge = branches[_PARENT, middle], branches[_STEP, middle], branches[_EDGE, middle]
            limit, shared = min(step, other_step), prefix_lengths[parent]
            while shared < limit and derivations[parent, shared] == derivations[rank, shared]:
                shared += 1
            prefix_lengths[parent], fork = shared, min(shared, limit)
            own_edge = edge if fork == step else derivations[rank, fork]
            precedes = own_edge < (other_edge if fork == other_step else derivations[parent, fork])
        low, high = (low, middle) if precedes else (middle + 1, high)
        middle = (low + high) // 2
    if low < len(scores):
        _insert_value(scores, low, score)
        _insert_value(branches[_PARENT], low, rank)
        _insert_value(branches[_STEP], low, step)
        _insert_value(branches[_EDGE], low, edge)


@inline
def _insert_value(queue: Array, index: int, value: float) -> None:
    for later in range(len(queue) - 1, index, -1):
        queue[np.uint64(later)] = queue[np.uint64(later - 1)]
    queue[index] = value
