"""Dependency trees whose arcs may cross."""

from typing import NamedTuple

from torch import Tensor

from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import MatrixTree
from treeler_torch.dp.recurrences.labelled import with_labelled_variant
from treeler_torch.structures.checks import Lengths, check_chart
from treeler_torch.structures.dependency import DependencyTree

_RECURRENCES = {single_root: with_labelled_variant(MatrixTree(single_root)) for single_root in (False, True)}


class ArcParts(NamedTuple):
    arcs: Tensor


class NonProjectiveTree(DependencyTree[ArcParts], builtin=True):
    """Heads [B, N] of words 1 to N, where 0 is the root; with labels, [B, N, 2] of head and label.

    Args:
        arcs: [B, N+1, N+1] or [B, N+1, N+1, L], by head and modifier. Column 0 and the diagonal are ignored.
        lengths: [B], not counting the root.
        single_root: whether the root has exactly one child.
    """

    def __init__(
        self,
        arcs: Tensor,
        *,
        lengths: Lengths = None,
        single_root: bool = True,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        check_chart("arcs", arcs)
        super().__init__(ArcParts(arcs), lengths, bool(single_root), backend, validate)

    def problem(self) -> Problem:
        return Problem(_RECURRENCES[self.single_root][int(self.labelled)], self.scores, (self.lengths,))
