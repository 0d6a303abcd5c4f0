"""Scores of arcs and second-order parts, and their gradient.

The kernels take one template at a time over many parts, so that its weights stay in the cache.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.features.arc_bins import BIN_BY_COUNT, MAX_BINNED_COUNT
from treeler_torch.linear.engine import ArcParts, Scores
from treeler_torch.linear.numba_engine.updates import Buffer, SparseGradient
from treeler_torch.linear.part_lists import (
    BIN_OFFSET,
    DIRECTION_OFFSET,
    HEAD,
    MOD,
    THIRD,
    Nodes,
    PartList,
    list_arcs,
    list_nodes,
    list_second_order_parts,
)
from treeler_torch.numba_support.jit import ParallelKernel, inline, kernel

_CHUNK_SIZE = 8192  # parts or features


class _BetweenInputs(NamedTuple):
    """The templates with the role `between`, and arcs in the order of `list_arcs`."""

    partial_keys: np.ndarray  # [F, 3, Q]
    shift: int
    arcs: np.ndarray  # [A, 5]
    positions: np.ndarray  # [Q]
    lengths: np.ndarray  # [Q]: of each node's sentence


def score_arcs(weights: Tensor, arcs: ArcParts) -> Scores:
    nodes, templates, part_list = list_nodes(arcs.batch), arcs.get_template_indices(), list_arcs(arcs)
    partial_keys, between_start = (
        _compute_partial_keys(arcs, nodes, templates),
        templates.searchsorted(arcs.between_start),
    )
    end_keys, shift = partial_keys[:between_start], arcs.layout.shift
    between = _BetweenInputs(partial_keys[between_start:], shift, part_list.parts, nodes.positions, nodes.lengths)

    totals = _sum_weights(weights, end_keys, shift, part_list.parts)
    operation_count = 4 * len(totals) * len(between.partial_keys)
    _add_between_weights(weights.numpy(), totals, *between, task_count=len(totals), operation_count=operation_count)

    def list_gradients(parts: np.ndarray, values: np.ndarray) -> list[SparseGradient]:
        return [
            _list_gradient(end_keys, shift, parts, values),
            _list_between_gradient(between._replace(arcs=parts), values),
        ]

    return _scatter_scores(part_list, totals, arcs.shape, arcs.scale, list_gradients)


def score_second_order(weights: Tensor, arcs: ArcParts, part_types: tuple[int, ...]) -> list[Scores]:
    partial_keys = _compute_partial_keys(arcs, list_nodes(arcs.batch), arcs.get_template_indices())
    shift, shape = arcs.layout.shift, (*arcs.shape, arcs.shape[2])

    def list_gradients(parts: np.ndarray, values: np.ndarray) -> list[SparseGradient]:
        return [_list_gradient(partial_keys, shift, parts, values)]

    def score_part_type(part_type: int) -> Scores:
        part_list = list_second_order_parts(arcs, part_type)
        totals = _sum_weights(weights, partial_keys, shift, part_list.parts)
        return _scatter_scores(part_list, totals, shape, arcs.scale, list_gradients)

    return [*map(score_part_type, part_types)]


def _compute_partial_keys(arcs: ArcParts, nodes: Nodes, templates: np.ndarray) -> np.ndarray:
    """Return the partial keys `[F, 3, Q]` of the `templates` for each role and node. The head's include the salts."""
    partial_keys = np.empty((len(templates), len(arcs.layout.roles), len(nodes.positions)), np.uint32)
    for index, role in enumerate(arcs.layout.roles):
        keys = arcs.layout.templates.compute_keys(
            arcs.hashes, nodes.starts, nodes.lengths, {role: nodes.positions}, with_salts=index == HEAD
        )
        partial_keys[:, index] = keys.T[templates]
    return partial_keys


