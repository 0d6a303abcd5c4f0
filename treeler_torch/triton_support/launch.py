"""The declaration and launch of Triton kernels.

The threads of a program share their tables through global memory. Triton orders none of those accesses, and it may
assign one element of a small tensor to several threads. So `tl.debug_barrier()` must separate a write from any later
read or write of the same address, and a read from a later write. No two programs of a launch write the same address,
except with integer atomics or to store the same constant.
"""

import inspect
import subprocess
from collections.abc import Callable, Hashable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = bool(triton.knobs.runtime.interpret)
if INTERPRETED:
    from treeler_torch.triton_support.interpreter import patch_interpreter

# A single stage keeps the compiler from hoisting a loop's loads above its barriers. Triton 3.9 warns unless fused
# multiply-add is chosen explicitly, and 3.10 turns it off by default.
COMPILE_OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}
_MIN_CAPABILITY = (8, 0)  # the lowest that the kernels are tested to compile for


class Kernel:
    """A kernel that is specialised on its constexpr arguments and dtypes, and never on a size or an alignment.

    Triton does specialise on what is inside a tuple, so a tensor there that is not aligned to 16 bytes compiles again.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters.values()
        self._is_constexpr = [parameter.annotation is tl.constexpr for parameter in parameters]
        runtime_names = [parameter.name for parameter in parameters if parameter.annotation is not tl.constexpr]
        self.function = triton.jit(function, do_not_specialize=runtime_names)
        self._compiled: dict[Hashable, Any] = {}

    def __call__(self, program_count: int, *arguments: Any, warps: int) -> None:
        """Launch `program_count` programs of `warps` warps on the device of the first argument, which is a tensor."""
        if not program_count:
            return
        if INTERPRETED:
            with patch_interpreter():
                self.function[(program_count,)](*arguments)
        elif (device_index := arguments[0].get_device()) == torch.cuda.current_device():
            self._launch(program_count, arguments, warps, device_index)
        else:
            with torch.cuda.device(device_index):
                self._launch(program_count, arguments, warps, device_index)

    def _launch(self, program_count: int, arguments: tuple[Any, ...], warps: int, device_index: int) -> None:
        """Launch through a cache of compiled kernels, which skips Triton's slower binding of the arguments."""
        signature = [
            argument if is_constexpr else _get_type_key(argument)
            for argument, is_constexpr in zip(arguments, self._is_constexpr, strict=True)
        ]
        key = (device_index, warps, *signature)
        if (compiled := self._compiled.get(key)) is not None:
            compiled[program_count, 1, 1](*arguments)
        else:
            self._compiled[key] = self.function[(program_count,)](*arguments, num_warps=warps, **COMPILE_OPTIONS)


def get_unsupported_reason(device: torch.device) -> str | None:
    """Return why kernels cannot run on `device`, or None if they can."""
    if INTERPRETED and device.type == "cpu":
        return None
    if device.type != "cuda":
        return f"the scores are on {device}, and it needs CUDA, or the CPU with TRITON_INTERPRET=1"
    if (capability := torch.cuda.get_device_capability(device)) < _MIN_CAPABILITY:
        return f"Triton needs compute capability {_MIN_CAPABILITY}, but {device} has {capability}"
    try:
        triton.runtime.driver.active.get_current_target()  # which builds a module with the system's C compiler
    except (AssertionError, ImportError, OSError, RuntimeError, subprocess.CalledProcessError) as error:
        return f"Triton's driver failed to load: {error}"
    return None


def _get_type_key(argument: Any, is_in_tuple: bool = False) -> Any:
    """Return what Triton specialises a runtime argument on. Inside a tuple, that includes alignments and values."""
    if isinstance(argument, Tensor):
        return (argument.dtype, argument.data_ptr() % 16 == 0) if is_in_tuple else argument.dtype
    if type(argument) is int:
        width = 0 if -(2**31) <= argument < 2**31 else 1 if argument < 2**63 else 2
        return (width, argument == 1, argument % 16 == 0) if is_in_tuple else width
    if isinstance(argument, tuple):
        return tuple([_get_type_key(element, True) for element in argument])
    return type(argument)


def get_block_size(size: int, max_size: int) -> int:
    """Return the smallest power of two that covers `size`, capped at `max_size`."""
    return min(1 << (size - 1).bit_length(), max_size)


def count_blocks(size: int, block_size: int) -> int:
    """Return the number of blocks that cover an axis of `size` elements."""
    return -(-size // block_size)
