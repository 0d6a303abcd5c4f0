"""Sparse gradient descent with lazy weight averaging: a step updates only the weights that have a gradient."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from treeler_torch.devices import explain_out_of_memory
from treeler_torch.linear.engine import (
    INITIAL_ACCUMULATOR_VALUE,
    SQUARED_GRADIENT_SUM,
    STATE_WIDTH,
    WEIGHTED_UPDATE_SUM,
    TableState,
    Update,
)
from treeler_torch.linear.weights import WEIGHT_MEMORY_REMEDY, WeightTable, allocate_zeros

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class AveragedDescent:
    """Gradient descent, or if `adaptive` AdaGrad (Duchi, Hazan and Singer 2011), with the mean of its iterates.

    An update made after t of T steps is part of T - t iterates. So their mean is `weights - sum(t * update) / T`.

    Attributes:
        step_count: the number of finished steps. The caller increments it, since replaying a CUDA graph of
            `apply_gradients` runs no Python.
    """

    def __init__(
        self, tables: Sequence[WeightTable], learning_rate: float, adaptive: bool, min_gradient: float = 0.0
    ) -> None:
        self._tables = tables
        self._states = []
        with explain_out_of_memory("the optimiser's state does", WEIGHT_MEMORY_REMEDY):
            for table in tables:
                table.reset_gradient(min_gradient)
                self._states.append(allocate_zeros(len(table.weights), STATE_WIDTH, device=table.weights.device))
        self._learning_rate = learning_rate
        self._adaptive = adaptive
        self.step_count = 0

    def apply_gradients(self, step_tensor: Tensor | None = None, group: "ProcessGroup | None" = None) -> None:
        """Apply and clear the gradients that the tables have collected.

        Args:
            step_tensor: `step_count` as int64 `[1]` on the weights' device, if it is there already.
            group: the processes over which to sum the gradients.
        """
        tables = [
            TableState(table.weights, state, table.collect_gradient(group))
            for table, state in zip(self._tables, self._states, strict=True)
        ]
        if tables:
            update = Update(self._learning_rate, self._adaptive, self.step_count, step_tensor)
            self._tables[0].engine.apply_updates(tables, update)

    def apply_regularization(self, l1: float, l2: float) -> None:
        """Take a proximal step on `l1 |w| + l2 w²`. Once an epoch, it adds that term to the corpus's summed loss."""
        if not (l1 or l2):
            return
        for table, state in zip(self._tables, self._states, strict=True):
            rate: Tensor | float = self._learning_rate
            if self._adaptive:
                rate = rate * (state[:, SQUARED_GRADIENT_SUM] + INITIAL_ACCUMULATOR_VALUE).rsqrt_()
            shrunk = (table.weights.abs() - rate * l1).clamp_(min=0).div_(1 + 2 * l2 * rate).copysign_(table.weights)
            state[:, WEIGHTED_UPDATE_SUM].add_(shrunk - table.weights, alpha=self.step_count)
            table.weights.copy_(shrunk)

    def state_dict(self) -> dict[str, Any]:
        return {"states": self._states, "steps": self.step_count}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for state, saved_state in zip(self._states, state_dict["states"], strict=True):
            state.copy_(saved_state)
        self.step_count = state_dict["steps"]

    @contextlib.contextmanager
    def use_averaged_weights(self, sparse: bool = False) -> Iterator[None]:
        """Give each table a new tensor of averaged weights in this context. If `sparse`, current zeros stay zero."""
        current_weights = [table.weights for table in self._tables]
        try:
            for table, weights, state in zip(self._tables, current_weights, self._states, strict=True):
                with explain_out_of_memory("the averaged weights do", WEIGHT_MEMORY_REMEDY):
                    table.weights = allocate_zeros(len(weights), device=weights.device)
                torch.div(state[:, WEIGHTED_UPDATE_SUM], -self.step_count, out=table.weights).add_(weights)
                if sparse:
                    table.weights.masked_fill_(weights == 0, 0)
            yield
        finally:
            for table, weights in zip(self._tables, current_weights, strict=True):
                table.weights = weights
