"""Walks over one sentence's structure. Each checks it, sums the scores of its parts, and counts them in the gradients.

Values are clamped before they index anything, so an invalid structure stays within its sentence's tensors.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import IGNORE_INDEX, add_atomically, load_scores

_EMISSION, _BIGRAM, _START, _END, _TRIGRAM = (tl.constexpr(index) for index in range(5))
_WIDTH = tl.constexpr(4)  # summed segments have the first four tensors of a chain, and then this one
_ARC, _SIBLING, _INNER_GRANDCHILD, _OUTER_GRANDCHILD = (tl.constexpr(index) for index in range(4))
_BLOCK_SIZE = tl.constexpr(64)
_OTHERS = tl.constexpr(32)  # the second side of a tile over pairs of words or of spans
_CHART_BLOCK_SIZE = tl.constexpr(512)


class TargetConfig(NamedTuple):
    """What a walk is compiled for. The tuples have an element for each of five score tensors."""

    kind: int
    is_present: tuple[bool, ...]
    is_shared: tuple[bool, ...]
    bigrams_per_position: bool
    trigrams_per_position: bool
    is_labelled: bool
    single_root: bool
    is_projective: bool
    has_candidates: bool
    label_count: int
    has_gradients: bool


class Target(NamedTuple):
    """One sentence of a batch."""

    scores: tl.tuple
    gradients: tl.tuple
    sizes: tl.tuple  # of one sentence's slice of each gradient
    sentence: tl.tensor  # int64
    size: tl.tensor  # N for a chain, and N+1 for a tree
    length: tl.tensor
    scratch: tl.tensor  # int32: a chain's unmasked positions, or room for a list of 2N spans
    candidates: tl.tensor  # [B, row_count, size]
    row_count: tl.tensor


@triton.jit
def _visit_parts(
    target: Target,
    TENSOR: tl.constexpr,
    index: tl.tensor,
    is_used: tl.tensor,
    amount: tl.constexpr,
    CONFIG: tl.constexpr,
) -> tl.tensor:
    """Add `amount` to one tensor's gradient at `index`, and return the scores there in float64; 0 where not used."""
    scores = tl.zeros(index.shape, tl.float64)
    if CONFIG.is_present[TENSOR]:
        offset = target.sentence * target.sizes[TENSOR]
        scores = load_scores(target.scores[TENSOR] + (0 if CONFIG.is_shared[TENSOR] else offset) + index, is_used, 0.0)
        if CONFIG.has_gradients:
            gradient = target.gradients[TENSOR]
            add_atomically(gradient + offset + index, tl.full(index.shape, amount, gradient.dtype.element_ty), is_used)
    return scores


@triton.jit
def _clamp_indices(values: tl.tensor, limit: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, 0), limit)


