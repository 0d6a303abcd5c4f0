"""The kernel for spans. A tile is `[last words, features]`, with one more axis for the phrase types when it scores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.devices import upload_constant
from treeler_torch.features import span_aggregates
from treeler_torch.linear.batches import upload_ranges
from treeler_torch.linear.engine import PHRASE_TYPE_COUNT, Scores, SpanParts
from treeler_torch.linear.triton_engine.keys import compute_partial_keys, get_bin, get_slot
from treeler_torch.linear.triton_engine.updates import Buffer, add_gradient, get_scoring_arguments
from treeler_torch.triton_support.launch import Kernel, count_blocks

_TYPE_COUNT = tl.constexpr(PHRASE_TYPE_COUNT)
_END_BLOCK, _FEATURE_BLOCK = tl.constexpr(8), tl.constexpr(16)

_COUNT, _FIELD_COUNT = tl.constexpr(span_aggregates.COUNT), tl.constexpr(span_aggregates.FIELD_COUNT)
_NEXT_WORD, _POWER = tl.constexpr(span_aggregates.NEXT_WORD), tl.constexpr(span_aggregates.POWER)
_RUNS_BEFORE, _RUNS = tl.constexpr(span_aggregates.RUNS_BEFORE), tl.constexpr(span_aggregates.RUNS)
_SUM_BEFORE, _SUM = tl.constexpr(span_aggregates.SUM_BEFORE), tl.constexpr(span_aggregates.SUM)
_PREVIOUS_WORD, _VALUE = tl.constexpr(span_aggregates.PREVIOUS_WORD), tl.constexpr(span_aggregates.VALUE)
_MAX_SEQUENCE_LENGTH = tl.constexpr(span_aggregates.MAX_SEQUENCE_LENGTH)
_LONG_SEQUENCE_HASH = tl.constexpr(span_aggregates.LONG_SEQUENCE_HASH)


def score_spans(weights: Tensor, spans: SpanParts) -> Scores:
    device, (batch_size, size, _) = weights.device, spans.shape
    tensors, keys = upload_ranges(spans.batch, device), compute_partial_keys(spans, device)
    scores, types = weights.new_empty(spans.shape), weights.new_empty(spans.shape, dtype=torch.int8)
    arguments = (
        *(types, keys, upload_constant(spans.aggregate_table, device), upload_constant(spans.aggregates.atoms, device)),
        *(tensors.starts, tensors.lengths, size, spans.aggregate_table.shape[1]),
        *(*spans.group_ends[2:].tolist(), spans.layout.shift),
    )
    program_count = batch_size * size * count_blocks(size, _END_BLOCK.value)

    def accumulate_gradient(buffer: Buffer, gradient: Tensor) -> None:
        _visit_spans(program_count, gradient, *buffer.get_arguments(), None, *arguments, warps=2)

    _visit_spans(program_count, scores, *get_scoring_arguments(weights), spans.phrase_types, *arguments, warps=4)
    return Scores(scores, accumulate_gradient)


@triton.jit
def _visit_features(
    table: tl.tensor, flags: tl.tensor, slots: tl.tensor, types: tl.tensor, amounts: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Return the weights `[spans, features, types]`; or with `flags`, add `amounts` to the gradients at `types`."""
    if flags is None:
        weights = tl.load(table + slots[:, :, None] + tl.arange(0, _TYPE_COUNT)[None, None, :], mask[:, :, None], 0.0)
    else:
        add_gradient(table, flags, slots + types[:, None], amounts[:, None], mask)
        weights = tl.zeros([_END_BLOCK, _FEATURE_BLOCK, _TYPE_COUNT], tl.float32)
    return weights


