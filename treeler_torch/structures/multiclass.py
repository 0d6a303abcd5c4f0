"""One class for each example."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.log_tables import normalize_logits
from treeler_torch.dp.problem import Problem, Recurrence, Scores, get_accumulation_dtype, require_tensor
from treeler_torch.dp.recurrences import INDEPENDENT
from treeler_torch.structures.base import Structure
from treeler_torch.structures.checks import check_axes, check_shape
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.value_checks import WHOLE_SENTENCE, PositionFormat


class ClassParts(NamedTuple):
    scores: Tensor
    pairs: Tensor | None


class Multiclass(Structure[ClassParts], builtin=True):
    """Classes [B], one-vs-all or pairwise.

    Args:
        scores: [B, L].
        pairs: [B, L, L], where `pairs[b, c, d]` is the margin of class c over d. Class c also scores the sum of its
            margins over every other class; the diagonal is ignored.
    """

    def __init__(
        self, scores: Tensor, pairs: Tensor | None = None, *, backend: Backend = "auto", validate: bool = True
    ) -> None:
        check_axes("scores", scores, "B, L")
        check_shape("pairs", pairs, (*scores.shape, scores.shape[1]))
        super().__init__(ClassParts(scores, pairs), backend=backend, validate=validate)

    def get_recurrence(self) -> Recurrence:
        return INDEPENDENT

    def problem(self) -> Problem:
        scores, pairs = self.scores
        if pairs is not None:
            scores = scores + pairs.where(self._get_off_diagonal_mask(), 0).sum(2, dtype=get_accumulation_dtype(pairs))
        return Problem(INDEPENDENT, [scores.unsqueeze(1)], [scores.new_ones(scores.shape[0], 1, dtype=torch.bool)])

    def shape(self) -> tuple[int, ...]:
        return self.scores.scores.shape[:1]

    def words(self) -> Tensor:
        return self.scores.scores.new_ones(self.shape(), dtype=torch.int64)

    def locate(self, y: Tensor) -> Selections:
        class_count = self.scores.scores.shape[1]
        gold_class, other_class = y.clamp(0, class_count - 1)[:, None], torch.arange(class_count, device=self.device)
        pairs = (
            None
            if self.scores.pairs is None
            else Selection(gold_class * class_count + other_class, gold_class != other_class)
        )
        return Selection(gold_class, gold_class >= 0), pairs

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        max_class = self.scores.scores.shape[1] - 1
        yield Fault(
            (y != y.clamp(0, max_class))[:, None],
            f"the class is out of range: classes run from 0 to {max_class}",
        )

    def decode_choices(self, choices: Tensor, problem: Problem) -> Tensor:
        return choices.squeeze(-1)

    def get_position_format(self) -> PositionFormat:
        return WHOLE_SENTENCE

    def _compute_marginals(self, primary_only: bool = False) -> tuple[Tensor, Scores]:
        log_z, (marginals,) = super()._compute_marginals()
        probabilities = require_tensor(marginals)[:, 0]
        return log_z, [
            probabilities,
            None if self.scores.pairs is None else probabilities[..., None] * self._get_off_diagonal_mask(),
        ]

    def _compute_log_marginals(self) -> Tensor:
        return normalize_logits(self.problem().primary_scores[:, 0], 1)

    def _get_indexed_problem(self) -> Problem:
        return Problem(INDEPENDENT, self.scores, [])

    def _get_off_diagonal_mask(self) -> Tensor:
        return ~torch.eye(self.scores.scores.shape[1], dtype=torch.bool, device=self.device)
