"""The forests of `Segments` and `SummedSegments`.

`offsets` holds the first node of each score tensor, and then `one`; a missing tensor has no nodes.
"""

import numpy as np

from treeler_torch.dp.numba_engine.forest.graph import (
    Forest,
    ForestBuilder,
    add_run,
    finish_forest,
    reserve_nodes,
    start_forest,
)
from treeler_torch.dp.numba_engine.forest.sequences import get_table_node
from treeler_torch.dp.numba_engine.scheduling import list_unmasked_positions
from treeler_torch.dp.problem import Problem, require_tensor
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import Array

_TRANSITIONS, _START, _END, _WIDTHS = range(1, 5)
_MAX_SUMMED_SEGMENTS = 2**25  # each takes about 70 bytes


def check_summed_segment_count(problem: Problem) -> None:
    """Reject a problem whose forest, which has an item for every segment, would not fit in memory."""
    size, (max_width, label_count) = problem.primary_scores.shape[1], require_tensor(problem.scores[_WIDTHS]).shape
    if (count := size * min(max_width, size) * label_count) > _MAX_SUMMED_SEGMENTS:
        raise ValueError(
            f"sample, topk, log_marginals and second derivatives need N * max_width * L to be at most"
            f" {_MAX_SUMMED_SEGMENTS:,}, got {count:,}"
        )


@subroutine
def build_segments_forest(offsets: Array, shape: Array, mask: Array) -> Forest:
    one, max_width, label_count, positions = offsets[-1], shape[1], shape[2], np.empty(len(mask), np.int64)
    length = list_unmasked_positions(mask, positions)
    # A run of edges needs evenly spaced scores, so each hole in the mask ends one.
    adjacent_counts, range_count = np.ones(length, np.int64), 1
    for step in range(1, length):
        if positions[step] == positions[step - 1] + 1:
            adjacent_counts[step] += adjacent_counts[step - 1]
        else:
            range_count += 1
    forest = start_forest(length * label_count * (1 + min(max_width, range_count)) + 1, one)
    # Without transitions and start scores, all the labels share one `opened` item.
    opened_count = label_count if offsets[_END] > offsets[_TRANSITIONS] else 1
    opened, finished = reserve_nodes(forest, length * opened_count), one
    for step in range(length):
        for label in range(opened_count):
            item = opened + step * opened_count + label
            _add_opened(forest, offsets, item, finished, positions[step], label, label_count, one)
        finished = reserve_nodes(forest, label_count)
        for label in range(label_count):
            row, row_count = 0, min(max_width, step + 1)
            while row < row_count:
                count = min(adjacent_counts[step - row], row_count - row)
                left = (opened + (step - row) * opened_count + label % opened_count, -opened_count)
                scores = (
                    (positions[step - row] * max_width + row) * label_count + label,
                    (1 - max_width) * label_count,
                )
                add_run(forest, finished + label, count, left, (one, 0), scores, one)
                row += count
    return finish_forest(forest, _add_goal(forest, offsets, finished, label_count))


@subroutine
def build_summed_segments_forest(offsets: Array, shape: Array, mask: Array) -> Forest:
    """Each step has a window of items [width - 1, label]: the segments that have not ended, without a width score."""
    one, label_count, positions = offsets[-1], shape[1] // 2, np.empty(len(mask), np.int64)
    length = list_unmasked_positions(mask, positions)
    max_width = min((one - offsets[_WIDTHS]) // label_count, length)
    forest, window, finished = start_forest(length * label_count * (1 + max_width) + 1, one), one, one
    for step in range(length):
        row_count, scores = min(max_width, step + 1), positions[step] * 2 * label_count
        previous_window, window = window, reserve_nodes(forest, row_count * label_count)
        for label in range(label_count):
            _add_opened(forest, offsets, window + label, finished, positions[step], label, label_count, scores + label)
        for cell in range(label_count, row_count * label_count):
            left, continuation = (previous_window + cell - label_count, 0), scores + label_count + cell % label_count
            add_run(forest, window + cell, 1, left, (one, 0), (one, 0), continuation)
        finished = reserve_nodes(forest, label_count)
        for label in range(label_count):
            widths = (offsets[_WIDTHS] + label, label_count)
            add_run(forest, finished + label, row_count, (window + label, label_count), (one, 0), widths, one)
    return finish_forest(forest, _add_goal(forest, offsets, finished, label_count))


@inline
def _add_opened(
    forest: ForestBuilder,
    offsets: Array,
    item: int,
    finished: int,
    position: int,
    label: int,
    label_count: int,
    own: int,
) -> None:
    """Add the edges into a segment's start. `finished` is the previous step's first item, or `one` at step 0."""
    if finished == forest.one:
        start = _get_scores(offsets, _START, offsets[_START] + label, 0)
        add_run(forest, item, 1, (forest.one, 0), (forest.one, 0), start, own)
    else:
        table = get_table_node(offsets, _TRANSITIONS, label_count**2, position - 1)
        transitions = _get_scores(offsets, _TRANSITIONS, table + label, label_count)
        add_run(forest, item, label_count, (finished, 1), (forest.one, 0), transitions, own)


@inline
def _add_goal(forest: ForestBuilder, offsets: Array, finished: int, label_count: int) -> int:
    """Add the goal and return it. `finished` is the last step's first item, or `one` for an empty sequence."""
    goal, one = reserve_nodes(forest, 1), forest.one
    if finished == one:
        add_run(forest, goal, 1, (one, 0), (one, 0), (one, 0), one)
    else:
        add_run(forest, goal, label_count, (finished, 1), (one, 0), _get_scores(offsets, _END, offsets[_END], 1), one)
    return goal


@inline
def _get_scores(offsets: Array, tensor: int, node: int, step: int) -> tuple[int, int]:
    """Return the factor `(node, step)` of an optional score tensor, or `one` if the tensor is missing."""
    return (node, step) if offsets[tensor + 1] > offsets[tensor] else (offsets[-1], 0)