@triton.jit
def _compute_aggregate(
    left: tl.tensor, right: tl.tensor, role: tl.tensor, last_word: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Return the `count` or `sequence` value of spans, from the aggregate table's fields at their two ends."""
    run_count = tl.load(right + _RUNS, mask, 0) - tl.load(left + _RUNS_BEFORE, mask, 0)
    sequence = tl.load(right + _POWER, mask, 0) * (
        tl.load(right + _SUM, mask, 0) - tl.load(left + _SUM_BEFORE, mask, 0)
    )
    sequence = tl.where(run_count > _MAX_SEQUENCE_LENGTH, _LONG_SEQUENCE_HASH, sequence)
    value = tl.where(role == _COUNT, get_bin(run_count), sequence)
    return tl.where(tl.load(left + _NEXT_WORD, mask, 0) > last_word, 0, value)


@Kernel
def _visit_spans(
    scores: tl.tensor,
    table: tl.tensor,
    flags: tl.tensor,
    min_gradient: tl.tensor,
    fixed_point_scale: tl.tensor,
    required_types: tl.tensor,
    types: tl.tensor,
    keys: tl.tensor,
    aggregate_table: tl.tensor,
    atoms: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    size: tl.tensor,
    aggregate_count: tl.tensor,
    each_start: tl.tensor,
    template_count: tl.tensor,
    shift: tl.tensor,
) -> None:
    """Compute `scores` `[B, N+1, N+1]` and `types` from the weights in `table`; or with `flags`, add gradients to it.

    A program takes the spans with one start and a block of ends, which are fenceposts.
    """
    block_count = tl.cdiv(size, _END_BLOCK)
    node = tl.program_id(0) // block_count
    end = tl.program_id(0) % block_count * _END_BLOCK + tl.arange(0, _END_BLOCK)
    sentence, start = (node // size).to(tl.int64), node % size
    is_span = (end - start > 1) & (end <= tl.load(lengths + sentence))
    cell = node.to(tl.int64) * size + end
    amount, total = tl.zeros([_END_BLOCK], tl.int64), tl.zeros([_END_BLOCK], tl.float32)
    phrase_type = tl.full([_END_BLOCK], -1, tl.int32)
    if required_types is not None:
        phrase_type = tl.load(required_types + cell, is_span, -1).to(tl.int32)
    if flags is not None:
        gradient = tl.load(scores + cell, is_span, 0.0)
        is_span = tl.abs(gradient) > min_gradient
        amount = (gradient * fixed_point_scale).to(tl.int64)
        phrase_type = tl.load(types + cell, is_span, 0).to(tl.int32)

    if tl.max(is_span.to(tl.int32)) > 0:
        first_word = tl.load(starts + sentence) + start
        last_word = (first_word + (end - start - 1))[:, None]
        first_keys = keys + (sentence * (size + 1) + start + 1) * 2 * template_count
        last_keys = keys + ((sentence * (size + 1) + end[:, None]) * 2 + 1) * template_count
        word_size = aggregate_count * _FIELD_COUNT
        sums = tl.zeros([_END_BLOCK, _FEATURE_BLOCK, _TYPE_COUNT], tl.float32)

        for first_template in range(0, each_start, _FEATURE_BLOCK):
            template = first_template + tl.arange(0, _FEATURE_BLOCK)[None, :]
            is_template = template < each_start
            mask = is_span[:, None] & is_template
            fields = aggregate_table + tl.load(atoms + template, is_template, 0) * _FIELD_COUNT
            role = tl.load(atoms + template_count + template, is_template, 0)
            multiplier = tl.load(atoms + 2 * template_count + template, is_template, 0)
            left, right = tl.broadcast(fields + first_word * word_size, fields + last_word * word_size)
            key = multiplier * _compute_aggregate(left, right, role, last_word, mask & (multiplier != 0))
            key += tl.load(first_keys + template, is_template, 0) + tl.load(last_keys + template, mask, 0)
            sums += _visit_features(table, flags, get_slot(key, shift), phrase_type, amount, mask)

        word_count = tl.max(tl.where(is_span, end, 0)) - start
        for each_template in range(each_start, template_count):
            each_fields = aggregate_table + tl.load(atoms + each_template) * _FIELD_COUNT
            each_multiplier = tl.load(atoms + 2 * template_count + each_template)
            span_key = tl.load(first_keys + each_template) + tl.load(last_keys + each_template, is_span[:, None], 0)
            for first_offset in range(0, word_count, _FEATURE_BLOCK):
                offset = first_offset + tl.arange(0, _FEATURE_BLOCK)[None, :]
                word, is_word = first_word + offset, offset < word_count
                is_first = tl.load(each_fields + word * word_size + _PREVIOUS_WORD, is_word, 0) < first_word
                each_key = span_key + each_multiplier * tl.load(each_fields + word * word_size + _VALUE, is_word, 0)
                is_feature = is_span[:, None] & is_first & (word <= last_word)
                sums += _visit_features(table, flags, get_slot(each_key, shift), phrase_type, amount, is_feature)

        if flags is None:
            totals = tl.sum(sums, 1)
            phrase_type = tl.where(phrase_type < 0, tl.argmax(totals, 1), phrase_type)
            total = tl.sum(tl.where(tl.arange(0, _TYPE_COUNT)[None, :] == phrase_type[:, None], totals, 0.0), 1)
    if flags is None:
        tl.store(scores + cell, total, end < size)
        tl.store(types + cell, phrase_type, is_span)
