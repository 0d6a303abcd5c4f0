"""The decorators that compile functions with Numba. No other module configures Numba."""

import contextlib
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numba

from treeler_torch.numba_support import compiler, threads
from treeler_torch.numba_support.cache import KernelCache

# Fused multiply-add only: -inf and NaN carry meaning, and reordered sums would break ties differently.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_KERNEL_OPTIONS = {**_OPTIONS, **compiler.KERNEL_OPTIONS}
_SUBROUTINE_OPTIONS = {**_OPTIONS, **compiler.SUBROUTINE_OPTIONS, "no_cpython_wrapper": True}
INLINE_OPTIONS = {**_SUBROUTINE_OPTIONS, "forceinline": True, "_nrt": False}

JIT_DISABLED_REASON = (
    "NUMBA_DISABLE_JIT is set, and treeler_torch's CPU kernels cannot run uncompiled; unset it"
    if numba.config.DISABLE_JIT
    else None
)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call from Python, and cache it on disk."""
    return cast(Function, _create_kernel(function, function))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as part of the kernels that call it. Python cannot call it."""
    return cast(Function, _create_dispatcher(function, _SUBROUTINE_OPTIONS))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `subroutine`, but inlined and without reference counting: `function` cannot allocate or return arrays."""
    return cast(Function, _create_dispatcher(function, INLINE_OPTIONS))


def noinline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline`, but LLVM keeps a large function out of line, so that several calls compile it only once."""
    return cast(Function, _create_dispatcher(function, {**INLINE_OPTIONS, "forceinline": False}))


class ParallelKernel:
    """Decorator for `function(worker, worker_count, *arguments)`, which does one worker's tasks and returns None.

    Call the result as `kernel(*arguments, task_count=, operation_count=)`, with the number of independent tasks and an
    estimate of the arithmetic operations in all of them. The two determine `worker_count`, which is at most
    `torch.get_num_threads()`. Workers may run one after another, so they must not wait for each other.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        body = subroutine(function)

        def launch(openmp_entry: int, thread_count: int, worker: int, worker_count: int, *arguments: Any) -> bool:
            return threads.call_workers(body, openmp_entry, thread_count, worker, worker_count, arguments)

        # Numba derives symbol names from these, and cached kernels must not share one.
        launch.__module__, launch.__qualname__ = function.__module__, f"{function.__qualname__}.launch"
        self._launch = _create_kernel(launch, function)

    def __call__(self, *arguments: Any, task_count: int, operation_count: int) -> None:
        threads.run_workers(self._launch, arguments, task_count, operation_count)


def _create_kernel(entry_point: Callable[..., Any], source: Callable[..., Any]) -> Any:
    """Return a dispatcher for `entry_point`, whose disk cache is named after `source` and expires with its code."""
    dispatcher = _create_dispatcher(entry_point, _KERNEL_OPTIONS)
    with contextlib.suppress(RuntimeError):  # no writable cache directory: compile in each process
        dispatcher._cache = KernelCache(source)
    return dispatcher


def _create_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    if JIT_DISABLED_REASON:

        @wraps(function)
        def raise_jit_disabled(*_: Any, **__: Any) -> None:
            raise RuntimeError(JIT_DISABLED_REASON)

        return raise_jit_disabled
    dispatcher = numba.njit(**options)(function)
    compiler.disable_literal_specialization(dispatcher)
    return dispatcher
