"""The best derivation, from a chart of best scores. Each node's rule and split point are searched for again."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.grammar.buffers import Buffers, Span, can_cover, locate_items, locate_pairs
from treeler_torch.dp.triton_engine.grammar.inside import get_sentence_span, reduce_roots
from treeler_torch.dp.triton_engine.reductions import (
    INF,
    MAX_SCORE_MAGNITUDE,
    accumulate_terms,
    create_accumulator,
    finalize_accumulator,
    load_scores,
)
from treeler_torch.triton_support.launch import Kernel

_SEARCH_BLOCK_SIZE = tl.constexpr(2048)


@Kernel
def trace_derivation(
    choices: tl.tensor,
    scores: tl.tensor,
    queues: tl.tensor,
    buffers: Buffers,
    word_count: tl.tensor,
    CONFIG: tl.constexpr,
) -> None:
    """Store the best score, and the symbols of its tree in `choices`. `queues` [B, N] lists the spans to expand."""
    whole = get_sentence_span(buffers.lengths, tl.program_id(0), word_count)
    best_root = reduce_roots(buffers, whole, tl.int32, CONFIG)
    tl.store(scores + whole.sentence, tl.where(whole.end == 0, 0.0, finalize_accumulator(best_root)))
    if finalize_accumulator(best_root) > -MAX_SCORE_MAGNITUDE:
        position_count = word_count + 1
        choices += whole.sentence * position_count * position_count
        queues += whole.sentence * word_count
        tl.store(choices + whole.end, best_root.sum_or_index)
        tl.store(queues, whole.end)
        queue_length = tl.full([], 1, tl.int32)
        for index in range(whole.end - 1):
            tl.debug_barrier()
            cell = tl.load(queues + index)
            span = Span(whole.sentence, cell // position_count, cell % position_count, word_count)
            left, right = _find_children(buffers, span, tl.load(choices + cell), CONFIG)
            split = _find_split(buffers, span, left, right, CONFIG)
            for side in tl.static_range(2):
                child = split * position_count + span.end if side else span.start * position_count + split
                symbol = right if side else left
                tl.store(choices + child, symbol)
                tl.store(queues + queue_length, child, symbol < CONFIG.nonterminal_count)
                queue_length += (symbol < CONFIG.nonterminal_count).to(tl.int32)


@triton.jit
def _find_children(buffers: Buffers, span: Span, parent: tl.tensor, CONFIG: tl.constexpr) -> tl.tuple:
    """Return the left and the right symbol of the best rule of `parent` over `span`."""
    rule_count = CONFIG.symbol_count * CONFIG.symbol_count
    rules = buffers.rules + span.sentence * CONFIG.rule_stride + parent * rule_count
    pairs = buffers.pairs + locate_pairs(span, span.start, span.end, CONFIG)
    best = create_accumulator(parent, tl.int32)
    for first in range(0, rule_count, _SEARCH_BLOCK_SIZE):
        rule = first + tl.arange(0, _SEARCH_BLOCK_SIZE)
        left, right = rule // CONFIG.symbol_count, rule % CONFIG.symbol_count
        is_pair = (left < CONFIG.nonterminal_count) & (right < CONFIG.nonterminal_count)
        split = tl.where(left < CONFIG.nonterminal_count, span.end - 1, span.start + 1)
        children = tl.where(
            is_pair,
            load_scores(pairs + left * CONFIG.nonterminal_count + right, is_pair),
            _score_children(buffers, span, split, left, right, CONFIG),
        )
        best = accumulate_terms(best, children + load_scores(rules + rule, children > -INF), first)
    return best.sum_or_index // CONFIG.symbol_count, best.sum_or_index % CONFIG.symbol_count


@triton.jit
def _find_split(buffers: Buffers, span: Span, left: tl.tensor, right: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    best = create_accumulator(left, tl.int32)
    for first in range(span.start.to(tl.int32) + 1, span.end.to(tl.int32), CONFIG.block_size):
        split = first + tl.arange(0, CONFIG.block_size)
        best = accumulate_terms(best, _score_children(buffers, span, split, left, right, CONFIG), first)
    return best.sum_or_index


@triton.jit
def _score_children(
    buffers: Buffers, span: Span, split: tl.tensor, left: tl.tensor, right: tl.tensor, CONFIG: tl.constexpr
) -> tl.tensor:
    """Return the best score of `left` before `split` and `right` after it; -inf if they cannot cover those words."""
    exist = (
        (split < span.end) & can_cover(left, split - span.start, CONFIG) & can_cover(right, span.end - split, CONFIG)
    )
    left_scores = load_scores(buffers.chart + locate_items(span, span.start, split, CONFIG) + left, exist)
    return left_scores + load_scores(buffers.chart + locate_items(span, split, span.end, CONFIG) + right, exist)
