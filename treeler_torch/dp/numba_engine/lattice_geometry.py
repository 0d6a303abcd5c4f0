"""The cells of one sequence's `Lattice`, for its kernels and for its forest."""

from functools import cache
from typing import NamedTuple

import numpy as np

from treeler_torch.dp.recurrences.lattices import Lattice
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import LANES, Array

_NO_BAND = -1


class Grid(NamedTuple):
    """A lattice of `row_count` by `column_count` cells. Its last wavefront holds only the goal."""

    steps: Array  # [step, 2]: the distance in wavefronts and in columns
    skew: int
    row_count: int
    column_count: int
    wavefront_count: int
    band: int
    tokens: Array  # [column]: the index along the last axis of the scores
    skip_scores: Array  # [column]: 0 if a step of two columns can enter it, else -inf
    is_valid: bool  # whether every target token is in range, and is not the blank


@cache
def encode_steps(lattice: Lattice) -> Array:
    """Return `lattice.wavefront_steps` as an array."""
    return np.array(lattice.wavefront_steps, np.int64)


@subroutine
def build_grid(steps: Array, layout: Array, score_width: int) -> Grid:
    """Build a grid from one sequence's layout tensors, which are concatenated in `layout`."""
    skew, has_tokens = 0, False
    for step in range(len(steps)):
        skew, has_tokens = max(skew, steps[step, 0] - 1), has_tokens or steps[step, 1] == 2
    row_count, column_count = layout[0], 2 * layout[1] + 1 if has_tokens else layout[1]
    band = layout[2] if len(layout) > 2 and not has_tokens else _NO_BAND
    tokens, skip_scores, is_valid = np.arange(column_count), np.zeros(column_count + LANES), True
    for column in range(column_count if has_tokens else 0):
        token = tokens[column] = layout[3 + column // 2] if column % 2 else layout[2]
        if column % 2:
            is_valid = is_valid and 0 <= token < score_width and token != layout[2]
        if column >= 2 and token == tokens[column - 2]:
            skip_scores[column] = -np.inf
    wavefront_count = row_count + skew * column_count + 1
    return Grid(steps, skew, row_count, column_count, wavefront_count, band, tokens, skip_scores, is_valid)


@inline
def get_column_range(grid: Grid, wavefront: int) -> tuple[int, int]:
    """Return the first and the end column of the cells of `wavefront` that a path can use. Neither ever decreases."""
    row_count, column_count = grid.row_count, grid.column_count
    if wavefront == grid.wavefront_count - 1:
        return column_count, column_count + 1
    if grid.skew:
        first, end = wavefront - row_count + 1, wavefront + 1
    else:
        max_shift = grid.steps[-1, 1]
        first, end = column_count - max_shift * (row_count - wavefront), max_shift * (wavefront + 1)
    divisor = row_count - 1 + grid.skew * (column_count - 1)
    if grid.band != _NO_BAND and divisor > 0:
        center, radius = wavefront * (column_count - 1), grid.band * (max(row_count, column_count) - 1)
        first, end = max(first, -((radius - center) // divisor)), min(end, (center + radius) // divisor + 1)
    first = min(max(first, 0), column_count)
    return first, max(first, min(end, column_count))
