"""Weighted sums over each sentence's gradients or marginals: a batch's gradient, and expected scores."""

from collections.abc import Sequence
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp.numba_engine.arrays import NUMPY_DTYPES, as_array
from treeler_torch.dp.problem import MAX_SCORE_MAGNITUDE, Scores, require_tensor
from treeler_torch.numba_support.jit import ParallelKernel, kernel
from treeler_torch.numba_support.simd import LANES, Array, load_masked, reduce_sum, select_if_less, splat, store_masked

_BLOCK_SIZE = 2048  # this many float64 sums stay in the L1 cache


def weight_gradients(gradients: Scores, shared: Sequence[bool], weights: Tensor, divisor: int) -> Scores:
    """Implement `Engine.weight_gradients`. Gradients that are not shared are scaled in place."""
    numbers: Any = (weights if weights.data_ptr() else weights.clone()).tolist()  # autograd's zeros have no storage
    if weights.ndim:
        numbers = numbers if divisor == 1 else [number / divisor for number in numbers]
    else:
        numbers = [numbers / divisor] * require_tensor(gradients[0]).shape[0]
    factors, results = np.array(numbers), list(gradients)
    for index, gradient in enumerate(gradients):
        if gradient is None:
            continue
        if shared[index]:
            total = np.empty(gradient.shape[1:], NUMPY_DTYPES[gradient.dtype])
            _sum_weighted_rows(as_array(gradient, gradient.numel()), factors, total.ravel())
            results[index] = torch.from_numpy(total)
        elif numbers.count(1.0) < len(numbers):
            results[index] = gradient = gradient.contiguous()
            scale_rows(gradient, factors)
    return results


def scale_rows(rows: Tensor, weights: Array, is_valid: Array | None = None) -> None:
    """Multiply the contiguous `rows` [R, ...] by `weights` [R] in place. A weight of 0 also clears a NaN.

    Rows that `is_valid` [R] excludes are zero already. They are skipped, so their pages are never touched.
    """
    if size := rows.numel():
        array = as_array(rows, (len(weights), size // len(weights)))
        _scale_rows(array, weights, is_valid, task_count=len(weights), operation_count=size // 8)


@ParallelKernel
def _scale_rows(worker: int, worker_count: int, rows: Array, weights: Array, is_valid: Array | None) -> None:
    size = rows.shape[1]
    for row in range(len(rows) * worker // worker_count, len(rows) * (worker + 1) // worker_count):
        if weights[row] != 1 and (is_valid is None or is_valid[row]):
            load_count = size if weights[row] else 0
            for k in range(0, size, LANES):
                store_masked(rows, (row, k), size - k, load_masked(rows, (row, k), load_count - k, 0) * weights[row])


@kernel
def _sum_weighted_rows(rows: Array, weights: Array, result: Array) -> None:
    """Write Σ{b} weights[b] · rows[b] to `result`, summing in float64. `rows` is flat. A weight of 0 skips its row."""
    totals = np.empty(min(len(result), _BLOCK_SIZE))
    for start in range(0, len(result), _BLOCK_SIZE):
        block = result[start : start + _BLOCK_SIZE]
        for cell in range(len(block)):
            totals[cell] = 0.0
        for b in range(len(weights)):
            row, weight = rows[b * len(result) + start :], weights[b]
            for cell in range(len(block) if weight else 0):
                totals[cell] += weight * row[cell]
        for cell in range(len(block)):
            block[cell] = totals[cell]


@kernel
def add_expected_scores(marginals: Array, scores: Array, totals: Array) -> None:
    """Add to `totals` [B] the scores, weighted by their marginals. Both are flat, and shared scores have one row."""
    size = len(marginals) // max(len(totals), 1)
    for b in range(len(totals)):
        sums, offset = splat(0.0), b * size if len(scores) > size else 0
        for k in range(0, size, LANES):
            marginal = load_masked(marginals, b * size + k, size - k, 0)
            sums += select_if_less(0.0, marginal, marginal * load_masked(scores, offset + k, size - k, 0), 0.0)
        totals[b] += reduce_sum(sums)


@kernel
def convert_to_entropy(log_z: Array, totals: Array) -> None:
    """Replace the expected scores `totals` [B] by the entropies, as `Engine.compute_entropy_from_marginals` does."""
    for b in range(len(totals)):
        is_imprecise = MAX_SCORE_MAGNITUDE < abs(log_z[b]) < inf
        totals[b] = nan if is_imprecise else 0 if log_z[b] < totals[b] else log_z[b] - totals[b]
