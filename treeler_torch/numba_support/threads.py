"""Runs the workers of a parallel kernel on torch's OpenMP threads, or on Python threads where those are unusable.

Numba's threading layer is never started. Starting it fixes the multiprocessing start method, resets OpenMP's thread
count, and makes forked children abort in their own parallel Numba code.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Waking an OpenMP thread, and starting a Python thread, cost about as much as this many operations.
_OPERATIONS_PER_OPENMP_THREAD = 20_000
_OPERATIONS_PER_PYTHON_THREAD = 1_000_000
_PF_FORKNOEXEC = 0x40  # Linux's process flag for "forked, and has not called exec"

_launch_lock = threading.Lock()  # concurrent callers run serially, which avoids oversubscription
_is_forked = False


def run_workers(launch: Callable[..., bool], arguments: tuple[Any, ...], task_count: int, operation_count: int) -> None:
    """Choose the worker count, and run all workers through `launch`, a compiled wrapper of `call_workers`."""
    worker_count = min(task_count, operation_count // _OPERATIONS_PER_OPENMP_THREAD)
    if worker_count > 1:
        import torch  # not at the top: file readers compile kernels too, and must load without torch

        thread_count = torch.get_num_threads()
        if thread_count > 1 and _launch_lock.acquire(blocking=False):
            try:
                worker_count, openmp_entry = min(worker_count, thread_count), _get_openmp_entry()
                if not openmp_entry:
                    worker_count = max(min(worker_count, operation_count // _OPERATIONS_PER_PYTHON_THREAD), 1)
                    _run_on_python_threads(launch, arguments, worker_count)
                elif launch(openmp_entry, thread_count, 0, worker_count, *arguments):
                    raise MemoryError(f"{launch.__qualname__} failed on a worker thread, probably out of memory")
                return
            finally:
                _launch_lock.release()
    launch(0, 1, 0, 1, *arguments)


def _run_on_python_threads(launch: Callable[..., bool], arguments: tuple[Any, ...], worker_count: int) -> None:
    errors: list[Exception] = []

    def run_worker(worker: int) -> None:
        try:
            launch(0, 1, worker, worker_count, *arguments)
        except Exception as error:
            errors.append(error)

    others = [threading.Thread(target=run_worker, args=(worker,)) for worker in range(1, worker_count)]
    for thread in others:
        thread.start()
    run_worker(0)
    for thread in others:
        thread.join()
    if errors:
        raise errors[0]


@cache
def _get_openmp_entry() -> int:
    """Return the address of `GOMP_parallel` in torch's OpenMP runtime, or 0 if it has none or the process is forked.

    The GNU, LLVM and Intel runtimes export it, except on Windows. It hangs in a child whose parent had started threads.
    """
    import torch

    with contextlib.suppress(OSError):  # detects a fork that preceded the import of this module
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _PF_FORKNOEXEC:
            return 0
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return 0 if _is_forked or entry is None else ctypes.cast(entry, ctypes.c_void_p).value or 0


@intrinsic
def call_workers(
    typing_context: Any, body: Any, openmp_entry: Any, thread_count: Any, worker: Any, worker_count: Any, arguments: Any
) -> Any:
    """Call `body(worker, worker_count, *arguments)`: for every worker if `openmp_entry` is set, else for `worker`.

    Returns whether a call on an OpenMP thread raised. The exception of a single call propagates.
    """
    body_signature = body.get_call_type(typing_context, (worker, worker_count, *arguments), {})
    compiled = body.dispatcher.overloads[body_signature.args]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([compiled.library])
        _, entry, threads, first_worker, count, packed = values

        def call_body(caller: Any, index: Any, count: Any, packed: Any) -> Any:
            body_values = [index, count, *cgutils.unpack_tuple(caller, packed, len(arguments))]
            if isinstance(body_signature.args[-1], types.StarArgTuple | types.StarArgUniTuple):
                fixed_count = len(body_signature.args) - 1
                rest = context.make_tuple(caller, body_signature.args[-1], body_values[fixed_count:])
                body_values = [*body_values[:fixed_count], rest]
            function = context.declare_function(caller.module, compiled.fndesc)
            function.attributes.add("noinline")
            return context.call_conv.call_function(caller, function, types.none, body_signature.args, body_values)[0]

        failed = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_else(cgutils.is_null(builder, entry)) as (single, parallel):
            with single:
                status = call_body(builder, first_worker, count, packed)
                with cgutils.if_unlikely(builder, status.is_error):
                    context.call_conv.return_status_propagate(builder, status)
            with parallel:
                next_worker = cgutils.alloca_once_value(builder, first_worker)
                fields = cgutils.make_anonymous_struct(builder, [failed, next_worker, count, packed])
                job = cgutils.alloca_once_value(builder, fields)
                # A team smaller than torch's would make the GNU runtime destroy the other threads.
                team_size, flags = builder.trunc(threads, cgutils.int32_t), cgutils.int32_t(0)
                entry_arguments = [_emit_thread_function(builder.module, job.type, call_body), job, team_size, flags]
                entry_type = ir.FunctionType(ir.VoidType(), [value.type for value in entry_arguments])
                builder.call(builder.inttoptr(entry, entry_type.as_pointer()), entry_arguments)
        return builder.load(failed)

    return types.boolean(body, openmp_entry, thread_count, worker, worker_count, arguments), generate


def _emit_thread_function(module: Any, job_type: Any, call_body: Callable[..., Any]) -> Any:
    """Emit the function that each OpenMP thread runs: it takes worker indices from a counter until none is left."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [job_type]), module.get_unique_name("thread"))
    function.linkage, builder = "internal", ir.IRBuilder(function.append_basic_block())
    failed, next_worker, worker_count, packed = cgutils.unpack_tuple(builder, builder.load(function.args[0]))
    loop = function.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    worker = builder.atomic_rmw("add", next_worker, worker_count.type(1), "monotonic")
    with builder.if_then(builder.icmp_signed(">=", worker, worker_count)):
        builder.ret_void()
    with builder.if_then(call_body(builder, worker, worker_count, packed).is_error):
        builder.store(cgutils.true_bit, failed)
    builder.branch(loop)
    return function


def _reset_after_fork() -> None:
    global _is_forked, _launch_lock
    _is_forked, _launch_lock = True, threading.Lock()
    _get_openmp_entry.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
