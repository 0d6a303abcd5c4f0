"""Given structures, such as gold ones, on the CPU: their validity, their score, and their part of a gradient."""

from math import inf
from typing import cast

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp.numba_engine.arrays import NUMPY_DTYPES, as_array
from treeler_torch.dp.numba_engine.targets import part_indices
from treeler_torch.dp.numba_engine.targets.part_indices import MAX_TENSOR_COUNT, PartIndices
from treeler_torch.dp.problem import MAX_SCORE_MAGNITUDE, Problem, Scores, require_tensor
from treeler_torch.dp.recurrences import ArcLists, Arcs, Brackets, Independent, Markov, MatrixTree, SummedSegments
from treeler_torch.dp.recurrences.labelled import get_unlabelled
from treeler_torch.numba_support.jit import inline, kernel
from treeler_torch.numba_support.simd import Array

RECURRENCES = (Independent, Markov, SummedSegments, Arcs, ArcLists, MatrixTree, Brackets)

_NO_CANDIDATES = np.empty((0, 0, 0), np.int64)
_NO_PARTS = np.empty((0, 0, 0), np.int64), np.empty((0, 0), np.int64)
_NO_NORMALIZERS = np.empty(0)


def find_part_indices(problem: Problem, y: Tensor) -> PartIndices:
    """List the parts of the int64 structures `y`, which are shaped as users give them."""
    recurrence, shape = get_unlabelled(problem.recurrence), problem.primary_scores.shape
    structures, layout = as_array(y), as_array(problem.layout[0])
    if type(recurrence) is Markov:
        has_table_per_position = _is_per_position(problem.scores[1], 2), _is_per_position(problem.scores[4], 3)
        return part_indices.list_tag_parts(structures, layout, shape[2], *has_table_per_position)
    if type(recurrence) is Independent:
        return part_indices.list_tag_parts(structures.reshape(layout.shape), layout, shape[2], False, False)
    if type(recurrence) is SummedSegments:
        max_width, label_count = require_tensor(problem.scores[4]).shape
        return part_indices.list_segment_parts(structures, layout, label_count, max_width)
    label_count = shape[3] if len(shape) == 4 else 1
    if type(recurrence) is Brackets:
        return part_indices.list_span_parts(structures, layout, label_count)
    recurrence = cast("Arcs | ArcLists | MatrixTree", recurrence)
    heads = structures if len(shape) == 4 else structures[:, :, None]
    candidates = as_array(problem.layout[1]) if type(recurrence) is ArcLists else _NO_CANDIDATES
    is_projective = type(recurrence) is not MatrixTree
    return part_indices.list_arc_parts(heads, layout, candidates, label_count, recurrence.single_root, is_projective)


def apply_target(
    problem: Problem, y: Tensor, normalizers: Tensor | None, gradients: Scores, predicted: Tensor | None
) -> Tensor:
    """Implement `Engine.apply_target`. Gradients that hold no marginals are zero on entry."""
    shared, batch_size = problem.recurrence.shared(problem.scores), y.shape[0]
    empty = np.empty(0, NUMPY_DTYPES[problem.primary_scores.dtype])
    scores, gradient_arrays, strides = [empty] * MAX_TENSOR_COUNT, [empty] * MAX_TENSOR_COUNT, [0] * MAX_TENSOR_COUNT
    for index, tensor in enumerate(problem.scores):
        if tensor is not None:
            scores[index] = as_array(tensor, size := tensor.numel())
            strides[index] = 0 if shared[index] else size // max(batch_size, 1)
    for index, gradient in enumerate(gradients):
        if gradient is not None:
            gradient_arrays[index] = as_array(gradient, gradient.numel())
    values = np.empty(batch_size, np.float64 if normalizers is None else empty.dtype)
    _apply_target(
        find_part_indices(problem, y),
        _NO_PARTS if predicted is None else find_part_indices(problem, predicted),
        tuple(scores),
        tuple(strides),
        tuple(gradient_arrays),
        _NO_NORMALIZERS if normalizers is None else as_array(normalizers),
        values,
    )
    return torch.from_numpy(values)


def _is_per_position(table: Tensor | None, order: int) -> bool:
    """Return whether a chain has a table of n-grams for each position."""
    return table is not None and table.dim() > order and table.shape[1] > 1


@kernel
def _apply_target(
    gold: PartIndices,
    predicted: PartIndices,
    scores: tuple[Array, ...],
    strides: tuple[int, ...],
    gradients: tuple[Array, ...],
    normalizers: Array,
    values: Array,
) -> None:
    """Fill `values` [B] with losses, or with scores if `normalizers` is empty. Absent tensors are empty."""
    indices, counts = gold
    for b in range(len(values)):
        score = 0.0 if counts[b, 0] >= 0 else -inf
        for tensor in range(counts.shape[1] if counts[b, 0] >= 0 else 0):
            for part in range(counts[b, tensor] if len(scores[tensor]) else 0):
                score += scores[tensor][b * strides[tensor] + indices[b, tensor, part]]
        if not len(normalizers):
            values[b] = score
            _add_counts(gold, b, gradients, 1)
        elif score == -inf or MAX_SCORE_MAGNITUDE < abs(normalizers[b]) < inf:
            values[b] = inf
            for gradient in gradients:
                size = len(gradient) // len(values)
                gradient[b * size : (b + 1) * size] = 0
        else:
            values[b] = 0 if normalizers[b] < score else normalizers[b] - score
            _add_counts(gold, b, gradients, -1)
            if len(predicted[1]):
                _add_counts(predicted, b, gradients, 1)


@inline
def _add_counts(parts: PartIndices, b: int, gradients: tuple[Array, ...], amount: int) -> None:
    """Add `amount` to the gradient of each part of sentence `b`, if its structure is valid."""
    indices, counts = parts
    for tensor in range(counts.shape[1] if counts[b, 0] >= 0 else 0):
        gradient = gradients[tensor]
        offset = b * (len(gradient) // len(counts))
        for part in range(counts[b, tensor] if len(gradient) else 0):
            gradient[offset + indices[b, tensor, part]] += amount


@kernel
def add_costs(indices: Array, counts: Array, scores: Array, cost: float, augmented: Array) -> None:
    """Fill `augmented` with the flat `scores`, plus `cost` in all but the cells of the listed gold parts."""
    for cell in range(len(scores)):
        augmented[cell] = scores[cell] + cost
    for b in range(len(counts)):
        for part in range(counts[b, 0]):
            cell = b * (len(scores) // len(counts)) + indices[b, 0, part]
            augmented[cell] = scores[cell]


@kernel
def add_label_costs(indices: Array, counts: Array, rows: Array, cost: float, labels: Array, maxima: Array) -> None:
    """Update the best `labels` [cells] of `rows` [cells, L], and their scores `maxima`, as if after `add_costs`."""
    for cell in range(len(maxima)):
        maxima[cell] += cost
    for b in range(len(counts)):
        for part in range(counts[b, 0]):
            cell, gold_label = divmod(b * (rows.size // len(counts)) + indices[b, 0, part], rows.shape[1])
            maxima[cell] = maxima[cell] if np.isnan(maxima[cell]) else -inf
            for label in range(rows.shape[1]):
                score = rows[cell, label] + cost * (label != gold_label)
                if score > maxima[cell]:
                    labels[cell], maxima[cell] = label, score
