"""Chain inference for `torch.export` and ONNX: scans over standard operators, so that the length stays dynamic.

An extra tag stands for the start of the sentence, so that every step is alike, wherever the first unmasked position is.
With T = L + 1 tags, a state is the last tag and one of C contexts: the tag before it for trigrams, and nothing for
bigrams.
"""

from math import inf, nan
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.problem import MAX_SCORE_MAGNITUDE, Problem, get_accumulation_dtype, require_tensor
from treeler_torch.dp.recurrences import Markov
from treeler_torch.dp.tracing import scan


class _Trellis(NamedTuple):
    steps: tuple[Tensor, Tensor]  # the emissions [N, B, T] and the mask [N, B]
    links: Tensor  # [T, C, T]: from the state (source, context) to the state (context, tag)
    initial_scores: Tensor  # [B, C * T]
    end: Tensor  # [T]
    offset: Tensor  # [B]: what was subtracted from every sequence's score, or NaN if an emission is NaN


def is_exportable(problem: Problem) -> bool:
    """Return whether a chain with shared tables is being exported. Anything else exports as `treeler::infer`."""
    if not torch.compiler.is_exporting() or not isinstance(problem.recurrence, Markov):
        return False
    pairs = zip(problem.scores[1:], problem.recurrence.shared(problem.scores)[1:], strict=True)
    return all(table is None or is_shared for table, is_shared in pairs)


def decode_for_export(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the best tags [B, N] and their score [B]."""
    steps, links, initial_scores, end, offset = _build_trellis(problem)
    tag_count, context_count, _ = links.shape
    states = torch.arange(context_count * tag_count, device=links.device)

    def step_forward(best_scores: Tensor, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        emission, is_kept = inputs
        scores, sources = (best_scores.view(-1, tag_count, context_count, 1) + links).max(1)
        scores = (scores + emission[:, None]).flatten(1)
        backpointers = sources.flatten(1) * context_count + states // tag_count
        return scores.where(is_kept[:, None], best_scores), backpointers.where(is_kept[:, None], states)

    def step_backward(state: Tensor, backpointers: Tensor) -> tuple[Tensor, Tensor]:
        return backpointers.gather(1, state), state[:, 0] % tag_count

    best_scores, backpointers = scan(step_forward, initial_scores, steps)
    final_scores = best_scores.view(-1, context_count, tag_count) + end
    score, rank = final_scores.transpose(1, 2).flatten(1).max(1)  # ties go to the lowest last tag
    last_state = rank % context_count * tag_count + rank // context_count
    _, tags = scan(step_backward, last_state[:, None], backpointers, reverse=True)
    score = score + offset
    return tags.transpose(0, 1).where(problem.layout[0] & (score > -inf)[:, None], IGNORE_INDEX), score


def compute_marginals_for_export(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return log Z [B] and the marginals of the emissions [B, N, L]."""
    steps, links, initial_scores, end, offset = _build_trellis(problem)
    tag_count, context_count, _ = links.shape

    def step_forward(alpha: Tensor, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        emission, is_kept = inputs
        scores = _compute_logsumexp(alpha.view(-1, tag_count, context_count, 1) + links, 1) + emission[:, None]
        return scores.flatten(1).where(is_kept[:, None], alpha), scores

    def step_backward(beta: Tensor, inputs: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        emission, is_kept, alpha = inputs
        by_state = beta.view(-1, context_count, tag_count)
        scores = _compute_logsumexp(links + (by_state + emission[:, None])[:, None], 3)
        return scores.flatten(1).where(is_kept[:, None], beta), _compute_logsumexp(alpha + by_state, 1)

    last_alpha, alphas = scan(step_forward, initial_scores, steps)
    last_beta = torch.zeros_like(initial_scores) + end.repeat(context_count)
    _, tag_totals = scan(step_backward, last_beta, (*steps, alphas), reverse=True)
    log_z = _compute_logsumexp(last_alpha + last_beta, 1)
    marginals = (tag_totals.transpose(0, 1)[..., :-1] - log_z[:, None, None]).exp()
    return log_z + offset, marginals.where((problem.layout[0] & (log_z != -inf)[:, None])[..., None], 0)


def _build_trellis(problem: Problem) -> _Trellis:
    dtype, mask = get_accumulation_dtype(problem.primary_scores), problem.layout[0]
    emissions, transitions, start, end, trigrams = (t if t is None else t.detach().to(dtype) for t in problem.scores)
    emissions, transitions = require_tensor(emissions), require_tensor(transitions)
    zeros = transitions.new_zeros(transitions.shape[0])
    bigrams = pad(torch.cat([transitions, (zeros if start is None else start)[None]]), (0, 1), value=-inf)
    links = bigrams[:, None] if trigrams is None else pad(trigrams, (0, 1) * 3) + bigrams
    state_count = links.shape[0] * links.shape[1]
    is_initial = torch.arange(state_count, device=mask.device) == state_count - 1
    # A huge score that all tags of a position share would absorb the other positions' scores.
    offsets = emissions.amax(2, keepdim=True)
    offsets = offsets.where((offsets < -MAX_SCORE_MAGNITUDE) & (offsets > -inf) & mask[..., None], 0)
    has_nan = (emissions.isnan().any(2) & mask).any(1)  # ONNX's maximum may skip a NaN
    return _Trellis(
        steps=(pad(emissions - offsets, (0, 1)).transpose(0, 1), mask.transpose(0, 1)),
        links=links,
        initial_scores=links.new_full((emissions.shape[0], state_count), -inf).masked_fill(is_initial, 0),
        end=pad(zeros if end is None else end, (0, 1)),
        offset=offsets.sum((1, 2)).masked_fill(has_nan, nan),
    )


def _compute_logsumexp(scores: Tensor, axis: int) -> Tensor:
    """Act as `torch.logsumexp`, also in runtimes whose own operator mishandles a row of -inf."""
    maximum = scores.amax(axis, keepdim=True)
    maximum = maximum.where(maximum > -inf, 0)
    return (scores - maximum).exp().sum(axis).log() + maximum.squeeze(axis)
