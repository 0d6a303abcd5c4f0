"""The disk cache of compiled kernels.

Numba's own cache checks only the file that defines a kernel, raises on a damaged file or a full disk, and lets
concurrent processes overwrite each other's entries. This one has a self-validating file for each signature.
"""

import contextlib
import pickle
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from hashlib import sha256
from importlib.resources import files
from inspect import isclass, iscode, isfunction, ismodule, unwrap
from pathlib import Path
from types import CodeType
from typing import Any
from uuid import uuid4
from zlib import crc32

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import is_jitted

from treeler_torch.numba_support.compiler import IS_TESTED_NUMBA

# These files affect every kernel, though no kernel refers to them by name.
_SUPPORT_FILES = "compiler.py", "jit.py", "threads.py", "vector_codegen.py"
_SUPPORT_CHECKSUMS = sorted(
    crc32(file.read_bytes()) for file in files(__package__).iterdir() if file.name in _SUPPORT_FILES
)


class KernelCache(FunctionCache):
    """Numba's choice of directory and its serialization, with `_CacheFiles` as the storage."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not IS_TESTED_NUMBA:
            return super().load_overload(signature, context)
        rtsys.initialize(context)  # Numba would import all that it can compile, and SciPy: a quarter of a second
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full or read-only disk: the next process compiles again
            super().save_overload(signature, compiled)


class _CacheFiles:
    """Stores each entry as a digest followed by a pickle. An entry whose digest does not match is a cache miss."""

    def __init__(self, directory: Path, function: Callable[..., Any]) -> None:
        self._directory, self._function = directory, function

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            content = self._get_path(key).read_bytes()
            digest, payload = content[: sha256().digest_size], content[sha256().digest_size :]
            if digest == self._compute_digest(payload):
                saved_signature, data = pickle.loads(payload)
                return data if saved_signature == key[0] else None
        return None

    def save(self, key: Any, data: Any) -> None:
        path, payload = self._get_path(key), dumps((key[0], data))
        temporary_path = path.with_suffix(f".{uuid4().hex[:16]}.tmp")
        try:
            temporary_path.write_bytes(self._compute_digest(payload) + payload)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def _get_path(self, key: Any) -> Path:
        signature, target, *_ = key
        variant = sha256(repr((signature, target, sys.implementation.cache_tag)).encode()).hexdigest()[:16]
        module_name = self._function.__module__.rpartition(".")[2]
        return self._directory / f"{module_name}.{self._function.__name__}-{variant}.nbc"

    def _compute_digest(self, payload: bytes) -> bytes:
        return sha256(_compute_fingerprint(self._function) + crc32(payload).to_bytes(4)).digest()


@cache
def _compute_fingerprint(function: Callable[..., Any]) -> bytes:
    """Hash the compiler settings, and the bytecode and constants that `function` reaches by name.

    An `@overload` implementation is not reached by name, so it belongs in one of `_SUPPORT_FILES`.
    """
    settings = numba.__version__, numba.config.OPT, numba.config.BOUNDSCHECK, IS_TESTED_NUMBA, _SUPPORT_CHECKSUMS
    packages = {_get_package(function.__module__), _get_package(__name__)}
    return sha256(repr((settings, *_describe(function, packages, {}))).encode()).digest()


def _describe(value: Any, packages: set[str], visited: dict[int, int]) -> Iterator[Any]:
    """Yield a description of `value` that is equal across processes. Only code from `packages` is followed."""
    if is_jitted(value):
        yield value.targetoptions.get("forceinline"), value.targetoptions.get("_nrt")
    value = unwrap(value)
    if isinstance(value, int | float | complex | str | bytes | slice | Enum | np.generic | np.dtype | None):
        yield value
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, crc32(value.tobytes())
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, tuple | list):
        yield [[*_describe(item, packages, visited)] for item in value]
    elif not (isfunction(value) or isclass(value)) or _get_package(value.__module__) not in packages:
        yield getattr(value, "__name__", type(value).__name__)
    elif id(value) in visited:
        yield visited[id(value)]
    else:
        visited[id(value)] = len(visited)
        yield value.__module__, value.__qualname__
        yield from _describe(_list_dependencies(value, packages), packages, visited)


def _list_dependencies(definition: Any, packages: set[str]) -> tuple[Any, ...]:
    """Return the members of a class, or the bytecode, defaults, closure and globals of a function."""
    if isclass(definition):
        members = [value for name, value in vars(definition).items() if isfunction(value) or not name.startswith("__")]
        return *members, *getattr(definition, "_field_defaults", {}).items()
    code = []
    names: list[str] = []
    for unit in _iter_code(definition.__code__):
        constants = [None if iscode(value) or value is definition.__doc__ else value for value in unit.co_consts]
        code.append((unit.co_code, unit.co_names, unit.co_varnames, *constants))
        names += unit.co_names
    namespace = definition.__globals__
    values = [namespace[name] for name in names if name in namespace]
    modules = [vars(value) for value in values if ismodule(value) and _get_package(value.__name__) in packages]
    values += [module[name] for module in modules for name in names if name in module]
    return *code, definition.__defaults__, *(cell.cell_contents for cell in definition.__closure__ or ()), *values


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _iter_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code objects nested in it."""
    yield code
    for constant in code.co_consts:
        if iscode(constant):
            yield from _iter_code(constant)
