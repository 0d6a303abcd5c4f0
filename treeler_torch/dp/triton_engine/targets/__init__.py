"""Given structures, such as gold ones, on the GPU: their validity, their score, and their part of a gradient.

One program takes one sentence. It adds ±1 to the gradient atomically, which is deterministic: a cell receives either
equal addends or only integers.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.problem import Problem, Recurrence, Scores
from treeler_torch.dp.recurrences import ArcLists, Brackets, Independent, Markov, MatrixTree, SummedSegments
from treeler_torch.dp.recurrences.labelled import get_unlabelled
from treeler_torch.dp.triton_engine.masks import list_unmasked_positions
from treeler_torch.dp.triton_engine.reductions import INF, MAX_SCORE_MAGNITUDE, fill_memory
from treeler_torch.dp.triton_engine.targets.walks import (
    Target,
    TargetConfig,
    walk_heads,
    walk_segments,
    walk_spans,
    walk_tags,
)
from treeler_torch.triton_support.launch import Kernel

_TENSOR_COUNT = 5
_TAGS, _SEGMENTS, _HEADS, _SPANS = (tl.constexpr(kind) for kind in range(4))
_KINDS = {Independent: _TAGS, Markov: _TAGS, SummedSegments: _SEGMENTS, Brackets: _SPANS}  # all others have heads
_CLEARED_BLOCK_SIZE = tl.constexpr(1024)


def apply_target(
    problem: Problem, y: Tensor, normalizers: Tensor | None, gradients: Scores, predicted: Tensor | None
) -> Tensor:
    """Implement `Engine.apply_target`."""
    primary, config = problem.primary_scores, get_config(problem, bool(gradients))
    batch_size, size = len(primary), primary.shape[1 if config.kind in (_TAGS.value, _SEGMENTS.value) else 2]
    values = primary.new_empty(batch_size, dtype=torch.float64 if normalizers is None else None)
    scratch = primary.new_empty(batch_size, 2 * size, dtype=torch.int32)
    sizes = [
        0 if tensor is None else tensor.numel() if is_shared else tensor.shape[1:].numel()
        for tensor, is_shared in zip(problem.scores, config.is_shared, strict=False)
    ]
    _apply_target(
        batch_size,
        values,
        y,
        predicted,
        0 if predicted is None else predicted.stride(0) - predicted.shape[1:].numel(),
        normalizers,
        problem.layout[0],
        problem.layout[-1],
        scratch,
        pad_tensors(problem.scores, primary),
        pad_tensors(gradients, primary),
        *sizes,
        *[0] * (_TENSOR_COUNT - len(sizes)),
        size,
        primary.shape[1],
        config,
        warps=4,
    )
    return values


def pad_tensors(tensors: Scores, placeholder: Tensor) -> tuple[Tensor, ...]:
    """Return five tensors. Triton's tuples cannot hold None, so `placeholder`, which is never read, stands for it."""
    padding = [placeholder] * (_TENSOR_COUNT - len(tensors))
    return *[placeholder if tensor is None else tensor for tensor in tensors], *padding


def get_config(problem: Problem, has_gradients: bool) -> TargetConfig:
    """Return what the walks over this problem's structures are compiled for."""
    scores, shape = problem.scores, problem.primary_scores.shape
    is_sequence = isinstance(problem.recurrence, (Independent, Markov, SummedSegments))
    is_per_position = [table is not None and table.dim() > 3 and table.shape[1] > 1 for table in scores[1::3]]
    return _build_config(
        problem.recurrence.name,
        tuple([tensor is not None for tensor in scores]),
        tuple(problem.recurrence.shared(scores)),
        tuple(is_per_position),
        shape[2] if is_sequence else shape[3:].numel(),
        has_gradients,
    )


