"""Kernels for `Lattice`. One program takes a sequence, with a thread for each column and the wavefronts in registers.

The forward sweep stores, for each cell and step, the probability that a path which reaches the cell took that step.
The backward sweep propagates the goal's marginal along these probabilities, so it only multiplies and adds. For the
best path they are 0 or 1, and the same sweep marks the path.

A lattice that is wider than a program is swept in strips of columns. The first lanes of a strip are its halo: they
mirror the last columns of the previous strip, through the `halos` buffer.
"""

import sys
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.dp.recurrences.lattices import Lattice
from treeler_torch.dp.triton_engine.reductions import IGNORE_INDEX, INF, add_atomically, has_marginals
from treeler_torch.triton_support.launch import INTERPRETED, Kernel, count_blocks

_BLOCK_SIZES = (256, 512)  # few sizes limit the number of compilations
_LANES_PER_WARP = 32
# Wavefronts whose loads are issued together, one iteration before their use. The interpreter has no latency to hide.
_PREFETCH_DISTANCE = tl.constexpr(1 if INTERPRETED else 4)
_FRAME_BLOCK_SIZE = 32
_LOWEST = tl.constexpr(-sys.float_info.max)


class _Config(NamedTuple):
    """The compile-time settings of `_sweep_lattice`."""

    distances: tuple[int, ...]  # of each step, in wavefronts
    shifts: tuple[int, ...]  # of each step, in columns
    skew: int
    halo_size: int
    block_size: int
    maximize: bool


class _Strip(NamedTuple):
    """The lanes of one strip. In wavefront w, a lane is at row w - `row_lag`."""

    column: tl.tensor
    token: tl.tensor  # the index along the last axis of the scores
    can_skip: tl.tensor
    is_goal_column: tl.tensor
    first_row: tl.tensor
    last_row: tl.tensor  # inclusive; below `first_row` in the halo and in unused lanes
    row_lag: tl.tensor
    wavefront_count: tl.tensor
    has_successor: tl.tensor


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    scores = problem.primary_scores
    if not with_marginals:
        return _launch_sweeps(problem, None, maximize=False), []
    if not _get_lattice(problem).has_tokens:
        marginals = torch.empty_like(scores)
        return _launch_sweeps(problem, marginals, maximize=False), [marginals]
    (batch_size, frame_count, vocabulary_size), column_count = scores.shape, _count_columns(problem)
    cell_marginals = scores.new_empty(batch_size, frame_count, column_count)
    log_z, marginals = _launch_sweeps(problem, cell_marginals, maximize=False), torch.zeros_like(scores)
    program_count = batch_size * count_blocks(frame_count, _FRAME_BLOCK_SIZE)
    sizes = frame_count, column_count, vocabulary_size
    _sum_by_token(program_count, marginals, cell_marginals, *problem.layout, *sizes, _FRAME_BLOCK_SIZE, warps=1)
    return log_z, [marginals]


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    scores = problem.primary_scores
    choices = scores.new_empty(len(scores), *problem.choices_shape(), dtype=torch.int64)
    return choices, _launch_sweeps(problem, choices, maximize=True)


def _get_lattice(problem: Problem) -> Lattice:
    assert isinstance(problem.recurrence, Lattice)
    return problem.recurrence


def _count_columns(problem: Problem) -> int:
    return 2 * problem.layout[2].shape[1] - 1 if _get_lattice(problem).has_tokens else problem.primary_scores.shape[2]


def _launch_sweeps(problem: Problem, outputs: Tensor | None, maximize: bool) -> Tensor:
    """Return log Z or the best score [B], and fill `outputs` with the cells' marginals or the best choices."""
    lattice, scores, (row_counts, column_counts, *optional) = (
        _get_lattice(problem),
        problem.primary_scores,
        problem.layout,
    )
    (batch_size, max_rows, score_width), max_columns = scores.shape, _count_columns(problem)
    distances, shifts = zip(*lattice.wavefront_steps, strict=True)
    halo_size = max(shifts)
    block_size = next((size for size in _BLOCK_SIZES if max_columns + halo_size < size), _BLOCK_SIZES[-1])
    strip_count = count_blocks(max_columns + 1, block_size - halo_size)
    config = _Config(distances, shifts, lattice.skew, halo_size, block_size, maximize)

    totals = scores.new_empty(batch_size, dtype=torch.float64)
    probabilities = (
        None if outputs is None else scores.new_empty(batch_size, max_rows + 1, len(shifts), max_columns + 1)
    )
    halos = totals.new_empty(batch_size, strip_count + 1, max_rows + 1, halo_size) if strip_count > 1 else None
    tokens = optional.pop() if lattice.has_tokens else None
    bands = optional.pop() if optional else None
    tensors = scores, row_counts, column_counts, tokens, bands, totals, outputs, probabilities, halos
    _sweep_lattice(
        batch_size, *tensors, max_rows, max_columns, score_width, config, warps=block_size // _LANES_PER_WARP
    )
    return totals


