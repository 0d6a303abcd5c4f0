"""Dependency trees without crossing arcs, of first and second order."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple, Self

import torch
from torch import Tensor

from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem, Recurrence, Scores, require_tensor, unsqueeze_like
from treeler_torch.dp.recurrences import ArcLists, Arcs, tables
from treeler_torch.dp.recurrences.labelled import get_unlabelled, with_labelled_variant
from treeler_torch.structures.checks import Lengths, check_axes, check_chart, check_integers, check_shape
from treeler_torch.structures.dependency import DependencyTree
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.value_checks import raise_if_any

_EISNER = {
    single_root: with_labelled_variant(Arcs(tables.build_eisner_table(single_root))) for single_root in (False, True)
}
_SIBLING = {
    single_root: with_labelled_variant(Arcs(tables.build_sibling_table(single_root))) for single_root in (False, True)
}
_ARC_LISTS = {single_root: with_labelled_variant(ArcLists(single_root)) for single_root in (False, True)}


class TreeParts(NamedTuple):
    arcs: Tensor
    siblings: Tensor | None
    inner_grandchildren: Tensor | None
    outer_grandchildren: Tensor | None

    @property
    def grandchildren(self) -> tuple[Tensor | None, Tensor | None]:
        return self.inner_grandchildren, self.outer_grandchildren


class ProjectiveTree(DependencyTree[TreeParts], builtin=True):
    """Heads [B, N] of words 1 to N, where 0 is the root; with labels, [B, N, 2] of head and label.

    Each arc h → m takes one cell of every score tensor. Where it has no such sibling or grandchild, the last index is
    that of the would-be parent: h for siblings, m for grandchildren.

    Args:
        arcs: [B, N+1, N+1] or [B, N+1, N+1, L], by head and modifier. Column 0 and the diagonal are ignored.
        siblings: [B, N+1, N+1, N+1], by h, m and the child of h between them that is nearest to m.
        grandchildren: two such tensors, by h, m and the farthest child of m: on the side of h, and on the other.
        candidates: [B, K, N+1], to prune: `candidates[b, k, m]` is a head that word m may have. Axis 1 of every score
            tensor then has size K, and runs over those. Entries that are not arcs of the sentence, such as -100, or
            that repeat an earlier one, are ignored.
        lengths: [B], not counting the root.
        single_root: whether the root has exactly one child.
    """

    candidates: Tensor | None

    def __init__(
        self,
        arcs: Tensor,
        *,
        siblings: Tensor | None = None,
        grandchildren: tuple[Tensor, Tensor] | None = None,
        candidates: Tensor | None = None,
        lengths: Lengths = None,
        single_root: bool = True,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        if candidates is None:
            check_chart("arcs", arcs)
        else:
            check_axes("arcs", arcs, "B, K, N+1", "B, K, N+1, L")
            check_shape("candidates", candidates, arcs.shape[:3])
            check_integers("candidates", candidates)
        if grandchildren is not None and (isinstance(grandchildren, Tensor) or len(grandchildren) != 2):
            raise TypeError("grandchildren must be a pair of tensors: (inner, outer)")
        scores = TreeParts(arcs, siblings, *(grandchildren or (None, None)))
        if siblings is not None or grandchildren is not None:
            for name, tensor in zip(("siblings", "grandchildren[0]", "grandchildren[1]"), scores[1:], strict=True):
                check_shape(name, tensor, (*arcs.shape[:3], arcs.shape[2]))
        super().__init__(scores, lengths, bool(single_root), backend, validate)
        self.candidates = (
            None if candidates is None else self._remove_invalid_candidates(candidates.to(self.device, torch.int64))
        )

    def get_recurrence(self) -> Recurrence:
        _, siblings, inner, outer = self.scores
        needs_arc_lists = self.candidates is not None or inner is not None or outer is not None
        recurrences = _ARC_LISTS if needs_arc_lists else _EISNER if siblings is None else _SIBLING
        return recurrences[self.single_root][int(self.labelled)]

    def problem(self) -> Problem:
        recurrence = self.get_recurrence()
        needs_arc_lists = isinstance(get_unlabelled(recurrence), ArcLists)
        return Problem(
            recurrence, self.scores, (self.lengths, self._get_candidate_heads()) if needs_arc_lists else (self.lengths,)
        )

    def select(self, sentences: slice | Tensor) -> Self:
        trees = super().select(sentences)
        return trees if self.candidates is None else trees._copy_with(candidates=self.candidates[sentences])

    def get_valid_mask(self) -> Tensor:
        return super().get_valid_mask() if self.candidates is None else self.candidates >= 0

    def locate(self, y: Tensor) -> Selections:
        (arcs,) = super().locate(y)
        if all(scores is None for scores in self.scores[1:]):
            return arcs, None, None, None
        head, word, is_word = self._get_clamped_arcs(y)
        size, is_rightward = word.shape[0] + 1, word > head
        row = (self._find_head_indices(head, word)[0] * size + word) * size
        # Sorted by head, a word's inner sibling is next to it, if it has one.
        sorted_head, order = head.where(is_word, size).sort(dim=1, stable=True)
        child = order + 1
        left_sibling = child.roll(1, 1).where((sorted_head.roll(1, 1) == sorted_head) & (child.roll(1, 1) < child), 0)
        right_sibling = child.roll(-1, 1).where(
            (sorted_head.roll(-1, 1) == sorted_head) & (child.roll(-1, 1) > child), size
        )
        sibling = torch.where(
            child > sorted_head, left_sibling.maximum(sorted_head), right_sibling.minimum(sorted_head)
        )
        sibling = sibling.scatter(1, order, sibling) * is_word
        position = torch.arange(size, device=self.device).expand(head.shape[0], -1)
        leftmost, rightmost = (
            position.scatter_reduce(1, head, word.expand_as(head), end)[:, 1:] for end in ("amin", "amax")
        )
        relatives = (sibling, leftmost.where(is_rightward, rightmost), rightmost.where(is_rightward, leftmost))
        return arcs, *(Selection(row + relative, is_word) for relative in relatives)

    def faults(self, y: Tensor) -> Iterator[Fault]:
        yield from super().faults(y)
        head, word, is_word = self._get_clamped_arcs(y)
        # In a tree, arcs cross only if some word between the ends of an arc has its head outside them.
        low, high = head.minimum(word).short()[..., None], head.maximum(word).short()[..., None]
        other, other_head = word.short(), head.short()[:, None]
        is_crossing = ((low < other) & (other < high) & ((other_head < low) | (other_head > high))).any(2)
        yield Fault(is_word & is_crossing, "its arc crosses another, which needs a NonProjectiveTree")
        if self.candidates is not None:
            yield Fault(is_word > self._find_head_indices(head, word)[1], "its head is not among its candidates")

    def _get_candidate_heads(self) -> Tensor:
        """Return the candidates [B, K, N+1], or all heads if there are none; -1 where there is no arc."""
        if self.candidates is not None:
            return self.candidates
        return torch.arange(self.shape()[1] + 1, device=self.device)[:, None].where(self.get_valid_mask(), -1)

    def _remove_invalid_candidates(self, candidates: Tensor) -> Tensor:
        """Replace by -1 each of the `candidates` [B, K, N+1] that is no arc of its sentence, or repeats another."""
        word, lengths = torch.arange(candidates.shape[2], device=self.device), self.lengths.view(-1, 1, 1)
        is_arc = (candidates >= 0) & (candidates <= lengths) & (candidates != word) & (word > 0) & (word <= lengths)
        heads, order = candidates.sort(dim=1, stable=True)
        is_first = heads.diff(dim=1, prepend=heads[:, :1] - 1) > 0
        return candidates.where(is_arc & is_first.scatter(1, order, is_first), -1)

    def _find_head_indices(self, head: Tensor, modifier: Tensor) -> tuple[Tensor, Tensor | bool]:
        if self.candidates is None:
            return super()._find_head_indices(head, modifier)
        word_candidates = self.candidates.take_along_dim(modifier.expand_as(head)[:, None], 2)
        is_candidate, head_index = (word_candidates == head[:, None]).max(1)
        return head_index, is_candidate

    def _get_comparable_scores(self, other: Self) -> Scores:
        if not isinstance(other, ProjectiveTree) or (self.candidates is None and other.candidates is None):
            return super()._get_comparable_scores(other)
        if other.shape() != self.shape():
            raise ValueError("the two distributions must have the same size, and both have labels or neither")
        heads = self._get_candidate_heads().clamp(min=0)
        if self.validate:
            heads = raise_if_any(heads, (self.lengths != other.lengths)[:, None], "its length differs between the two")
        word = torch.arange(heads.shape[2], device=self.device).repeat(heads.shape[1])
        head_index, is_candidate = other._find_head_indices(heads.flatten(1), word)
        arcs, *others = (
            None if scores is None else scores.take_along_dim(unsqueeze_like(head_index.view_as(heads), scores), 1)
            for scores in other.scores
        )
        arcs = require_tensor(arcs)
        if isinstance(is_candidate, Tensor):
            arcs = arcs.where(unsqueeze_like(is_candidate.view_as(heads), arcs), -inf)
        return super()._get_comparable_scores(
            other._copy_with(scores=TreeParts(arcs, *others), candidates=self.candidates)
        )
