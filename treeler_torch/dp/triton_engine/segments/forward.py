"""The addressing of one sequence's scores, and the forward pass in the log semiring or the max semiring.

For `SummedSegments`, `opened` includes the score of the segment's first position.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.masks import list_unmasked_positions
from treeler_torch.dp.triton_engine.reductions import (
    Accumulator,
    accumulate_terms,
    create_accumulator,
    load_scores,
    store_reduction,
)

OPENED, FINISHED = tl.constexpr(0), tl.constexpr(1)
TRANSITIONS, START, END = tl.constexpr(1), tl.constexpr(2), tl.constexpr(3)


class Sequence(NamedTuple):
    """Pointers to one sequence's tensors, and its sizes."""

    primary: tl.tensor
    transitions: tl.tensor
    start: tl.tensor
    end: tl.tensor
    widths: tl.tensor
    positions: tl.tensor  # [step]
    chart: tl.tensor  # [step, opened or finished, label]
    index: tl.tensor  # in the batch; int64
    primary_size: tl.tensor  # the number of primary scores of one sequence; int64
    chart_offset: tl.tensor
    length: tl.tensor
    max_width: tl.tensor
    label_count: tl.tensor
    present: tl.tensor  # bit i is set if score tensor i is given
    table_stride: tl.tensor  # between the transition tables of adjacent positions; 0 if they share one; int64
    width_offsets: tl.tensor  # the rows of a tile, [W, 1]
    label_offsets: tl.tensor  # its columns


@triton.jit
def load_sequence(
    scores: tl.tuple,
    mask: tl.tensor,
    positions: tl.tensor,
    chart: tl.tensor,
    sizes: tl.tuple,
    SUMMED: tl.constexpr,
    WIDTHS: tl.constexpr,
    LABELS: tl.constexpr,
) -> Sequence:
    """List the unmasked positions of this program's sequence. Ends with a barrier."""
    size, max_width, label_count, present, is_per_position = sizes
    index = tl.program_id(0).to(tl.int64)
    length = list_unmasked_positions(mask + index * size, positions + index * size, size)
    primary_size = size.to(tl.int64) * (2 if SUMMED else max_width) * label_count
    table_stride, chart_offset = (
        is_per_position.to(tl.int64) * label_count * label_count,
        index * size * 2 * label_count,
    )
    return Sequence(
        scores[0] + index * primary_size,
        scores[1] + index * (size - 1) * table_stride,
        scores[2],
        scores[3],
        scores[4],
        positions + index * size,
        chart + chart_offset,
        index,
        primary_size,
        chart_offset,
        length,
        max_width,
        label_count,
        present,
        table_stride,
        tl.arange(0, WIDTHS)[:, None],
        tl.arange(0, LABELS),
    )


@triton.jit
def run_forward(sequence: Sequence, backward_data: tl.tensor, DTYPE: tl.constexpr, SUMMED: tl.constexpr) -> Accumulator:
    """Fill the chart and reduce its last step: with maxima if `DTYPE` is an integer, and otherwise with sums.

    `backward_data` is None, or shaped like the chart. It receives each item's argmax, or its rounding correction.
    """
    BLOCK: tl.constexpr = sequence.label_offsets.shape[0]
    for step in range(sequence.length):
        for first in range(0, sequence.label_count, BLOCK):
            _compute_opened(sequence, step, first + sequence.label_offsets, backward_data, DTYPE, SUMMED)
        tl.debug_barrier()
        for first in range(0, sequence.label_count, BLOCK):
            _compute_finished(sequence, step, first + sequence.label_offsets, backward_data, DTYPE, SUMMED)
        tl.debug_barrier()
    goal = create_accumulator(sequence.length, DTYPE)
    for first in range(0, sequence.label_count, BLOCK):
        goal = accumulate_terms(goal, load_goal_terms(sequence, first + sequence.label_offsets), first)
    return goal


@triton.jit
def _compute_opened(
    sequence: Sequence,
    step: tl.tensor,
    label: tl.tensor,
    backward_data: tl.tensor,
    DTYPE: tl.constexpr,
    SUMMED: tl.constexpr,
) -> None:
    exists, items = label < sequence.label_count, get_item(sequence, step, OPENED) + label
    if step == 0:
        start = load_scores(sequence.start + label, exists & is_present(sequence, START), 0.0)
        tl.store(sequence.chart + items, start + _load_first_scores(sequence, step, label, SUMMED), exists)
    else:
        accumulator = create_accumulator(label, DTYPE)
        for first in range(0, sequence.label_count, label.shape[0]):
            terms, _, _ = load_transition_terms(sequence, step, first + sequence.label_offsets[:, None], label, SUMMED)
            accumulator = accumulate_terms(accumulator, terms, first)
        store_reduction(sequence.chart, backward_data, items, accumulator, exists)


