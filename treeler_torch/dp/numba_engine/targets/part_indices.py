"""Kernels that check a batch of structures, and list their parts in the order of the recurrence's score tensors."""

import numpy as np

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.numba_support.jit import inline, kernel
from treeler_torch.numba_support.simd import Array

PartIndices = tuple[Array, Array]
"""Indices [B, tensor, P] into each sentence's flattened scores, and their counts [B, tensor].

The first count of an invalid structure is -1.
"""

MAX_TENSOR_COUNT = 5
_EMISSION, _BIGRAM, _START, _END, _TRIGRAM = range(5)
_WIDTH = 4  # of summed segments, whose other tensors are a chain's
_ARC, _SIBLING, _INNER_GRANDCHILD, _OUTER_GRANDCHILD = range(4)


@inline
def _append_part(parts: PartIndices, b: int, tensor: int, index: int) -> None:
    indices, counts = parts
    indices[b, tensor, counts[b, tensor]] = index
    counts[b, tensor] += 1


@kernel
def list_tag_parts(
    y: Array, mask: Array, tag_count: int, bigrams_per_position: bool, trigrams_per_position: bool
) -> PartIndices:
    """List the parts of the tags `y` [B, N] at the positions that `mask` [B, N] keeps."""
    batch_size, size = mask.shape
    parts = np.empty((batch_size, 5, size), np.int64), np.zeros((batch_size, 5), np.int64)
    for b in range(batch_size):
        second_previous = previous = -1
        for position in range(size):
            if not mask[b, position]:
                continue
            tag = y[b, position]
            if not 0 <= tag < tag_count:
                parts[1][b, 0] = -1
                break
            _append_part(parts, b, _EMISSION, position * tag_count + tag)
            if previous < 0:
                _append_part(parts, b, _START, tag)
            else:
                table = bigrams_per_position * (position - 1)
                _append_part(parts, b, _BIGRAM, (table * tag_count + previous) * tag_count + tag)
            if second_previous >= 0:
                row = trigrams_per_position * (position - 2) * tag_count + second_previous
                _append_part(parts, b, _TRIGRAM, (row * tag_count + previous) * tag_count + tag)
            second_previous, previous = previous, tag
        if previous >= 0:
            _append_part(parts, b, _END, previous)
    return parts


@kernel
def list_segment_parts(y: Array, mask: Array, label_count: int, max_width: int) -> PartIndices:
    """List the parts of summed segments. A tag of `y` [B, N] continues a segment that has its label and is not full."""
    batch_size, size = mask.shape
    parts = np.empty((batch_size, 5, size), np.int64), np.zeros((batch_size, 5), np.int64)
    for b in range(batch_size):
        label, width = -1, 0
        for position in range(size):
            if not mask[b, position]:
                continue
            tag = y[b, position]
            if not 0 <= tag < 2 * label_count:
                parts[1][b, 0] = -1
                break
            if tag != label or width == max_width:
                if width:
                    _append_part(parts, b, _WIDTH, (width - 1) * label_count + label)
                    _append_part(parts, b, _BIGRAM, label * label_count + tag % label_count)
                else:
                    _append_part(parts, b, _START, tag % label_count)
                label, width = tag % label_count, 0
            _append_part(parts, b, _EMISSION, (2 * position + (width > 0)) * label_count + label)
            width += 1
        if width:
            _append_part(parts, b, _WIDTH, (width - 1) * label_count + label)
            _append_part(parts, b, _END, label)
    return parts


