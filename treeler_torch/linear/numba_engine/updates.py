"""Updates of the weights from lists of indices and gradients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch.distributed as dist
from torch import Tensor

from treeler_torch.linear.engine import (
    GRADIENT,
    INITIAL_ACCUMULATOR_VALUE,
    SQUARED_GRADIENT_SUM,
    WEIGHTED_UPDATE_SUM,
    GradientBuffer,
    TableState,
    Update,
)
from treeler_torch.numba_support.jit import kernel

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

SparseGradient = tuple[np.ndarray, np.ndarray]  # uint32 indices [K], which may repeat, and float32 values [K]


class Buffer(GradientBuffer):
    def __init__(self, weights: Tensor, min_gradient: float, fixed_point_scale: float) -> None:
        super().__init__(weights, min_gradient, fixed_point_scale)
        self.gradients: list[SparseGradient] = []

    def all_reduce(self, group: "ProcessGroup") -> None:
        """Concatenate the lists in rank order, so that their sums round identically in every process."""
        gradients_by_rank: list[list[SparseGradient]] = [[] for _ in range(group.size())]
        dist.all_gather_object(gradients_by_rank, self.gradients, group=group)
        self.gradients = [gradient for gradients in gradients_by_rank for gradient in gradients]


def apply_updates(tables: Sequence[TableState], update: Update) -> None:
    for weight_tensor, state_tensor, gradient in tables:
        weights, state = weight_tensor.numpy(), state_tensor.numpy()
        if isinstance(gradient, Buffer):
            gradients, gradient.gradients = gradient.gradients, []
        else:
            gradients = [(np.arange(len(weights), dtype=np.uint32), gradient.numpy())]
        for indices, values in gradients:
            _sum_gradients(state, indices, values)
        for indices, _ in gradients:
            _update_weights(weights, state, indices, update.learning_rate, update.adaptive, update.step)


@kernel
def _sum_gradients(state: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for entry in range(len(indices)):
        state[indices[entry], GRADIENT] += values[entry]


@kernel
def _update_weights(
    weights: np.ndarray, state: np.ndarray, indices: np.ndarray, learning_rate: float, adaptive: bool, step: int
) -> None:
    for index in indices:
        gradient = state[index, GRADIENT]
        state[index, GRADIENT] = 0  # so a repeated index changes nothing the second time
        change = np.float32(-learning_rate) * gradient
        if adaptive:
            state[index, SQUARED_GRADIENT_SUM] += gradient * gradient
            change /= np.sqrt(state[index, SQUARED_GRADIENT_SUM] + np.float32(INITIAL_ACCUMULATOR_VALUE))
        weights[index] += change
        state[index, WEIGHTED_UPDATE_SUM] += np.float32(step) * change
