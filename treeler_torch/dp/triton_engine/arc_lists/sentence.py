"""The list of one sentence's arcs, and the addressing of their brackets and scores.

Arcs are numbered by head, then by side, then from short to long, so the children of a side within a width are a range
of arcs. Arc 0 is the *goal arc*, from the root to itself. It has no scores, and its outer bracket is the goal.

The chart is [row, 3 * arc + kind]. Sibling and inner brackets of width w are in row w. An outer bracket is in row
w + the arc's length, which is the width of the half-span that it completes; row 0 of that column holds the arc's
incomplete span.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import INF, fill_memory, load_scores

SIBLING, INNER, OUTER = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


class Sentence(NamedTuple):
    """Pointers to one sentence's tensors, and its sizes."""

    arc_scores: tl.tensor
    bracket_scores: tl.tuple  # by kind
    candidates: tl.tensor
    chart: tl.tensor
    cell_slots: tl.tensor  # [cell]: the candidate slot of the arc in a cell, or -1. See `get_cell`
    arc_counts: tl.tensor  # [cell]: the number of arcs in the cells up to and including this one
    heads: tl.tensor  # [3 * arc]. With this stride, the compiler gives every load in a tile the same thread layout
    modifiers: tl.tensor  # [3 * arc]
    slots: tl.tensor  # [3 * arc]
    arc_offset: tl.tensor  # of this sentence in tensors shaped like the arc scores
    chart_offset: tl.tensor  # of this sentence in tensors shaped like the chart
    word_count: tl.tensor
    arc_count: tl.tensor
    slot_count: tl.tensor
    size: tl.tensor  # N + 1
    scored_kinds: tl.tensor  # bit k is set if brackets of kind k have scores
    single_root: tl.tensor


class Brackets(NamedTuple):
    """A block of brackets. Each sums over the children on one side of a parent word."""

    kind: tl.tensor
    parent: tl.tensor
    side_cell: tl.tensor  # the cell of the child at distance d is `side_cell + d`
    max_width: tl.tensor  # -1 for brackets that do not exist
    first_item: tl.tensor  # the chart offset at width 0
    score_row: tl.tensor  # the offset of the bracket's scores, which are indexed by the child's word
    is_scored: tl.tensor
    is_only_child: tl.tensor  # whether the arc is that of a single root


