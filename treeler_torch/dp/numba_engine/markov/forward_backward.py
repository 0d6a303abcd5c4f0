"""The forward-backward kernel, in scaled probability space, with optional forward-mode derivatives (tangents).

With E the emission weights, W the transition weights, and s the scale that makes each α sum to 1:

    α[t] = s[t] · E[t] · (α[t-1] @ W)      flow[t] = s[t] · E[t] · β[t]      β[t-1] = W @ flow[t]

A state's marginal is α · β, and a transition's is α[t-1, i] · W[i, k] · flow[t, k]. Numba drops the branches on an
argument that is None, so tangents cost nothing unless they are requested.
"""

from math import inf, nan
from typing import NamedTuple

import numpy as np

from treeler_torch.dp.numba_engine.markov.inputs import (
    ChainArrays,
    Group,
    NgramScores,
    TagScores,
    allocate_group,
    allocate_states,
    get_context_count,
    get_matrix_key,
    get_ngram,
    get_tables,
    load_emissions,
    load_group,
    load_ngram_vector,
    load_transition_matrix,
    sort_by_length,
    split_arrays,
)
from treeler_torch.dp.numba_engine.markov.sparse_matrix import (
    ACCUMULATOR_COUNT,
    ADD,
    OVERWRITE,
    SparseMatrix,
    add_outer_products,
    add_transposed_product,
    allocate_matrix,
    multiply_matrices,
    transpose_matrix,
)
from treeler_torch.dp.numba_engine.scaling import (
    FLOOR,
    MAX_UNDERFLOW_SENSITIVITY,
    compute_weights,
    flush_small_marginals,
    sum_logarithms,
)
from treeler_torch.dp.numba_engine.scheduling import get_worker_indices
from treeler_torch.numba_support.jit import ParallelKernel, inline, noinline, subroutine
from treeler_torch.numba_support.simd import (
    LANES,
    Array,
    Vector,
    aligned_empty,
    any_less,
    keep_first_lanes,
    load,
    load_masked,
    maximum,
    pad_to_lanes,
    reduce_max,
    reduce_sum,
    select_if_less,
    splat,
    store,
    store_masked,
)

# If no transition weight is below this, then s and β are below its inverse, and underflow cannot matter.
_WELL_CONDITIONED_WEIGHT = 1e-100

# The fields of `_Workspace.matrix_info`.
_KEY, _TRANSPOSED_KEY, _SHIFT, _IS_ILL_CONDITIONED = range(4)


class Directions(NamedTuple):
    tags: TagScores
    ngrams: NgramScores
    has_ngrams: bool  # False if the directions of all n-grams are 0


class _Workspace(NamedTuple):
    """The variables of one group of sentences, or their tangents."""

    alphas: Array  # [row, step, state]
    flows: Array  # [row, step, state]; until the backward pass, the emission weights or directions [row, step, tag]
    betas: Array  # [row, 2, state]: the current step's, and the same in `source_order`
    scales: Array  # [row, step]; as a tangent, that of log s
    matrix: SparseMatrix
    transposed: SparseMatrix


