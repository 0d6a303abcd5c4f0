"""Counts what a GPU would pay for: launches (kernels and copies), and waits for a value."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

FREE_OPERATORS = {"empty", "empty_like", "empty_strided", "new_empty", "lift_fresh", "_unsafe_view", "promote_types"}
READING_OPERATORS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim"}


def is_launch(operator):
    return not operator.is_view and operator.overloadpacket.__name__ not in FREE_OPERATORS


def is_wait(operator, arguments):
    if operator is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return operator.overloadpacket.__name__ in READING_OPERATORS


@contextmanager
def count_triton_operations(run_kernels=True):
    """Yield a counter of the block's "launches" and "waits", and of each operator and Triton kernel by name."""
    from treeler_torch.triton_support.launch import Kernel

    counts, launch_kernel, read_list = Counter(), Kernel.__call__, torch.Tensor.tolist

    class CountingMode(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if is_launch(operator):
                counts.update(["launches", str(operator)])
            counts.update(waits=is_wait(operator, arguments))
            return operator(*arguments, **options or {})

    def count_kernel(kernel, *arguments, **options):
        counts.update(["launches", kernel.function.fn.__name__])
        if run_kernels:
            with torch.utils._python_dispatch._disable_current_modes():
                launch_kernel(kernel, *arguments, **options)

    def count_list(tensor):
        # On the CPU, integer lists are lengths, which a caller with a GPU would hold on the host too.
        counts.update(["launches", "waits"] * (tensor.is_cuda or tensor.is_floating_point()))
        with torch.utils._python_dispatch._disable_current_modes():
            return read_list(tensor)

    with (
        patch.object(Kernel, "__call__", count_kernel),
        patch.object(torch.Tensor, "tolist", count_list),
        CountingMode(),
    ):
        yield counts
