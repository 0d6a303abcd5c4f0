"""Kernels for tables of span rules: inside-outside, its tangents, and the best structure.

One program handles one sentence. The table is a compile-time constant, so its rules unroll into the kernel. The chart
is [item, width, start], and a tile holds one rule's terms as [split, start]. The rules that share an `out` form a
stage, and a barrier ends each stage.
"""

from functools import cache
from typing import NamedTuple, cast

import torch
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores, filter_none
from treeler_torch.dp.recurrences import SpanRecurrence, tables
from treeler_torch.dp.triton_engine.spans.backtrace import decode_spans
from treeler_torch.dp.triton_engine.spans.outside import sum_spans
from treeler_torch.triton_support.launch import Kernel

# A tile's splits, starts and warps. With more terms for each thread, the sibling tables would spill registers.
_SHORT_TILE, _LONG_TILE, _SIBLING_TILE = (32, 32, 8), (64, 64, 16), (32, 32, 16)
_MAX_SHORT_SIZE = 128


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    """Return log Z [B] and, if `with_marginals`, the marginals of the cells and of any siblings."""
    if with_marginals:
        return _run_inside_outside(problem, [])
    chart = _allocate_chart(problem)
    log_z = chart.new_empty(len(chart))
    _launch_kernel(sum_spans, problem, chart, log_z, *[None] * 6)
    return log_z, []


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> Scores:
    """Return the tangents of the marginals as the scores move in `directions`."""
    return _run_inside_outside(problem, filter_none(directions))[1]


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the choices [B, ...] and the score [B] of the best structure."""
    chart = _allocate_chart(problem)
    argmax, is_used = torch.empty_like(chart, dtype=torch.int32), torch.empty_like(chart, dtype=torch.int8)
    scores, choices = (
        chart.new_empty(len(chart)),
        chart.new_empty(len(chart), *problem.choices_shape(), dtype=torch.int64),
    )
    _launch_kernel(decode_spans, problem, chart, scores, argmax, is_used, choices)
    return choices, scores


def _run_inside_outside(problem: Problem, directions: list[Tensor]) -> tuple[Tensor, Scores]:
    """Return log Z [B], and the marginals or, if there are `directions`, their tangents."""
    cells, chart = problem.primary_scores, _allocate_chart(problem)
    log_z, outputs = chart.new_empty(len(chart)), [torch.empty_like(scores) for scores in filter_none(problem.scores)]
    workspace = cells.new_empty(len(chart), 5 if directions else 3, *chart.shape[1:])
    tangents = (directions[0], directions[-1], torch.empty_like(chart)) if directions else (None, None, None)
    _launch_kernel(sum_spans, problem, chart, log_z, workspace, outputs[0], outputs[-1], *tangents)
    return log_z, outputs


class _Plan(NamedTuple):
    """A table and its tiles, arranged so that kernels only index them."""

    rules: tuple[tables.Rule, ...]
    stages: tuple[int, ...]  # the item that each stage writes
    is_axiom: tuple[bool, ...]  # by stage
    start_blocks: tuple[int, ...]  # by stage: the spans in a tile
    split_block: int
    thread_count: int
    goal: int
    fenceposts: int
    uses_siblings: bool


@cache
def _build_plan(table: tables.Table, tile: tuple[int, int, int]) -> _Plan:
    """Arrange a table. A stage with one term for each rule and span gives every thread a span."""
    stages, (split_block, start_block, warp_count) = tuple(dict.fromkeys(rule.out for rule in table.rules)), tile
    reducing_stages = {rule.out for rule in table.rules if rule.first_split != rule.last_split}
    return _Plan(
        rules=table.rules,
        stages=stages,
        is_axiom=tuple(item in table.axioms for item in stages),
        start_blocks=tuple(start_block if item in reducing_stages else 32 * warp_count for item in stages),
        split_block=split_block,
        thread_count=32 * warp_count,
        goal=table.goal,
        fenceposts=int(table.fenceposts),
        uses_siblings=any(rule.uses_sibling for rule in table.rules),
    )


def _get_plan(problem: Problem) -> _Plan:
    tile = _SHORT_TILE if problem.primary_scores.shape[1] <= _MAX_SHORT_SIZE else _LONG_TILE
    has_siblings = len(filter_none(problem.scores)) > 1
    return _build_plan(cast(SpanRecurrence, problem.recurrence).table, _SIBLING_TILE if has_siblings else tile)


def _allocate_chart(problem: Problem) -> Tensor:
    """Return an uninitialised chart [B, item, width, start]."""
    batch_size, size, _ = problem.primary_scores.shape
    return problem.primary_scores.new_empty(batch_size, len(_get_plan(problem).stages), size, size, dtype=torch.float64)


def _launch_kernel(kernel: Kernel, problem: Problem, *buffers: Tensor | None) -> None:
    """Launch a program for each sentence. Without siblings, the cells are a placeholder for them."""
    scores, plan, (batch_size, size, _) = filter_none(problem.scores), _get_plan(problem), problem.primary_scores.shape
    kernel(batch_size, scores[0], scores[-1], problem.layout[0], *buffers, size, plan, warps=plan.thread_count // 32)
