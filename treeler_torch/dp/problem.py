"""The input of an engine: a recurrence, and the scores that it runs on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from treeler_torch.dp.semirings import Semiring

Scores = Sequence[Tensor | None]

MAX_SCORE_MAGNITUDE = 2.0**46
"""A float64 total of this magnitude is rounded to 0.02, so it no longer resolves the scores of ordinary parts."""


@dataclass(frozen=True)
class Recurrence(ABC):
    """A dynamic program, defined by `inside`. The torch engine derives every query from that one method.

    The first (*primary*) score tensor must identify a structure. Engines describe one by its *choices*: a tensor shaped
    like the primary scores without `choice_axis`, which holds the index taken along that axis, or `IGNORE_INDEX`. If
    there is no such axis, it holds 0 for each part that is used.

    A recurrence with settings is a frozen dataclass. Create each one once, since it is registered under its `name`.
    """

    choice_axis: ClassVar[int | None] = -1
    name: ClassVar[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"{type(self).__module__}.{self!r}")
        _RECURRENCES[self.name] = self

    @staticmethod
    def from_name(name: str) -> "Recurrence":
        """Look up a recurrence. Operators and compiled graphs can refer to one only by a string."""
        return _RECURRENCES[name]

    @abstractmethod
    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        """Compute the ⊕ over all structures of the ⊗ of their parts, [B, S]. Each structure must have one derivation.

        `values` are the score tensors, lifted into the semiring: [B, ..., S], the shared ones too. `layout` holds the
        other inputs, such as lengths [B]. Ignored cells may hold NaN, so replace them, with `masked`.
        """

    def shared(self, scores: Scores) -> Sequence[bool]:
        """Return, for each score tensor, whether it has no batch axis and applies to every sentence."""
        return [False] * len(scores)

    def get_choices_shape(self, primary_shape: Sequence[int]) -> tuple[int, ...]:
        """Return the shape of one sentence's choices, given the shape [B, ...] of the primary scores."""
        shape = list(primary_shape)
        if self.choice_axis is not None:
            del shape[self.choice_axis]
        return tuple(shape[1:])


_RECURRENCES: dict[str, Recurrence] = {}


class Problem(NamedTuple):
    """A batch for a recurrence. Its scores are all float32 or all float64."""

    recurrence: Recurrence
    scores: Scores
    layout: Sequence[Tensor]

    @property
    def primary_scores(self) -> Tensor:
        """The first score tensor, [B, ...]."""
        return self.scores[0]  # type: ignore[return-value]  # `require_tensor` would add a call to every use

    def choices_shape(self) -> tuple[int, ...]:
        """Return the shape of one sentence's choices."""
        return self.recurrence.get_choices_shape(self.primary_scores.shape)

    def per_sentence(self) -> list[Tensor | None]:
        """Return the scores, with the shared tensors expanded along a batch axis. Nothing is copied."""
        return [
            tensor.expand(self.primary_scores.shape[0], *tensor.shape) if tensor is not None and is_shared else tensor
            for tensor, is_shared in zip(self.scores, self.recurrence.shared(self.scores), strict=True)
        ]

    def select(self, sentence_indices: Tensor) -> "Problem":
        """Return the problem for the sentences at `sentence_indices` [B']."""
        scores = [
            tensor if tensor is None or is_shared else tensor[sentence_indices]
            for tensor, is_shared in zip(self.scores, self.recurrence.shared(self.scores), strict=True)
        ]
        return Problem(self.recurrence, scores, [tensor[sentence_indices] for tensor in self.layout])

    def with_scores(self, scores: Scores) -> "Problem":
        """Return the problem with other scores of the same shapes."""
        return Problem(self.recurrence, scores, self.layout)


def require_tensor(tensor: Tensor | None) -> Tensor:
    """Narrow the type of a score tensor that is known to be present."""
    assert tensor is not None
    return tensor


def filter_none(tensors: Scores) -> list[Tensor]:
    """Return the tensors that are not None."""
    return [tensor for tensor in tensors if tensor is not None]


def restore_none(template: Scores, tensors: Iterable[Tensor]) -> Scores:
    """Invert `filter_none`: return `tensors` in order, with None wherever `template` has None."""
    remaining = iter(tensors)
    return [None if tensor is None else next(remaining) for tensor in template]


def cast_scores(scores: Scores, dtype: torch.dtype) -> Scores:
    """Convert each tensor that is present to `dtype`."""
    return [tensor if tensor is None or tensor.dtype is dtype else tensor.to(dtype) for tensor in scores]


def get_accumulation_dtype(tensor: Tensor) -> torch.dtype:
    """Return the dtype for sums on the device of `tensor`: float64, except on Apple's GPUs, which lack it."""
    return torch.float32 if tensor.is_mps else torch.float64


def masked(values: Tensor, keep: Tensor, otherwise: Tensor) -> Tensor:
    """Return `values` [..., S] where `keep`, whose axes are their leading ones, and `otherwise` [S] elsewhere."""
    return values.where(unsqueeze_like(keep, values), otherwise)


def unsqueeze_like(values: Tensor, like: Tensor) -> Tensor:
    """Add trailing axes to `values`, so that it broadcasts against `like` from the left."""
    return values.view((*values.shape, *(1,) * (like.dim() - values.dim())))
