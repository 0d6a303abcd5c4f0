"""Samples non-projective trees by loop-erased random walks (Wilson 1996).

A high-scoring cycle can hold a walk for exponentially many steps. So each tree has a step budget, past which it is
sampled by conditioning. That adds no bias: the erased cycles, and so the step count, are independent of the tree.
"""

from collections.abc import Callable
from math import exp, inf
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp.numba_engine.arrays import allocate_choices, as_array
from treeler_torch.dp.numba_engine.random import create_streams, sample_uniform
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem, Scores, require_tensor
from treeler_torch.dp.recurrences.matrix_tree import MatrixTree, sample_by_conditioning
from treeler_torch.dp.semirings import sample_categorical
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import Array

_STEPS_PER_ARC = 20


def sample(
    problem: Problem,
    k: int,
    generator: torch.Generator | None,
    compute_log_partition: Callable[[Problem, bool], tuple[Tensor, Scores]],
) -> Array:
    """Return the heads [B, k, N+1] of independent samples."""
    arcs, (lengths,), single_root = (
        problem.primary_scores.detach(),
        problem.layout,
        cast(MatrixTree, problem.recurrence).single_root,
    )
    batch_size, size, _ = arcs.shape
    log_z, marginals = compute_log_partition(problem, single_root)
    # A single root's child is drawn first, and then acts as the root.
    root_children = lengths.new_zeros(batch_size, k)
    if single_root:
        root_children = sample_categorical(
            require_tensor(marginals[0])[:, :1].double().log().expand(-1, k, -1), 2, generator
        )

    heads, is_over_budget = allocate_choices(batch_size, k, size), np.zeros((batch_size, k), np.bool_)
    word_count = as_array(lengths.where(log_z.isfinite(), 0))
    arguments = (
        as_array(arcs),
        word_count,
        single_root,
        as_array(root_children),
        create_streams(batch_size, generator),
        heads,
        is_over_budget,
    )
    _run_walks(*arguments, task_count=batch_size, operation_count=16 * batch_size * size * (size + 8 * k))
    if is_over_budget.any():
        for chunk in torch.from_numpy(is_over_budget).nonzero().split(max(batch_size, 2**20 // size**2)):
            sentence, sample_index = chunk.T
            retry_problem = problem._replace(scores=[arcs]).select(sentence)
            if single_root:
                retry_problem.primary_scores[:, 0].masked_fill_(
                    torch.arange(size, device="cpu") != root_children[sentence, sample_index, None], -inf
                )
            torch.from_numpy(heads)[sentence, sample_index] = sample_by_conditioning(
                compute_log_partition, retry_problem, generator
            )
    return heads


@ParallelKernel
def _run_walks(worker: int, worker_count: int, *arguments: Any) -> None:
    arcs, lengths, single_root, root_children, states, heads, is_over_budget = arguments
    cumulative, in_tree = np.zeros(arcs.shape[1:]), np.zeros(arcs.shape[1], np.bool_)
    for b in get_worker_indices(worker, worker_count, len(arcs)):
        word_count = lengths[b]
        for word in range(1, word_count + 1):
            max_value, weight_sum = -inf, 0.0
            for head in range(single_root, word_count + 1):
                max_value = max_value if head == word else max(max_value, arcs[b, head, word])
            for head in range(word_count + 1):
                if head != word and head >= single_root and max_value > -inf:
                    weight_sum += exp(arcs[b, head, word] - max_value)
                cumulative[word, head] = weight_sum
        for sample_index in range(heads.shape[1] if word_count else 0):
            root_child = root_children[b, sample_index]
            in_tree[:] = False
            in_tree[root_child] = True
            if single_root:
                heads[b, sample_index, root_child] = 0
            is_over_budget[b, sample_index] = not _sample_tree(
                cumulative, word_count, in_tree, heads[b, sample_index], states, b
            )


@inline
def _sample_tree(cumulative: Array, word_count: int, in_tree: Array, heads: Array, states: Array, stream: int) -> bool:
    """Walk from each word to the tree; a later exit from a word erases the loop. Returns False if over budget."""
    budget = _STEPS_PER_ARC * (word_count + 4) ** 2
    for start in range(1, word_count + 1):
        word = start
        while not in_tree[word]:
            budget -= 1
            if not budget:
                return False
            target, low, high = sample_uniform(states, stream) * cumulative[word, word_count], 0, word_count
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if target < cumulative[word, middle] else (middle + 1, high)
            heads[word], word = low, low
        word = start
        while not in_tree[word]:
            in_tree[word], word = True, heads[word]
    return True
