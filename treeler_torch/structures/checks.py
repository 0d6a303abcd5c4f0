"""Checks on the types and shapes of arguments. None of them reads a tensor on a device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from treeler_torch.dp.problem import cast_scores

Lengths = Tensor | Sequence[int] | None


def check_tensor(name: str, value: object) -> None:
    """Require the argument `name` to be a tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def check_axes(name: str, tensor: Tensor, *layouts: str) -> None:
    """Require a tensor with the axes of one of the layouts, such as "B, N, L". Only B, N and T may be empty."""
    check_tensor(name, tensor)
    shape = tensor.shape
    for layout in layouts:
        if len(shape) == layout.count(",") + 1 and (
            all(shape)
            or all(size or axis in ("B", "N", "T") for axis, size in zip(layout.split(", "), shape, strict=True))
        ):
            return
    expected = " or ".join(f"[{layout}]" for layout in layouts)
    raise ValueError(f"{name} must have shape {expected}, not {list(shape)}{'' if all(shape) else ', which is empty'}")


def check_shape(name: str, tensor: Tensor | None, *shapes: tuple[int, ...]) -> None:
    """Require one of the shapes, unless the tensor is absent."""
    if tensor is None:
        return
    if not isinstance(tensor, Tensor) or tensor.shape not in shapes:
        check_tensor(name, tensor)
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"{name} must have shape {expected}, not {list(tensor.shape)}")


def check_mask(name: str, mask: Tensor, *shapes: tuple[int, ...]) -> None:
    """Require a bool tensor of one of the `shapes`."""
    check_shape(name, mask, *shapes)
    if mask.dtype != torch.bool:
        raise TypeError(f"{name} must be a bool tensor, not {mask.dtype}")


def check_integers(name: str, tensor: Tensor) -> None:
    """Require an integer or bool dtype, unless the tensor is empty."""
    if tensor.is_floating_point() and tensor.numel():
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")


def check_chart(name: str, tensor: Tensor) -> None:
    """Require arcs or spans: [B, N+1, N+1], with or without labels."""
    shape = tensor.shape if isinstance(tensor, Tensor) else ()
    if len(shape) == 3 and shape[1] == shape[2] != 0:
        return
    check_axes(name, tensor, "B, N+1, N+1", "B, N+1, N+1, L")
    if shape[1] != shape[2]:
        raise ValueError(f"{name} must have shape [B, N+1, N+1] or [B, N+1, N+1, L], not {list(tensor.shape)}")


def convert_lengths(lengths: Tensor | Sequence[int], batch_size: int, name: str = "lengths") -> Tensor:
    """Return `lengths` as an integer tensor [B], on the device where they are."""
    lengths = lengths if isinstance(lengths, Tensor) else torch.as_tensor(lengths, device="cpu")
    check_shape(name, lengths, (batch_size,))
    if lengths.dtype is torch.bool or (lengths.is_floating_point() and lengths.numel()):
        raise TypeError(f"{name} must hold integers, not {lengths.dtype}")
    return lengths


def check_length_values(lengths: Sequence[float], max_length: int, name: str = "lengths") -> None:
    """Require every length to be from 0 to `max_length`."""
    if lengths and (min(lengths) < 0 or max(lengths) > max_length):
        index = next(index for index, length in enumerate(lengths) if not 0 <= length <= max_length)
        raise ValueError(
            f"{name}[{index}] is {int(lengths[index])}, but the shape of the scores allows 0 to {max_length}"
            + " words (lengths do not count a root)" * (name == "lengths")
        )


def promote_scores[Parts: Any](scores: Parts) -> Parts:
    """Convert a named tuple of dense tensors on one device to float64 if any is float64, and to float32 otherwise."""
    primary = scores[0]
    dtype, device = primary.dtype, primary.device
    is_uniform = dtype is torch.float32 or dtype is torch.float64
    for index, tensor in enumerate(scores):
        if tensor is None:
            continue
        if tensor.layout is not torch.strided:
            raise TypeError(f"{scores._fields[index]} must be a dense tensor, but its layout is {tensor.layout}")
        if tensor.device != device:
            raise ValueError(f"the scores must be on one device, not on {device} and {tensor.device}")
        if tensor.dtype is not dtype:
            dtype, is_uniform = torch.promote_types(dtype, tensor.dtype), False
    return (
        scores if is_uniform else type(scores)(*cast_scores(scores, dtype if dtype is torch.float64 else torch.float32))
    )
