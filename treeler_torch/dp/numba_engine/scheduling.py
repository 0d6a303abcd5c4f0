"""The sentences that each worker takes, and the positions of a sentence that count."""

import numpy as np

from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import Array


@subroutine
def get_worker_indices(worker: int, worker_count: int, sentence_count: int) -> Array:
    """Return the indices of the sentences that `worker` processes.

    Workers take turns at chunks of adjacent sentences, eight chunks each. Adjacent outputs share cache lines, and one
    chunk each would be unbalanced in a batch that is sorted by length.
    """
    chunk_size, indices, count = max(sentence_count // (8 * worker_count), 1), np.empty(sentence_count, np.int64), 0
    for first in range(worker * chunk_size, sentence_count, worker_count * chunk_size):
        for sentence in range(first, min(first + chunk_size, sentence_count)):
            indices[count], count = sentence, count + 1
    return indices[:count]


@inline
def list_unmasked_positions(mask: Array, positions: Array) -> int:
    """Write the indices at which `mask` [N] is true to `positions`, and return their number."""
    length = 0
    for position in range(len(mask)):
        positions[length] = position
        length += mask[position]
    return length
