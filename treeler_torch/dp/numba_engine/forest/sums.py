"""Inside and outside passes over a forest, with optional tangents: directional derivatives by the scores."""

from math import inf, log, nan

import numpy as np

from treeler_torch.dp.numba_engine.forest.graph import OUT, Forest, scatter_edge_values, sum_edge_values
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    exp,
    keep_first_lanes,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)


@subroutine
def run_inside(forest: Forest, values: Array, direction: Array, maximize: bool) -> Array:
    """Complete `values` [node], which has the scores, with each item's log-sum or best score over its derivations.

    Returns the tangents [node] of those, which are empty if `direction` is.
    """
    terms, edge_tangents = forest.terms, np.empty(len(forest.terms))
    tangents = np.zeros(len(values) if len(direction) else 0)
    values[forest.one], values[forest.one + 1 :] = 0.0, -inf
    for node in range(len(direction)):
        tangents[node] = direction[node]

    for index in range(len(forest.runs)):
        node = forest.runs[index, OUT]
        if forest.first_run[node] != index:
            continue
        edge_count, maxima, checksum = sum_edge_values(forest, node, values, terms), splat(-inf), splat(0.0)
        for edge in range(0, edge_count, LANES):
            maxima, checksum = (
                maximum(_load_terms(terms, edge, edge_count, -inf), maxima),
                checksum + _load_terms(terms, edge, edge_count, 0),
            )
        max_value = nan if np.isnan(reduce_sum(checksum)) else reduce_max(maxima)
        if maximize or not max_value > -inf:
            values[node] = max_value
            continue
        total = _exponentiate_terms(terms, edge_count, max_value)
        values[node] = max_value + log(total) if edge_count > 1 else max_value
        if len(direction):
            sum_edge_values(forest, node, tangents, edge_tangents)
            sums = splat(0.0)
            for edge in range(0, edge_count, LANES):
                sums += load(terms, edge) * _load_terms(edge_tangents, edge, edge_count, 0)
            tangents[node] = reduce_sum(sums) / total
    return tangents


@subroutine
def run_outside(forest: Forest, values: Array, tangents: Array) -> Array:
    """Return each node's marginal, or with `tangents` the marginal's tangent. The goal's value must be finite."""
    marginals, marginal_tangents = np.zeros(len(values)), np.zeros(len(tangents))
    probabilities, edge_tangents = forest.terms, np.empty(len(forest.terms))
    marginals[forest.goal] = 1.0
    for index in range(len(forest.runs) - 1, -1, -1):
        node = forest.runs[index, OUT]
        if forest.first_run[node] != index or not marginals[node]:
            continue
        edge_count, total = compute_edge_probabilities(forest, node, values)
        marginal = marginals[node] / total
        if len(tangents):
            sum_edge_values(forest, node, tangents, edge_tangents)
            marginal_tangent, tangent = marginal_tangents[node] / total, tangents[node]
            for edge in range(0, edge_count, LANES):
                store(
                    edge_tangents,
                    edge,
                    load(probabilities, edge) * ((load(edge_tangents, edge) - tangent) * marginal + marginal_tangent),
                )
            scatter_edge_values(forest, node, edge_tangents, marginal_tangents)
        for edge in range(0, edge_count, LANES):
            store(probabilities, edge, load(probabilities, edge) * marginal)
        scatter_edge_values(forest, node, probabilities, marginals)
    return marginal_tangents if len(tangents) else marginals


@inline
def compute_edge_probabilities(forest: Forest, node: int, values: Array) -> tuple[int, float]:
    """Write the probabilities of an item's edges to `forest.terms`, and return their number and their sum.

    The sum is 1 but for rounding, which large scores would magnify in an entropy if it were not divided out.
    """
    edge_count = sum_edge_values(forest, node, values, forest.terms)
    return edge_count, _exponentiate_terms(forest.terms, edge_count, values[node])


@inline
def _exponentiate_terms(terms: Array, edge_count: int, shift: float) -> float:
    if edge_count == 1:
        store(terms, 0, keep_first_lanes(splat(1.0), 1, 0))
        return 1.0
    sums = splat(0.0)
    for edge in range(0, edge_count, LANES):
        store(terms, edge, exp(_load_terms(terms, edge, edge_count, -inf) - shift))
        sums += load(terms, edge)
    return reduce_sum(sums)


@inline
def _load_terms(terms: Array, edge: int, edge_count: int, fill: float) -> Vector:
    # A whole load, unlike a masked one, can take what was just stored without waiting for the cache.
    return keep_first_lanes(load(terms, edge), edge_count - edge, fill)
