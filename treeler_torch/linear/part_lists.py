"""Explicit lists of a batch's arcs and second-order parts, built on the host for the Numba and torch engines.

A part refers to its words as nodes. The Q nodes of a batch are each sentence's root and words in turn, and then one
node that stands for an absent word.
"""

from typing import NamedTuple

import numpy as np

from treeler_torch.data.batch import NO_POSITION, Ranges
from treeler_torch.features.arc_bins import BIN_BY_COUNT, DIRECTION_WIDTH, MAX_BINNED_COUNT
from treeler_torch.linear.engine import INNER_GRANDCHILD, OUTER_GRANDCHILD, SIBLING, ArcParts
from treeler_torch.numba_support.jit import inline, kernel

HEAD, MOD, THIRD, DIRECTION_OFFSET, BIN_OFFSET = range(5)

_ALL_HEADS = np.empty((0, 0), np.int16)


class Nodes(NamedTuple):
    """For each of Q nodes, the first word and the length of its sentence, and its position there."""

    starts: np.ndarray
    lengths: np.ndarray
    positions: np.ndarray


class PartList(NamedTuple):
    parts: np.ndarray  # uint32 [A, 5]: three nodes, and the offsets of a feature's two weights from its slot
    flat_indices: np.ndarray  # [A]: each part's index in the flattened scores


def list_nodes(batch: Ranges) -> Nodes:
    """Return the nodes of a batch."""
    rows, positions = np.nonzero(np.arange(batch.padded_length + 1) <= batch.lengths[:, None])
    rows = np.append(rows, 0)
    return Nodes(batch.starts[rows], batch.lengths[rows], np.append(positions, NO_POSITION))


def list_arcs(arcs: ArcParts) -> PartList:
    """List the arcs in runs: those into one word from one side, by increasing length. `THIRD` is the root."""
    candidates = _ALL_HEADS if arcs.candidates is None else arcs.candidates
    return PartList(*_list_arcs(arcs.batch.starts, arcs.batch.lengths, candidates, *arcs.shape[1:]))


def list_second_order_parts(arcs: ArcParts, part_type: int) -> PartList:
    """List the parts of a type, such as `SIBLING`, in which both arcs are candidates."""
    assert arcs.candidates is not None
    batch = arcs.batch
    return PartList(*_list_second_order_parts(part_type, batch.starts, batch.lengths, arcs.candidates, arcs.shape[2]))


@inline
def _set_part(parts: np.ndarray, part: int, head: int, mod: int, third: int, direction: int, count: int) -> None:
    parts[part, HEAD], parts[part, MOD], parts[part, THIRD] = head, mod, third
    parts[part, DIRECTION_OFFSET] = DIRECTION_WIDTH * direction
    parts[part, BIN_OFFSET] = DIRECTION_WIDTH * direction + BIN_BY_COUNT[min(count, MAX_BINNED_COUNT)]


@kernel
def _list_arcs(
    starts: np.ndarray, lengths: np.ndarray, candidates: np.ndarray, slot_count: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    capacity = 0
    for length in lengths:
        capacity += length * min(length, slot_count)
    arcs, flat_indices = np.empty((capacity, 5), np.uint32), np.empty(capacity, np.int64)
    slot_by_head = np.arange(size)
    arc = root = 0
    for row, length in enumerate(lengths):
        for mod in range(1, length + 1):
            if len(candidates):
                slot_by_head[: length + 1] = -1
                for slot in range(slot_count):
                    if candidates[starts[row] + mod - 1, slot] >= 0:
                        slot_by_head[candidates[starts[row] + mod - 1, slot]] = slot
            for step, end in ((-1, -1), (1, length + 1)):
                for head in range(mod + step, end, step):
                    if slot_by_head[head] >= 0:
                        _set_part(arcs, arc, root + head, root + mod, root, head < mod, abs(head - mod))
                        flat_indices[arc] = (row * slot_count + slot_by_head[head]) * size + mod
                        arc += 1
        root += length + 1
    return arcs[:arc], flat_indices[:arc]


@kernel
def _list_second_order_parts(
    part_type: int, starts: np.ndarray, lengths: np.ndarray, candidates: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    slot_count = candidates.shape[1]
    # Each word's candidate children, in order. The word itself is among them, and stands for "no child".
    children, child_counts = np.empty((len(lengths), size, size), np.int16), np.zeros((len(lengths), size), np.int64)
    capacity = absent_node = 0
    for row, length in enumerate(lengths):
        for mod in range(length + 1):
            for slot in range(0 if mod else slot_count, slot_count + 1):
                head = candidates[starts[row] + mod - 1, slot] if slot < slot_count else mod
                if head >= 0:
                    children[row, head, child_counts[row, head]] = mod
                    child_counts[row, head] += 1
        for word in range(length + 1):
            capacity += child_counts[row, word] * (child_counts[row, word] if part_type == SIBLING else slot_count)
        absent_node += length + 1

    parts, flat_indices = np.empty((capacity, 5), np.uint32), np.empty(capacity, np.int64)
    part = root = 0
    for row, length in enumerate(lengths):
        for mod in range(1, length + 1):
            for slot in range(slot_count):
                head = int(np.int64(candidates[starts[row] + mod - 1, slot]))
                if head < 0:
                    continue
                parent, start, stop = _get_third_word_range(part_type, head, mod, length)
                direction = (head < mod) + 2 * (part_type == OUTER_GRANDCHILD)
                for child in range(child_counts[row, parent]):
                    third = int(np.int64(children[row, parent, child]))
                    if start <= third < stop:
                        node, far_end = (absent_node, head) if third == parent else (root + third, third)
                        _set_part(parts, part, root + head, root + mod, node, direction, abs(mod - far_end))
                        flat_indices[part] = ((row * slot_count + slot) * size + mod) * size + third
                        part += 1
        root += length + 1
    return parts[:part], flat_indices[:part]


@inline
def _get_third_word_range(part_type: int, head: int, mod: int, length: int) -> tuple[int, int, int]:
    """Return the parent of the third word, and the start and stop of its positions, which include the parent's."""
    if part_type == OUTER_GRANDCHILD:
        return (mod, mod, length + 1) if head < mod else (mod, 1, mod + 1)
    if part_type == INNER_GRANDCHILD:
        return (mod, head + 1, mod + 1) if head < mod else (mod, mod, head)
    return (head, head, mod) if head < mod else (head, mod + 1, head + 1)
