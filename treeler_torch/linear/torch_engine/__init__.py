"""The sparse engine in plain torch operations: the reference for the others, and the engine of any other device.

The host lists a batch's parts from the sentence lengths, so it knows every shape and never waits for the device. The
features are computed on the device, in chunks of bounded size. Each operation is a launch, so there are few of them.
"""

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Fill, Ranges
from treeler_torch.devices import upload_array
from treeler_torch.linear.torch_engine.arcs import score_arcs, score_second_order
from treeler_torch.linear.torch_engine.rows import score_rows
from treeler_torch.linear.torch_engine.spans import score_spans
from treeler_torch.linear.torch_engine.updates import Buffer, apply_updates

__all__ = ["Buffer", "apply_updates", "pad_words", "score_arcs", "score_rows", "score_second_order", "score_spans"]


def pad_words(values: np.ndarray, ranges: Ranges, fill: Fill, device: torch.device) -> Tensor:
    return upload_array(ranges.pad(values, fill), device)  # no larger than the indices of a gather there