@triton.jit
def walk_tags(target: Target, y: tl.tensor, amount: tl.constexpr, CONFIG: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Walk the tags `y` [B, N] at the unmasked positions."""
    TAGS: tl.constexpr = CONFIG.label_count
    y += target.sentence * target.size
    scores, is_invalid = tl.zeros([_BLOCK_SIZE], tl.float64), tl.zeros([_BLOCK_SIZE], tl.int1)
    for first in range(0, target.length, _BLOCK_SIZE):
        step = first + tl.arange(0, _BLOCK_SIZE)
        exists = step < target.length
        position = tl.load(target.scratch + step, exists, 0).to(tl.int64)
        raw_tag = tl.load(y + position, exists, 0)
        tag = _clamp_indices(raw_tag, TAGS - 1)
        is_invalid |= tag != raw_tag
        scores += _visit_parts(target, _EMISSION, position * TAGS + tag, exists, amount, CONFIG)
        scores += _visit_parts(target, _START, tag, exists & (step == 0), amount, CONFIG)
        scores += _visit_parts(target, _END, tag, step == target.length - 1, amount, CONFIG)
        if CONFIG.is_present[_BIGRAM]:
            bigram = _load_tag(target, y, step - 1, exists, TAGS) * TAGS + tag
            table = (position - 1) * TAGS**2 if CONFIG.bigrams_per_position else 0
            scores += _visit_parts(target, _BIGRAM, table + bigram, exists & (step > 0), amount, CONFIG)
            if CONFIG.is_present[_TRIGRAM]:
                trigram = _load_tag(target, y, step - 2, exists, TAGS) * TAGS**2 + bigram
                table = (position - 2) * TAGS**3 if CONFIG.trigrams_per_position else 0
                scores += _visit_parts(target, _TRIGRAM, table + trigram, exists & (step > 1), amount, CONFIG)
    return tl.sum(scores, 0), tl.max(is_invalid.to(tl.int32), 0) == 0


@triton.jit
def _load_tag(target: Target, y: tl.tensor, step: tl.tensor, exists: tl.tensor, TAGS: tl.constexpr) -> tl.tensor:
    """Load the clamped tags at `step`; 0 before the first step."""
    exists &= step >= 0
    return _clamp_indices(tl.load(y + tl.load(target.scratch + step, exists, 0), exists, 0), TAGS - 1)


@triton.jit
def walk_segments(
    target: Target, y: tl.tensor, amount: tl.constexpr, CONFIG: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Walk the tags `y` [B, N] of summed segments. A *run* of one label is cut into segments of the greatest width."""
    TAGS: tl.constexpr = CONFIG.label_count
    LABELS: tl.constexpr = TAGS // 2
    y, max_width = y + target.sentence * target.size, target.sizes[_WIDTH] // LABELS
    scores, is_invalid = tl.zeros([_BLOCK_SIZE], tl.float64), tl.zeros([_BLOCK_SIZE], tl.int1)
    latest_run_start = tl.full([], 0, tl.int32)
    for first in range(0, target.length, _BLOCK_SIZE):
        step = first + tl.arange(0, _BLOCK_SIZE)
        exists, is_last = step < target.length, step == target.length - 1
        position = tl.load(target.scratch + step, exists, 0).to(tl.int64)
        raw_tag = tl.load(y + position, exists, 0)
        tag, previous_label = _clamp_indices(raw_tag, TAGS - 1), _load_tag(target, y, step - 1, exists, TAGS) % LABELS
        is_invalid |= tag != raw_tag
        starts_earlier_run = (tag != previous_label)[:, None] & (step[:, None] <= step)
        run_start = tl.max(tl.where(starts_earlier_run, step[:, None], latest_run_start), 0)
        latest_run_start = tl.max(run_start, 0)

        label, width_index = tag % LABELS, (step - run_start) % max_width
        ends_run = is_last | (_load_tag(target, y, step + 1, step + 1 < target.length, TAGS) != label)
        is_start, is_end = exists & (width_index == 0), exists & (ends_run | (width_index == max_width - 1))
        scores += _visit_parts(
            target, _EMISSION, position * TAGS + tl.where(is_start, 0, LABELS) + label, exists, amount, CONFIG
        )
        scores += _visit_parts(target, _BIGRAM, previous_label * LABELS + label, is_start & (step > 0), amount, CONFIG)
        scores += _visit_parts(target, _START, label, step == 0, amount, CONFIG)
        scores += _visit_parts(target, _END, label, is_last, amount, CONFIG)
        scores += _visit_parts(target, _WIDTH, width_index * LABELS + label, is_end, amount, CONFIG)
    return tl.sum(scores, 0), tl.max(is_invalid.to(tl.int32), 0) == 0


@triton.jit
def walk_heads(target: Target, y: tl.tensor, amount: tl.constexpr, CONFIG: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Walk the heads `y` [B, N], or the heads and labels [B, N, 2]."""
    STRIDE: tl.constexpr = 2 if CONFIG.is_labelled else 1
    heads = y + (target.sentence * (target.size - 1) - 1) * STRIDE  # indexed by word, from 1
    scores, is_invalid = tl.zeros([_BLOCK_SIZE], tl.float64), tl.zeros([_BLOCK_SIZE], tl.int1)
    root_counts = tl.zeros([_BLOCK_SIZE], tl.int32)
    for first in range(1, target.length + 1, _BLOCK_SIZE):
        word = first + tl.arange(0, _BLOCK_SIZE)
        exists = word <= target.length
        raw_head = tl.load(heads + word * STRIDE, exists, 0)
        head = _clamp_indices(raw_head, target.length).to(tl.int32)
        is_invalid |= (head != raw_head) | _leads_into_cycle(target, heads, head, STRIDE)
        root_counts += (exists & (head == 0)).to(tl.int32)

        row = head
        if CONFIG.has_candidates:
            row = _find_candidate(target, word, head, exists)
            is_invalid |= exists & (row < 0)
        arc, label = (tl.maximum(row, 0) * target.size + word).to(tl.int64), 0
        if CONFIG.is_labelled:
            raw_label = tl.load(heads + word * STRIDE + 1, exists, 0)
            label = _clamp_indices(raw_label, CONFIG.label_count - 1)
            is_invalid |= label != raw_label
        scores += _visit_parts(target, _ARC, arc * CONFIG.label_count + label, exists, amount, CONFIG)

        if CONFIG.is_projective:
            is_crossing, sibling, leftmost, rightmost = _find_relatives(target, heads, word, head, STRIDE)
            is_invalid |= exists & is_crossing
            inner, outer = tl.where(word > head, leftmost, rightmost), tl.where(word > head, rightmost, leftmost)
            scores += _visit_parts(target, _SIBLING, arc * target.size + sibling, exists, amount, CONFIG)
            scores += _visit_parts(target, _INNER_GRANDCHILD, arc * target.size + inner, exists, amount, CONFIG)
            scores += _visit_parts(target, _OUTER_GRANDCHILD, arc * target.size + outer, exists, amount, CONFIG)
    is_valid = tl.max(is_invalid.to(tl.int32), 0) == 0
    if CONFIG.single_root:
        is_valid &= tl.sum(root_counts, 0) <= 1
    return tl.sum(scores, 0), is_valid


@triton.jit
def _leads_into_cycle(target: Target, heads: tl.tensor, ancestor: tl.tensor, STRIDE: tl.constexpr) -> tl.tensor:
    """Follow the heads from each `ancestor`. Return where that takes more steps than there are words."""
    step_count = tl.full([], 0, tl.int32)
    while (step_count < target.length) & (tl.max(ancestor, 0) > 0):
        for _ in tl.static_range(4):
            ancestor = _clamp_indices(tl.load(heads + ancestor * STRIDE, ancestor > 0, 0), target.length).to(tl.int32)
        step_count += 4
    return ancestor > 0


@triton.jit
def _find_candidate(target: Target, word: tl.tensor, head: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """Return the index of each word's `head` among its candidates, or -1."""
    candidates = target.candidates + target.sentence * target.row_count * target.size + word
    index = tl.full(word.shape, -1, tl.int32)
    for first in range(0, target.row_count, _OTHERS):
        row = first + tl.arange(0, _OTHERS)[:, None]
        is_match = tl.load(candidates + row * target.size, exists & (row < target.row_count), -1) == head
        index = tl.maximum(index, tl.max(tl.where(is_match, row, -1), 0))
    return index


@triton.jit
def _find_relatives(
    target: Target, heads: tl.tensor, word: tl.tensor, head: tl.tensor, STRIDE: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return whether each word's arc crosses another, its inner sibling, and its leftmost and rightmost child.

    A missing sibling is the head, and a missing child is the word itself.
    """
    low, high = tl.minimum(word, head), tl.maximum(word, head)
    crossing_count, sibling_distance, leftmost, rightmost = tl.zeros(word.shape, tl.int32), high - low, word, word
    for first in range(1, target.length + 1, _OTHERS):
        other = first + tl.arange(0, _OTHERS)[:, None]
        other_head = tl.load(heads + other * STRIDE, other <= target.length, -1).to(tl.int32)
        is_between = (low < other) & (other < high) & (other <= target.length)
        # In a tree, arcs cross only if some word between the ends of an arc has its head outside them.
        crossing_count += tl.sum((is_between & ((other_head < low) | (other_head > high))).to(tl.int32), 0)
        distance = tl.where(is_between & (other_head == head), tl.abs(other - word), high - low)
        sibling_distance = tl.minimum(sibling_distance, tl.min(distance, 0))
        child = tl.where(other_head == word, other, word)
        leftmost, rightmost = tl.minimum(leftmost, tl.min(child, 0)), tl.maximum(rightmost, tl.max(child, 0))
    sibling = tl.where(word > head, word - sibling_distance, word + sibling_distance)
    return crossing_count > 0, sibling, leftmost, rightmost


@triton.jit
def walk_spans(target: Target, y: tl.tensor, amount: tl.constexpr, CONFIG: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Walk the chart `y` [B, N+1, N+1]. It is a binary tree if it has 2n - 1 spans, and no two of them cross."""
    size, span_count = target.size, tl.full([], 0, tl.int32)
    y += target.sentence * size * size
    tl.debug_barrier()  # an earlier walk has read the scratch list
    for first in range(0, target.length * size, _CHART_BLOCK_SIZE):
        cell = first + tl.arange(0, _CHART_BLOCK_SIZE)
        is_span = (cell // size < cell % size) & (cell % size <= target.length)
        is_chosen = tl.load(y + cell, is_span, IGNORE_INDEX) != IGNORE_INDEX
        list_index = span_count + tl.cumsum(is_chosen.to(tl.int32), 0) - 1
        tl.store(target.scratch + list_index, cell, is_chosen & (list_index < 2 * size))
        span_count += tl.sum(is_chosen.to(tl.int32), 0)
    tl.debug_barrier()

    has_right_count = span_count == tl.maximum(2 * target.length - 1, 0)
    span_count = tl.where(has_right_count, span_count, 0)
    scores, is_invalid = tl.zeros([_BLOCK_SIZE], tl.float64), tl.zeros([_BLOCK_SIZE], tl.int1)
    for first in range(0, span_count, _BLOCK_SIZE):
        index = first + tl.arange(0, _BLOCK_SIZE)
        exists = index < span_count
        span = tl.load(target.scratch + index, exists, 0)
        raw_label = tl.load(y + span, exists, 0)
        label = _clamp_indices(raw_label, CONFIG.label_count - 1)
        is_invalid |= label != raw_label
        scores += _visit_parts(target, _ARC, span.to(tl.int64) * CONFIG.label_count + label, exists, amount, CONFIG)
        for first_other in range(0, span_count, _OTHERS):
            other_index = first_other + tl.arange(0, _OTHERS)[:, None]
            other = tl.load(target.scratch + other_index, other_index < span_count, 0)
            crosses = (span // size < other // size) & (other // size < span % size) & (span % size < other % size)
            is_invalid |= tl.max(crosses.to(tl.int32), 0) > 0
    return tl.sum(scores, 0), has_right_count & (tl.max(is_invalid.to(tl.int32), 0) == 0)
