"""Forward-mode derivatives of log-sum-exp and of its backward pass, which give Hessian-vector products.

A *tangent* is a value's derivative as the scores move in a direction. The tangent of a sum of scores is the sum of
their tangents, so kernels compute the tangents of their terms with the code that computes the terms.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import Accumulator, accumulate_terms, create_accumulator


class TangentAccumulator(NamedTuple):
    """The tangent of a partial log-sum-exp, which is a weighted mean.

    Both sums are float64 sums of the same weights, so an offset common to all the tangents costs no accuracy.
    """

    weighted_sum: tl.tensor
    weight_sum: tl.tensor


@triton.jit
def create_tangent_accumulator(like: tl.tensor) -> TangentAccumulator:
    return TangentAccumulator(tl.full(like.shape, 0, tl.float64), tl.full(like.shape, 0, tl.float64))


@triton.jit
def accumulate_with_tangents(
    accumulator: Accumulator,
    tangent_accumulator: TangentAccumulator,
    terms: tl.tensor,
    term_tangents: tl.tensor,
    first_index: tl.tensor,
) -> tuple[Accumulator, TangentAccumulator]:
    """Call `accumulate_terms`, and also add `term_tangents` unless they are None."""
    updated = accumulate_terms(accumulator, terms, first_index)
    if term_tangents is not None:
        DTYPE: tl.constexpr = updated.sum_or_index.dtype
        weights = tl.exp((terms - updated.maximum).to(DTYPE)).to(tl.float64)
        decay = tl.exp((accumulator.maximum - updated.maximum).to(DTYPE))
        tangent_accumulator = TangentAccumulator(
            tangent_accumulator.weighted_sum * decay + tl.sum(scale_tangent(weights, term_tangents), 0),
            tangent_accumulator.weight_sum * decay + tl.sum(weights, 0),
        )
    return updated, tangent_accumulator


@triton.jit
def finalize_tangent(accumulator: TangentAccumulator) -> tl.tensor:
    """Return the tangent of the log-sum-exp; 0 if it is -inf."""
    return accumulator.weighted_sum / tl.where(accumulator.weight_sum == 0, 1.0, accumulator.weight_sum)


@triton.jit
def reduce_with_tangents(
    terms: tl.tensor, term_tangents: tl.tensor, like: tl.tensor, DTYPE: tl.constexpr
) -> tuple[Accumulator, tl.tensor]:
    """Return the log-sum-exp of one tile, shaped like `like`, and its tangent: 0 if `term_tangents` is None."""
    empty, empty_tangent = create_accumulator(like, DTYPE), create_tangent_accumulator(like)
    accumulator, tangent_accumulator = accumulate_with_tangents(empty, empty_tangent, terms, term_tangents, 0)
    return accumulator, finalize_tangent(tangent_accumulator)


@triton.jit
def compute_share_tangent(
    ratio: tl.tensor, marginal: tl.tensor, marginal_tangent: tl.tensor, log_ratio_tangent: tl.tensor
) -> tl.tensor:
    """Return the tangent of `ratio * marginal`."""
    return scale_tangent(ratio, marginal_tangent + marginal * log_ratio_tangent.to(ratio.dtype))


@triton.jit
def scale_tangent(weight: tl.tensor, tangent: tl.tensor) -> tl.tensor:
    """Return `weight * tangent`, or 0 where `weight` is 0, since the tangent of -inf may be anything."""
    return tl.where(weight == 0, 0.0, weight * tangent.to(weight.dtype))
