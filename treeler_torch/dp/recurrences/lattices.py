"""Monotone paths through a grid of scored cells: CTC, monotonic alignment and dynamic time warping."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from treeler_torch.dp.problem import Recurrence, Scores, masked, require_tensor
from treeler_torch.dp.semirings import Semiring


@dataclass(frozen=True)
class Lattice(Recurrence):
    """The paths through n rows and m columns, from the origin (-1, -1) to the goal (n, m). Neither has a score.

        α[i, j] = cell[i, j] ⊗ ⊕{(di, dj) in steps} α[i - di, j - dj]

    The first step wins a tie. Engines compute α one wavefront at a time: cell (i, j) is in wavefront i + skew · j.

    For an alignment, the scores are the cells [B, N, M]. Layout: n [B], m [B], and optionally the band [B].

    A lattice with a step of two columns has tokens: the scores are [B, N, V], and a cell has the score of its column's
    token. Even columns have the blank and odd columns the target's tokens, so m = 2u + 1. The long step cannot join
    equal tokens. Layout: n [B], u [B], and tokens [B, 1 + U], which holds the blank and then the target.
    """

    steps: tuple[tuple[int, int], ...]

    @property
    def has_tokens(self) -> bool:
        return (1, 2) in self.steps

    @property
    def skew(self) -> int:
        """1 if a step stays in its row, so that wavefronts are antidiagonals; 0 if they are rows."""
        return int((0, 1) in self.steps)

    @property
    def choice_axis(self) -> int | None:  # type: ignore[override]
        return None if self.skew else -1

    @property
    def wavefront_steps(self) -> tuple[tuple[int, int], ...]:
        """The steps as distances in wavefronts and in columns. Both are at most 2."""
        return tuple([(rows + self.skew * columns, columns) for rows, columns in self.steps])

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        scores, (row_counts, column_counts, *optional) = require_tensor(values[0]), layout
        zero, one = semiring.zero(scores), semiring.one(scores)
        can_skip = None
        if self.has_tokens:
            tokens, column_counts = get_column_tokens(optional.pop(), column_counts), 2 * column_counts + 1
            scores, can_skip = _gather_token_scores(scores, tokens, zero), _get_skip_mask(tokens)
        batch_size, max_rows, max_columns, _ = scores.shape
        scores = masked(scores, get_cell_mask(max_rows, max_columns, row_counts, column_counts, *optional), zero)

        # [B, wavefront, column, S], with an extra row and column for the goal.
        columns = torch.arange(max_columns + 1, device=scores.device)
        rows = torch.arange(max_rows + 1 + self.skew * max_columns, device=scores.device)[:, None] - self.skew * columns
        scores = torch.constant_pad_nd(scores, (0, 0, 0, 1, 0, 1))[:, rows.clamp(0, max_rows), columns]
        scores = masked(scores, ((rows >= 0) & (rows < max_rows) & (columns < max_columns))[None], zero)
        is_goal = (rows == row_counts.view(-1, 1, 1)) & (columns == column_counts.view(-1, 1, 1))

        # Each wavefront of α starts at column -2.
        empty = zero.expand(batch_size, max_columns + 3, -1)
        origin = masked(empty, (torch.arange(-2, max_columns + 1, device=scores.device) != -1)[None], one)
        wavefronts = [origin, *[empty] * self.skew]
        for cells in masked(scores, ~is_goal, one).unbind(1):
            terms = []
            for distance, shift in self.wavefront_steps:
                term = wavefronts[-distance].narrow(1, 2 - shift, max_columns + 1)
                terms.append(masked(term, can_skip, zero) if shift == 2 and can_skip is not None else term)
            wavefronts.append(torch.cat([empty[:, :2], semiring.times(semiring.sum(torch.stack(terms), 0), cells)], 1))
        alpha = torch.stack(wavefronts[1 + self.skew :], 1)
        batch_indices = torch.arange(batch_size, device=scores.device)
        return alpha[batch_indices, row_counts + self.skew * column_counts, column_counts + 2]


CTC_LATTICE = Lattice(((1, 0), (1, 1), (1, 2)))
MONOTONIC_LATTICE = Lattice(((1, 0), (1, 1)))
DTW_LATTICE = Lattice(((1, 1), (1, 0), (0, 1)))


def get_cell_mask(
    max_rows: int, max_columns: int, row_counts: Tensor, column_counts: Tensor, bands: Tensor | None = None
) -> Tensor:
    """Return which cells [B, max_rows, max_columns] are neither padding nor outside the band.

    A cell is in the band if its distance from the line between the corners, along the shorter axis, is at most `bands`.
    """
    rows = torch.arange(max_rows, device=row_counts.device)[:, None]
    columns = torch.arange(max_columns, device=row_counts.device)
    last_row, last_column = row_counts.view(-1, 1, 1) - 1, column_counts.view(-1, 1, 1) - 1
    mask = (rows <= last_row) & (columns <= last_column)
    if bands is None:
        return mask
    return mask & (
        (rows * last_column - columns * last_row).abs() <= bands.view(-1, 1, 1) * last_row.maximum(last_column)
    )


def get_column_tokens(tokens: Tensor, target_lengths: Tensor) -> Tensor:
    """Return the token [B, 2U + 1] of each column, from the blank and the target [B, 1 + U].

    It is -1 past the last column, and for a blank inside the target.
    """
    columns = torch.arange(2 * tokens.shape[1] - 1, device=tokens.device)
    column_tokens = tokens[:, (columns + 1) // 2 * (columns % 2)]
    is_valid = (columns <= 2 * target_lengths[:, None]) & ((columns % 2 == 0) | (column_tokens != tokens[:, :1]))
    return column_tokens.where(is_valid, -1)


def _gather_token_scores(scores: Tensor, tokens: Tensor, zero: Tensor) -> Tensor:
    """Return the cells [B, N, M, S] from scores [B, N, V, S]. A column whose token [B, M] is out of range is `zero`."""
    indices = tokens.clamp(0, scores.shape[2] - 1)
    return masked(scores.take_along_dim(indices[:, None, :, None], 2), (tokens == indices)[:, None], zero)


def _get_skip_mask(tokens: Tensor) -> Tensor:
    """Return which columns [B, M + 1] a step of two columns can enter, the goal's included."""
    return torch.constant_pad_nd(tokens, (0, 1), -1) != torch.constant_pad_nd(tokens, (2, -1), -2)
