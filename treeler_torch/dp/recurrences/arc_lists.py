"""Projective trees with siblings and grandchildren (Carreras 2007), over a list of candidate heads for each word."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from treeler_torch.dp.problem import Recurrence, Scores, masked, require_tensor
from treeler_torch.dp.recurrences.sequences import select_at_length
from treeler_torch.dp.semirings import Semiring


def get_side(word: Any, is_right: Any) -> Any:
    """Return the index of the left or right side of `word`. It takes numbers or tensors."""
    return 2 * word + is_right


RIGHT_OF_ROOT = get_side(0, True)


@dataclass(frozen=True)
class ArcLists(Recurrence):
    """Scores: arcs [B, K, N+1], and optional siblings, inner and outer grandchildren, each [B, K, N+1, N+1].
    Layout: lengths [B], and candidates [B, K, N+1], the k-th head of each word: distinct and in range, or negative.

    I[h, m] carries the arc. C[h, e, c] is the half-span from h to e whose outermost child is c, and C[h, h, h] is one.
    With δ the direction from h to m, each ⊕ over s or c below is called a bracket:

        I[h, m]    = arc[h, m] ⊗ ⊕{r} (⊕{s} C[h, r, s] ⊗ sibling[h, m, s]) ⊗ (⊕{c} C[m, r+δ, c] ⊗ inner[h, m, c])
        C[h, e, m] = I[h, m] ⊗ (⊕{c} C[m, e, c] ⊗ outer[h, m, c])
    """

    single_root: bool
    choice_axis = 1

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        arcs, (lengths, candidates) = require_tensor(values[0]), layout
        batch_size, _, position_count = candidates.shape
        sentence = torch.arange(batch_size, device=arcs.device)[:, None]
        arc_indices = _index_arcs_by_side(candidates)
        sides, weights = zip(*self._build_brackets(semiring, values, layout, arc_indices >= 0), strict=True)
        arc_values = masked(
            arcs.flatten(1, 2)[sentence[..., None], arc_indices], arc_indices >= 0, semiring.zero(arcs)
        ).unbind(2)

        # Each bracket of each arc, [B, arc, width, S]. At width 0 it is the score for "no such child".
        sibling, inner, outer = (weight[:, :, :1] for weight in weights)
        incomplete: list[Tensor] = []
        goals = [semiring.one(arcs).expand(batch_size, -1)]
        for width in range(1, position_count):
            arc = arc_indices[:, :, width]
            split_terms = semiring.times(sibling[sentence, arc], inner[sentence, arc].flip(2))
            incomplete.append(semiring.times(semiring.sum(split_terms, 2), arc_values[width]))
            remaining = torch.arange(width - 1, -1, -1, device=arcs.device)
            outer_terms = outer[sentence[..., None], arc_indices[:, :, 1 : width + 1], remaining]
            complete = semiring.times(torch.stack(incomplete, 2), outer_terms)  # [B, side, distance to c, S]
            goals.append(semiring.sum(complete[:, RIGHT_OF_ROOT], 1))
            terms = (
                semiring.times(complete[sentence, side], weight[:, :, 1 : width + 1])
                for side, weight in zip(sides, weights, strict=True)
            )
            sibling, inner, outer = (
                torch.cat([narrower, semiring.sum(term, 2).unsqueeze(2)], 2)
                for narrower, term in zip((sibling, inner, outer), terms, strict=True)
            )
        return select_at_length(goals, lengths)

    def _build_brackets(
        self, semiring: Semiring, values: Scores, layout: Sequence[Tensor], has_child: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each bracket's side [B, arc], and the values [B, arc, distance, S] of that side's children."""
        lengths, candidates = layout
        batch_size, candidate_count, position_count = candidates.shape
        distance = torch.arange(position_count, device=candidates.device)
        sentence = torch.arange(batch_size, device=candidates.device)[:, None]
        is_arc, head, modifier = (
            candidates.flatten(1) >= 0,
            candidates.flatten(1).clamp(min=0),
            distance.repeat(candidate_count),
        )
        rightward, length = modifier > head, (modifier - head).abs()
        # The only child of a root has no sibling, and has children on each side where there are words.
        is_only_child = (head == 0) & self.single_root
        one, zero = semiring.one(require_tensor(values[0])), semiring.zero(require_tensor(values[0]))
        brackets = []
        for tensor, parent, goes_right, limit, needs_child in (
            (values[1], head, rightward, length.masked_fill(is_only_child, 1), False),
            (values[2], modifier, ~rightward, length, modifier > 1),
            (values[3], modifier, rightward, torch.full_like(length, position_count), modifier < lengths[:, None]),
        ):
            side = get_side(parent, goes_right)
            childless = (distance == 0) & ~(is_only_child & needs_child)[..., None]
            is_used = is_arc[..., None] & (distance < limit[..., None]) & (has_child[sentence, side] | childless)
            child = parent[..., None] + distance * torch.where(goes_right, 1, -1)[..., None]
            child = child.clamp(0, position_count - 1)[..., None]
            by_distance = one if tensor is None else tensor.flatten(1, 2).take_along_dim(child, 2)
            brackets.append((side, by_distance.where(is_used[..., None], zero)))
        return brackets


def _index_arcs_by_side(candidates: Tensor) -> Tensor:
    """Return the flat index [B, side, distance] of the arc from each side to the word at each distance, or -1."""
    batch_size, candidate_count, position_count = candidates.shape
    modifier = torch.arange(position_count, device=candidates.device)
    cell = get_side(candidates, modifier > candidates) * position_count + (modifier - candidates).abs()
    overflow_index = 2 * position_count * position_count
    arcs = torch.arange(candidate_count * position_count, device=candidates.device).expand(batch_size, -1)
    table = candidates.new_full((batch_size, overflow_index + 1), -1).scatter(
        1, cell.where(candidates >= 0, overflow_index).flatten(1), arcs
    )
    return table[:, :overflow_index].unflatten(1, (2 * position_count, position_count))
