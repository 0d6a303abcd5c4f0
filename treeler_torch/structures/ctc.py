"""Connectionist temporal classification: the labellings of frames that collapse to a target."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem, Scores, get_accumulation_dtype, require_tensor
from treeler_torch.dp.recurrences.lattices import CTC_LATTICE
from treeler_torch.dp.tracing import is_readable
from treeler_torch.structures.base import Structure
from treeler_torch.structures.checks import Lengths, check_axes, check_integers, check_tensor
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.value_checks import PositionFormat, raise_if_any


class CTCParts(NamedTuple):
    log_probs: Tensor


class TokenSpans(NamedTuple):
    """The frames of each target token. In padding, and where there is no path, they are -100 with confidence 0."""

    starts: Tensor  # [B, U]
    ends: Tensor  # [B, U]: exclusive
    confidences: Tensor  # [B, U]: the token's softmax probability, averaged over its frames


class CTC(Structure[CTCParts], builtin=True):
    """Paths [B, T]: a token or the blank for each frame. Removing repeats, and then blanks, gives the target.

    `-log_partition()` is the CTC loss of each sequence.

    Args:
        log_probs: [B, T, V], batch first. They need not be normalised.
        targets: [B, U]. The padding may hold anything.
        lengths: [B], in frames.
        target_lengths: [B].
        blank: the index of the blank along V.
    """

    lengths: Tensor
    target_lengths: Tensor
    tokens: Tensor  # [B, 1 + U]: the blank, and then the target

    def __init__(
        self,
        log_probs: Tensor,
        targets: Tensor,
        *,
        lengths: Lengths = None,
        target_lengths: Lengths = None,
        blank: int = 0,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        check_axes("log_probs", log_probs, "B, T, V")
        check_tensor("targets", targets)
        check_integers("targets", targets)
        batch_size, frame_count, vocabulary_size = log_probs.shape
        if targets.dim() != 2 or targets.shape[0] != batch_size:
            raise ValueError(
                f"targets must have shape [B, U] with B = {batch_size}, not {list(targets.shape)};"
                " log_probs is [B, T, V], batch first"
            )
        if not 0 <= blank < vocabulary_size:
            raise ValueError(f"blank must be from 0 to {vocabulary_size - 1}, not {blank}")
        super().__init__(CTCParts(log_probs), backend=backend, validate=validate)
        self.lengths = self._prepare_lengths(lengths, frame_count)
        self.target_lengths = self._prepare_lengths(target_lengths, targets.shape[1], "target_lengths")
        if validate:
            targets = _validate_targets(targets, self.target_lengths, blank, vocabulary_size)
        self.tokens = torch.constant_pad_nd(targets.to(self.device, torch.int64), (1, 0), blank)

    def align_tokens(self, y: Tensor | None = None) -> TokenSpans:
        """Return the forced alignment: the frames and the confidence of each target token, on the best path or on y."""
        y = self.argmax() if y is None else self._check_range(y).where(self.score(y).isfinite()[:, None], IGNORE_INDEX)
        is_token, is_start = self._find_token_frames(y)
        token_numbers = is_start.cumsum(1)  # from 1
        counts = torch.zeros_like(self.tokens).scatter_add(1, token_numbers, is_token.long())[:, 1:]
        numbers = torch.arange(1, self.tokens.shape[1], device=self.device).expand_as(counts)
        starts = torch.searchsorted(token_numbers, numbers.contiguous())

        probabilities = (
            self.scores.log_probs.where(is_token[..., None], 0).softmax(2).gather(2, y.clamp(min=0)[..., None])
        )
        sums = torch.constant_pad_nd(probabilities[..., 0].cumsum(1, dtype=get_accumulation_dtype(y)), (1, 0))
        confidences = (sums.gather(1, starts + counts) - sums.gather(1, starts)) / counts.clamp(min=1)
        starts, ends = (frames.where(counts > 0, IGNORE_INDEX) for frames in (starts, starts + counts))
        return TokenSpans(starts, ends, confidences.to(self.dtype))

    def problem(self) -> Problem:
        return Problem(CTC_LATTICE, self.scores, (self.lengths, self.target_lengths, self.tokens))

    def shape(self) -> tuple[int, ...]:
        return self.scores.log_probs.shape[:2]

    def words(self) -> Tensor:
        return self.lengths

    def get_valid_mask(self) -> Tensor:
        return self._get_frame_mask()[..., None].expand_as(self.scores.log_probs)

    def locate(self, y: Tensor) -> Selections:
        _, frame_count, vocabulary_size = self.scores.log_probs.shape
        frame_offsets = torch.arange(frame_count, device=self.device) * vocabulary_size
        return (Selection(frame_offsets + y.clamp(0, vocabulary_size - 1), self._get_frame_mask()),)

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        last = self.scores.log_probs.shape[2] - 1
        yield Fault(self._get_frame_mask() & (y != y.clamp(0, last)), f"the token is not in the range 0 to {last}")

    def faults(self, y: Tensor) -> Iterator[Fault]:
        is_start = self._find_token_frames(y)[1]
        token_numbers = is_start.cumsum(1)
        expected = self.tokens.gather(1, token_numbers.clamp(max=self.tokens.shape[1] - 1))
        is_unexpected = (y != expected) | (token_numbers > self.target_lengths[:, None])
        yield Fault(is_start & is_unexpected, "the token is not the next one of the target")
        is_end = torch.arange(y.shape[1] + 1, device=self.device) == self.lengths[:, None]
        yield Fault(is_end & (is_start.sum(1) < self.target_lengths)[:, None], "the path ends before the target does")

    def get_position_format(self) -> PositionFormat:
        return PositionFormat("frame")

    def _get_comparable_scores(self, other: Self) -> Scores:
        (scores,) = super()._get_comparable_scores(other)
        if not self.validate:
            return [scores]
        width = max(self.tokens.shape[1], other.tokens.shape[1])
        differing = self._pad_tokens(width) != other._pad_tokens(width)
        return [
            raise_if_any(require_tensor(scores), differing, "its target or blank differs between the two distributions")
        ]

    def _pad_tokens(self, width: int) -> Tensor:
        """Return `tokens` [B, width], with `IGNORE_INDEX` after each target."""
        tokens = torch.constant_pad_nd(self.tokens, (0, width - self.tokens.shape[1]))
        return tokens.where(torch.arange(width, device=self.device) <= self.target_lengths[:, None], IGNORE_INDEX)

    def _get_frame_mask(self) -> Tensor:
        return torch.arange(self.shape()[1], device=self.device) < self.lengths[:, None]

    def _find_token_frames(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return which frames [B, T] of y have a token other than the blank, and which of those start a token."""
        is_token = self._get_frame_mask() & (y >= 0) & (y != self.tokens[:, :1])
        return is_token, is_token & (y != torch.constant_pad_nd(y, (1, 0), -1)[:, :-1])


def _validate_targets(targets: Tensor, target_lengths: Tensor, blank: int, vocabulary_size: int) -> Tensor:
    """Return `targets`, or raise a ValueError for a token that is the blank or is out of range."""
    # On a GPU, one copy costs less than the launches of this check.
    checked = targets.cpu() if is_readable(target_lengths) else targets.to(target_lengths.device)
    is_used = torch.arange(targets.shape[1], device=checked.device) < target_lengths.to(checked.device)[:, None]
    is_invalid = is_used & ((checked == blank) | (checked != checked.clamp(0, vocabulary_size - 1)))
    reason = "the token is the blank, or is not an index along log_probs' last axis; padding needs target_lengths"
    return raise_if_any(targets.to(target_lengths.device), is_invalid, reason, PositionFormat("target position"))
