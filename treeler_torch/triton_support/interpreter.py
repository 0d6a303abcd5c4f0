"""Workarounds for two bugs of Triton's interpreter, without which no kernel runs under `TRITON_INTERPRET=1`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.runtime import interpreter


@contextmanager
def patch_interpreter() -> Iterator[None]:
    """Apply the workarounds for the duration of one launch, and silence NumPy's warnings about infinities."""
    patch_tensor, create_splat = interpreter._patch_lang_tensor, interpreter.interpreter_builder.create_splat

    def patch_tensor_index(tensor_class: type, scope: Any) -> None:
        """Triton 3.6 converts a loop bound with `int(array)`, which NumPy 2.4 rejects."""
        patch_tensor(tensor_class, scope)
        scope.set_attr(tensor_class, "__index__", lambda scalar: scalar.handle.data.item())

    def create_bool_splat(block_type: Any, scalar: Any) -> Any:
        """A comparison of scalars is broadcast in the dtype of its operands, which Triton 3.9 rejects as a mask."""
        is_bool = scalar.data.dtype == bool
        return create_splat(block_type, interpreter.TensorHandle(scalar.data, tl.int1) if is_bool else scalar)

    with (
        np.errstate(all="ignore"),
        patch.object(interpreter, "_patch_lang_tensor", patch_tensor_index),
        patch.object(interpreter.interpreter_builder, "create_splat", create_bool_splat),
    ):
        yield