@Kernel
def _sweep_lattice(
    scores: tl.tensor,
    row_counts: tl.tensor,
    column_counts: tl.tensor,
    tokens: tl.tensor,
    bands: tl.tensor,
    totals: tl.tensor,
    outputs: tl.tensor,
    probabilities: tl.tensor,
    halos: tl.tensor,
    max_rows: tl.tensor,
    max_columns: tl.tensor,
    score_width: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Run the forward sweep and, if there are `outputs`, the backward sweep. See `_launch_sweeps` for the shapes."""
    sequence, strip_width = tl.program_id(0).to(tl.int64), CONFIG.block_size - CONFIG.halo_size
    row_count, column_count = (
        tl.load(row_counts + sequence).to(tl.int32),
        tl.load(column_counts + sequence).to(tl.int32),
    )
    scores += sequence * max_rows * score_width
    totals += sequence
    if tokens is not None:
        tokens += sequence * (max_columns // 2 + 1)
        column_count = 2 * column_count + 1
    if bands is not None:
        bands += sequence
    if outputs is not None:
        probabilities += sequence * (max_rows + 1) * len(CONFIG.shifts) * (max_columns + 1)
    if halos is not None:
        halos += sequence * (max_columns // strip_width + 2) * (max_rows + 1) * CONFIG.halo_size

    for index in range(column_count // strip_width + 1):
        strip = _build_strip(index, row_count, column_count, tokens, bands, score_width, CONFIG)
        _sweep_forward(strip, index, scores, totals, probabilities, halos, row_count, max_columns, score_width, CONFIG)
        tl.debug_barrier()

    if outputs is not None:
        output_size = max_rows.to(tl.int64) * (1 if CONFIG.maximize and not CONFIG.skew else max_columns)
        outputs += sequence * output_size
        for first in range(0, output_size, 8 * CONFIG.block_size):
            offsets = first + tl.arange(0, 8 * CONFIG.block_size)
            tl.store(outputs + offsets, IGNORE_INDEX if CONFIG.maximize else 0, offsets < output_size)
        total = tl.load(totals)
        goal_marginal = tl.where(has_marginals(total), total - total + 1, 0.0).to(scores.dtype.element_ty)  # 1, or NaN
        for index in range(column_count // strip_width, -1, -1):
            tl.debug_barrier()
            strip = _build_strip(index, row_count, column_count, tokens, bands, score_width, CONFIG)
            _sweep_backward(strip, index, goal_marginal, outputs, probabilities, halos, row_count, max_columns, CONFIG)


@triton.jit
def _build_strip(
    index: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    tokens: tl.tensor,
    bands: tl.tensor,
    score_width: tl.tensor,
    CONFIG: tl.constexpr,
) -> _Strip:
    lane = tl.arange(0, CONFIG.block_size)
    first_column = index * (CONFIG.block_size - CONFIG.halo_size) - CONFIG.halo_size
    column = first_column + lane
    is_used = (lane >= CONFIG.halo_size) & (column < column_count)
    is_goal_column = (lane >= CONFIG.halo_size) & (column == column_count)
    token, can_skip = column, is_goal_column
    if tokens is not None:
        is_odd = column % 2 == 1
        target_token = tl.load(tokens + (column + 1) // 2, is_used & is_odd, -1)
        can_skip |= is_odd & (target_token != tl.load(tokens + column // 2, is_used & (column > 1), -1))
        is_used &= ~is_odd | _is_target_token(target_token, tl.load(tokens), score_width)
        token = tl.where(is_odd, target_token, tl.load(tokens)).to(tl.int32)
    first_row, last_row = tl.full(lane.shape, 0, tl.int32), tl.where(is_used, row_count - 1, -1)
    if bands is not None:
        radius = tl.load(bands) * (tl.maximum(row_count, column_count) - 1)
        center, divisor = column.to(tl.int64) * (row_count - 1), tl.maximum(column_count - 1, 1)
        first_row = tl.cdiv(tl.maximum(center - radius, 0), divisor).to(tl.int32)
        last_row = tl.minimum((center + radius) // divisor, last_row).to(tl.int32)
    return _Strip(
        column,
        token,
        can_skip,
        is_goal_column,
        tl.where(is_goal_column, row_count, first_row),
        tl.where(is_goal_column, row_count, last_row),
        CONFIG.skew * lane,
        row_count + 1 + CONFIG.skew * tl.minimum(column_count - first_column, CONFIG.block_size - 1),
        first_column + CONFIG.block_size <= column_count,
    )


@triton.jit
def _is_target_token(token: tl.tensor, blank: tl.tensor, vocabulary_size: tl.tensor) -> tl.tensor:
    return (token >= 0) & (token < vocabulary_size) & (token != blank)


@triton.jit
def _sweep_forward(
    strip: _Strip,
    index: tl.tensor,
    scores: tl.tensor,
    total: tl.tensor,
    probabilities: tl.tensor,
    halos: tl.tensor,
    row_count: tl.tensor,
    max_columns: tl.tensor,
    score_width: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Compute α over strip `index`. Store the goal's value in `total`, and the probabilities of the steps."""
    lane = tl.arange(0, CONFIG.block_size)
    previous = tl.where(strip.column == -1, 0.0, -INF).to(tl.float64)
    history = (previous, tl.full(lane.shape, -INF, tl.float64))
    inputs = _load_cells(strip, index, 0, scores, halos, row_count, score_width, CONFIG)
    for first in range(0, strip.wavefront_count, _PREFETCH_DISTANCE):
        next_first = first + _PREFETCH_DISTANCE
        next_inputs = _load_cells(strip, index, next_first, scores, halos, row_count, score_width, CONFIG)
        for offset in tl.static_range(_PREFETCH_DISTANCE):
            row, is_cell = _locate_wavefront(strip, first + offset)
            terms: tl.tuple = ()
            for step in tl.static_range(len(CONFIG.shifts)):
                term = history[CONFIG.distances[step] - 1]
                if CONFIG.shifts[step] > 0:
                    term = tl.gather(term, tl.maximum(lane - CONFIG.shifts[step], 0), 0)
                if CONFIG.shifts[step] == 2:
                    term = tl.where(strip.can_skip, term, -INF)
                terms += (term,)
            value, weights = _reduce_terms(terms, scores.dtype.element_ty, CONFIG)
            value = tl.where(is_cell, value + inputs[offset][0], inputs[offset][1])
            history = (value, history[0])

            tl.store(total + 0 * lane, value, is_cell & strip.is_goal_column)
            if probabilities is not None:
                for step in tl.static_range(len(CONFIG.shifts)):
                    offsets = _locate_probabilities(strip, first + offset, step, row_count, max_columns, CONFIG)
                    tl.store(probabilities + offsets, weights[step], is_cell)
            if halos is not None:
                offsets, is_shared = _locate_halo(index, row, row_count, True, CONFIG)
                tl.store(halos + offsets, value, is_shared)
        inputs = next_inputs


@triton.jit
def _load_cells(
    strip: _Strip,
    index: tl.tensor,
    first: tl.tensor,
    scores: tl.tensor,
    halos: tl.tensor,
    row_count: tl.tensor,
    score_width: tl.tensor,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """Return, for each wavefront from `first` on, the scores of its cells and the α of its other lanes."""
    inputs: tl.tuple = ()
    for offset in tl.static_range(_PREFETCH_DISTANCE):
        row, is_cell = _locate_wavefront(strip, first + offset)
        cells = tl.load(scores + row.to(tl.int64) * score_width + strip.token, is_cell & ~strip.is_goal_column, 0.0)
        if halos is None:
            others = tl.full(row.shape, -INF, tl.float64)
        else:
            offsets, is_shared = _locate_halo(index, row, row_count, False, CONFIG)
            others = tl.load(halos + offsets, is_shared & (index > 0), -INF)
        inputs += ((cells, others),)
    return inputs


@triton.jit
def _reduce_terms(terms: tl.tuple, DTYPE: tl.constexpr, CONFIG: tl.constexpr) -> tl.tuple:
    """Return the ⊕ of the float64 `terms`, which is NaN if one is, and its derivative by each in `DTYPE`."""
    maximum = terms[0]
    weights: tl.tuple = ()
    if CONFIG.maximize:
        best_step = tl.full(maximum.shape, 0, tl.int32)
        for step in tl.static_range(1, len(CONFIG.shifts)):
            is_better = (terms[step] > maximum) | (terms[step] != terms[step])
            maximum, best_step = tl.where(is_better, terms[step], maximum), tl.where(is_better, step, best_step)
        for step in tl.static_range(len(CONFIG.shifts)):
            weights += ((best_step == step).to(DTYPE),)
        value = maximum
    else:
        maximum = tl.maximum(maximum, tl.full(maximum.shape, _LOWEST, tl.float64))
        for step in tl.static_range(1, len(CONFIG.shifts)):
            maximum = tl.maximum(maximum, terms[step])
        ratios: tl.tuple = ()
        ratio_sum = tl.full(maximum.shape, 0, DTYPE)
        for step in tl.static_range(len(CONFIG.shifts)):
            ratios += (tl.exp((terms[step] - maximum).to(DTYPE)),)
            ratio_sum += ratios[step]
        for step in tl.static_range(len(CONFIG.shifts)):
            weights += (tl.where(ratio_sum > 0, ratios[step] / ratio_sum, 0.0),)
        value = maximum + tl.log(ratio_sum)
    return value, weights


@triton.jit
def _sweep_backward(
    strip: _Strip,
    index: tl.tensor,
    goal_marginal: tl.tensor,
    outputs: tl.tensor,
    probabilities: tl.tensor,
    halos: tl.tensor,
    row_count: tl.tensor,
    max_columns: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Compute the marginals of the cells of strip `index`, and store them, or the choices that they mark."""
    lane = tl.arange(0, CONFIG.block_size)
    zeros = tl.full(lane.shape, 0, goal_marginal.dtype)
    pending, later = zeros, zeros  # the marginals so far of this wavefront, and of the one before it
    last_wavefront = strip.wavefront_count - 1
    inputs = _load_probabilities(strip, index, last_wavefront, probabilities, halos, row_count, max_columns, CONFIG)
    for last in range(last_wavefront, -1, -_PREFETCH_DISTANCE):
        next_last = last - _PREFETCH_DISTANCE
        next_inputs = _load_probabilities(strip, index, next_last, probabilities, halos, row_count, max_columns, CONFIG)
        for offset in tl.static_range(_PREFETCH_DISTANCE):
            row, is_cell = _locate_wavefront(strip, last - offset)
            if halos is not None:
                pending += inputs[offset][len(CONFIG.shifts)].to(zeros.dtype)
            marginal = tl.where(is_cell & strip.is_goal_column, goal_marginal, pending)
            pending, later = later, zeros
            for step in tl.static_range(len(CONFIG.shifts)):
                flow = marginal * inputs[offset][step]
                if CONFIG.shifts[step] > 0:  # the rotation brings in halo lanes, whose flow is 0
                    flow = tl.gather(flow, (lane + CONFIG.shifts[step]) % CONFIG.block_size, 0)
                if CONFIG.distances[step] == 1:
                    pending += flow
                else:
                    later += flow

            is_cell &= ~strip.is_goal_column
            if not CONFIG.maximize:
                tl.store(outputs + row.to(tl.int64) * max_columns + strip.column, marginal, is_cell)
            elif CONFIG.skew:
                tl.store(outputs + row.to(tl.int64) * max_columns + strip.column, 0, is_cell & (marginal > 0))
            else:
                tl.store(outputs + row, strip.token, is_cell & (marginal > 0))
            if halos is not None:
                offsets, is_shared = _locate_halo(index, row, row_count, False, CONFIG)
                tl.store(halos + offsets, marginal, is_shared)
        inputs = next_inputs


@triton.jit
def _load_probabilities(
    strip: _Strip,
    index: tl.tensor,
    last: tl.tensor,
    probabilities: tl.tensor,
    halos: tl.tensor,
    row_count: tl.tensor,
    max_columns: tl.tensor,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """Return, for each wavefront from `last` back, its steps' probabilities and then the flow from the next strip."""
    inputs: tl.tuple = ()
    for offset in tl.static_range(_PREFETCH_DISTANCE):
        row, is_cell = _locate_wavefront(strip, last - offset)
        loaded: tl.tuple = ()
        for step in tl.static_range(len(CONFIG.shifts)):
            offsets = _locate_probabilities(strip, last - offset, step, row_count, max_columns, CONFIG)
            loaded += (tl.load(probabilities + offsets, is_cell, 0.0),)
        if halos is not None:
            offsets, is_shared = _locate_halo(index, row, row_count, True, CONFIG)
            loaded += (tl.load(halos + offsets, is_shared & strip.has_successor, 0.0),)
        inputs += (loaded,)
    return inputs


@triton.jit
def _locate_wavefront(strip: _Strip, wavefront: tl.tensor) -> tl.tuple:
    """Return each lane's row, and whether the lane has a cell there. The goal counts as a cell."""
    row = wavefront - strip.row_lag
    return row, (row >= strip.first_row) & (row <= strip.last_row)


@triton.jit
def _locate_probabilities(
    strip: _Strip,
    wavefront: tl.tensor,
    step: tl.tensor,
    row_count: tl.tensor,
    max_columns: tl.tensor,
    CONFIG: tl.constexpr,
) -> tl.tensor:
    """Return the offsets of a step's probabilities. Antidiagonals wrap around the rows, so that each is contiguous."""
    if CONFIG.skew:
        wavefront %= row_count + 1
    return (wavefront * len(CONFIG.shifts) + step) * (max_columns.to(tl.int64) + 1) + strip.column


@triton.jit
def _locate_halo(
    index: tl.tensor, row: tl.tensor, row_count: tl.tensor, IS_NEXT: tl.constexpr, CONFIG: tl.constexpr
) -> tl.tuple:
    """Return the offsets and the mask of the lanes that are the halo of strip `index`, or that the next one mirrors."""
    lane = tl.arange(0, CONFIG.block_size) - IS_NEXT * (CONFIG.block_size - CONFIG.halo_size)
    offsets = ((index + IS_NEXT) * (row_count + 1) + row) * CONFIG.halo_size + lane
    return offsets, (lane >= 0) & (lane < CONFIG.halo_size) & (row >= 0) & (row <= row_count)


@Kernel
def _sum_by_token(
    marginals: tl.tensor,
    cell_marginals: tl.tensor,
    frame_counts: tl.tensor,
    target_lengths: tl.tensor,
    tokens: tl.tensor,
    max_frames: tl.tensor,
    max_columns: tl.tensor,
    vocabulary_size: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Add `cell_marginals` [B, N, M] to `marginals` [B, N, V]. A frame has one thread, which fixes the order."""
    block_count = tl.cdiv(max_frames, BLOCK_SIZE)
    sequence = (tl.program_id(0) // block_count).to(tl.int64)
    frame = tl.program_id(0) % block_count * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    is_frame = frame < tl.load(frame_counts + sequence)
    marginals += (sequence * max_frames + frame) * vocabulary_size
    cell_marginals += (sequence * max_frames + frame) * max_columns
    tokens += sequence * (max_columns // 2 + 1)
    blank, blank_marginal = tl.load(tokens), tl.load(cell_marginals, is_frame, 0.0)
    for position in range(1, tl.load(target_lengths + sequence) + 1):
        token = tl.load(tokens + position)
        blank_marginal += tl.load(cell_marginals + 2 * position, is_frame, 0.0)
        marginal = tl.load(cell_marginals + 2 * position - 1, is_frame, 0.0)
        add_atomically(marginals + token, marginal, is_frame & _is_target_token(token, blank, vocabulary_size))
    tl.store(marginals + blank, blank_marginal, is_frame)
