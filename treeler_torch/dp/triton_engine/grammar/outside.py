"""The outside pass. It divides each item's marginal among its terms, in proportion to their weights."""

import triton.language as tl

from treeler_torch.dp.triton_engine.grammar.buffers import (
    Buffers,
    Marginals,
    get_program_span,
    get_sibling_bound,
    get_sibling_operands,
    get_split_operands,
    get_word_operands,
    locate_contracted,
    locate_items,
    locate_pairs,
)
from treeler_torch.dp.triton_engine.grammar.inside import create_tile, get_sentence_span
from treeler_torch.dp.triton_engine.grammar.products import (
    Operand,
    accumulate_marginals,
    backpropagate_products,
    divide_marginals,
    load_operand,
)
from treeler_torch.dp.triton_engine.reductions import add_atomically, load_scores
from treeler_torch.triton_support.launch import Kernel


@Kernel
def compute_outside(
    lengths: tl.tensor,
    buffers: Buffers,
    marginals: Marginals,
    word_count: tl.tensor,
    width: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Complete the marginals of the spans of `width`, which is at least 2, and propagate them to their children."""
    span = get_program_span(word_count, width)
    if span.end > tl.load(lengths + span.sentence):
        return
    rows, columns, empty = create_tile(buffers, CONFIG)
    items = locate_items(span, span.start, span.end, CONFIG)
    for first_parent in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
        parent = first_parent + rows
        is_parent = parent < CONFIG.nonterminal_count
        marginal = tl.load(marginals.spans + items + parent, is_parent, 0.0)
        marginal += tl.load(marginals.right_children + items + parent, is_parent, 0.0)
        weight = divide_marginals(marginal, tl.load(buffers.weights + items + parent, is_parent, 0.0))
        maximum = tl.load(buffers.maxima + items + parent, is_parent, 0.0)
        tl.debug_barrier()
        tl.store(marginals.spans + items + parent, marginal, is_parent)
        tl.store(buffers.weights + items + parent, weight, is_parent)
        for first_child in range(0, get_sibling_bound(width, CONFIG), CONFIG.block_size):
            for side in tl.static_range(2):
                rules, siblings = get_sibling_operands(buffers, span, parent, first_child + columns, side == 0, CONFIG)
                shares = weight * tl.exp(
                    (load_operand(rules, 0) + load_operand(siblings, 0) - maximum).to(weight.dtype)
                )
                add_atomically(marginals.contracted + rules.offsets, shares, rules.mask)
                sums = marginals.right_children if side == 0 else marginals.spans
                add_atomically(sums + siblings.offsets, tl.sum(shares, 0, keep_dims=True), siblings.mask)
    if width <= 3:
        return
    tl.debug_barrier()

    pairs = buffers.pairs + locate_pairs(span, span.start, span.end, CONFIG)
    for first_left in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
        for first_right in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
            left, right = first_left + rows, first_right + columns
            lefts, rights = get_split_operands(buffers, span, left, right, CONFIG)
            is_pair = lefts.mask & rights.mask
            pair_marginals = accumulate_marginals(
                empty.sum_or_index,
                load_scores(pairs + left * CONFIG.nonterminal_count + right, is_pair),
                Operand(
                    buffers.rules + span.sentence * CONFIG.rule_stride,
                    left * CONFIG.symbol_count + right,
                    CONFIG.symbol_count * CONFIG.symbol_count,
                    is_pair,
                ),
                buffers.maxima + items,
                buffers.weights + items,
                1,
                CONFIG.nonterminal_count,
            )
            left_sums, right_sums = marginals.spans + lefts.offsets, marginals.right_children + rights.offsets
            backpropagate_products(pair_marginals, empty, lefts, rights, width - 3, left_sums, right_sums)


@Kernel
def compute_rule_marginals(
    lengths: tl.tensor, buffers: Buffers, marginals: Marginals, word_count: tl.tensor, CONFIG: tl.constexpr
) -> None:
    """Fill `marginals.rules` and `marginals.words_by_parent`. A program takes one parent symbol of one sentence."""
    program = tl.program_id(0).to(tl.int64)
    span = get_sentence_span(lengths, program // CONFIG.nonterminal_count, word_count)
    parent, rule_count = program % CONFIG.nonterminal_count, CONFIG.symbol_count * CONFIG.symbol_count
    rule_marginals = marginals.rules + span.sentence * CONFIG.nonterminal_count * rule_count
    rows, columns, empty = create_tile(buffers, CONFIG)
    for first_left in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
        for first_right in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
            left, right = first_left + rows, first_right + columns
            is_pair = (left < CONFIG.nonterminal_count) & (right < CONFIG.nonterminal_count)
            offsets = parent * rule_count + left * CONFIG.symbol_count + right
            scores = load_scores(buffers.rules + span.sentence * CONFIG.rule_stride + offsets, is_pair)
            sums = empty.sum_or_index
            for end in range(4, span.end + 1):
                pair_offsets = locate_pairs(span, 0, end, CONFIG) + left * CONFIG.nonterminal_count + right
                pairs = Operand(
                    buffers.pairs, pair_offsets, CONFIG.nonterminal_count * CONFIG.nonterminal_count, is_pair
                )
                item, stride = locate_items(span, 0, end, CONFIG) + parent, (word_count + 1) * CONFIG.symbol_count
                sums = accumulate_marginals(
                    sums, scores, pairs, buffers.maxima + item, buffers.weights + item, stride, end - 3
                )
            tl.store(rule_marginals + offsets, sums, is_pair)

    for first_word in range(0, span.end, CONFIG.block_size):
        for first_column in range(0, CONFIG.symbol_count + CONFIG.nonterminal_count, CONFIG.block_size):
            word, column = first_word + rows, first_column + columns
            leaves, rules = get_word_operands(buffers, span, parent, word, column, CONFIG)
            contracted = marginals.contracted + locate_contracted(span, word, parent, CONFIG) + column
            backpropagate_products(
                tl.load(contracted, leaves.mask & rules.mask, 0.0),
                empty,
                leaves,
                rules,
                CONFIG.preterminal_count,
                marginals.words_by_parent + (program * word_count + word) * CONFIG.preterminal_count,
                rule_marginals + rules.offsets,
            )
