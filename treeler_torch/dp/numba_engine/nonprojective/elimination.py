"""The sum over non-projective trees, by elimination in scaled probability space.

Step k eliminates the word at index k of the weight table, which works on the rows and columns below k. A backward pass
over the saved rows and columns gives the marginals in O(N²) memory. `recurrences.matrix_tree` has the formula.
"""

from math import inf, nan
from typing import NamedTuple, cast

import numpy as np

from treeler_torch.dp.numba_engine.arrays import allocate_marginals, as_array
from treeler_torch.dp.numba_engine.scaling import (
    FLOOR,
    MAX_UNDERFLOW_SENSITIVITY,
    compute_weights,
    flush_small_marginals,
    sum_logarithms,
)
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import MatrixTree
from treeler_torch.numba_support.jit import ParallelKernel, inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    add_adjacent_lanes,
    aligned_empty,
    allocate_registers,
    keep_first_lanes,
    load,
    load_masked,
    maximum,
    pad_to_lanes,
    reduce_sum,
    replace_lane,
    splat,
    store,
    store_masked,
)

# Any positive pivot is exact, and each word's best arc has weight 1. Below this, the largest pivot is searched for.
_MIN_PIVOT = 1 / 64


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals if `marginal_tensor_count` is not 0."""
    return launch_kernel(_run_elimination, problem, marginal_tensor_count)


def launch_kernel(
    kernel: ParallelKernel, problem: Problem, result_count: int, *arguments: Array
) -> tuple[Array, list[Array]]:
    """Call `kernel(arcs, lengths, single_root, log_z, results, *arguments)`, and return `log_z` and `[results]`."""
    arcs, single_root = as_array(problem.primary_scores), cast(MatrixTree, problem.recurrence).single_root
    log_z, results = np.empty(len(arcs)), allocate_marginals([arcs], result_count)
    inputs, operation_count = (arcs, as_array(problem.layout[0]), single_root), arcs.size * (arcs.shape[1] + 64) // 8
    kernel(*inputs, log_z, *results, *arguments, task_count=len(arcs), operation_count=operation_count)
    return log_z, results


class Workspace(NamedTuple):
    """All but `weights` are in elimination order. Saved rows and columns are padded with zeros to whole vectors."""

    weights: Array  # [head, modifier]
    table: Array  # the weights during elimination; row k is saved in place, divided by its pivot
    columns: Array  # [k, head]: column k at the time of its elimination
    adjoints: Array  # the derivatives of log Z by the weights
    inverse_pivots: Array  # [k]
    swaps: Array  # [k]: the index that was swapped with k before step k
    products: Array  # [2, index]: the results of `add_two_sided_products`


@subroutine
def allocate_workspace(position_count: int) -> Workspace:
    size = pad_to_lanes(position_count)
    stride = (size + LANES) | LANES  # an odd number of vectors spreads rows over the cache sets
    rows = aligned_empty((4 * size + 3) * stride).reshape(-1, stride)
    weights, table, columns, adjoints = rows[:size], rows[size:], rows[2 * size :], rows[3 * size :]
    return Workspace(weights, table, columns, adjoints, rows[-3], np.empty(size, np.int64), rows[-2:])


@ParallelKernel
def _run_elimination(
    worker: int, worker_count: int, arcs: Array, lengths: Array, single_root: bool, log_z: Array, marginals: Array
) -> None:
    space = allocate_workspace(arcs.shape[1])
    for b in get_worker_indices(worker, worker_count, len(arcs)):
        length = lengths[b]
        log_z[b] = run_both_passes(arcs[b], length, single_root, space)
        undo_swaps(space.adjoints, space.swaps, length)
        for h in range(length + 1 if len(marginals) else 0):
            for m in range(0, length + 1, LANES):
                marginal = flush_small_marginals(load(space.adjoints, (h, m)) * load(space.weights, (h, m)))
                store_masked(marginals, (b, h, m), length + 1 - m, marginal)


@inline
def run_both_passes(arcs: Array, length: int, single_root: bool, space: Workspace) -> float:
    """Fill `space` from `arcs` [N+1, N+1]. Returns log Z, or NaN if range was lost."""
    total_shift = _load_weights(arcs, length, space)
    _eliminate_words(length, single_root, space)
    log_z = total_shift - sum_logarithms(space.inverse_pivots[1 : length + 1])
    return log_z if _compute_adjoints(length, single_root, space) < MAX_UNDERFLOW_SENSITIVITY else nan


@inline
def _load_weights(arcs: Array, length: int, space: Workspace) -> float:
    """Shift each word's arcs by their maximum, and return the total shift. In `table`, forbidden arcs get `FLOOR`."""
    total_shifts = splat(0.0)
    for m in range(0, length + 1, LANES):
        maxima, count = splat(-inf), length + 1 - m
        for h in range(length + 1):
            scores = replace_lane(replace_lane(load_masked(arcs, (h, m), count, -inf), h - m, -inf), -m, -inf)
            store(space.weights, (h, m), scores)
            maxima = maximum(scores, maxima)
        shifts = replace_lane(keep_first_lanes(maxima, count, 0.0), -m, 0.0)
        floor = replace_lane(splat(FLOOR), -m, 0.0)  # column 0 holds no arc
        total_shifts += shifts
        for h in range(length + 1):
            weights = compute_weights(load(space.weights, (h, m)) - shifts)
            store(space.weights, (h, m), weights)
            store(space.table, (h, m), maximum(floor, weights))
    return reduce_sum(total_shifts)


