"""Forward-mode derivatives (tangents) of the inside and outside passes, which read the results of both."""

import numpy as np

from treeler_torch.dp.numba_engine.arc_lists.chart import Chart, get_bracket_index, get_goal_index, get_half_span
from treeler_torch.dp.numba_engine.sides import INNER, OUTER, SIBLING, count_children_within
from treeler_torch.dp.recurrences.arc_lists import RIGHT_OF_ROOT
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    aligned_zeros,
    load,
    reduce_sum,
    select_if_less,
    splat,
    store,
)

Adjoints = tuple[Array, Array, Array]  # the derivatives of log Z by the brackets, weights and incomplete spans


@subroutine
def compute_marginal_tangents(chart: Chart, tangents: Chart, adjoints: Adjoints) -> tuple[Array, Array]:
    """Return the tangents of the marginals of `chart.weights` and of the arcs.

    `tangents` is a second chart of the sentence, with the directions loaded as its scores.
    """
    for index in range(0, len(chart.weights), LANES):
        weights = load(chart.weights, index)
        store(tangents.weights, index, select_if_less(0.0, weights, weights * load(tangents.weights, index), 0.0))
    for arc in range(len(chart.arcs)):
        tangents.arcs[arc] *= chart.arcs[arc]
    _run_inside(chart, tangents)
    weight_results, arc_results = aligned_zeros(len(chart.weights)), np.zeros(len(chart.arcs))
    _run_outside(chart, tangents, adjoints, (aligned_zeros(len(chart.brackets)), weight_results, arc_results))
    _, weight_adjoints, arc_adjoints = adjoints
    for index in range(len(weight_results)):
        weight_results[index] *= chart.weights[index]
        weight_results[index] += weight_adjoints[index] * tangents.weights[index]
    for arc in range(len(arc_results)):
        arc_results[arc] = arc_results[arc] * chart.incomplete[arc] + arc_adjoints[arc] * tangents.incomplete[arc]
    return weight_results, arc_results


@inline
def _run_inside(chart: Chart, tangents: Chart) -> None:
    sides, brackets = chart.sides, chart.brackets
    for side in range(len(sides.max_width)):
        for column in range(0, chart.column_counts[side], LANES):
            no_child = load(tangents.weights, chart.first_weight[side] + column)
            store(tangents.brackets, chart.first_bracket[side] + column, no_child)
    for width in range(1, sides.max_width[RIGHT_OF_ROOT] + 1):
        for side in range(len(sides.max_width)):
            child_count = count_children_within(sides, side, width) if width <= sides.max_width[side] else 0
            first_arc, stride = sides.first_arc[side], chart.column_counts[side]
            for arc in range(first_arc, first_arc + child_count):
                if sides.length[arc] == width:
                    total = tangent = 0.0
                    for split in range(width):
                        sibling = get_bracket_index(chart, arc, SIBLING, split)
                        inner = get_bracket_index(chart, arc, INNER, width - 1 - split)
                        total += brackets[sibling] * brackets[inner]
                        tangent += tangents.brackets[sibling] * brackets[inner]
                        tangent += brackets[sibling] * tangents.brackets[inner]
                    tangents.incomplete[arc] = tangent * chart.arcs[arc] + total * tangents.arcs[arc]
                chart.half_spans[arc - first_arc] = get_half_span(chart, arc, width, False)
                tangents.half_spans[arc - first_arc] = _get_half_span_tangent(chart, tangents, arc, width)
            for column in range(child_count // LANES * LANES, stride if child_count else 0, LANES):
                sums = splat(0.0)
                for child in range(child_count):
                    index = chart.first_weight[side] + (child + 1) * stride + column
                    sums += load(tangents.weights, index) * chart.half_spans[child]
                    sums += load(chart.weights, index) * tangents.half_spans[child]
                store(tangents.brackets, chart.first_bracket[side] + width * stride + column, sums)


@inline
def _run_outside(chart: Chart, tangents: Chart, adjoints: Adjoints, adjoint_tangents: Adjoints) -> None:
    sides, brackets, goal = chart.sides, chart.brackets, get_goal_index(chart)
    (bracket_adjoints, _, arc_adjoints), (bracket_tangents, weight_tangents, arc_tangents) = adjoints, adjoint_tangents
    bracket_tangents[goal] = -tangents.brackets[goal] * bracket_adjoints[goal] * bracket_adjoints[goal]
    for width in range(sides.max_width[RIGHT_OF_ROOT], 0, -1):
        for side in range(len(sides.max_width)):
            child_count = count_children_within(sides, side, width) if width <= sides.max_width[side] else 0
            first_arc, stride = sides.first_arc[side], chart.column_counts[side]
            row = chart.first_bracket[side] + width * stride
            for arc in range(first_arc, first_arc + child_count):
                half_span = get_half_span(chart, arc, width, False)
                half_span_tangent = _get_half_span_tangent(chart, tangents, arc, width)
                sums = sum_tangents = splat(0.0)
                for column in range(child_count // LANES * LANES, stride, LANES):
                    index = chart.first_weight[side] + (arc - first_arc + 1) * stride + column
                    adjoint, adjoint_tangent = (
                        load(bracket_adjoints, row + column),
                        load(bracket_tangents, row + column),
                    )
                    sums += adjoint * load(chart.weights, index)
                    sum_tangents += adjoint_tangent * load(chart.weights, index) + adjoint * load(
                        tangents.weights, index
                    )
                    increment = adjoint_tangent * half_span + adjoint * half_span_tangent
                    store(weight_tangents, index, load(weight_tangents, index) + increment)
                outer = get_bracket_index(chart, arc, OUTER, width - sides.length[arc])
                total, tangent = reduce_sum(sums), reduce_sum(sum_tangents)
                arc_tangents[arc] += tangent * brackets[outer] + total * tangents.brackets[outer]
                bracket_tangents[outer] += tangent * chart.incomplete[arc] + total * tangents.incomplete[arc]
                flow = arc_adjoints[arc] * chart.arcs[arc]
                flow_tangent = arc_tangents[arc] * chart.arcs[arc] + arc_adjoints[arc] * tangents.arcs[arc]
                for split in range(width if sides.length[arc] == width else 0):
                    sibling = get_bracket_index(chart, arc, SIBLING, split)
                    inner = get_bracket_index(chart, arc, INNER, width - 1 - split)
                    bracket_tangents[sibling] += flow_tangent * brackets[inner] + flow * tangents.brackets[inner]
                    bracket_tangents[inner] += flow_tangent * brackets[sibling] + flow * tangents.brackets[sibling]
    for side in range(len(sides.max_width)):
        for column in range(0, chart.column_counts[side], LANES):
            no_child = load(bracket_tangents, chart.first_bracket[side] + column)
            store(weight_tangents, chart.first_weight[side] + column, no_child)


@inline
def _get_half_span_tangent(chart: Chart, tangents: Chart, arc: int, width: int) -> float:
    outer = get_bracket_index(chart, arc, OUTER, width - chart.sides.length[arc])
    return tangents.incomplete[arc] * chart.brackets[outer] + chart.incomplete[arc] * tangents.brackets[outer]
