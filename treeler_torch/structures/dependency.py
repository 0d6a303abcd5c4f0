"""The base class of projective and non-projective dependency trees."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Scores
from treeler_torch.dp.recurrences.matrix_tree import get_valid_arc_mask
from treeler_torch.structures.base import Structure
from treeler_torch.structures.checks import Lengths, check_axes, check_integers, check_shape
from treeler_torch.structures.offloading import offload_to_host
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.value_checks import PositionFormat, raise_if_any


class DependencyTree[Parts: Any](Structure[Parts]):
    """Heads [B, N] of words 1 to N, where 0 is the root; with labels, [B, N, 2] of head and label. Padding is -100."""

    lengths: Tensor
    single_root: bool

    def __init__(self, scores: Parts, lengths: Lengths, single_root: bool, backend: Backend, validate: bool) -> None:
        super().__init__(scores, backend=backend, validate=validate)
        arcs = scores[0]
        self.labelled, self.single_root = arcs.dim() == 4, single_root
        self.lengths = self._prepare_lengths(lengths, arcs.shape[2] - 1)

    @offload_to_host
    def path_probability(self, arcs: Tensor) -> Tensor:
        """Compute the probability [B] that a tree has all the `arcs` [B, P, 2] of head and modifier, with any labels.

        Rows of -100 are padding. The arcs need not be connected.
        """
        check_axes("arcs", arcs, "B, N, 2")
        check_shape("arcs", arcs, (self.lengths.shape[0], arcs.shape[1], 2))
        check_integers("arcs", arcs)
        head, modifier = arcs.to(self.device, torch.int64).unbind(2)
        is_arc, lengths, size = modifier != IGNORE_INDEX, self.lengths[:, None], self.shape()[1] + 1
        is_in_range = (head >= 0) & (head <= lengths) & (modifier >= 1) & (modifier <= lengths)
        if self.validate:
            reason = "an arc's head must be from 0 to the sentence's length, and its modifier from 1"
            head = raise_if_any(head, is_arc & ~is_in_range, reason, PositionFormat("arc"))
        modifier = modifier.clamp(0, size - 1)
        head_index, is_candidate = self._find_head_indices(head.clamp(0, size - 1), modifier)
        cell = (head_index * size + modifier).where(is_arc, 0)  # cell 0 is never an arc
        is_valid = self.get_valid_mask()
        marked = torch.zeros_like(is_valid).flatten(1).scatter(1, cell, True).view_as(is_valid)
        return self.probability(marked) * (~is_arc | (is_in_range & is_candidate & (head != modifier))).all(1)

    def select(self, sentences: slice | Tensor) -> Self:
        """Return the distribution for part of the batch: a slice, indices [B'], or a bool mask [B]."""
        scores = type(self.scores)(*(None if tensor is None else tensor[sentences] for tensor in self.scores))
        return self._copy_with(scores=scores, lengths=self.lengths[sentences])

    def shape(self) -> tuple[int, ...]:
        batch_size, _, size = self.scores[0].shape[:3]
        return (batch_size, size - 1, 2) if self.labelled else (batch_size, size - 1)

    def words(self) -> Tensor:
        return self.lengths

    def get_valid_mask(self) -> Tensor:
        return get_valid_arc_mask(self.lengths, self.shape()[1] + 1)

    def locate(self, y: Tensor) -> Selections:
        head, word, is_word = self._get_clamped_arcs(y)
        cell = self._find_head_indices(head, word)[0] * (word.shape[0] + 1) + word
        if not self.labelled:
            return (Selection(cell, is_word),)
        label_count = self.scores[0].shape[3]
        return (Selection(cell * label_count + y[..., 1].clamp(0, label_count - 1), is_word),)

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        is_word = torch.arange(y.shape[1], device=self.device) < self.lengths[:, None]
        head = y[..., 0] if self.labelled else y
        reason = "the head is out of range: 0, the root, to the length (for unknown heads, use consistent_with)"
        yield Fault(is_word & ((head < 0) | (head > self.lengths[:, None])), reason)
        if self.labelled:
            max_label = self.scores[0].shape[3] - 1
            reason = f"the label is out of range: labels run from 0 to {max_label}"
            yield Fault(is_word & (y[..., 1] != y[..., 1].clamp(0, max_label)), reason)

    def faults(self, y: Tensor) -> Iterator[Fault]:
        head, word, is_word = self._get_clamped_arcs(y)
        ancestor = torch.constant_pad_nd(head, (1, 0))
        # Each round doubles the distance. Compiled code must not depend on the length, so it covers 65,536 words.
        for _ in range(16 if torch.compiler.is_compiling() else len(word).bit_length()):
            ancestor = ancestor.gather(1, ancestor)
        yield Fault(ancestor[:, 1:] > 0, "its heads lead into a cycle, not to the root")
        if self.single_root:
            is_root_child = is_word & (head == 0)
            yield Fault(
                is_root_child & (is_root_child.cumsum(1) > 1),
                "it is a second child of the root, which needs single_root=False",
            )

    def get_position_format(self) -> PositionFormat:
        return PositionFormat("word", first=1)

    def _get_clamped_arcs(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the heads [B, N], clamped and 0 in padding; the word indices [N]; and the mask [B, N] of words."""
        word = torch.arange(1, y.shape[1] + 1, device=self.device)
        is_word = word <= self.lengths[:, None]
        return (y[..., 0] if self.labelled else y).clamp(0, word.shape[0]) * is_word, word, is_word

    def _find_head_indices(self, head: Tensor, modifier: Tensor) -> tuple[Tensor, Tensor | bool]:
        """Return the index of each arc along axis 1 of the scores, and whether the arc is a candidate."""
        return head, True

    def _get_comparable_scores(self, other: Self) -> Scores:
        if isinstance(other, DependencyTree) and other.single_root != self.single_root:
            raise ValueError("the two distributions must agree on single_root")
        return super()._get_comparable_scores(other)
