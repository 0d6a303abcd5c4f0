"""Dense linear algebra on float64 arrays whose rows are contiguous and a whole number of vectors long.

With `maximize`, ⊕ is max and ⊗ is +. Otherwise they are + and ×.
"""

from math import inf

import numpy as np

from treeler_torch.numba_support.jit import inline
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    allocate_registers,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

_TILE_ROWS = 4  # enough independent sums to hide the latency of each, and few enough to stay in registers


@inline
def get_zero(maximize: bool) -> float:
    return -inf if maximize else 0.0


@inline
def _multiply_add(total: Vector, left: Vector, right: Vector, maximize: bool) -> Vector:
    return maximum(left + right, total) if maximize else total + left * right


@inline
def fill_matrix(matrix: Array, value: float) -> None:
    for row in range(len(matrix)):
        for column in range(0, matrix.shape[1], LANES):
            store(matrix, (row, column), value)


@inline
def add_product(out: Array, left: Array, right: Array, maximize: bool) -> None:
    """out[i, j] ⊕= ⊕{k} left[i, k] ⊗ right[k, j], over the indices of `out` and `right`. `left` may be strided."""
    sums, last_row = allocate_registers(), len(out) - 1
    for column in range(0, out.shape[1], LANES):
        for first_row in range(0, len(out), _TILE_ROWS):
            for row in range(_TILE_ROWS):  # a partial tile repeats its last row
                sums[row] = load(out, (min(first_row + row, last_row), column))
            for k in range(len(right)):
                vector = load(right, (k, column))
                for row in range(_TILE_ROWS):
                    factor = left[np.uint64(min(first_row + row, last_row)), np.uint64(k)]
                    sums[row] = _multiply_add(sums[row], splat(factor), vector, maximize)
            for row in range(_TILE_ROWS):
                store(out, (min(first_row + row, last_row), column), sums[row])


@inline
def compute_dot(left: Array, right: Array, maximize: bool) -> float:
    """Return ⊕{k} left[k] ⊗ right[k], over the indices of `right`."""
    total = splat(get_zero(maximize))
    for k in range(0, len(right), LANES):
        total = _multiply_add(total, load(left, k), load(right, k), maximize)
    return reduce_max(total) if maximize else reduce_sum(total)


@inline
def add_scaled(out: Array, factor: float, vector: Array) -> None:
    """out[k] += factor · vector[k], over the indices of `vector`."""
    for k in range(0, len(vector), LANES):
        store(out, k, load(out, k) + load(vector, k) * factor)
