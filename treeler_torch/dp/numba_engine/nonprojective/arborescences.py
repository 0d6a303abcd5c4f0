"""The best non-projective trees: Chu-Liu-Edmonds in O(N²), and Lawler's partitioning on top of it for the k best."""

from math import inf, nan
from typing import NamedTuple, cast

import numpy as np

from treeler_torch.dp.numba_engine.arrays import allocate_choices, as_array, select_best
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import MatrixTree
from treeler_torch.numba_support.jit import ParallelKernel, inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    aligned_zeros,
    argmax,
    gather,
    load,
    maximum,
    pad_to_lanes,
    reduce_sum,
    replace_lane,
    splat,
    store,
)

_UNVISITED, _ON_PATH, _ROOTED = range(3)


def decode(problem: Problem) -> tuple[Array, Array]:
    return select_best(*decode_topk(problem, 1))


def decode_topk(problem: Problem, k: int) -> tuple[Array, Array]:
    """Return the heads [B, k, N+1] and the scores [B, k] of the k best trees."""
    arcs, lengths = as_array(problem.primary_scores), as_array(problem.layout[0])
    batch_size, size, _ = arcs.shape
    heads, scores = allocate_choices(batch_size, k, size), np.empty((batch_size, k))
    single_root = cast(MatrixTree, problem.recurrence).single_root
    _run_decoding(
        arcs,
        lengths,
        single_root,
        heads,
        scores,
        task_count=batch_size,
        operation_count=8 * arcs.size * (1 + (k - 1) * size),
    )
    return heads, scores


class _Graph(NamedTuple):
    """A group is the root, a word, or a contracted cycle of groups. Arcs always come from words, or from the root."""

    incoming: Array  # [group, head]: the score of the best arc into the group, less that of the arc it would replace
    best_score: Array  # [group]: the score of its chosen arc
    head: Array  # [group]: where that arc comes from
    parent: Array  # [group]: the cycle that it became part of, or 0
    state: Array
    outermost_group: Array  # [word]: the largest group that holds it
    members: Array  # the groups of each cycle, end to end
    members_end: Array  # [group]
    path: Array


@ParallelKernel
def _run_decoding(
    worker: int, worker_count: int, arcs: Array, lengths: Array, single_root: bool, heads: Array, scores: Array
) -> None:
    size, k = arcs.shape[1], scores.shape[1]
    index_arrays = np.zeros((7, 2 * size), np.int64)
    incoming = aligned_zeros(2 * size * pad_to_lanes(size)).reshape(2 * size, -1)
    graph = _Graph(
        incoming,
        np.zeros(2 * size),
        index_arrays[0],
        index_arrays[1],
        index_arrays[2],
        index_arrays[3],
        index_arrays[4],
        index_arrays[5],
        index_arrays[6],
    )
    for b in get_worker_indices(worker, worker_count, len(arcs)):
        word_count = lengths[b]
        scores[b] = -inf
        if not _load_arcs(arcs[b], word_count, incoming):
            scores[b] = nan
        elif _run_chu_liu_edmonds(graph, word_count, single_root):
            scores[b, 0] = _read_tree(graph, word_count, heads[b, 0])
            if k > 1:
                _find_next_best_trees(graph, arcs[b], word_count, single_root, heads[b], scores[b])


@inline
def _load_arcs(arcs: Array, word_count: int, incoming: Array) -> bool:
    """Copy the transposed `arcs` to `incoming`. Returns False if one is NaN."""
    checksum = splat(0.0)
    for word in range(1, word_count + 1):
        for h in range(0, word_count + 1, LANES):
            scores = replace_lane(gather(arcs, (h, word), len(arcs), word_count + 1 - h, -inf), word - h, -inf)
            store(incoming, (word, h), scores)
            checksum += scores
    return reduce_sum(checksum) < inf


@inline
def _read_tree(graph: _Graph, word_count: int, heads: Array) -> float:
    """Copy the tree in `graph` to `heads`, and return its score."""
    score = 0.0
    for word in range(1, word_count + 1):
        heads[word] = graph.head[word]
        score += graph.incoming[word, heads[word]]
    return score


