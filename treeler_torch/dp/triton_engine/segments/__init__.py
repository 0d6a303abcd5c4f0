"""Kernels for `Segments` and `SummedSegments`: forward-backward, and Viterbi. One program handles one sequence.

The two recurrences differ only in where a tile of segment scores comes from. For `SummedSegments` it is a cumulative
sum back from the segments' last position. Differences of prefix sums would turn a score of -inf into NaN, and lose
every score after one of -1e30.
"""

import torch
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores, cast_scores, require_tensor
from treeler_torch.dp.recurrences import SummedSegments
from treeler_torch.dp.triton_engine.segments.backward import sum_segments
from treeler_torch.dp.triton_engine.segments.viterbi import decode_segments
from treeler_torch.triton_support.launch import Kernel, count_blocks, get_block_size

_MAX_LABEL_BLOCK, _MAX_TILE_SIZE, _TERMS_PER_WARP, _MAX_WARP_COUNT = 64, 2048, 64, 16


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    """Return log Z [B] and, if `with_marginals`, each sequence's marginals of each score tensor."""
    primary, chart = problem.primary_scores, _allocate_chart(problem)
    log_z = chart.new_empty(len(chart))
    if not with_marginals:
        _launch_kernel(sum_segments, problem, chart, log_z, *[None] * 7)
        return log_z, []
    # The marginals of transitions and widths are sums over all the steps, which float32 would round.
    dtypes = [primary.dtype, torch.float64, primary.dtype, primary.dtype, torch.float64]
    marginals = [
        None if scores is None else scores.new_empty(scores.shape, dtype=dtype)
        for scores, dtype in zip(problem.per_sentence(), dtypes, strict=False)
    ]
    max_width, label_count = _get_segment_shape(problem)
    workspace = chart.new_empty(len(chart), 2 * max_width + 1, label_count)
    outputs = _replace_none(marginals, [primary, chart, primary, primary, chart])
    _launch_kernel(sum_segments, problem, chart, log_z, primary.new_empty(chart.shape), workspace, *outputs)
    return log_z, cast_scores(marginals, primary.dtype)


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the choices [B, ...] and the score [B] of the best segmentation."""
    chart = _allocate_chart(problem)
    scores, choices = chart.new_empty(len(chart)), chart.new_empty(problem.primary_scores.shape[:-1], dtype=torch.int64)
    _launch_kernel(decode_segments, problem, chart, scores, torch.empty_like(chart, dtype=torch.int32), choices)
    return choices, scores


def _get_segment_shape(problem: Problem) -> tuple[int, ...]:
    """Return K and L."""
    is_summed = isinstance(problem.recurrence, SummedSegments)
    return require_tensor(problem.scores[4 if is_summed else 0]).shape[-2:]


def _allocate_chart(problem: Problem) -> Tensor:
    """Return an uninitialised chart [B, step, opened or finished, L]."""
    primary = problem.primary_scores
    return primary.new_empty(*primary.shape[:2], 2, _get_segment_shape(problem)[1], dtype=torch.float64)


def _replace_none(tensors: Scores, placeholders: list[Tensor]) -> list[Tensor]:
    """Return five tensors, with a placeholder for each missing one. The kernels do not access placeholders."""
    padded = zip([*tensors, None], placeholders, strict=False)
    return [placeholder if tensor is None else tensor for tensor, placeholder in padded]


def _launch_kernel(kernel: Kernel, problem: Problem, chart: Tensor, *outputs: Tensor | None) -> None:
    (mask,), (max_width, label_count) = problem.layout, _get_segment_shape(problem)
    (batch_size, size), transitions = mask.shape, problem.scores[1]
    present = sum(1 << index for index, scores in enumerate(problem.scores) if scores is not None)
    is_per_position = int(transitions is not None and transitions.dim() > 2)
    label_block = get_block_size(label_count, _MAX_LABEL_BLOCK)
    width_block = get_block_size(max_width, _MAX_TILE_SIZE // label_block)
    warp_count = min(count_blocks(max(width_block, label_block) * label_block, _TERMS_PER_WARP), _MAX_WARP_COUNT)
    scores = _replace_none(problem.scores, [problem.primary_scores] * 5)
    inputs = (*scores, mask, mask.new_empty(mask.shape, dtype=torch.int32), chart)
    sizes = (size, max_width, label_count, present, is_per_position)
    is_summed = isinstance(problem.recurrence, SummedSegments)
    kernel(batch_size, *inputs, *outputs, *sizes, is_summed, width_block, label_block, warps=warp_count)