def _scatter_scores(
    part_list: PartList,
    totals: np.ndarray,
    shape: tuple[int, ...],
    scale: float,
    list_gradients: Callable[[np.ndarray, np.ndarray], list[SparseGradient]],
) -> Scores:
    """Put the parts' `totals` `[A]` into a tensor. `list_gradients` takes some of the parts, and their gradients."""

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        values = gradient.numpy().take(part_list.flat_indices)
        selected = np.flatnonzero(abs(values) > buffer.min_gradient)
        buffer.gradients += list_gradients(part_list.parts[selected], scale * values[selected])

    scores = np.zeros(shape, np.float32)
    scores.put(part_list.flat_indices, scale * totals)
    return Scores(torch.from_numpy(scores), accumulate_gradient)


def _sum_weights(weights: Tensor, partial_keys: np.ndarray, shift: int, parts: np.ndarray) -> np.ndarray:
    """Return the score `[A]` of each part under templates that have one feature for each part."""
    totals, operation_count = np.zeros(len(parts), np.float32), len(parts) * len(partial_keys)
    _add_weights(
        weights.numpy(), partial_keys, shift, parts, totals, task_count=len(parts), operation_count=operation_count
    )
    return totals


def _list_gradient(partial_keys: np.ndarray, shift: int, parts: np.ndarray, values: np.ndarray) -> SparseGradient:
    """Return the gradient of `_sum_weights`, given the gradients `values` `[A]` of its result."""
    return _list_indices(partial_keys, shift, parts).ravel(), np.tile(values.repeat(2), len(partial_keys))


@inline
def _compute_indices(keys: np.ndarray, shift: int, parts: np.ndarray, indices: np.ndarray) -> None:
    """Fill `indices` `[A, 2]` with each part's two weights under one template, whose partial `keys` are `[3, Q]`."""
    for part in range(np.uint64(len(parts))):
        key = keys[HEAD, parts[part, HEAD]] + keys[MOD, parts[part, MOD]] + keys[THIRD, parts[part, THIRD]]
        slot = np.uint32(key) >> np.uint32(shift)
        indices[part, 0], indices[part, 1] = slot + parts[part, DIRECTION_OFFSET], slot + parts[part, BIN_OFFSET]


