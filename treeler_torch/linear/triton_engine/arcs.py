"""Kernels for arcs and second-order parts. They enumerate the parts themselves.

A tile is `[templates, parts]`. Triton lays a gather out along axis 0, so with the keys contiguous along the same axis,
the loops need no change of layout.
"""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.devices import upload_constant
from treeler_torch.features.arc_bins import DIRECTION_WIDTH
from treeler_torch.linear import engine
from treeler_torch.linear.batches import upload_ranges
from treeler_torch.linear.engine import ArcParts, Scores
from treeler_torch.linear.triton_engine.keys import compute_partial_keys, get_bin, get_slot
from treeler_torch.linear.triton_engine.updates import Buffer, add_gradient, get_scoring_arguments
from treeler_torch.triton_support.launch import Kernel, count_blocks, get_block_size

_DIRECTION_WIDTH = tl.constexpr(DIRECTION_WIDTH)
_SIBLING, _OUTER_GRANDCHILD = tl.constexpr(engine.SIBLING), tl.constexpr(engine.OUTER_GRANDCHILD)
_ROLE_COUNT = tl.constexpr(3)

_HEAD_BLOCK, _THIRD_BLOCK, _TEMPLATE_BLOCK = tl.constexpr(8), tl.constexpr(8), tl.constexpr(32)
_WORD_BLOCK, _BETWEEN_BLOCK = tl.constexpr(4), tl.constexpr(16)


def score_arcs(weights: Tensor, arcs: ArcParts) -> Scores:
    (batch_size, slot_count, size), between_count = arcs.shape, len(arcs.layout.templates) - arcs.between_start
    prefix_counts = weights.new_empty((batch_size, size, size, between_count), dtype=torch.int16)
    keys = compute_partial_keys(arcs, weights.device, prefix_counts)
    arguments = *_get_common_arguments(arcs, keys), prefix_counts, arcs.between_start
    launch = partial(_visit_arcs, batch_size * size * count_blocks(slot_count, _HEAD_BLOCK.value), warps=4)
    return _score_parts(weights, arcs.shape, launch, arguments)


def score_second_order(weights: Tensor, arcs: ArcParts, part_types: tuple[int, ...]) -> list[Scores]:
    batch_size, slot_count, size = arcs.shape
    arguments = _get_common_arguments(arcs, compute_partial_keys(arcs, weights.device))
    launch = partial(_visit_second_order_parts, batch_size * slot_count * size, warps=2)
    slot_block = get_block_size(slot_count, 64)
    return [
        _score_parts(weights, (*arcs.shape, size), launch, (*arguments, part_type, slot_block))
        for part_type in part_types
    ]


def _get_common_arguments(arcs: ArcParts, keys: Tensor) -> tuple[Any, ...]:
    """Return the kernels' arguments from `keys` to `scale`."""
    tensors, masks = upload_ranges(arcs.batch, keys.device), arcs.template_masks
    candidates = None if arcs.candidates is None else upload_constant(arcs.candidates, keys.device)
    return (
        *(keys, candidates, tensors.starts, tensors.lengths, tensors.step, upload_constant(masks, keys.device)),
        *(*masks.shape, *arcs.shape[1:], arcs.layout.shift, arcs.scale),
    )


def _score_parts(weights: Tensor, shape: tuple[int, ...], launch: Any, arguments: tuple[Any, ...]) -> Scores:
    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        launch(gradient, *buffer.get_arguments(), *arguments)

    scores = weights.new_empty(shape)
    launch(scores, *get_scoring_arguments(weights), *arguments)
    return Scores(scores, accumulate_gradient)


