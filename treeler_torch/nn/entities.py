"""The entities in a chain's best tags, and the exact probability of each.

An entity over words p to q - 1 is present if the transition into p starts an entity of its type, every transition up to
q - 1 continues it, and the transition into q does not. With α and β from the forward-backward algorithm,

    P(entity) = Σ_s α'[q](s) · β[q](s) / Z

where α' is α[p - 1] advanced through those transitions only. The entities of one sequence are disjoint, so all their
probabilities take one more pass, and no table of pairwise marginals.

A state is the last tag, or with trigrams the last two. There are T = L + 1 tags; the last is the sentence boundary.
`links[source, context, tag]` scores the step from state (source, context) to state (context, tag), where the context
axis has size C = T with trigrams and C = 1 without.
"""

from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.numba_support.jit import ParallelKernel, inline, noinline
from treeler_torch.numba_support.log_products import compute_terms
from treeler_torch.numba_support.simd import LANES, Array, log, store
from treeler_torch.structures import Chain

# The tables of links: all of them, those that continue an entity, the others, and the transpose of all.
_ALL, _CONTINUING, _BREAKING, _TRANSPOSED = range(4)


class Entity(NamedTuple):
    kind: str  # the entity type
    start: int
    end: int  # exclusive
    probability: float  # of an entity with exactly this type, start and end


@torch.no_grad()
def find_entities(chain: Chain) -> list[list[Entity]]:
    """Return each sentence's entities, with positions along N. All positions must share the chain's n-gram scores."""
    scheme = chain.scheme
    if scheme is None or not scheme.table.types:
        raise ValueError('entities needs labels that are entity tags, such as ["O", "B-PER", "I-PER"] or ["O", "PER"]')
    best_tags, mask = chain.argmax().numpy(force=True), chain.mask.cpu().clone().numpy()
    if (best_tags[mask] < 0).any():
        raise ValueError("some sentence has no best tags: its scores hold a NaN, or forbid every sequence")

    links = _build_links(chain)
    continues = scheme.continuation_mask[:, None] if links.shape[1] == 1 else scheme.continuation_mask
    tables = np.stack([links, np.where(continues, links, -inf), np.where(continues, -inf, links), links.T])
    offsets, positions = np.cumulative_sum(mask.sum(1), include_initial=True), mask.nonzero()[1]
    emissions = _append_boundaries(chain.scores.emissions.to("cpu", copy=True).numpy(force=True)[mask], offsets)
    spans = scheme.table.find_spans(best_tags[mask], offsets)
    entity_offsets, probabilities = spans.starts.searchsorted(offsets), np.empty(len(spans.starts))
    arguments = emissions, offsets, entity_offsets, tables.swapaxes(1, 2).copy(), scheme.table.type_indices, *spans
    operation_count = len(emissions) * links.size
    _compute_span_probabilities(*arguments, probabilities, task_count=len(mask), operation_count=operation_count)
    types = [scheme.table.types[index] for index in spans.type_indices.tolist()]
    starts, ends = positions[spans.starts], positions[spans.ends - 1] + 1
    entities = list(map(Entity, types, starts.tolist(), ends.tolist(), probabilities.tolist()))
    return [entities[first:end] for first, end in pairwise(entity_offsets.tolist())]


def _build_links(chain: Chain) -> np.ndarray:
    """Return `links` [T, C, T] in float64, with the start and end scores on the transitions of the boundary tag."""

    def to_array(scores: Tensor | None) -> np.ndarray | float:
        return 0.0 if scores is None else scores.to("cpu", torch.float64, copy=True).numpy(force=True)

    emissions, transitions, start, end, trigrams = chain.scores
    bigrams = np.zeros((emissions.shape[2] + 1,) * 2)
    bigrams[:-1, :-1], bigrams[-1, :-1], bigrams[:-1, -1] = to_array(transitions), to_array(start), to_array(end)
    return bigrams[:, None] if trigrams is None else np.pad(to_array(trigrams), (0, 1)) + bigrams


def _append_boundaries(emissions: Array, offsets: Array) -> Array:
    """Extend the words' `emissions` [W, L] to [W + B, T] in float64, so that each sentence ends in the boundary tag."""
    extended = np.full((len(emissions), emissions.shape[1] + 1), -inf)
    extended[:, :-1] = emissions
    extended -= extended.max(1, keepdims=True)
    return np.insert(extended, offsets[1:], [-inf] * emissions.shape[1] + [0], axis=0)


