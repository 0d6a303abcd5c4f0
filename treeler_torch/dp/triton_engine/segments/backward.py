"""The kernel for log Z, and its backward pass, which distributes each item's marginal over its terms.

At a step, row r of the *window* [K, L] holds the marginal of the segments that contain the step and start r steps
before it. So row 0 is the marginal of `opened`, and the other rows add up to that of continuing a segment.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import (
    Accumulator,
    add_atomically,
    compute_correction,
    compute_ratio,
    fill_memory,
    finalize_accumulator,
    has_marginals,
)
from treeler_torch.dp.triton_engine.segments.forward import (
    END,
    FINISHED,
    OPENED,
    START,
    TRANSITIONS,
    Sequence,
    get_item,
    get_segment_offsets,
    get_tag_offset,
    is_present,
    load_goal_terms,
    load_segment_terms,
    load_sequence,
    load_transition_terms,
    run_forward,
)
from treeler_torch.triton_support.launch import Kernel


class _Marginals(NamedTuple):
    primary: tl.tensor
    transitions: tl.tensor
    start: tl.tensor
    end: tl.tensor
    widths: tl.tensor
    finished: tl.tensor  # [L], for the current step. Two windows follow it, for even and for odd steps
    corrections: tl.tensor  # shaped like the chart


@Kernel
def sum_segments(
    primary: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    widths: tl.tensor,
    mask: tl.tensor,
    positions: tl.tensor,
    chart: tl.tensor,
    log_z: tl.tensor,
    corrections: tl.tensor,
    workspace: tl.tensor,
    primary_marginals: tl.tensor,
    transition_marginals: tl.tensor,
    start_marginals: tl.tensor,
    end_marginals: tl.tensor,
    width_marginals: tl.tensor,
    size: tl.tensor,
    max_width: tl.tensor,
    label_count: tl.tensor,
    present: tl.tensor,
    is_per_position: tl.tensor,
    SUMMED: tl.constexpr,
    WIDTHS: tl.constexpr,
    LABELS: tl.constexpr,
) -> None:
    """Write log Z [B] and the marginals. For log Z alone, the pointers from `corrections` on are None."""
    sizes = (size, max_width, label_count, present, is_per_position)
    sequence = load_sequence(
        (primary, transitions, start, end, widths), mask, positions, chart, sizes, SUMMED, WIDTHS, LABELS
    )
    if corrections is not None:
        corrections += sequence.chart_offset
    goal = run_forward(sequence, corrections, primary.dtype.element_ty, SUMMED)
    tl.store(log_z + sequence.index, tl.where(sequence.length > 0, finalize_accumulator(goal), 0.0))
    if corrections is not None:
        index = sequence.index
        table_count = tl.where(
            is_per_position != 0, tl.maximum(size - 1, 0), is_present(sequence, TRANSITIONS).to(tl.int32)
        )
        transition_count = table_count.to(tl.int64) * label_count * label_count
        marginals = _Marginals(
            primary_marginals + index * sequence.primary_size,
            transition_marginals + index * transition_count,
            start_marginals + index * label_count,
            end_marginals + index * label_count,
            width_marginals + index * max_width * label_count,
            workspace + index * (2 * max_width + 1) * label_count,
            corrections,
        )
        fill_memory(marginals.primary, sequence.primary_size, 0, WIDTHS * LABELS)
        fill_memory(marginals.transitions, transition_count, 0, LABELS * LABELS)
        fill_memory(marginals.start, tl.where(is_present(sequence, START), label_count, 0), 0, LABELS)
        fill_memory(marginals.end, tl.where(is_present(sequence, END), label_count, 0), 0, LABELS)
        if SUMMED:
            fill_memory(marginals.widths, max_width * label_count, 0, WIDTHS * LABELS)
        tl.debug_barrier()
        if has_marginals(finalize_accumulator(goal)):
            _run_backward(sequence, marginals, goal, SUMMED)


@triton.jit
def _run_backward(sequence: Sequence, marginals: _Marginals, goal: Accumulator, SUMMED: tl.constexpr) -> None:
    BLOCK: tl.constexpr = sequence.label_offsets.shape[0]
    for first in range(0, sequence.label_count, BLOCK):
        label = first + sequence.label_offsets
        shares = compute_ratio(load_goal_terms(sequence, label), finalize_accumulator(goal), goal.sum_or_index.dtype)
        shares *= compute_correction(goal)
        tl.store(marginals.finished + label, shares, label < sequence.label_count)
        tl.store(marginals.end + label, shares, (label < sequence.label_count) & is_present(sequence, END))
    for step in range(sequence.length - 1, -1, -1):
        tl.debug_barrier()
        for first in range(0, sequence.label_count, BLOCK):
            _backpropagate_finished(sequence, marginals, step, first + sequence.label_offsets, SUMMED)
        tl.debug_barrier()
        for first in range(0, tl.where(step > 0, sequence.label_count, 0), BLOCK):
            _backpropagate_opened(sequence, marginals, step, first + sequence.label_offsets, SUMMED)
    for first in range(0, sequence.label_count, BLOCK):
        label = first + sequence.label_offsets
        exists = (label < sequence.label_count) & is_present(sequence, START)
        tl.store(marginals.start + label, tl.load(_get_window(sequence, marginals, 0) + label, exists), exists)


@triton.jit
def _backpropagate_finished(
    sequence: Sequence, marginals: _Marginals, step: tl.tensor, label: tl.tensor, SUMMED: tl.constexpr
) -> None:
    """Compute the marginals of the segments that end at `step`, and add them to the shifted window."""
    DTYPE: tl.constexpr = marginals.primary.dtype.element_ty
    is_label, items = label < sequence.label_count, get_item(sequence, step, FINISHED) + label
    value = tl.load(sequence.chart + items, is_label, 0.0)
    marginal = tl.load(marginals.finished + label, is_label, 0.0) * tl.load(
        marginals.corrections + items, is_label, 0.0
    )
    window, later_window = _get_window(sequence, marginals, step), _get_window(sequence, marginals, step + 1)
    carry, continuing = tl.zeros(label.shape, tl.float64), tl.zeros(label.shape, tl.float64)
    for first in range(0, tl.minimum(sequence.max_width, step + 1), sequence.width_offsets.shape[0]):
        terms, exists, carry = load_segment_terms(sequence, step, first, label, carry, SUMMED)
        row, shares = first + sequence.width_offsets, marginal * compute_ratio(terms, value, DTYPE)
        cell, continues = (
            row * sequence.label_count + label,
            (row + 1 < sequence.max_width) & (step + 1 < sequence.length),
        )
        covering = shares + tl.load(later_window + sequence.label_count + cell, exists & continues, 0.0)
        tl.store(window + cell, covering, exists)
        if SUMMED:
            add_atomically(marginals.widths + cell, shares, exists)
            tl.store(marginals.primary + get_tag_offset(sequence, step) + cell, covering, exists & (row == 0))
            continuing += tl.sum(tl.where(row > 0, covering, 0.0), 0)
        else:
            tl.store(marginals.primary + get_segment_offsets(sequence, step, row, label), shares, exists)
    if SUMMED:
        tl.store(
            marginals.primary + get_tag_offset(sequence, step) + sequence.label_count + label, continuing, is_label
        )


@triton.jit
def _backpropagate_opened(
    sequence: Sequence, marginals: _Marginals, step: tl.tensor, source: tl.tensor, SUMMED: tl.constexpr
) -> None:
    """Compute the marginals of the transitions from the labels `source` into `step`, and of `finished` before it."""
    DTYPE: tl.constexpr = marginals.primary.dtype.element_ty
    finished = tl.zeros(source.shape, tl.float64)
    for first in range(0, sequence.label_count, source.shape[0]):
        label = first + sequence.label_offsets
        is_label, items = label < sequence.label_count, get_item(sequence, step, OPENED) + label
        marginal = tl.load(_get_window(sequence, marginals, step) + label, is_label, 0.0)
        marginal *= tl.load(marginals.corrections + items, is_label, 0.0)
        terms, offsets, is_scored = load_transition_terms(sequence, step, source[:, None], label, SUMMED)
        shares = marginal * compute_ratio(terms, tl.load(sequence.chart + items, is_label, 0.0), DTYPE)
        add_atomically(marginals.transitions + offsets, shares, is_scored)
        finished += tl.sum(shares, 1)
    tl.store(marginals.finished + source, finished, source < sequence.label_count)


@triton.jit
def _get_window(sequence: Sequence, marginals: _Marginals, step: tl.tensor) -> tl.tensor:
    return marginals.finished + (1 + step % 2 * sequence.max_width) * sequence.label_count
