"""What a class of structure must define, and the validation and scoring of targets that follow from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from inspect import get_annotations
from math import inf
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp.choices import convert_choices
from treeler_torch.dp.engine import BatchReduction
from treeler_torch.dp.engine_selection import BACKENDS, Backend, select_engine, select_static_engine
from treeler_torch.dp.inference import Inference
from treeler_torch.dp.problem import MAX_SCORE_MAGNITUDE, Problem, Recurrence, require_tensor
from treeler_torch.dp.recurrences.labelled import get_unlabelled
from treeler_torch.dp.tracing import is_capturing, is_readable, is_traced
from treeler_torch.structures.checks import (
    Lengths,
    check_integers,
    check_length_values,
    check_shape,
    convert_lengths,
    promote_scores,
)
from treeler_torch.structures.parts import Fault, Selection, Selections, gather_part_scores, sum_part_scores
from treeler_torch.structures.value_checks import WHOLE_TARGET, PositionFormat, raise_if_any

IMPRECISE_SCORES = (
    f"its total score is beyond ±{MAX_SCORE_MAGNITUDE:.0e}, which absorbs the scores of ordinary parts;"
    " exclude positions with a mask or lengths, and parts with -inf rather than a value such as finfo.min"
)

# The engines' kernels stand in for these methods, so a subclass that overrides one does not use them.
_SCORING_METHODS = (
    *("problem", "locate", "faults", "find_range_faults", "decode_choices"),
    *("score", "parts", "log_partition", "max", "argmax"),
)


# It is a dataclass so that DistributedDataParallel finds the scores in a structure that a module returns.
@dataclass(init=False, repr=False, eq=False)
class Factorization[Parts: Any](ABC):
    """A batch of scores, and how they divide a structure into parts. `Structure` adds the queries."""

    scores: Parts
    dtype: torch.dtype  # of the results
    backend: Backend
    validate: bool
    labelled: bool = False  # whether the primary scores have a last axis of labels for each arc or span
    _unchecked_lengths: tuple[Tensor, int] | None = None  # lengths on a device, and their limit, until they are read

    _attribute_names: ClassVar[tuple[str, ...]] = ("scores", "dtype", "backend", "validate", "labelled")
    _builtin_class: ClassVar[type | None] = None  # the class of this library whose scoring methods this one has

    def __init_subclass__(cls, builtin: bool = False) -> None:
        """Register a subclass. `builtin` declares that the engines' kernels agree with its scoring methods."""
        super().__init_subclass__()
        cls._attribute_names = (*cls._attribute_names, *get_annotations(cls))
        base = cls._builtin_class
        if builtin:
            cls._builtin_class = cls
        elif base and any(getattr(cls, name) is not getattr(base, name) for name in _SCORING_METHODS):
            cls._builtin_class = None

    def __init__(self, scores: Parts, *, backend: Backend = "auto", validate: bool = True) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
        self.scores = promote_scores(scores)
        self.dtype = self.scores[0].dtype
        self.backend, self.validate = backend, validate

    # What a factorization defines

    @abstractmethod
    def problem(self) -> Problem:
        """Return the recurrence with `self.scores` and its layout."""

    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Return the shape [B, ...] of a batch of structures."""

    @abstractmethod
    def words(self) -> Tensor:
        """Return the number of words [B] in each sentence."""

    @abstractmethod
    def locate(self, y: Tensor) -> Selections:
        """Return the indices of the parts of y in each score tensor. They must be in range whatever y holds."""

    def get_recurrence(self) -> Recurrence:
        """Return the recurrence of `problem()`. Override it where building the problem dispatches operations."""
        return self.problem().recurrence

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        """Yield where y holds values that are out of range. Under `validate`, even `score` raises for those."""
        return iter(())

    def faults(self, y: Tensor) -> Iterator[Fault]:
        """Yield the other reasons why y may not be a structure. It then scores -inf."""
        return iter(())

    def decode_choices(self, choices: Tensor, problem: Problem) -> Tensor:
        """Convert an engine's choices for `problem` to structures. Both start with [B] or with [B, k]."""
        return convert_choices(problem, choices).contiguous()

    def get_valid_mask(self) -> Tensor:
        """Return which cells of the primary scores, without any label axis, are not ignored."""
        return torch.ones(self.scores[0].shape[: -1 if self.labelled else None], dtype=torch.bool, device=self.device)

    def get_conflict_mask(self, parts: Tensor) -> Tensor:
        """Return which cells cannot be used together with another cell marked in `parts`."""
        return parts.sum(get_unlabelled(self.get_recurrence()).choice_axis, keepdim=True) > parts

    def align_with_target(self, y: Tensor) -> Self:
        """Return the distribution that y is drawn from. A chain skips the positions that y marks with -100."""
        return self

    def get_position_format(self) -> PositionFormat:
        """Return how errors name the positions along P in a `Selection` or a `Fault`."""
        return PositionFormat()

    def describe_part(self, tensor_index: int, cell: tuple[int, ...] | None) -> str:
        """Name a forbidden part in an error. Traced code knows its tensor, but not its cell."""
        field = self.scores._fields[tensor_index]
        return f"a cell of {field} that is -inf" if cell is None else f"{field}{list(cell)}, which is -inf"

    # What follows from that

    @property
    def device(self) -> torch.device:
        return self.scores[0].device

    def should_offload(self) -> bool:
        """Return whether this structure, which is on an accelerator, should run its queries on the CPU."""
        if self.backend != "auto" or self._builtin_class is None or is_traced():
            return False
        if not select_static_engine(self.get_recurrence().name, self.device, "auto", "log_partition").is_on_host:
            return False
        return select_engine(self.problem(), "auto", "log_partition").is_on_host

    def compute_fused_loss(
        self, y: Tensor, cost: float | None, reduction: BatchReduction, allow_invalid: bool = False
    ) -> Tensor | None:
        """Compute the loss of `Engine.compute_loss` in the engine's kernels, or return None if it has none for y.

        The loss of an invalid target is inf. Under `validate`, the losses are read once, and only if one is inf is the
        target checked in torch, to raise the reason. With `allow_invalid`, the result is None in that case.
        """
        if self._builtin_class is None or y.dtype is torch.bool or self.dtype is not self.scores[0].dtype:
            return None
        y, inference = self._convert_target(y), Inference(self.problem(), self.backend)
        if allow_invalid and inference.is_traced:
            return None
        if (result := inference.compute_loss(y, cost, self.dtype, reduction)) is None:
            return None
        loss, sentence_losses = result
        if self.validate and inference.is_traced:
            part = self.describe_part(int(len(self.scores) > 1 and self.scores[1] is not None), None)
            reason = f"it is invalid or forbidden (eager mode names the position); perhaps it uses {part}"
            return raise_if_any(loss, sentence_losses.isposinf()[:, None], reason, WHOLE_TARGET)
        if self.validate and not is_capturing(y) and inf in self._read_values(sentence_losses):
            if allow_invalid:
                return None
            self.validate_gold_score(y, self.compute_reference_score(y))
            raise_if_any(loss, sentence_losses.isposinf()[:, None], IMPRECISE_SCORES)
        return loss

    def compute_fused_score(self, y: Tensor, dtype: torch.dtype) -> Tensor | None:
        """Compute the score [B] of int64 structures in the engine's kernels, or return None if it has none."""
        return None if self._builtin_class is None else self._create_inference().compute_score(y, dtype)

    def compute_reference_score(self, y: Tensor) -> Tensor:
        """Compute the score [B] of y in float64, from `locate` and `faults`. It is -inf if y is not valid."""
        y = self._check_range(y)
        scores, can_skip = (
            sum_part_scores(self._get_indexed_problem(), self.locate(y)),
            self.validate and is_readable(y),
        )
        for fault in self.faults(y) if can_skip else [*self.find_range_faults(y), *self.faults(y)]:
            if not can_skip or fault.where.any():
                scores = scores.masked_fill(fault.where.any(1), -inf)
        return scores

    def validate_gold_score(self, y: Tensor, scores: Tensor) -> Tensor:
        """Return the `scores` [B] of y, a structure or a mask of allowed parts. If one is -inf, raise the reason."""
        if not is_traced() and (is_capturing(scores) or not scores.isneginf().any()):
            return scores
        if y.dtype == torch.bool:
            reason = "no structure with a finite score uses only the parts that the bool mask y allows"
            return raise_if_any(scores, scores.isneginf()[:, None], reason)
        y, problem, position_format = (
            y.to(self.device, torch.int64),
            self._get_indexed_problem(),
            self.get_position_format(),
        )
        for fault in self.faults(y):
            scores = raise_if_any(scores, fault.where, fault.reason, position_format)
        selections = self.locate(y)
        for tensor_index, part_scores in gather_part_scores(problem, selections).items():
            indices, is_used = cast(Selection, selections[tensor_index])
            is_forbidden, cell = is_used & part_scores.isneginf(), None
            if not is_traced() and is_forbidden.any():
                shape = require_tensor(problem.per_sentence()[tensor_index]).shape[1:]
                cell = tuple(map(int, np.unravel_index(int(indices[is_forbidden][0]), shape)))
            reason = f"the gold structure uses {self.describe_part(tensor_index, cell)}"
            scores = raise_if_any(scores, is_forbidden, reason, position_format)
        return scores

    def _register_lengths(
        self, lengths: Tensor | Sequence[int], max_length: int, name: str = "lengths"
    ) -> Tensor | np.ndarray:
        """Return `lengths` [B] as int64, and check them under `validate`.

        Host lengths that must be checked or uploaded become an array, which is a copy within 0 and `max_length`. The
        others become a tensor on the device of the scores. The first query checks those, so that a loss reads them
        together with its values; those of a second axis, which have another `name`, are checked at once.
        """
        lengths, is_eager = convert_lengths(lengths, self.scores[0].shape[0], name), not is_traced()
        if is_eager and lengths.is_cpu and (self.validate or not self.scores[0].is_cpu):
            numbers = lengths.tolist()
            if self.validate:
                check_length_values(numbers, max_length, name)
            else:
                numbers = [min(max(number, 0), max_length) for number in numbers]
            return np.array(numbers, np.int64)
        if self.validate and not is_eager:
            reason = "its length is negative, or more than the shape of the scores allows"
            lengths = raise_if_any(lengths, ((lengths < 0) | (lengths > max_length))[:, None], reason)
        elif self.validate and name == "lengths":
            self._unchecked_lengths = lengths.to(self.device), max_length
        elif self.validate and not is_capturing(lengths):
            check_length_values(lengths.tolist(), max_length, name)
        return lengths.to(self.device, torch.int64)

    def _prepare_lengths(self, lengths: Lengths, max_length: int, name: str = "lengths") -> Tensor:
        """Register `lengths`, and return a copy [B] that is clamped to 0 and `max_length`, which kernels rely on."""
        if lengths is None:
            return torch.full(self.scores[0].shape[:1], max_length, device=self.device)
        values = self._register_lengths(lengths, max_length, name)
        return values.clamp(0, max_length) if isinstance(values, Tensor) else self._upload_array(values)

    def _prepare_mask(self, mask: Tensor | None, lengths: Lengths) -> Tensor | None:
        """Combine `mask` [B, N] and `lengths` [B] into a bool mask of the kept positions; None if both are None."""
        scores = self.scores[0]
        shape = scores.shape[:2]
        if mask is not None:
            check_shape("mask", mask, shape)
            if mask.dtype is not torch.bool or mask.device != scores.device:
                check_integers("mask", mask)
                mask = mask.to(scores.device, torch.bool)
        if lengths is None:
            return mask
        values = self._register_lengths(lengths, shape[1])
        if isinstance(values, Tensor):
            is_within = torch.arange(shape[1], device=scores.device) < values.unsqueeze(1)
        else:
            is_within = self._upload_array(np.arange(shape[1]) < values[:, None])
        return is_within if mask is None else mask & is_within

    def _upload_array(self, array: np.ndarray) -> Tensor:
        """Return `array` on the device of the scores. No caller may change it, since CUDA copies it without a wait.

        Unlike `devices.upload_array`, this does not pin it, so that torch refuses to capture the copy in a CUDA graph.
        """
        scores, tensor = self.scores[0], torch.from_numpy(array)
        return tensor if scores.is_cpu else tensor.to(scores.device, non_blocking=scores.is_cuda)

    def _read_values(self, values: Tensor | None) -> list[float]:
        """Return `values` [B] as a list, and check any unchecked lengths in the same wait for the device."""
        if self._unchecked_lengths is None:
            return [] if values is None else values.tolist()
        lengths, max_length = self._unchecked_lengths
        numbers = (lengths if values is None else torch.cat([lengths, values])).tolist()
        check_length_values(numbers[: len(lengths)], max_length)
        self._unchecked_lengths = None
        return numbers[len(lengths) :]

    def _create_inference(self) -> Inference:
        if self._unchecked_lengths is not None and is_readable(self.scores[0]):
            self._read_values(None)
        return Inference(self.problem(), self.backend)

    def _with_scores(self, *scores: Tensor | None) -> Self:
        """Return a copy whose first score tensors are `scores`, without checking their shapes."""
        return self._copy_with(scores=promote_scores(type(self.scores)(*scores, *self.scores[len(scores) :])))

    def _copy_with(self, **attributes: Any) -> Self:
        """Return a shallow copy with other values for some attributes."""
        copy = object.__new__(type(self))
        if torch.compiler.is_compiling():  # torch 2.11 cannot trace `__dict__`
            for name in self._attribute_names:
                setattr(copy, name, attributes[name] if name in attributes else getattr(self, name))
        else:
            copy.__dict__.update(self.__dict__, **attributes)
        return copy

    def _get_indexed_problem(self) -> Problem:
        """Return the problem whose scores `locate` indexes."""
        return self.problem()

    def _convert_target(self, y: Tensor) -> Tensor:
        """Check the shape and dtype of y, and return it as int64 on the device of the scores."""
        check_shape("the structures", y, self.shape())
        if y.dtype is torch.int64 and y.device == self.scores[0].device:
            return y
        check_integers("the structures", y)
        return y.to(self.device, torch.int64)

    def _check_range(self, y: Tensor) -> Tensor:
        """Convert y, and under `validate` raise if one of its values is out of range."""
        y = self._convert_target(y)
        for fault in self.find_range_faults(y) if self.validate else ():
            y = raise_if_any(y, fault.where, fault.reason, self.get_position_format())
        return y
