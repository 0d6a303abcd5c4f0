"""The chart of a table of span rules, and its inside pass.

A chart is [plane, width, start], so one vector holds a rule's terms for eight adjacent spans. There is a plane for each
item. The last two planes, `-RIGHTWARD` and `-LEFTWARD`, hold the spans' own scores or weights. Sibling scores are
cubic in size, so they are read from their tensor.
"""

from math import inf, nan
from typing import NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.rules import (
    AXIOM_BITS,
    FENCEPOSTS,
    GOAL,
    ITEM_COUNT,
    get_first_start,
    get_rule,
    get_score_index,
    get_sibling_index,
    get_split_range,
)
from treeler_torch.dp.numba_engine.scaling import FLOOR, compute_weights
from treeler_torch.dp.recurrences.tables import LEFTWARD, RIGHTWARD, UNSCORED, Rule
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    aligned_empty,
    gather,
    keep_first_lanes,
    load,
    maximum,
    pad_to_lanes,
    reduce_sum,
    splat,
    store,
)


class Sentence(NamedTuple):
    table: Array
    b: int  # its index in the batch
    position_count: int
    shifts: (
        Array  # [2, position]: subtracted from the arcs or spans, and the siblings, that a position modifies or ends
    )


@subroutine
def allocate_chart(table: Array, position_count: int) -> Array:
    plane_count = table[-1, ITEM_COUNT] + 2
    stride = pad_to_lanes(position_count + LANES) | LANES  # an odd number of vectors spreads rows over the cache sets
    return aligned_empty(plane_count * position_count * stride).reshape(plane_count, position_count, stride)


@inline
def fill_chart(chart: Array, position_count: int, value: float) -> None:
    """Fill a sentence's cells, and those beyond them that its last vectors read."""
    for plane in range(len(chart)):
        for width in range(position_count):
            for i in range(0, position_count - width + LANES, LANES):
                store(chart, (plane, width, i), value)


@inline
def copy_scores(sentence: Sentence, scores: Array, chart: Array, to_chart: bool) -> None:
    """Copy the cells that rules read from `scores` [N+1, N+1] to the last two planes of `chart`, or the reverse."""
    fenceposts = sentence.table[-1, FENCEPOSTS]
    for direction in range(RIGHTWARD, LEFTWARD + 1 - fenceposts):
        for width in range(1, sentence.position_count):
            row, (first, second) = chart[-direction, width], get_score_index(direction, width, 0, fenceposts)
            for i in range(direction == LEFTWARD, sentence.position_count - width):  # the root has no head
                index = np.uint64(first + i), np.uint64(second + i)
                if to_chart:
                    row[np.uint64(i)] = scores[index]
                else:
                    scores[index] = row[np.uint64(i)]


@inline
def sum_leaf_scores(sentence: Sentence, scores: Array) -> float:
    """Return the score of the one-word spans, which every bracketing has; 0 for dependency trees."""
    total = 0.0
    for i in range(sentence.position_count if sentence.table[-1, FENCEPOSTS] else 0):
        total += scores[i, i + 1]
    return total


@inline
def get_operand_indices(rule: Rule, width: int, i: int, split: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the chart indices of the left and right items of a rule's term."""
    return (rule.left, split, i), (rule.right, width - split - rule.gap, i + split + rule.gap)


@inline
def gather_siblings(
    sentence: Sentence, tensor: Array, rule: Rule, width: int, i: int, split: int, fill: float
) -> Vector:
    """Return the cells of `tensor` [B, N+1, N+1, N+1] that one split takes for the spans from i on."""
    index, size = (sentence.b, *get_sibling_index(rule, width, i, split)), tensor.shape[1]
    return gather(tensor, index, size * size + size + 1, sentence.position_count - width - i, fill)


@inline
def gather_sibling_weights(sentence: Sentence, siblings: Array, rule: Rule, width: int, i: int, split: int) -> Vector:
    shifts = load(sentence.shifts, (1, i if rule.score == LEFTWARD else i + width))
    return compute_weights(gather_siblings(sentence, siblings, rule, width, i, split, -inf) - shifts)


@inline
def run_inside(
    sentence: Sentence,
    chart: Array,
    tangents: Array,
    siblings: Array | None,
    directions: Array | None,
    sibling_directions: Array | None,
    maximize: bool,
) -> float:
    """Fill the items of `chart` with sums of weights, or with best scores. Returns the goal's, or NaN if a score is.

    The items start as the semiring's zero. Unless `directions` is None, `tangents` is a second chart, which has them in
    its last two planes, and whose items get the derivatives of the sums. Leaves are not counted.
    """
    table, position_count = sentence.table, sentence.position_count
    zero, floor, checksum = splat(-inf if maximize else 0.0), splat(-inf if maximize else FLOOR), splat(0.0)
    for item in range(table[-1, ITEM_COUNT]):
        for i in range(position_count if table[-1, AXIOM_BITS] >> item & 1 else 0):
            chart[item, 0, i] = 0.0 if maximize else 1.0
    for width in range(1, position_count):
        for rule_index in range(len(table) - 1):
            rule = get_rule(table, rule_index)
            for i in range(get_first_start(rule, width, position_count), position_count - width, LANES):
                total, tangent = floor, splat(0.0)
                for split in get_split_range(rule, width):
                    left_index, right_index = get_operand_indices(rule, width, i, split)
                    left, right = load(chart, left_index), load(chart, right_index)
                    term = left + right if maximize else left * right
                    if directions is not None:
                        term_tangent = load(tangents, left_index) * right + left * load(tangents, right_index)
                    if siblings is not None and rule.uses_sibling:
                        if maximize:
                            factor = gather_siblings(sentence, siblings, rule, width, i, split, -inf)
                        else:
                            factor = gather_sibling_weights(sentence, siblings, rule, width, i, split)
                        if sibling_directions is not None:
                            direction = gather_siblings(sentence, sibling_directions, rule, width, i, split, 0.0)
                            term_tangent = (term_tangent + term * direction) * factor
                        term, checksum = term + factor if maximize else term * factor, checksum + factor
                    total = maximum(term, total) if maximize else total + term
                    if directions is not None:
                        tangent += term_tangent
                if rule.score != UNSCORED:
                    score_index = (len(chart) - rule.score, width, i)
                    factor = load(chart, score_index)
                    if directions is not None:
                        tangent = (tangent + total * load(tangents, score_index)) * factor
                    total, checksum = total + factor if maximize else total * factor + floor, checksum + factor
                out_index, total = (rule.out, width, i), keep_first_lanes(total, position_count - width - i, zero)
                previous = load(chart, out_index)
                store(chart, out_index, maximum(total, previous) if maximize else total + previous)
                if directions is not None:
                    store(tangents, out_index, load(tangents, out_index) + tangent)
    return nan if np.isnan(reduce_sum(checksum)) else chart[table[-1, GOAL], position_count - 1, 0]
