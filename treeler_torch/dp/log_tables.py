"""Queries whose result is a table of logarithms shaped like the primary scores, defined in differentiable torch."""

from math import inf, log
from typing import Literal, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from treeler_torch.dp.problem import Problem, require_tensor, unsqueeze_like
from treeler_torch.dp.recurrences import MatrixTree
from treeler_torch.dp.recurrences.matrix_tree import get_valid_arc_mask
from treeler_torch.dp.semirings import LogSemiring

Table = Literal["log_marginals", "forward_messages", "backward_messages"]
"""The messages are those of `scan_chain`, for a bigram chain with one table of transitions for each sentence."""

_MAX_SCORE_RANGE = 2.0**30


def log_sum_exp(values: Tensor, dim: int) -> Tensor:
    """Compute `logsumexp`, with a gradient that is finite where every term is -inf."""
    return LogSemiring().sum(values, dim)


def normalize_logits(logits: Tensor, dim: int) -> Tensor:
    """Compute `log_softmax`. A logit of -inf stays -inf and passes no gradient, even if all along `dim` are."""
    is_impossible = logits == -inf
    logits = logits.masked_fill(is_impossible.all(dim, keepdim=True), 0)
    return logits.log_softmax(dim).masked_fill(is_impossible, -inf)


def scan_chain(problem: Problem, is_backward: bool) -> Tensor:
    """Compute a chain's messages [B, N, C, L] in log space. Every score tensor must have a batch axis.

    A forward message sums the scores of the paths into a state, and a backward one those of the paths out of it. Both
    exclude the state's own emission. A state is a context and a tag. For bigrams C is 1. For trigrams the context is
    the previous tag, or L at the first unmasked position. Masked positions hold arbitrary values.
    """
    emissions, (mask,), (_, transitions, start, end, trigrams) = problem.primary_scores, problem.layout, problem.scores
    batch_size, size, tag_count = emissions.shape
    zeros, step_counts = emissions.new_zeros(batch_size, tag_count), mask.cumsum(1)
    start, end = (zeros if scores is None else scores.where(mask.any(1, keepdim=True), 0) for scores in (start, end))
    emissions = pad(emissions.where(mask[..., None], 0), (0, 1), value=-inf)  # tag L stands for the sentence's start
    context_count = 1 if trigrams is None else tag_count + 1

    def get_table(tables: Tensor, order: int, position: int) -> Tensor:
        """Return the n-gram scores into `position`, or zeros for sentences in which no n-gram ends there."""
        if tables.dim() == order + 2:
            index = 0 if tables.shape[1] == 1 else max(position - order + 1, 0)
            tables = tables[:, index] if tables.shape[1] else tables.sum(1)
        return tables.where(unsqueeze_like(mask[:, position] & (step_counts[:, position] >= order), tables), 0)

    def get_links(position: int) -> Tensor:
        """Return the scores [B, source, C, L+1] of the steps into `position`."""
        bigrams = torch.cat([get_table(require_tensor(transitions), 2, position), start[:, None]], 1)
        bigrams = pad(bigrams, (0, 1), value=-inf)
        return (
            bigrams[:, :, None]
            if trigrams is None
            else pad(get_table(trigrams, 3, position), (0, 1) * 3) + bigrams[:, None]
        )

    state_shape = batch_size, context_count, tag_count + 1
    messages: list[Tensor] = []
    if is_backward:
        state = pad(end, (0, 1))[:, None].expand(state_shape)
        for position in reversed(range(size)):
            messages.insert(0, state)
            terms = get_links(position) + (state + emissions[:, position, None])[:, None]
            state = log_sum_exp(terms, 3).view(state_shape).where(mask[:, position, None, None], state)
    else:
        state = pad(zeros[:, :1, None], (tag_count, 0, context_count - 1, 0), value=-inf)
        for position in range(size):
            messages.append(
                log_sum_exp(state.reshape(batch_size, tag_count + 1, context_count, 1) + get_links(position), 1)
            )
            state = (messages[-1] + emissions[:, position, None]).where(mask[:, position, None, None], state)
    return torch.stack(messages, 1)[..., :-1] if size else emissions[:, :, None, :-1].expand(-1, -1, context_count, -1)


def compute_arc_log_marginals(problem: Problem) -> Tensor:
    """Compute the log-marginals [B, N+1, N+1] of non-projective trees without subtraction.

    By Wilson's algorithm, p(h → m) is proportional to the arc's weight, times the probability that a random walk along
    arcs backwards from h reaches the root before m. A single root is the limit of a large penalty on the root's arcs.
    """
    arcs, (lengths,) = problem.primary_scores, problem.layout
    size = arcs.shape[1]
    if size == 1:
        return arcs.where(torch.zeros_like(arcs, dtype=torch.bool), -inf)
    weights = arcs.where(get_valid_arc_mask(lengths, size), -inf)[:, :, 1:]
    weights = weights - weights.detach().amax(1, keepdim=True).nan_to_num(0, 0, 0)
    weights = weights.clamp(min=-_MAX_SCORE_RANGE).where(weights != -inf, -inf)
    min_log_marginal: Tensor | float = -inf
    if single_root := cast(MatrixTree, problem.recurrence).single_root:
        score_range = -weights.detach().nan_to_num(0, 0, 0).amin((1, 2), keepdim=True)
        min_log_marginal = -size * (score_range + log(size) + 1) - 25
        weights = torch.cat([weights[:, :1] + 2 * min_log_marginal, weights[:, 1:]], 1)
    log_marginals = normalize_logits(weights + _compute_escape_probabilities(weights).mT, 1)
    # Without a tree, some word has no head, or the root has several children in spite of the penalty.
    has_no_tree = log_marginals.detach().exp().sum((1, 2)) < lengths - 0.5
    has_no_tree |= single_root & (log_marginals.detach()[:, 0].exp().sum(1) > 1.5)
    is_impossible = (log_marginals < min_log_marginal) | has_no_tree[:, None, None]
    return pad(log_marginals.masked_fill(is_impossible, -inf), (1, 0), value=-inf)


def _compute_escape_probabilities(weights: Tensor) -> Tensor:
    """From log weights [G, head, word], compute log p(a walk from h reaches the root before word m) as [G, m, h].

    Eliminating one half of the words leaves the same problem on the other half. Doing so for both takes O(N³).
    """
    graph_count, _, word_count = weights.shape
    if word_count == 1:
        return pad(weights.new_zeros(graph_count, 1, 1), (0, 1), value=-inf)
    if word_count % 2:
        return _compute_escape_probabilities(pad(weights, (0, 1, 0, 1), value=-inf))[:, :-1, :-1]
    half = word_count // 2

    def swap_halves(tensor: Tensor, dim: int) -> Tensor:
        """Exchange the two halves of the words along an axis that starts with the root."""
        root, first, second = tensor.split([1, half, half], dim)
        return torch.cat([root, second, first], dim)

    weights, steps = torch.cat([weights, swap_halves(weights, 1).roll(half, 2)]), []
    for word in range(word_count, half, -1):
        steps.append(normalize_logits(weights[:, :word, -1], 1))
        rerouted = steps[-1][:, :, None] + weights[:, word, None, :-1]
        weights = log_sum_exp(torch.stack([weights[:, :word, :-1], rerouted]), 0)
    probabilities = _compute_escape_probabilities(weights)
    for step in reversed(steps):
        probabilities = torch.cat([probabilities, log_sum_exp(probabilities + step[:, None], 2)[..., None]], 2)
    return torch.cat([probabilities[:graph_count], swap_halves(probabilities[graph_count:], 2)], 1)
