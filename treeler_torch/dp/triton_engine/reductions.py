"""⊕ over terms that arrive a tile at a time: log-sum-exp, or max with the index of the first maximal term.

Scores are added and compared in float64, so no shift or length costs accuracy, and no range is lost. Only differences
from a maximum are exponentiated, in the dtype of the scores, which spares float32 scores the slow float64 `exp`.
"""

import sys
from math import inf
from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch import constants
from treeler_torch.dp import problem

INF = tl.constexpr(inf)
IGNORE_INDEX = tl.constexpr(constants.IGNORE_INDEX)
MAX_SCORE_MAGNITUDE = tl.constexpr(problem.MAX_SCORE_MAGNITUDE)
_LOWEST = tl.constexpr(-sys.float_info.max)


class Accumulator(NamedTuple):
    """A partial ⊕. It is a log-sum-exp if `sum_or_index` is a float, and a max if it is an integer."""

    maximum: tl.tensor
    sum_or_index: tl.tensor  # Σ exp(term - maximum), or the index of the first maximal term


@triton.jit
def create_accumulator(like: tl.tensor, DTYPE: tl.constexpr) -> Accumulator:
    """Create an empty ⊕ shaped like `like`. A sum starts from a finite maximum, which avoids -inf minus -inf."""
    return Accumulator(
        tl.full(like.shape, -INF if DTYPE.is_int() else _LOWEST, tl.float64), tl.full(like.shape, 0, DTYPE)
    )


@triton.jit
def accumulate_terms(accumulator: Accumulator, terms: tl.tensor, first_index: tl.tensor) -> Accumulator:
    """Reduce float64 `terms` along axis 0 into the accumulator. Their indices start at `first_index`.

    A max counts NaN as +inf. A comparison would drop it, and could leave threads with different argmax indices.
    """
    if accumulator.sum_or_index.dtype.is_int():
        maximum, index = tl.max(tl.where(terms == terms, terms, INF), 0, return_indices=True)
        sum_or_index = tl.where(maximum > accumulator.maximum, first_index + index, accumulator.sum_or_index)
        maximum = tl.maximum(maximum, accumulator.maximum)
    else:
        maximum = tl.maximum(tl.max(terms, 0), accumulator.maximum)
        sum_or_index = tl.sum(tl.exp((terms - maximum).to(accumulator.sum_or_index.dtype)), 0)
        sum_or_index += accumulator.sum_or_index * tl.exp(
            (accumulator.maximum - maximum).to(accumulator.sum_or_index.dtype)
        )
    return Accumulator(maximum, sum_or_index)


@triton.jit
def finalize_accumulator(accumulator: Accumulator) -> tl.tensor:
    """Return the ⊕ in float64. It is NaN if any term was NaN."""
    if accumulator.sum_or_index.dtype.is_int():
        value = accumulator.maximum + tl.where(accumulator.maximum == INF, -INF, 0.0)
    else:
        value = accumulator.maximum + tl.log(accumulator.sum_or_index)
    return value


@triton.jit
def compute_correction(accumulator: Accumulator) -> tl.tensor:
    """Return the factor that makes exp(term - finalize(accumulator)) sum to 1 despite rounding."""
    rounded = tl.exp((finalize_accumulator(accumulator) - accumulator.maximum).to(accumulator.sum_or_index.dtype))
    return rounded / tl.where(accumulator.sum_or_index == 0, 1.0, accumulator.sum_or_index)


@triton.jit
def compute_ratio(part: tl.tensor, whole: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Return exp(part - whole), where `part` is a term of the log-sum-exp `whole`; 0 if both are -inf."""
    return tl.exp((part - tl.where(whole == -INF, 0.0, whole)).to(DTYPE))


@triton.jit
def load_scores(pointers: tl.tensor, mask: tl.tensor, OTHERWISE: tl.constexpr = -INF) -> tl.tensor:
    """Load scores as float64. `mask` may have more axes than `pointers`."""
    pointers, mask = tl.broadcast(pointers, mask)
    return tl.load(pointers, mask, OTHERWISE).to(tl.float64)


@triton.jit
def add_atomically(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Add to memory that only this program uses. Unlike a load and a store, this does not stall on the old values."""
    tl.atomic_add(pointers, values, mask, sem="relaxed", scope="cta")


@triton.jit
def fill_memory(pointer: tl.tensor, count: tl.tensor, value: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Store `value` in `count` consecutive elements."""
    for first in range(0, count, BLOCK):
        offsets = first + tl.arange(0, BLOCK)
        tl.store(pointer + offsets, value, offsets < count)


@triton.jit
def store_reduction(
    chart: tl.tensor, backward_data: tl.tensor, items: tl.tensor, accumulator: Accumulator, mask: tl.tensor
) -> None:
    """Store a ⊕ in `chart`, and its argmax or its correction in `backward_data` unless that is None."""
    tl.store(chart + items, finalize_accumulator(accumulator), mask)
    if backward_data is not None:
        if accumulator.sum_or_index.dtype.is_int():
            tl.store(backward_data + items, accumulator.sum_or_index, mask)
        else:
            tl.store(backward_data + items, compute_correction(accumulator), mask)


@triton.jit
def has_marginals(log_z: tl.tensor) -> tl.tensor:
    """Return whether to run a backward pass: not if `log_z` is -inf, or so low that it has absorbed ordinary scores."""
    return (log_z < -MAX_SCORE_MAGNITUDE) == 0
