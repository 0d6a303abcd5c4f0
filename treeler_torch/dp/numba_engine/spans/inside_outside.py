"""The inside-outside kernel, in scaled probability space, with optional forward-mode derivatives (tangents).

Numba drops the branches on an argument that is None, so siblings and tangents cost nothing unless they are given.
"""

from math import inf, isfinite, nan

import numpy as np

from treeler_torch.dp.numba_engine.rules import (
    FENCEPOSTS,
    GOAL,
    get_first_start,
    get_rule,
    get_sibling_index,
    get_split_range,
)
from treeler_torch.dp.numba_engine.scaling import (
    MAX_UNDERFLOW_SENSITIVITY,
    compute_weights,
    flush_small_marginals,
    is_in_range,
    retry_with_rescaling,
    update_drift,
)
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.numba_engine.spans.chart import (
    Sentence,
    allocate_chart,
    copy_scores,
    fill_chart,
    gather_sibling_weights,
    gather_siblings,
    get_operand_indices,
    run_inside,
    sum_leaf_scores,
)
from treeler_torch.dp.recurrences.tables import LEFTWARD, RIGHTWARD, UNSCORED
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    argmax,
    keep_first_lanes,
    load,
    load_masked,
    maximum,
    reduce_sum,
    replace_lane,
    scatter,
    splat,
    store,
)


@ParallelKernel
def run_inside_outside(
    worker: int,
    worker_count: int,
    table: Array,
    lengths: Array,
    scores: Array,
    siblings: Array | None,
    directions: Array | None,
    sibling_directions: Array | None,
    log_z: Array,
    results: Array,
    sibling_results: Array | None,
) -> None:
    """Write log Z to `log_z` [B], which starts at 0, or NaN if range was lost.

    Write the marginals, or with `directions` their tangents. A result array with no sentences is skipped.
    """
    chart, adjoints = allocate_chart(table, scores.shape[1]), allocate_chart(table, scores.shape[1])
    tangents, adjoint_tangents = chart, adjoints  # without directions, the results are the adjoints
    if directions is not None:
        tangents, adjoint_tangents = allocate_chart(table, scores.shape[1]), allocate_chart(table, scores.shape[1])
    shifts = np.zeros((2, chart.shape[2]))
    for b in get_worker_indices(worker, worker_count, len(lengths)):
        if not lengths[b]:
            continue
        sentence = Sentence(table, b, lengths[b] + 1 - table[-1, FENCEPOSTS], shifts)
        _choose_shifts(sentence, scores[b], siblings)
        total = _compute_shifted_log_z(sentence, scores, siblings, directions, sibling_directions, chart, tangents)
        total += sum_leaf_scores(sentence, scores[b])
        for position in range(1, sentence.position_count):
            total += shifts[0, position] + shifts[1, position]
        log_z[b] = nan
        if isfinite(total):
            charts = chart, adjoints, tangents, adjoint_tangents
            sensitivity = _run_outside(sentence, charts, siblings, directions, sibling_directions, sibling_results)
            log_z[b] = total if sensitivity < MAX_UNDERFLOW_SENSITIVITY else nan
            if len(results):
                copy_scores(sentence, results[b], adjoint_tangents, False)
                for i in range(lengths[b] if table[-1, FENCEPOSTS] and directions is None else 0):
                    results[b, i, i + 1] = 1


@inline
def _choose_shifts(sentence: Sentence, scores: Array, siblings: Array | None) -> None:
    """Each word modifies once, so it is shifted by its best arc. All spans are shifted by the best span."""
    table, b, position_count, shifts = sentence
    if table[-1, FENCEPOSTS]:
        max_score = -inf
        for i in range(position_count - 1):
            max_score = max(max_score, argmax(scores[i, i + 2 :], position_count - i - 1)[1])
        shifts[0] = max_score
        return
    for m in range(0, position_count, LANES):
        maxima = splat(-inf)
        for head in range(position_count):
            arcs = load_masked(scores, (head, m), position_count - m, -inf)
            maxima = maximum(replace_lane(arcs, head - m, -inf), maxima)
        store(shifts, (0, m), keep_first_lanes(maxima, position_count - m, 0.0))
    shifts[0, 0] = 0.0
    if siblings is not None:
        shifts[1] = 0.0
        for m in range(1, position_count):
            shifts[1, m] = -inf
            for head in range(position_count):
                between = siblings[b, head, m, min(head, m + 1) : max(m, head + 1)]
                shifts[1, m] = shifts[1, m] if m == head else max(shifts[1, m], argmax(between, len(between))[1])


