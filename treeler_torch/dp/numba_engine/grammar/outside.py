"""The outside pass: the derivatives of log Z by the arrays of the inside pass. A marginal is a weight times its own."""

from typing import NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.grammar.chart import (
    Chart,
    Sentence,
    allocate_tensor,
    locate_sibling,
    locate_word_rules,
    weigh_splits,
)
from treeler_torch.dp.numba_engine.grammar.matrices import add_product, add_scaled, compute_dot, fill_matrix
from treeler_torch.dp.numba_engine.scaling import flush_small_marginals
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import LANES, Array, load, scatter, store_masked


class Adjoints(NamedTuple):
    """Each is shaped like the array of that name in `Chart`, less the first axis where noted."""

    binary_rules: Array
    word_rules: Array  # for one parent
    contracted: Array
    items: Array
    pairs: Array  # for one width
    pair_matrices: Array  # the same memory
    sums: Array  # for one width


@subroutine
def allocate_adjoints(chart: Chart) -> Adjoints:
    count, padded_count, word_count = chart.nonterminal_count, chart.padded_count, len(chart.leaves)
    pair_matrices = allocate_tensor(word_count, count, padded_count)
    return Adjoints(
        allocate_tensor(1, count, count * padded_count)[0],
        allocate_tensor(1, chart.preterminal_count, chart.word_rules.shape[2])[0],
        allocate_tensor(*chart.contracted.shape),
        allocate_tensor(*chart.items.shape),
        pair_matrices.reshape(word_count, count * padded_count),
        pair_matrices,
        allocate_tensor(1, word_count, padded_count)[0],
    )


@inline
def compute_outside(sentence: Sentence, chart: Chart, adjoints: Adjoints) -> float:
    """Fill `adjoints`, but for the words' part in `contracted`. Return the sum of the derivatives by all the sums."""
    length, count, sensitivity = sentence.length, chart.nonterminal_count, 0.0
    fill_matrix(adjoints.binary_rules, 0.0)
    for parent in range(count):
        fill_matrix(adjoints.contracted[parent, :length], 0.0)
    for start in range(length):
        fill_matrix(adjoints.items[start, start + 1 : length + 1], 0.0)
    inverse_total = 1 / chart.items[0, length, :count].sum()
    for symbol in range(count):
        adjoints.items[0, length, symbol] = inverse_total

    for width in range(length, 1, -1):
        span_count = length - width + 1
        sums, pairs = adjoints.sums[:span_count], adjoints.pairs[:span_count]
        for start in range(span_count):
            for symbol in range(count):
                marginal = adjoints.items[start, start + width, symbol] * chart.items[start, start + width, symbol]
                sums[start, symbol] = marginal / chart.sums[width, start, symbol]
                sensitivity += sums[start, symbol]
        if width > 3:
            fill_matrix(pairs, 0.0)
            add_product(pairs, sums, chart.binary_rules, False)
            add_product(adjoints.binary_rules, sums.T, chart.pairs[width, :span_count], False)
        for start in range(span_count):
            _propagate_to_children(chart, adjoints, start, start + width)
    return sensitivity


@inline
def _propagate_to_children(chart: Chart, adjoints: Adjoints, start: int, end: int) -> None:
    count, padded_count = chart.nonterminal_count, chart.padded_count
    weigh_splits(chart, start, end, False)
    for side in range(min(2, end - start - 1)):
        word, column, split, sibling_start, sibling_end, first, last = locate_sibling(chart, start, end, side)
        sibling = chart.items[sibling_start, sibling_end, first:last]
        for parent in range(count):
            factor = adjoints.sums[start, parent] * chart.split_factors[split]
            rules = chart.contracted[parent, word, column : column + len(sibling)]
            add_scaled(adjoints.contracted[parent, word, column:], factor, sibling)
            add_scaled(adjoints.items[sibling_start, sibling_end, first:], factor, rules)
    if end - start > 3:
        pairs = adjoints.pair_matrices[start]
        rights = adjoints.items[start + 2 : end - 1, end, :padded_count]
        add_product(rights, chart.left_children[start + 2 :], pairs, False)
        for split in range(start + 2, end - 1):
            right, factor = chart.items[split, end, :padded_count], chart.split_factors[split]
            for left in range(count):
                adjoints.items[start, split, left] += factor * compute_dot(pairs[left], right, False)


@inline
def store_rule_marginals(sentence: Sentence, chart: Chart, adjoints: Adjoints, marginals: Array) -> None:
    """Fill `marginals` [NT, G, G], and complete the adjoints of the items of width 1."""
    length, count, padded_count = sentence.length, chart.nonterminal_count, chart.padded_count
    for parent in range(count):
        for left in range(count):
            pairs = slice(left * padded_count, (left + 1) * padded_count)
            weights = chart.binary_rules[parent, pairs]
            _store_products(marginals[parent, left, :count], weights, adjoints.binary_rules[parent, pairs])
        contracted, rules = adjoints.contracted[parent, :length], chart.word_rules[parent]
        fill_matrix(adjoints.word_rules, 0.0)
        add_product(adjoints.word_rules, chart.leaves.T, contracted, False)
        for preterminal in range(chart.preterminal_count):
            for word in range(length):
                adjoint = compute_dot(contracted[word], rules[preterminal], False)
                adjoints.items[word, word + 1, np.uint64(padded_count + preterminal)] += adjoint
            for column in range(0, rules.shape[1], LANES):
                left, right, stride, remaining = locate_word_rules(chart, preterminal, column)
                index = (preterminal, column)
                values = flush_small_marginals(load(rules, index) * load(adjoints.word_rules, index))
                if stride == 1:
                    store_masked(marginals, (parent, left, right), remaining, values)
                else:
                    scatter(marginals, (parent, left, right), stride, remaining, values)


@inline
def store_span_marginals(
    sentence: Sentence, chart: Chart, adjoints: Adjoints, spans: Array, root: Array, words: Array
) -> None:
    length, count, padded_count = sentence.length, chart.nonterminal_count, chart.padded_count
    _store_products(root, chart.items[0, length], adjoints.items[0, length])
    for start in range(length):
        leaf, adjoint = chart.leaves[start], adjoints.items[start, start + 1, padded_count:]
        _store_products(words[start], leaf, adjoint)
        _store_products(spans[start, start + 1, count:], leaf, adjoint)
        for end in range(start + 2, length + 1):
            _store_products(spans[start, end, :count], chart.items[start, end], adjoints.items[start, end])


@inline
def _store_products(marginals: Array, weights: Array, adjoints: Array) -> None:
    for k in range(0, len(marginals), LANES):
        store_masked(marginals, k, len(marginals) - k, flush_small_marginals(load(weights, k) * load(adjoints, k)))