@subroutine
def _allocate_workspace(group: Group, ngrams: NgramScores) -> _Workspace:
    (row_count, step_count), tag_count = group.positions.shape, ngrams.bigrams.shape[2]
    state_count = get_context_count(ngrams) * pad_to_lanes(tag_count)
    return _Workspace(
        allocate_states(row_count, step_count, state_count),
        allocate_states(row_count, step_count, state_count),
        allocate_states(row_count, 2, state_count),
        np.empty((row_count, step_count)),
        allocate_matrix(state_count // LANES, tag_count),
        allocate_matrix(state_count // LANES, pad_to_lanes(tag_count)),  # after a NaN, padding lanes are NaN too
    )


@subroutine
def _get_source_order(ngrams: NgramScores) -> Array:
    """Return each state's column in the transposed matrix, where the trigram state (i, c) lies at (c, i)."""
    context_count, width = get_context_count(ngrams), pad_to_lanes(ngrams.bigrams.shape[2])
    order = np.empty(context_count * width, np.uint32)
    for i in range(context_count):
        for c in range(width):
            order[i * width + c] = min(c, context_count - 1) * width + i if context_count > 1 else c
    return order


@ParallelKernel
def run_forward_backward(
    worker: int,
    worker_count: int,
    scores: ChainArrays,
    mask: Array,
    group_size: int,
    directions: Directions | None,
    log_z: Array,
    result_arrays: ChainArrays,
) -> None:
    """Write log Z to `log_z` [B], which starts at 0, or NaN if range was lost.

    Write the marginals, or with `directions` their tangents. A result array with no sentences is skipped.
    """
    (tag_scores, ngrams), (tag_results, ngram_results) = split_arrays(scores), split_arrays(result_arrays)
    sentences = sort_by_length(get_worker_indices(worker, worker_count, len(mask)), mask)
    tag_count = ngrams.bigrams.shape[2]
    group_size = min(group_size, len(sentences))
    group, source_order = allocate_group(group_size, mask.shape[1]), _get_source_order(ngrams)
    space = tangents = _allocate_workspace(group, ngrams)
    if directions is not None:
        tangents = _allocate_workspace(group, ngrams)
    matrix_info, sensitivities = np.zeros(4), np.empty((group_size, LANES))
    sums = aligned_empty((tag_count + ACCUMULATOR_COUNT) * 2 * LANES).reshape(2, -1, LANES)
    for first in range(0, len(sentences), max(group_size, 1)):
        row_count = load_group(group, sentences[first:], mask)
        is_ill_conditioned = _run_forward(
            tag_scores, ngrams, directions, group, row_count, space, tangents, matrix_info, log_z
        )
        if is_ill_conditioned or len(tag_results.emissions):
            results = tag_results, ngram_results, sensitivities
            _run_backward(
                ngrams, directions, group, row_count, space, tangents, matrix_info, source_order, sums, *results
            )
            for row in range(row_count):
                if not reduce_sum(load(sensitivities, (row, 0))) < MAX_UNDERFLOW_SENSITIVITY:
                    log_z[group.sentences[row]] = nan


@inline
def _run_forward(
    tag_scores: TagScores,
    ngrams: NgramScores,
    directions: Directions | None,
    group: Group,
    row_count: int,
    space: _Workspace,
    tangents: _Workspace,
    matrix_info: Array,
    log_z: Array,
) -> bool:
    """Compute α and s, and write `log_z`. Returns whether a transition matrix is ill-conditioned."""
    for row in range(row_count):
        log_z[group.sentences[row]] = _load_emission_weights(tag_scores, group, row, space.flows[row])
        if directions is not None:
            load_emissions(directions.tags, group, row, 0.0, tangents.flows[row])
    if directions is not None and directions.has_ngrams:  # the tangent matrix is the previous sentence's
        matrix_info[_KEY] = matrix_info[_TRANSPOSED_KEY] = 0
    active_count, is_ill_conditioned = row_count, False
    for t in range(group.lengths[0]):
        while group.lengths[active_count - 1] <= t:
            active_count -= 1
        if t:
            if matrix_info[_KEY] != get_matrix_key(ngrams, group, t):
                _load_matrix(ngrams, group, t, space.matrix, directions, tangents.matrix, matrix_info)
            is_ill_conditioned |= matrix_info[_IS_ILL_CONDITIONED] != 0
            multiply_matrices(space.alphas, t, space.alphas, t - 1, active_count, space.matrix, OVERWRITE)
            if directions is not None:
                multiply_matrices(tangents.alphas, t, tangents.alphas, t - 1, active_count, space.matrix, OVERWRITE)
                if directions.has_ngrams:
                    multiply_matrices(tangents.alphas, t, space.alphas, t - 1, active_count, tangents.matrix, ADD)
        for row in range(active_count):
            log_z[group.sentences[row]] += matrix_info[_SHIFT] if t else 0.0
            _finish_forward_step(
                space, directions, tangents, row, t, ngrams.bigrams.shape[2], get_context_count(ngrams)
            )
    for row in range(row_count):
        log_z[group.sentences[row]] -= sum_logarithms(space.scales[row, : group.lengths[row]])
    return is_ill_conditioned


@inline
def _run_backward(
    ngrams: NgramScores,
    directions: Directions | None,
    group: Group,
    row_count: int,
    space: _Workspace,
    tangents: _Workspace,
    matrix_info: Array,
    source_order: Array,
    sums: Array,
    tag_results: TagScores,
    ngram_results: NgramScores,
    sensitivities: Array,
) -> None:
    """Compute β and the flows, write the results, and sum each row's underflow `sensitivities` [row, lane]."""
    active_count, last_step, context_count = 0, group.lengths[0] - 1, get_context_count(ngrams)
    is_single_use = max(ngrams.bigrams.shape[1], ngrams.trigrams.shape[1]) > 1
    for t in range(last_step, -1, -1):
        while active_count < row_count and group.lengths[active_count] > t:
            store(sensitivities, (active_count, 0), 0.0)
            active_count += 1
        for row in range(active_count):
            terms = _start_backward_step(space, directions, tangents, group, row, t, context_count, tag_results)
            store(sensitivities, (row, 0), load(sensitivities, (row, 0)) + terms)
        if not t:
            break
        key = get_matrix_key(ngrams, group, t)
        if matrix_info[_KEY] != key:
            _load_matrix(ngrams, group, t, space.matrix, directions, tangents.matrix, matrix_info)
        if matrix_info[_TRANSPOSED_KEY] != key and not is_single_use:
            matrix_info[_TRANSPOSED_KEY] = key
            transpose_matrix(space.matrix, source_order, space.transposed)
            if directions is not None and directions.has_ngrams:
                transpose_matrix(tangents.matrix, source_order, tangents.transposed)
        _compute_betas(space, directions, tangents, active_count, t, source_order, context_count, is_single_use)
        if key != get_matrix_key(ngrams, group, t - 1):  # the steps from t to last_step share the matrix
            for row in range(active_count if len(ngram_results.bigrams) else 0):
                end = min(last_step + 1, group.lengths[row])
                tables = get_tables(ngram_results, group.sentences[row], group.positions[row, t])
                _write_ngram_results(space, directions, tangents, row, t, end, sums, tables, ngrams.trigrams.size > 0)
            last_step = t - 1


@inline
def _load_emission_weights(scores: TagScores, group: Group, row: int, weights: Array) -> float:
    """Write a row's emission `weights` [step, tag], each step shifted by its maximum. Returns the total shift."""
    tag_count, total_shift = scores.emissions.shape[2], 0.0
    is_valid = load_emissions(scores, group, row, -inf, weights)
    for t in range(group.lengths[row]):
        maxima = splat(-inf)
        for k in range(0, tag_count, LANES):
            maxima = maximum(load(weights, (t, k)), maxima)
        shift = reduce_max(maxima)
        total_shift += shift
        for k in range(0, tag_count, LANES):
            store(weights, (t, k), load(weights, (t, k)) - shift)
    for t in range(group.lengths[row]):  # in a loop of their own, the independent exponentials overlap
        for k in range(0, tag_count, LANES):
            store(weights, (t, k), compute_weights(load(weights, (t, k))))
    return total_shift if is_valid else nan


@noinline
def _load_matrix(
    ngrams: NgramScores,
    group: Group,
    t: int,
    matrix: SparseMatrix,
    directions: Directions | None,
    tangent_matrix: SparseMatrix,
    matrix_info: Array,
) -> None:
    """Write the weights of the transitions into step t to `matrix`, and their tangents to `tangent_matrix`."""
    tag_count, shift = ngrams.bigrams.shape[2], load_transition_matrix(ngrams, group, t, matrix)
    is_ill_conditioned = ngrams.trigrams.size > 0
    for panel in range(len(matrix.entry_counts)):
        entry_count = tangent_matrix.entry_counts[panel] = matrix.entry_counts[panel]
        is_ill_conditioned |= entry_count < tag_count
        for entry in range(entry_count):
            weights = compute_weights(load(matrix.values, (panel, entry, 0)) - shift)
            store(matrix.values, (panel, entry, 0), weights)
            is_ill_conditioned |= any_less(
                keep_first_lanes(weights, tag_count - panel * LANES, 1.0), _WELL_CONDITIONED_WEIGHT
            )
        if directions is not None and directions.has_ngrams:
            tables = get_tables(directions.ngrams, group.sentences[0], group.positions[0, t])
            for entry in range(entry_count):
                i, j, k = get_ngram(matrix, panel, entry, tag_count)
                direction = load_ngram_vector(tables, ngrams.trigrams.size > 0 and t > 1, i, j, k, 0.0)
                tangent_matrix.row_indices[panel, entry] = matrix.row_indices[panel, entry]
                store(tangent_matrix.values, (panel, entry, 0), load(matrix.values, (panel, entry, 0)) * direction)
    matrix_info[_KEY], matrix_info[_SHIFT] = get_matrix_key(ngrams, group, t), shift
    matrix_info[_IS_ILL_CONDITIONED] = is_ill_conditioned


@inline
def _finish_forward_step(
    space: _Workspace,
    directions: Directions | None,
    tangents: _Workspace,
    row: int,
    t: int,
    tag_count: int,
    context_count: int,
) -> None:
    """Turn α[t-1] @ W, which `alphas[row, t]` holds unless t is 0, into α[t] and s[t]."""
    width, totals, tangent_totals = pad_to_lanes(tag_count), splat(0.0), splat(0.0)
    for c in range(context_count):
        for k in range(0, width, LANES):
            index, weight = (row, t, c * width + k), load(space.flows, (row, t, k))
            incoming = load(space.alphas, index) if t else splat(c == 0)
            alpha = incoming * weight + select_if_less(weight, FLOOR, weight, FLOOR)
            store(space.alphas, index, alpha)
            totals += alpha
            if directions is not None:
                tangent = alpha * load(tangents.flows, (row, t, k))
                tangent = tangent + load(tangents.alphas, index) * weight if t else tangent
                store(tangents.alphas, index, tangent)
                tangent_totals += tangent
    scale = space.scales[row, t] = 1 / reduce_sum(totals)
    scale_tangent = -reduce_sum(tangent_totals) * scale
    for state in range(0, context_count * width, LANES):
        index = (row, t, state)
        alpha = load(space.alphas, index) * scale
        store(space.alphas, index, alpha)
        if directions is not None:
            store(tangents.alphas, index, load(tangents.alphas, index) * scale + alpha * scale_tangent)
    if directions is not None:
        tangents.scales[row, t] = scale_tangent


@inline
def _start_backward_step(
    space: _Workspace,
    directions: Directions | None,
    tangents: _Workspace,
    group: Group,
    row: int,
    t: int,
    context_count: int,
    results: TagScores,
) -> Vector:
    """Compute flow[t] from β[t], and write the step's `results`. Returns its terms of the underflow sensitivity."""
    b, tag_count, is_last = group.sentences[row], results.emissions.shape[2], t == group.lengths[row] - 1
    width, scale, sensitivity = pad_to_lanes(tag_count), space.scales[row, t], splat(0.0)
    for k in range(0, width, LANES):
        weight, result = load(space.flows, (row, t, k)), splat(0.0)
        if directions is not None:
            log_tangent = load(tangents.flows, (row, t, k)) + tangents.scales[row, t]
        for c in range(context_count):
            index, beta_index = (row, t, c * width + k), (row, 0, c * width + k)
            alpha, beta = load(space.alphas, index), splat(1.0) if is_last else load(space.betas, beta_index)
            sensitivity += beta * scale
            store(space.flows, index, beta * scale * weight)
            if directions is None:
                result += alpha * beta
            else:
                beta_tangent = splat(0.0) if is_last else load(tangents.betas, beta_index)
                result += load(tangents.alphas, index) * beta + alpha * beta_tangent
                store(tangents.flows, index, (beta_tangent + beta * log_tangent) * scale * weight)
        if directions is None:
            result = flush_small_marginals(result)
        if len(results.emissions):
            _store_partial(results.emissions, (b, group.positions[row, t], k), tag_count - k, result)
        if t == 0 and len(results.start):
            store_masked(results.start, (b, k), tag_count - k, result)
        if is_last and len(results.end):
            store_masked(results.end, (b, k), tag_count - k, result)
    return sensitivity


@inline
def _compute_betas(
    space: _Workspace,
    directions: Directions | None,
    tangents: _Workspace,
    row_count: int,
    t: int,
    source_order: Array,
    context_count: int,
    is_single_use: bool,
) -> None:
    """Compute β[t-1] from flow[t]."""
    slot = int(context_count > 1)  # bigram states are in `source_order` already
    if is_single_use:  # the group has one row
        for state in range(0, len(source_order), LANES):
            store(space.betas, (0, slot, state), 0.0)
            store(tangents.betas, (0, slot, state), 0.0)
        add_transposed_product(space.betas[0, slot], space.flows[0, t], space.matrix, source_order)
        if directions is not None:
            add_transposed_product(tangents.betas[0, slot], tangents.flows[0, t], space.matrix, source_order)
            if directions.has_ngrams:
                add_transposed_product(tangents.betas[0, slot], space.flows[0, t], tangents.matrix, source_order)
    else:
        multiply_matrices(space.betas, slot, space.flows, t, row_count, space.transposed, OVERWRITE)
        if directions is not None:
            multiply_matrices(tangents.betas, slot, tangents.flows, t, row_count, space.transposed, OVERWRITE)
            if directions.has_ngrams:
                multiply_matrices(tangents.betas, slot, space.flows, t, row_count, tangents.transposed, ADD)
    for row in range(row_count if slot else 0):
        for state in range(len(source_order)):
            space.betas[row, 0, state] = space.betas[row, 1, source_order[state]]
            if directions is not None:
                tangents.betas[row, 0, state] = tangents.betas[row, 1, source_order[state]]


@inline
def _write_ngram_results(
    space: _Workspace,
    directions: Directions | None,
    tangents: _Workspace,
    row: int,
    start: int,
    end: int,
    sums: Array,
    tables: tuple[Array, Array],
    has_trigrams: bool,
) -> None:
    """Write to `tables` the n-gram marginals, or their tangents, of the steps in `range(start, end)`."""
    matrix, (bigrams, trigrams) = space.matrix, tables
    alphas, flows = space.alphas[row, start - 1 : end - 1], space.flows[row, start:end]
    for panel in range(len(matrix.entry_counts)):
        for entry in range(matrix.entry_counts[panel] + ACCUMULATOR_COUNT - 1):
            store(sums, (0, entry, 0), 0.0)
            if directions is not None:
                store(sums, (1, entry, 0), 0.0)
        if directions is None:
            add_outer_products(sums[0], alphas, flows, matrix, panel)
        else:
            add_outer_products(sums[0], tangents.alphas[row, start - 1 : end - 1], flows, matrix, panel)
            add_outer_products(sums[0], alphas, tangents.flows[row, start:end], matrix, panel)
            if directions.has_ngrams:
                add_outer_products(sums[1], alphas, flows, matrix, panel)
        for entry in range(matrix.entry_counts[panel]):
            result = load(sums, (0, entry, 0)) * load(matrix.values, (panel, entry, 0))
            if directions is None:
                result = flush_small_marginals(result)
            elif directions.has_ngrams:
                result += load(sums, (1, entry, 0)) * load(tangents.matrix.values, (panel, entry, 0))
            i, j, k = get_ngram(matrix, panel, entry, len(bigrams))
            count = len(bigrams) - k
            if has_trigrams and start > 1:
                _store_partial(trigrams, (i, j, k), count, result + load_masked(trigrams, (i, j, k), count, 0))
            if has_trigrams:
                result += load_masked(bigrams, (j, k), count, 0)
            _store_partial(bigrams, (j, k), count, result)


@inline
def _store_partial(array: Array, index: tuple[int, ...], count: int, vector: Vector) -> None:
    """Like `store_masked`, which is slow on AMD processors, but faster if `count` is usually a whole vector."""
    if count >= LANES:
        store(array, index, vector)
    else:
        store_masked(array, index, count, vector)