@retry_with_rescaling
def _compute_shifted_log_z(
    correction: float,
    sentence: Sentence,
    scores: Array,
    siblings: Array | None,
    directions: Array | None,
    sibling_directions: Array | None,
    chart: Array,
    tangents: Array,
) -> tuple[float, float]:
    table, b, position_count, shifts = sentence
    for position in range(position_count):
        shifts[0, position] += correction
    fill_chart(chart, position_count, 0.0)
    copy_scores(sentence, scores[b], chart, True)
    for direction in range(RIGHTWARD, LEFTWARD + 1 - table[-1, FENCEPOSTS]):
        for width in range(1, position_count):
            for i in range(0, position_count - width, LANES):
                index, modifier = (len(chart) - direction, width, i), i if direction == LEFTWARD else i + width
                shifted = keep_first_lanes(
                    load(chart, index) - load(shifts, (0, modifier)), position_count - width - i, -inf
                )
                store(chart, index, compute_weights(shifted))
    if directions is not None:
        fill_chart(tangents, position_count, 0.0)
        copy_scores(sentence, directions[b], tangents, True)
    total, drift = run_inside(sentence, chart, tangents, siblings, directions, sibling_directions, False), nan
    for width in range(1, 0 if is_in_range(total) else position_count):
        drift = update_drift(drift, argmax(chart[table[-1, GOAL], width], position_count - width)[1], width)
    return total, drift


@inline
def _run_outside(
    sentence: Sentence,
    charts: tuple[Array, Array, Array, Array],
    siblings: Array | None,
    directions: Array | None,
    sibling_directions: Array | None,
    sibling_results: Array | None,
) -> float:
    """Fill `adjoints` with the derivatives of log Z by the items, and the marginals in its last two planes.

    `adjoint_tangents` gets the tangents of those. Returns the underflow sensitivity.
    """
    (table, b, position_count, _), (chart, adjoints, tangents, adjoint_tangents) = sentence, charts
    goal_index, sensitivity = (table[-1, GOAL], position_count - 1, 0), splat(0.0)
    fill_chart(adjoints, position_count, 0.0)
    adjoints[goal_index] = 1 / chart[goal_index]
    if directions is not None:
        fill_chart(adjoint_tangents, position_count, 0.0)
        adjoint_tangents[goal_index] = -tangents[goal_index] * adjoints[goal_index] * adjoints[goal_index]
    for width in range(position_count - 1, 0, -1):
        for rule_index in range(len(table) - 2, -1, -1):
            rule = get_rule(table, rule_index)
            for i in range(get_first_start(rule, width, position_count), position_count - width, LANES):
                out_index, score_index = (rule.out, width, i), (len(chart) - rule.score, width, i)
                adjoint, total, total_tangent = load(adjoints, out_index), splat(0.0), splat(0.0)
                weight = splat(1.0) if rule.score == UNSCORED else load(chart, score_index)
                flow = adjoint * weight  # the derivative by the sum over the splits
                if directions is not None:
                    flow_tangent = load(adjoint_tangents, out_index) * weight
                    if rule.score != UNSCORED:
                        flow_tangent += flow * load(tangents, score_index)
                for split in get_split_range(rule, width):
                    left_index, right_index = get_operand_indices(rule, width, i, split)
                    left, right, share = load(chart, left_index), load(chart, right_index), flow
                    term = left * right
                    if directions is not None:
                        left_tangent, right_tangent = load(tangents, left_index), load(tangents, right_index)
                        term_tangent, share_tangent = left_tangent * right + left * right_tangent, flow_tangent
                    if siblings is not None and rule.uses_sibling:
                        factor = gather_sibling_weights(sentence, siblings, rule, width, i, split)
                        sensitivity += flow * term
                        share, term = flow * factor, term * factor
                        result = flush_small_marginals(flow * term)
                        if sibling_directions is not None:
                            direction = gather_siblings(sentence, sibling_directions, rule, width, i, split, 0.0)
                            share_tangent = flow_tangent * factor + share * direction
                            term_tangent = term_tangent * factor + term * direction
                            result = flow_tangent * term + flow * term_tangent
                        if sibling_results is not None and len(sibling_results):
                            index, size = (b, *get_sibling_index(rule, width, i, split)), siblings.shape[1]
                            scatter(sibling_results, index, size * size + size + 1, position_count - width - i, result)
                    total += term
                    _add_to_chart(adjoints, left_index, share * right)
                    _add_to_chart(adjoints, right_index, share * left)
                    if directions is not None:
                        total_tangent += term_tangent
                        _add_to_chart(adjoint_tangents, left_index, share_tangent * right + share * right_tangent)
                        _add_to_chart(adjoint_tangents, right_index, share_tangent * left + share * left_tangent)
                sensitivity += (adjoint + 1.0) * total + adjoint + flow + load(chart, out_index)
                if rule.score != UNSCORED:
                    _add_to_chart(adjoints, score_index, flush_small_marginals(flow * total))
                    if directions is not None:
                        _add_to_chart(adjoint_tangents, score_index, flow_tangent * total + flow * total_tangent)
    return reduce_sum(sensitivity)


@inline
def _add_to_chart(chart: Array, index: tuple[int, ...], vector: Vector) -> None:
    store(chart, index, load(chart, index) + vector)
