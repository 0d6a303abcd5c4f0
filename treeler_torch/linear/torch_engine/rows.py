"""Scores of sparse rows, and their gradient."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from treeler_torch.devices import upload_constant
from treeler_torch.linear.engine import InitialScores, RowFeatures, Scores
from treeler_torch.linear.torch_engine.chunks import expand_segments, plan_chunks, sum_segments, upload_together
from treeler_torch.linear.torch_engine.updates import Buffer


class _Chunk(NamedTuple):
    """The K features of some consecutive rows of the scores."""

    rows: slice
    offsets: Tensor  # [rows + 1]
    items: Tensor  # arange(K)
    item_rows: Tensor  # [K], within the chunk
    indices: Tensor  # [K, width]
    values: Tensor | None  # [K]


def score_rows(weights: Tensor, features: RowFeatures, initial: Tensor | InitialScores | None) -> Scores:
    rows, ranges, stride, width, labels = features
    device, shape = weights.device, (len(ranges), ranges.padded_length, width)
    starts, sizes = np.zeros((2, shape[0] * shape[1]), np.int64)
    starts[ranges.flat_indices] = rows.offsets[ranges.word_indices]
    sizes[ranges.flat_indices] = rows.offsets[ranges.word_indices + 1] - starts[ranges.flat_indices]

    def build_chunk(chunk: slice) -> _Chunk:
        host_offsets = np.cumulative_sum(sizes[chunk], include_initial=True)
        offsets, shifts, all_labels = upload_together(
            device, host_offsets, starts[chunk] - host_offsets[:-1], np.arange(width), dtype=np.int64
        )
        items, item_rows = expand_segments(offsets, int(host_offsets[-1]))
        entries = items + shifts[item_rows]
        item_labels = all_labels if labels is None else labels[chunk][item_rows]
        indices = item_labels.add(upload_constant(rows.features, device)[entries, None], alpha=stride)
        values = upload_constant(rows.values, device)[entries] if len(rows.values) else None
        return _Chunk(chunk, offsets, items, item_rows, indices, values)

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        gradient = buffer.convert_to_fixed_point(gradient).view(-1, width)
        for chunk in iter_chunks():
            amounts = gradient[chunk.rows][chunk.item_rows]
            buffer.add(chunk.indices, amounts if chunk.values is None else amounts.mul_(chunk.values[:, None]))

    iter_chunks = plan_chunks(sizes * width, build_chunk)
    out = initial.gather() if isinstance(initial, InitialScores) else initial
    scores = weights.new_zeros(shape) if out is None else out
    for chunk in iter_chunks():
        totals = sum_segments(weights[chunk.indices], chunk.items, chunk.offsets, chunk.values)
        scores.detach().view(-1, width)[chunk.rows].add_(totals)
    return Scores(scores, accumulate_gradient)
