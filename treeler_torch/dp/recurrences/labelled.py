"""Labelled arcs and spans: each part's labels are reduced by ⊕ before the unlabelled recurrence runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from treeler_torch.dp.problem import Problem, Recurrence, Scores, masked, require_tensor
from treeler_torch.dp.recurrences.arc_lists import ArcLists
from treeler_torch.dp.recurrences.matrix_tree import get_valid_arc_mask
from treeler_torch.dp.recurrences.sequences import INDEPENDENT
from treeler_torch.dp.recurrences.spans import Brackets
from treeler_torch.dp.semirings import Semiring


@dataclass(frozen=True)
class Labelled(Recurrence):
    """A tree recurrence whose primary scores have a last axis of labels.

    A *cell* is an arc or a span, without its label. Choices gain a last axis of size 2: the choice and its label.
    """

    inner: Recurrence

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        labels = require_tensor(values[0])
        labels = masked(labels, get_valid_cell_mask(self.inner, layout, labels.shape[2]), semiring.one(labels))
        return self.inner.inside(semiring, [semiring.sum(labels, 3), *values[1:]], layout)

    def get_choices_shape(self, primary_shape: Sequence[int]) -> tuple[int, ...]:
        return (*self.inner.get_choices_shape(primary_shape[:-1]), 2)


def with_labelled_variant(recurrence: Recurrence) -> tuple[Recurrence, Recurrence]:
    """Return `recurrence` and its labelled variant, as a pair to index by whether the scores have labels."""
    return recurrence, Labelled(recurrence)


def get_unlabelled(recurrence: Recurrence) -> Recurrence:
    """Return the recurrence inside a `Labelled` one, and any other as it is."""
    return recurrence.inner if type(recurrence) is Labelled else recurrence


def get_valid_cell_mask(recurrence: Recurrence, layout: Sequence[Tensor], size: int) -> Tensor:
    """Return the mask [B, N+1 or K, N+1] of the arcs or spans that a tree recurrence reads. `size` is N+1."""
    if isinstance(recurrence, ArcLists):
        return layout[1] >= 0
    if isinstance(recurrence, Brackets):
        fencepost = torch.arange(size, device=layout[0].device)
        return (fencepost[:, None] < fencepost) & (fencepost <= layout[0].view(-1, 1, 1))
    return get_valid_arc_mask(layout[0], size)


def build_label_problem(problem: Problem, skip_ignored_cells: bool = True) -> Problem:
    """Turn each cell of a labelled problem into a sentence of its own, which chooses one label: [cells, 1, L]."""
    scores = problem.primary_scores
    rows = scores.reshape(-1, 1, scores.shape[3])
    if not skip_ignored_cells:
        return Problem(INDEPENDENT, [rows], [])
    is_valid = get_valid_cell_mask(get_unlabelled(problem.recurrence), problem.layout, scores.shape[2])
    return Problem(INDEPENDENT, [rows], [is_valid.reshape(-1, 1)])
