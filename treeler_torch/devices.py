"""Selecting a device, and copying arrays to it."""

import contextlib
import re
import weakref
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from treeler_torch.errors import InputError

_constants: dict[tuple[int, torch.device], Tensor] = {}  # by the `id` of the array that each is a copy of


def find_device(name: str | torch.device) -> torch.device:
    """Return the device `cpu`, `cuda`, `cuda:N` or `mps`. `auto` selects the accelerator if there is one.

    Raises `InputError` if the name is unknown or the device is not available.
    """
    if not re.fullmatch(r"auto|cpu|(cuda|mps)(:(0|[1-9]\d?))?", str(name)):
        raise InputError(f"unknown device {str(name)!r}; choose from auto, cpu, cuda, cuda:N, mps")
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    device = torch.device(name)
    device_count = torch.get_device_module(device).device_count()
    if (device.index or 0) >= device_count:
        raise InputError(
            f"device {str(name)!r} is not available: torch {torch.__version__} finds {device_count} {device.type} "
            "devices; choose cpu, or auto for the fastest available device"
        )
    return device


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """Return the array as a tensor on `device`. On the CPU it shares memory; a copy to CUDA is asynchronous."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def upload_constant(array: np.ndarray, device: torch.device) -> Tensor:
    """Upload an array that never changes. The copy is reused until the array is freed. uint32 is viewed as int32."""
    key = id(array), device
    if key in _constants:
        return _constants[key]
    tensor = torch.from_numpy(np.ascontiguousarray(array.view(np.int32) if array.dtype == np.uint32 else array))
    if device.type != "cpu":
        with explain_out_of_memory("the corpus does", "use a smaller file or fewer templates"):
            tensor = _constants.setdefault(key, tensor.to(device))  # another thread's copy may have come first
        weakref.finalize(array, _constants.pop, key, None)
    return tensor


@contextlib.contextmanager
def explain_out_of_memory(subject: str, remedy: str) -> Iterator[None]:
    """Turn an accelerator's out-of-memory error into an `InputError`. `subject` is like "the weights do"."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):  # MPS has no class
            raise
        raise InputError(f"{subject} not fit in the device's memory: {remedy}, or choose device cpu") from error


# A decorator for inference, whose batch size is not a setting.
explain_inference_out_of_memory = explain_out_of_memory(
    "a batch for inference does", "free some of that memory or split the longest sentences"
)
