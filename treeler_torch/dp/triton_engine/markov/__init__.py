"""Kernels for `Markov`: forward-backward and Viterbi in log space, for bigrams and trigrams of any tag count.

Steps count the unmasked positions. A state is a tag k, or for trigrams c·L + k with the previous tag c, and there are
S. A *link* is the n-gram that enters a state from its i-th source: cell i·S + state of the transitions, or of the
trigrams if there are any. All else that a state scores is its *local* score, which both sweeps include:

    forward[t, s]  = local[t, s] ⊗ ⊕{i} forward[t-1, source] ⊗ link
    backward[t, s] = local[t, s] ⊗ ⊕{k} backward[t+1, successor] ⊗ link

The sweeps run side by side, one program for each sentence and direction. The marginals then take steps in any order.
The commonest chains take the faster kernel of `scaled` for their sums instead.
"""

import torch
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.dp.triton_engine.markov import scaled
from treeler_torch.dp.triton_engine.markov.chain import ABSENT, PER_POSITION, PER_SENTENCE, SHARED, Batch, ChainConfig
from treeler_torch.dp.triton_engine.markov.marginals import compute_ngram_marginals, compute_tag_marginals
from treeler_torch.dp.triton_engine.markov.sweeps import run_forward_backward, run_viterbi
from treeler_torch.dp.triton_engine.targets import pad_tensors
from treeler_torch.triton_support.launch import count_blocks, get_block_size

_MAX_TILE_SOURCES, _MAX_TILE_TERMS, _TERMS_PER_WARP = 128, 4096, 256  # in a sweep's tile
_TILE_STEPS, _MAX_TILE_PARTS = 8, 128  # the sides of a tile of marginals


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    """Return log Z [B] in float64, and each sentence's marginals if they are requested."""
    if scaled.can_run(problem):
        return scaled.compute_log_partition(problem, with_marginals)
    if with_marginals:
        return _compute_marginals(problem, None)
    batch, config = _allocate_batch(problem, sweep_count=1)
    batch_size, size, _ = problem.primary_scores.shape
    log_z, (*tile, warps) = batch.chart.new_empty(batch_size), _get_sweep_tile(config)
    run_forward_backward(batch_size, log_z, None, None, batch, None, size, config, *tile, warps=warps)
    return log_z, []


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> Scores:
    """Return the tangents of each sentence's marginals as the scores move in `directions`."""
    if scaled.can_run(problem):
        return scaled.compute_hessian_vector_product(problem, directions)
    return _compute_marginals(problem, directions)[1]


def _compute_marginals(problem: Problem, directions: Scores | None) -> tuple[Tensor, Scores]:
    """Return log Z [B] and each sentence's marginals or, if there are `directions`, the tangents of both."""
    batch, config = _allocate_batch(problem, sweep_count=2)
    emissions, (_, transitions, start, end, trigrams) = problem.primary_scores, problem.scores
    batch_size, size, tag_count = emissions.shape
    log_z, backward, (*tile, warps) = (
        batch.chart.new_empty(batch_size),
        batch.chart[batch_size:],
        _get_sweep_tile(config),
    )
    entering, corrections = torch.empty_like(backward), emissions.new_empty(backward.shape)
    tangents: tuple[Batch | None, Tensor | None, Tensor | None] = None, None, None
    if directions is not None:
        chart = torch.empty_like(batch.chart)
        tangent_batch = Batch._make([*pad_tensors(directions, emissions), *batch[len(directions) : -1], chart])
        tangents = tangent_batch, chart[batch_size:], log_z
    run_forward_backward(
        2 * batch_size, log_z, entering, corrections, batch, tangents[0], size, config, *tile, warps=warps
    )

    state_marginals, tag_marginals = torch.empty_like(corrections), torch.zeros_like(emissions)
    boundaries = [None if scores is None else scores.new_zeros(batch_size, tag_count) for scores in (start, end)]
    program_count, tile = (
        batch_size * count_blocks(size, _TILE_STEPS),
        [_TILE_STEPS, get_block_size(tag_count, _MAX_TILE_PARTS)],
    )
    outputs = state_marginals, tag_marginals, *boundaries
    compute_tag_marginals(program_count, *outputs, entering, backward, batch, *tangents, size, config, *tile, warps=4)

    def sum_ngrams(scores: Tensor | None, order: int, scope: int) -> Tensor | None:
        if scores is None:
            return None
        shape = (batch_size, *scores.shape) if scope == SHARED.value else scores.shape
        marginals = scores.new_zeros(shape) if scope == PER_POSITION.value else scores.new_empty(shape)
        width = get_block_size(tag_count**order, _MAX_TILE_PARTS)
        program_count, inputs = (
            batch_size * count_blocks(tag_count**order, width),
            (state_marginals, entering, corrections),
        )
        compute_ngram_marginals(
            program_count, marginals, *inputs, batch, *tangents, size, config, order, _TILE_STEPS, width, warps=4
        )
        return marginals

    bigram_marginals = sum_ngrams(transitions, 2, config.transition_scope)
    return log_z, [tag_marginals, bigram_marginals, *boundaries, sum_ngrams(trigrams, 3, config.trigram_scope)]


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the best tags [B, N] and their score [B]."""
    batch, config = _allocate_batch(problem, sweep_count=1)
    batch_size, size, _ = problem.primary_scores.shape
    tags, scores = torch.empty_like(batch.mask, dtype=torch.int64), batch.chart.new_empty(batch_size)
    backpointers = torch.empty_like(batch.chart, dtype=torch.int32)
    *tile, warps = _get_sweep_tile(config)
    run_viterbi(batch_size, tags, scores, backpointers, batch, size, config, *tile, warps=warps)
    return tags, scores


def _allocate_batch(problem: Problem, sweep_count: int) -> tuple[Batch, ChainConfig]:
    """Allocate the tables of `sweep_count` sweeps for each sentence, and describe the chain for the compiler."""
    (mask,), (batch_size, size, tag_count) = problem.layout, problem.primary_scores.shape
    scopes = [
        _get_scope(*pair)
        for pair in zip(problem.scores[1:], problem.recurrence.shared(problem.scores)[1:], strict=True)
    ]
    order, context_count = (2, 1) if problem.scores[4] is None else (3, tag_count)
    config = ChainConfig(order, tag_count, context_count, context_count * tag_count, sweep_count, *scopes)
    lengths = mask.new_empty(batch_size * sweep_count, dtype=torch.int32)
    positions = lengths.new_empty(batch_size * sweep_count, size)
    chart = mask.new_empty(batch_size * sweep_count, size, config.state_count, dtype=torch.float64)
    return Batch._make([*pad_tensors(problem.scores, problem.primary_scores), mask, lengths, positions, chart]), config


def _get_scope(scores: Tensor | None, is_shared: bool) -> int:
    """Return whether a tensor other than the emissions is absent, shared, or given for each sentence or position."""
    if scores is None or is_shared:
        return (ABSENT if scores is None else SHARED).value
    return (PER_SENTENCE if scores.dim() == 2 or scores.shape[1] == 1 else PER_POSITION).value


def _get_sweep_tile(config: ChainConfig) -> tuple[int, int, int]:
    """Return the source count and the state count of a sweep's tile, and its warp count."""
    source_count = get_block_size(config.tag_count, _MAX_TILE_SOURCES)
    state_count = get_block_size(config.state_count, _MAX_TILE_TERMS // source_count)
    return source_count, state_count, count_blocks(source_count * state_count, _TERMS_PER_WARP)
