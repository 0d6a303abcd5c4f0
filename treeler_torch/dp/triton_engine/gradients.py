"""The backward pass of a loss or of log Z: weights each sentence's gradients, for all score tensors in one launch."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.problem import Scores, require_tensor
from treeler_torch.triton_support.launch import Kernel, count_blocks

_MAX_TENSOR_COUNT = 5
_BLOCK_SIZE = 1024
_SHARED_BLOCK_SIZE = 16  # cells of a shared tensor in a tile; the other axis of the tile runs over sentences


def weight_gradients(gradients: Scores, shared: Sequence[bool], weights: Tensor, divisor: int) -> Scores:
    """Implement `Engine.weight_gradients`. Gradients that are not shared are scaled in place."""
    batch_size, program_count = require_tensor(gradients[0]).shape[0], 0
    results: list[Tensor | None] = [None] * len(gradients)
    arguments: list[Tensor | int | None] = []
    for index, gradient in enumerate(gradients):
        if gradient is None:
            continue
        gradient, shape = gradient.contiguous(), gradient.shape[1:]
        total, size = gradient.new_empty(shape) if shared[index] else None, shape.numel()
        results[index] = gradient if total is None else total
        arguments += gradient, total, size
        block_count = (
            count_blocks(batch_size * size, _BLOCK_SIZE) if total is None else count_blocks(size, _SHARED_BLOCK_SIZE)
        )
        program_count = max(program_count, block_count)
    arguments += [None, None, 0] * (_MAX_TENSOR_COUNT - len(arguments) // 3)
    weight_stride = weights.stride(0) if weights.dim() else 0
    tiles = _BLOCK_SIZE, _SHARED_BLOCK_SIZE
    _weight_gradients(program_count, weights, weight_stride, divisor, batch_size, *arguments, *tiles, warps=4)
    return results


@Kernel
def _weight_gradients(
    weights: tl.tensor,
    weight_stride: tl.tensor,
    divisor: tl.tensor,
    batch_size: tl.tensor,
    gradient_0: tl.tensor,
    total_0: tl.tensor,
    size_0: tl.tensor,
    gradient_1: tl.tensor,
    total_1: tl.tensor,
    size_1: tl.tensor,
    gradient_2: tl.tensor,
    total_2: tl.tensor,
    size_2: tl.tensor,
    gradient_3: tl.tensor,
    total_3: tl.tensor,
    size_3: tl.tensor,
    gradient_4: tl.tensor,
    total_4: tl.tensor,
    size_4: tl.tensor,
    BLOCK: tl.constexpr,
    SHARED_BLOCK: tl.constexpr,
) -> None:
    """The tensors are separate arguments, because Triton would specialise on the sizes in a tuple."""
    weighting = weights, weight_stride, divisor, batch_size
    _weight_block(weighting, gradient_0, total_0, size_0, BLOCK, SHARED_BLOCK)
    _weight_block(weighting, gradient_1, total_1, size_1, BLOCK, SHARED_BLOCK)
    _weight_block(weighting, gradient_2, total_2, size_2, BLOCK, SHARED_BLOCK)
    _weight_block(weighting, gradient_3, total_3, size_3, BLOCK, SHARED_BLOCK)
    _weight_block(weighting, gradient_4, total_4, size_4, BLOCK, SHARED_BLOCK)


@triton.jit
def _weight_block(
    weighting: tl.tuple,
    gradient: tl.tensor,
    total: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    SHARED_BLOCK: tl.constexpr,
) -> None:
    """Scale this program's block of `gradient` [B, size] in place, or sum it over the batch into `total` [size]."""
    weights, weight_stride, divisor, batch_size = weighting
    block = tl.program_id(0).to(tl.int64)
    if total is not None:
        if block * SHARED_BLOCK < size:
            cell = block * SHARED_BLOCK + tl.arange(0, SHARED_BLOCK)
            sums = tl.zeros([BLOCK // SHARED_BLOCK, SHARED_BLOCK], tl.float64)
            for first_sentence in range(0, batch_size, BLOCK // SHARED_BLOCK):
                sentence = first_sentence + tl.arange(0, BLOCK // SHARED_BLOCK)[:, None].to(tl.int64)
                weight = tl.load(weights + sentence * weight_stride, sentence < batch_size, 0.0).to(tl.float64)
                sums += weight * tl.load(gradient + sentence * size + cell, (weight != 0) & (cell < size), 0.0)
            tl.store(total + cell, tl.sum(sums, 0) / divisor, cell < size)
    elif gradient is not None:
        index = block * BLOCK + tl.arange(0, BLOCK)
        exists = index < batch_size.to(tl.int64) * size
        weight = tl.load(weights + index // tl.maximum(size, 1) * weight_stride, exists, 0.0)
        weight = weight.to(gradient.dtype.element_ty) / divisor
        is_changed = exists & (weight != 1)
        values = tl.load(gradient + index, is_changed & (weight != 0), 0.0)
        tl.debug_barrier()
        tl.store(gradient + index, values * weight, is_changed)
