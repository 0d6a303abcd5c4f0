"""Validating gold tags on a GPU without draining its queue between the forward and the backward pass."""

from collections.abc import Callable
from copy import copy

import torch
from torch import Tensor

from treeler_torch.dp.tracing import call_after_backward, is_readable, needs_grad
from treeler_torch.structures import Chain


def compute_loss_without_stall(compute_loss: Callable[[Chain], Tensor], chain: Chain) -> Tensor:
    """Return the scalar `compute_loss(chain)`. In a training step on CUDA, invalid tags raise from `backward`.

    Invalid tags make the loss inf. It is copied to the host asynchronously, and read once the backward pass is queued,
    which is before any optimiser step.
    """
    if not (_is_on_cuda(chain) and chain.validate and needs_grad(chain.scores) and is_readable(chain.scores.emissions)):
        return compute_loss(chain)
    unvalidated_chain = copy(chain)
    unvalidated_chain.validate = False
    loss = compute_loss(unvalidated_chain)
    host_loss = loss.detach().to("cpu", non_blocking=True)
    copy_event = torch.cuda.current_stream(loss.device).record_event()

    def validate() -> None:
        copy_event.synchronize()
        if not host_loss.isfinite():
            compute_loss(chain.detach())

    call_after_backward(loss, validate)
    return loss


def _is_on_cuda(chain: Chain) -> bool:
    return chain.device.type == "cuda"
