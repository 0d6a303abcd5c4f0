"""Monotone alignments of two sequences: monotonic alignment search and dynamic time warping."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.dp.recurrences.lattices import DTW_LATTICE, MONOTONIC_LATTICE, get_cell_mask
from treeler_torch.structures.base import Structure
from treeler_torch.structures.checks import Lengths, check_axes, check_mask
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.value_checks import PositionFormat

_MAX_BAND = 2**31  # wider than any lattice, and its product with a length fits int64
_MARK_BONUS = 1000.0  # exp(-1000) is 0 in float64


class AlignmentParts(NamedTuple):
    scores: Tensor


class Alignment(Structure[AlignmentParts], builtin=True):
    """Paths from the first row and column to the last row and column. A path scores the sum of its cells.

    Args:
        scores: [B, N, M]. Negate distances.
        steps: "monotonic" takes one column in each row, and stays or advances by one; a path is its columns [B, N].
            "dtw" steps down, right or diagonally; a path is [B, N, M], with 0 in its cells and -100 elsewhere.
        lengths: [B], in rows.
        column_lengths: [B].
        band: the largest distance of a cell from the line between the corners, along the shorter axis. For a square
            that is |row - column| <= band. Cells outside the band are ignored.
    """

    steps: str
    layout: tuple[Tensor, ...]  # the lengths, the column lengths, and the band if there is one

    def __init__(
        self,
        scores: Tensor,
        *,
        steps: Literal["monotonic", "dtw"] = "monotonic",
        lengths: Lengths = None,
        column_lengths: Lengths = None,
        band: int | None = None,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        check_axes("scores", scores, "B, N, M")
        if steps not in ("monotonic", "dtw"):
            raise ValueError(f'steps must be "monotonic" or "dtw", not {steps!r}')
        if band is not None and (isinstance(band, float) or band < 1):
            raise ValueError(f"band must be None, or an integer of at least 1, not {band!r}")
        super().__init__(AlignmentParts(scores), backend=backend, validate=validate)
        row_counts = self._prepare_lengths(lengths, scores.shape[1])
        column_counts = self._prepare_lengths(column_lengths, scores.shape[2], "column_lengths")
        bands = () if band is None else (torch.full_like(row_counts, min(band, _MAX_BAND)),)
        self.steps, self.layout = steps, (row_counts, column_counts, *bands)

    def probability(self, parts: Tensor) -> Tensor:
        """Return the probability [B] that a path has all the cells that are marked in `parts`, a bool tensor."""
        if self.steps == "monotonic":
            return super().probability(parts)
        # Under the bonus, a path that misses a marked cell has a negligible weight.
        check_mask("parts", parts, self.scores.scores.shape)
        exact = self.precise()
        bonuses = (parts.to(self.device) & self.get_valid_mask()).to(exact.dtype) * _MARK_BONUS
        log_z = exact.log_partition()
        log_ratio = exact.with_scores(self.scores.scores + bonuses).log_partition() - bonuses.sum((1, 2)) - log_z
        return log_ratio.where(log_z != -torch.inf, -torch.inf).exp().to(self.dtype)

    def problem(self) -> Problem:
        return Problem(DTW_LATTICE if self.steps == "dtw" else MONOTONIC_LATTICE, self.scores, self.layout)

    def shape(self) -> tuple[int, ...]:
        return self.scores.scores.shape[: 3 if self.steps == "dtw" else 2]

    def words(self) -> Tensor:
        return self.layout[0]

    def get_valid_mask(self) -> Tensor:
        return get_cell_mask(*self.scores.scores.shape[1:], *self.layout)

    def get_conflict_mask(self, parts: Tensor) -> Tensor:
        if self.steps == "dtw":
            raise ValueError(
                'with steps="dtw", no mask of allowed cells forces a path through a cell, since a diagonal step can'
                " pass it; build a mask of the allowed cells instead"
            )
        return super().get_conflict_mask(parts)

    def locate(self, y: Tensor) -> Selections:
        _, row_count, column_count = self.scores.scores.shape
        if self.steps == "dtw":
            cells = torch.arange(row_count * column_count, device=self.device).expand(len(y), -1)
            return (Selection(cells, self._get_path_mask(y).flatten(1)),)
        rows = torch.arange(row_count, device=self.device)
        return (Selection(rows * column_count + y.clamp(0, column_count - 1), rows < self.layout[0][:, None]),)

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        if self.steps == "dtw":
            is_out_of_range = self._get_path_mask(y) & (y != 0)
            yield Fault(is_out_of_range.flatten(1), "a path has 0 in its cells and -100 elsewhere, and this is neither")
        else:
            is_row = torch.arange(y.shape[1], device=self.device) < self.layout[0][:, None]
            yield Fault(is_row & ((y < 0) | (y >= self.layout[1][:, None])), "the column is out of range")

    def faults(self, y: Tensor) -> Iterator[Fault]:
        on_path, (row_counts, column_counts) = self._get_path_mask(y), (counts[:, None] for counts in self.layout[:2])
        # One more row holds the corner after the last cell.
        first, cell_counts = (
            torch.constant_pad_nd(values, (0, 1)) for values in (on_path.byte().argmax(2), on_path.sum(2))
        )
        last = torch.constant_pad_nd((on_path * torch.arange(on_path.shape[2], device=self.device)).amax(2), (0, 1))
        rows = torch.arange(first.shape[1], device=self.device)
        has_gap = (rows < row_counts) & (cell_counts != last - first + 1)
        yield self._build_row_fault(has_gap, "the path has no cell in this row, or cells that are not adjacent")
        advance = first.where(rows < row_counts, column_counts) - torch.constant_pad_nd(last, (1, -1), -1)
        is_step = (advance == 1) | ((advance == 0) & (rows > 0) & (rows < row_counts))
        reason = "the path must join the first cell to the last, and stay or advance by one column between rows"
        yield self._build_row_fault((rows <= row_counts) & ~is_step, reason)
        if len(self.layout) > 2:
            yield self._build_row_fault((on_path & ~self.get_valid_mask()).any(2), "the path leaves the band")

    def get_position_format(self) -> PositionFormat:
        return PositionFormat("cell", columns=self.shape()[2]) if self.steps == "dtw" else PositionFormat("row")

    def _get_comparable_scores(self, other: Self) -> Scores:
        scores = super()._get_comparable_scores(other)
        if other.steps != self.steps:
            raise ValueError(f"cannot compare alignments with steps={self.steps!r} and steps={other.steps!r}")
        return scores

    def _get_path_mask(self, y: Tensor) -> Tensor:
        """Return the cells [B, N, M] of y that are not padding."""
        _, row_count, column_count = self.scores.scores.shape
        on_path = (
            y != IGNORE_INDEX if self.steps == "dtw" else y[..., None] == torch.arange(column_count, device=y.device)
        )
        return on_path & get_cell_mask(row_count, column_count, *self.layout[:2])

    def _build_row_fault(self, rows: Tensor, reason: str) -> Fault:
        """Build a fault from a mask [B, rows]. For "dtw" it names the first cell of the row."""
        if self.steps == "dtw":
            rows = torch.constant_pad_nd(rows[..., None], (0, self.shape()[2] - 1)).flatten(1)
        return Fault(rows, reason)
