"""Scores of arcs and second-order parts, and their gradient."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.features.arc_bins import BIN_BY_COUNT, MAX_BINNED_COUNT
from treeler_torch.linear.engine import ArcParts, Scores
from treeler_torch.linear.part_lists import (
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
from treeler_torch.linear.torch_engine.chunks import expand_segments, plan_chunks, sum_segments, upload_together
from treeler_torch.linear.torch_engine.keys import compute_partial_keys, convert_to_slots
from treeler_torch.linear.torch_engine.updates import Buffer


class _Features(NamedTuple):
    """M items with a feature for each of F templates. An item is a part, or a word that an arc spans."""

    indices: Tensor  # [M, F, 2]
    offsets: Tensor  # [A + 1]: where each part's indices start in the flattened `indices`
    parts: Tensor | None = None  # [M]: each item's part, unless the items are the parts
    mask: Tensor | None = None  # float [M, F, 2]: 1 where the feature is present, unless all are


def score_arcs(weights: Tensor, arcs: ArcParts) -> Scores:
    nodes, templates = list_nodes(arcs.batch), arcs.get_template_indices()
    keys, between_start = (
        compute_partial_keys(arcs, nodes, templates, weights.device),
        templates.searchsorted(arcs.between_start),
    )
    return _score_parts(weights, arcs, nodes, keys, int(between_start), list_arcs(arcs), arcs.shape)


def score_second_order(weights: Tensor, arcs: ArcParts, part_types: tuple[int, ...]) -> list[Scores]:
    nodes, shape = list_nodes(arcs.batch), (*arcs.shape, arcs.shape[2])
    keys = compute_partial_keys(arcs, nodes, arcs.get_template_indices(), weights.device)
    return [
        _score_parts(weights, arcs, nodes, keys, keys.shape[2], list_second_order_parts(arcs, part_type), shape)
        for part_type in part_types
    ]


def _score_parts(
    weights: Tensor,
    arcs: ArcParts,
    nodes: Nodes,
    keys: Tensor,
    between_start: int,
    part_list: PartList,
    shape: tuple[int, ...],
) -> Scores:
    """Score parts from partial `keys` `[Q, 3, F]`, of which those from `between_start` on have the role `between`."""
    parts, between_count = part_list.parts.astype(np.int64), keys.shape[2] - between_start
    word_counts = abs(parts[:, HEAD] - parts[:, MOD]) - 1 if between_count else np.zeros(len(parts), np.int64)
    role_count = THIRD if between_count else THIRD + 1  # the roles that each part fixes
    between = _BetweenTemplates(keys[:, THIRD, between_start:], nodes, arcs.layout.shift) if between_count else None

    def build_chunk(chunk: slice) -> tuple[Tensor, list[_Features]]:
        item_offsets = np.cumulative_sum(word_counts[chunk], include_initial=True)
        flat_indices, key_rows, weight_offsets, offsets, *between_tensors = upload_together(
            weights.device,
            part_list.flat_indices[chunk],
            parts[chunk, :role_count] * keys.shape[1] + np.arange(role_count),
            parts[chunk, None, DIRECTION_OFFSET:],
            np.arange(len(item_offsets)) * 2 * between_start,
            *(between.get_host_arrays(parts[chunk], item_offsets) if between else ()),
        )
        part_keys = keys.flatten(0, 1)[key_rows].sum(1, dtype=torch.int32)
        slots = convert_to_slots(part_keys[:, :between_start], arcs.layout.shift)
        features = [_Features(slots[..., None] + weight_offsets, offsets)]
        if between:
            features.append(
                between.list_features(part_keys[:, between_start:], int(item_offsets[-1]), *between_tensors)
            )
        return flat_indices, features

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        for flat_indices, features in iter_chunks():
            amounts = buffer.convert_to_fixed_point(gradient.view(-1)[flat_indices], arcs.scale)[:, None, None]
            for indices, _, item_parts, mask in features:
                buffer.add(indices, amounts if mask is None else amounts[item_parts] * mask)

    iter_chunks = plan_chunks(3 * keys.shape[2] + 2 * between_count * word_counts, build_chunk)
    scores = weights.new_zeros(shape)
    for flat_indices, features in iter_chunks():
        for indices, offsets, _, mask in features:
            totals = sum_segments(weights[:, None], indices.view(-1), offsets, None if mask is None else mask.view(-1))
            scores.view(-1).index_add_(0, flat_indices, totals.view(-1), alpha=arcs.scale)
    return Scores(scores, accumulate_gradient)


class _BetweenTemplates:
    """Lists the features of the words that arcs span, from the partial `keys` `[Q, F]` of the role `between`."""

    def __init__(self, keys: Tensor, nodes: Nodes, shift: int) -> None:
        self._keys, self._positions, self._shift = keys, nodes.positions.clip(min=0), shift
        roots, positions = np.arange(len(keys)) - self._positions, np.arange(nodes.lengths.max() + 1)
        counts = np.arange(len(positions) + 1)
        sentence_nodes, node_indices, previous_positions, self._bin_offsets = upload_together(
            keys.device,
            (roots[:, None] + positions).clip(max=len(keys) - 1),
            np.arange(len(keys)),
            (self._positions - 1).clip(min=0),
            np.column_stack([0 * counts, BIN_BY_COUNT[counts.clip(max=MAX_BINNED_COUNT)]]),
        )
        # [Q, N+1, F]: the number of positions up to p that have the key of node q.
        self._prefix_counts = (keys[sentence_nodes] == keys[:, None]).cumsum(1, dtype=torch.int32)
        self._earlier_counts = self._prefix_counts[node_indices, previous_positions]

    def get_host_arrays(self, arcs: np.ndarray, item_offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the last three arguments of `list_features`, for `arcs` whose items start at `item_offsets`."""
        left, right = arcs[:, :THIRD].min(1), arcs[:, :THIRD].max(1)
        fields = (
            left + 1 - item_offsets[:-1],
            arcs[:, DIRECTION_OFFSET],
            self._positions[left],
            self._positions[right] - 1,
        )
        return item_offsets, item_offsets * 2 * self._keys.shape[1], np.column_stack(fields)

    def list_features(
        self, arc_keys: Tensor, item_count: int, item_offsets: Tensor, offsets: Tensor, arc_fields: Tensor
    ) -> _Features:
        """Return an item for each word that an arc spans. It has a feature if it is the first there with its key."""
        items, arcs = expand_segments(item_offsets, item_count)
        fields = arc_fields[arcs]
        words = items + fields[:, 0]
        initial_counts, final_counts = self._prefix_counts[words[:, None], fields[:, 2:]].unbind(1)
        slots = convert_to_slots(arc_keys[arcs].add_(self._keys[words]), self._shift).add_(fields[:, 1:2])
        indices = self._bin_offsets[final_counts - initial_counts].add_(slots[..., None])
        mask = indices.new_empty(indices.shape, dtype=torch.float32)
        torch.eq(initial_counts[..., None].expand_as(mask), self._earlier_counts[words, :, None], out=mask)
        return _Features(indices, offsets, arcs, mask)
