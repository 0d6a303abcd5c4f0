"""The inside-outside kernel, in scaled probability space."""

from math import inf, isfinite, nan

import numpy as np

from treeler_torch.dp.numba_engine.arc_lists.chart import (
    Chart,
    build_chart,
    get_bracket_index,
    get_child_rows,
    get_child_word,
    get_goal_index,
    get_half_span,
    load_scores,
    run_inside,
)
from treeler_torch.dp.numba_engine.arc_lists.tangents import compute_marginal_tangents
from treeler_torch.dp.numba_engine.scaling import (
    MAX_UNDERFLOW_SENSITIVITY,
    MIN_MARGINAL,
    compute_weights,
    flush_small_marginals,
    retry_with_rescaling,
)
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.numba_engine.sides import (
    INNER,
    OUTER,
    SIBLING,
)
from treeler_torch.dp.recurrences.arc_lists import RIGHT_OF_ROOT
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    aligned_zeros,
    load,
    load_masked,
    maximum,
    pad_to_lanes,
    reduce_sum,
    splat,
    store,
    store_masked,
)


@ParallelKernel
def run_inside_outside(
    worker: int,
    worker_count: int,
    lengths: Array,
    candidates: Array,
    single_root: bool,
    arcs: Array,
    second_order: tuple[Array, ...],
    directions: tuple[Array, tuple[Array, ...]] | None,
    log_z: Array,
    arc_results: Array,
    second_order_results: tuple[Array, ...],
) -> None:
    """Write `log_z` [B], NaN if range was lost, and the marginals, or with `directions` their tangents.

    A result array with no sentences is skipped.
    """
    for b in get_worker_indices(worker, worker_count, len(lengths)):
        chart = build_chart(candidates[b], lengths[b])
        load_scores(chart, arcs, second_order, b, single_root)
        log_z[b] = _compute_log_z(chart, np.empty((2, pad_to_lanes(lengths[b] + len(chart.arcs) + 1))))
        if not isfinite(log_z[b]):
            continue
        adjoints = aligned_zeros(len(chart.brackets)), aligned_zeros(len(chart.weights)), np.zeros(len(chart.arcs))
        if not _run_outside(chart, *adjoints) < MAX_UNDERFLOW_SENSITIVITY:
            log_z[b] = nan
        elif len(arc_results):
            _, weight_values, arc_values = adjoints
            if directions is None:
                _convert_to_marginals(chart, weight_values, arc_values)
            else:
                tangents = build_chart(candidates[b], lengths[b])
                load_scores(tangents, directions[0], directions[1], b, single_root)
                weight_values, arc_values = compute_marginal_tangents(chart, tangents, adjoints)
            _write_results(chart, weight_values, arc_values, arc_results, second_order_results, b, single_root)


@inline
def _compute_log_z(chart: Chart, scratch: Array) -> float:
    """Return log Z. Each column's maximum is moved to its arc, and each word's best arc to log Z."""
    sides, word_count, scores, shifts = chart.sides, chart.sides.max_width[RIGHT_OF_ROOT], scratch[0], scratch[1]
    for side in range(len(sides.max_width)):
        stride = chart.column_counts[side]
        for column in range(0, stride, LANES):
            indices, maxima = (
                range(chart.first_weight[side] + column, chart.first_weight[side + 1], stride),
                splat(-1e300),
            )
            for index in indices:
                maxima = maximum(load(chart.weights, index), maxima)
            for index in indices:
                store(chart.weights, index, compute_weights(load(chart.weights, index) - maxima))
            store(chart.brackets, chart.first_bracket[side] + column, maxima)  # temporary storage
    shifts[:] = -inf
    for arc in range(len(chart.arcs)):
        scores[arc] = chart.arcs[arc]
        for relation in range(3):
            scores[arc] += chart.brackets[chart.start[arc, relation]]
        shifts[sides.modifier[arc]] = max(shifts[sides.modifier[arc]], scores[arc])

    log_z = _compute_shifted_log_z(scratch, chart)
    for word in range(1, word_count + 1):
        log_z += shifts[word]
    return log_z


@retry_with_rescaling
def _compute_shifted_log_z(correction: float, scratch: Array, chart: Chart) -> tuple[float, float]:
    scores, shifts, arcs = scratch[0], scratch[1], chart.arcs
    for word in range(1, chart.sides.max_width[RIGHT_OF_ROOT] + 1):
        shifts[word] += correction
    for arc in range(len(arcs)):
        arcs[arc] = scores[arc] - shifts[chart.sides.modifier[arc]]
    for arc in range(0, len(arcs), LANES):
        store_masked(arcs, arc, len(arcs) - arc, compute_weights(load_masked(arcs, arc, len(arcs) - arc, 0)))
    return run_inside(chart, False)


