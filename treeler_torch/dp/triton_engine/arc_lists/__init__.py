"""Kernels for `ArcLists`: inside-outside, and the best tree. One program handles one sentence.

The program first compacts the candidates into a list of arcs, so its work follows the number of arcs that pruning
kept. Each width then takes two stages: the incomplete spans of that width, and the brackets of that width.
"""

from typing import cast

import torch
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores, filter_none
from treeler_torch.dp.recurrences import ArcLists
from treeler_torch.dp.triton_engine.arc_lists.backtrace import decode_arc_lists
from treeler_torch.dp.triton_engine.arc_lists.outside import sum_arc_lists
from treeler_torch.triton_support.launch import Kernel

_BLOCK_SIZE, _WARP_COUNT = 512, 16
_MAX_CHART_SIZE = 2**30  # offsets within a sentence are int32


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    """Return log Z [B] and, if `with_marginals`, the marginals of each score tensor."""
    arcs, chart = problem.primary_scores, _allocate_chart(problem)
    log_z = chart.new_empty(len(chart))
    if not with_marginals:
        _launch_kernel(sum_arc_lists, problem, chart, log_z, *[None] * 6)
        return log_z, []
    marginals = [None if scores is None else torch.empty_like(scores) for scores in problem.scores]
    corrections, gradients = arcs.new_empty(chart.shape), arcs.new_empty(chart.shape)
    _launch_kernel(sum_arc_lists, problem, chart, log_z, corrections, gradients, *_replace_none(marginals))
    return log_z, marginals


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the candidate slot [B, N+1] of each word in the best tree, and its score [B]."""
    chart = _allocate_chart(problem)
    batch_size, size, _ = chart.shape
    scores, slots = chart.new_empty(batch_size), chart.new_empty(batch_size, size, dtype=torch.int64)
    _launch_kernel(decode_arc_lists, problem, chart, scores, torch.empty_like(chart, dtype=torch.int32), slots)
    return slots, scores


def _allocate_chart(problem: Problem) -> Tensor:
    """Return an uninitialised chart [B, width, bracket], with three brackets for each arc and for the goal arc."""
    batch_size, slot_count, size = problem.primary_scores.shape
    column_count = 3 * (slot_count * size + 1)
    if size * column_count > _MAX_CHART_SIZE:
        raise ValueError(
            f"on a GPU, K * (N+1)^2 must be below {_MAX_CHART_SIZE // 3:,} for K candidate heads and N words,"
            f" got K = {slot_count} and N = {size - 1}"
        )
    return problem.primary_scores.new_empty(batch_size, size, column_count, dtype=torch.float64)


def _replace_none(tensors: Scores) -> list[Tensor]:
    """Replace each None by the last tensor, which the kernels then do not access in that role."""
    placeholder = filter_none(tensors)[-1]
    return [placeholder if tensor is None else tensor for tensor in tensors]


def _launch_kernel(kernel: Kernel, problem: Problem, chart: Tensor, *outputs: Tensor | None) -> None:
    batch_size, slot_count, size = problem.primary_scores.shape
    index_tables = chart.new_empty(batch_size, 2 * size * size + chart.shape[2], dtype=torch.int32)
    scored_kinds = sum(1 << kind for kind, scores in enumerate(problem.scores[1:]) if scores is not None)
    single_root = int(cast(ArcLists, problem.recurrence).single_root)
    inputs = (*_replace_none(problem.scores), *problem.layout, index_tables, chart)
    kernel(batch_size, *inputs, *outputs, slot_count, size, scored_kinds, single_root, _BLOCK_SIZE, warps=_WARP_COUNT)