@triton.jit
def load_sentence(
    arc_scores: tl.tensor,
    bracket_scores: tl.tuple,
    lengths: tl.tensor,
    candidates: tl.tensor,
    index_tables: tl.tensor,
    chart: tl.tensor,
    slot_count: tl.tensor,
    size: tl.tensor,
    scored_kinds: tl.tensor,
    single_root: tl.tensor,
    BLOCK: tl.constexpr,
) -> Sentence:
    """Build the arc list of this program's sentence in `index_tables`. Ends with a barrier."""
    index, capacity = tl.program_id(0).to(tl.int64), slot_count * size + 1
    word_count = tl.load(lengths + index).to(tl.int32)
    arc_offset, chart_offset = index * slot_count * size, index * size * 3 * capacity
    cell_slots = index_tables + index * (2 * size * size + 3 * capacity)
    arc_counts, heads = cell_slots + size * size, cell_slots + 2 * size * size
    modifiers, slots = heads + 1, heads + 2
    candidates += arc_offset

    cell_count = (word_count + 1) * (word_count + 1)
    fill_memory(cell_slots, cell_count, -1, BLOCK)
    tl.debug_barrier()
    for first in range(0, slot_count * size, BLOCK):
        entry = first + tl.arange(0, BLOCK)
        head = tl.load(candidates + entry, entry < slot_count * size, -1).to(tl.int32)
        tl.store(cell_slots + get_cell(word_count, head, entry % size), entry // size, head >= 0)
    tl.debug_barrier()
    arc_count = 0
    for first in range(0, cell_count, BLOCK):
        cell = first + tl.arange(0, BLOCK)
        slot = tl.where(cell == 0, 0, tl.load(cell_slots + cell, cell < cell_count, -1))
        counts = arc_count + tl.cumsum((slot >= 0).to(tl.int32), 0)
        head, column = cell // (word_count + 1), cell % (word_count + 1)
        tl.store(arc_counts + cell, counts, cell < cell_count)
        tl.store(heads + 3 * (counts - 1), head, slot >= 0)
        tl.store(modifiers + 3 * (counts - 1), tl.where(column > head, column, head - column), slot >= 0)
        tl.store(slots + 3 * (counts - 1), slot, slot >= 0)
        arc_count = tl.max(counts, 0)
    tl.debug_barrier()
    return Sentence(
        arc_scores + arc_offset,
        advance_pointers(bracket_scores, arc_offset * size),
        candidates,
        chart + chart_offset,
        cell_slots,
        arc_counts,
        heads,
        modifiers,
        slots,
        arc_offset,
        chart_offset,
        word_count,
        arc_count,
        slot_count,
        size,
        scored_kinds,
        single_root,
    )


@triton.jit
def get_cell(word_count: tl.tensor, head: tl.tensor, modifier: tl.tensor) -> tl.tensor:
    """Return an arc's index in the [head, column] grid. A row has the left children outwards, then the right ones."""
    return head * (word_count + 1) + tl.where(modifier > head, modifier, head - modifier)


@triton.jit
def get_item(sentence: Sentence, row: tl.tensor, arc: tl.tensor, kind: tl.tensor) -> tl.tensor:
    """Return an offset into the chart, and into the tensors that are shaped like it."""
    return 3 * (row * sentence.arc_count + arc) + kind


@triton.jit
def get_item_at_width(sentence: Sentence, brackets: Brackets, width: tl.tensor) -> tl.tensor:
    return brackets.first_item + 3 * width * sentence.arc_count


@triton.jit
def load_brackets(sentence: Sentence, arc: tl.tensor, kind: tl.tensor, exists: tl.tensor) -> Brackets:
    """Describe the bracket of the given `kind` of each `arc`."""
    head, modifier = tl.load(sentence.heads + 3 * arc, exists, 0), tl.load(sentence.modifiers + 3 * arc, exists, 0)
    slot = tl.load(sentence.slots + 3 * arc, exists, 0)
    rightward, length = modifier >= head, tl.abs(modifier - head)
    parent = tl.where(kind == SIBLING, head, modifier)
    max_width = tl.where(kind == OUTER, tl.where(rightward, sentence.word_count - modifier, modifier - 1), length - 1)
    return Brackets(
        kind,
        parent,
        parent * (sentence.word_count + 1) + tl.where(rightward != (kind == INNER), parent, 0),
        tl.where(exists, max_width, -1),
        get_item(sentence, tl.where(kind == OUTER, length, 0), arc, kind),
        (slot * sentence.size + modifier) * sentence.size,
        ((sentence.scored_kinds >> kind & 1) != 0) & (modifier > 0),
        (sentence.single_root != 0) & (head == 0) & (modifier > 0),
    )


@triton.jit
def load_bracket_block(sentence: Sentence, first: tl.tensor, BLOCK: tl.constexpr) -> Brackets:
    """Describe the brackets of `BLOCK` chart columns from `first` on."""
    column = first + tl.arange(0, BLOCK)
    return load_brackets(sentence, column // 3, column % 3, column < 3 * sentence.arc_count)


@triton.jit
def allows_children(brackets: Brackets, width: tl.tensor) -> tl.tensor:
    """Return whether a bracket has terms at `width` > 0. The only child of a root has no sibling."""
    return (width <= brackets.max_width) & ~(brackets.is_only_child & (brackets.kind == SIBLING))


@triton.jit
def allows_no_child(brackets: Brackets) -> tl.tensor:
    """Return whether a bracket has a term at width 0. A root's only child has children wherever there are words."""
    needs_child = brackets.is_only_child & (brackets.kind != SIBLING) & (brackets.max_width > 0)
    return (brackets.max_width >= 0) & ~needs_child


@triton.jit
def get_row_pointers(tensors: tl.tuple, brackets: Brackets) -> tl.tensor:
    """Return the address of each bracket's row in one of three `tensors`, which are indexed by kind."""
    tensor = tl.where(brackets.kind == SIBLING, tensors[0], tl.where(brackets.kind == INNER, tensors[1], tensors[2]))
    return tensor + brackets.score_row


@triton.jit
def load_child_terms(
    sentence: Sentence, rows: tl.tensor, is_scored: tl.tensor, child: tl.tensor, width: tl.tensor, exists: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the half-spans whose outermost arc is `child` plus their scores in `rows`, and that arc's modifier."""
    child, exists = tl.broadcast(child, exists)
    word = tl.load(sentence.modifiers + 3 * child, exists, 0)
    incomplete = tl.load(sentence.chart + get_item(sentence, 0, child, OUTER), exists, -INF)
    outer = tl.load(sentence.chart + get_item(sentence, width, child, OUTER), exists, -INF)
    return incomplete + outer + load_scores(rows + word, exists & is_scored, 0.0), word


@triton.jit
def find_arcs_of_length(
    sentence: Sentence, length: tl.tensor, index: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Look up the arcs over span `index // 2`: leftward for an even `index`, and rightward for an odd one.

    Returns whether each is a candidate, its number, and its offset in tensors shaped like the arc scores.
    """
    start, rightward = index // 2, index % 2 == 1
    head, modifier = tl.where(rightward, start, start + length), tl.where(rightward, start + length, start)
    cell, in_range = get_cell(sentence.word_count, head, modifier), start + length <= sentence.word_count
    slot = tl.load(sentence.cell_slots + cell, in_range, -1)
    return slot >= 0, tl.load(sentence.arc_counts + cell, in_range, 1) - 1, slot * sentence.size + modifier


@triton.jit
def load_split_terms(
    sentence: Sentence, arc: tl.tensor, length: tl.tensor, split: tl.tensor, exists: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the terms of incomplete spans without the arc score, and the chart offsets of their two brackets."""
    sibling, inner = get_item(sentence, split, arc, SIBLING), get_item(sentence, length - 1 - split, arc, INNER)
    terms = tl.load(sentence.chart + sibling, exists, -INF) + tl.load(sentence.chart + inner, exists, -INF)
    return terms, sibling, inner


@triton.jit
def advance_pointers(pointers: tl.tuple, offset: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    return pointers[0] + offset, pointers[1] + offset, pointers[2] + offset
