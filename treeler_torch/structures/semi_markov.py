"""Segmentations into labelled segments, with a score for each segment or a sum of scores over its positions."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.choices import get_preceding_values
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import Segments, SummedSegments
from treeler_torch.structures.base import Structure
from treeler_torch.structures.chain import Chain
from treeler_torch.structures.checks import Lengths, check_axes, check_shape
from treeler_torch.structures.parts import Fault, Selection, Selections

_SEGMENTS, _SUMMED_SEGMENTS = Segments(), SummedSegments()


class SegmentParts(NamedTuple):
    segments: Tensor
    transitions: Tensor | None
    start: Tensor | None
    end: Tensor | None


class SemiMarkov(Structure[SegmentParts], builtin=True):
    """Segmentations [B, N, K]: the label of each chosen segment at `[start, width - 1]`, and -100 elsewhere.

    Masked positions are skipped: no segment starts at one, and a width counts only the positions that are kept.

    Args:
        segments: [B, N, K, L], by start, width - 1 and label. Segments that run past a sentence's end are ignored.
        transitions: `[previous, next]`, as [L, L], or [B, N-1, L, L] for segments that start at positions 1 and up.
        start: [L], for the label of the first segment.
        end: [L], for that of the last.
        lengths: [B].
        mask: [B, N], bool or int, with holes anywhere.
    """

    mask: Tensor

    def __init__(
        self,
        segments: Tensor,
        transitions: Tensor | None = None,
        *,
        start: Tensor | None = None,
        end: Tensor | None = None,
        lengths: Lengths = None,
        mask: Tensor | None = None,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        check_axes("segments", segments, "B, N, K, L")
        batch_size, size, _, label_count = segments.shape
        table_shape = (label_count, label_count)
        check_shape("transitions", transitions, table_shape, (batch_size, max(size - 1, 0), *table_shape))
        check_shape("start", start, (label_count,))
        check_shape("end", end, (label_count,))
        super().__init__(SegmentParts(segments, transitions, start, end), backend=backend, validate=validate)
        self.mask = _fill_mask(self._prepare_mask(mask, lengths), segments)

    def problem(self) -> Problem:
        return Problem(_SEGMENTS, self.scores, (self.mask,))

    def shape(self) -> tuple[int, ...]:
        return self.scores.segments.shape[:3]

    def words(self) -> Tensor:
        return self.mask.sum(1)

    def get_valid_mask(self) -> Tensor:
        return self._get_segment_mask()[..., None].expand_as(self.scores.segments)

    def get_conflict_mask(self, parts: Tensor) -> Tensor:
        return self._count_overlaps(parts.sum(3))[..., None] > parts

    def locate(self, y: Tensor) -> Selections:
        _, size, max_width, label_count = self.scores.segments.shape
        is_start, width_index = self._get_chosen_mask(y).max(2)
        labels = y.take_along_dim(width_index[..., None], 2)[..., 0].clamp(0, label_count - 1)
        cells = (torch.arange(size, device=self.device) * max_width + width_index) * label_count + labels
        return Selection(cells, is_start), *_locate_label_parts(self.scores, self.scores[0][:, :, 0], is_start, labels)

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        last_label = self.scores.segments.shape[3] - 1
        reason = f"the label is out of range: labels run from 0 to {last_label}, and -100 marks an unused segment"
        yield Fault((self._get_chosen_mask(y) & (y != y.clamp(0, last_label))).any(2), reason)

    def faults(self, y: Tensor) -> Iterator[Fault]:
        counts = self._count_overlaps(self._get_chosen_mask(y).long())[..., 0]
        yield Fault(self.mask & (counts != 1), "the word is not in exactly one segment")

    def _get_bounds(self) -> tuple[Tensor, Tensor]:
        """Return each segment's start [B, N, 1] and exclusive end [B, N, K], counted in unmasked positions."""
        starts = (self.mask.cumsum(1) - self.mask.long())[..., None]
        return starts, starts + torch.arange(1, self.shape()[2] + 1, device=self.device)

    def _get_segment_mask(self) -> Tensor:
        """Return which segments [B, N, K] lie within their sentence."""
        return self.mask[..., None] & (self._get_bounds()[1] <= self.words()[:, None, None])

    def _get_chosen_mask(self, y: Tensor) -> Tensor:
        return self._get_segment_mask() & (y != IGNORE_INDEX)

    def _count_overlaps(self, counts: Tensor) -> Tensor:
        """Return, for each segment [B, N, K], the total of the `counts` of the segments that overlap it."""
        (batch_size, size, _), (starts, ends) = counts.shape, self._get_bounds()
        zeros, ends = counts.new_zeros(batch_size, size + 1), ends.clamp(max=size).flatten(1)
        started_before = zeros.scatter_add(1, starts[..., 0] + 1, counts.sum(2)).cumsum(1)
        ended_by = zeros.scatter_add(1, ends, counts.flatten(1)).cumsum(1)
        return started_before.gather(1, ends).view_as(counts) - ended_by.gather(1, starts[..., 0])[..., None]


