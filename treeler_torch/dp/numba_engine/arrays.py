"""Converts tensors to the NumPy arrays that kernels read, and allocates the arrays that they write."""

import ctypes
import sys

import numpy as np
import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.numba_support.simd import Array

NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in ("float32", "float64", "int64", "bool")}


class _TensorMemory(ctypes.Array[ctypes.c_char]):
    """A buffer that starts at a tensor's first element, and keeps the tensor alive."""

    __slots__ = ("tensor",)
    _type_, _length_ = ctypes.c_char, sys.maxsize
    tensor: Tensor


def as_array(tensor: Tensor, shape: tuple[int, ...] | int | None = None) -> Array:
    """Return a C-contiguous array with the values of a CPU tensor; a view, if the tensor is contiguous.

    A `shape` must have as many elements as the tensor. Unlike `Tensor.numpy`, this dispatches no torch operation, and
    leaves the storage resizable. A resize invalidates the view, so it must not be kept after the query returns.
    """
    tensor, shape = tensor.contiguous(), tensor.shape if shape is None else shape
    address = tensor.data_ptr()
    if not address or tensor.is_neg() or not tensor.is_cpu:  # no host memory holds the values
        return tensor.clone().numpy(force=True).reshape(shape)
    memory = _TensorMemory.from_address(address)
    memory.tensor = tensor
    return np.ndarray(shape, NUMPY_DTYPES[tensor.dtype], memory)


def allocate_marginals(scores: list[Array], marginal_tensor_count: int) -> list[Array]:
    """Return zeros shaped like the first `marginal_tensor_count` of `scores` [B, ...], and [0, ...] for the others."""
    return [
        np.zeros(array.shape if index < marginal_tensor_count else (0, *array.shape[1:]), array.dtype)
        for index, array in enumerate(scores)
    ]


def select_best(choices: Array, scores: Array) -> tuple[Array, Array]:
    """Return the first of the k best `choices` [B, k, ...] and `scores` [B, k]."""
    return choices[:, 0], scores[:, 0]


def allocate_choices(*shape: int) -> Array:
    """Return an int64 array filled with `IGNORE_INDEX`."""
    choices = np.empty(shape, np.int64)
    choices.fill(IGNORE_INDEX)
    return choices
