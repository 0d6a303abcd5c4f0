"""Non-projective trees, by the matrix-tree theorem.

A determinant suffers catastrophic cancellation once a cycle outscores the trees by about 27 nats. So words are
eliminated one by one, which needs no subtraction.
Eliminating k multiplies Z by p = Σ{h} W[h, k] and reroutes the paths through it:

    W[h, d] += W[h, k] · W[k, d] / p

With a single root, Z is the term that is linear in the root's weights: they are rerouted, but count only in the last p.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.problem import Problem, Recurrence, Scores, masked, require_tensor
from treeler_torch.dp.semirings import LogSemiring, Semiring, sample_categorical


@dataclass(frozen=True)
class MatrixTree(Recurrence):
    """Scores: arcs [B, N+1, N+1]. Layout: lengths [B]."""

    single_root: bool
    choice_axis = 1

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        if type(semiring) is not LogSemiring:
            raise TypeError("non-projective trees have no recurrence over semirings: their elimination divides")
        arcs, (lengths,) = require_tensor(values[0]), layout
        batch_size, size, _, _ = arcs.shape
        one, zero = semiring.one(arcs), semiring.zero(arcs)
        index = torch.arange(size, device=arcs.device)
        sentence = torch.arange(batch_size, device=arcs.device)[:, None]
        is_loop = index[:, None] == index[1:]
        # A padded word is attached to word 1 (word 1 to the root) with weight one, which leaves Z as it is.
        padding = one.where((index[:, None] == (index[1:] > 1))[..., None], zero)
        weights = masked(arcs, get_valid_arc_mask(lengths, size), zero)[:, :, 1:]
        weights = masked(weights, index[1:] <= lengths.view(-1, 1, 1), padding)  # [B, head, word, 1]

        total = one.expand(batch_size, -1)
        for word_count in range(size - 1, 0, -1):
            pivots = semiring.sum(weights[:, 1:] if self.single_root and word_count > 1 else weights, 1)
            chosen = pivots.argmax(1)  # a word that only the root can head has no pivot until it is the last
            pivot = pivots[sentence, chosen]
            total = total + pivot[:, 0]
            other_words = index[: word_count - 1] + (index[: word_count - 1] >= chosen)
            heads = weights[sentence, index[:word_count] + (index[:word_count] > chosen)]
            incoming = heads.take_along_dim(chosen.view(-1, 1, 1, 1), 2)
            outgoing = weights[sentence, chosen + 1, other_words] - pivot.clamp(min=torch.finfo(pivot.dtype).min)
            rerouted = (incoming + outgoing[:, None]).masked_fill(is_loop[:word_count, : word_count - 1, None], -inf)
            weights = semiring.sum(torch.stack([heads.take_along_dim(other_words[:, None, :, None], 2), rerouted]), 0)
        return total


def get_valid_arc_mask(lengths: Tensor, size: int) -> Tensor:
    """Return which cells [B, size, size] are arcs between a sentence's words, or from its root."""
    index = torch.arange(size, device=lengths.device)
    is_in_sentence = index <= lengths[:, None]
    return is_in_sentence[:, :, None] & is_in_sentence[:, None, :] & (index[:, None] != index) & (index > 0)


def sample_by_conditioning(
    total: Callable[[Problem, bool], tuple[Tensor, Scores]], problem: Problem, generator: torch.Generator | None
) -> Tensor:
    """Sample a tree [B, N+1] for each sentence in O(N⁴): each head from its marginals, given the earlier heads."""
    arcs, (lengths,) = problem.primary_scores.detach().clone(), problem.layout
    index = torch.arange(arcs.shape[1], device=arcs.device)
    heads = lengths.new_full(arcs.shape[:2], IGNORE_INDEX)
    for word in range(1, arcs.shape[1]):
        log_z, (marginals,) = total(problem._replace(scores=[arcs]), True)
        head = sample_categorical(require_tensor(marginals)[:, :, word].log(), 1, generator)
        heads[:, word] = head.where(log_z.isfinite() & (word <= lengths), IGNORE_INDEX)
        arcs[:, :, word].masked_fill_((index != head[:, None]) & log_z.isfinite()[:, None], -inf)
    return heads
