"""The kernel for the best segmentation: the forward pass in the max semiring, and the backtrace."""

import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import (
    IGNORE_INDEX,
    MAX_SCORE_MAGNITUDE,
    fill_memory,
    finalize_accumulator,
)
from treeler_torch.dp.triton_engine.segments.forward import FINISHED, OPENED, get_item, load_sequence, run_forward
from treeler_torch.triton_support.launch import Kernel


@Kernel
def decode_segments(
    primary: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    widths: tl.tensor,
    mask: tl.tensor,
    positions: tl.tensor,
    chart: tl.tensor,
    scores: tl.tensor,
    argmax: tl.tensor,
    choices: tl.tensor,
    size: tl.tensor,
    max_width: tl.tensor,
    label_count: tl.tensor,
    present: tl.tensor,
    is_per_position: tl.tensor,
    SUMMED: tl.constexpr,
    WIDTHS: tl.constexpr,
    LABELS: tl.constexpr,
) -> None:
    """Write the best score into `scores` [B], and its `choices`: tags [B, N] if `SUMMED`, else labels [B, N, K]."""
    choice_count = size.to(tl.int64) * (1 if SUMMED else max_width)
    choices += tl.program_id(0) * choice_count
    fill_memory(choices, choice_count, IGNORE_INDEX, WIDTHS * LABELS)
    sizes = (size, max_width, label_count, present, is_per_position)
    sequence = load_sequence(
        (primary, transitions, start, end, widths), mask, positions, chart, sizes, SUMMED, WIDTHS, LABELS
    )
    argmax += sequence.chart_offset
    goal = run_forward(sequence, argmax, tl.int32, SUMMED)
    score = tl.where(sequence.length > 0, finalize_accumulator(goal), 0.0)
    tl.store(scores + sequence.index, score)

    step, label = tl.where(score > -MAX_SCORE_MAGNITUDE, sequence.length, 0) - 1, goal.sum_or_index
    while step >= 0:
        first = step - tl.load(argmax + get_item(sequence, step, FINISHED) + label)
        if SUMMED:
            for block in range(first, step + 1, WIDTHS):
                steps = block + tl.arange(0, WIDTHS)
                position = tl.load(sequence.positions + steps, steps <= step, 0)
                tl.store(choices + position, tl.where(steps == first, label, label + label_count), steps <= step)
        else:
            tl.store(choices + tl.load(sequence.positions + first).to(tl.int64) * max_width + (step - first), label)
        label = tl.load(argmax + get_item(sequence, first, OPENED) + label, first > 0, 0)
        step = first - 1
