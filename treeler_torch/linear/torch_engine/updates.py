"""The accumulation of fixed-point gradients, and the update of the weights that they were added to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor

from treeler_torch.linear.engine import (
    INITIAL_ACCUMULATOR_VALUE,
    SQUARED_GRADIENT_SUM,
    WEIGHTED_UPDATE_SUM,
    GradientBuffer,
    TableState,
    Update,
)

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# With more indices than this, and more than there are weights, the update runs over the whole table.
_MAX_LISTED_INDICES = 2**24


class Buffer(GradientBuffer):
    def __init__(self, weights: Tensor, min_gradient: float, fixed_point_scale: float) -> None:
        super().__init__(weights, min_gradient, fixed_point_scale)
        self._sums = torch.zeros_like(weights, dtype=torch.int64)
        self._indices: list[Tensor] | None = []  # with repeats; None stands for all

    def convert_to_fixed_point(self, gradient: Tensor, scale: float = 1.0) -> Tensor:
        """Return `scale * gradient` in fixed-point units, as floats, with 0 where it is at most `min_gradient`."""
        return torch.nn.functional.hardshrink(gradient, self.min_gradient).mul_(scale * self.fixed_point_scale)

    def add(self, indices: Tensor, amounts: Tensor) -> None:
        """Add `amounts`, in fixed-point units, to the gradients at `indices`, to whose shape they broadcast."""
        self._sums.index_put_((indices,), amounts.long(), accumulate=True)
        if self._indices is not None:
            self._indices.append(indices.view(-1))
            if sum(map(len, self._indices)) > max(_MAX_LISTED_INDICES, len(self._sums)):
                self._indices = None

    def all_reduce(self, group: "ProcessGroup") -> None:
        dist.all_reduce(self._sums, group=group)
        self._indices = None

    def apply_update(self, weights: Tensor, state: Tensor, update: Update) -> None:
        if self._indices is None:
            _update_weights(weights, state, self._sums, update, 1 / self.fixed_point_scale)
            self._sums.zero_()
        elif self._indices:
            indices = torch.cat(self._indices) if len(self._indices) > 1 else self._indices[0]
            used_weights, used_state = weights[indices], state[indices]
            _update_weights(used_weights, used_state, self._sums[indices], update, 1 / self.fixed_point_scale)
            weights[indices], state[indices] = used_weights, used_state  # the repeats of an index write equal values
            self._sums.index_put_((indices,), torch.tensor(0))
        self._indices = []


def apply_updates(tables: Sequence[TableState], update: Update) -> None:
    for weights, state, gradient in tables:
        if isinstance(gradient, Buffer):
            gradient.apply_update(weights, state, update)
        else:
            _update_weights(weights, state, gradient, update)


def _update_weights(weights: Tensor, state: Tensor, gradient: Tensor, update: Update, scale: float = 1.0) -> None:
    """Update the `weights` and `state` in place, from the gradient `scale * gradient`."""
    rate = -update.learning_rate * scale
    targets = [(weights, rate), (state[:, WEIGHTED_UPDATE_SUM], rate * update.step)]
    if not update.adaptive:
        for target, factor in targets:
            target.add_(gradient, alpha=factor)
        return
    squares = state[:, SQUARED_GRADIENT_SUM].addcmul_(gradient, gradient, value=scale**2)
    divisors = squares.add(INITIAL_ACCUMULATOR_VALUE).sqrt_()
    for target, factor in targets:
        target.addcdiv_(gradient, divisors, value=factor)
