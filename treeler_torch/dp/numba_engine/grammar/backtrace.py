"""The best derivation, from a chart of best scores. Each node's rule and split point are searched for again."""

from math import inf

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.numba_engine.grammar.chart import Chart, Sentence
from treeler_torch.numba_support.jit import inline
from treeler_torch.numba_support.simd import Array, argmax


@inline
def trace_derivation(sentence: Sentence, chart: Chart, rules: Array, choices: Array) -> None:
    """Write the symbols of the best tree, whose score is finite, to `choices` [N+1, N+1]."""
    length = sentence.length
    choices[0, length] = argmax(chart.items[0, length], chart.nonterminal_count)[0]
    for width in range(length, 1, -1):
        for start in range(length - width + 1):
            end = start + width
            if choices[start, end] != IGNORE_INDEX:
                left, right = _find_children(chart, rules[choices[start, end]], start, end)
                split = _find_split(chart, start, end, left, right)
                choices[start, split], choices[split, end] = left, right


@inline
def _find_children(chart: Chart, rules: Array, start: int, end: int) -> tuple[int, int]:
    """Return the left and the right symbol of the best of one parent's `rules` [G, G] over a span."""
    count, best, best_left, best_right = chart.nonterminal_count, -inf, 0, 0
    for left in range(len(rules)):
        for right in range(len(rules)):
            if left >= count or right >= count:
                children = _score_children(chart, start, start + 1 if left >= count else end - 1, end, left, right)
            else:
                children = chart.pair_matrices[end - start, start, left, right] if end - start > 3 else -inf
            if children + rules[left, right] > best:
                best, best_left, best_right = children + rules[left, right], left, right
    return best_left, best_right


@inline
def _find_split(chart: Chart, start: int, end: int, left: int, right: int) -> int:
    best, best_split = -inf, start + 1
    for split in range(start + 1, end):
        children = _score_children(chart, start, split, end, left, right)
        if children > best:
            best, best_split = children, split
    return best_split


@inline
def _score_children(chart: Chart, start: int, split: int, end: int, left: int, right: int) -> float:
    """Return the best score of `left` before `split` and `right` after it; -inf if they cannot cover those words."""
    count, padding = chart.nonterminal_count, chart.padded_count - chart.nonterminal_count
    left_score = chart.items[start, split, left if left < count else left + padding]
    return left_score + chart.items[split, end, right if right < count else right + padding]
