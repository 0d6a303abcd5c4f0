"""Projective training targets for trees with crossing arcs."""

import numpy as np
import torch

from treeler_torch.data.batch import iter_batches_by_length
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.trees import find_relatives
from treeler_torch.structures import ProjectiveTree
from treeler_torch.tasks.task import decode_words

ARCS_PER_BATCH = 65_536


def find_nearest_projective_heads(corpus: Corpus, heads: np.ndarray, single_root: bool = True) -> np.ndarray:
    """Return the projective trees that keep the most gold arcs. A reattached word prefers its grandparent."""
    projective = np.empty_like(heads)
    for batch in iter_batches_by_length(corpus, ARCS_PER_BATCH, power=2):
        size = batch.mask.shape[1] + 1
        relatives = find_relatives(heads[batch.word_indices], batch.lengths)
        arcs = np.zeros((len(batch), size, size), np.float32)
        arcs[batch.rows, relatives["grandparent"].clip(min=0), batch.positions] = 1
        arcs[batch.rows, relatives["head"], batch.positions] = size
        trees = ProjectiveTree(torch.from_numpy(arcs), lengths=torch.from_numpy(batch.lengths), single_root=single_root)
        projective[batch.word_indices] = decode_words(trees, batch)
    return projective


def find_lifted_words(corpus: Corpus, heads: np.ndarray, projective: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the words that `projective` reattaches, and the indices of their gold heads."""
    lifted = np.flatnonzero((projective != heads) & (heads > 0))
    return lifted, np.repeat(corpus.offsets[:-1], corpus.lengths)[lifted] + heads[lifted] - 1
