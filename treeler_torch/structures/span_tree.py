"""Binary bracketings."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import Brackets, tables
from treeler_torch.dp.recurrences.labelled import get_valid_cell_mask, with_labelled_variant
from treeler_torch.structures.base import Structure
from treeler_torch.structures.checks import Lengths, check_chart
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.value_checks import PositionFormat

_CKY = with_labelled_variant(Brackets(tables.CKY))


class SpanParts(NamedTuple):
    spans: Tensor


class SpanTree(Structure[SpanParts], builtin=True):
    """Charts [B, N+1, N+1]: the label of each of a binary tree's 2n - 1 spans (0 if there are none), else -100.

    Args:
        spans: [B, N+1, N+1] or [B, N+1, N+1, L], by fenceposts i < j. One-word spans and the whole sentence count.
        lengths: [B].
    """

    lengths: Tensor

    def __init__(
        self, spans: Tensor, *, lengths: Lengths = None, backend: Backend = "auto", validate: bool = True
    ) -> None:
        check_chart("spans", spans)
        super().__init__(SpanParts(spans), backend=backend, validate=validate)
        self.labelled = spans.dim() == 4
        self.lengths = self._prepare_lengths(lengths, spans.shape[1] - 1)

    def problem(self) -> Problem:
        return Problem(_CKY[int(self.labelled)], self.scores, (self.lengths,))

    def shape(self) -> tuple[int, ...]:
        return self.scores.spans.shape[:3]

    def words(self) -> Tensor:
        return self.lengths

    def get_valid_mask(self) -> Tensor:
        return get_valid_cell_mask(_CKY[0], (self.lengths,), self.shape()[1])

    def get_conflict_mask(self, parts: Tensor) -> Tensor:
        return self._find_right_crossings(parts) | self._find_right_crossings(parts.mT.flip(1, 2)).flip(1, 2).mT

    def locate(self, y: Tensor) -> Selections:
        cell = torch.arange(y.shape[1] ** 2, device=self.device) * self._get_label_count()
        return (
            Selection(cell + y.flatten(1).clamp(0, self._get_label_count() - 1), self._get_chosen_mask(y).flatten(1)),
        )

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        is_chosen, max_label = self._get_chosen_mask(y), self._get_label_count() - 1
        reason = f"the label is out of range: labels run from 0 to {max_label}, and -100 marks an unused span"
        yield Fault((is_chosen & (y != y.clamp(0, max_label))).flatten(1), reason)

    def faults(self, y: Tensor) -> Iterator[Fault]:
        is_chosen, fencepost = self._get_chosen_mask(y), self._get_fenceposts()
        yield Fault((is_chosen & self._find_right_crossings(is_chosen)).flatten(1), "the span crosses another")
        is_whole_sentence = (fencepost[:, None] == 0) & (fencepost == self.lengths.view(-1, 1, 1))
        has_too_few_spans = is_chosen.sum((1, 2)) < 2 * self.lengths - 1
        reason = "a binary tree over n words has 2n - 1 spans, those of one word included, and this has fewer"
        yield Fault((is_whole_sentence & has_too_few_spans.view(-1, 1, 1)).flatten(1), reason)

    def get_position_format(self) -> PositionFormat:
        return PositionFormat("span", columns=self.shape()[1])

    def _get_label_count(self) -> int:
        return self.scores.spans.shape[3] if self.labelled else 1

    def _get_fenceposts(self) -> Tensor:
        return torch.arange(self.shape()[1], device=self.device)

    def _get_chosen_mask(self, y: Tensor) -> Tensor:
        return self.get_valid_mask() & (y != IGNORE_INDEX)

    def _find_right_crossings(self, marked: Tensor) -> Tensor:
        """Return the spans [B, N+1, N+1] such that a `marked` span starts strictly inside them and ends after them."""
        fencepost = self._get_fenceposts()
        farthest_end = (marked * fencepost).amax(2)
        farthest_inner_end = (farthest_end[:, None] * (fencepost[:, None] < fencepost)).cummax(2).values
        return torch.constant_pad_nd(farthest_inner_end, (1, -1)) > fencepost
