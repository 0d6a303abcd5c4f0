"""Kernels for `Grammar`, as matrix products in scaled probability space.

For each width, one product per span sums over the split points, and one product applies the rules to all the spans.
The rules that have a preterminal child are first contracted with each word, which leaves NT³ terms for each span.

The best tree takes the same products, with max and + on the scores.
"""

from math import inf, isfinite, nan

import numpy as np

from treeler_torch.dp.numba_engine.arrays import allocate_choices, as_array
from treeler_torch.dp.numba_engine.grammar.backtrace import trace_derivation
from treeler_torch.dp.numba_engine.grammar.chart import Sentence, allocate_chart, load_rules
from treeler_torch.dp.numba_engine.grammar.inside import compute_inside
from treeler_torch.dp.numba_engine.grammar.outside import (
    allocate_adjoints,
    compute_outside,
    store_rule_marginals,
    store_span_marginals,
)
from treeler_torch.dp.numba_engine.scaling import FLOOR, MAX_UNDERFLOW_SENSITIVITY
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem, filter_none
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import Array

_MIN_SAFE_SUM = FLOOR * 1e100  # if no item's sum is smaller, log Z is exact without the outside pass's error bound


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return NaN as the log Z of a sentence that needs log space."""
    spans, root, rules, words = _get_score_arrays(problem)
    batch_size = len(spans) if marginal_tensor_count else 0
    marginals = [np.zeros((batch_size, *scores.shape[1:]), scores.dtype) for scores in (spans, root, rules, words)]
    return _run_kernel(_sum_trees, problem, spans, root, rules, words, *marginals), marginals


def decode(problem: Problem) -> tuple[Array, Array]:
    choices = allocate_choices(*problem.primary_scores.shape[:3])
    return choices, _run_kernel(_find_best_trees, problem, *_get_score_arrays(problem), choices)


def _get_score_arrays(problem: Problem) -> list[Array]:
    """Return the scores, with a batch axis of size 1 on the shared ones."""
    pairs = zip(filter_none(problem.scores), problem.recurrence.shared(problem.scores), strict=True)
    return [as_array(scores)[None] if is_shared else as_array(scores) for scores, is_shared in pairs]


def _run_kernel(kernel: ParallelKernel, problem: Problem, *arrays: Array) -> Array:
    lengths = as_array(problem.layout[0])
    totals, operation_count = np.empty(len(lengths)), int(lengths.sum()) * int(np.prod(arrays[2].shape[1:]))
    kernel(lengths, totals, *arrays, task_count=len(lengths), operation_count=operation_count)
    return totals


@inline
def _get_empty_total(length: int) -> float:
    """Return log Z for fewer than two words: the empty tree has score 0, and no rule derives one word."""
    return -inf if length else 0.0


@ParallelKernel
def _sum_trees(
    worker: int,
    workers: int,
    lengths: Array,
    log_z: Array,
    spans: Array,
    root: Array,
    rules: Array,
    words: Array,
    span_marginals: Array,
    root_marginals: Array,
    rule_marginals: Array,
    word_marginals: Array,
) -> None:
    chart, loaded_index, shift = allocate_chart(words.shape[1], root.shape[1], words.shape[2], False), -1, 0.0
    adjoints = allocate_adjoints(chart)
    for b in get_worker_indices(worker, workers, len(lengths)):
        if lengths[b] < 2:
            log_z[b] = _get_empty_total(lengths[b])
            continue
        if loaded_index != b % len(rules):
            loaded_index = b % len(rules)
            shift = load_rules(chart, rules[loaded_index], False)
        sentence = Sentence(spans[b], root[b % len(root)], words[b], lengths[b], shift)
        log_z[b], min_sum = compute_inside(sentence, chart, False)
        if not len(span_marginals) and min_sum > _MIN_SAFE_SUM:
            continue
        if not compute_outside(sentence, chart, adjoints) < MAX_UNDERFLOW_SENSITIVITY:
            log_z[b] = nan
        elif len(span_marginals):
            store_rule_marginals(sentence, chart, adjoints, rule_marginals[b])
            store_span_marginals(sentence, chart, adjoints, span_marginals[b], root_marginals[b], word_marginals[b])


@ParallelKernel
def _find_best_trees(
    worker: int,
    workers: int,
    lengths: Array,
    totals: Array,
    spans: Array,
    root: Array,
    rules: Array,
    words: Array,
    choices: Array,
) -> None:
    chart, loaded_index, shift = allocate_chart(words.shape[1], root.shape[1], words.shape[2], True), -1, 0.0
    for b in get_worker_indices(worker, workers, len(lengths)):
        if lengths[b] < 2:
            totals[b] = _get_empty_total(lengths[b])
            continue
        if loaded_index != b % len(rules):
            loaded_index = b % len(rules)
            shift = load_rules(chart, rules[loaded_index], True)
        sentence = Sentence(spans[b], root[b % len(root)], words[b], lengths[b], shift)
        totals[b], _ = compute_inside(sentence, chart, True)
        if isfinite(totals[b]):
            trace_derivation(sentence, chart, rules[loaded_index], choices[b])
