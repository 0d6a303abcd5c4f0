"""Partial keys, and the functions that turn keys and counts into weight indices. Keys are int32, and wrap around."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.data.batch import NO_POSITION
from treeler_torch.devices import upload_constant
from treeler_torch.features.arc_bins import BIN_STARTS
from treeler_torch.features.templates import OUTSIDE_HASH, ROOT_HASH
from treeler_torch.linear.batches import upload_ranges
from treeler_torch.linear.engine import FactoredParts
from treeler_torch.triton_support.launch import Kernel

_BIN_STARTS, _BIN_COUNT = tl.constexpr(BIN_STARTS), tl.constexpr(len(BIN_STARTS))
_NO_POSITION = tl.constexpr(NO_POSITION)
_ROOT_HASH, _OUTSIDE_HASH = (tl.constexpr((value + 2**31) % 2**32 - 2**31) for value in (ROOT_HASH, OUTSIDE_HASH))
_COLUMN_BLOCK, _COUNTED_BLOCK, _POSITION_BLOCK = tl.constexpr(256), tl.constexpr(16), tl.constexpr(32)


def compute_partial_keys(parts: FactoredParts, device: torch.device, prefix_counts: Tensor | None = None) -> Tensor:
    """Return the partial keys `[B, N+2, R, F]` by position and role. Those of role 0 include the salts.

    Position N+1 stands for an absent word. The other positions past a sentence's end are not initialized.

    Args:
        prefix_counts: `[B, N+1, N+1, C]`, to be filled for the last C columns of the keys' last role: at `[b, p, q]`,
            the number of positions up to q that have the key of position p.
    """
    batch, atoms = parts.batch, parts.layout.atoms
    tensors, (_, atom_count, role_count, template_count) = upload_ranges(batch, device), atoms.shape
    shape = len(batch), batch.padded_length + 2, role_count, template_count
    keys = tensors.packed.new_empty(shape, dtype=torch.int32)
    constants = (upload_constant(array, device) for array in (parts.hashes, atoms, parts.layout.templates.salts))
    _compute_partial_keys(
        shape[0] * shape[1],
        *(keys, prefix_counts, *constants, tensors.starts, tensors.lengths),
        *(shape[1], parts.hashes.shape[1], atom_count, role_count * template_count, template_count),
        0 if prefix_counts is None else prefix_counts.shape[3],
        warps=4,
    )
    return keys


@triton.jit
def get_slot(key: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return (key.to(tl.uint32, bitcast=True) >> shift.to(tl.uint32)).to(tl.int32, bitcast=True)


@triton.jit
def get_bin(count: tl.tensor) -> tl.tensor:
    result = tl.zeros(count.shape, tl.int32)
    for index in tl.static_range(_BIN_COUNT):
        result += (count >= _BIN_STARTS[index]).to(tl.int32)
    return result


class _Sentence(NamedTuple):
    """The arguments from which a sentence's partial keys follow. The columns run over roles and templates."""

    hashes: tl.tensor  # from its first word on
    length: tl.tensor
    attribute_count: tl.tensor
    atoms: tl.tensor
    atom_count: tl.tensor
    column_count: tl.tensor


@triton.jit
def _sum_atoms(sentence: _Sentence, anchor: tl.tensor, column: tl.tensor) -> tl.tensor:
    """Return the unsalted partial keys at the positions `anchor` and the columns `column`, which broadcast."""
    is_column, field_size = column < sentence.column_count, sentence.atom_count * sentence.column_count
    key = tl.zeros((anchor + column).shape, tl.int32)
    for atom in range(sentence.atom_count):
        fields = sentence.atoms + atom * sentence.column_count + column
        position = anchor + tl.load(fields, is_column, 0)
        attribute, multiplier = (
            tl.load(fields + field_size, is_column, 0),
            tl.load(fields + 2 * field_size, is_column, 0),
        )
        is_word = (position >= 1) & (position <= sentence.length) & (multiplier != 0)
        value = tl.load(sentence.hashes + (position - 1) * sentence.attribute_count + attribute, is_word, 0)
        key += multiplier * tl.where(is_word, value, tl.where(position == 0, _ROOT_HASH, _OUTSIDE_HASH))
    return key


@Kernel
def _compute_partial_keys(
    keys: tl.tensor,
    prefix_counts: tl.tensor,
    hashes: tl.tensor,
    atoms: tl.tensor,
    salts: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    node_count: tl.tensor,
    attribute_count: tl.tensor,
    atom_count: tl.tensor,
    column_count: tl.tensor,
    template_count: tl.tensor,
    counted_count: tl.tensor,
) -> None:
    """A program takes one position of one sentence."""
    node = tl.program_id(0)
    row, anchor = (node // node_count).to(tl.int64), node % node_count
    anchor, length = tl.where(anchor == node_count - 1, _NO_POSITION, anchor), tl.load(lengths + row).to(tl.int32)
    sentence_hashes = hashes + tl.load(starts + row) * attribute_count
    sentence = _Sentence(sentence_hashes, length, attribute_count, atoms, atom_count, column_count)
    for first_column in range(0, tl.where(anchor <= length, column_count, 0), _COLUMN_BLOCK):
        column = first_column + tl.arange(0, _COLUMN_BLOCK)
        key = _sum_atoms(sentence, anchor, column) + tl.load(salts + column, column < template_count, 0)
        tl.store(keys + node.to(tl.int64) * column_count + column, key, column < column_count)

    if prefix_counts is not None:
        counts = prefix_counts + (row * (node_count - 1) + anchor) * (node_count - 1) * counted_count
        for first_index in range(0, tl.where((anchor >= 1) & (anchor <= length), counted_count, 0), _COUNTED_BLOCK):
            index = first_index + tl.arange(0, _COUNTED_BLOCK)[None, :]
            counted_column = column_count - counted_count + index
            own_key, carry = _sum_atoms(sentence, anchor, counted_column), tl.zeros([1, _COUNTED_BLOCK], tl.int32)
            for first_position in range(0, length + 1, _POSITION_BLOCK):
                position = first_position + tl.arange(0, _POSITION_BLOCK)[:, None]
                is_equal = (_sum_atoms(sentence, position, counted_column) == own_key).to(tl.int32)
                mask = (position <= length) & (index < counted_count)
                tl.store(counts + position * counted_count + index, carry + tl.cumsum(is_equal, 0), mask)
                carry += tl.sum(is_equal, 0)[None, :]
