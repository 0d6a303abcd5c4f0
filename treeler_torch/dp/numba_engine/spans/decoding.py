"""The kernel for the best structure: the inside pass over best scores, and a backtrace."""

from math import inf, isfinite

import numpy as np

from treeler_torch.dp.numba_engine.rules import (
    FENCEPOSTS,
    GOAL,
    get_first_start,
    get_rule,
    get_score_index,
    get_sibling_index,
    get_split_range,
)
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.numba_engine.spans.chart import (
    Sentence,
    allocate_chart,
    copy_scores,
    fill_chart,
    get_operand_indices,
    run_inside,
    sum_leaf_scores,
)
from treeler_torch.dp.recurrences.tables import UNSCORED
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.simd import Array


@ParallelKernel
def run_decoding(
    worker: int,
    worker_count: int,
    table: Array,
    lengths: Array,
    scores: Array,
    siblings: Array | None,
    choices: Array,
    best_scores: Array,
) -> None:
    """Write each sentence's flattened `choices` [B, slots], and its score to `best_scores` [B], which starts at 0."""
    chart, stack = allocate_chart(table, scores.shape[1]), np.empty((2 * scores.shape[1] + 2, 3), np.int64)
    no_shifts = np.empty((2, 0))
    for b in get_worker_indices(worker, worker_count, len(lengths)):
        if lengths[b]:
            sentence = Sentence(table, b, lengths[b] + 1 - table[-1, FENCEPOSTS], no_shifts)
            fill_chart(chart, sentence.position_count, -inf)
            copy_scores(sentence, scores[b], chart, True)
            best_scores[b] = run_inside(sentence, chart, chart, siblings, None, None, True) + sum_leaf_scores(
                sentence, scores[b]
            )
            if isfinite(best_scores[b]):
                _backtrace_parts(sentence, chart, siblings, stack, choices[b])


@inline
def _backtrace_parts(sentence: Sentence, chart: Array, siblings: Array | None, stack: Array, choices: Array) -> None:
    """Recompute the best term of each item in the best structure, and write its parts to `choices`."""
    table, b, position_count, _ = sentence
    fenceposts, depth = table[-1, FENCEPOSTS], 1
    stack[0, 0], stack[0, 1], stack[0, 2] = table[-1, GOAL], position_count - 1, 0
    while depth:
        depth -= 1
        item, width, i = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        if fenceposts:
            choices[i * chart.shape[1] + i + width + 1] = 0
        if not width:
            continue
        best_score, best_rule_index, best_split = -inf, 0, 0
        for rule_index in range(len(table) - 1):
            rule = get_rule(table, rule_index)
            if rule.out != item or i < get_first_start(rule, width, position_count):
                continue
            span_score = 0.0 if rule.score == UNSCORED else chart[-rule.score, width, i]
            for split in get_split_range(rule, width):
                left_index, right_index = get_operand_indices(rule, width, i, split)
                term = chart[left_index] + chart[right_index]
                if siblings is not None and rule.uses_sibling:
                    term += siblings[(b, *get_sibling_index(rule, width, i, split))]
                if term + span_score > best_score:
                    best_score, best_rule_index, best_split = term + span_score, rule_index, split
        rule = get_rule(table, best_rule_index)
        if rule.score != UNSCORED and not fenceposts:
            head, modifier = get_score_index(rule.score, width, i, 0)
            choices[modifier] = head
        for index in get_operand_indices(rule, width, i, best_split):
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = index
            depth += 1
