"""A batch on a device. The corpus is uploaded once, so a step uploads only the ranges of its sentences."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Fill, Ranges
from treeler_torch.devices import upload_array
from treeler_torch.linear.engine import get_engine


class RangeTensors(NamedTuple):
    """The attributes of `Ranges` as views of one int64 tensor, `packed`."""

    packed: Tensor  # [2 B + 1]
    lengths: Tensor  # [B]
    starts: Tensor  # [B]
    step: Tensor  # [1]


def pack_ranges(ranges: Ranges) -> np.ndarray:
    """Return the values of `RangeTensors.packed`."""
    return np.concatenate([ranges.lengths, ranges.starts, [ranges.step]], dtype=np.int64)


def _bind_ranges(ranges: Ranges, packed: Tensor) -> RangeTensors:
    """Make `packed` the copy of `ranges` on its device."""
    tensors = RangeTensors(packed, *packed.split_with_sizes([len(ranges), len(ranges), 1]))
    ranges.uploads[packed.device] = tensors
    return tensors


def upload_ranges(ranges: Ranges, device: torch.device) -> RangeTensors:
    """Return the ranges on `device`. Only the first call copies them."""
    return ranges.uploads.get(device) or _bind_ranges(ranges, upload_array(pack_ranges(ranges), device))


def scale_ranges(ranges: Ranges, factor: int, device: torch.device) -> Ranges:
    """Return the same ranges in an array that has `factor` rows for each word, with no further upload."""
    scaled = Ranges(
        factor * ranges.starts, factor * ranges.lengths, factor * ranges.padded_length, factor * ranges.step
    )
    _bind_ranges(scaled, factor * upload_ranges(ranges, device).packed)
    return scaled


def pad_words(values: np.ndarray, ranges: Ranges, fill: Fill, device: torch.device) -> Tensor:
    """Return `ranges.pad(values, fill)` on `device`. `values` is uploaded once, so it must never change."""
    return get_engine(device).pad_words(values, ranges, fill, device)
