"""Scores of all spans, and their gradient. A vector holds the weights of all phrase types."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from treeler_torch.features.span_aggregates import EACH, VALUE, compute_aggregate, is_first_occurrence
from treeler_torch.linear.engine import PHRASE_TYPE_COUNT, Scores, SpanParts
from treeler_torch.linear.numba_engine.updates import Buffer
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import LANES, Vector, find_lane, load, reduce_max, splat, store

assert PHRASE_TYPE_COUNT == LANES


def score_spans(weights: Tensor, spans: SpanParts) -> Scores:
    batch, layout, aggregates, table = spans.batch, spans.layout, spans.aggregates, spans.aggregate_table
    scores = np.zeros(spans.shape, np.float32)
    types = (
        np.full(spans.shape, -1, np.int8) if spans.phrase_types is None else spans.phrase_types.numpy().astype(np.int8)
    )
    words = spans.hashes, batch.starts[batch.rows], batch.lengths[batch.rows]
    first_keys, last_keys = (
        layout.templates.compute_keys(*words, {role: batch.positions}, with_salts=index == 0)
        for index, role in enumerate(layout.roles)
    )
    _fill_span_scores(
        *(weights.numpy(), layout.shift, spans.group_ends.astype(np.uint64), scores, types),
        *(
            batch.starts,
            batch.lengths,
            first_keys,
            last_keys,
            table,
            aggregates.roles,
            *aggregates.atoms.view(np.uint32)[::2],
        ),
        task_count=len(first_keys),
        operation_count=int(batch.lengths @ batch.lengths) * len(layout.templates),
    )

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        flat_indices = np.flatnonzero(np.abs(gradient.numpy()) > buffer.min_gradient)
        rows, starts, ends = np.unravel_index(flat_indices, scores.shape)
        is_span = (ends - starts > 1) & (ends <= batch.lengths[rows])
        flat_indices, rows, firsts, lasts = flat_indices[is_span], rows[is_span], starts[is_span], ends[is_span] - 1
        batch_starts, corpus_starts = (np.cumsum(batch.lengths) - batch.lengths)[rows], batch.starts[rows]
        partial_keys = first_keys[batch_starts + firsts] + last_keys[batch_starts + lasts]
        offsets, keys, _ = aggregates.list_keys(table, partial_keys, corpus_starts + firsts, corpus_starts + lasts)
        sizes = np.diff(offsets)
        indices = (keys >> layout.shift) + types.take(flat_indices).astype(np.uint32).repeat(sizes)
        buffer.gradients.append((indices, gradient.numpy().take(flat_indices).repeat(sizes)))

    return Scores(torch.from_numpy(scores), accumulate_gradient)


@inline
def _load_weights(weights: np.ndarray, shift: int, key: int) -> Vector:
    return load(weights, (np.uint64(np.uint32(key) >> shift),))


@ParallelKernel
def _fill_span_scores(
    worker: int, worker_count: int, weights: np.ndarray, shift: int, ends: np.ndarray, *arrays: Any
) -> None:
    """Fill `scores`, and the negative entries of `types`. `ends` is `SpanParts.group_ends`.

    The first words of the spans are assigned to the workers round-robin.
    """
    scores, types, starts, lengths, first_keys, last_keys, table, roles, aggregates, multipliers = arrays
    last_totals, span_totals = np.empty((scores.shape[1], PHRASE_TYPE_COUNT)), np.empty(PHRASE_TYPE_COUNT)
    # For aggregate `a`, the current span has `whole_values[a]`, or for `each` the `values[a, :value_counts[a]]`.
    whole_values = np.zeros(len(roles), np.uint32)
    values, value_counts = np.zeros((len(roles), scores.shape[1]), np.uint32), np.zeros(len(roles), np.uint64)
    offset = 0  # of the sentence among the batch's words
    for row in range(len(lengths)):
        start = starts[row]
        for last in range(lengths[row]):
            total = splat(0.0)
            for template in range(ends[0], ends[1]):
                total += _load_weights(
                    weights, shift, first_keys[offset, template] + last_keys[offset + last, template]
                )
            store(last_totals, (last, 0), total)

        for first in range((worker + row) % worker_count, lengths[row] - 1, worker_count):
            keys, first_total = first_keys[offset + first], splat(0.0)
            for template in range(ends[0]):
                first_total += _load_weights(weights, shift, keys[template])
            value_counts[:] = 0

            for last in range(first, lengths[row]):
                for index in range(np.uint64(len(roles))):
                    role = roles[index]
                    if role != EACH:
                        whole_values[index] = compute_aggregate(table, index, role, start + first, start + last)
                    else:
                        values[index, value_counts[index]] = table[np.uint64(start + last), index, VALUE]
                        value_counts[index] += is_first_occurrence(table, index, start + first, start + last)
                if last == first:
                    continue
                total, word = first_total + load(last_totals, (last, 0)), np.uint64(offset + last)
                for template in range(ends[1], ends[2]):
                    key = keys[template] + last_keys[word, template]
                    total += _load_weights(
                        weights, shift, key + multipliers[template] * whole_values[aggregates[template]]
                    )
                for template in range(ends[2], ends[3]):
                    key, aggregate = keys[template] + last_keys[word, template], aggregates[template]
                    for entry in range(value_counts[aggregate]):
                        total += _load_weights(weights, shift, key + multipliers[template] * values[aggregate, entry])
                phrase_type = types[row, first, last + 1]
                if phrase_type < 0:
                    phrase_type = find_lane(total, reduce_max(total)) % PHRASE_TYPE_COUNT  # no lane equals NaN
                store(span_totals, (0,), total)
                scores[row, first, last + 1], types[row, first, last + 1] = span_totals[phrase_type], phrase_type
        offset += lengths[row]
