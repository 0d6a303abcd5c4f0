"""The forward or backward messages of a bigram chain in log space, and their gradient. Scores are float64."""

import numpy as np
from torch import Tensor

from treeler_torch.dp.numba_engine.arrays import as_array
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.dp.problem import Problem, require_tensor
from treeler_torch.numba_support.jit import ParallelKernel, inline
from treeler_torch.numba_support.log_products import ScaledMatrix, compute_scaled_terms, scale_matrix, scale_sources
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    load,
    load_masked,
    log,
    pad_to_lanes,
    reduce_sum,
    select_if_less,
    store,
    store_masked,
)


def compute_messages(problem: Problem, is_backward: bool) -> Array:
    """Return the messages [B, N, L] that `scan_chain` defines."""
    return _run_scan(problem, is_backward, None)[0]


def compute_message_gradients(problem: Problem, is_backward: bool, upstream: Tensor) -> list[Array]:
    """Return each sentence's gradient of the messages, weighted by `upstream` [B, N, L], for each score tensor."""
    _, emissions, transitions, initial = _run_scan(problem, is_backward, as_array(upstream))
    transitions = np.ascontiguousarray(transitions.swapaxes(1, 2) if is_backward else transitions)
    boundaries = [np.zeros_like(initial), initial] if is_backward else [initial, np.zeros_like(initial)]
    return [emissions, transitions.reshape(require_tensor(problem.per_sentence()[1]).shape), *boundaries]


def _run_scan(problem: Problem, is_backward: bool, upstream: Array | None) -> list[Array]:
    """Return the messages and, given `upstream`, the gradients of the emissions, links and initial scores."""
    emissions, boundary = as_array(problem.primary_scores), problem.scores[3 if is_backward else 2]
    batch_size, _, tag_count = emissions.shape
    links = as_array(require_tensor(problem.scores[1])).reshape(-1, tag_count, tag_count)
    links = np.ascontiguousarray(links.swapaxes(1, 2) if is_backward else links)
    initial = np.zeros((1, tag_count)) if boundary is None else as_array(boundary).reshape(-1, tag_count)
    row_count = 0 if upstream is None else batch_size
    outputs = [
        np.zeros(emissions.shape),
        *(np.zeros((row_count, *array.shape[1:])) for array in (emissions, links, initial)),
    ]
    inputs = emissions, links, initial, as_array(problem.layout[0]), outputs[1] if upstream is None else upstream
    _scan_messages(
        *inputs, is_backward, *outputs, task_count=batch_size, operation_count=emissions.size * (tag_count + 40)
    )
    return outputs


@ParallelKernel
def _scan_messages(
    worker: int,
    worker_count: int,
    emissions: Array,
    links: Array,
    initial: Array,
    mask: Array,
    upstream: Array,
    is_backward: bool,
    messages: Array,
    emission_gradients: Array,
    link_gradients: Array,
    initial_gradients: Array,
) -> None:
    """`links` [B or 1, source, tag] and `initial` [B or 1, L] are for the direction of the scan."""
    _, size, tag_count = emissions.shape
    width, positions = pad_to_lanes(tag_count), np.empty(size, np.int64)
    sources, terms = np.empty(width), np.empty((tag_count, LANES))
    for b in get_worker_indices(worker, worker_count, len(mask)):
        matrix, length = scale_matrix(links[b % len(links)]), 0
        for index in range(size):
            positions[length] = size - 1 - index if is_backward else index
            length += mask[b, positions[length]]
        for tag in range(tag_count if length else 0):
            messages[b, positions[0], tag] = initial[b % len(initial), tag]
        for index in range(1, length):
            previous = positions[index - 1]
            shift = _load_sources(matrix, messages[b, previous], emissions[b, previous], sources)
            for tag in range(0, tag_count, LANES):
                total, offset = compute_scaled_terms(matrix, sources, shift, tag, terms)
                store_masked(messages, (b, positions[index], tag), tag_count - tag, log(total) + offset)
        if not (len(upstream) and length):
            continue

        # A message's adjoint is its own weight, plus that of the emission beside it.
        link_sums = np.zeros((tag_count, width))
        for index in range(length - 1, 0, -1):
            position, previous = positions[index], positions[index - 1]
            shift = _load_sources(matrix, messages[b, previous], emissions[b, previous], sources)
            for tag in range(0, tag_count, LANES):
                total, _ = compute_scaled_terms(matrix, sources, shift, tag, terms)
                adjoints = load_masked(upstream, (b, position, tag), tag_count - tag, 0)
                adjoints += load_masked(emission_gradients, (b, position, tag), tag_count - tag, 0)
                factors = select_if_less(0.0, total, adjoints / total, 0.0)
                for source in range(tag_count):
                    amounts = load(terms, (source, 0)) * factors
                    store(link_sums, (source, tag), load(link_sums, (source, tag)) + amounts)
                    emission_gradients[b, previous, source] += reduce_sum(amounts)
        for tag in range(tag_count):
            initial_gradients[b, tag] = upstream[b, positions[0], tag] + emission_gradients[b, positions[0], tag]
            for source in range(tag_count):
                link_gradients[b, source, tag] = link_sums[source, tag]


@inline
def _load_sources(matrix: ScaledMatrix, messages: Array, emissions: Array, sources: Array) -> float:
    """Fill `sources` from the previous position, scale them for `matrix`, and return their shift."""
    for tag in range(0, len(messages), LANES):
        count = len(messages) - tag
        store(sources, tag, load_masked(messages, tag, count, 0) + load_masked(emissions, tag, count, 0))
    return scale_sources(matrix, sources)