@inline
def _eliminate_words(length: int, single_root: bool, space: Workspace) -> None:
    """Eliminate the words from the last to the first. The diagonal of `table` collects loops, and is never read."""
    table, columns = space.table, space.columns
    for k in range(length, 0, -1):
        pivot, chosen = save_column(table, columns, k, single_root), k
        if pivot < _MIN_PIVOT:
            for m in range(1, k):
                column_sum = 0.0
                for h in range(single_root, k + 1):
                    column_sum += 0.0 if h == m else table[h, m]
                if column_sum > pivot:
                    pivot, chosen = column_sum, m
            swap_words(table, length, chosen, k)
            for saved in range(k + 1, length + 1):
                columns[saved, chosen], columns[saved, k] = columns[saved, k], columns[saved, chosen]
            save_column(table, columns, k, single_root)
        space.swaps[k], space.inverse_pivots[k] = chosen, 1 / pivot
        for m in range(0, k, LANES):
            store(table, (k, m), keep_first_lanes(load(table, (k, m)) * space.inverse_pivots[k], k - m, 0.0))
        add_outer_product(table, columns[k], table[k], k)


@inline
def save_column(table: Array, columns: Array, k: int, single_root: bool) -> float:
    """Copy `table[:k, k]` to `columns[k]`, and return the sum of the entries that count in the pivot."""
    store(columns, (k, k // LANES * LANES), 0.0)
    columns[k, 0], total = table[0, k], 0.0 if single_root and k > 1 else table[0, k]
    for h in range(1, k):
        columns[k, np.uint64(h)] = table[np.uint64(h), k]
        total += table[np.uint64(h), k]
    return total


@inline
def add_outer_product(table: Array, column: Array, row: Array, k: int) -> None:
    """Add the outer product of `column` and `row` to `table[:k, :k]`."""
    for m in range(0, k, LANES):
        factors = load(row, m)
        for h in range(k):
            store(table, (h, m), load(table, (h, m)) + factors * column[np.uint64(h)])


@inline
def _compute_adjoints(length: int, single_root: bool, space: Workspace) -> float:
    """Fill `space.adjoints`, and return the underflow sensitivity."""
    _, table, columns, adjoints, inverse_pivots, _, products = space
    clear_square(adjoints, length)
    sensitivity = splat(0.0)
    for k in range(1, length + 1):
        clear_products(products, k)
        add_two_sided_products(adjoints, columns[k], table[k], k, products)
        rerouted_mass = splat(0.0)  # the expected number of arcs of the smaller graph that pass through word k
        for m in range(0, k, LANES):
            row = keep_first_lanes(load(products, (0, m)), k - m, 0.0)
            rerouted_mass += row * load(table, (k, m))
            store(adjoints, (k, m), row * inverse_pivots[k])
            sensitivity += (
                _compute_absolute_values(row * inverse_pivots[k])
                + _compute_absolute_values(load(products, (1, m)))
                + inverse_pivots[k]
            )
        pivot_adjoint = (1 - reduce_sum(rerouted_mass)) * inverse_pivots[k]
        sensitivity += abs(pivot_adjoint) * k
        write_adjoint_column(adjoints, products[1], pivot_adjoint, k, single_root)
    return reduce_sum(sensitivity)


@inline
def _compute_absolute_values(vector: Vector) -> Vector:
    return maximum(0.0 - vector, vector)


@inline
def clear_square(matrix: Array, length: int) -> None:
    for h in range(pad_to_lanes(length + 1)):
        for m in range(0, length + 1, LANES):
            store(matrix, (h, m), 0.0)


@inline
def clear_products(products: Array, k: int) -> None:
    for m in range(0, k + LANES, LANES):
        store(products, (0, m), 0.0)
        store(products, (1, m), 0.0)


@inline
def add_two_sided_products(matrix: Array, column: Array, row: Array, k: int, products: Array) -> None:
    """Add `column @ matrix[:k, :k]` to `products[0]`, and `matrix[:k, :k] @ row` to `products[1]`, in one pass."""
    sums = allocate_registers()
    for first in range(0, k, LANES):
        for half in range(2):  # four rows at a time fit the registers of AVX2
            for n in range(4 * half, 4 * half + 4):
                sums[n] = splat(0.0)
            for m in range(0, k if first + 4 * half < k else 0, LANES):
                total, factors = load(products, (0, m)), load(row, m)
                for n in range(4 * half, 4 * half + 4):
                    values = load(matrix, (first + n, m))
                    total += values * column[np.uint64(first + n)]
                    sums[n] += values * factors
                store(products, (0, m), total)
            sums[4 * half] = add_adjacent_lanes(
                add_adjacent_lanes(sums[4 * half], sums[4 * half + 1]),
                add_adjacent_lanes(sums[4 * half + 2], sums[4 * half + 3]),
            )
        store(products, (1, first), load(products, (1, first)) + add_adjacent_lanes(sums[0], sums[4]))


@inline
def write_adjoint_column(adjoints: Array, column: Array, pivot_adjoint: float, k: int, single_root: bool) -> None:
    """Set `adjoints[:k, k]` to `column`, plus `pivot_adjoint` for the entries that count in the pivot."""
    adjoints[0, k] = column[0] if single_root and k > 1 else column[0] + pivot_adjoint
    for h in range(1, k):
        adjoints[np.uint64(h), k] = column[np.uint64(h)] + pivot_adjoint


@inline
def swap_words(matrix: Array, length: int, first: int, second: int) -> None:
    """Swap two rows of `matrix`, and the same two columns."""
    for m in range(length + 1 if first != second else 0):
        matrix[first, m], matrix[second, m] = matrix[second, m], matrix[first, m]
    for h in range(length + 1 if first != second else 0):
        matrix[h, first], matrix[h, second] = matrix[h, second], matrix[h, first]


@inline
def undo_swaps(matrix: Array, swaps: Array, length: int) -> None:
    """Permute `matrix` from elimination order to word order."""
    for k in range(1, length + 1):
        swap_words(matrix, length, swaps[k], k)