@triton.jit
def _compute_finished(
    sequence: Sequence,
    step: tl.tensor,
    label: tl.tensor,
    backward_data: tl.tensor,
    DTYPE: tl.constexpr,
    SUMMED: tl.constexpr,
) -> None:
    accumulator, carry = create_accumulator(label, DTYPE), tl.zeros(label.shape, tl.float64)
    for first in range(0, tl.minimum(sequence.max_width, step + 1), sequence.width_offsets.shape[0]):
        terms, _, carry = load_segment_terms(sequence, step, first, label, carry, SUMMED)
        accumulator = accumulate_terms(accumulator, terms, first)
    items = get_item(sequence, step, FINISHED) + label
    store_reduction(sequence.chart, backward_data, items, accumulator, label < sequence.label_count)


@triton.jit
def load_transition_terms(
    sequence: Sequence, step: tl.tensor, source: tl.tensor, label: tl.tensor, SUMMED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the terms [source, label] of `opened`, the offsets of their transitions, and which have a score."""
    exists = (source < sequence.label_count) & (label < sequence.label_count)
    table = (tl.load(sequence.positions + step) - 1) * sequence.table_stride
    offsets, is_scored = table + (source * sequence.label_count + label), exists & is_present(sequence, TRANSITIONS)
    finished = load_scores(sequence.chart + get_item(sequence, step - 1, FINISHED) + source, exists)
    terms = finished + load_scores(sequence.transitions + offsets, is_scored, 0.0)
    return terms + _load_first_scores(sequence, step, label, SUMMED), offsets, is_scored


@triton.jit
def load_segment_terms(
    sequence: Sequence, step: tl.tensor, first: tl.tensor, label: tl.tensor, carry: tl.tensor, SUMMED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the terms [width - 1, label] of `finished` from row `first` on, which of them exist, and the next `carry`.

    `carry` is the sum of the position scores that the earlier rows added.
    """
    row, row_count = first + sequence.width_offsets, tl.minimum(sequence.max_width, step + 1)
    exists = (row < row_count) & (label < sequence.label_count)
    opened = sequence.chart + get_item(sequence, step, OPENED)
    terms = load_scores(opened + (label - 2 * row * sequence.label_count), exists)
    if SUMMED:
        second = tl.load(sequence.positions + step + 1 - row, (row > 0) & (row < row_count), 0).to(tl.int64)
        scores = load_scores(
            sequence.primary + (2 * second + 1) * sequence.label_count + label, exists & (row > 0), 0.0
        )
        terms += tl.cumsum(scores, 0) + carry
        terms += load_scores(sequence.widths + (row * sequence.label_count + label), exists, 0.0)
        if first + row.shape[0] < row_count:
            carry += tl.sum(scores, 0)
    else:
        terms += load_scores(sequence.primary + get_segment_offsets(sequence, step, row, label), exists)
    return terms, exists, carry


@triton.jit
def load_goal_terms(sequence: Sequence, label: tl.tensor) -> tl.tensor:
    exists = (label < sequence.label_count) & (sequence.length > 0)
    finished = load_scores(sequence.chart + get_item(sequence, sequence.length - 1, FINISHED) + label, exists)
    return finished + load_scores(sequence.end + label, exists & is_present(sequence, END), 0.0)


@triton.jit
def get_segment_offsets(sequence: Sequence, step: tl.tensor, row: tl.tensor, label: tl.tensor) -> tl.tensor:
    """Return the offsets in [N, K, L] of the segments of width `row` + 1 that end at `step`."""
    start = tl.load(sequence.positions + step - row, row <= step, 0).to(tl.int64)
    return (start * sequence.max_width + row) * sequence.label_count + label


@triton.jit
def get_tag_offset(sequence: Sequence, step: tl.tensor) -> tl.tensor:
    """Return the offset of a step's position in [N, 2L]."""
    return tl.load(sequence.positions + step).to(tl.int64) * 2 * sequence.label_count


@triton.jit
def get_item(sequence: Sequence, step: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """Return the offset of label 0 in the chart, and in the tensors that are shaped like it."""
    return (2 * step + KIND) * sequence.label_count.to(tl.int64)


@triton.jit
def is_present(sequence: Sequence, TENSOR: tl.constexpr) -> tl.tensor:
    return (sequence.present >> TENSOR & 1) != 0


@triton.jit
def _load_first_scores(sequence: Sequence, step: tl.tensor, label: tl.tensor, SUMMED: tl.constexpr) -> tl.tensor:
    scores = tl.zeros(label.shape, tl.float64)
    if SUMMED:
        scores = load_scores(sequence.primary + get_tag_offset(sequence, step) + label, label < sequence.label_count)
    return scores
