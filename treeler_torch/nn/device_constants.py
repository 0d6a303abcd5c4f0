"""Tensors that follow a module to its device, but are not part of its state."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from treeler_torch.dp.tracing import is_traced


class DeviceConstants(torch.nn.Module):
    """A list of constant tensors. Their dtypes never change.

    They are not buffers: `to_empty` and `from_pretrained` leave buffers uninitialised, and DDP broadcasts them on every
    step.
    """

    def __init__(self, *tensors: Tensor) -> None:
        super().__init__()
        self._tensors = list(tensors)

    def get_tensors(self, device: torch.device) -> list[Tensor]:
        """Return the tensors on `device`. Outside traced code, the copies are kept for the next call."""
        tensors = self._tensors
        if tensors[0].device == device:
            return tensors
        if is_traced() or device.type == "meta":
            return [tensor.to(device) for tensor in tensors]
        with torch.inference_mode(False):
            self._tensors = tensors = [tensor.to(device) for tensor in tensors]
        return tensors

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.get_tensors(fn(self._tensors[0].new_empty(0)).device)
        return self
