"""The sum over non-projective trees in log space, and the reverse sweep that restores the eliminated words."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.matrix_tree.log_elimination import (
    Graph,
    Words,
    eliminate_words,
    get_cells,
    get_first_pivot_slot,
    load_column,
    load_paths,
    load_words,
)
from treeler_torch.dp.triton_engine.reductions import (
    INF,
    add_atomically,
    compute_ratio,
    fill_memory,
    has_marginals,
    load_scores,
)
from treeler_torch.dp.triton_engine.tangents import compute_share_tangent


@triton.jit
def sum_in_log_space(
    arcs: tl.tensor,
    directions: tl.tensor,
    scratch: tl.tensor,
    outputs: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    single_root: tl.tensor,
    SIDE: tl.constexpr,
) -> tl.tensor:
    """Return log Z. Unless `outputs` is None, store the marginals or, if there are `directions`, their tangents.

    `scratch` has room for 2 size (size + 1) float64, and twice that with `directions`.
    """
    table, table_size, offsets = scratch.to(tl.pointer_type(tl.float64)), size * (size + 1), tl.arange(0, SIDE)
    order = (table + table_size).to(tl.pointer_type(tl.int32))
    graph = Graph(arcs, table, table + size * size, order, length, size, single_root, offsets)
    table += 2 * table_size
    tangents = (
        Graph(directions, table, table + size * size, order, length, size, single_root, offsets)
        if directions is not None
        else None
    )
    marginals = (table + table_size).to(scratch.dtype) if directions is not None else outputs
    if outputs is not None:
        fill_memory(outputs, size * size, 0.0, SIDE * SIDE)
    if directions is not None:
        fill_memory(marginals, size * size, 0.0, SIDE * SIDE)
    log_z = eliminate_words(graph, tangents)
    if outputs is not None and has_marginals(log_z):
        for k in range(1, length + 1):
            _restore_word(graph, tangents, k, marginals, outputs)
        for first in range(1, length + 1, SIDE):
            _keep_direct_shares(graph, tangents, _get_words(graph, first), marginals, outputs)
    return log_z


@triton.jit
def _restore_word(graph: Graph, tangents: Graph, k: tl.tensor, marginals: tl.tensor, products: tl.tensor) -> None:
    """From the marginals of the graph below slot k, compute those of the arcs into and out of the word in slot k."""
    DTYPE: tl.constexpr = marginals.dtype.element_ty
    SIDE: tl.constexpr = graph.offsets.shape[0]
    word, pivot = tl.load(graph.order + k), tl.load(graph.pivots + k)
    if tangents is not None:
        pivot_tangent = tl.load(tangents.pivots + k)
    rerouted, rerouted_tangent = tl.zeros([SIDE], DTYPE), tl.zeros([SIDE], DTYPE)
    for first_head in range(0, k, SIDE):
        heads, incoming, incoming_tangent = (
            load_words(graph, first_head, k),
            tl.zeros([SIDE], DTYPE),
            tl.zeros([SIDE], DTYPE),
        )
        for first_modifier in range(1, k, SIDE):
            modifiers = load_words(graph, first_modifier, k)
            cells, is_arc = get_cells(graph, heads, modifiers)
            paths = tl.where(is_arc, load_paths(graph, word, pivot, heads, modifiers), -INF)
            ratios = compute_ratio(paths, load_scores(graph.table + cells, is_arc), DTYPE)
            marginal, row = tl.load(marginals + cells, is_arc, 0.0), word * graph.size + modifiers.positions
            add_atomically(marginals + row, tl.sum(ratios * marginal, 1), modifiers.exist)
            incoming += tl.sum(ratios * marginal, 0)
            if tangents is not None:
                path_tangents = load_paths(tangents, word, pivot_tangent, heads, modifiers)
                differences = path_tangents - load_scores(tangents.table + cells, is_arc)
                shares = compute_share_tangent(ratios, marginal, tl.load(products + cells, is_arc, 0.0), differences)
                add_atomically(products + row, tl.sum(shares, 1), modifiers.exist)
                incoming_tangent += tl.sum(shares, 0)
        tl.store(marginals + heads.positions * graph.size + word, incoming, heads.exist)
        rerouted += incoming
        if tangents is not None:
            tl.store(products + heads.positions * graph.size + word, incoming_tangent, heads.exist)
            rerouted_tangent += incoming_tangent
    pivot_marginal, pivot_marginal_tangent = 1 - tl.sum(rerouted, 0), -tl.sum(rerouted_tangent, 0)
    tl.debug_barrier()
    for first_head in range(get_first_pivot_slot(graph, k), k, SIDE):
        heads = load_words(graph, first_head, k)
        column, ratios = (
            heads.positions * graph.size + word,
            compute_ratio(load_column(graph, word, heads), pivot, DTYPE),
        )
        add_atomically(marginals + column, pivot_marginal * ratios, heads.exist)
        if tangents is not None:
            differences = load_column(tangents, word, heads) - pivot_tangent
            shares = compute_share_tangent(ratios, pivot_marginal, pivot_marginal_tangent, differences)
            add_atomically(products + column, shares, heads.exist)
    tl.debug_barrier()


@triton.jit
def _keep_direct_shares(
    graph: Graph, tangents: Graph, modifiers: Words, marginals: tl.tensor, products: tl.tensor
) -> None:
    """Keep each arc's share of its table entry, which also stands for the paths that were rerouted onto it.

    Each word's marginals are then normalised, or else the entropy would multiply their rounding error by any shift.
    """
    sums = tl.zeros(graph.offsets.shape, marginals.dtype.element_ty)
    for is_normalising in tl.static_range(2 if tangents is None else 1):
        for first_head in range(0, graph.word_count + 1, graph.offsets.shape[0]):
            cells, is_arc = get_cells(graph, _get_words(graph, first_head), modifiers)
            marginal = tl.load(marginals + cells, is_arc, 0.0)
            marginal = tl.where(marginal < 0, 0.0, marginal)
            ratios = compute_ratio(
                load_scores(graph.arcs + cells, is_arc), load_scores(graph.table + cells, is_arc), sums.dtype
            )
            if tangents is not None:
                differences = load_scores(tangents.arcs + cells, is_arc) - load_scores(tangents.table + cells, is_arc)
                shares = compute_share_tangent(ratios, marginal, tl.load(products + cells, is_arc, 0.0), differences)
                tl.debug_barrier()
                tl.store(products + cells, shares, is_arc)
            elif is_normalising:
                tl.debug_barrier()
                tl.store(marginals + cells, ratios * marginal / sums[:, None], is_arc)
            else:
                sums += tl.sum(ratios * marginal, 1)


@triton.jit
def _get_words(graph: Graph, first: tl.tensor) -> Words:
    """Return a block of the root and the words in sentence order."""
    return Words(first + graph.offsets, first + graph.offsets <= graph.word_count)
