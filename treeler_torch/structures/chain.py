"""Tag sequences."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem, Recurrence
from treeler_torch.dp.recurrences import INDEPENDENT, Markov
from treeler_torch.schemes import TagScheme
from treeler_torch.structures.base import Structure
from treeler_torch.structures.chain_messages import ChainMessages, find_previous_positions
from treeler_torch.structures.checks import Lengths, check_axes, check_shape
from treeler_torch.structures.offloading import offload_to_host
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.value_checks import raise_if_any

_MARKOV = Markov()


class ChainParts(NamedTuple):
    emissions: Tensor
    transitions: Tensor | None
    start: Tensor | None
    end: Tensor | None
    trigrams: Tensor | None


class Chain(Structure[ChainParts], builtin=True):
    """Tags [B, N], with -100 at skipped positions.

    A position is skipped if it is masked, or if a gold tag of -100 stands there; its neighbours are then adjacent. An
    n-gram scored per position takes the table of the position at which it ends.

    Args:
        emissions: [B, N, L].
        transitions: `[previous, next]`, as [L, L]; [B, 1, L, L] for each sequence; or [B, N-1, L, L] for those into
            positions 1 and up.
        start: [L] or [B, L], for the first tag that is kept.
        end: [L] or [B, L], for the last.
        trigrams: [L, L, L], or [B, N-2, L, L, L] for those into positions 2 and up.
        lengths: [B].
        mask: [B, N], bool or int, with holes anywhere.
        scheme: the tags' names and what they mean, for `entity_probability` and for error messages.
    """

    _mask: Tensor | None  # None keeps every position
    scheme: TagScheme | None

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor | None = None,
        *,
        start: Tensor | None = None,
        end: Tensor | None = None,
        trigrams: Tensor | None = None,
        lengths: Lengths = None,
        mask: Tensor | None = None,
        scheme: TagScheme | None = None,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        check_axes("emissions", emissions, "B, N, L")
        batch_size, size, tag_count = emissions.shape
        check_shape(
            "transitions",
            transitions,
            (tag_count, tag_count),
            (batch_size, max(size - 1, 0), tag_count, tag_count),
            (batch_size, 1, tag_count, tag_count),
        )
        check_shape("start", start, (tag_count,), (batch_size, tag_count))
        check_shape("end", end, (tag_count,), (batch_size, tag_count))
        check_shape(
            "trigrams",
            trigrams,
            (tag_count, tag_count, tag_count),
            (batch_size, max(size - 2, 0), tag_count, tag_count, tag_count),
        )
        if scheme is not None and len(scheme.labels) != tag_count:
            raise ValueError(f"there are {len(scheme.labels)} labels, but the emissions score {tag_count}")
        super().__init__(ChainParts(emissions, transitions, start, end, trigrams), backend=backend, validate=validate)
        self._mask, self.scheme = self._prepare_mask(mask, lengths), scheme

    @property
    def mask(self) -> Tensor:
        """The positions [B, N] that are kept."""
        return torch.ones(self.shape(), dtype=torch.bool, device=self.device) if self._mask is None else self._mask

    @offload_to_host
    def entity_probability(self, start: Tensor | int, end: Tensor | int, kind: str | Sequence[str]) -> Tensor:
        """Compute the probability [B] of an entity of type `kind` from `start` up to, but not including, `end`.

        Each argument is one value, or one for each sentence. The entity must be tagged as `scheme` prescribes, and must
        not continue at the next position that is kept.
        """
        if self.scheme is None or self.scheme.name is None:
            raise ValueError('entities need a tag scheme, such as scheme=TagScheme(["O", "B-PER", "I-PER"])')
        batch_size, size, tag_count = self.scores.emissions.shape
        entity_types = [kind] * batch_size if isinstance(kind, str) else kind
        if len(entity_types) != batch_size:
            raise ValueError(f"kind has {len(entity_types)} entity types for {batch_size} sentences")
        roles = torch.tensor([self.scheme.entity_tags(kind) for kind in entity_types], device=self.device).view(
            batch_size, 5, 1
        )
        single, first, inner, last, continuation = roles.unbind(1)
        position, tag = torch.arange(size, device=self.device), torch.arange(tag_count, device=self.device)
        start, end = (torch.as_tensor(bound, device=self.device).view(-1, 1) for bound in (start, end))
        inside, after = self.mask & (start <= position) & (position < end), self.mask & (position >= end)
        if self.validate:
            reason = "an entity must lie within the batch's positions, and cover at least one that is kept"
            inside = raise_if_any(inside, ~inside.any(1, keepdim=True) | (start < 0) | (end > size), reason)

        is_first, is_last = inside.cumsum(1) == 1, inside.cumsum(1) == inside.sum(1, keepdim=True)
        required_tag = single.where(is_last, first).where(is_first, last.where(is_last, inner))
        continues_entity = (after & (after.cumsum(1) == 1))[..., None] & (tag == continuation[..., None])
        return self.log_prob(torch.where(inside[..., None], tag == required_tag[..., None], ~continues_entity)).exp()

    @offload_to_host
    def filtered_marginals(self) -> Tensor:
        """Compute p(tag at i | scores up to i) as [B, N, L], the belief of an HMM's filter. `end` plays no part."""
        return ChainMessages(self._create_inference()).compute_filtered_log_marginals().exp().to(self.dtype)

    def get_recurrence(self) -> Recurrence:
        _, transitions, start, end, trigrams = self.scores
        return INDEPENDENT if transitions is None and start is None and end is None and trigrams is None else _MARKOV

    def problem(self) -> Problem:
        recurrence, (emissions, transitions, *others) = self.get_recurrence(), self.scores
        if transitions is None and recurrence is _MARKOV:
            return Problem(recurrence, [emissions, emissions.new_zeros(emissions.shape[2:] * 2), *others], (self.mask,))
        return Problem(recurrence, self.scores, (self.mask,))

    def shape(self) -> tuple[int, ...]:
        return self.scores.emissions.shape[:2]

    def words(self) -> Tensor:
        return self.mask.sum(1)

    def get_valid_mask(self) -> Tensor:
        return self.mask[..., None].expand_as(self.scores.emissions)

    def align_with_target(self, y: Tensor) -> Self:
        if y.dtype == torch.bool:
            return self
        check_shape("the tags", y, self.shape())
        return self._copy_with(_mask=self._get_kept_mask(y.to(self.device, torch.int64)))

    def locate(self, y: Tensor) -> Selections:
        _, size, tag_count = self.scores.emissions.shape
        is_kept, tag, position = (
            self._get_kept_mask(y),
            y.clamp(0, tag_count - 1),
            torch.arange(size, device=self.device),
        )
        (previous, second_previous), padded_tags = find_previous_positions(is_kept), torch.constant_pad_nd(tag, (1, 0))
        has_previous = is_kept & (previous > 0)

        def select_ngrams(scores: Tensor, order: int, index: Tensor, is_used: Tensor) -> Selection:
            is_per_position = scores.dim() > order and scores.shape[1] != 1
            return Selection(
                index + (position - order + 1).clamp(min=0) * tag_count**order if is_per_position else index, is_used
            )

        bigram = torch.add(tag, padded_tags.gather(1, previous), alpha=tag_count)
        _, transitions, start, end, trigrams = self.scores
        trigram_parts = None
        if trigrams is not None:
            trigram_parts = select_ngrams(
                trigrams,
                3,
                bigram + padded_tags.gather(1, second_previous) * tag_count**2,
                is_kept & (second_previous > 0),
            )
        return (
            Selection(torch.add(tag, position, alpha=tag_count), is_kept),
            None if transitions is None else select_ngrams(transitions, 2, bigram, has_previous),
            None if start is None else Selection(tag, is_kept ^ has_previous),
            None if end is None else Selection(tag, is_kept & (is_kept.cumsum(1) == is_kept.sum(1, keepdim=True))),
            trigram_parts,
        )

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        last = self.scores.emissions.shape[2] - 1
        reason = f"the tag is out of range: tags run from 0 to {last}, and -100 skips a position"
        yield Fault(self._get_kept_mask(y) & (y != y.clamp(0, last)), reason)

    def describe_part(self, tensor_index: int, cell: tuple[int, ...] | None) -> str:
        part, field = super().describe_part(tensor_index, cell), ChainParts._fields[tensor_index]
        if self.scheme is None or field not in ("transitions", "start", "end"):
            return part
        if cell is None:
            return part + self.scheme.suggest_remedy(is_at_boundary=field != "transitions")
        before, after = {"transitions": cell[-2:], "start": (None, cell[-1]), "end": (cell[-1], None)}[field]
        return part + self.scheme.objection(before, after)

    def _compute_log_marginals(self) -> Tensor:
        return ChainMessages(self._create_inference()).compute_log_marginals()

    def _get_kept_mask(self, y: Tensor) -> Tensor:
        """Return the positions [B, N] that neither the mask nor the tags `y` skip."""
        return y != IGNORE_INDEX if self._mask is None else self._mask & (y != IGNORE_INDEX)
