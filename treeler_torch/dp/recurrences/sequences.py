"""Recurrences that run from left to right: independent labels and Markov chains."""

from collections.abc import Sequence

import torch
from torch import Tensor

from treeler_torch.dp.problem import Recurrence, Scores, masked, require_tensor
from treeler_torch.dp.semirings import Semiring


class Independent(Recurrence):
    """One label for each unmasked position. Scores: labels [B, N, L]. Layout: mask [B, N]."""

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        labels, (mask,) = require_tensor(values[0]), layout
        one = semiring.one(labels)
        factors = masked(semiring.sum(masked(labels, mask, one), 2), mask, one)
        factors = factors.flip(1)  # like a chain, break ties from the last position
        while factors.shape[1] != 1:
            if factors.shape[1] % 2 or not factors.shape[1]:
                factors = torch.cat([factors, one.expand(len(mask), 1, -1)], 1)
            else:
                factors = semiring.times(factors[:, 0::2], factors[:, 1::2])
        return factors[:, 0]


INDEPENDENT = Independent()


class Markov(Recurrence):
    """A chain of bigrams, and of trigrams if they are scored. Masked positions are skipped.

    Scores: emissions [B, N, L]; transitions [L, L], [B, 1, L, L] or [B, N-1, L, L]; start and end, each [L] or [B, L];
    and trigrams [L, L, L] or [B, N-2, L, L, L]. The last three are optional. Layout: mask [B, N].

        bigram   α[t, k]    = emission[t, k] ⊗ ⊕{j} α[t-1, j] ⊗ transition[j, k]
        trigram  α[t, j, k] = emission[t, k] ⊗ transition[j, k] ⊗ ⊕{i} α[t-1, i, j] ⊗ trigram[i, j, k]
    """

    def shared(self, scores: Scores) -> Sequence[bool]:
        _, transitions, start, end, trigrams = scores
        return [
            False,
            require_tensor(transitions).dim() == 2,
            start is None or start.dim() == 1,
            end is None or end.dim() == 1,
            trigrams is not None and trigrams.dim() == 3,
        ]

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        emissions, transitions, start, end, trigrams = values
        emissions, (mask,) = require_tensor(emissions), layout
        one = semiring.one(emissions)
        if not mask.shape[1]:
            return one.expand(len(mask), -1)
        lengths = mask.sum(1)
        positions = mask.logical_not().argsort(dim=1, stable=True)
        is_unmasked = mask.gather(1, positions)
        emission_steps = gather_steps(emissions, 1, positions, is_unmasked, one)
        bigrams = gather_steps(require_tensor(transitions), 2, positions, is_unmasked, one)

        alpha = (
            emission_steps[0] if start is None else semiring.times(emission_steps[0], masked(start, lengths > 0, one))
        )
        final_alphas = [alpha]
        if trigrams is None:
            for bigram, emission in zip(bigrams, emission_steps[1:], strict=True):
                alpha = semiring.times(semiring.sum(semiring.times(alpha.unsqueeze(2), bigram), 1), emission)
                final_alphas.append(alpha)
        else:
            trigram_steps = [None, *gather_steps(trigrams, 3, positions, is_unmasked, one)]
            for trigram, bigram, emission in zip(trigram_steps, bigrams, emission_steps[1:], strict=False):
                if trigram is None:
                    history = alpha.unsqueeze(2)
                else:
                    history = semiring.sum(semiring.times(alpha.unsqueeze(3), trigram), 1)
                alpha = semiring.times(semiring.times(history, bigram), emission.unsqueeze(1))
                final_alphas.append(semiring.sum(alpha, 1))

        last = select_at_length(final_alphas, (lengths - 1).clamp(min=0))
        if end is not None:
            last = semiring.times(last, masked(end, lengths > 0, one))
        return masked(semiring.sum(last, 1), lengths > 0, one)


def select_at_length(values: Sequence[Tensor], lengths: Tensor) -> Tensor:
    """Return `values[lengths[b]][b]` for each sentence b."""
    return torch.stack(list(values), 1)[torch.arange(len(lengths), device=lengths.device), lengths]


def gather_steps(values: Tensor, order: int, positions: Tensor, is_unmasked: Tensor, one: Tensor) -> Sequence[Tensor]:
    """Return the values [B, L, ..., S] of the n-grams that end at each step, from step `order - 1` on.

    `positions` [B, N] is the position of each step, and `is_unmasked` [B, N] whether the sentence has that step.
    """
    positions, is_unmasked = positions[:, order - 1 :], is_unmasked[:, order - 1 :]
    if order > 1 and values.dim() == order + 3 and values.shape[1] == 1:  # one table for all positions
        values = values[:, 0]
    if values.dim() == order + 2:
        return [masked(values, is_unmasked.any(1), one)] * is_unmasked.shape[1]
    sentences = torch.arange(len(values), device=values.device)[:, None]
    return masked(values[sentences, (positions - (order - 1)).clamp(min=0)], is_unmasked, one).unbind(1)
