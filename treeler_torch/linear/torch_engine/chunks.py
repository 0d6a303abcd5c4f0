"""Ragged lists on a device, in chunks of bounded size."""

import itertools
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from treeler_torch.devices import upload_array

MAX_CHUNK_ELEMENTS = 2**24  # enough to fill a GPU
_MAX_CACHED_RANGE = 2**20


def plan_chunks[Chunk](sizes: np.ndarray, build_chunk: Callable[[slice], Chunk]) -> Callable[[], Iterable[Chunk]]:
    """Return a function that iterates over chunks of consecutive parts, given each part's element count `sizes`.

    A single chunk is built once and kept for the backward pass. Several are built again in each iteration.
    """
    chunk_indices = (np.cumsum(sizes) - sizes) // MAX_CHUNK_ELEMENTS
    bounds = [0, *(np.flatnonzero(np.diff(chunk_indices)) + 1).tolist(), len(sizes)]
    slices = list(itertools.starmap(slice, itertools.pairwise(bounds)))
    if len(slices) > 1:
        return lambda: map(build_chunk, slices)
    chunks = [build_chunk(slices[0])]
    return lambda: chunks


def upload_together(device: torch.device, *arrays: np.ndarray, dtype: DTypeLike = np.int32) -> list[Tensor]:
    """Upload integer arrays in one copy."""
    packed = upload_array(np.concatenate([array.ravel() for array in arrays], dtype=dtype, casting="unsafe"), device)
    tensors = packed.split_with_sizes([array.size for array in arrays])
    return [tensor.view(array.shape) for tensor, array in zip(tensors, arrays, strict=True)]


def expand_segments(offsets: Tensor, item_count: int) -> tuple[Tensor, Tensor]:
    """Return `arange(item_count)`, and the segment of each item, given the segments' `offsets` `[segments + 1]`."""
    if item_count <= _MAX_CACHED_RANGE:
        items = _get_range(offsets.dtype, offsets.device)[:item_count]
    else:
        items = torch.arange(item_count, dtype=offsets.dtype, device=offsets.device)
    return items, torch.searchsorted(offsets[1:], items, right=True)


@cache
def _get_range(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.arange(_MAX_CACHED_RANGE, dtype=dtype, device=device)


def sum_segments(table: Tensor, indices: Tensor, offsets: Tensor, factors: Tensor | None = None) -> Tensor:
    """Return the sum of `factors[k] * table[indices[k]]` over each segment of k, in a fixed order."""
    return torch.nn.functional.embedding_bag(indices, table, offsets[:-1], mode="sum", per_sample_weights=factors)
