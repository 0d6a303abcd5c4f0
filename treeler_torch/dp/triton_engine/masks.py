"""The compaction of a mask with holes into a list of positions."""

import triton
import triton.language as tl

_BLOCK_SIZE = tl.constexpr(128)


@triton.jit
def list_unmasked_positions(mask: tl.tensor, positions: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Write the indices at which `mask` [size] is true to `positions`, and return their count. A barrier follows."""
    length = tl.full([], 0, tl.int32)
    for first in range(0, size, _BLOCK_SIZE):
        position = first + tl.arange(0, _BLOCK_SIZE)
        is_kept = tl.load(mask + position, position < size, 0).to(tl.int32)
        tl.store(positions + length + (tl.cumsum(is_kept, 0) - 1), position, is_kept != 0)
        length += tl.sum(is_kept, 0)
    tl.debug_barrier()
    return length
