"""The sparse engine for the CPU. A gradient is a list of weight indices and values, summed in a fixed order."""

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Fill, Ranges
from treeler_torch.linear.numba_engine.arcs import score_arcs, score_second_order
from treeler_torch.linear.numba_engine.rows import score_rows
from treeler_torch.linear.numba_engine.spans import score_spans
from treeler_torch.linear.numba_engine.updates import Buffer, apply_updates

__all__ = ["Buffer", "apply_updates", "pad_words", "score_arcs", "score_rows", "score_second_order", "score_spans"]


def pad_words(values: np.ndarray, ranges: Ranges, fill: Fill, device: torch.device) -> Tensor:
    return torch.from_numpy(ranges.pad(values, fill))
