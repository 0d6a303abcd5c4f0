"""Sums in probability space, where the inner loop needs no `exp`, with a bound on the error from underflow.

Scores are shifted and exponentiated into weights. Weights and partial sums are raised to at least `FLOOR`, so Z is
never underestimated, and it is overestimated by at most `FLOOR` times its derivatives by all those numbers. The
backward pass computes exactly these derivatives. Their sum is the *underflow sensitivity*. If it exceeds
`MAX_UNDERFLOW_SENSITIVITY`, a kernel returns NaN for log Z, and the sentence is recomputed in log space.
"""

from collections.abc import Callable
from math import log, nan
from typing import Any

from treeler_torch.numba_support.jit import inline
from treeler_torch.numba_support.simd import LOWEST_FINITE, Array, Vector, exp, maximum, select_if_less

FLOOR = 1e-300
MAX_UNDERFLOW_SENSITIVITY = 1e240
# A smaller marginal may come from `FLOOR` alone. It must be 0, or a score of -1e300 would count in an entropy.
MIN_MARGINAL = 1e5 * FLOOR * MAX_UNDERFLOW_SENSITIVITY

_MAX_ATTEMPT_COUNT = 3
_MAX_DRIFT = 300  # twice this is still within the range of `exp`

_LOG_FLOOR = log(FLOOR)


@inline
def is_in_range(total: float) -> bool:
    return 1e-200 < total < 1e200


@inline
def update_drift(drift: float, max_weight: float, width: int) -> float:
    """Return the log-weight per word of spans of `width` words, or the earlier `drift` if they are out of range."""
    return log(max_weight) / width if is_in_range(max_weight) else drift


def retry_with_rescaling(run_inside: Callable[..., tuple[float, float]]) -> Callable[..., float]:
    """Compile a function of `*arguments` that returns log Z in shifted weights, or NaN if no shift keeps Z in range.

    A tree's weight grows or shrinks by some factor for each word. `run_inside(correction, *arguments)` adds
    `correction` to each word's shift, and returns Z and the logarithm of that factor, the drift.
    """
    compiled = inline(run_inside)

    def retry(*arguments: Any) -> float:
        drift = 0.0
        for _ in range(_MAX_ATTEMPT_COUNT):
            total, drift = compiled(drift, *arguments)
            if is_in_range(total):
                return log(total)
            if not abs(drift) < _MAX_DRIFT:
                break
        return nan

    return inline(retry)


@inline
def compute_weights(shifted_scores: Vector) -> Vector:
    """Return exp(`shifted_scores`), but at least `FLOOR`; a score of -inf gives exactly 0."""
    return select_if_less(shifted_scores, LOWEST_FINITE, 0.0, exp(maximum(_LOG_FLOOR, shifted_scores)))


@inline
def flush_small_marginals(marginals: Vector) -> Vector:
    """Set marginals below `MIN_MARGINAL` to 0, including those that rounding made negative."""
    return select_if_less(marginals, MIN_MARGINAL, 0.0, marginals)


@inline
def sum_logarithms(scales: Array) -> float:
    """Return the sum of the logarithms of `scales`, each from 1e-200 to 1 / `FLOOR`, with few calls of `log`."""
    total, product = 0.0, 1.0
    for scale in scales:
        if 1e-100 < product < 1e7:
            product *= scale
        else:
            total, product = total + log(product), scale
    return total + log(product)
