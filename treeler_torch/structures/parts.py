"""The indices of a given structure's parts in the score tensors, and the scores and counts that follow from them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores, get_accumulation_dtype
from treeler_torch.dp.tracing import is_traced, needs_grad


class Selection(NamedTuple):
    """The parts that structures take from one score tensor: at most one for each of P positions."""

    cell: Tensor  # [B, P]: an index into a sentence's flattened scores, in range even where it is unused
    used: Tensor  # [B, P]


class Fault(NamedTuple):
    """A reason why some structures are invalid, whatever the scores."""

    where: Tensor  # [B, P]
    reason: str


Selections = Sequence[Selection | None]
_Shapes = list[tuple[torch.Size, bool] | None]


def gather_part_scores(problem: Problem, selections: Selections) -> dict[int, Tensor]:
    """Return the scores [B, P] at each selection's indices, used or not, keyed by the index of their tensor."""
    part_scores = {}
    for index, is_shared in enumerate(problem.recurrence.shared(problem.scores)):
        scores, selection = problem.scores[index], selections[index]
        if scores is None or selection is None or (index and not scores.numel()):
            continue
        part_scores[index] = (
            scores.flatten()[selection.cell] if is_shared else scores.flatten(1).gather(1, selection.cell)
        )
    return part_scores


def sum_part_scores(problem: Problem, selections: Selections) -> Tensor:
    """Return the total score [B] of the selected parts, in float64."""
    if not is_traced() and needs_grad(problem.scores):
        return _PartScoreSum.apply(problem, selections, *problem.scores)
    part_scores = gather_part_scores(problem, selections)
    is_used = torch.cat([s.used for index, s in enumerate(selections) if s and index in part_scores], 1)
    dtype = get_accumulation_dtype(problem.primary_scores)
    return torch.cat(list(part_scores.values()), 1).where(is_used, 0).sum(1, dtype=dtype)


def count_parts(problem: Problem, selections: Selections) -> Scores:
    """Return how often each part is selected, shaped like the scores."""
    cell = next(selection.cell for selection in selections if selection)  # under vmap, this maps the counts too
    return _scatter_weights(_get_shapes(problem), selections, cell.new_ones((), dtype=problem.primary_scores.dtype))


class _PartScoreSum(torch.autograd.Function):
    """`sum_part_scores` as one autograd node, in place of several for each score tensor."""

    @staticmethod
    def forward(ctx: Any, problem: Problem, selections: Selections, *_: Tensor | None) -> Tensor:
        ctx.shapes, ctx.selections, ctx.dtype = _get_shapes(problem), selections, problem.primary_scores.dtype
        return sum_part_scores(problem, selections)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_scatter_weights(ctx.shapes, ctx.selections, weights.to(ctx.dtype).unsqueeze(1))


def _get_shapes(problem: Problem) -> _Shapes:
    """Return each score tensor's shape, and whether it is shared."""
    pairs = zip(problem.scores, problem.recurrence.shared(problem.scores), strict=True)
    return [None if scores is None else (scores.shape, is_shared) for scores, is_shared in pairs]


def _scatter_weights(shapes: _Shapes, selections: Selections, weights: Tensor) -> Scores:
    """Add each sentence's weight [B, 1] to its selected parts, in zeros of the given shapes."""
    totals: list[Tensor | None] = []
    for description, selection in zip(shapes, selections, strict=True):
        if description is None or selection is None:
            totals.append(None)
            continue
        (shape, is_shared), amounts = description, weights * selection.used
        total = amounts.new_zeros(shape)
        if total.numel() and is_shared:
            total.view(-1).scatter_add_(0, selection.cell.reshape(-1), amounts.reshape(-1))
        elif total.numel():
            total.flatten(1).scatter_add_(1, selection.cell, amounts)
        totals.append(total)
    return totals
