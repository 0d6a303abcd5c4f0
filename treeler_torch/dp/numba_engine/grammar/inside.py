"""The inside pass.

Every factor of an item's sum is at most 1, so underflow takes less than `FLOOR` from it. `FLOOR` is added to each sum,
which makes it an upper bound. The outside pass bounds the effect of that on Z; see `scaling`.
"""

from math import inf, nan

import numpy as np

from treeler_torch.dp.numba_engine.grammar.chart import LOWEST, Chart, Sentence, locate_sibling, weigh_splits
from treeler_torch.dp.numba_engine.grammar.matrices import add_product, compute_dot, fill_matrix, get_zero
from treeler_torch.dp.numba_engine.scaling import FLOOR
from treeler_torch.numba_support.jit import inline
from treeler_torch.numba_support.simd import LANES, Array, argmax, exp, load_masked, store


@inline
def compute_inside(sentence: Sentence, chart: Chart, maximize: bool) -> tuple[float, float]:
    """Return log Z or the best score, and the smallest sum of an item. The sentence has at least two words."""
    length, count, padded_count = sentence.length, chart.nonterminal_count, chart.padded_count
    has_nan, min_sum = np.isnan(sentence.rule_shift), inf
    for word in range(length):
        leaf = chart.items[word, word + 1, padded_count:]
        for symbol in range(chart.preterminal_count):
            leaf[symbol] = np.float64(sentence.words[word, symbol]) + sentence.spans[word, word + 1, count + symbol]
        chart.scales[word, word + 1] = _normalize_items(leaf, chart.preterminal_count, maximize)
        has_nan |= np.isnan(chart.scales[word, word + 1])
        for symbol in range(len(leaf)):
            chart.leaves[word, symbol] = leaf[symbol]
    for parent in range(count):
        fill_matrix(chart.contracted[parent, :length], get_zero(maximize))
        add_product(chart.contracted[parent, :length], chart.leaves, chart.word_rules[parent], maximize)

    for width in range(2, length + 1):
        _sum_children(chart, length, width, maximize)
        for start in range(length - width + 1):
            end, sums = start + width, chart.sums[width, start]
            items, scale = chart.items[start, end, :padded_count], chart.scales[start, end] + sentence.rule_shift
            for symbol in range(count):
                if not maximize:
                    sums[symbol] += FLOOR
                    min_sum = min(min_sum, sums[symbol])
                value = (sums[symbol] if maximize else np.log(sums[symbol])) + sentence.spans[start, end, symbol]
                items[symbol] = value + sentence.root[symbol] if width == length else value
            chart.scales[start, end] = scale + _normalize_items(items, count, maximize)
            has_nan |= np.isnan(chart.scales[start, end])
    whole = chart.items[0, length, :count]
    total = argmax(whole, count)[1] if maximize else chart.scales[0, length] + np.log(whole.sum())
    return nan if has_nan else total, min_sum


@inline
def _sum_children(chart: Chart, length: int, width: int, maximize: bool) -> None:
    """Fill `pairs` and `sums` for the spans of `width`, and put the scales of the sums in `scales`."""
    span_count, count, padded_count = length - width + 1, chart.nonterminal_count, chart.padded_count
    sums, pairs = chart.sums[width, :span_count], chart.pairs[width, :span_count]
    fill_matrix(sums, get_zero(maximize))
    for start in range(span_count):
        end = start + width
        chart.scales[start, end] = weigh_splits(chart, start, end, maximize)
        for side in range(min(2, width - 1)):
            word, column, split, sibling_start, sibling_end, first, last = locate_sibling(chart, start, end, side)
            sibling = chart.items[sibling_start, sibling_end, first:last]
            for parent in range(count):
                term = compute_dot(chart.contracted[parent, word, column:], sibling, maximize)
                total = sums[start, parent]
                sums[start, parent] = max(total, term) if maximize else total + term * chart.split_factors[split]
        if width > 3:
            matrix = chart.pair_matrices[width, start]
            fill_matrix(matrix, get_zero(maximize))
            lefts, rights = chart.left_children[start + 2 :].T, chart.items[start + 2 : end - 1, end, :padded_count]
            add_product(matrix, lefts, rights, maximize)
    if width > 3:
        add_product(sums, pairs, chart.transposed_rules, maximize)


@inline
def _normalize_items(items: Array, count: int, maximize: bool) -> float:
    """Turn the first `count` log values into weights of at most 1. Return their scale, or NaN if a value is NaN."""
    scale = LOWEST
    for symbol in range(count):
        scale = np.maximum(scale, items[symbol])
    if maximize:
        return nan if np.isnan(scale) else 0.0
    for symbol in range(0, count, LANES):
        store(items, symbol, exp(load_masked(items, symbol, count - symbol, -inf) - scale))
    return scale
