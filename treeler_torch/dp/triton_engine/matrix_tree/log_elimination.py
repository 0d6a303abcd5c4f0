"""The elimination of a sentence's words in log space, which cannot lose range.

Nothing in the table moves. `order` lists the root and then the words, and each step swaps the word that it eliminates
to the end of those that remain, so step k works on the slots below k. A tile is [modifier, head], because Triton
spreads a warp along the first axis of a gather, and a head's arcs are contiguous.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import (
    INF,
    accumulate_terms,
    compute_ratio,
    create_accumulator,
    finalize_accumulator,
    load_scores,
)
from treeler_torch.dp.triton_engine.tangents import (
    accumulate_with_tangents,
    create_tangent_accumulator,
    finalize_tangent,
    scale_tangent,
)


class Graph(NamedTuple):
    """Pointers to one sentence's scores and log weights, or to their tangents."""

    arcs: tl.tensor
    table: tl.tensor  # [head, modifier]
    pivots: tl.tensor  # [step]
    order: tl.tensor  # [slot]
    word_count: tl.tensor
    size: tl.tensor  # N + 1
    single_root: tl.tensor
    offsets: tl.tensor  # the indices along one side of a tile


class Words(NamedTuple):
    """A block of heads or modifiers."""

    positions: tl.tensor
    exist: tl.tensor


@triton.jit
def eliminate_words(graph: Graph, tangents: Graph) -> tl.tensor:
    """Fill the table, the order and the pivots, with their `tangents` unless those are None. Returns log Z."""
    for first in range(0, graph.word_count + 1, graph.offsets.shape[0]):
        tl.store(graph.order + first + graph.offsets, first + graph.offsets, first + graph.offsets <= graph.word_count)
    tl.debug_barrier()
    log_z, next_slot = (
        tl.full([], 0, tl.float64),
        _update_table(graph, tangents, graph.word_count + 1, None, None, None),
    )
    for k in range(graph.word_count, 0, -1):
        word, displaced = tl.load(graph.order + next_slot), tl.load(graph.order + k)
        tl.debug_barrier()
        tl.store(graph.order + next_slot, displaced, next_slot != k)
        tl.store(graph.order + k, word)
        tl.debug_barrier()
        pivot, pivot_tangent = _compute_pivot(graph, tangents, k, word)
        log_z += pivot
        next_slot = _update_table(graph, tangents, k, word, tl.where(pivot == -INF, 0.0, pivot), pivot_tangent)
    return log_z


