"""Products with a matrix that is stored in panels of `LANES` columns, each without its rows of zeros.

One format serves dense and sparse matrices: a panel is contiguous, and an absent row costs nothing. The dense operands
are arrays [row, step, column], of which a product takes one step.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from treeler_torch.numba_support.jit import inline, noinline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    aligned_empty,
    allocate_registers,
    load,
    maximum,
    reduce_sum,
    splat,
    store,
)

# Independent accumulators hide the latency of each. Four vectors fill half of AVX2's registers.
ACCUMULATOR_COUNT = 4
_STEP_BLOCK_SIZE = 64  # outer products are summed over this many steps at a time, which stay in the cache

# The modes of `multiply_matrices`: out = product, out += product, and out += the product in the (max, +) semiring.
OVERWRITE, ADD, MAX_PLUS = range(3)


class SparseMatrix(NamedTuple):
    entry_counts: Array  # [panel]
    row_indices: Array  # [panel, entry]
    values: Array  # [panel, entry, lane]


@subroutine
def allocate_matrix(panel_count: int, max_entry_count: int) -> SparseMatrix:
    values = aligned_empty(panel_count * max_entry_count * LANES).reshape(panel_count, max_entry_count, LANES)
    return SparseMatrix(np.empty(panel_count, np.uint32), np.empty((panel_count, max_entry_count), np.uint32), values)


@inline
def append_entry(matrix: SparseMatrix, panel: int, row_index: int, vector: Vector) -> None:
    entry = matrix.entry_counts[panel]
    matrix.row_indices[panel, entry], matrix.entry_counts[panel] = row_index, entry + 1
    store(matrix.values, (panel, entry, 0), vector)


@noinline
def multiply_matrices(
    out: Array, out_step: int, left: Array, left_step: int, row_count: int, matrix: SparseMatrix, mode: int
) -> None:
    """Combine the product of `left[:row_count, left_step]` and `matrix` with `out[:row_count, out_step]`."""
    entry_counts, row_indices, values = matrix
    sums, identity = allocate_registers(), splat(-inf if mode == MAX_PLUS else 0.0)
    for panel in range(len(entry_counts)):
        entry_count, row = np.int64(entry_counts[panel]), 0
        while row < row_count:
            for n in range(ACCUMULATOR_COUNT):
                sums[n] = identity
            if row_count - row >= ACCUMULATOR_COUNT - 1:  # an accumulator for each row; the last row may repeat
                for entry in range(entry_count):
                    index, vector = row_indices[panel, entry], load(values, (panel, entry, 0))
                    for n in range(ACCUMULATOR_COUNT):
                        factor = left[np.uint64(min(row + n, row_count - 1)), np.uint64(left_step), index]
                        sums[n] = _accumulate_product(sums[n], vector, factor, mode)
                for n in range(ACCUMULATOR_COUNT):
                    if row < row_count:
                        _write_result(out, (row, out_step, panel * LANES), sums[n], mode)
                    row += 1
                continue
            factors, remainder = left[row, left_step], entry_count % ACCUMULATOR_COUNT
            for entry in range(remainder):
                sums[0] = _accumulate_product(
                    sums[0], load(values, (panel, entry, 0)), factors[row_indices[panel, entry]], mode
                )
            for first_entry in range(remainder, entry_count, ACCUMULATOR_COUNT):
                for n in range(ACCUMULATOR_COUNT):
                    factor = factors[row_indices[panel, np.uint64(first_entry + n)]]
                    sums[n] = _accumulate_product(sums[n], load(values, (panel, first_entry + n, 0)), factor, mode)
            if mode == MAX_PLUS:
                total = maximum(maximum(sums[0], sums[1]), maximum(sums[2], sums[3]))
            else:
                total = (sums[0] + sums[1]) + (sums[2] + sums[3])
            _write_result(out, (row, out_step, panel * LANES), total, mode)
            row += 1


@inline
def _accumulate_product(total: Vector, vector: Vector, factor: float, mode: int) -> Vector:
    return maximum(vector + factor, total) if mode == MAX_PLUS else total + vector * factor


@inline
def _write_result(out: Array, index: tuple[int, int, int], result: Vector, mode: int) -> None:
    store(out, index, result if mode == OVERWRITE else result + load(out, index))


@noinline
def transpose_matrix(matrix: SparseMatrix, row_order: Array, out: SparseMatrix) -> None:
    """Write the transpose of `matrix` to `out`. Row i of `matrix` becomes column `row_order[i]`."""
    for panel in range(len(out.entry_counts)):
        out.entry_counts[panel] = 0
    for column in range(len(matrix.entry_counts) * LANES):
        panel, lane = column // LANES, column % LANES
        for entry in range(matrix.entry_counts[panel]):
            value, out_column = matrix.values[panel, entry, lane], row_order[matrix.row_indices[panel, entry]]
            if value:
                out_panel = out_column // LANES
                count = out.entry_counts[out_panel]
                if not count or out.row_indices[out_panel, count - 1] != column:
                    append_entry(out, out_panel, column, splat(0.0))
                out.values[out_panel, out.entry_counts[out_panel] - 1, out_column % LANES] = value


@inline
def add_transposed_product(out: Array, vector: Array, matrix: SparseMatrix, row_order: Array) -> None:
    """Add `matrix @ vector` to `out[row_order]`. For a single product, this is faster than `transpose_matrix`."""
    for panel in range(len(matrix.entry_counts)):
        for entry in range(matrix.entry_counts[panel]):
            product = load(matrix.values, (panel, entry, 0)) * load(vector, panel * LANES)
            out[row_order[matrix.row_indices[panel, entry]]] += reduce_sum(product)


@noinline
def add_outer_products(sums: Array, left: Array, right: Array, matrix: SparseMatrix, panel: int) -> None:
    """Add to `sums` [entry, lane] the cells of `left.T @ right` that a panel stores. Both are [step, column].

    `sums` needs `ACCUMULATOR_COUNT - 1` spare entries at its end.
    """
    totals, row_indices, entry_count = allocate_registers(), matrix.row_indices[panel], matrix.entry_counts[panel]
    for first_step in range(0, len(left), _STEP_BLOCK_SIZE):
        for entry in range(0, entry_count, ACCUMULATOR_COUNT):
            last = entry_count - 1
            indices = (
                row_indices[entry],
                row_indices[min(entry + 1, last)],
                row_indices[min(entry + 2, last)],
                row_indices[min(entry + 3, last)],
            )
            for n in range(ACCUMULATOR_COUNT):
                totals[n] = load(sums, (entry + n, 0))
            for step in range(first_step, min(first_step + _STEP_BLOCK_SIZE, len(left))):
                vector = load(right, (step, panel * LANES))
                for n in range(ACCUMULATOR_COUNT):
                    totals[n] += vector * left[np.uint64(step), indices[n]]
            for n in range(ACCUMULATOR_COUNT):
                store(sums, (entry + n, 0), totals[n])
