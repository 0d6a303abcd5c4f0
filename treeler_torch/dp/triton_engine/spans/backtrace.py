"""The kernel for the best structure: the inside pass in the max semiring, and the backtrace."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import IGNORE_INDEX, MAX_SCORE_MAGNITUDE, fill_memory
from treeler_torch.dp.triton_engine.spans.inside import run_inside
from treeler_torch.dp.triton_engine.spans.sentence import (
    UNSCORED,
    Sentence,
    fill_leaves,
    get_cell,
    get_item,
    get_operands,
    load_sentence,
)
from treeler_torch.triton_support.launch import Kernel


@Kernel
def decode_spans(
    cells: tl.tensor,
    siblings: tl.tensor,
    lengths: tl.tensor,
    chart: tl.tensor,
    scores: tl.tensor,
    argmax: tl.tensor,
    is_used: tl.tensor,
    choices: tl.tensor,
    size: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """Write the best score and its `choices`. The backtrace marks items in `is_used` by descending width."""
    sentence = load_sentence(cells, siblings, lengths, chart, size, PLAN)
    argmax, is_used = argmax + sentence.chart_offset, is_used + sentence.chart_offset
    choice_count = size * size if PLAN.fenceposts else size
    choices += tl.program_id(0).to(tl.int64) * choice_count
    fill_memory(choices, choice_count, IGNORE_INDEX, 4 * PLAN.thread_count)
    fill_memory(is_used, len(PLAN.stages) * size * size, 0, 4 * PLAN.thread_count)
    goal = run_inside(sentence, None, argmax, tl.int32, PLAN)
    tl.store(scores + tl.program_id(0), goal)
    if (goal > -MAX_SCORE_MAGNITUDE) & (sentence.last >= 0):
        tl.store(is_used + get_item(sentence, PLAN.goal, sentence.last, 0), 1)
        tl.debug_barrier()
        for width in range(sentence.last, 0, -1):
            for stage in tl.static_range(len(PLAN.stages) - 1, -1, -1):
                for first in range(0, sentence.last + 1 - width, PLAN.thread_count):
                    start = first + tl.arange(0, PLAN.thread_count)
                    _trace_items(sentence, width, start, argmax, is_used, choices, PLAN, PLAN.stages[stage])
                tl.debug_barrier()
        fill_leaves(sentence, choices, 0, PLAN)


@triton.jit
def _trace_items(
    sentence: Sentence,
    width: tl.tensor,
    start: tl.tensor,
    argmax: tl.tensor,
    is_used: tl.tensor,
    choices: tl.tensor,
    PLAN: tl.constexpr,
    ITEM: tl.constexpr,
) -> None:
    """Mark the operands of each used span's best term, and write its arc or bracket into `choices`."""
    items, exists = get_item(sentence, ITEM, width, start), start <= sentence.last - width
    is_marked, best = tl.load(is_used + items, exists, 0) != 0, tl.load(argmax + items, exists, 0)
    for index in tl.static_range(len(PLAN.rules)):
        if PLAN.rules[index].out == ITEM:
            is_best = is_marked & (best // sentence.size == index)
            left, right = get_operands(sentence, width, start, best % sentence.size, PLAN, index)
            tl.store(is_used + left, 1, is_best)
            tl.store(is_used + right, 1, is_best)
            if PLAN.rules[index].score != UNSCORED:
                cell = get_cell(sentence, width, start, PLAN, index)
                if PLAN.fenceposts:
                    tl.store(choices + cell, 0, is_best)
                else:
                    tl.store(choices + cell % sentence.size, cell // sentence.size, is_best)
