"""The optimiser of a task's neural parameters."""

from collections.abc import Mapping
from typing import Any

import torch

from treeler_torch.tasks import Task
from treeler_torch.training import distributed
from treeler_torch.training.settings import TrainingSettings

_WARMUP_FRACTION = 0.05
_BETAS = (0.9, 0.95)
_MAX_NORM = 1.0


class ScheduledAdamW:
    """AdamW on the clipped per-word gradient, with a linear warmup and a linear decay to 0 at `step_count`."""

    def __init__(self, task: Task, settings: TrainingSettings, step_count: int) -> None:
        self._parameters = [parameter for parameter in task.parameters() if parameter.requires_grad]
        # The gradients are views of one tensor, which is summed over processes, clipped and cleared in one call each.
        sizes = [parameter.numel() for parameter in self._parameters]
        self._gradient = self._parameters[0].new_zeros(sum(sizes))
        for parameter, gradient in zip(self._parameters, self._gradient.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)

        pretrained = set(() if task.encoder is None else task.encoder.pretrained_parameters())
        groups = [
            {
                "params": [parameter for parameter in self._parameters if (parameter in pretrained) == is_pretrained],
                "lr": rate,
            }
            for is_pretrained, rate in [
                (False, settings.neural_learning_rate),
                (True, settings.pretrained_learning_rate),
            ]
        ]
        self._adam = torch.optim.AdamW(groups, betas=_BETAS, weight_decay=settings.weight_decay, fused=True)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._adam, lambda step: min((step + 1) / (_WARMUP_FRACTION * step_count), 1 - step / step_count)
        )

    @property
    def learning_rate(self) -> float:
        """The current rate of the parameters that are not pretrained."""
        return float(self._schedule.get_last_lr()[0])

    def step(self, word_count: int) -> None:
        """Apply and clear the gradient of a batch that has `word_count` words over all processes."""
        gradient = distributed.all_reduce_sum(self._gradient)
        gradient /= (gradient.norm() / _MAX_NORM).clamp(min=word_count)
        self._adam.step()
        self._schedule.step()
        gradient.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "schedule": self._schedule.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        self._schedule.load_state_dict(state["schedule"])
