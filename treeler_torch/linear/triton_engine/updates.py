"""The accumulation of fixed-point gradients, and the update of the weights that have one.

Adding to a weight's gradient also sets a flag for its block of weights. The update reads the flags, and then only the
flagged blocks. So one kernel serves all kinds of feature, and needs no atomic operation.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.linear import engine
from treeler_torch.linear.engine import GradientBuffer, TableState, Update
from treeler_torch.triton_support.launch import Kernel, count_blocks

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_BLOCK_SIZE = tl.constexpr(16)  # weights for each flag
_PROGRAM_SIZE = tl.constexpr(512)  # weights for each program

_STATE_WIDTH = tl.constexpr(engine.STATE_WIDTH)
_SQUARED_GRADIENT_SUM = tl.constexpr(engine.SQUARED_GRADIENT_SUM)
_WEIGHTED_UPDATE_SUM = tl.constexpr(engine.WEIGHTED_UPDATE_SUM)
_INITIAL_ACCUMULATOR_VALUE = tl.constexpr(engine.INITIAL_ACCUMULATOR_VALUE)


class Buffer(GradientBuffer):
    def __init__(self, weights: Tensor, min_gradient: float, fixed_point_scale: float) -> None:
        super().__init__(weights, min_gradient, fixed_point_scale)
        self.sums = torch.zeros_like(weights, dtype=torch.int64)
        self.flags = weights.new_zeros(count_blocks(len(weights), _BLOCK_SIZE.value), dtype=torch.int8)

    def get_arguments(self) -> tuple[Tensor, Tensor, float, float]:
        """Return `table`, `flags`, `min_gradient` and `fixed_point_scale` for a kernel that accumulates."""
        return self.sums, self.flags, float(self.min_gradient), self.fixed_point_scale

    def all_reduce(self, group: "ProcessGroup") -> None:
        dist.all_reduce(self.sums, group=group)
        dist.all_reduce(self.flags, dist.ReduceOp.MAX, group=group)


def get_scoring_arguments(weights: Tensor) -> tuple[Tensor, None, float, float]:
    """Return the counterpart of `Buffer.get_arguments` for a kernel that scores, which `flags is None` selects."""
    return weights, None, 0.0, 0.0


def apply_updates(tables: Sequence[TableState], update: Update) -> None:
    """Update all tables in one launch."""
    weights, states, _ = zip(*tables, strict=True)
    gradients, flags, scales = zip(*(_get_gradient_arguments(table.gradient) for table in tables), strict=True)
    step = update.step_tensor
    if step is None:
        step = weights[0].new_full((1,), update.step, dtype=torch.int64)
    sizes = tuple(map(len, weights))
    program_count = sum(count_blocks(size, _PROGRAM_SIZE.value) for size in sizes)
    arguments = weights, states, gradients, flags, scales, sizes, float(update.learning_rate)
    _update_tables(program_count, step, *arguments, update.adaptive, warps=4)


def _get_gradient_arguments(gradient: Buffer | Tensor) -> tuple[Tensor, Tensor, float]:
    """Return the gradients, their flags and their scale. Dense gradients have no flags, and stand in for them."""
    if isinstance(gradient, Buffer):
        return gradient.sums, gradient.flags, 1 / gradient.fixed_point_scale
    gradient = gradient.clone() if gradient.data_ptr() % 16 else gradient  # as `Kernel` requires of a tuple's tensors
    return gradient, gradient, 1.0


@triton.jit
def add_gradient(sums: tl.tensor, flags: tl.tensor, indices: tl.tensor, amounts: tl.tensor, mask: tl.tensor) -> None:
    """Add the int64 `amounts` to the gradients of the weights at `indices`, which has the shape of `mask`."""
    tl.atomic_add(sums + indices, tl.broadcast_to(amounts, indices.shape), mask, sem="relaxed")
    tl.store(flags + indices // _BLOCK_SIZE, 1, mask)


@Kernel
def _update_tables(
    step: tl.tensor,
    weights: tl.tuple,
    states: tl.tuple,
    gradients: tl.tuple,
    flags: tl.tuple,
    scales: tl.tuple,
    sizes: tl.tuple,
    learning_rate: tl.tensor,
    ADAPTIVE: tl.constexpr,
) -> None:
    """The programs are assigned to the tables in order."""
    program = tl.program_id(0)
    for table in tl.static_range(len(weights)):
        program_count = (sizes[table] + _PROGRAM_SIZE - 1) // _PROGRAM_SIZE
        if (program >= 0) & (program < program_count):
            _update_weights(
                weights[table], states[table], gradients[table], flags[table], scales[table], sizes[table],
                program.to(tl.int64) * _PROGRAM_SIZE, step, learning_rate, ADAPTIVE,
            )  # fmt: skip
        program -= program_count


@triton.jit
def _update_weights(
    weights: tl.tensor,
    state: tl.tensor,
    gradients: tl.tensor,
    flags: tl.tensor,
    scale: tl.tensor,
    size: tl.tensor,
    first: tl.tensor,
    step: tl.tensor,
    learning_rate: tl.tensor,
    ADAPTIVE: tl.constexpr,
) -> None:
    """Update those of the weights from `first` on whose gradient is not zero. Clear fixed-point gradients and flags."""
    is_sparse: tl.constexpr = gradients.dtype.element_ty == tl.int64
    index = first + tl.arange(0, _PROGRAM_SIZE)
    is_flagged = index < size
    if is_sparse:
        is_flagged = tl.load(flags + index // _BLOCK_SIZE, is_flagged, 0) != 0
    if tl.max(is_flagged.to(tl.int32)) > 0:
        gradient = tl.load(gradients + index, is_flagged, 0)
        mask = gradient != 0
        gradient = gradient.to(tl.float32) * scale
        row = state + index * _STATE_WIDTH
        weight = tl.load(weights + index, mask, 0.0)
        update_sum = tl.load(row + _WEIGHTED_UPDATE_SUM, mask, 0.0)
        change = -learning_rate * gradient
        if ADAPTIVE:
            squares = tl.load(row + _SQUARED_GRADIENT_SUM, mask, 0.0) + gradient * gradient
            change *= tl.rsqrt(squares + _INITIAL_ACCUMULATOR_VALUE)
        tl.debug_barrier()
        if ADAPTIVE:
            tl.store(row + _SQUARED_GRADIENT_SUM, squares, mask)
        tl.store(weights + index, weight + change, mask)
        tl.store(row + _WEIGHTED_UPDATE_SUM, update_sum + tl.load(step).to(tl.float32) * change, mask)
        if is_sparse:
            tl.store(gradients + index, 0, mask)
            tl.store(flags + index // _BLOCK_SIZE, 0, is_flagged & (index % _BLOCK_SIZE == 0))