@ParallelKernel
def _add_weights(
    worker: int,
    worker_count: int,
    weights: np.ndarray,
    partial_keys: np.ndarray,
    shift: int,
    parts: np.ndarray,
    totals: np.ndarray,
) -> None:
    stop, indices = len(parts) * (worker + 1) // worker_count, np.empty((_CHUNK_SIZE, 2), np.uint32)
    for start in range(len(parts) * worker // worker_count, stop, _CHUNK_SIZE):
        end = min(start + _CHUNK_SIZE, stop)
        chunk, chunk_totals = parts[start:end], totals[start:end]
        for template in range(len(partial_keys)):
            _compute_indices(partial_keys[template], shift, chunk, indices)
            for part in range(np.uint64(len(chunk))):  # a loop this short keeps many cache misses in flight
                chunk_totals[part] += weights[indices[part, 0]] + weights[indices[part, 1]]


@kernel
def _list_indices(partial_keys: np.ndarray, shift: int, parts: np.ndarray) -> np.ndarray:
    indices = np.empty((len(partial_keys), len(parts), 2), np.uint32)
    for template in range(len(partial_keys)):
        _compute_indices(partial_keys[template], shift, parts, indices[template])
    return indices


@ParallelKernel
def _add_between_weights(worker: int, worker_count: int, weights: np.ndarray, totals: np.ndarray, *fields: Any) -> None:
    inputs = _BetweenInputs(*fields)  # Numba cannot pass a tuple of arrays to its threads
    stop, size = len(totals) * (worker + 1) // worker_count, inputs.lengths.max() + 1
    limit = max(_CHUNK_SIZE, size**2)  # no run of arcs has more features
    prefix_counts, features = np.empty((size, size), np.int16), np.empty((2 * limit, 3), np.uint32)
    for template in range(len(inputs.partial_keys)):
        start = len(totals) * worker // worker_count
        while start < stop:
            start, count = _list_between_features(inputs, template, start, stop, limit, prefix_counts, features)
            for row in range(np.uint64(count)):
                totals[features[row, 2]] += weights[features[row, 0]] + weights[features[row, 1]]


@kernel
def _list_between_gradient(inputs: _BetweenInputs, values: np.ndarray) -> SparseGradient:
    limit, size = 0, inputs.lengths.max() + 1
    for arc in range(len(values)):
        limit += int(abs(np.int64(inputs.arcs[arc, HEAD]) - np.int64(inputs.arcs[arc, MOD])))
    prefix_counts, features = np.empty((size, size), np.int16), np.empty((limit, 3), np.uint32)
    capacity, entry = 2 * limit * len(inputs.partial_keys), 0
    indices, amounts = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    for template in range(len(inputs.partial_keys)):
        for row in range(_list_between_features(inputs, template, 0, len(values), limit, prefix_counts, features)[1]):
            indices[entry], indices[entry + 1] = features[row, 0], features[row, 1]
            amounts[entry] = amounts[entry + 1] = values[features[row, 2]]
            entry += 2
    return indices[:entry], amounts[:entry]


@inline
def _list_between_features(
    inputs: _BetweenInputs,
    template: int,
    first: int,
    stop: int,
    limit: int,
    prefix_counts: np.ndarray,
    features: np.ndarray,
) -> tuple[int, int]:
    """List one template's `features`, each as two weight indices and an arc, for the arcs from `first` on.

    It takes a run of arcs at a time, until the arc `stop` or until it has `limit` features. Returns the index of the
    next arc, and the number of features.
    """
    arcs, keys, shift = inputs.arcs, inputs.partial_keys[template], np.uint32(inputs.shift)
    root, feature_count = -1, np.uint64(0)
    while first < stop and feature_count < limit:
        mod, direction, end = np.int64(arcs[first, MOD]), arcs[first, DIRECTION_OFFSET], first + 1
        while end < stop and arcs[end, MOD] == mod and arcs[end, DIRECTION_OFFSET] == direction:
            end += 1
        if root != mod - inputs.positions[mod]:
            root = mod - inputs.positions[mod]
            _count_equal_keys(keys[THIRD, root : root + inputs.lengths[mod] + 1], prefix_counts)

        # The first occurrence of a key, going outward from the modifier, is a feature of all longer arcs.
        step, origin = (-1, root) if direction else (1, root + 1)
        for word in range(mod + step, np.int64(arcs[end - 1, HEAD]), step):
            first += arcs[np.uint64(first), HEAD] == word
            counts = prefix_counts[np.uint64(word - root)]
            initial_count = counts[np.uint64(mod + step - origin)]
            if counts[np.uint64(word - origin)] == initial_count:
                key = keys[MOD, np.uint64(mod)] + keys[THIRD, np.uint64(word)]
                for arc in range(np.uint64(first), np.uint64(end)):
                    head = arcs[arc, HEAD]
                    index = (np.uint32(key + keys[HEAD, head]) >> shift) + direction
                    count = min(abs(counts[np.uint64(head - origin)] - initial_count), MAX_BINNED_COUNT)
                    features[feature_count, 0], features[feature_count, 2] = index, arc
                    features[feature_count, 1] = index + np.uint32(BIN_BY_COUNT[np.uint64(count)])
                    feature_count += np.uint64(1)
        first = end
    return first, int(np.int64(feature_count))


@inline
def _count_equal_keys(keys: np.ndarray, prefix_counts: np.ndarray) -> None:
    """Set `prefix_counts[p, q]` to the number of positions up to q that have the key of position p."""
    for position in range(np.uint64(len(keys))):
        count = 0
        for other in range(np.uint64(len(keys))):
            count += keys[other] == keys[position]
            prefix_counts[position, other] = count
