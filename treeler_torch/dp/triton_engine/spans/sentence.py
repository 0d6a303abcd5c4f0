"""The addressing of one sentence's items and scores, and the terms of a rule."""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.recurrences import tables
from treeler_torch.dp.triton_engine.reductions import INF, load_scores

UNSCORED, _LEFTWARD = tl.constexpr(tables.UNSCORED), tl.constexpr(tables.LEFTWARD)
_IF_WHOLE, _NEVER = tl.constexpr(tables.IF_WHOLE), tl.constexpr(tables.NEVER)


class Sentence(NamedTuple):
    """Pointers to one sentence's scores and chart, or to their tangents.

    Offsets within a sentence are int32, which saves registers, except those of siblings.
    """

    cells: tl.tensor
    siblings: tl.tensor
    chart: tl.tensor
    cell_offset: tl.tensor  # of this sentence in tensors shaped like the batch's cells
    chart_offset: tl.tensor  # of this sentence in tensors shaped like the batch's chart
    size: tl.tensor  # N + 1
    last: tl.tensor  # this sentence's last position, which is also its greatest width


class Terms(NamedTuple):
    """A tile of a rule's terms, [split, start], and the offsets of their operands."""

    scores: tl.tensor
    exist: tl.tensor
    left: tl.tensor
    right: tl.tensor
    sibling: tl.tensor


@triton.jit
def load_sentence(
    cells: tl.tensor, siblings: tl.tensor, lengths: tl.tensor, chart: tl.tensor, size: tl.tensor, PLAN: tl.constexpr
) -> Sentence:
    """Describe this program's sentence."""
    last = tl.load(lengths + tl.program_id(0)).to(tl.int32) - PLAN.fenceposts
    cell_offset = tl.program_id(0).to(tl.int64) * size * size
    chart_offset = cell_offset * len(PLAN.stages)
    cells, siblings, chart = cells + cell_offset, siblings + cell_offset * size, chart + chart_offset
    return Sentence(cells, siblings, chart, cell_offset, chart_offset, size, last)


@triton.jit
def load_terms(
    sentence: Sentence,
    width: tl.tensor,
    start: tl.tensor,
    first_split: tl.tensor,
    PLAN: tl.constexpr,
    INDEX: tl.constexpr,
) -> Terms:
    """Return the tile of rule `INDEX`'s terms from `first_split` on. Those that do not exist are -inf."""
    RULE: tl.constexpr = PLAN.rules[INDEX]
    split = first_split + tl.arange(0, 1 if RULE.first_split == RULE.last_split else PLAN.split_block)[:, None]
    applies, cell = get_rule_mask(sentence, width, start, PLAN, INDEX), get_cell(sentence, width, start, PLAN, INDEX)
    exist = applies & (split <= get_split_range(width, PLAN, INDEX)[1])
    left, right = get_operands(sentence, width, start, split, PLAN, INDEX)
    scores = tl.load(sentence.chart + left, exist, -INF) + tl.load(sentence.chart + right, exist, -INF)
    sibling = cell
    if RULE.uses_sibling:
        sibling = cell.to(tl.int64) * sentence.size + start + (split + RULE.gap if RULE.score == _LEFTWARD else split)
        scores += load_scores(sentence.siblings + sibling, exist)
    if RULE.score != UNSCORED:
        scores += load_scores(sentence.cells + cell, applies)
    return Terms(scores, exist, left, right, sibling)


@triton.jit
def get_rule_mask(
    sentence: Sentence, width: tl.tensor, start: tl.tensor, PLAN: tl.constexpr, INDEX: tl.constexpr
) -> tl.tensor:
    """Return the spans to which a rule applies."""
    RULE: tl.constexpr = PLAN.rules[INDEX]
    applies = start <= sentence.last - width
    if RULE.at_root == _NEVER:
        applies &= start > 0
    if RULE.at_root == _IF_WHOLE:
        applies &= (start > 0) | (width == sentence.last)
    return applies


@triton.jit
def get_cell(
    sentence: Sentence, width: tl.tensor, start: tl.tensor, PLAN: tl.constexpr, INDEX: tl.constexpr
) -> tl.tensor:
    """Return the offset of the cell that scores a rule's span."""
    RULE: tl.constexpr = PLAN.rules[INDEX]
    return start * (sentence.size + 1) + (width * sentence.size if RULE.score == _LEFTWARD else width + PLAN.fenceposts)


@triton.jit
def get_split_range(width: tl.tensor, PLAN: tl.constexpr, INDEX: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the least and the greatest k - i of a rule."""
    RULE: tl.constexpr = PLAN.rules[INDEX]
    first = RULE.first_split + (width + 1 if RULE.first_split < 0 else 0)
    return first, RULE.last_split + (width + 1 if RULE.last_split < 0 else 0)


@triton.jit
def get_operands(
    sentence: Sentence, width: tl.tensor, start: tl.tensor, split: tl.tensor, PLAN: tl.constexpr, INDEX: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the chart offsets of a rule's left and right items."""
    RULE: tl.constexpr = PLAN.rules[INDEX]
    skipped = split + RULE.gap
    return get_item(sentence, RULE.left, split, start), get_item(sentence, RULE.right, width - skipped, start + skipped)


@triton.jit
def get_item(sentence: Sentence, ITEM: tl.constexpr, width: tl.tensor, start: tl.tensor) -> tl.tensor:
    """Return an offset into the chart, and into the tensors that are shaped like it."""
    return (ITEM * sentence.size + width) * sentence.size + start


@triton.jit
def get_leaf_cell(sentence: Sentence, word: tl.tensor) -> tl.tensor:
    """Return the offset of the cell that scores a one-word span."""
    return word * (sentence.size + 1) + 1


@triton.jit
def fill_leaves(sentence: Sentence, outputs: tl.tensor, value: tl.tensor, PLAN: tl.constexpr) -> None:
    """Store `value` for the one-word spans, which every bracketing has."""
    if PLAN.fenceposts:
        for first in range(0, sentence.last + 1, PLAN.thread_count):
            word = first + tl.arange(0, PLAN.thread_count)
            tl.store(outputs + get_leaf_cell(sentence, word), value, word <= sentence.last)
