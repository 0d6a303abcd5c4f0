"""The inside pass over ascending widths, in the log semiring or the max semiring."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.arc_lists.sentence import (
    OUTER,
    Sentence,
    allows_children,
    allows_no_child,
    find_arcs_of_length,
    get_item,
    get_item_at_width,
    get_row_pointers,
    load_bracket_block,
    load_child_terms,
    load_split_terms,
)
from treeler_torch.dp.triton_engine.reductions import (
    INF,
    accumulate_terms,
    create_accumulator,
    load_scores,
    store_reduction,
)

SPLIT_BLOCK = tl.constexpr(16)
_CHILD_BLOCK = tl.constexpr(4)


@triton.jit
def run_inside(sentence: Sentence, backward_data: tl.tensor, DTYPE: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """Fill the chart and return the goal: with maxima if `DTYPE` is an integer, and otherwise with sums.

    `backward_data` is None, or shaped like the chart. It receives each item's argmax, or its rounding correction.
    """
    for first in range(0, 3 * sentence.arc_count, BLOCK):
        brackets = load_bracket_block(sentence, first, BLOCK)
        is_allowed = allows_no_child(brackets)
        pointers = get_row_pointers(sentence.bracket_scores, brackets) + brackets.parent
        score = tl.where(is_allowed, load_scores(pointers, is_allowed & brackets.is_scored, 0.0), -INF)
        tl.store(sentence.chart + brackets.first_item, score, brackets.max_width >= 0)
        if backward_data is not None:
            tl.store(backward_data + brackets.first_item, 1, brackets.max_width >= 0)
    tl.debug_barrier()
    for width in range(1, sentence.word_count + 1):
        for first in range(0, 2 * (sentence.word_count + 1 - width), BLOCK // 8):
            _compute_incomplete_spans(sentence, width, first + tl.arange(0, BLOCK // 8), backward_data, DTYPE)
        tl.debug_barrier()
        for first in range(0, 3 * sentence.arc_count, BLOCK):
            _compute_brackets(sentence, width, first, backward_data, DTYPE, BLOCK)
        tl.debug_barrier()
    return tl.load(sentence.chart + get_item(sentence, sentence.word_count, 0, OUTER))


@triton.jit
def _compute_incomplete_spans(
    sentence: Sentence, width: tl.tensor, index: tl.tensor, backward_data: tl.tensor, DTYPE: tl.constexpr
) -> None:
    """Reduce over the splits of a block of arcs of length `width`."""
    exists, arc, score_offset = find_arcs_of_length(sentence, width, index)
    score = load_scores(sentence.arc_scores + score_offset, exists)
    accumulator = create_accumulator(index, DTYPE)
    for first in range(0, width, SPLIT_BLOCK):
        split = first + tl.arange(0, SPLIT_BLOCK)[:, None]
        terms, _, _ = load_split_terms(sentence, arc, width, split, exists & (split < width))
        accumulator = accumulate_terms(accumulator, terms + score, first)
    store_reduction(sentence.chart, backward_data, get_item(sentence, 0, arc, OUTER), accumulator, exists)


@triton.jit
def _compute_brackets(
    sentence: Sentence,
    width: tl.tensor,
    first: tl.tensor,
    backward_data: tl.tensor,
    DTYPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Reduce over the children within `width` of a block of brackets."""
    brackets = load_bracket_block(sentence, first, BLOCK)
    has_terms = allows_children(brackets, width)
    first_child = tl.load(sentence.arc_counts + brackets.side_cell, has_terms, 0)
    child_count = tl.load(sentence.arc_counts + brackets.side_cell + width, has_terms, 0) - first_child
    accumulator = create_accumulator(first_child, DTYPE)
    rows, is_scored = get_row_pointers(sentence.bracket_scores, brackets)[:, None], brackets.is_scored[:, None]
    for first_rank in range(0, tl.max(child_count, 0), _CHILD_BLOCK):
        # Triton spreads threads along axis 0 of a gather, so this way one thread has all the terms of a bracket.
        rank = first_rank + tl.arange(0, _CHILD_BLOCK)
        child, exists = first_child[:, None] + rank, rank < child_count[:, None]
        terms, _ = load_child_terms(sentence, rows, is_scored, child, width, exists)
        accumulator = accumulate_terms(accumulator, tl.trans(terms), first_child + first_rank)
    items = get_item_at_width(sentence, brackets, width)
    store_reduction(sentence.chart, backward_data, items, accumulator, width <= brackets.max_width)