@triton.jit
def _visit_features(
    table: tl.tensor, flags: tl.tensor, indices: tl.tensor, bins: tl.tensor, amounts: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Return the sum of each feature's two weights; or with `flags`, add `amounts` to their gradients."""
    if flags is None:
        weights = tl.load(table + indices, mask, 0.0) + tl.load(table + indices + bins, mask, 0.0)
    else:
        add_gradient(table, flags, indices, amounts, mask)
        add_gradient(table, flags, indices + bins, amounts, mask)
        weights = tl.zeros(indices.shape, tl.float32)
    return weights


@Kernel
def _visit_arcs(
    scores: tl.tensor,
    table: tl.tensor,
    flags: tl.tensor,
    min_gradient: tl.tensor,
    fixed_point_scale: tl.tensor,
    keys: tl.tensor,
    candidates: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    step: tl.tensor,
    template_masks: tl.tensor,
    mask_count: tl.tensor,
    template_count: tl.tensor,
    slot_count: tl.tensor,
    size: tl.tensor,
    shift: tl.tensor,
    scale: tl.tensor,
    prefix_counts: tl.tensor,
    between_start: tl.tensor,
) -> None:
    """Compute `scores` `[B, K, N+1]` from the weights in `table`; or with `flags`, add them to it as gradients.

    A program takes one modifier, and a block of its heads.
    """
    block_count = tl.cdiv(slot_count, _HEAD_BLOCK)
    node = tl.program_id(0) // block_count
    slot = tl.program_id(0) % block_count * _HEAD_BLOCK + tl.arange(0, _HEAD_BLOCK)
    sentence, mod = (node // size).to(tl.int64), node % size
    length = tl.load(lengths + sentence).to(tl.int32)
    is_arc = (slot < slot_count) & (mod >= 1) & (mod <= length)
    head = slot
    if candidates is not None:
        head = tl.load(candidates + (tl.load(starts + sentence) + mod - 1) * slot_count + slot, is_arc, 0).to(tl.int32)
    is_arc &= (head >= 0) & (head <= length) & (head != mod)
    cells = scores + (sentence * slot_count + slot) * size + mod
    amount, total = tl.zeros([_HEAD_BLOCK], tl.int64), tl.zeros([_HEAD_BLOCK], tl.float32)
    if flags is not None:
        gradient = tl.load(cells, is_arc, 0.0)
        is_arc = tl.abs(gradient) > min_gradient
        amount = (gradient * scale * fixed_point_scale).to(tl.int64)

    if tl.max(is_arc.to(tl.int32)) > 0:
        node_size, between_count = _ROLE_COUNT * template_count, template_count - between_start
        sentence_keys = keys + sentence * (size + 1) * node_size
        head_keys, mod_keys = sentence_keys + head * node_size, sentence_keys + mod * node_size + template_count
        is_used = template_masks + tl.load(step) % mask_count * template_count
        direction, length_bin = (head < mod).to(tl.int32) * _DIRECTION_WIDTH, get_bin(tl.abs(head - mod))

        sums = tl.zeros([_TEMPLATE_BLOCK, _HEAD_BLOCK], tl.float32)
        for first_template in range(0, between_start, _TEMPLATE_BLOCK):
            template = first_template + tl.arange(0, _TEMPLATE_BLOCK)[:, None]
            mask = is_arc[None, :] & (tl.load(is_used + template, template < between_start, 0) != 0)
            key = tl.load(head_keys[None, :] + template, mask, 0)
            key += tl.load(mod_keys + template, template < between_start, 0)
            indices = get_slot(key, shift) + direction[None, :]
            sums += _visit_features(table, flags, indices, length_bin[None, :], amount[None, :], mask)

        # The tile is [templates, heads, words]. A word has a feature if no earlier word under the arc has its key.
        left, right = tl.minimum(head, mod), tl.maximum(head, mod)
        start, stop = tl.min(tl.where(is_arc, left, size)) + 1, tl.max(tl.where(is_arc, right, 0))
        left, right, is_spanning = left[None, :, None], right[None, :, None], is_arc[None, :, None]
        between_sums = tl.zeros([_BETWEEN_BLOCK, _HEAD_BLOCK, _WORD_BLOCK], tl.float32)
        for first_column in range(0, between_count, _BETWEEN_BLOCK):
            column = first_column + tl.arange(0, _BETWEEN_BLOCK)[:, None, None]
            is_column = tl.load(is_used + between_start + column, column < between_count, 0) != 0
            arc_key = tl.load(head_keys[None, :, None] + between_start + column, is_spanning & is_column, 0)
            arc_key += tl.load(mod_keys + between_start + column, is_column, 0)
            for first_word in range(start, stop, _WORD_BLOCK):
                word = first_word + tl.arange(0, _WORD_BLOCK)[None, None, :]
                is_word = (word < stop) & is_column
                is_between = is_word & is_spanning & (left < word) & (word < right)
                counts = prefix_counts + (sentence * size + word) * size * between_count + column
                initial_count = tl.load(counts + left * between_count, is_between, 0).to(tl.int32)
                final_count = tl.load(counts + (right - 1) * between_count, is_between, 0).to(tl.int32)
                is_first = is_between & (tl.load(counts + word * between_count, is_word, 0) == initial_count + 1)
                word_key = tl.load(
                    sentence_keys + word * node_size + 2 * template_count + between_start + column, is_word, 0
                )
                between_indices = get_slot(arc_key + word_key, shift) + direction[None, :, None]
                count_bin = get_bin(final_count - initial_count)
                between_sums += _visit_features(
                    table, flags, between_indices, count_bin, amount[None, :, None], is_first
                )
        total = tl.sum(sums, 0) + tl.sum(tl.sum(between_sums, 2), 0)
    if flags is None:
        tl.store(cells, scale * total, slot < slot_count)


@Kernel
def _visit_second_order_parts(
    scores: tl.tensor,
    table: tl.tensor,
    flags: tl.tensor,
    min_gradient: tl.tensor,
    fixed_point_scale: tl.tensor,
    keys: tl.tensor,
    candidates: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    step: tl.tensor,
    template_masks: tl.tensor,
    mask_count: tl.tensor,
    template_count: tl.tensor,
    slot_count: tl.tensor,
    size: tl.tensor,
    shift: tl.tensor,
    scale: tl.tensor,
    part_type: tl.tensor,
    SLOT_BLOCK: tl.constexpr,
) -> None:
    """Compute `scores` `[B, K, N+1, N+1]` from the weights in `table`; or with `flags`, add them to it as gradients.

    A program takes one candidate arc. The third word is absent where its position is that of its parent.
    """
    arc = tl.program_id(0)
    sentence, slot, mod = (arc // (slot_count * size)).to(tl.int64), arc // size % slot_count, arc % size
    length = tl.load(lengths + sentence).to(tl.int32)
    sentence_candidates = candidates + (tl.load(starts + sentence) - 1) * slot_count
    head = tl.load(sentence_candidates + mod * slot_count + slot, (mod >= 1) & (mod <= length), -1).to(tl.int32)
    cells = scores + arc.to(tl.int64) * size

    # A third word that is present lies in [start, stop).
    is_outer, is_rightward = part_type == _OUTER_GRANDCHILD, head < mod
    parent = tl.where(part_type == _SIBLING, head, mod)
    start = tl.where(is_outer, tl.where(is_rightward, mod, 0), tl.minimum(head, mod)) + 1
    stop = tl.where(is_outer, tl.where(is_rightward, length + 1, mod), tl.maximum(head, mod))
    direction = (is_rightward.to(tl.int32) + 2 * is_outer.to(tl.int32)) * _DIRECTION_WIDTH
    first_part, part_stop = tl.minimum(start, parent), tl.where(head >= 0, tl.maximum(stop, parent + 1), 0)
    if flags is None:
        for first_cell in range(0, size, 8 * _THIRD_BLOCK):
            cell = first_cell + tl.arange(0, 8 * _THIRD_BLOCK)
            tl.store(cells + cell, 0.0, (cell < size) & ((cell < first_part) | (cell >= part_stop)))

    node_size = _ROLE_COUNT * template_count
    sentence_keys = keys + sentence * (size + 1) * node_size
    for first in range(tl.where(head >= 0, first_part, 0), part_stop, _THIRD_BLOCK):
        third = first + tl.arange(0, _THIRD_BLOCK)
        is_absent, in_range = third == parent, (third >= start) & (third < stop)
        amount, total = tl.zeros([_THIRD_BLOCK], tl.int64), tl.zeros([_THIRD_BLOCK], tl.float32)
        third_slot = tl.arange(0, SLOT_BLOCK)[:, None]
        is_slot = in_range[None, :] & (third_slot < slot_count)
        third_heads = tl.load(sentence_candidates + third[None, :] * slot_count + third_slot, is_slot, -1)
        is_part = is_absent | (tl.max((third_heads == parent).to(tl.int32), 0) > 0)
        if flags is not None:
            gradient = tl.load(cells + third, third < part_stop, 0.0)
            is_part &= tl.abs(gradient) > min_gradient
            amount = (gradient * scale * fixed_point_scale).to(tl.int64)
        if tl.max(is_part.to(tl.int32)) > 0:
            is_used = template_masks + tl.load(step) % mask_count * template_count
            third_keys = sentence_keys + tl.where(is_absent, size, third)[None, :] * node_size + 2 * template_count
            distance_bin = get_bin(tl.abs(mod - tl.where(is_absent, head, third)))
            for first_template in range(0, template_count, _TEMPLATE_BLOCK):
                template = first_template + tl.arange(0, _TEMPLATE_BLOCK)[:, None]
                is_template = template < template_count
                key = tl.load(sentence_keys + head * node_size + template, is_template, 0)
                key += tl.load(sentence_keys + mod * node_size + template_count + template, is_template, 0)
                third_key = tl.load(third_keys + template, is_part[None, :] & is_template, 0)
                mask = is_part[None, :] & (tl.load(is_used + template, is_template, 0) != 0)
                indices = get_slot(key + third_key, shift) + direction
                total += tl.sum(_visit_features(table, flags, indices, distance_bin[None, :], amount[None, :], mask), 0)
        if flags is None:
            tl.store(cells + third, scale * total, third < part_stop)