@inline
def _run_chu_liu_edmonds(graph: _Graph, word_count: int, single_root: bool) -> bool:
    """Write the best tree to `graph.head`, and return whether one exists. Words' rows of `incoming` are unchanged.

    Follows best arcs backwards from each word, contracting each cycle that it meets. For a single root, a group takes
    the root only when it has no other head, which is the same as an infinite penalty on each arc from the root.
    """
    incoming, best_score, head, parent, state, outermost_group, members, members_end, path = graph
    for word in range(word_count + 1):
        parent[word], state[word], outermost_group[word], members_end[word] = 0, _UNVISITED, word, 0
    state[0], group_count, root_count = _ROOTED, word_count, 0
    for word in range(1, word_count + 1):
        group, depth = outermost_group[word], 0
        while state[group] == _UNVISITED:
            state[group], path[depth], depth = _ON_PATH, group, depth + 1
            source, best_score[group] = argmax(incoming[group, int(single_root) :], word_count + 1 - single_root)
            head[group] = source + single_root
            if best_score[group] == -inf:
                head[group], best_score[group] = 0, incoming[group, 0]
            root_count += head[group] == 0
            if best_score[group] == -inf or (single_root and root_count > 1):
                return False
            group = outermost_group[head[group]]
            if state[group] == _ON_PATH:
                group_count += 1
                depth, group = _contract_cycle(graph, word_count, depth, group, group_count), group_count
        for step in range(depth):
            state[path[step]] = _ROOTED

    for cycle in range(group_count, word_count, -1):  # the arc into a cycle replaces that of the member which it enters
        entered, max_value = 0, -inf
        for member in members[members_end[cycle - 1] : members_end[cycle]]:
            if incoming[member, head[cycle]] - best_score[member] > max_value:
                entered, max_value = member, incoming[member, head[cycle]] - best_score[member]
        head[entered] = head[cycle]
    return True


@inline
def _contract_cycle(graph: _Graph, word_count: int, depth: int, last: int, cycle: int) -> int:
    """Merge the end of the path, back to `last`, into the group `cycle`. Returns the remaining path's length."""
    incoming, best_score, _, parent, state, outermost_group, members, members_end, path = graph
    parent[cycle], state[cycle], members_end[cycle] = 0, _UNVISITED, members_end[cycle - 1]
    while not parent[last]:
        depth -= 1
        member, first = path[depth], members_end[cycle] == members_end[cycle - 1]
        parent[member], members[members_end[cycle]] = cycle, member
        members_end[cycle] += 1
        for h in range(0, word_count + 1, LANES):
            reduced = load(incoming, (member, h)) - best_score[member]
            store(incoming, (cycle, h), reduced if first else maximum(reduced, load(incoming, (cycle, h))))
    for word in range(1, word_count + 1):
        is_inside = parent[outermost_group[word]] == cycle
        outermost_group[word] = cycle if is_inside else outermost_group[word]
        incoming[cycle, word] = -inf if is_inside else incoming[cycle, word]
    return depth


@subroutine
def _find_next_best_trees(
    graph: _Graph, arcs: Array, word_count: int, single_root: bool, heads: Array, scores: Array
) -> None:
    """Fill the rows after the first of `heads` [k, N+1] and `scores` [k], which are also the sorted queue.

    A tree stands for all those that share its heads before some word, and avoid at that word the heads of the trees
    that it branched from there. Once it is taken, the others are split by the first word at which they differ from it.
    """
    k, incoming, tree = len(scores), graph.incoming, heads[0].copy()
    branch_word, parent_rank = np.ones(k, np.int64), np.full(k, -1)
    for rank in range(k - 1):
        if scores[rank] == -inf:
            return
        _load_arcs(arcs, word_count, incoming)
        ancestor = rank
        while parent_rank[ancestor] >= 0 and branch_word[ancestor] == branch_word[rank]:
            ancestor = parent_rank[ancestor]
            incoming[branch_word[rank], heads[ancestor, branch_word[rank]]] = -inf
        for word in range(1, word_count + 1):
            head = heads[rank, word]
            head_score, incoming[word, head] = incoming[word, head], -inf
            if word >= branch_word[rank] and _run_chu_liu_edmonds(graph, word_count, single_root):
                score, index = min(_read_tree(graph, word_count, tree), scores[rank]), k
                while scores[index - 1] < score:
                    index -= 1
                for row in range(k - 1, index - 1, -1):
                    is_shifted = row > index
                    scores[row] = scores[row - 1] if is_shifted else score
                    branch_word[row] = branch_word[row - 1] if is_shifted else word
                    parent_rank[row] = parent_rank[row - 1] if is_shifted else rank
                    for other in range(1, word_count + 1):
                        heads[row, other] = heads[row - 1, other] if is_shifted else tree[other]
            incoming[word] = -inf
            incoming[word, head] = head_score
