"""A worker's arrays, and the rules in the layouts that the products read.

P and Q are NT and PT, padded to whole vectors. A row of items has the nonterminals from 0 and the preterminals from P.
A row of word rules has P + Q columns for the right sibling of a word, and then P columns for its left sibling.
"""

import sys
from math import inf, nan
from typing import NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.grammar.matrices import get_zero
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    aligned_zeros,
    exp,
    gather,
    load,
    load_masked,
    maximum,
    pad_to_lanes,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

LOWEST = -sys.float_info.max


class Sentence(NamedTuple):
    spans: Array
    root: Array
    words: Array
    length: int
    rule_shift: float


class Chart(NamedTuple):
    """For sums, an item's value is its weight in `items` times exp(`scales`), and no weight exceeds 1."""

    nonterminal_count: int
    preterminal_count: int
    padded_count: int  # P
    binary_rules: Array  # [a, b · P + c], for two nonterminal children
    transposed_rules: Array  # [b · P + c, a]
    word_rules: Array  # [a, t, 2P + Q]
    contracted: Array  # [a, word, 2P + Q]: `word_rules`, summed over the preterminals of each word
    leaves: Array  # [word, Q]: the items of width 1
    items: Array  # [start, end, P + Q]
    scales: Array  # [start, end]
    pairs: Array  # [width, start, b · P + c]
    pair_matrices: Array  # [width, start, b, c]: the same memory
    sums: Array  # [width, start, P]: the items before their span scores
    split_factors: Array  # [split]: for one span, each split point's scale relative to the largest
    left_children: Array  # [split, P]: for one span, times `split_factors`


@subroutine
def allocate_chart(word_count: int, nonterminal_count: int, preterminal_count: int, maximize: bool) -> Chart:
    padded_count, position_count = pad_to_lanes(nonterminal_count), word_count + 1
    pair_count, symbol_count = nonterminal_count * padded_count, padded_count + pad_to_lanes(preterminal_count)
    items = allocate_tensor(position_count, position_count, symbol_count)
    items[:] = get_zero(maximize)
    pairs = np.empty((position_count, word_count, pair_count))
    return Chart(
        nonterminal_count,
        preterminal_count,
        padded_count,
        allocate_tensor(1, nonterminal_count, pair_count)[0],
        allocate_tensor(1, pair_count, padded_count)[0],
        allocate_tensor(nonterminal_count, preterminal_count, symbol_count + padded_count),
        allocate_tensor(nonterminal_count, word_count, symbol_count + padded_count),
        allocate_tensor(1, word_count, symbol_count - padded_count)[0],
        items,
        np.zeros((position_count, position_count)),
        pairs,
        pairs.reshape(position_count, word_count, nonterminal_count, padded_count),
        allocate_tensor(position_count, word_count, padded_count),
        np.zeros(position_count),
        allocate_tensor(1, position_count, padded_count)[0],
    )


@subroutine
def allocate_tensor(first_size: int, second_size: int, third_size: int) -> Array:
    return aligned_zeros(first_size * second_size * third_size).reshape(first_size, second_size, third_size)


@inline
def locate_word_rules(chart: Chart, preterminal: int, column: int) -> tuple[int, int, int, int]:
    """Return the left and right child of the rule in `column` of a row of word rules, its stride, and a count.

    The following columns are `stride` apart in the scores. The count says how many of them are not padding.
    """
    count, padded_count, symbol_count = chart.nonterminal_count, chart.padded_count, chart.items.shape[2]
    if column < padded_count:
        return count + preterminal, column, 1, count - column
    if column < symbol_count:
        sibling = column - padded_count
        return count + preterminal, count + sibling, 1, chart.preterminal_count - sibling
    sibling = column - symbol_count
    return sibling, count + preterminal, count + chart.preterminal_count, count - sibling


@inline
def load_rules(chart: Chart, rules: Array, maximize: bool) -> float:
    """Copy `rules` [NT, G, G] into `chart`. Return the shift that was subtracted from them, or NaN if one is NaN."""
    count, padded_count, shift = chart.nonterminal_count, chart.padded_count, _find_maximum(rules)
    shift = 0.0 if maximize and not np.isnan(shift) else shift
    for parent in range(count):
        for left in range(count):
            for right in range(0, padded_count, LANES):
                weights = _convert_scores(
                    load_masked(rules, (parent, left, right), count - right, -inf), shift, maximize
                )
                store(chart.binary_rules, (parent, left * padded_count + right), weights)
        for preterminal in range(chart.preterminal_count):
            for column in range(0, chart.word_rules.shape[2], LANES):
                left, right, stride, remaining = locate_word_rules(chart, preterminal, column)
                if stride == 1:
                    scores = load_masked(rules, (parent, left, right), remaining, -inf)
                else:
                    scores = gather(rules, (parent, left, right), stride, remaining, -inf)
                store(chart.word_rules, (parent, preterminal, column), _convert_scores(scores, shift, maximize))
    for pair in range(len(chart.transposed_rules)):
        for parent in range(0, padded_count, LANES):
            weights = gather(
                chart.binary_rules, (parent, pair), count * padded_count, count - parent, get_zero(maximize)
            )
            store(chart.transposed_rules, (pair, parent), weights)
    return shift


@inline
def _convert_scores(scores: Vector, shift: float, maximize: bool) -> Vector:
    return scores if maximize else exp(scores - shift)


@inline
def _find_maximum(rules: Array) -> float:
    """Return the largest score, but no less than `LOWEST`; NaN if a score is NaN."""
    maxima, checksum = splat(LOWEST), splat(0.0)
    for index in range(0, rules.size, LANES):
        scores = load_masked(rules, (0, 0, index), rules.size - index, -inf)
        maxima, checksum = maximum(scores, maxima), checksum + scores
    return nan if np.isnan(reduce_sum(checksum)) else reduce_max(maxima)


@inline
def weigh_splits(chart: Chart, start: int, end: int, maximize: bool) -> float:
    """Fill `split_factors` and `left_children` for a span, and return the scale of its sums."""
    scale = LOWEST
    for split in range(start + 1, end):
        scale = max(scale, chart.scales[start, split] + chart.scales[split, end])
    for split in range(start + 1, end):
        factor = 1.0 if maximize else np.exp(chart.scales[start, split] + chart.scales[split, end] - scale)
        chart.split_factors[split] = factor
        for symbol in range(0, chart.padded_count, LANES):
            store(chart.left_children, (split, symbol), load(chart.items, (start, split, symbol)) * factor)
    return scale


@inline
def locate_sibling(chart: Chart, start: int, end: int, side: int) -> tuple[int, int, int, int, int, int, int]:
    """Locate the operands for the word at the left (`side` 0) or right (1) of a span, and the item beside that word.

    Returns the word, the first column of its `contracted` rules, the split point, and the sibling's start, end, first
    column and end column.
    """
    padded_count, symbol_count = chart.padded_count, chart.items.shape[2]
    if side:
        return end - 1, symbol_count, end - 1, start, end - 1, 0, padded_count
    if end - start == 2:
        return start, padded_count, start + 1, start + 1, end, padded_count, symbol_count
    return start, 0, start + 1, start + 1, end, 0, padded_count
