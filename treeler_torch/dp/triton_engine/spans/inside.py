"""The inside pass over ascending widths, in the log semiring or the max semiring."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import INF, create_accumulator, load_scores, store_reduction
from treeler_torch.dp.triton_engine.spans.sentence import Sentence, get_item, get_leaf_cell, get_split_range, load_terms
from treeler_torch.dp.triton_engine.tangents import (
    accumulate_with_tangents,
    create_tangent_accumulator,
    finalize_tangent,
)


@triton.jit
def run_inside(
    sentence: Sentence, tangents: Sentence, backward_data: tl.tensor, DTYPE: tl.constexpr, PLAN: tl.constexpr
) -> tl.tensor:
    """Fill the chart and return the goal: with maxima if `DTYPE` is an integer, and otherwise with sums.

    `backward_data` is None, or shaped like the chart. It receives each item's argmax, or its rounding correction.
    Unless `tangents` is None, its chart is filled too.
    """
    _store_axioms(sentence, PLAN)
    if tangents is not None:
        _store_axioms(tangents, PLAN)
    tl.debug_barrier()
    for width in range(1, sentence.last + 1):
        for stage in tl.static_range(len(PLAN.stages)):
            for first in range(0, sentence.last + 1 - width, PLAN.start_blocks[stage]):
                start = first + tl.arange(0, PLAN.start_blocks[stage])
                _compute_items(sentence, tangents, width, start, backward_data, DTYPE, PLAN, PLAN.stages[stage])
            tl.debug_barrier()
    return tl.load(sentence.chart + get_item(sentence, PLAN.goal, sentence.last, 0), sentence.last >= 0, 0.0)


@triton.jit
def _store_axioms(sentence: Sentence, PLAN: tl.constexpr) -> None:
    """Fill width 0 of the chart."""
    for first in range(0, sentence.last + 1, PLAN.thread_count):
        start = first + tl.arange(0, PLAN.thread_count)
        exists, axiom = start <= sentence.last, tl.full(start.shape, 0, tl.float64)
        if PLAN.fenceposts:
            axiom = load_scores(sentence.cells + get_leaf_cell(sentence, start), exists)
        for stage in tl.static_range(len(PLAN.stages)):
            value = axiom if PLAN.is_axiom[stage] else -INF
            tl.store(sentence.chart + get_item(sentence, PLAN.stages[stage], 0, start), value, exists)


@triton.jit
def _compute_items(
    sentence: Sentence,
    tangents: Sentence,
    width: tl.tensor,
    start: tl.tensor,
    backward_data: tl.tensor,
    DTYPE: tl.constexpr,
    PLAN: tl.constexpr,
    ITEM: tl.constexpr,
) -> None:
    """Run a stage on a block of spans. A term's index is its rule's, times `size`, plus its split."""
    accumulator, tangent_accumulator = create_accumulator(start, DTYPE), create_tangent_accumulator(start)
    for index in tl.static_range(len(PLAN.rules)):
        if PLAN.rules[index].out == ITEM:
            first_split, last_split = get_split_range(width, PLAN, index)
            for split in range(first_split, last_split + 1, PLAN.split_block):
                terms = load_terms(sentence, width, start, split, PLAN, index).scores
                term_tangents = (
                    load_terms(tangents, width, start, split, PLAN, index).scores if tangents is not None else None
                )
                accumulator, tangent_accumulator = accumulate_with_tangents(
                    accumulator, tangent_accumulator, terms, term_tangents, index * sentence.size + split
                )
    items, exists = get_item(sentence, ITEM, width, start), start <= sentence.last - width
    store_reduction(sentence.chart, backward_data, items, accumulator, exists)
    if tangents is not None:
        tl.store(tangents.chart + items, finalize_tangent(tangent_accumulator), exists)