@cache
def _build_config(
    name: str,
    is_present: tuple[bool, ...],
    is_shared: tuple[bool, ...],
    is_per_position: tuple[bool, ...],
    label_count: int,
    has_gradients: bool,
) -> TargetConfig:
    recurrence, padding = get_unlabelled(Recurrence.from_name(name)), (False,) * _TENSOR_COUNT
    return TargetConfig(
        _KINDS.get(type(recurrence), _HEADS).value,
        (is_present + padding)[:_TENSOR_COUNT],
        (is_shared + padding)[:_TENSOR_COUNT],
        (is_per_position + padding)[0],
        (is_per_position + padding)[1],
        recurrence.name != name,
        getattr(recurrence, "single_root", False),
        not isinstance(recurrence, MatrixTree),
        isinstance(recurrence, ArcLists),
        label_count,
        has_gradients,
    )


@Kernel
def _apply_target(
    values: tl.tensor,
    y: tl.tensor,
    predicted: tl.tensor,
    predicted_gap: tl.tensor,
    normalizers: tl.tensor,
    mask_or_lengths: tl.tensor,
    candidates: tl.tensor,
    scratch: tl.tensor,
    scores: tl.tuple,
    gradients: tl.tuple,
    size_0: tl.tensor,
    size_1: tl.tensor,
    size_2: tl.tensor,
    size_3: tl.tensor,
    size_4: tl.tensor,
    size: tl.tensor,
    row_count: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    sentence = tl.program_id(0).to(tl.int64)
    scratch += sentence * 2 * size
    if CONFIG.kind == _TAGS or CONFIG.kind == _SEGMENTS:
        length = list_unmasked_positions(mask_or_lengths + sentence * size, scratch, size)
    else:
        length = tl.load(mask_or_lengths + sentence).to(tl.int32)
    sizes = size_0, size_1, size_2, size_3, size_4
    target = Target(scores, gradients, sizes, sentence, size, length, scratch, candidates, row_count)
    if normalizers is None or predicted is not None:
        _clear_gradients(target, CONFIG)
    if normalizers is None:
        score, is_valid = _walk_target(target, y, 1.0, CONFIG)
        if not is_valid:
            _clear_gradients(target, CONFIG)
        tl.store(values + sentence, tl.where(is_valid, score, -INF))
    else:
        normalizer = tl.load(normalizers + sentence)
        if predicted is not None and normalizer > -INF:
            _walk_target(target, predicted + sentence * predicted_gap, 1.0, CONFIG)
        tl.store(values + sentence, subtract_gold(target, y, normalizer, CONFIG))


@triton.jit
def subtract_gold(target: Target, y: tl.tensor, normalizer: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """Subtract the parts of `y` from the gradients, and return the loss. An infinite loss has no gradient."""
    score, is_valid = _walk_target(target, y, -1.0, CONFIG)
    is_imprecise = (tl.abs(normalizer) > MAX_SCORE_MAGNITUDE) & (tl.abs(normalizer) < INF)
    loss = tl.where(normalizer < score, 0.0, normalizer - score)
    if (is_valid == 0) | (score == -INF) | is_imprecise:
        _clear_gradients(target, CONFIG)
        loss = tl.full([], INF, tl.float64)
    return loss


@triton.jit
def _walk_target(
    target: Target, y: tl.tensor, amount: tl.constexpr, CONFIG: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Add `amount` to the gradient of each part of the sentence's structure in `y`. Return its score and validity."""
    if CONFIG.kind == _TAGS:
        score, is_valid = walk_tags(target, y, amount, CONFIG)
    elif CONFIG.kind == _SEGMENTS:
        score, is_valid = walk_segments(target, y, amount, CONFIG)
    elif CONFIG.kind == _HEADS:
        score, is_valid = walk_heads(target, y, amount, CONFIG)
    else:
        score, is_valid = walk_spans(target, y, amount, CONFIG)
    return score, is_valid


@triton.jit
def _clear_gradients(target: Target, CONFIG: tl.constexpr) -> None:
    if CONFIG.has_gradients:
        tl.debug_barrier()
        for index in tl.static_range(5):
            if CONFIG.is_present[index]:
                gradient, size = target.gradients[index], target.sizes[index].to(tl.int64)
                fill_memory(gradient + target.sentence * size, size, 0.0, _CLEARED_BLOCK_SIZE)
        tl.debug_barrier()