@inline
def _run_outside(chart: Chart, adjoints: Array, weight_adjoints: Array, arc_adjoints: Array) -> float:
    """Compute the derivatives of log Z by the brackets, weights and incomplete spans, and the underflow sensitivity."""
    sides, brackets, sensitivities, sensitivity = chart.sides, chart.brackets, splat(0.0), 0.0
    adjoints[get_goal_index(chart)] = 1 / brackets[get_goal_index(chart)]
    for width in range(sides.max_width[RIGHT_OF_ROOT], 0, -1):
        for side in range(len(sides.max_width)):
            if width > sides.max_width[side]:
                continue
            first, stride, child_count = sides.first_arc[side], chart.column_counts[side], chart.child_counts[side]
            row, active_columns = (
                chart.first_bracket[side] + width * stride,
                range(child_count // LANES * LANES, stride, LANES),
            )
            for column in active_columns:
                sensitivities += load(adjoints, row + column) + load(brackets, row + column)
            for arc in range(first, first + child_count):
                half_span, sums = get_half_span(chart, arc, width, False), splat(0.0)
                for column in active_columns:
                    index, adjoint = (
                        chart.first_weight[side] + (arc - first + 1) * stride + column,
                        load(adjoints, row + column),
                    )
                    sums += adjoint * load(chart.weights, index)
                    store(weight_adjoints, index, load(weight_adjoints, index) + adjoint * half_span)
                outer = get_bracket_index(chart, arc, OUTER, width - sides.length[arc])
                arc_adjoints[arc] += reduce_sum(sums) * brackets[outer]
                adjoints[outer] += reduce_sum(sums) * chart.incomplete[arc]
            arc = first + child_count - 1
            if child_count and sides.length[arc] == width:
                flow, split_total = arc_adjoints[arc] * chart.arcs[arc], 0.0
                for split in range(width):
                    sibling, inner = (
                        get_bracket_index(chart, arc, SIBLING, split),
                        get_bracket_index(chart, arc, INNER, width - 1 - split),
                    )
                    adjoints[sibling] += flow * brackets[inner]
                    adjoints[inner] += flow * brackets[sibling]
                    split_total += brackets[sibling] * brackets[inner]
                sensitivity += (arc_adjoints[arc] + 1) * (split_total + 1) + flow + chart.incomplete[arc]
                chart.child_counts[side] -= 1
    for side in range(len(sides.max_width)):
        for column in range(0, chart.column_counts[side], LANES):
            store(
                weight_adjoints, chart.first_weight[side] + column, load(adjoints, chart.first_bracket[side] + column)
            )
    for index in range(0, len(weight_adjoints), LANES):
        sensitivities += load(weight_adjoints, index)
    return sensitivity + reduce_sum(sensitivities)


@inline
def _convert_to_marginals(chart: Chart, weight_adjoints: Array, arc_adjoints: Array) -> None:
    for index in range(0, len(chart.weights), LANES):
        store(weight_adjoints, index, flush_small_marginals(load(weight_adjoints, index) * load(chart.weights, index)))
    for arc in range(len(chart.arcs)):
        marginal = arc_adjoints[arc] * chart.incomplete[arc]
        arc_adjoints[arc] = 0.0 if marginal < MIN_MARGINAL else marginal


@inline
def _write_results(
    chart: Chart,
    weight_values: Array,
    arc_values: Array,
    arcs: Array,
    second_order: tuple[Array, ...],
    b: int,
    single_root: bool,
) -> None:
    """Write the values of sentence b's arcs and of `chart.weights` to the cells that `load_scores` reads."""
    sides = chart.sides
    for arc in range(len(chart.arcs)):
        if not chart.arcs[arc]:
            continue
        cell = b, sides.candidate_index[arc], sides.modifier[arc]
        arcs[cell] = arc_values[arc]
        for relation in range(3):
            out, side = second_order[relation], chart.bracket_sides[arc, relation]
            for row in get_child_rows(sides, arc, relation, single_root) if len(out) else range(0):
                index = chart.first_weight[side] + row * chart.stride[arc, relation] + chart.column[arc, relation]
                out[(*cell, get_child_word(sides, side, row))] = weight_values[index]
