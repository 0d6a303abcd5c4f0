"""Semirings for the torch engine. A value is a vector along the last axis of a tensor; its size is called S."""

from abc import ABC, abstractmethod
from math import inf
from typing import Any

import torch
from torch import Tensor


class Semiring(ABC):
    """How the scores of parts combine within a structure (⊗) and across structures (⊕)."""

    @abstractmethod
    def lift(self, scores: Tensor) -> Tensor:
        """Convert scores [...] into floating-point values [..., S]: 0 into the one, and -inf into the zero."""

    @abstractmethod
    def times(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the ⊗ of two tensors of values [..., S], with broadcasting."""

    @abstractmethod
    def sum(self, values: Tensor, dim: int) -> Tensor:
        """Return the ⊕ along `dim`, which is counted from the left, and removed."""

    def one(self, like: Tensor) -> Tensor:
        """Return the identity of ⊗, [S], with the dtype and device of `like`."""
        return self.lift(like.new_zeros(()))

    def zero(self, like: Tensor) -> Tensor:
        """Return the identity of ⊕, [S], with the dtype and device of `like`."""
        return self.lift(like.new_full((), -inf))


class LogSemiring(Semiring):
    """Computes log Z. Its gradient is the marginals."""

    def lift(self, scores: Tensor) -> Tensor:
        return scores.unsqueeze(-1)

    def times(self, left: Tensor, right: Tensor) -> Tensor:
        return left + right

    def sum(self, values: Tensor, dim: int) -> Tensor:
        return _LogSumExp.apply(values, dim)


class MaxSemiring(LogSemiring):
    """Computes the best score. Its gradient marks the parts of the best structure; the first term wins a tie."""

    def sum(self, values: Tensor, dim: int) -> Tensor:
        return values.max(dim).values


class SamplingSemiring(LogSemiring):
    """Computes log Z. Each backward pass marks the parts of a new sample."""

    def __init__(self, generator: torch.Generator | None) -> None:
        self.generator = generator

    def sum(self, values: Tensor, dim: int) -> Tensor:
        return _SampledLogSumExp.apply(values, dim, self.generator)


class TopKSemiring(Semiring):
    """Computes the k best scores, in the order of their derivations: so ties break as they do in the other engines."""

    def __init__(self, k: int) -> None:
        self.k = k

    def lift(self, scores: Tensor) -> Tensor:
        return torch.nn.functional.pad(scores.unsqueeze(-1), (0, self.k - 1), value=-inf)

    def times(self, left: Tensor, right: Tensor) -> Tensor:
        return self._select_k_best((left.unsqueeze(-1) + right.unsqueeze(-2)).flatten(-2))

    def sum(self, values: Tensor, dim: int) -> Tensor:
        return self._select_k_best(values.movedim(dim, -2).flatten(-2))

    def _select_k_best(self, values: Tensor) -> Tensor:
        best = values.detach().argsort(dim=-1, descending=True, stable=True)[..., : self.k]
        return values.gather(-1, best.sort(-1).values)


class _LogSumExp(torch.autograd.Function):
    """`logsumexp` whose derivatives are not NaN where every term is -inf, and add up to 1 however large the terms."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, dim: int) -> Tensor:
        ctx.save_for_backward(values)
        ctx.dim = dim
        return values.logsumexp(dim)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (values,) = ctx.saved_tensors
        return grad.unsqueeze(ctx.dim) * values.clamp(min=torch.finfo(values.dtype).min).softmax(ctx.dim), None


class _SampledLogSumExp(torch.autograd.Function):
    """`logsumexp` that sends its whole gradient to one term, drawn by the Gumbel-max trick."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, dim: int, generator: torch.Generator | None) -> Tensor:
        ctx.save_for_backward(values)
        ctx.dim, ctx.generator = dim, generator
        return values.logsumexp(dim)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (values,) = ctx.saved_tensors
        sampled_index = sample_categorical(values, ctx.dim, ctx.generator).unsqueeze(ctx.dim)
        return torch.zeros_like(values).scatter_(ctx.dim, sampled_index, grad.unsqueeze(ctx.dim)), None, None


def sample_categorical(log_weights: Tensor, dim: int, generator: torch.Generator | None) -> Tensor:
    """Sample an index along `dim`, in proportion to exp(`log_weights`)."""
    uniform = torch.empty_like(log_weights).uniform_(torch.finfo(log_weights.dtype).tiny, 1, generator=generator)
    return (log_weights - uniform.log_().neg_().log_()).argmax(dim)
