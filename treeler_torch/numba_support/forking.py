"""Makes a fork wait for another thread's engine import or compilation, whose locks the child could never acquire."""

import os
import sys
import threading
from typing import Any

IMPORT_LOCK = threading.RLock()
"""Held during a lazy import. This module does not import Numba, so that the lock can cover that import too."""

_held_locks: list[Any] = []


def _acquire_locks() -> None:
    IMPORT_LOCK.acquire()  # first, since an import may take the compiler's lock
    _held_locks.append(IMPORT_LOCK)
    if compiler_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        compiler_lock.acquire()
        _held_locks.append(compiler_lock)


def _release_locks() -> None:
    for _ in range(len(_held_locks)):
        _held_locks.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks)
