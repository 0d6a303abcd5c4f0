"""Copies between an accelerator and the host. A copy to the host waits for the device, so tensors travel together."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from treeler_torch.dp.problem import Scores, filter_none, restore_none


def copy_tensors(tensors: Scores, device: torch.device) -> Scores:
    """Copy `tensors` from an accelerator to the CPU, or the reverse, with one wait at most. It is differentiable."""
    present = filter_none(tensors)
    return restore_none(tensors, _Copy.apply(device, *present) if present else ())


def derive_cpu_generator(generator: torch.Generator | None) -> torch.Generator | None:
    """Return a CPU generator that is seeded from `generator`, or `generator` itself if the CPU can use it."""
    if generator is None or generator.device.type == "cpu":
        return generator
    return torch.Generator("cpu").manual_seed(int(draw_seed(generator)))


def draw_seed(generator: torch.Generator | None) -> Tensor:
    """Draw a scalar int64 seed from `generator`, or from the CPU's default generator."""
    if generator is None:
        return torch.randint(2**62, (), device="cpu")
    return torch.randint(2**62, (), generator=generator, device=generator.device)


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, device: torch.device, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.source_device = tensors[0].device
        copies = (
            _download_tensors(tensors)
            if device.type == "cpu"
            else [_upload_tensor(tensor, device) for tensor in tensors]
        )
        is_needed = ctx.needs_input_grad[1:]
        ctx.mark_non_differentiable(*[copy for copy, needed in zip(copies, is_needed, strict=True) if not needed])
        ctx.set_materialize_grads(False)
        return tuple(copies)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *copy_tensors(gradients, ctx.source_device)


def _download_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copy the tensors to the host as one byte buffer. Wider dtypes come first, which keeps every tensor aligned."""
    if len(tensors) == 1:
        return [tensors[0].cpu()]
    order = sorted(range(len(tensors)), key=lambda index: -tensors[index].element_size())
    # `flatten` alone would keep a stride other than 1 on a tensor of one element, which `view` rejects.
    chunks = [
        tensors[index].contiguous().as_strided([tensors[index].numel()], [1]).view(torch.uint8) for index in order
    ]
    copies = dict(zip(order, torch.cat(chunks).cpu().split([len(chunk) for chunk in chunks]), strict=True))
    return [copies[index].view(tensor.dtype).view(tensor.shape).detach() for index, tensor in enumerate(tensors)]


def _upload_tensor(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to an accelerator. CUDA stages pageable memory before it returns, so it need not block."""
    if device.type == "mps" and tensor.dtype is torch.float64:
        tensor = tensor.float()
    return tensor.to(device, non_blocking=device.type == "cuda")
