"""The arguments of the grammar kernels, and the addresses of a sentence's items in them."""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.grammar.products import Operand


class Config(NamedTuple):
    """The compile-time sizes. A stride is the distance between two sentences' scores, which is 0 if they are shared."""

    nonterminal_count: int
    preterminal_count: int
    symbol_count: int
    root_stride: int
    rule_stride: int
    block_size: int


class Buffers(NamedTuple):
    """The scores and the results of the inside pass. `chart`, `maxima` and `weights` are shaped like `spans`."""

    root: tl.tensor
    rules: tl.tensor
    spans: tl.tensor
    words: tl.tensor
    lengths: tl.tensor
    chart: tl.tensor
    contracted: tl.tensor  # [B, N, NT, G + NT]
    pairs: tl.tensor  # [B, N (N + 1) / 2, NT, NT], ordered by end and then by start
    maxima: tl.tensor  # the largest term of each item
    weights: tl.tensor  # Σ exp(term - maximum); the outside pass replaces it by the item's marginal over that sum


class Marginals(NamedTuple):
    """The sums of the outside pass, which start at 0.

    Within one width a span has one parent as a left child and one as a right child. Two buffers keep these apart.
    """

    spans: tl.tensor  # as a left child, until the outside pass reaches the span and adds `right_children`
    right_children: tl.tensor
    contracted: tl.tensor
    rules: tl.tensor
    words_by_parent: tl.tensor  # [B, NT, N, PT]


class Span(NamedTuple):
    sentence: tl.tensor
    start: tl.tensor
    end: tl.tensor
    word_count: tl.tensor  # N


@triton.jit
def get_program_span(word_count: tl.tensor, width: tl.tensor) -> Span:
    program, start_count = tl.program_id(0).to(tl.int64), word_count - width + 1
    return Span(program // start_count, program % start_count, program % start_count + width, word_count)


@triton.jit
def locate_items(span: Span, start: tl.tensor, end: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """Return the offset of the first symbol over `start` to `end`, in the sentence of `span`."""
    return ((span.sentence * (span.word_count + 1) + start) * (span.word_count + 1) + end) * CONFIG.symbol_count


@triton.jit
def locate_pairs(span: Span, start: tl.tensor, end: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    index = span.sentence * (span.word_count * (span.word_count + 1) // 2) + end * (end - 1) // 2 + start
    return index * CONFIG.nonterminal_count * CONFIG.nonterminal_count


@triton.jit
def locate_contracted(span: Span, word: tl.tensor, parent: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    row = (span.sentence * span.word_count + word) * CONFIG.nonterminal_count + parent
    return row * (CONFIG.symbol_count + CONFIG.nonterminal_count)


@triton.jit
def get_split_operands(
    buffers: Buffers, span: Span, left: tl.tensor, right: tl.tensor, CONFIG: tl.constexpr
) -> tl.tuple:
    """Return the nonterminals `left` and `right` on either side of each split point from `span.start + 2` on."""
    left_offsets = locate_items(span, span.start, span.start + 2, CONFIG) + left
    right_offsets = locate_items(span, span.start + 2, span.end, CONFIG) + right
    return (
        Operand(buffers.chart, left_offsets, CONFIG.symbol_count, left < CONFIG.nonterminal_count),
        Operand(
            buffers.chart, right_offsets, (span.word_count + 1) * CONFIG.symbol_count, right < CONFIG.nonterminal_count
        ),
    )


@triton.jit
def get_word_operands(
    buffers: Buffers, span: Span, parent: tl.tensor, word: tl.tensor, column: tl.tensor, CONFIG: tl.constexpr
) -> tl.tuple:
    """Return the preterminals over each `word`, and the rules that contract with them into `column` of `contracted`."""
    is_left = column < CONFIG.symbol_count
    child_offsets = tl.where(
        is_left,
        CONFIG.nonterminal_count * CONFIG.symbol_count + column,
        (column - CONFIG.symbol_count) * CONFIG.symbol_count + CONFIG.nonterminal_count,
    )
    return (
        Operand(
            buffers.chart, locate_items(span, word, word + 1, CONFIG) + CONFIG.nonterminal_count, 1, word < span.end
        ),
        Operand(
            buffers.rules + span.sentence * CONFIG.rule_stride,
            parent * CONFIG.symbol_count * CONFIG.symbol_count + child_offsets,
            tl.where(is_left, CONFIG.symbol_count, 1),
            column < CONFIG.symbol_count + CONFIG.nonterminal_count,
        ),
    )


@triton.jit
def get_sibling_operands(
    buffers: Buffers,
    span: Span,
    parent: tl.tensor,
    sibling: tl.tensor,
    IS_WORD_LEFT: tl.constexpr,
    CONFIG: tl.constexpr,
) -> tl.tuple:
    """Return the rules contracted with the first or last word of `span`, and that word's `sibling` over the rest."""
    if IS_WORD_LEFT:
        rule_offsets = locate_contracted(span, span.start, parent, CONFIG) + sibling
        offsets = locate_items(span, span.start + 1, span.end, CONFIG) + sibling
    else:
        rule_offsets = locate_contracted(span, span.end - 1, parent, CONFIG) + CONFIG.symbol_count + sibling
        offsets = locate_items(span, span.start, span.end - 1, CONFIG) + sibling
    exists = can_cover(sibling, span.end - span.start - 1, CONFIG)
    if not IS_WORD_LEFT:  # a rule with two preterminals counts for its left word only
        exists &= sibling < CONFIG.nonterminal_count
    return (
        Operand(buffers.contracted, rule_offsets, 0, exists & (parent < CONFIG.nonterminal_count)),
        Operand(buffers.chart, offsets, 0, exists),
    )


@triton.jit
def can_cover(symbol: tl.tensor, width: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """Return whether `symbol` is a preterminal and `width` is 1, or a nonterminal and `width` is not."""
    return (symbol < CONFIG.symbol_count) & ((symbol >= CONFIG.nonterminal_count) == (width == 1))


@triton.jit
def get_sibling_bound(width: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """Return the exclusive upper bound of the symbols that are a word's sibling in a span of `width`."""
    return tl.where(width == 2, CONFIG.symbol_count, CONFIG.nonterminal_count)
