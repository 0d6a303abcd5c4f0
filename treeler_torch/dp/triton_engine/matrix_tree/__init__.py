"""Kernels for `MatrixTree`. One program takes one sentence.

The sum eliminates words over scaled weights, and starts again in log space if those lose range.
"""

from typing import cast

import torch
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.dp.recurrences import MatrixTree
from treeler_torch.dp.triton_engine.matrix_tree.arborescence import decode
from treeler_torch.dp.triton_engine.matrix_tree.log_space import sum_in_log_space
from treeler_torch.dp.triton_engine.matrix_tree.scaled import sum_scaled_weights
from treeler_torch.triton_support.launch import Kernel

__all__ = ["compute_hessian_vector_product", "compute_log_partition", "decode"]

# For charts of up to so many positions: the rows of a tile of the scaled kernel, and the warps. A longer sentence runs
# in log space alone.
_TILES = {128: (32, 8), 512: (8, 16)}
_LOG_SPACE_TILE_SIZE = 32


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    """Return log Z [B] in float64, and the arcs' marginals if they are requested."""
    marginals = torch.empty_like(problem.primary_scores) if with_marginals else None
    return _launch_kernel(problem, None, marginals), [marginals]


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> Scores:
    """Return the tangents of the marginals as the scores move in `directions`."""
    products = torch.empty_like(problem.primary_scores)
    _launch_kernel(problem, directions[0], products)
    return [products]


def _launch_kernel(problem: Problem, directions: Tensor | None, outputs: Tensor | None) -> Tensor:
    """Return log Z [B], and fill `outputs` with the marginals or, if there are `directions`, with their tangents."""
    arcs, (lengths,) = problem.primary_scores, problem.layout
    batch_size, size, _ = arcs.shape
    log_z = arcs.new_empty(batch_size, dtype=torch.float64)
    scratch = arcs.new_empty(batch_size, (4 if directions is None else 8) * size * (size + 1))
    width = next((width for width in _TILES if size <= width), 0)
    rows, warps = _TILES.get(width, (0, 16))
    rows = rows if directions is None else rows // 2  # tangents double the registers of a tile
    single_root, tiles = int(cast(MatrixTree, problem.recurrence).single_root), (width, rows, _LOG_SPACE_TILE_SIZE)
    _sum_trees(batch_size, arcs, directions, lengths, scratch, log_z, outputs, size, single_root, *tiles, warps=warps)
    return log_z


@Kernel
def _sum_trees(
    arcs: tl.tensor,
    directions: tl.tensor,
    lengths: tl.tensor,
    scratch: tl.tensor,
    log_z: tl.tensor,
    outputs: tl.tensor,
    size: tl.tensor,
    single_root: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    LOG_SPACE_SIDE: tl.constexpr,
) -> None:
    sentence = tl.program_id(0).to(tl.int64)
    length = tl.load(lengths + sentence).to(tl.int32)
    arcs += sentence * size * size
    scratch += sentence * (4 if directions is None else 8) * size * (size + 1)
    if directions is not None:
        directions += sentence * size * size
    if outputs is not None:
        outputs += sentence * size * size
    total, is_in_range = tl.full([], 0, tl.float64), tl.full([], 0, tl.int1)
    if WIDTH > 0:
        total, is_in_range = sum_scaled_weights(
            arcs, directions, scratch, outputs, size, length, single_root, WIDTH, ROWS
        )
    if is_in_range == 0:
        tl.debug_barrier()
        total = sum_in_log_space(arcs, directions, scratch, outputs, size, length, single_root, LOG_SPACE_SIDE)
    tl.store(log_z + sentence, total)
