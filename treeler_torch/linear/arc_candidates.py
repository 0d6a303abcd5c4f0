"""The heads that pruning leaves each word of a corpus: `[words, K]`, padded with -1."""

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Ranges
from treeler_torch.linear.batches import pad_words
from treeler_torch.numba_support.jit import kernel


def add_gold_candidates(candidates: np.ndarray, gold_heads: np.ndarray) -> np.ndarray:
    """Return `candidates` with one more column, for those of the `gold_heads` `[words]` that were pruned."""
    pruned_heads = np.where((candidates == gold_heads[:, None]).any(1), -1, gold_heads)
    return np.column_stack([candidates, pruned_heads.astype(candidates.dtype)])


def pad_candidates(candidates: np.ndarray, batch: Ranges, device: torch.device) -> Tensor:
    """Return the batch's candidates `[B, K, N+1]`, as `ProjectiveTree` takes them."""
    return torch.constant_pad_nd(pad_words(candidates, batch, -1, device).transpose(0, 1), (1, 0), -1)


@kernel
def select_candidate_heads(
    marginals: np.ndarray, best_heads: np.ndarray, lengths: np.ndarray, max_count: int, min_marginal: float
) -> np.ndarray:
    """Return the candidates `[P, max_count]` of a batch's words.

    The first is the word's head in the tree `best_heads` `[P]`, so that some tree survives. The others are the heads
    with the highest `marginals` `[B, N+1, N+1]` above `min_marginal`.
    """
    heads, probabilities = np.full((len(best_heads), max_count), -1, np.int16), np.empty(max_count)
    word = 0
    for row, length in enumerate(lengths):
        for position in range(1, length + 1):
            heads[word, 0], probabilities[:] = best_heads[word], min_marginal
            probabilities[0] = np.inf
            for head in range(length + 1):
                probability, slot = marginals[row, head, position], max_count - 1
                if probability > probabilities[slot] and head != best_heads[word]:
                    while probability > probabilities[slot - 1]:
                        heads[word, slot], probabilities[slot] = heads[word, slot - 1], probabilities[slot - 1]
                        slot -= 1
                    heads[word, slot], probabilities[slot] = head, probability
            word += 1
    return heads