@ParallelKernel
def _compute_span_probabilities(
    worker: int,
    worker_count: int,
    all_emissions: Array,
    offsets: Array,
    entity_offsets: Array,
    tables: Array,
    type_by_tag: Array,
    starts: Array,
    ends: Array,
    type_indices: Array,
    probabilities: Array,
) -> None:
    """Fill `probabilities` [E] for the entities, which are in order. `tables` is [table, C, T, T].

    `offsets` [B + 1] delimits the sentences' words, and `entity_offsets` their entities.
    """
    _, context_count, tag_count, _ = tables.shape
    scratch = np.empty((2, tag_count + LANES)), np.empty((tag_count, LANES)), np.empty(tag_count * context_count)
    restricted = np.empty(tag_count * context_count)
    for b in range(worker, len(offsets) - 1, worker_count):
        if entity_offsets[b] == entity_offsets[b + 1]:
            continue
        emissions = all_emissions[offsets[b] + b : offsets[b + 1] + b + 1]
        betas = np.zeros((len(emissions), len(restricted)))  # betas[i] scores the positions after i
        for position in range(len(emissions) - 1, 0, -1):
            _step_backward(betas[position], tables[_TRANSPOSED], emissions[position], betas[position - 1], scratch)

        alpha, position = np.full(len(restricted), -inf), 0  # alpha scores the positions before `position`
        alpha[-1] = 0
        _step_forward(alpha, tables[_ALL], emissions[0], restricted, scratch)
        log_partition = _log_dot(restricted, betas[0])
        for entity in range(entity_offsets[b], entity_offsets[b + 1]):
            start, end = starts[entity] - offsets[b], ends[entity] - offsets[b]
            while position < start:
                _step_forward(alpha, tables[_ALL], emissions[position], alpha, scratch)
                position += 1
            _step_forward(alpha, tables[_BREAKING], emissions[start], restricted, scratch)
            for state in range(len(restricted)):
                if type_by_tag[state % tag_count] != type_indices[entity]:
                    restricted[state] = -inf
            for following in range(start + 1, end + 1):
                table = tables[_CONTINUING if following < end else _BREAKING]
                _step_forward(restricted, table, emissions[following], restricted, scratch)
            probabilities[entity] = min(np.exp(_log_dot(restricted, betas[end]) - log_partition), 1.0)


@noinline
def _step_forward(alpha: Array, links: Array, emission: Array, result: Array, scratch: tuple[Array, ...]) -> None:
    """Write to `result`, which may be `alpha`, the forward scores [C * T] after a position's `emission` [T]."""
    (context_count, tag_count, _), (vectors, terms, previous) = links.shape, scratch
    for state in range(len(alpha)):
        previous[state] = alpha[state]
    for context in range(context_count):
        _multiply_in_log_space(previous[context::context_count], links[context], terms, vectors[0])
        for tag in range(tag_count):
            result[context * tag_count + tag] = vectors[0, tag] + emission[tag]


@inline
def _step_backward(beta: Array, links: Array, emission: Array, result: Array, scratch: tuple[Array, ...]) -> None:
    """Write to `result` the backward scores [T * C] before a position's `emission` [T]. `links` is transposed."""
    (context_count, tag_count, _), (vectors, terms, _) = links.shape, scratch
    for context in range(context_count):
        for tag in range(tag_count):
            vectors[1, tag] = beta[context * tag_count + tag] + emission[tag]
        _multiply_in_log_space(vectors[1], links[context], terms, vectors[0])
        for source in range(tag_count):
            result[source * context_count + context] = vectors[0, source]


@inline
def _multiply_in_log_space(vector: Array, matrix: Array, terms: Array, result: Array) -> None:
    for column in range(0, len(matrix), LANES):
        total, offset = compute_terms(matrix, vector, column, terms)
        store(result, column, log(total) + offset)


@inline
def _log_dot(first: Array, second: Array) -> float:
    """Return log Σ exp(first + second)."""
    maximum, total = -inf, 0.0
    for index in range(len(first)):
        maximum = max(maximum, first[index] + second[index])
    for index in range(len(first) if maximum > -inf else 0):
        total += np.exp(first[index] + second[index] - maximum)
    return maximum + np.log(total)
