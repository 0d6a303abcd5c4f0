"""The product of a vector and a matrix of logarithms: out[k] = log Σ{j} exp(sources[j] + scores[j, k]).

The functions take `LANES` columns at a time. They write each source's term to `terms` [source, lane] as a weight, and
return the weights' sum and the logarithm of the factor that they were divided by. So the product is
`log(total) + offset`, and its derivative by a source or a score is `term / total`.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    LOWEST_FINITE,
    Array,
    Vector,
    any_less,
    exp,
    keep_first_lanes,
    load,
    load_masked,
    maximum,
    pad_to_lanes,
    reduce_max,
    splat,
    store,
)

_MIN_SCALED_SUM = 1e-200  # a smaller sum of scaled weights may have lost terms to underflow


class ScaledMatrix(NamedTuple):
    """A square matrix whose weights are computed once, so that a product takes one `exp` for each source."""

    scores: Array  # [source, column]
    weights: Array  # [source, padded column]: exp(score - shift)
    shifts: Array  # [padded column]: its largest score
    source_weights: Array  # [padded source]: those of the latest `scale_sources`


@subroutine
def scale_matrix(scores: Array) -> ScaledMatrix:
    size = len(scores)
    rows = np.empty((size + 2, pad_to_lanes(size)))
    for column in range(0, size, LANES):
        shifts = splat(LOWEST_FINITE)
        for source in range(size):
            shifts = maximum(load_masked(scores, (source, column), size - column, -inf), shifts)
        store(rows, (size, column), shifts)
        for source in range(size):
            store(rows, (source, column), exp(load_masked(scores, (source, column), size - column, -inf) - shifts))
    return ScaledMatrix(scores, rows[:size], rows[size], rows[size + 1])


@inline
def scale_sources(matrix: ScaledMatrix, sources: Array) -> float:
    """Prepare `compute_scaled_terms` for `sources`, and return their shift."""
    size, maxima = len(matrix.scores), splat(LOWEST_FINITE)
    for source in range(0, size, LANES):
        maxima = maximum(load_masked(sources, source, size - source, -inf), maxima)
    shift = reduce_max(maxima)
    for source in range(0, size, LANES):
        store(matrix.source_weights, source, exp(load_masked(sources, source, size - source, -inf) - shift))
    return shift


@inline
def compute_scaled_terms(
    matrix: ScaledMatrix, sources: Array, shift: float, column: int, terms: Array
) -> tuple[Vector, Vector]:
    """Compute the terms from the weights, or by `compute_terms` if underflow could matter."""
    size, total = len(matrix.scores), splat(0.0)
    for source in range(size):
        term = load(matrix.weights, (source, column)) * matrix.source_weights[source]
        store(terms, (source, 0), term)
        total += term
    if any_less(keep_first_lanes(total, size - column, 1.0), _MIN_SCALED_SUM):
        return compute_terms(matrix.scores, sources, column, terms)
    return total, load(matrix.shifts, column) + shift


@inline
def compute_terms(scores: Array, sources: Array, column: int, terms: Array) -> tuple[Vector, Vector]:
    """Compute the terms with one `exp` each."""
    offset = splat(LOWEST_FINITE)
    for source in range(len(scores)):
        term = load_masked(scores, (source, column), scores.shape[1] - column, -inf) + sources[source]
        store(terms, (source, 0), term)
        offset = maximum(term, offset)
    return exponentiate_terms(terms, len(scores), offset), offset


@inline
def exponentiate_terms(terms: Array, count: int, maxima: Vector) -> Vector:
    """Replace the first `count` terms by exp(term - maximum), and return their sum: 0, or at least 1."""
    shifts, sums = maximum(LOWEST_FINITE, maxima), splat(0.0)
    for row in range(count):
        store(terms, (row, 0), exp(load(terms, (row, 0)) - shifts))
        sums += load(terms, (row, 0))
    return sums
