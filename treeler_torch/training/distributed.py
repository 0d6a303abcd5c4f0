"""Data-parallel training under `torchrun`. In a single process, each function does nothing.

Only the group that `init_process_group` creates is used. One that the user's program created is left alone.
"""

import contextlib
import os
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from treeler_torch.devices import find_device
from treeler_torch.errors import InputError

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_group: "ProcessGroup | None" = None


@contextlib.contextmanager
def init_process_group(device: torch.device) -> Iterator[None]:
    """Join the processes that `torchrun` started into a group for this context. With CUDA, each takes its own GPU."""
    global _group
    if not _should_join():
        yield
        return
    if device.type == "mps" or device.index is not None:
        raise InputError(f"under torchrun, device must be cpu or cuda, not {device}: each process takes its own GPU")
    if device.type == "cuda":
        torch.cuda.set_device(find_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    # Optimizers import this module, whose default arguments would keep the group alive. Gloo's threads would then
    # outlive the interpreter, which can abort a finished run.
    import_module("torch.distributed.nn")
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    _group = dist.group.WORLD
    try:
        yield
    finally:
        _group = None
        dist.destroy_process_group()


def get_group() -> "ProcessGroup | None":
    """Return the training processes' group, or None outside `init_process_group` or without `torchrun`."""
    return _group


def get_rank() -> int:
    """Return this process's rank, also before it joins the group and after it leaves. Rank 0 logs and saves."""
    if _group is not None:
        return _group.rank()
    return int(os.environ["RANK"]) if _should_join() else 0


def get_world_size() -> int:
    return 1 if _group is None else _group.size()


def shard_batch(sentences: np.ndarray) -> np.ndarray:
    """Return this process's shard of a batch's sentence indices. It may be empty."""
    return sentences if _group is None else sentences[_group.rank() :: _group.size()]


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Replace `tensor` in place by its sum over the processes, and return it."""
    if _group is not None:
        dist.all_reduce(tensor, group=_group)
    return tensor


def broadcast_value[Value](value: Value) -> Value:
    """Return the `value` of rank 0, which must be picklable."""
    values = [value]
    if _group is not None:
        dist.broadcast_object_list(values, src=0, group=_group)
    return values[0]


def broadcast_weights(module: torch.nn.Module) -> None:
    """Copy the weights of rank 0 to every process."""
    if _group is not None:
        for tensor in module.state_dict().values():
            dist.broadcast(tensor, src=0, group=_group)


def _should_join() -> bool:
    """Return whether `torchrun` started this process, and no process group exists yet."""
    return dist.is_available() and dist.is_torchelastic_launched() and not dist.is_initialized()
