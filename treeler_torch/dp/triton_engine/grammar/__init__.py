"""Kernels for `Grammar`, in log space. Each width is one launch, with a program for each span.

The rules that have a preterminal child are first contracted with each word. That leaves NT³ terms for each span:

    contracted[i, a, c]     = ⊕{t} inside[i, i+1, NT + t] ⊗ rule[a, NT + t, c]    word i is the left child
    contracted[i, a, G + b] = ⊕{t} inside[i, i+1, NT + t] ⊗ rule[a, b, NT + t]    word i is the right child
"""

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.problem import Problem, Scores, filter_none
from treeler_torch.dp.triton_engine.grammar.backtrace import trace_derivation
from treeler_torch.dp.triton_engine.grammar.buffers import Buffers, Config, Marginals
from treeler_torch.dp.triton_engine.grammar.inside import apply_root, compute_inside, contract_words
from treeler_torch.dp.triton_engine.grammar.outside import compute_outside, compute_rule_marginals
from treeler_torch.triton_support.launch import get_block_size

_MAX_BLOCK_SIZE = 32
_WARP_COUNT = 8


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    buffers, config = _run_inside(problem, maximize=False)
    spans, root, rules, words = filter_none(problem.per_sentence())
    batch_size, word_count, _ = words.shape
    log_z = buffers.chart.new_empty(batch_size)
    if not with_marginals:
        apply_root(batch_size, log_z, None, None, buffers, word_count, config, warps=1)
        return log_z, []
    marginals = Marginals(
        spans=torch.zeros_like(spans),
        right_children=torch.zeros_like(spans),
        contracted=spans.new_zeros(buffers.contracted.shape),
        rules=spans.new_zeros(rules.shape),
        words_by_parent=spans.new_zeros(batch_size, config.nonterminal_count, *words.shape[1:]),
    )
    root_marginals = spans.new_empty(root.shape)
    apply_root(batch_size, log_z, root_marginals, marginals.spans, buffers, word_count, config, warps=1)
    for width in range(word_count, 1, -1):
        program_count = batch_size * (word_count - width + 1)
        compute_outside(
            program_count, buffers.lengths, buffers, marginals, word_count, width, config, warps=_WARP_COUNT
        )
    program_count = batch_size * config.nonterminal_count
    compute_rule_marginals(program_count, buffers.lengths, buffers, marginals, word_count, config, warps=_WARP_COUNT)
    word_marginals = marginals.words_by_parent.sum(1) + _get_preterminal_view(marginals.right_children, config)
    _get_preterminal_view(marginals.spans, config).copy_(word_marginals)
    return log_z, [marginals.spans, root_marginals, marginals.rules, word_marginals]


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    buffers, config = _run_inside(problem, maximize=True)
    batch_size, word_count, _ = buffers.words.shape
    choices = buffers.lengths.new_full(buffers.spans.shape[:3], IGNORE_INDEX)
    scores, queues = buffers.chart.new_empty(batch_size), choices.new_empty(batch_size, word_count)
    trace_derivation(batch_size, choices, scores, queues, buffers, word_count, config, warps=_WARP_COUNT)
    return choices, scores


def _run_inside(problem: Problem, maximize: bool) -> tuple[Buffers, Config]:
    (spans, root, rules, words), (lengths,) = filter_none(problem.scores), problem.layout
    (batch_size, word_count, preterminal_count), count = words.shape, root.shape[-1]
    symbol_count = count + preterminal_count
    _, is_root_shared, are_rules_shared, _ = problem.recurrence.shared(problem.scores)
    config = Config(
        count,
        preterminal_count,
        symbol_count,
        root_stride=0 if is_root_shared else count,
        rule_stride=0 if are_rules_shared else count * symbol_count**2,
        block_size=get_block_size(symbol_count, _MAX_BLOCK_SIZE),
    )
    chart = spans.new_empty(spans.shape, dtype=torch.float64)
    contracted = chart.new_empty(batch_size, word_count, count, symbol_count + count)
    pairs = chart.new_empty(batch_size, word_count * (word_count + 1) // 2, count, count)
    buffers = Buffers(
        root, rules, spans, words, lengths, chart, contracted, pairs, *map(torch.empty_like, (chart, spans))
    )

    _get_preterminal_view(chart, config).copy_(_get_preterminal_view(spans, config)).add_(words)
    contract_words(batch_size * count, lengths, buffers, word_count, int(maximize), config, warps=_WARP_COUNT)
    for width in range(2, word_count + 1):
        program_count = batch_size * (word_count - width + 1)
        compute_inside(program_count, lengths, buffers, word_count, width, int(maximize), config, warps=_WARP_COUNT)
    return buffers, config


def _get_preterminal_view(chart: Tensor, config: Config) -> Tensor:
    """Return the cells [B, N, PT] of `chart` [B, N+1, N+1, G] that hold a preterminal over one word."""
    return chart.diagonal(1, 1, 2)[:, config.nonterminal_count :].mT
