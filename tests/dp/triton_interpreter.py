"""Triton's interpreter, made stricter, and quick enough to run the whole contract.

The interpreter runs a program's operations one after another, so a race changes nothing in it. Here each access to
memory is checked against those that a GPU could run at the same time.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import index
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from treeler_torch.triton_support.launch import Kernel

CLASHES = {"load": ("store", "add"), "store": ("load", "store", "add"), "add": ("load", "store")}
RESULTS, NUMPY_DTYPES, ATTRIBUTES = {}, {}, {}
# On top of pytest's deep stack, CPython keeps mapping and unmapping memory for the interpreter's frames.
SHALLOW_STACK = ThreadPoolExecutor(1)


class Accesses:
    """The addresses that one launch has touched, by kind of access."""

    def __init__(self, arrays):
        self.extents = np.array([np.lib.array_utils.byte_bounds(array) for array in arrays], np.uint64)
        self.since_barrier, self.of_program, self.of_others = ({kind: set() for kind in CLASHES} for _ in range(3))

    def record(self, kind, pointers, mask, is_commutative=False):
        touched = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if not touched.size:
            return
        inside = (self.extents[:, :1] <= touched) & (touched < self.extents[:, 1:])  # [tensor, address]
        assert inside.any(0).all(), f"a {kind} is out of bounds"
        addresses = set(touched.tolist())
        assert kind == "load" or is_commutative or len(addresses) == touched.size, f"one {kind} reaches a cell twice"
        for other in CLASHES[kind]:
            assert addresses.isdisjoint(self.since_barrier[other]), f"no barrier between a {other} and a {kind}"
            assert addresses.isdisjoint(self.of_others[other]), f"a {kind} races with another program's {other}"
        self.since_barrier[kind] |= addresses

    def barrier(self):
        move_addresses(self.since_barrier, self.of_program)

    def next_program(self):
        self.barrier()
        move_addresses(self.of_program, self.of_others)


def move_addresses(source, target):
    for kind, addresses in source.items():
        target[kind] |= addresses
        addresses.clear()


@contextmanager
def check_interpreted_kernels():
    """Fills new tensors with NaN too, which shows up reads of what nothing wrote, and lets launches be compared."""
    launch = Kernel.__call__

    def launch_once(kernel, *arguments, warps):
        """The tests ask many questions of the same scores, and the same launch has the same result."""
        values = [
            value for argument in arguments for value in (argument if isinstance(argument, tuple) else [argument])
        ]
        arrays = [value.detach().numpy() for value in values if torch.is_tensor(value)]
        signature = [(value.dtype, value.shape) if torch.is_tensor(value) else value for value in values]
        key = (kernel, *signature, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest())
        if key not in RESULTS:
            with watch_accesses(Accesses(arrays)), cache_interpreter_work():
                SHALLOW_STACK.submit(launch, kernel, *arguments, warps=warps).result()
            RESULTS[key] = [array.copy() for array in arrays]
        for array, result in zip(arrays, RESULTS[key], strict=True):
            array[...] = result

    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with patch.object(Kernel, "__call__", launch_once):
            yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextmanager
def watch_accesses(accesses):
    builder = interpreter.interpreter_builder
    observers = {
        "create_masked_load": lambda pointers, mask, *_: accesses.record("load", pointers, mask),
        "create_masked_store": lambda pointers, values, mask, *_: accesses.record("store", pointers, mask),
        "create_atomic_rmw": lambda operation, pointers, values, mask, *_: accesses.record(
            "add", pointers, mask, len(np.unique(values.data)) == 1
        ),
        "create_barrier": accesses.barrier,
        "set_grid_idx": lambda *_: accesses.next_program(),
    }

    def add_observer(method, observer):
        def call(*arguments):
            observer(*arguments)
            return method(*arguments)

        return call

    with ExitStack() as stack:
        for name, observer in observers.items():
            stack.enter_context(patch.object(builder, name, add_observer(getattr(builder, name), observer)))
        yield


@contextmanager
def cache_interpreter_work():
    """The interpreter patches the language for each call, builds types for each value, and runs silent checks."""
    builder, patch_language, patched = interpreter.interpreter_builder, interpreter._patch_lang, {}

    def patch_once(function):
        modules = (function.__globals__.get("tl"), function.__globals__.get("core"))
        if modules not in patched:
            patched[modules] = patch_language(function)
        return patched[modules]

    with (
        patch.object(interpreter, "_patch_lang", patch_once),
        patch.object(builder, "options", replace(builder.options, sanitize_overflow=False)),
        patch.object(interpreter, "_get_np_dtype", numpy_dtype),
        patch.object(tl.tensor, "__init__", init_tensor),
        patch.object(tl.block_type, "__init__", init_block_type),
    ):
        yield


def numpy_dtype(kind, find=interpreter._get_np_dtype):
    if kind.name not in NUMPY_DTYPES:
        NUMPY_DTYPES[kind.name] = find(kind)
    return NUMPY_DTYPES[kind.name]


def init_tensor(self, handle, kind, init=tl.tensor.__init__):
    init_like_before(self, kind.name, init, None, kind)
    self.handle = handle


def init_block_type(self, element, shape, init=tl.block_type.__init__):
    init_like_before(self, (element.name, *map(index, shape)), init, element, shape)


def init_like_before(instance, key, init, *arguments):
    if key not in ATTRIBUTES:
        init(instance, *arguments)
        ATTRIBUTES[key] = dict(vars(instance))
    vars(instance).update(ATTRIBUTES[key])
