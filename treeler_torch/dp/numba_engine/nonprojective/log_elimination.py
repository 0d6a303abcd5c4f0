"""The elimination of `elimination` in log space, for the sentences that lose range in probability space."""

from math import exp, inf, nan

import numpy as np

from treeler_torch.dp.numba_engine.nonprojective.elimination import launch_kernel, swap_words
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import Array


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return log Z [B], and the marginals if `marginal_tensor_count` is not 0."""
    return launch_kernel(_run_log_elimination, problem, marginal_tensor_count)


@ParallelKernel
def _run_log_elimination(
    worker: int, worker_count: int, arcs: Array, lengths: Array, single_root: bool, log_z: Array, marginals: Array
) -> None:
    for b in get_worker_indices(worker, worker_count, len(arcs)):
        length = lengths[b]
        table, pivots, order = np.full((length + 1, length + 1), -inf), np.zeros(length + 1), np.arange(length + 1)
        reduced_marginals = np.zeros((length + 1, length + 1))
        log_z[b] = 0.0
        for h in range(length + 1):
            for m in range(1, length + 1):
                table[h, m] = -inf if h == m else arcs[b, h, m]
                log_z[b] = log_z[b] if table[h, m] < inf else nan
        if log_z[b] == 0:
            log_z[b] = _eliminate_words(table, length, single_root, pivots, order)
        if not len(marginals) or log_z[b] == -inf:
            continue
        _compute_reduced_marginals(table, length, single_root, pivots, reduced_marginals)
        for h in range(length + 1):
            for m in range(1, length + 1):
                ratio = _compute_ratio(arcs[b, order[h], order[m]], table[h, m]) if h != m else 0
                marginals[b, order[h], order[m]] = (
                    nan if np.isnan(log_z[b]) else max(reduced_marginals[h, m], 0) * ratio
                )


@inline
def _eliminate_words(table: Array, length: int, single_root: bool, pivots: Array, order: Array) -> float:
    """Eliminate the word with the largest pivot at each step, and return log Z. `order` is each index's word."""
    log_z = 0.0
    for k in range(length, 0, -1):
        chosen, pivots[k] = k, -inf
        for m in range(1, k + 1):
            pivot = -inf
            for h in range(single_root and k > 1, k + 1):
                pivot = np.logaddexp(pivot, table[h, m])
            if pivot > pivots[k]:
                chosen, pivots[k] = m, pivot
        if pivots[k] == -inf:
            return -inf
        swap_words(table, length, chosen, k)
        order[chosen], order[k] = order[k], order[chosen]
        log_z += pivots[k]
        for h in range(k):
            for m in range(1, k):
                if h != m:
                    table[h, m] = np.logaddexp(table[h, m], table[h, k] + table[k, m] - pivots[k])
    return log_z


@inline
def _compute_reduced_marginals(table: Array, length: int, single_root: bool, pivots: Array, marginals: Array) -> None:
    """Fill `marginals` with each arc's marginal in the smallest graph that still has both of its ends."""
    for k in range(1, length + 1):
        rerouted_mass = 0.0
        for h in range(k):
            for m in range(1, k):
                if h != m:
                    mass = marginals[h, m] * _compute_ratio(table[h, k] + table[k, m] - pivots[k], table[h, m])
                    marginals[k, m] += mass
                    marginals[h, k] += mass
                    rerouted_mass += mass
        for h in range(single_root and k > 1, k):
            marginals[h, k] += _compute_ratio(table[h, k], pivots[k]) * (1 - rerouted_mass)


@inline
def _compute_ratio(log_numerator: float, log_denominator: float) -> float:
    return 0.0 if log_numerator == -inf else exp(log_numerator - log_denominator)
