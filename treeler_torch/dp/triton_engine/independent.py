"""Kernels for `Independent`: a softmax, or an argmax, at each unmasked position. A program takes a block of them."""

from math import inf

import torch
import triton.language as tl
from torch import Tensor

from treeler_torch import constants
from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.dp.triton_engine.reductions import (
    IGNORE_INDEX,
    INF,
    accumulate_terms,
    compute_correction,
    compute_ratio,
    create_accumulator,
    finalize_accumulator,
    load_scores,
)
from treeler_torch.triton_support.launch import Kernel, count_blocks, get_block_size

_TILE_SIZE = 1024


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    """Return log Z [B], and the marginals if they are requested. Without a mask in the layout, all positions count."""
    marginals = torch.empty_like(problem.primary_scores) if with_marginals else None
    log_z = _reduce_positions(problem, marginals, None)
    if marginals is not None and marginals.shape[1] > 1:
        marginals.masked_fill_((log_z == -inf)[:, None, None], 0)
    return log_z, [marginals]


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the best labels [B, N] and their score [B]."""
    labels = problem.primary_scores.new_empty(problem.primary_scores.shape[:2], dtype=torch.int64)
    scores = _reduce_positions(problem, None, labels)
    if labels.shape[1] > 1:
        labels.masked_fill_(~(scores > -inf)[:, None], constants.IGNORE_INDEX)
    return labels, scores


def attach_labels(choices: Tensor, labels: Tensor, choice_axis: int | None) -> Tensor:
    """Implement `Engine.attach_labels`. A choice is a row of `labels` if `choice_axis` is 1."""
    pairs, program_count = choices.new_empty(*choices.shape, 2), count_blocks(choices.numel(), _TILE_SIZE)
    sizes = choices.numel(), labels.shape[1], labels.shape[2]
    _attach_labels(program_count, choices, labels, pairs, *sizes, choice_axis is not None, _TILE_SIZE, warps=4)
    return pairs


def _reduce_positions(problem: Problem, marginals: Tensor | None, labels: Tensor | None) -> Tensor:
    """Return the sum [B] of each position's ⊕, which is a max if there are `labels` [B, N] to fill."""
    scores, mask = problem.primary_scores, problem.layout[0] if problem.layout else None
    totals = scores.new_empty(scores.shape[:2], dtype=torch.float64)
    width = get_block_size(scores.shape[2], _TILE_SIZE)
    row_count, tile = totals.numel(), (scores.shape[2], width, _TILE_SIZE // width)
    _reduce_labels(count_blocks(row_count, tile[2]), scores, mask, totals, marginals, labels, row_count, *tile, warps=4)
    return totals.view(-1) if totals.shape[1] == 1 else totals.sum(1)


@Kernel
def _reduce_labels(
    scores: tl.tensor,
    mask: tl.tensor,
    totals: tl.tensor,
    marginals: tl.tensor,
    labels: tl.tensor,
    row_count: tl.tensor,
    LABEL_COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = row < row_count
    is_kept = exists if mask is None else tl.load(mask + row, exists, 0) != 0
    accumulator = create_accumulator(row, scores.dtype.element_ty if labels is None else tl.int32)
    for first in range(0, LABEL_COUNT, WIDTH):
        label = first + tl.arange(0, WIDTH)[:, None]
        terms = load_scores(scores + row * LABEL_COUNT + label, is_kept & (label < LABEL_COUNT))
        accumulator = accumulate_terms(accumulator, terms, first)
    total = finalize_accumulator(accumulator)
    tl.store(totals + row, tl.where(is_kept, total, 0.0), exists)
    if labels is not None:
        tl.store(labels + row, tl.where(total > -INF, accumulator.sum_or_index, IGNORE_INDEX), exists)
    if marginals is not None:
        for first in range(0, LABEL_COUNT, WIDTH):
            label = first + tl.arange(0, WIDTH)[:, None]
            terms = load_scores(scores + row * LABEL_COUNT + label, is_kept & (label < LABEL_COUNT))
            marginal = compute_ratio(terms, total, scores.dtype.element_ty) * compute_correction(accumulator)
            tl.store(marginals + row * LABEL_COUNT + label, marginal, exists & (label < LABEL_COUNT))


@Kernel
def _attach_labels(
    choices: tl.tensor,
    labels: tl.tensor,
    pairs: tl.tensor,
    choice_count: tl.tensor,
    row_count: tl.tensor,
    size: tl.tensor,
    CHOOSES_ROW: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    exists = index < choice_count
    choice = tl.load(choices + index, exists, IGNORE_INDEX)
    cell = (index // size * row_count + choice) * size + index % size if CHOOSES_ROW else index
    tl.store(pairs + 2 * index, choice, exists)
    tl.store(pairs + 2 * index + 1, tl.load(labels + cell, choice >= 0, IGNORE_INDEX), exists)
