"""Scores of sparse rows, and their gradient.

The kernels add the scores of row `row_indices[p]` to `scores[flat_indices[p]]`. With the features in the innermost
loop, many of their cache misses are in flight at once.
"""

import numpy as np
import torch
from torch import Tensor

from treeler_torch.linear.engine import InitialScores, RowFeatures, Scores
from treeler_torch.linear.numba_engine.updates import Buffer, SparseGradient
from treeler_torch.numba_support.jit import ParallelKernel, inline, kernel
from treeler_torch.numba_support.simd import LANES, load_masked, prefetch_line, store_masked

_MAX_TILED_WIDTH = 512  # more weights of one feature are faster to read in one pass
_WEIGHTS_PER_CACHE_LINE = 16


def score_rows(weights: Tensor, features: RowFeatures, initial: Tensor | InitialScores | None) -> Scores:
    rows, ranges, stride, width, label_tensor = features
    out = initial.gather() if isinstance(initial, InitialScores) else initial
    if out is None:
        out = torch.from_numpy(np.zeros((len(ranges), ranges.padded_length, width), np.float32))
    arguments = stride, *rows, ranges.word_indices, ranges.flat_indices
    scores, row_count = out.numpy(force=True).reshape(-1, width), len(ranges.word_indices)
    operation_count = row_count * width * len(rows.features) // len(rows.offsets)
    if label_tensor is not None:
        labels = label_tensor.numpy()
        _score_labels(
            weights.numpy(), *arguments, labels, scores, task_count=row_count, operation_count=operation_count
        )
    else:
        labels = np.arange(width)[None]
        score, operation_count = (
            (_score_valued_rows, operation_count // LANES)
            if len(rows.values)
            else (_score_binary_rows, operation_count)
        )
        score(weights.numpy(), *arguments, scores, task_count=row_count, operation_count=operation_count)

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        gradients = gradient.numpy().reshape(-1, width)
        buffer.gradients.append(_list_gradient(*arguments, labels, gradients, buffer.min_gradient))

    return Scores(out, accumulate_gradient)


@inline
def _prefetch_next_row(
    weights: np.ndarray,
    stride: int,
    offsets: np.ndarray,
    features: np.ndarray,
    row_indices: np.ndarray,
    part: int,
    width: int,
) -> None:
    """Start to load the weights of the part after `part`."""
    row = row_indices[min(part + 1, len(row_indices) - 1)]
    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        slot = features[entry] * stride
        for label in range(0, width - 1, _WEIGHTS_PER_CACHE_LINE):
            prefetch_line(weights, slot + label)
        prefetch_line(weights, slot + width - 1)


@ParallelKernel
def _score_binary_rows(
    worker: int,
    worker_count: int,
    weights: np.ndarray,
    stride: int,
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    row_indices: np.ndarray,
    flat_indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score all labels of rows whose values are all 1."""
    width = scores.shape[1]
    for part in range(len(row_indices) * worker // worker_count, len(row_indices) * (worker + 1) // worker_count):
        start, end = np.uint64(offsets[row_indices[part]]), np.uint64(offsets[row_indices[part] + 1])
        _prefetch_next_row(weights, stride, offsets, features, row_indices, part, width)
        for label in range(0, width, LANES):
            total = load_masked(scores, (flat_indices[part], label), width - label, np.float32(0))
            for entry in range(start, end):
                total += load_masked(weights, (features[entry] * stride + label,), width - label, np.float32(0))
            store_masked(scores, (flat_indices[part], label), width - label, total)


@ParallelKernel
def _score_valued_rows(
    worker: int,
    worker_count: int,
    weights: np.ndarray,
    stride: int,
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    row_indices: np.ndarray,
    flat_indices: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score all labels."""
    width = scores.shape[1]
    for part in range(len(row_indices) * worker // worker_count, len(row_indices) * (worker + 1) // worker_count):
        start, end = np.uint64(offsets[row_indices[part]]), np.uint64(offsets[row_indices[part] + 1])
        row = flat_indices[part]
        if width > _MAX_TILED_WIDTH:
            for entry in range(start, end):
                slot, value, totals = np.uint64(features[entry] * stride), values[entry], scores[row]
                for offset in range(np.uint64(width)):
                    totals[offset] += value * weights[slot + offset]
            continue
        _prefetch_next_row(weights, stride, offsets, features, row_indices, part, width)
        for label in range(0, width, 2 * LANES):
            low = load_masked(scores, (row, label), width - label, np.float32(0))
            high = load_masked(scores, (row, label + LANES), width - label - LANES, np.float32(0))
            for entry in range(start, end):
                index, value = features[entry] * stride + label, values[entry]
                low += load_masked(weights, (index,), width - label, np.float32(0)) * value
                high += load_masked(weights, (index + LANES,), width - label - LANES, np.float32(0)) * value
            store_masked(scores, (row, label), width - label, low)
            store_masked(scores, (row, label + LANES), width - label - LANES, high)


@ParallelKernel
def _score_labels(
    worker: int,
    worker_count: int,
    weights: np.ndarray,
    stride: int,
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    row_indices: np.ndarray,
    flat_indices: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score the `labels`, which have the shape of `scores`."""
    for part in range(len(row_indices) * worker // worker_count, len(row_indices) * (worker + 1) // worker_count):
        row = flat_indices[part]
        for entry in range(offsets[row_indices[part]], offsets[row_indices[part] + 1]):
            slot, value = features[entry] * stride, values[entry] if len(values) else np.float32(1)
            for column in range(labels.shape[1]):
                scores[row, column] += value * weights[np.uint64(slot + labels[row, column])]


@kernel
def _list_gradient(
    stride: int,
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    row_indices: np.ndarray,
    flat_indices: np.ndarray,
    labels: np.ndarray,
    gradient: np.ndarray,
    min_gradient: float,
) -> SparseGradient:
    """Return the gradient of the weights. `labels` has the shape of the scores' `gradient`, or one row for all."""
    size, label_counts = 0, np.zeros(len(row_indices), np.int64)
    for part, row in enumerate(row_indices):
        count = 0
        for value in gradient[flat_indices[part]]:
            count += abs(value) > min_gradient
        label_counts[part] = count
        size += count * (offsets[row + 1] - offsets[row])
    indices, amounts, size = np.empty(size, np.uint32), np.empty(size, np.float32), 0
    for part, row in enumerate(row_indices):
        for column in range(gradient.shape[1] if label_counts[part] else 0):
            value = gradient[flat_indices[part], column]
            if abs(value) > min_gradient:
                label, count = labels[flat_indices[part] % len(labels), column], offsets[row + 1] - offsets[row]
                source, target = np.uint64(offsets[row]), np.uint64(size)
                for entry in range(np.uint64(count)):
                    indices[target + entry] = features[source + entry] * stride + label
                    amounts[target + entry] = values[source + entry] * value if len(values) else value
                size += count
    return indices, amounts
