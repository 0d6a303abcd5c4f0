"""Cost augmentation for the hinge loss: adds a cost to every part that the gold structure lacks."""

import torch
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import ArcLists, Arcs, MatrixTree
from treeler_torch.dp.recurrences.labelled import get_unlabelled
from treeler_torch.triton_support.launch import Kernel, count_blocks

_BLOCK_SIZE = 1024


def add_costs(problem: Problem, y: Tensor, cost: float) -> Tensor:
    """Implement `Engine.add_costs`."""
    scores, recurrence = problem.primary_scores, get_unlabelled(problem.recurrence)
    augmented = torch.empty_like(scores, dtype=torch.float64)
    has_heads = isinstance(recurrence, (Arcs, ArcLists, MatrixTree))
    candidates = problem.layout[1] if isinstance(recurrence, ArcLists) else None
    # Every structure but a dependency tree holds one label, or -100, for each cell.
    label_count = scores.shape[3:].numel() if has_heads else scores.numel() // max(y.numel(), 1)
    sizes = scores.numel(), scores.shape[1], scores.shape[2]
    settings = max(label_count, 1), has_heads, y.dim() == 3, _BLOCK_SIZE
    _add_costs(
        count_blocks(scores.numel(), _BLOCK_SIZE), scores, augmented, y, candidates, cost, *sizes, *settings, warps=4
    )
    return augmented


@Kernel
def _add_costs(
    scores: tl.tensor,
    augmented: tl.tensor,
    y: tl.tensor,
    candidates: tl.tensor,
    cost: tl.float64,
    score_count: tl.tensor,
    row_count: tl.tensor,
    size: tl.tensor,
    LABEL_COUNT: tl.constexpr,
    HAS_HEADS: tl.constexpr,
    HAS_ARC_LABELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    exists, cell, label = index < score_count, index // LABEL_COUNT, index % LABEL_COUNT
    if HAS_HEADS:
        sentence, word = cell // size // row_count, cell % size
        head = cell // size % row_count if candidates is None else tl.load(candidates + cell, exists, 0)
        gold = y + (sentence * (size - 1) + word - 1) * (1 + HAS_ARC_LABELS)
        is_gold = tl.load(gold, exists & (word > 0), 0) == head
        if HAS_ARC_LABELS:
            is_gold &= tl.load(gold + 1, exists & (word > 0), 0) == label
    else:
        is_gold = tl.load(y + cell, exists, 0) == label
    values = tl.load(scores + index, exists, 0.0).to(tl.float64)
    tl.store(augmented + index, tl.where(is_gold, values, values + tl.full([], cost, tl.float64)), exists)
