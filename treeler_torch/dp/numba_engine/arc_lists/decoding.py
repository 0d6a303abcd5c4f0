"""The kernel for the k best trees, which searches the chart of best scores.

An item of the search is the incomplete span of an arc, numbered `-1 - arc`, or a bracket at a width above 0.
"""

from math import isfinite, nan

import numpy as np

from treeler_torch.dp.numba_engine.arc_lists.chart import (
    Chart,
    build_chart,
    get_bracket_index,
    get_half_span,
    load_scores,
    run_inside,
)
from treeler_torch.dp.numba_engine.k_best import define_search
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.numba_engine.sides import (
    INNER,
    OUTER,
    SIBLING,
    count_children_within,
)
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import (
    Array,
)


@ParallelKernel
def run_decoding(
    worker: int,
    worker_count: int,
    lengths: Array,
    candidates: Array,
    single_root: bool,
    arcs: Array,
    second_order: tuple[Array, ...],
    choices: Array,
    scores: Array,
) -> None:
    """Write the k best trees to `choices` [B, k, N+1], and their scores to `scores` [B, k], which starts at -inf."""
    edge_scores = np.empty(arcs.shape[2])
    for b in get_worker_indices(worker, worker_count, len(lengths)):
        chart = build_chart(candidates[b], lengths[b])
        best_score = run_inside(chart, True)[0] if load_scores(chart, arcs, second_order, b, single_root) else nan
        for rank in range(scores.shape[1] if np.isnan(best_score) else 1):
            scores[b, rank] = best_score
        if lengths[b] and isfinite(best_score):
            goal = _encode_bracket(chart, len(chart.arcs), SIBLING, lengths[b])
            _search_k_best(chart, goal, 2 * lengths[b] + 1, edge_scores, choices[b], scores[b])


@inline
def _encode_bracket(chart: Chart, arc: int, relation: int, width: int) -> int:
    return (3 * arc + relation) * len(chart.column_counts) + width


@inline
def _decode_bracket(chart: Chart, item: int) -> tuple[int, int, int]:
    """Return the side, the column and the width of a bracket's item."""
    bracket, width = divmod(item, len(chart.column_counts))
    return chart.bracket_sides[bracket // 3, bracket % 3], chart.column[bracket // 3, bracket % 3], width


@inline
def _score_edges(chart: Chart, item: int, out: Array) -> int:
    """An incomplete span has an edge for each split, and a bracket has one for each outermost child."""
    sides = chart.sides
    if item < 0:
        arc = -1 - item
        for split in range(sides.length[arc]):
            inner = get_bracket_index(chart, arc, INNER, sides.length[arc] - 1 - split)
            out[split] = chart.brackets[get_bracket_index(chart, arc, SIBLING, split)] + chart.brackets[inner]
        return sides.length[arc]
    side, column, width = _decode_bracket(chart, item)
    child_count = count_children_within(sides, side, width)
    for child in range(child_count):
        score = chart.weights[chart.first_weight[side] + (child + 1) * chart.column_counts[side] + column]
        out[child] = score + get_half_span(chart, sides.first_arc[side] + child, width, True)
    return child_count


@inline
def _expand_edge(chart: Chart, edge: int, stack: Array, depth: int, choices: Array) -> int:
    sides, item = chart.sides, stack[depth - 1]
    if item < 0:
        arc = -1 - item
        choices[sides.modifier[arc]] = sides.candidate_index[arc]
        depth = _push_bracket(chart, arc, INNER, sides.length[arc] - 1 - edge, stack, depth - 1)
        return _push_bracket(chart, arc, SIBLING, edge, stack, depth)
    side, _, width = _decode_bracket(chart, item)
    arc = sides.first_arc[side] + edge
    depth = _push_bracket(chart, arc, OUTER, width - sides.length[arc], stack, depth - 1)
    stack[depth] = -1 - arc
    return depth + 1


@inline
def _push_bracket(chart: Chart, arc: int, relation: int, width: int, stack: Array, depth: int) -> int:
    stack[depth] = _encode_bracket(chart, arc, relation, width)
    return depth + (width > 0)


_search_k_best = define_search(_score_edges, _expand_edge)
