"""The kernel for log Z, and its outside pass over descending widths, which computes the marginals.

A bracket is an operand of one item only, so its marginal is stored once. A score receives at most one addition in a
stage, so no result depends on the order of the threads.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.arc_lists.inside import SPLIT_BLOCK, run_inside
from treeler_torch.dp.triton_engine.arc_lists.sentence import (
    INNER,
    OUTER,
    SIBLING,
    Brackets,
    Sentence,
    advance_pointers,
    allows_children,
    allows_no_child,
    find_arcs_of_length,
    get_cell,
    get_item,
    get_item_at_width,
    get_row_pointers,
    load_bracket_block,
    load_brackets,
    load_child_terms,
    load_sentence,
    load_split_terms,
)
from treeler_torch.dp.triton_engine.reductions import (
    add_atomically,
    compute_ratio,
    fill_memory,
    has_marginals,
    load_scores,
)
from treeler_torch.triton_support.launch import Kernel

_BRACKET_BLOCK = tl.constexpr(8)


class _Marginals(NamedTuple):
    arcs: tl.tensor
    parts: tl.tuple  # shaped like the scores of each kind of bracket
    items: tl.tensor  # shaped like the chart: each bracket's marginal times its correction
    corrections: tl.tensor


@Kernel
def sum_arc_lists(
    arcs: tl.tensor,
    siblings: tl.tensor,
    inner: tl.tensor,
    outer: tl.tensor,
    lengths: tl.tensor,
    candidates: tl.tensor,
    index_tables: tl.tensor,
    chart: tl.tensor,
    log_z: tl.tensor,
    corrections: tl.tensor,
    item_marginals: tl.tensor,
    arc_marginals: tl.tensor,
    sibling_marginals: tl.tensor,
    inner_marginals: tl.tensor,
    outer_marginals: tl.tensor,
    slot_count: tl.tensor,
    size: tl.tensor,
    scored_kinds: tl.tensor,
    single_root: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write log Z [B] and the marginals. For log Z alone, `corrections` and all the marginals are None."""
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
    if corrections is not None:
        corrections += sentence.chart_offset
    goal = run_inside(sentence, corrections, arcs.dtype.element_ty, BLOCK)
    tl.store(log_z + tl.program_id(0), goal)
    if corrections is not None:
        parts = advance_pointers((sibling_marginals, inner_marginals, outer_marginals), sentence.arc_offset * size)
        marginals = _Marginals(
            arc_marginals + sentence.arc_offset, parts, item_marginals + sentence.chart_offset, corrections
        )
        fill_memory(marginals.arcs, slot_count * size, 0, BLOCK)
        for kind in tl.static_range(3):
            fill_memory(parts[kind], (scored_kinds >> kind & 1) * slot_count * size * size, 0, 4 * BLOCK)
        if has_marginals(goal):
            _run_outside(sentence, marginals, BLOCK)


