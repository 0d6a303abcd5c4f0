"""The conversion of an engine's choices to structures in the format that users see."""

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import ArcLists, Arcs, Brackets, MatrixTree, SummedSegments
from treeler_torch.dp.recurrences.labelled import Labelled, get_unlabelled


def convert_choices(problem: Problem, choices: Tensor, may_have_gaps: bool = False) -> Tensor:
    """Convert `choices` [B, ...] or [B, k, ...] to structures with the same leading axes.

    Dependency trees lose the root's column, and name a head rather than its index among the candidates. Labelled
    bracketings keep only the label. Summed segments mark a start only if it repeats the label before it. All other
    choices already are structures. With `may_have_gaps`, a tree's heads are a view of `choices`.
    """
    is_labelled, kind = type(problem.recurrence) is Labelled, type(get_unlabelled(problem.recurrence))
    if kind is Brackets:
        return choices[..., 1].contiguous() if is_labelled else choices
    if kind is SummedSegments:
        label_count, is_kept = problem.primary_scores.shape[2] // 2, choices != IGNORE_INDEX
        labels = choices % label_count
        repeats_label = (choices < label_count) & (get_preceding_values(labels, is_kept)[..., :-1] == labels)
        return torch.add(labels, repeats_label, alpha=label_count).where(is_kept, IGNORE_INDEX)
    if kind not in (Arcs, MatrixTree, ArcLists):
        return choices
    if kind is ArcLists:
        indices = choices[..., 0] if is_labelled else choices
        rows = indices if indices.dim() == 3 else indices[:, None]
        heads = problem.layout[1].gather(1, rows.clamp(min=0)).view_as(indices)
        heads = heads.where(indices != IGNORE_INDEX, IGNORE_INDEX)
        choices = torch.stack([heads, choices[..., 1]], -1) if is_labelled else heads
    word_axis = -2 if is_labelled else -1
    narrow = torch.narrow if may_have_gaps else torch.narrow_copy
    return narrow(choices, word_axis, 1, choices.shape[word_axis] - 1)


def stack_labels(choices: Tensor, labels: Tensor) -> Tensor:
    """Stack choices and their labels along a new last axis. An unused choice has no label."""
    return torch.stack([choices, labels.where(choices != IGNORE_INDEX, IGNORE_INDEX)], -1)


def get_preceding_values(values: Tensor, is_kept: Tensor) -> Tensor:
    """Return, for each boundary [..., N+1], the value [..., N] of the last kept position before it, or -1."""
    ranks = is_kept * torch.arange(1, values.shape[-1] + 1, device=values.device)
    return torch.constant_pad_nd(values, (1, 0), -1).gather(-1, torch.constant_pad_nd(ranks, (1, 0)).cummax(-1).values)
