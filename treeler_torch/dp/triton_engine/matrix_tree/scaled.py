"""The sum over non-projective trees, by eliminating words from last to first over scaled weights.

Step k needs only the arcs out of and into word k, with the paths through the later words rerouted onto them:

    out[k, d] = (W[k, d] + Σ{j > k} into[j, k] out[j, d]) / p[k]        p[k] = Σ{h < k} into[k, h]
    into[k, h] = W[h, k] + Σ{j > k} out[j, k] into[j, h]

So each step, and each step of the sweep back for the derivatives G of log Z by W, is two products of a vector and the
rows of a table. Weights are raised to a floor, so Z is too large by a fraction of at most the floor times Σ G. The
result counts only if that is negligible.

If there are `directions`, each table has a table of tangents, `tangent_offset` after it.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import INF


class _Graph(NamedTuple):
    """One sentence. The tables are [size, size]."""

    arcs: tl.tensor
    outgoing: tl.tensor
    incoming: tl.tensor
    by_head: tl.tensor  # W[head, modifier], and later G
    by_modifier: tl.tensor  # the transpose of that
    pivots: tl.tensor
    tangent_offset: tl.tensor
    size: tl.tensor
    length: tl.tensor
    single_root: tl.tensor


@triton.jit
def sum_scaled_weights(
    arcs: tl.tensor,
    directions: tl.tensor,
    scratch: tl.tensor,
    outputs: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    single_root: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return log Z and whether it is accurate. Unless `outputs` is None, store the marginals or their tangents."""
    IS_FLOAT32: tl.constexpr = arcs.dtype.element_ty.primitive_bitwidth == 32
    FLOOR: tl.constexpr = 2.0**-96 if IS_FLOAT32 else 2.0**-900
    MAX_SENSITIVITY: tl.constexpr = 2.0**70 if IS_FLOAT32 else 2.0**850
    cells = size * size
    tables = scratch, scratch + cells, scratch + 2 * cells, scratch + 3 * cells
    graph = _Graph(
        arcs,
        tables[0],
        tables[1],
        tables[2],
        tables[3],
        scratch + 4 * cells,
        4 * cells + size,
        size,
        length,
        single_root,
    )
    shifts = _store_weights(graph, directions, FLOOR, WIDTH, ROWS)
    log_z = tl.sum(shifts.to(tl.float64), 0) + _eliminate_words(graph, directions is not None, WIDTH, ROWS)
    is_in_range = _differentiate_elimination(graph, directions is not None, WIDTH, ROWS) < tl.full(
        [], MAX_SENSITIVITY, arcs.dtype.element_ty
    )
    if outputs is not None:
        _store_marginals(graph, directions, outputs, shifts, WIDTH, ROWS)
    return log_z, is_in_range & (tl.abs(log_z) < INF)