@triton.jit
def _run_outside(sentence: Sentence, marginals: _Marginals, BLOCK: tl.constexpr) -> None:
    _store_marginals(marginals, get_item(sentence, sentence.word_count, 0, OUTER), 1.0, True)
    tl.debug_barrier()
    for width in range(sentence.word_count, 0, -1):
        for first in range(1, sentence.arc_count, BLOCK // 4):
            _backpropagate_brackets(sentence, marginals, width, first + tl.arange(0, BLOCK // 4))
        tl.debug_barrier()
        for first in range(0, 2 * (sentence.word_count + 1 - width), BLOCK // 8):
            _backpropagate_incomplete_spans(sentence, marginals, width, first + tl.arange(0, BLOCK // 8))
        tl.debug_barrier()
    for first in range(0, 3 * sentence.arc_count, BLOCK):
        brackets = load_bracket_block(sentence, first, BLOCK)
        exists = allows_no_child(brackets) & brackets.is_scored
        childless = tl.load(marginals.items + brackets.first_item, exists)
        tl.store(get_row_pointers(marginals.parts, brackets) + brackets.parent, childless, exists)


@triton.jit
def _backpropagate_brackets(sentence: Sentence, marginals: _Marginals, width: tl.tensor, arc: tl.tensor) -> None:
    """Sum the marginal of each arc's half-span of `width` over the brackets of its head's side."""
    exists = arc < sentence.arc_count
    head, modifier = tl.load(sentence.heads + 3 * arc, exists, 0), tl.load(sentence.modifiers + 3 * arc, exists, 0)
    slot, rightward = tl.load(sentence.slots + 3 * arc, exists, 0), modifier > head
    end = tl.where(rightward, head + width, head - width)
    exists &= (tl.abs(modifier - head) <= width) & (end > 0) & (end <= sentence.word_count)
    rows = tl.arange(0, _BRACKET_BLOCK)[:, None]
    shares = tl.zeros((_BRACKET_BLOCK, arc.shape[0]), marginals.arcs.dtype.element_ty)

    # The sibling brackets of the arcs on this side that are longer than `width`.
    last_cell = get_cell(sentence.word_count, head, tl.where(rightward, sentence.word_count, 0))
    first_sibling = tl.load(sentence.arc_counts + get_cell(sentence.word_count, head, end), exists, 0)
    sibling_count = tl.load(sentence.arc_counts + last_cell, exists, 0) - first_sibling
    for first in range(0, tl.max(sibling_count, 0), _BRACKET_BLOCK):
        kind = tl.full(shares.shape, SIBLING, tl.int32)
        brackets = load_brackets(sentence, first_sibling + first + rows, kind, first + rows < sibling_count)
        shares += _compute_shares(sentence, marginals, brackets, arc, width)

    # The inner and outer brackets of the arcs into the head. The root has the goal arc, at full width only.
    for first in range(0, sentence.slot_count, _BRACKET_BLOCK):
        is_slot = exists & (first + rows < sentence.slot_count)
        grandparent = tl.load(sentence.candidates + (first + rows) * sentence.size + head, is_slot, -1).to(tl.int32)
        is_goal = exists & (head == 0) & (first + rows == 0) & (width == sentence.word_count)
        cell = get_cell(sentence.word_count, grandparent, head)
        parent_arc = tl.load(sentence.arc_counts + cell, grandparent >= 0, 1) - 1
        kind = tl.where((head > grandparent) == rightward, OUTER, INNER)
        brackets = load_brackets(sentence, parent_arc, kind, (grandparent >= 0) | is_goal)
        shares += _compute_shares(sentence, marginals, brackets, arc, width)

    half_span = tl.sum(shares, 0)
    add_atomically(marginals.arcs + slot * sentence.size + modifier, half_span, exists)
    _store_marginals(marginals, get_item(sentence, width, arc, OUTER), half_span, exists)


@triton.jit
def _compute_shares(
    sentence: Sentence, marginals: _Marginals, brackets: Brackets, child: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Return the marginals of the brackets' terms for `child`, and add them to the marginals of their scores."""
    exists, items = allows_children(brackets, width), get_item_at_width(sentence, brackets, width)
    rows = get_row_pointers(sentence.bracket_scores, brackets)
    terms, word = load_child_terms(sentence, rows, brackets.is_scored, child, width, exists)
    marginal = tl.load(marginals.items + items, exists, 0.0)
    shares = marginal * compute_ratio(terms, tl.load(sentence.chart + items, exists, 0.0), marginal.dtype)
    add_atomically(get_row_pointers(marginals.parts, brackets) + word, shares, exists & brackets.is_scored)
    return shares


@triton.jit
def _backpropagate_incomplete_spans(
    sentence: Sentence, marginals: _Marginals, width: tl.tensor, index: tl.tensor
) -> None:
    """Distribute the marginals of a block of arcs of length `width` over their splits."""
    is_arc, arc, score_offset = find_arcs_of_length(sentence, width, index)
    item, score = get_item(sentence, 0, arc, OUTER), load_scores(sentence.arc_scores + score_offset, is_arc)
    value = tl.load(sentence.chart + item, is_arc, 0.0)
    marginal = tl.load(marginals.arcs + score_offset, is_arc, 0.0) * tl.load(marginals.corrections + item, is_arc, 0.0)
    for first in range(0, width, SPLIT_BLOCK):
        split = first + tl.arange(0, SPLIT_BLOCK)[:, None]
        exists = is_arc & (split < width)
        terms, sibling, inner = load_split_terms(sentence, arc, width, split, exists)
        shares = marginal * compute_ratio(terms + score, value, marginal.dtype)
        _store_marginals(marginals, sibling, shares, exists)
        _store_marginals(marginals, inner, shares, exists)


@triton.jit
def _store_marginals(marginals: _Marginals, items: tl.tensor, values: tl.tensor, exists: tl.tensor) -> None:
    tl.store(marginals.items + items, values * tl.load(marginals.corrections + items, exists, 0.0), exists)
