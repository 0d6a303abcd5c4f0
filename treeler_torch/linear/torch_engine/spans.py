"""Scores of all spans, and their gradient."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.devices import upload_constant
from treeler_torch.features import span_aggregates as fields
from treeler_torch.features.arc_bins import BIN_BY_COUNT, MAX_BINNED_COUNT
from treeler_torch.linear.engine import PHRASE_TYPE_COUNT, Scores, SpanParts
from treeler_torch.linear.part_lists import list_nodes
from treeler_torch.linear.torch_engine.chunks import expand_segments, plan_chunks, sum_segments, upload_together
from treeler_torch.linear.torch_engine.keys import compute_partial_keys, convert_to_slots
from treeler_torch.linear.torch_engine.updates import Buffer


class _Chunk(NamedTuple):
    """The features of A spans. For the `each` templates, they have M words in all."""

    flat_indices: Tensor  # [A]
    slots: Tensor  # [A, F]
    offsets: Tensor  # [A + 1]
    items: Tensor  # arange(M)
    item_spans: Tensor  # [M]
    item_slots: Tensor  # [M, F]
    is_feature: Tensor  # [M, F]


def score_spans(weights: Tensor, spans: SpanParts) -> Scores:
    device, batch, shift, each_start = weights.device, spans.batch, spans.layout.shift, int(spans.group_ends[2])
    keys = compute_partial_keys(spans, list_nodes(batch), np.arange(len(spans.layout.templates)), device)
    table = upload_constant(spans.aggregate_table, device)
    posts = np.arange(spans.shape[1])
    flat_indices = np.flatnonzero((posts - posts[:, None] > 1) & (posts <= batch.lengths[:, None, None]))
    rows, starts, ends = np.unravel_index(flat_indices, spans.shape)
    roots = (np.cumsum(batch.lengths + 1) - batch.lengths - 1)[rows]
    key_rows = np.column_stack([2 * (roots + starts + 1), 2 * (roots + ends) + 1])
    end_words = batch.starts[rows, None] + np.column_stack([starts, ends - 1])
    word_counts = (ends - starts) * (each_start < keys.shape[2])
    # By aggregate and number of runs: its value, or 0 where that is the hash of the sequence.
    run_counts = np.arange(len(posts))
    values_by_runs = np.where(
        spans.aggregates.roles[:, None] == fields.COUNT,
        BIN_BY_COUNT[run_counts.clip(max=MAX_BINNED_COUNT)],
        fields.LONG_SEQUENCE_HASH * (run_counts > fields.MAX_SEQUENCE_LENGTH),
    )
    aggregate_indices = np.flatnonzero(spans.aggregates.roles != fields.EACH)

    def build_chunk(chunk: slice) -> _Chunk:
        host_offsets = np.cumulative_sum(word_counts[chunk], include_initial=True)
        first_words = np.column_stack([end_words[chunk, 0], end_words[chunk, 0] - host_offsets[:-1]])
        cells, span_key_rows, words, firsts, offsets, aggregates, values, (columns, _, multipliers) = upload_together(
            device, flat_indices[chunk], key_rows[chunk], end_words[chunk], first_words, host_offsets,
            aggregate_indices, values_by_runs, spans.aggregates.atoms,
        )  # fmt: skip
        span_keys = keys.flatten(0, 1)[span_key_rows].sum(1, dtype=torch.int32)
        whole_keys, each_keys = span_keys[:, :each_start], span_keys[:, each_start:]
        if len(aggregate_indices):  # they precede those of `each`
            span_values = _compute_aggregates(table[:, : len(aggregates)], words, aggregates, values)
            whole_keys.addcmul_(span_values[:, columns[:each_start]], multipliers[:each_start])

        items, item_spans = expand_segments(offsets, int(host_offsets[-1]))
        item_firsts, item_shifts = firsts[item_spans, :, None].unbind(1)
        item_fields = table[items[:, None] + item_shifts, columns[each_start:]]
        item_keys = each_keys[item_spans].addcmul_(item_fields[..., fields.VALUE], multipliers[each_start:])
        is_feature = item_fields[..., fields.PREVIOUS_WORD] < item_firsts
        slots, item_slots = convert_to_slots(whole_keys, shift), convert_to_slots(item_keys, shift)
        return _Chunk(cells, slots, offsets, items, item_spans, item_slots, is_feature)

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        for chunk, types in zip(iter_chunks(), chunk_types, strict=True):
            amounts = buffer.convert_to_fixed_point(gradient.view(-1)[chunk.flat_indices])[:, None]
            buffer.add(chunk.slots + types, amounts)
            buffer.add(chunk.item_slots + types[chunk.item_spans], amounts[chunk.item_spans] * chunk.is_feature)

    sizes = each_start + word_counts * (keys.shape[2] - each_start)
    iter_chunks, chunk_types = plan_chunks(PHRASE_TYPE_COUNT * sizes, build_chunk), []
    scores, weights_by_slot = weights.new_zeros(spans.shape), weights.unfold(0, PHRASE_TYPE_COUNT, 1)
    for chunk in iter_chunks():
        item_totals = weights_by_slot[chunk.item_slots].mul_(chunk.is_feature[..., None]).sum(1)
        totals = weights_by_slot[chunk.slots].sum(1).add_(sum_segments(item_totals, chunk.items, chunk.offsets))
        types = totals.argmax(1, keepdim=True)
        if spans.phrase_types is not None:
            required_types = spans.phrase_types.view(-1, 1)[chunk.flat_indices]
            types = types.where(required_types < 0, required_types)
        scores.view(-1, 1)[chunk.flat_indices] = totals.gather(1, types)
        chunk_types.append(types)
    return Scores(scores, accumulate_gradient)


def _compute_aggregates(table: Tensor, end_words: Tensor, aggregates: Tensor, values_by_runs: Tensor) -> Tensor:
    """Return the `count` and `sequence` values `[A, aggregates]` of spans, from their `end_words` `[A, 2]`."""
    left, right = table[end_words].unbind(1)
    is_filled = left[..., fields.NEXT_WORD] <= end_words[:, 1:]
    run_counts = (right[..., fields.RUNS] - left[..., fields.RUNS_BEFORE]).mul_(is_filled)
    sequences = (right[..., fields.SUM] - left[..., fields.SUM_BEFORE]).mul_(right[..., fields.POWER]).mul_(is_filled)
    values = values_by_runs[aggregates, run_counts]
    return sequences.where(values == 0, values)