@triton.jit
def _load_arcs(graph: _Graph, head: tl.tensor, WIDTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Load the scores [rows, WIDTH] of the arcs from `head` [rows, 1], and return which cells are arcs."""
    modifier = tl.arange(0, WIDTH)[None, :]
    is_arc = (head <= graph.length) & (modifier <= graph.length) & (modifier > 0) & (head != modifier)
    return tl.load(graph.arcs + head * graph.size + modifier, is_arc, -INF), is_arc


@triton.jit
def _store_weights(
    graph: _Graph, directions: tl.tensor, FLOOR: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    """Fill W, with each word's arcs shifted by their maximum. Return those shifts [WIDTH]."""
    word = tl.arange(0, WIDTH)
    shifts = tl.full([WIDTH], -INF, graph.arcs.dtype.element_ty)
    for first in range(0, graph.length + 1, ROWS):
        scores, _ = _load_arcs(graph, first + tl.arange(0, ROWS)[:, None], WIDTH)
        shifts = tl.maximum(shifts, tl.max(scores, 0))
    shifts = tl.where((word > 0) & (word <= graph.length), shifts, 0.0)
    for first in range(0, graph.length + 1, ROWS):
        head = first + tl.arange(0, ROWS)[:, None]
        scores, is_arc = _load_arcs(graph, head, WIDTH)
        weights = tl.where(is_arc, tl.exp(scores - shifts[None, :]) + tl.full([], FLOOR, shifts.dtype), 0.0)
        exists = (head <= graph.length) & (word[None, :] <= graph.length)
        tl.store(graph.by_head + head * graph.size + word[None, :], weights, exists)
        tl.store(graph.by_modifier + word[None, :] * graph.size + head, weights, exists)
        if directions is not None:
            tangents = tl.load(directions + head * graph.size + word[None, :], scores > -INF, 0.0)
            tangents *= tl.exp(scores - shifts[None, :])
            tl.store(graph.by_head + graph.tangent_offset + head * graph.size + word[None, :], tangents, exists)
            tl.store(graph.by_modifier + graph.tangent_offset + word[None, :] * graph.size + head, tangents, exists)
    tl.debug_barrier()
    return shifts


@triton.jit
def _combine_rows(
    graph: _Graph,
    tables: tl.tuple,
    factors: tl.tuple,
    factor_stride: tl.tensor,
    first_row: tl.tensor,
    end_row: tl.tensor,
    k: tl.tensor,
    WITH_TANGENTS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """For each of two tables, compute Σ{row} factor[row] · table[row, :k] over a range of rows.

    Returns the sums and their tangents, each [WIDTH, table]. Without `WITH_TANGENTS`, the tangents are 0.
    """
    column = tl.arange(0, WIDTH)[None, :]
    sums = tl.zeros([ROWS, WIDTH, 2], graph.arcs.dtype.element_ty)
    tangent_sums = sums
    for first in range(first_row, end_row, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        cell, exists = row * graph.size + column, (row < end_row) & (column < k)
        factor, entries = _load_pair(factors, row * factor_stride, row < end_row), _load_pair(tables, cell, exists)
        sums += factor * entries
        if WITH_TANGENTS:
            tangent_sums += factor * _load_pair(tables, graph.tangent_offset + cell, exists)
            tangent_sums += _load_pair(factors, graph.tangent_offset + row * factor_stride, row < end_row) * entries
    return tl.sum(sums, 0), tl.sum(tangent_sums, 0)


@triton.jit
def _load_pair(tables: tl.tuple, offsets: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Load the same cells of two tables, and stack them along a last axis."""
    return tl.join(tl.load(tables[0] + offsets, mask, 0.0), tl.load(tables[1] + offsets, mask, 0.0))


@triton.jit
def _is_in_pivot(graph: _Graph, head: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Return which heads count in step k's pivot. A single root counts only in the last."""
    return (head < k) & (head >= tl.where(k > 1, graph.single_root, 0))


@triton.jit
def _eliminate_words(graph: _Graph, WITH_TANGENTS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr) -> tl.tensor:
    """Fill `outgoing`, `incoming` and `pivots`. Return the sum of the pivots' logs, in float64."""
    word, weights = tl.arange(0, WIDTH), (graph.by_head, graph.by_modifier)
    for k in range(graph.length, 0, -1):
        row, tangent_row = k * graph.size + word, graph.tangent_offset + k * graph.size + word
        direct = _load_pair(weights, row, word < k)
        if WITH_TANGENTS:
            direct_tangents = _load_pair(weights, tangent_row, word < k)
        tables, factors = (graph.outgoing, graph.incoming), (graph.incoming + k, graph.outgoing + k)
        sums, tangents = _combine_rows(
            graph, tables, factors, graph.size, k + 1, graph.length + 1, k, WITH_TANGENTS, WIDTH, ROWS
        )
        outgoing, incoming = tl.split(sums + direct)
        pivot = tl.sum(tl.where(_is_in_pivot(graph, word, k), incoming, 0.0), 0)
        outgoing /= pivot
        tl.store(graph.outgoing + row, outgoing, word < k)
        tl.store(graph.incoming + row, incoming, word < k)
        tl.store(graph.pivots + k, pivot)
        if WITH_TANGENTS:
            outgoing_tangent, incoming_tangent = tl.split(tangents + direct_tangents)
            pivot_tangent = tl.sum(tl.where(_is_in_pivot(graph, word, k), incoming_tangent, 0.0), 0)
            tl.store(graph.outgoing + tangent_row, (outgoing_tangent - outgoing * pivot_tangent) / pivot, word < k)
            tl.store(graph.incoming + tangent_row, incoming_tangent, word < k)
            tl.store(graph.pivots + graph.tangent_offset + k, pivot_tangent)
        tl.debug_barrier()
    pivots = tl.load(graph.pivots + word, (word > 0) & (word <= graph.length), 1.0)
    return tl.sum(tl.log(pivots.to(tl.float64)), 0)


@triton.jit
def _differentiate_elimination(
    graph: _Graph, WITH_TANGENTS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    """Overwrite W with G, a row and a column at each step. Return a bound on Σ G, which covers its cancellation."""
    word = tl.arange(0, WIDTH)
    sensitivities = tl.zeros([WIDTH], graph.arcs.dtype.element_ty)
    for k in range(1, graph.length + 1):
        row, is_in_pivot = k * graph.size + word, _is_in_pivot(graph, word, k)
        incoming, inverse_pivot = tl.load(graph.incoming + row, word < k, 0.0), 1.0 / tl.load(graph.pivots + k)
        if WITH_TANGENTS:
            incoming_tangent = tl.load(graph.incoming + graph.tangent_offset + row, word < k, 0.0)
            log_pivot_tangent = tl.load(graph.pivots + graph.tangent_offset + k) * inverse_pivot
        factors = graph.incoming + k * graph.size, graph.outgoing + k * graph.size
        sums, tangents = _combine_rows(
            graph, (graph.by_head, graph.by_modifier), factors, 1, 0, k, k, WITH_TANGENTS, WIDTH, ROWS
        )
        from_word, into_word = tl.split(sums)
        from_word *= inverse_pivot
        by_pivot = (1 - tl.sum(incoming * into_word, 0)) * inverse_pivot
        if WITH_TANGENTS:
            from_tangent, into_tangent = tl.split(tangents)
            child_count_tangent = tl.sum(incoming_tangent * into_word + incoming * into_tangent, 0)
            into_tangent -= tl.where(
                is_in_pivot, child_count_tangent * inverse_pivot + by_pivot * log_pivot_tangent, 0.0
            )
            from_tangent = from_tangent * inverse_pivot - from_word * log_pivot_tangent
            _store_derivatives(graph, graph.tangent_offset, k, from_tangent, into_tangent)
        into_word += tl.where(is_in_pivot, by_pivot, 0.0)
        _store_derivatives(graph, 0, k, from_word, into_word)
        sensitivities += tl.where(word < k, tl.abs(from_word) + tl.abs(into_word) + inverse_pivot, 0.0)
        tl.debug_barrier()
    return tl.sum(sensitivities, 0)


@triton.jit
def _store_derivatives(
    graph: _Graph, offset: tl.tensor, k: tl.tensor, from_word: tl.tensor, into_word: tl.tensor
) -> None:
    """Store row k and column k of G, or of its tangent, and of the transpose."""
    word = tl.arange(0, from_word.shape[0])
    row, column = offset + k * graph.size + word, offset + word * graph.size + k
    tl.store(graph.by_head + row, from_word, word < k)
    tl.store(graph.by_modifier + column, from_word, word < k)
    tl.store(graph.by_modifier + row, into_word, word < k)
    tl.store(graph.by_head + column, into_word, word < k)


@triton.jit
def _store_marginals(
    graph: _Graph, directions: tl.tensor, outputs: tl.tensor, shifts: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> None:
    """Store G times the unfloored weights, or the tangent of that, and 0 in ignored cells.

    Each word's marginals are normalised to 1, or else the entropy would multiply their rounding error by any shift.
    """
    word = tl.arange(0, WIDTH)[None, :]
    sums = tl.zeros([WIDTH], shifts.dtype)
    for is_storing in tl.static_range(2):
        for first in range(0, graph.size if is_storing else graph.length + 1, ROWS):
            head = first + tl.arange(0, ROWS)[:, None]
            scores, is_arc = _load_arcs(graph, head, WIDTH)
            cell = head * graph.size + word
            derivatives = tl.maximum(tl.load(graph.by_head + cell, is_arc, 0.0), 0.0)
            if is_storing and directions is not None:
                derivatives *= tl.load(directions + cell, scores > -INF, 0.0)
                derivatives += tl.load(graph.by_head + graph.tangent_offset + cell, is_arc, 0.0)
            values = derivatives * tl.exp(scores - shifts[None, :])
            if is_storing:
                exists = (head < graph.size) & (word < graph.size)
                tl.store(outputs + cell, tl.where(is_arc, values / sums[None, :], 0.0), exists)
            else:
                sums += tl.sum(values, 0)
