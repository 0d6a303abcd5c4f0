"""Helpers for cross-entropy and KL divergence, which are differences of log Z and expected scores in float64."""

from math import inf

import torch
from torch import Tensor

from treeler_torch.dp.problem import Scores, get_accumulation_dtype
from treeler_torch.dp.tracing import is_readable, is_traced


def align_scores(scores: Scores, other_scores: Scores) -> list[Tensor | None]:
    """Return `scores` in float64, broadcast to the shapes of `other_scores`, with zeros where only those are given."""
    aligned: list[Tensor | None] = []
    for tensor, other in zip(scores, other_scores, strict=True):
        if other is not None:
            tensor = torch.zeros_like(other) if tensor is None else tensor
            tensor = tensor.expand(torch.broadcast_shapes(tensor.shape, other.shape))
        aligned.append(None if tensor is None else tensor.to(get_accumulation_dtype(tensor)))
    return aligned


def build_conflict_scores(scores: Scores, other_scores: Scores) -> list[Tensor | None] | None:
    """Return scores that forbid what `scores` forbid, and are 1 for each part that only `other_scores` forbid.

    The result is None if there is no such part.
    """
    conflicts = [
        None if tensor is None else (tensor != -inf) & (False if other is None else other == -inf)
        for tensor, other in zip(scores, other_scores, strict=True)
    ]
    if all(mask is None or (is_readable(mask) and not mask.any()) for mask in conflicts):
        return None
    return [
        None if tensor is None or mask is None else mask.to(tensor.dtype).masked_fill(tensor == -inf, -inf)
        for tensor, mask in zip(scores, conflicts, strict=True)
    ]


def clamp_rounding_error(values: Tensor) -> Tensor:
    """Clamp a new tensor of non-negative quantities to 0 where rounding took it below. Derivatives are unchanged."""
    if is_traced():
        return values - values.detach().clamp(min=-1, max=0)
    values.detach().clamp_min_(0)  # which adds nothing to the graph
    return values
