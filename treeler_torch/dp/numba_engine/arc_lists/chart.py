"""The chart of `ArcLists`, and its inside pass.

All the brackets over one side of a word sum the same half-spans, each with its own scores. So they are the columns of a
matrix, whose rows are "no child" and then the side's children, and one vector advances eight of them by a width.
"""

from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.scaling import (
    FLOOR,
    update_drift,
)
from treeler_torch.dp.numba_engine.sides import (
    INNER,
    OUTER,
    SIBLING,
    Sides,
    count_children,
    count_children_within,
    get_bracket_extent,
    group_arcs_by_side,
)
from treeler_torch.dp.recurrences.arc_lists import RIGHT_OF_ROOT
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    aligned_zeros,
    load,
    maximum,
    pad_to_lanes,
    splat,
    store,
)


class Chart(NamedTuple):
    """Each side has a block of `weights`, as [child, column], and one of `brackets`, as [width, column]."""

    sides: Sides
    column_counts: Array  # [side]: those of its own arcs, then of the arcs into its word, padded to whole vectors
    first_weight: Array  # [side]
    first_bracket: Array  # [side]
    bracket_sides: Array  # [arc, relation]: the side that the bracket sums over
    column: Array  # [arc, relation]
    start: Array  # [arc, relation]: the index in `brackets` of its width 0
    stride: Array  # [arc, relation]: the distance between its widths there
    weights: Array
    brackets: Array
    arcs: Array  # [arc]: its score or weight
    incomplete: Array  # [arc]
    half_spans: Array  # [child]: those of one side and width
    child_counts: Array  # [side]: how many children lie within the current width


@subroutine
def build_chart(candidates: Array, word_count: int) -> Chart:
    sides = group_arcs_by_side(candidates, word_count)
    count, arcs = len(sides.max_width), len(sides.side)
    by_side, by_arc, values = (
        np.zeros((4, count + 1), np.int64),
        np.empty((4, arcs + 1, 3), np.int64),
        np.empty((3, arcs)),
    )
    column_counts, first_weight, first_bracket, bracket_sides, column = (
        by_side[0],
        by_side[1],
        by_side[2],
        by_arc[0],
        by_arc[1],
    )
    for relations in (range(SIBLING, INNER), range(INNER, OUTER + 1)):
        for arc in range(arcs):
            for relation in relations:
                side = bracket_sides[arc, relation] = get_bracket_extent(sides, arc, relation, False)[0]
                column[arc, relation] = column_counts[side]
                column_counts[side] += 1
    # The goal is an unscored bracket, stored as that of one more arc.
    bracket_sides[arcs, SIBLING], column[arcs, SIBLING] = RIGHT_OF_ROOT, column_counts[RIGHT_OF_ROOT]
    column_counts[RIGHT_OF_ROOT] += 1
    for side in range(count):
        column_counts[side] = pad_to_lanes(column_counts[side])
        first_weight[side + 1] = first_weight[side] + column_counts[side] * (count_children(sides, side) + 1)
        first_bracket[side + 1] = first_bracket[side] + column_counts[side] * (sides.max_width[side] + 1)
    start, stride = by_arc[2], by_arc[3]
    for arc in range(arcs):
        for relation in range(3):
            start[arc, relation], stride[arc, relation] = (
                first_bracket[bracket_sides[arc, relation]] + column[arc, relation],
                column_counts[bracket_sides[arc, relation]],
            )
    weights, brackets = aligned_zeros(first_weight[-1]), aligned_zeros(first_bracket[-1])
    fields = (column_counts, first_weight, first_bracket, bracket_sides, column, start, stride)
    return Chart(sides, *fields, weights, brackets, values[0], values[1], values[2], by_side[3])


@inline
def load_scores(chart: Chart, arcs: Array, second_order: tuple[Array, ...], b: int, single_root: bool) -> bool:
    """Copy the scores into `chart`, with -inf for children that a bracket excludes. Returns False if one is NaN."""
    sides, weights, checksum = chart.sides, chart.weights, 0.0
    for index in range(0, len(weights), LANES):
        store(weights, index, -inf)
    root_child_count = count_children(sides, RIGHT_OF_ROOT)
    for row in range(root_child_count + 1):
        weights[chart.first_weight[RIGHT_OF_ROOT] + row * chart.column_counts[RIGHT_OF_ROOT] + root_child_count] = 0.0
    for arc in range(len(chart.arcs)):
        candidate_index, modifier = sides.candidate_index[arc], sides.modifier[arc]
        chart.arcs[arc] = arcs[b, candidate_index, modifier]
        checksum += chart.arcs[arc]
        for relation in range(3):
            scores, side = second_order[relation], chart.bracket_sides[arc, relation]
            for row in get_child_rows(sides, arc, relation, single_root):
                score = scores[b, candidate_index, modifier, get_child_word(sides, side, row)] if len(scores) else 0.0
                weights[chart.first_weight[side] + row * chart.stride[arc, relation] + chart.column[arc, relation]] = (
                    score
                )
                checksum += score
    return checksum < inf


