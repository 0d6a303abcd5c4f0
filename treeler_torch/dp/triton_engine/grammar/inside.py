"""The inside pass: sums if `maximize` is 0, and best scores if it is 1."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.grammar.buffers import (
    Buffers,
    Span,
    get_program_span,
    get_sibling_bound,
    get_sibling_operands,
    get_split_operands,
    get_word_operands,
    locate_contracted,
    locate_items,
    locate_pairs,
)
from treeler_torch.dp.triton_engine.grammar.products import (
    Operand,
    accumulate_products,
    finalize_products,
    reduce_rows,
)
from treeler_torch.dp.triton_engine.reductions import (
    Accumulator,
    accumulate_terms,
    compute_correction,
    compute_ratio,
    create_accumulator,
    finalize_accumulator,
    has_marginals,
    load_scores,
)
from treeler_torch.triton_support.launch import Kernel


@triton.jit
def create_tile(buffers: Buffers, CONFIG: tl.constexpr) -> tl.tuple:
    """Return the row indices and the column indices of a tile, and an empty accumulator for it."""
    rows, columns = tl.arange(0, CONFIG.block_size)[:, None], tl.arange(0, CONFIG.block_size)[None, :]
    return rows, columns, create_accumulator(rows + columns, buffers.rules.dtype.element_ty)


@triton.jit
def get_sentence_span(lengths: tl.tensor, sentence: tl.tensor, word_count: tl.tensor) -> Span:
    return Span(sentence.to(tl.int64), tl.full([], 0, tl.int64), tl.load(lengths + sentence), word_count)


@Kernel
def contract_words(
    lengths: tl.tensor, buffers: Buffers, word_count: tl.tensor, maximize: tl.tensor, CONFIG: tl.constexpr
) -> None:
    """Fill `buffers.contracted`. A program takes one parent symbol of one sentence."""
    span = get_sentence_span(lengths, tl.program_id(0) // CONFIG.nonterminal_count, word_count)
    parent = tl.program_id(0) % CONFIG.nonterminal_count
    rows, columns, empty = create_tile(buffers, CONFIG)
    for first_word in range(0, span.end, CONFIG.block_size):
        for first_column in range(0, CONFIG.symbol_count + CONFIG.nonterminal_count, CONFIG.block_size):
            word, column = first_word + rows, first_column + columns
            leaves, rules = get_word_operands(buffers, span, parent, word, column, CONFIG)
            values = finalize_products(accumulate_products(empty, leaves, rules, CONFIG.preterminal_count), maximize)
            offsets = locate_contracted(span, word, parent, CONFIG) + column
            tl.store(buffers.contracted + offsets, values, leaves.mask & rules.mask)


@Kernel
def compute_inside(
    lengths: tl.tensor,
    buffers: Buffers,
    word_count: tl.tensor,
    width: tl.tensor,
    maximize: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Compute the pairs and then the items of the spans of `width`, which is at least 2."""
    span = get_program_span(word_count, width)
    if span.end > tl.load(lengths + span.sentence):
        return
    rows, columns, empty = create_tile(buffers, CONFIG)
    pairs = buffers.pairs + locate_pairs(span, span.start, span.end, CONFIG)
    for first_left in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
        for first_right in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
            left, right = first_left + rows, first_right + columns
            lefts, rights = get_split_operands(buffers, span, left, right, CONFIG)
            values = finalize_products(accumulate_products(empty, lefts, rights, width - 3), maximize)
            tl.store(pairs + left * CONFIG.nonterminal_count + right, values, lefts.mask & rights.mask)
    tl.debug_barrier()

    rules = buffers.rules + span.sentence * CONFIG.rule_stride
    for first_parent in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
        parent, terms = first_parent + rows, empty
        is_parent = parent < CONFIG.nonterminal_count
        for first_child in range(0, get_sibling_bound(width, CONFIG), CONFIG.block_size):
            child = first_child + columns
            for side in tl.static_range(2):
                contracted, siblings = get_sibling_operands(buffers, span, parent, child, side == 0, CONFIG)
                terms = accumulate_products(terms, contracted, siblings, 1)
            if width > 3:
                is_child = child < CONFIG.nonterminal_count
                offsets = parent * CONFIG.symbol_count * CONFIG.symbol_count + child
                terms = accumulate_products(
                    terms,
                    Operand(rules, offsets, CONFIG.symbol_count, is_parent & is_child),
                    Operand(pairs, child, CONFIG.nonterminal_count, is_child),
                    CONFIG.nonterminal_count,
                )
        total = reduce_rows(terms)
        items = locate_items(span, span.start, span.end, CONFIG) + parent
        value = finalize_products(total, maximize) + load_scores(buffers.spans + items, is_parent)
        tl.store(buffers.chart + items, value, is_parent)
        tl.store(buffers.maxima + items, total.maximum, is_parent)
        tl.store(buffers.weights + items, total.sum_or_index, is_parent)


@Kernel
def apply_root(
    log_z: tl.tensor,
    root_marginals: tl.tensor,
    span_marginals: tl.tensor,
    buffers: Buffers,
    word_count: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Store log Z and, unless their buffers are None, the marginals of the symbols over the whole sentence."""
    span = get_sentence_span(buffers.lengths, tl.program_id(0), word_count)
    total = reduce_roots(buffers, span, buffers.rules.dtype.element_ty, CONFIG)
    tl.store(log_z + span.sentence, tl.where(span.end == 0, 0.0, finalize_accumulator(total)))
    if root_marginals is not None:
        for first in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
            symbol = first + tl.arange(0, CONFIG.block_size)
            is_symbol = symbol < CONFIG.nonterminal_count
            terms = _load_root_terms(buffers, span, symbol, CONFIG)
            marginals = compute_ratio(
                terms, finalize_accumulator(total), buffers.rules.dtype.element_ty
            ) * compute_correction(total)
            marginals = tl.where(has_marginals(finalize_accumulator(total)), marginals, 0.0)
            tl.store(root_marginals + span.sentence * CONFIG.nonterminal_count + symbol, marginals, is_symbol)
            tl.store(span_marginals + locate_items(span, 0, span.end, CONFIG) + symbol, marginals, is_symbol)


@triton.jit
def reduce_roots(buffers: Buffers, span: Span, DTYPE: tl.constexpr, CONFIG: tl.constexpr) -> Accumulator:
    """Return the ⊕ over the symbols of the whole sentence `span`: a max if `DTYPE` is an integer type."""
    total = create_accumulator(span.end, DTYPE)
    for first in range(0, CONFIG.nonterminal_count, CONFIG.block_size):
        symbol = first + tl.arange(0, CONFIG.block_size)
        total = accumulate_terms(total, _load_root_terms(buffers, span, symbol, CONFIG), first)
    return total


@triton.jit
def _load_root_terms(buffers: Buffers, span: Span, symbol: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    exists = (symbol < CONFIG.nonterminal_count) & (span.end > 1)
    inside = load_scores(buffers.chart + locate_items(span, 0, span.end, CONFIG) + symbol, exists)
    return inside + load_scores(buffers.root + span.sentence * CONFIG.root_stride + symbol, exists)
