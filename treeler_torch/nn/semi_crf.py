"""A semi-Markov CRF layer."""

from collections.abc import Sequence
from operator import index
from typing import NamedTuple, cast

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.losses import Reduction, crf_loss
from treeler_torch.nn.arguments import Criterion, check_label_names, is_label_count, prepare_mask
from treeler_torch.nn.layer import Layer
from treeler_torch.structures.checks import Lengths, check_axes, check_integers, check_shape, check_tensor
from treeler_torch.structures.semi_markov import SummedSegmentParts, SummedSemiMarkov


class Segment(NamedTuple):
    """A segment from `start` to the exclusive `end`. `label` is a name if the layer has label names."""

    label: int | str  # its name, if the layer has names
    start: int
    end: int  # exclusive


class SemiCRF(Layer):
    """Segments a sequence. A segment scores the sum of its emissions, plus a learnt score for its width and label.

    Learns `widths[width - 1, label]`, `transitions[previous, next]`, `start` and `end`, all from zero. A step takes
    O(N (K L + L²)) time and O(N L) memory. Masked positions are skipped, and do not count towards a width.

    Args:
        labels: the label names, or their number L.
        max_width: K, the greatest number of positions in a segment.
        criterion: what `loss` computes: `crf_loss`, `hinge_loss` or `perceptron_loss`.
        backend: as for `SemiMarkov`.
        validate: whether gold labels are checked, which on a GPU waits for the device.
    """

    def __init__(
        self,
        labels: int | Sequence[str],
        max_width: int,
        *,
        criterion: Criterion = crf_loss,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        super().__init__()
        self.labels: Sequence[int | str]
        if is_label_count(labels):
            self.labels = range(labels)
        else:
            check_label_names(labels)
            self.labels = list(cast(Sequence[str], labels))
        if not self.labels:
            raise ValueError("a SemiCRF needs at least one label")
        if index(max_width) < 1:
            raise ValueError(f"max_width must be at least 1, not {max_width}")
        self.criterion, self.backend, self.validate = criterion, backend, validate
        label_count = len(self.labels)
        self.widths = torch.nn.Parameter(torch.zeros(max_width, label_count))
        self.transitions = torch.nn.Parameter(torch.zeros(label_count, label_count))
        self.start = torch.nn.Parameter(torch.zeros(label_count))
        self.end = torch.nn.Parameter(torch.zeros(label_count))

    def forward(self, emissions: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None) -> SummedSemiMarkov:
        """Return the distribution over segmentations, from emissions [B, N, L] and a mask [B, N] or lengths [B]."""
        check_axes("emissions", emissions, "B, N, L")
        if emissions.shape[2] != len(self.labels):
            raise ValueError(f"emissions must have shape [B, N, {len(self.labels)}], not {list(emissions.shape)}")
        # Copies, because FSDP frees the parameters when `forward` returns, and the structure reads them later.
        parameters = [parameter.clone() for parameter in (self.transitions, self.start, self.end, self.widths)]
        scores = SummedSegmentParts(emissions.repeat(1, 1, 2), *parameters)
        mask = prepare_mask(mask, self.validate)
        return SummedSemiMarkov(scores, lengths=lengths, mask=mask, backend=self.backend, validate=self.validate)

    def loss(
        self,
        emissions: Tensor,
        labels: Tensor,
        mask: Tensor | None = None,
        reduction: Reduction = "mean",
        *,
        starts: Tensor | None = None,
        lengths: Lengths = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the criterion on each position's label [B, N], where -100 skips a position. `weights` are [B].

        A gold segment ends where the label changes, where `starts` [B, N] marks the next position, or at `max_width`
        positions. If `labels` is a bool tensor [B, N, L] of allowed labels, the boundaries are unknown too.
        """
        check_tensor("labels", labels)
        segmentations, label_count = self(emissions, mask, lengths=lengths), len(self.labels)
        check_shape("starts", starts, emissions.shape[:2])
        starts = None if starts is None else starts.to(labels.device, torch.bool)
        if labels.dtype is torch.bool:
            check_shape("the allowed labels", labels, emissions.shape)
            target = torch.cat([labels, labels if starts is None else labels & ~starts[..., None]], 2)
        else:
            check_shape("labels", labels, emissions.shape[:2])
            check_integers("labels", labels)
            target = labels.long()
            target = target.masked_fill(target >= label_count, -1)  # out of range, rather than the mark of a start
            if starts is not None:
                target = torch.add(target, starts & (target >= 0), alpha=label_count)
        return self.criterion(segmentations, target, reduction=reduction, weights=weights)

    def decode(self, emissions: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None) -> Tensor:
        """Return each position's label [B, N] in the best segmentation, with -100 where masked."""
        tags = self(emissions, mask, lengths=lengths).argmax()
        return tags.where(tags < len(self.labels), tags - len(self.labels))

    def marginals(self, emissions: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None) -> Tensor:
        """Return the probability [B, N, L] of each label at each position."""
        return self(emissions, mask, lengths=lengths).marginals().unflatten(2, (2, -1)).sum(2)

    def segments(
        self, emissions: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None
    ) -> list[list[Segment]]:
        """Return the segments of each sequence's best segmentation."""
        segmentations = self(emissions, mask, lengths=lengths)
        tags = segmentations.argmax()
        if not torch.equal(tags != IGNORE_INDEX, segmentations.mask):
            raise ValueError("a sequence has no best segmentation: its scores hold a NaN, or forbid every segmentation")
        return [self._list_segments(row) for row in tags.tolist()]

    def extra_repr(self) -> str:
        return f"labels={len(self.labels)}, max_width={len(self.widths)}"

    def _list_segments(self, tags: list[int]) -> list[Segment]:
        """Convert the tags of `argmax`, in which every segment starts with a tag other than the last one's label."""
        segments: list[Segment] = []
        label = None
        for position, tag in enumerate(tags):
            if tag == label:
                segments[-1] = segments[-1]._replace(end=position + 1)
            elif tag != IGNORE_INDEX:
                label = tag % len(self.labels)
                segments.append(Segment(self.labels[label], position, position + 1))
        return segments