class SummedSegmentParts(NamedTuple):
    emissions: Tensor
    transitions: Tensor
    start: Tensor
    end: Tensor
    widths: Tensor


class SummedSemiMarkov(Structure[SummedSegmentParts], builtin=True):
    """Segmentations as tags [B, N], where a segment scores the sum of its emissions and a score for its width.

    A position's tag is its segment's label, and -100 skips it. A segment continues until the label changes, or until it
    has K positions. The tag L + label starts a segment even after one with the same label.

    Args:
        scores: `emissions` are [B, N, 2L]: entry k scores the first position of a segment with label k, and entry L + k
            its other positions. `transitions` are [L, L], `start` and `end` [L], and `widths` [K, L], by width - 1.
        lengths: [B].
        mask: [B, N], bool or int, with holes anywhere.
    """

    mask: Tensor

    def __init__(
        self,
        scores: SummedSegmentParts,
        *,
        lengths: Lengths = None,
        mask: Tensor | None = None,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        check_axes("widths", scores.widths, "K, L")
        label_count = scores.widths.shape[1]
        check_shape("emissions", scores.emissions, (*scores.emissions.shape[:2], 2 * label_count))
        check_shape("transitions", scores.transitions, (label_count, label_count))
        check_shape("start", scores.start, (label_count,))
        check_shape("end", scores.end, (label_count,))
        super().__init__(scores, backend=backend, validate=validate)
        self.mask = _fill_mask(self._prepare_mask(mask, lengths), scores.emissions)

    def problem(self) -> Problem:
        return Problem(_SUMMED_SEGMENTS, self.scores, (self.mask,))

    def shape(self) -> tuple[int, ...]:
        return self.mask.shape

    def words(self) -> Tensor:
        return self.mask.sum(1)

    def get_valid_mask(self) -> Tensor:
        return self.mask[..., None].expand_as(self.scores.emissions)

    def align_with_target(self, y: Tensor) -> Self:
        if y.dtype == torch.bool:
            return self
        check_shape("the tags", y, self.shape())
        return self._copy_with(mask=self.mask & (y.to(self.device, torch.int64) != IGNORE_INDEX))

    def locate(self, y: Tensor) -> Selections:
        (max_width, label_count), is_kept = self.scores.widths.shape, self.mask & (y != IGNORE_INDEX)
        labels, steps = y % label_count, is_kept.cumsum(1)
        starts_run = is_kept & (y != get_preceding_values(labels, is_kept)[:, :-1])
        width_index = (steps - (steps * starts_run).cummax(1).values) % max_width
        is_start = is_kept & (width_index == 0)
        cells = labels + label_count * (2 * torch.arange(y.shape[1], device=self.device) + ~is_start)
        # A segment's width is known where the next one starts, or after the last position.
        width_cells = get_preceding_values(width_index * label_count + labels, is_kept)
        ends_segment = torch.constant_pad_nd(is_start, (0, 1), True) & (width_cells >= 0)
        return (
            Selection(cells, is_kept),
            *_locate_label_parts(self.scores, self.scores.emissions[..., :label_count], is_start, labels),
            Selection(width_cells.clamp(min=0), ends_segment),
        )

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        label_count = self.scores.widths.shape[1]
        reason = f"the tag is out of range: labels run from 0 to {label_count - 1}, and -100 skips a position"
        yield Fault(self.mask & (y != IGNORE_INDEX) & (y != y.clamp(0, 2 * label_count - 1)), reason)


def _fill_mask(mask: Tensor | None, scores: Tensor) -> Tensor:
    return scores.new_ones(scores.shape[:2], dtype=torch.bool) if mask is None else mask


def _locate_label_parts(scores: Any, emissions: Tensor, is_start: Tensor, labels: Tensor) -> Selections:
    """Locate the transitions, start and end of segments, whose `labels` [B, N] are a chain over their starts.

    Only the shape [B, N, L] of `emissions` matters.
    """
    chain = Chain(emissions, scores.transitions, start=scores.start, end=scores.end, mask=is_start, validate=False)
    return chain.locate(labels)[1:4]