@inline
def run_inside(chart: Chart, maximize: bool) -> tuple[float, float]:
    """Fill the brackets with sums of weights, or best scores. Returns the goal's, and for sums the drift per word."""
    sides, brackets, word_count, drift = chart.sides, chart.brackets, chart.sides.max_width[RIGHT_OF_ROOT], nan
    for side in range(len(sides.max_width)):
        chart.child_counts[side] = 0
        for column in range(0, chart.column_counts[side], LANES):
            store(brackets, chart.first_bracket[side] + column, load(chart.weights, chart.first_weight[side] + column))
    for width in range(1, word_count + 1):
        max_value = 0.0
        for side in range(len(sides.max_width)):
            if width > sides.max_width[side]:
                continue
            first, stride = sides.first_arc[side], chart.column_counts[side]
            arc = first + chart.child_counts[side]
            if arc < sides.first_arc[side + 1] and sides.length[arc] == width:
                split_total = _sum_splits(chart, arc, maximize)
                chart.incomplete[arc] = (
                    split_total + chart.arcs[arc] if maximize else split_total * chart.arcs[arc] + FLOOR
                )
                chart.child_counts[side] += 1
            child_count = chart.child_counts[side]
            for child in range(child_count):
                chart.half_spans[child] = get_half_span(chart, first + child, width, maximize)
                max_value = max(max_value, chart.half_spans[child])
            for column in range(
                child_count // LANES * LANES, stride, LANES
            ):  # arcs within the width need no more siblings
                total = splat(-inf if maximize else FLOOR)
                for child in range(child_count):
                    scores = load(chart.weights, chart.first_weight[side] + (child + 1) * stride + column)
                    half_span = chart.half_spans[child]
                    total = maximum(scores + half_span, total) if maximize else total + scores * half_span
                store(brackets, chart.first_bracket[side] + width * stride + column, total)
        drift = drift if maximize else update_drift(drift, max_value, width)
    return brackets[get_goal_index(chart)], drift


@inline
def _sum_splits(chart: Chart, arc: int, maximize: bool) -> float:
    """Return the ⊕ over the positions at which the half-spans of an arc's head and modifier meet."""
    total, length = -inf if maximize else FLOOR, chart.sides.length[arc]
    for split in range(length):
        sibling = chart.brackets[get_bracket_index(chart, arc, SIBLING, split)]
        inner = chart.brackets[get_bracket_index(chart, arc, INNER, length - 1 - split)]
        total = max(total, sibling + inner) if maximize else total + sibling * inner
    return total


@inline
def get_half_span(chart: Chart, arc: int, width: int, maximize: bool) -> float:
    """Return C, the half-span of `width` whose outermost child is the arc's modifier."""
    outer = chart.brackets[get_bracket_index(chart, arc, OUTER, width - chart.sides.length[arc])]
    return chart.incomplete[arc] + outer if maximize else chart.incomplete[arc] * outer


@inline
def get_bracket_index(chart: Chart, arc: int, relation: int, width: int) -> Any:
    return np.uint64(chart.start[arc, relation] + width * chart.stride[arc, relation])


@inline
def get_goal_index(chart: Chart) -> int:
    last_row = chart.first_bracket[RIGHT_OF_ROOT + 1] - chart.column_counts[RIGHT_OF_ROOT]
    return last_row + count_children(chart.sides, RIGHT_OF_ROOT)


@inline
def get_child_rows(sides: Sides, arc: int, relation: int, single_root: bool) -> range:
    """Return the rows that a bracket of `arc` takes. A root's only child has children wherever there are words."""
    side, max_width = get_bracket_extent(sides, arc, relation, single_root)
    needs_child = single_root and sides.side[arc] == RIGHT_OF_ROOT and max_width > 0
    return range(int(needs_child), count_children_within(sides, side, max_width) + 1)


@inline
def get_child_word(sides: Sides, side: int, row: int) -> int:
    """Return the child in `row`, or the parent itself for "no child"."""
    return sides.modifier[sides.first_arc[side] + row - 1] if row else side // 2
