"""Hessian-vector products for non-projective trees, in O(N²) memory: both passes of `elimination`, on tangents."""

from treeler_torch.dp.numba_engine.arrays import as_array
from treeler_torch.dp.numba_engine.nonprojective.elimination import (
    Workspace,
    add_outer_product,
    add_two_sided_products,
    allocate_workspace,
    clear_products,
    clear_square,
    launch_kernel,
    run_both_passes,
    save_column,
    swap_words,
    undo_swaps,
    write_adjoint_column,
)
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem, Scores, require_tensor
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    keep_first_lanes,
    load,
    load_masked,
    reduce_sum,
    splat,
    store,
    store_masked,
)


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals' derivatives along `directions`."""
    return launch_kernel(_run_tangents, problem, 1, as_array(require_tensor(directions[0])))


@ParallelKernel
def _run_tangents(
    worker: int,
    worker_count: int,
    arcs: Array,
    lengths: Array,
    single_root: bool,
    log_z: Array,
    results: Array,
    directions: Array,
) -> None:
    space, tangents = allocate_workspace(arcs.shape[1]), allocate_workspace(arcs.shape[1])
    for b in get_worker_indices(worker, worker_count, len(arcs)):
        length = lengths[b]
        log_z[b] = run_both_passes(arcs[b], length, single_root, space)
        for h in range(length + 1):
            for m in range(0, length + 1, LANES):
                tangent = load(space.weights, (h, m)) * load_masked(directions, (b, h, m), length + 1 - m, 0)
                store(tangents.weights, (h, m), tangent)
                store(tangents.table, (h, m), tangent)
        for k in range(length, 0, -1):
            swap_words(tangents.table, length, space.swaps[k], k)
        _eliminate_words(length, single_root, space, tangents)
        _compute_adjoints(length, single_root, space, tangents)
        undo_swaps(space.adjoints, space.swaps, length)
        undo_swaps(tangents.adjoints, space.swaps, length)
        for h in range(length + 1):
            for m in range(0, length + 1, LANES):
                result = load(tangents.weights, (h, m)) * load(space.adjoints, (h, m))
                result += load(space.weights, (h, m)) * load(tangents.adjoints, (h, m))
                store_masked(results, (b, h, m), length + 1 - m, result)


@inline
def _eliminate_words(length: int, single_root: bool, space: Workspace, tangents: Workspace) -> None:
    """`tangents.inverse_pivots` get the tangents of the logarithms of the inverse pivots."""
    for k in range(length, 0, -1):
        inverse_pivot = space.inverse_pivots[k]
        log_tangent = -save_column(tangents.table, tangents.columns, k, single_root) * inverse_pivot
        tangents.inverse_pivots[k] = log_tangent
        for m in range(0, k, LANES):
            row = load(tangents.table, (k, m)) * inverse_pivot + load(space.table, (k, m)) * log_tangent
            store(tangents.table, (k, m), keep_first_lanes(row, k - m, 0.0))
        add_outer_product(tangents.table, tangents.columns[k], space.table[k], k)
        add_outer_product(tangents.table, space.columns[k], tangents.table[k], k)


@inline
def _compute_adjoints(length: int, single_root: bool, space: Workspace, tangents: Workspace) -> None:
    products = tangents.products
    clear_square(tangents.adjoints, length)
    for k in range(1, length + 1):
        inverse_pivot, log_tangent = space.inverse_pivots[k], tangents.inverse_pivots[k]
        clear_products(products, k)
        add_two_sided_products(tangents.adjoints, space.columns[k], space.table[k], k, products)
        add_two_sided_products(space.adjoints, tangents.columns[k], tangents.table[k], k, products)
        # pivot_adjoint = inverse_pivot - adjoints[k, :k] @ table[k, :k]
        dot_tangent = splat(0.0)
        for m in range(0, k, LANES):
            row = load(space.adjoints, (k, m))
            row_tangent = keep_first_lanes(load(products, (0, m)) * inverse_pivot + row * log_tangent, k - m, 0.0)
            store(tangents.adjoints, (k, m), row_tangent)
            dot_tangent += row_tangent * load(space.table, (k, m)) + row * load(tangents.table, (k, m))
        pivot_adjoint_tangent = inverse_pivot * log_tangent - reduce_sum(dot_tangent)
        write_adjoint_column(tangents.adjoints, products[1], pivot_adjoint_tangent, k, single_root)
