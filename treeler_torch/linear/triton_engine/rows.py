"""Kernels that read a batch's rows of a corpus: integer columns, and sparse features."""

import math
from functools import cache

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from treeler_torch.data.batch import Fill, Ranges
from treeler_torch.devices import upload_constant
from treeler_torch.linear.batches import upload_ranges
from treeler_torch.linear.engine import InitialScores, RowFeatures, Scores
from treeler_torch.linear.triton_engine.updates import Buffer, add_gradient, get_scoring_arguments
from treeler_torch.triton_support.launch import Kernel, count_blocks, get_block_size

_PAD_BLOCK = tl.constexpr(256)
_ENTRY_BLOCK = tl.constexpr(16)
_MAX_LABEL_BLOCK = 32
_WARPS = 2


def pad_words(values: np.ndarray, ranges: Ranges, fill: Fill, device: torch.device) -> Tensor:
    tensors, column_count = upload_ranges(ranges, device), math.prod(values.shape[1:])
    padded = tensors.packed.new_empty((*values.shape[1:], len(ranges), ranges.padded_length))
    _pad_words(
        count_blocks(padded.numel(), _PAD_BLOCK.value),
        *(
            padded,
            upload_constant(values, device),
            _upload_fills(fill, column_count, device),
            tensors.starts,
            tensors.lengths,
        ),
        *(column_count, len(ranges), ranges.padded_length),
        warps=4,
    )
    return padded


@cache
def _upload_fills(fill: Fill, column_count: int, device: torch.device) -> Tensor:
    return torch.tensor(np.full(column_count, fill), device=device)


def score_rows(weights: Tensor, features: RowFeatures, initial: Tensor | InitialScores | None) -> Scores:
    rows, ranges, stride, width, labels = features
    device, label_block = weights.device, get_block_size(width, _MAX_LABEL_BLOCK)
    tensors = upload_ranges(ranges, device)
    arguments = (
        *(upload_constant(rows.offsets, device), upload_constant(rows.features, device)),
        upload_constant(rows.values, device) if len(rows.values) else None,
        *(labels, tensors.starts, tensors.lengths, ranges.padded_length, stride, width, label_block),
    )
    program_count = len(ranges) * ranges.padded_length * count_blocks(width, label_block)

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        _visit_rows(program_count, gradient, *buffer.get_arguments(), None, None, *arguments, warps=_WARPS)

    scores = initial if isinstance(initial, Tensor) else weights.new_empty((len(ranges), ranges.padded_length, width))
    initial_arguments = initial if isinstance(initial, InitialScores) else (initial, None)
    _visit_rows(program_count, scores, *get_scoring_arguments(weights), *initial_arguments, *arguments, warps=_WARPS)
    return Scores(scores, accumulate_gradient)


@Kernel
def _pad_words(
    padded: tl.tensor,
    values: tl.tensor,
    fills: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    column_count: tl.tensor,
    batch_size: tl.tensor,
    padded_length: tl.tensor,
) -> None:
    """Fill `padded` `[C, B, N]` from `values` `[words, C]`."""
    index = tl.program_id(0) * _PAD_BLOCK + tl.arange(0, _PAD_BLOCK)
    position, row = index % padded_length, index // padded_length % batch_size
    column = index // (padded_length * batch_size)
    is_word = (column < column_count) & (position < tl.load(lengths + row))
    value = tl.load(values + (tl.load(starts + row) + position) * column_count + column, is_word, 0)
    fill = tl.load(fills + column, column < column_count, 0)
    tl.store(padded + index, tl.where(is_word, value.to(tl.int64), fill), column < column_count)


@Kernel
def _visit_rows(
    scores: tl.tensor,
    table: tl.tensor,
    flags: tl.tensor,
    min_gradient: tl.tensor,
    fixed_point_scale: tl.tensor,
    initial_scores: tl.tensor,
    initial_rows: tl.tensor,
    offsets: tl.tensor,
    features: tl.tensor,
    values: tl.tensor,
    labels: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    padded_length: tl.tensor,
    stride: tl.tensor,
    width: tl.tensor,
    LABEL_BLOCK: tl.constexpr,
) -> None:
    """Compute `scores` `[B, N, width]` from the weights in `table`; or with `flags`, add them to it as gradients.

    A program takes one block of labels of one row.
    """
    block_count = tl.cdiv(width, LABEL_BLOCK)
    flat_index = tl.program_id(0) // block_count
    column = tl.program_id(0) % block_count * LABEL_BLOCK + tl.arange(0, LABEL_BLOCK)
    cell, is_column = flat_index.to(tl.int64) * width + column, column < width
    sentence, position = flat_index // padded_length, flat_index % padded_length
    is_row, row = position < tl.load(lengths + sentence), tl.load(starts + sentence) + position
    is_active = is_column
    if flags is not None:
        gradient = tl.load(scores + cell, is_column & is_row, 0.0)
        is_active = tl.abs(gradient) > min_gradient
        is_row = tl.max(is_active.to(tl.int32)) > 0
    label = column if labels is None else tl.load(labels + cell, is_column, 0).to(tl.int32)

    end = tl.load(offsets + row + 1, is_row, 0)
    totals = tl.zeros([_ENTRY_BLOCK, LABEL_BLOCK], tl.float32)
    for first in range(tl.load(offsets + row, is_row, 0), end, _ENTRY_BLOCK):
        entry = first + tl.arange(0, _ENTRY_BLOCK).to(tl.int64)[:, None]
        index = tl.load(features + entry, entry < end, 0) * stride + label[None, :]
        mask = (entry < end) & is_active[None, :]
        value = 1.0 if values is None else tl.load(values + entry, entry < end, 0.0)
        if flags is None:
            totals += value * tl.load(table + index, mask, 0.0)
        else:
            add_gradient(table, flags, index, (value * gradient[None, :] * fixed_point_scale).to(tl.int64), mask)
    if flags is None:
        total = tl.sum(totals, 0)
        if initial_scores is not None:
            initial_cell = cell if initial_rows is None else tl.load(initial_rows + flat_index) * width + column
            total += tl.load(initial_scores + initial_cell, is_column, 0.0)
            tl.debug_barrier()  # they may be the `scores`
        tl.store(scores + cell, total, is_column)