@kernel
def list_arc_parts(
    y: Array, lengths: Array, candidates: Array, label_count: int, single_root: bool, is_projective: bool
) -> PartIndices:
    """List the parts of the trees `y`: [B, N, 2] of head and label, or [B, N, 1].

    `candidates` is [B, K, N+1], or empty to allow all heads.
    """
    size = y.shape[1] + 1
    parts = np.empty((len(y), 4, size), np.int64), np.zeros((len(y), 4), np.int64)
    workspace = np.empty((6, size), np.int64)
    heads, pending_child_counts, order, stack = workspace[0], workspace[1], workspace[2], workspace[3]
    outermost_child = workspace[4:]  # [side, word]
    for b in range(len(y)):
        length, is_valid = lengths[b], True
        for word in range(length + 1):
            heads[word] = y[b, word - 1, 0] if word else -1
            pending_child_counts[word], outermost_child[0, word], outermost_child[1, word] = 0, word, word
        for word in range(1, length + 1):
            is_valid &= 0 <= heads[word] <= length
            pending_child_counts[heads[word] if is_valid else 0] += 1
        is_valid &= not (single_root and pending_child_counts[0] > 1)
        if is_valid and is_projective:
            is_valid = _sort_projectively(length, heads, pending_child_counts, order, stack) == length
        elif is_valid:
            is_valid = _sort_bottom_up(length, heads, pending_child_counts, order) == length

        for index in range(length if is_valid else 0):
            word = order[index]
            head, label = heads[word], y[b, word - 1, 1] if y.shape[2] > 1 else 0
            row, side = _find_candidate(candidates, b, head, word), int(word > head)
            is_valid &= row >= 0 and 0 <= label < label_count
            arc = row * size + word
            _append_part(parts, b, _ARC, arc * label_count + label)
            _append_part(parts, b, _SIBLING, arc * size + outermost_child[side, head])
            _append_part(parts, b, _INNER_GRANDCHILD, arc * size + outermost_child[1 - side, word])
            _append_part(parts, b, _OUTER_GRANDCHILD, arc * size + outermost_child[side, word])
            outermost_child[side, head] = word
        if not is_valid:
            parts[1][b, 0] = -1
    return parts


@inline
def _sort_bottom_up(length: int, heads: Array, pending_child_counts: Array, order: Array) -> int:
    """Fill `order` with each word after its children. Return the count, which omits the words of any cycle."""
    count = 0
    for start in range(1, length + 1):
        word = start
        while word and not pending_child_counts[word]:
            order[count], pending_child_counts[word], count = word, -1, count + 1
            word = heads[word]
            pending_child_counts[word] -= 1
    return count


@inline
def _sort_projectively(length: int, heads: Array, pending_child_counts: Array, order: Array, stack: Array) -> int:
    """Sort bottom-up, with each word also after all those between it and its head. That omits crossing arcs too."""
    count = depth = 0
    for position in range(length + 1):
        stack[depth], depth = position, depth + 1
        while depth > 1:
            left, right = stack[depth - 2], stack[depth - 1]
            head, word = (left, right) if heads[right] == left else (right, left)
            if heads[word] != head or pending_child_counts[word]:
                break
            order[count], count = word, count + 1
            stack[depth - 2], depth = head, depth - 1
            pending_child_counts[head] -= 1
    return count


@inline
def _find_candidate(candidates: Array, b: int, head: int, word: int) -> int:
    """Return the index of an arc along axis 1 of the scores, or -1 if it was pruned."""
    if not len(candidates):
        return head
    for index in range(candidates.shape[1]):
        if candidates[b, index, word] == head:
            return index
    return -1


@kernel
def list_span_parts(y: Array, lengths: Array, label_count: int) -> PartIndices:
    """List the parts of the charts `y` [B, N+1, N+1]. At most 2n - 1 spans do not cross, and so many form a tree."""
    size = y.shape[1]
    parts = np.empty((len(y), 1, 2 * size), np.int64), np.zeros((len(y), 1), np.int64)
    open_ends = np.empty(2 * size, np.int64)
    for b in range(len(y)):
        depth, is_valid = 0, True
        for start in range(lengths[b]):
            while depth and open_ends[depth - 1] == start:
                depth -= 1
            for end in range(lengths[b], start, -1):
                label = y[b, start, end]
                if label == IGNORE_INDEX:
                    continue
                is_valid &= 0 <= label < label_count and not (depth and end > open_ends[depth - 1])
                if is_valid:
                    _append_part(parts, b, 0, (start * size + end) * label_count + label)
                    open_ends[depth], depth = end, depth + 1
        if not is_valid or parts[1][b, 0] < 2 * lengths[b] - 1:
            parts[1][b, 0] = -1
    return parts
