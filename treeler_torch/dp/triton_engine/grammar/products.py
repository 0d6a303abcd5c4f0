"""Tiles of matrix products in log space, and their derivatives.

Each element of a tile has its own running maximum and sum, so the inner loop of a product has no reduction.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import INF, Accumulator, add_atomically


class Operand(NamedTuple):
    """A factor of a product. Its k-th term is at `base + offsets + k * stride`, and is -inf outside `mask`."""

    base: tl.tensor
    offsets: tl.tensor
    stride: tl.tensor
    mask: tl.tensor


@triton.jit
def load_operand(operand: Operand, k: tl.tensor) -> tl.tensor:
    return tl.load(operand.base + operand.offsets + k * operand.stride, operand.mask, -INF).to(tl.float64)


@triton.jit
def accumulate_products(accumulator: Accumulator, left: Operand, right: Operand, count: tl.tensor) -> Accumulator:
    """Add the first `count` terms left ⊗ right to each element of the accumulator, with one `exp` for each."""
    maximum, total = accumulator
    for k in range(count):
        term = load_operand(left, k) + load_operand(right, k)
        difference = (term - maximum).to(total.dtype)
        ratio = tl.exp(-tl.abs(difference))
        total = tl.where(difference > 0, total * ratio + 1, total + ratio)
        maximum = tl.where(term > maximum, term, maximum)
    return Accumulator(maximum, total)


@triton.jit
def reduce_rows(accumulator: Accumulator) -> Accumulator:
    """Combine the elements of each row of a tile into a column."""
    maximum = tl.max(accumulator.maximum, 1, keep_dims=True)
    ratios = tl.exp((accumulator.maximum - maximum).to(accumulator.sum_or_index.dtype))
    return Accumulator(maximum, tl.sum(accumulator.sum_or_index * ratios, 1, keep_dims=True))


@triton.jit
def finalize_products(accumulator: Accumulator, maximize: tl.tensor) -> tl.tensor:
    """Return the log-sum-exp of the terms, or their maximum if `maximize` is 1. Both are NaN if a term was."""
    maximum, total = accumulator
    return maximum + tl.where((maximize != 0) & (total > 0), 0.0, tl.log(total))


@triton.jit
def divide_marginals(marginals: tl.tensor, totals: tl.tensor) -> tl.tensor:
    """Return the weights w for which a term's marginal is w · exp(term - maximum)."""
    return tl.where(totals == 0, 0.0, marginals / totals)


@triton.jit
def backpropagate_products(
    marginals: tl.tensor,
    accumulator: Accumulator,
    left: Operand,
    right: Operand,
    count: tl.tensor,
    left_marginals: tl.tensor,
    right_marginals: tl.tensor,
) -> None:
    """Distribute the `marginals` of a tile of products over the terms of the column `left` and of the row `right`.

    `accumulator` is empty. `left_marginals` and `right_marginals` point to the sums for term 0.
    """
    maximum, total = accumulate_products(accumulator, left, right, count)
    weights = divide_marginals(marginals, total)
    for k in range(count):
        shares = weights * tl.exp((load_operand(left, k) + load_operand(right, k) - maximum).to(total.dtype))
        shares = tl.where(left.mask & right.mask, shares, 0.0)
        add_atomically(left_marginals + k * left.stride, tl.sum(shares, 1, keep_dims=True), left.mask)
        add_atomically(right_marginals + k * right.stride, tl.sum(shares, 0, keep_dims=True), right.mask)


@triton.jit
def accumulate_marginals(
    marginals: tl.tensor,
    factor: tl.tensor,
    cofactor: Operand,
    maxima: tl.tensor,
    weights: tl.tensor,
    item_stride: tl.tensor,
    count: tl.tensor,
) -> tl.tensor:
    """Add the marginals of the terms factor ⊗ cofactor[k], where the k-th belongs to the item at k · `item_stride`."""
    for k in range(count):
        difference = factor + load_operand(cofactor, k) - tl.load(maxima + k * item_stride)
        marginals += tl.load(weights + k * item_stride) * tl.exp(difference.to(marginals.dtype))
    return marginals
