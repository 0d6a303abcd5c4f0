"""Random numbers for kernels: a stream for each sentence, so that samples do not depend on the threads."""

import numpy as np
import torch

from treeler_torch.numba_support.jit import inline
from treeler_torch.numba_support.simd import Array


def create_streams(count: int, generator: torch.Generator | None) -> Array:
    """Return the states [count] of new streams, seeded by `generator`."""
    return torch.randint(2**62, (count,), generator=generator, device="cpu").numpy().view(np.uint64)


@inline
def sample_uniform(states: Array, stream: int) -> float:
    """Return the stream's next number in [0, 1), by SplitMix64."""
    states[stream] += np.uint64(0x9E3779B97F4A7C15)
    bits = states[stream]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
