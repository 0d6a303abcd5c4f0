"""The kernel for the best tree: the inside pass in the max semiring, and the backtrace."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.arc_lists.inside import run_inside
from treeler_torch.dp.triton_engine.arc_lists.sentence import INNER, OUTER, SIBLING, Sentence, get_item, load_sentence
from treeler_torch.dp.triton_engine.reductions import IGNORE_INDEX, MAX_SCORE_MAGNITUDE, fill_memory
from treeler_torch.triton_support.launch import Kernel


@Kernel
def decode_arc_lists(
    arcs: tl.tensor,
    siblings: tl.tensor,
    inner: tl.tensor,
    outer: tl.tensor,
    lengths: tl.tensor,
    candidates: tl.tensor,
    index_tables: tl.tensor,
    chart: tl.tensor,
    scores: tl.tensor,
    argmax: tl.tensor,
    slots: tl.tensor,
    slot_count: tl.tensor,
    size: tl.tensor,
    scored_kinds: tl.tensor,
    single_root: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write the best score into `scores` [B], and the candidate slot of each word into `slots` [B, N+1]."""
    slots += tl.program_id(0).to(tl.int64) * size
    fill_memory(slots, size, IGNORE_INDEX, BLOCK)
    bracket_scores = (siblings, inner, outer)
    sentence = load_sentence(
        arcs,
        bracket_scores,
        lengths,
        candidates,
        index_tables,
        chart,
        slot_count,
        size,
        scored_kinds,
        single_root,
        BLOCK,
    )
    argmax += sentence.chart_offset
    goal = run_inside(sentence, argmax, tl.int32, BLOCK)
    tl.store(scores + tl.program_id(0), goal)
    if goal > -MAX_SCORE_MAGNITUDE:
        _trace_back(sentence, argmax, slots)


@triton.jit
def _trace_back(sentence: Sentence, argmax: tl.tensor, slots: tl.tensor) -> None:
    """Expand a queue of the tree's non-empty brackets. Each yields one arc, so there is one for each word."""
    queue, queue_length = sentence.cell_slots, 1  # the inside pass no longer needs this table
    tl.store(queue, get_item(sentence, sentence.word_count, 0, OUTER))
    tl.store(queue + 1, sentence.word_count, sentence.word_count > 0)
    for index in range(sentence.word_count):
        tl.debug_barrier()
        arc, width = tl.load(argmax + tl.load(queue + 2 * index)), tl.load(queue + 2 * index + 1)
        modifier, split = tl.load(sentence.modifiers + 3 * arc), tl.load(argmax + get_item(sentence, 0, arc, OUTER))
        length = tl.abs(modifier - tl.load(sentence.heads + 3 * arc))
        tl.store(slots + modifier, tl.load(sentence.slots + 3 * arc))
        inner_width = length - 1 - split
        queue_length = _enqueue_bracket(queue, queue_length, get_item(sentence, split, arc, SIBLING), split)
        queue_length = _enqueue_bracket(queue, queue_length, get_item(sentence, inner_width, arc, INNER), inner_width)
        queue_length = _enqueue_bracket(queue, queue_length, get_item(sentence, width, arc, OUTER), width - length)


@triton.jit
def _enqueue_bracket(queue: tl.tensor, queue_length: tl.tensor, item: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Append a bracket unless its `width` is 0, and return the new length of the queue."""
    tl.store(queue + 2 * queue_length, item, width > 0)
    tl.store(queue + 2 * queue_length + 1, width, width > 0)
    return queue_length + (width > 0).to(tl.int32)