@triton.jit
def _compute_pivot(graph: Graph, tangents: Graph, k: tl.tensor, word: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Store and return the log-sum of the arcs into `word` at step k, and its tangent."""
    accumulator = create_accumulator(graph.size, graph.arcs.dtype.element_ty)
    tangent_accumulator = create_tangent_accumulator(graph.size)
    for first in range(get_first_pivot_slot(graph, k), k, graph.offsets.shape[0]):
        heads = load_words(graph, first, k)
        weights = load_column(graph, word, heads)
        weight_tangents = load_column(tangents, word, heads) if tangents is not None else None
        accumulator, tangent_accumulator = accumulate_with_tangents(
            accumulator, tangent_accumulator, weights, weight_tangents, first
        )
    tl.store(graph.pivots + k, finalize_accumulator(accumulator))
    if tangents is not None:
        tl.store(tangents.pivots + k, finalize_tangent(tangent_accumulator))
    return finalize_accumulator(accumulator), finalize_tangent(tangent_accumulator)


@triton.jit
def _update_table(
    graph: Graph, tangents: Graph, k: tl.tensor, word: tl.tensor, pivot: tl.tensor, pivot_tangent: tl.tensor
) -> tl.tensor:
    """Add the paths through `word` to the arcs below slot k. If `word` is None, copy the scores into the table.

    Returns the slot with the heaviest arc that counts in a pivot, whose pivot is within a factor k of the largest.
    """
    DTYPE: tl.constexpr = graph.arcs.dtype.element_ty
    SIDE: tl.constexpr = graph.offsets.shape[0]
    heaviest = create_accumulator(graph.size, tl.int32)
    for first_modifier in range(1, k, SIDE):
        modifiers, maxima = load_words(graph, first_modifier, k), tl.full([SIDE, SIDE], -INF, tl.float64)
        for first_head in range(0, k, SIDE):
            heads = load_words(graph, first_head, k)
            cells, is_arc = get_cells(graph, heads, modifiers)
            weights = load_scores((graph.arcs if word is None else graph.table) + cells, is_arc)
            if tangents is not None:
                weight_tangents = load_scores((tangents.arcs if word is None else tangents.table) + cells, is_arc, 0.0)
            if word is not None:
                paths = load_paths(graph, word, pivot, heads, modifiers)
                if tangents is not None:
                    path_tangents = load_paths(tangents, word, pivot_tangent, heads, modifiers)
                    weight_tangents = _compute_log_add_tangent(weights, paths, weight_tangents, path_tangents, DTYPE)
                weights = _log_add(weights, paths, DTYPE)
                tl.debug_barrier()
            tl.store(graph.table + cells, weights, is_arc)
            if tangents is not None:
                tl.store(tangents.table + cells, weight_tangents, is_arc)
            maxima = tl.where(is_arc & (heads.positions >= graph.single_root) & (weights > maxima), weights, maxima)
        heaviest = accumulate_terms(heaviest, tl.max(maxima, 1), first_modifier - 1)
    tl.debug_barrier()
    return heaviest.sum_or_index + 1


@triton.jit
def load_paths(graph: Graph, word: tl.tensor, pivot: tl.tensor, heads: Words, modifiers: Words) -> tl.tensor:
    """Return the log weights of the paths from each head through `word` to each modifier."""
    outgoing = load_scores(graph.table + word * graph.size + modifiers.positions, modifiers.exist)
    return outgoing[:, None] + (load_column(graph, word, heads) - pivot)


@triton.jit
def load_column(graph: Graph, word: tl.tensor, heads: Words) -> tl.tensor:
    """Return the log weights of the arcs from `heads` into `word`."""
    return load_scores(graph.table + heads.positions * graph.size + word, heads.exist)


@triton.jit
def load_words(graph: Graph, first: tl.tensor, k: tl.tensor) -> Words:
    """Return the words in a block of slots from `first` on. Those below k exist."""
    slots = first + graph.offsets
    return Words(tl.load(graph.order + slots, slots < k, 0), slots < k)


@triton.jit
def get_cells(graph: Graph, heads: Words, modifiers: Words) -> tuple[tl.tensor, tl.tensor]:
    """Return the offsets of a tile of cells, and which of them are arcs."""
    head, modifier = heads.positions, modifiers.positions[:, None]
    return head * graph.size + modifier, heads.exist & modifiers.exist[:, None] & (head != modifier)


@triton.jit
def get_first_pivot_slot(graph: Graph, k: tl.tensor) -> tl.tensor:
    """Return the first slot whose arc counts in step k's pivot. A single root counts only in the last step."""
    return tl.where(k > 1, graph.single_root, 0)


@triton.jit
def _log_add(left: tl.tensor, right: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Return log(exp(left) + exp(right)). The comparisons keep a NaN, which `tl.maximum` would drop."""
    larger, smaller = tl.where(left > right, left, right), tl.where(left > right, right, left)
    return larger + tl.log(1 + compute_ratio(smaller, larger, DTYPE))


@triton.jit
def _compute_log_add_tangent(
    left: tl.tensor, right: tl.tensor, left_tangent: tl.tensor, right_tangent: tl.tensor, DTYPE: tl.constexpr
) -> tl.tensor:
    """Return the tangent of `_log_add`. The smaller term's share is the one that `DTYPE` holds accurately."""
    ratio = compute_ratio(tl.minimum(left, right), tl.maximum(left, right), DTYPE)
    of_larger, of_smaller = (
        tl.where(left > right, left_tangent, right_tangent),
        tl.where(left > right, right_tangent, left_tangent),
    )
    return of_larger + scale_tangent(ratio / (1 + ratio), of_smaller - of_larger)
