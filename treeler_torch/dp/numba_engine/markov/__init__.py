"""Kernels for `Markov`. Each step multiplies the states of a group of sentences by a sparse transition matrix."""

import numpy as np

from treeler_torch.dp.numba_engine.arrays import NUMPY_DTYPES, allocate_choices, as_array
from treeler_torch.dp.numba_engine.markov.forward_backward import Directions, run_forward_backward
from treeler_torch.dp.numba_engine.markov.inputs import ChainArrays, NgramScores, TagScores
from treeler_torch.dp.numba_engine.markov.sparse_matrix import ACCUMULATOR_COUNT
from treeler_torch.dp.numba_engine.markov.viterbi import run_viterbi
from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.numba_support.simd import Array

# A matrix with more cells does not stay in the L2 cache, so more sentences share each pass over it.
_MAX_CACHED_MATRIX_SIZE, _LARGE_GROUP_SIZE = 2**15, 32
_MAX_GROUP_STATE_COUNT = 2**22  # over all steps; this bounds the memory that grouping adds
_NO_TRIGRAMS = {dtype: np.empty((0, 0, 0, 0, 0), dtype) for dtype in NUMPY_DTYPES.values()}


def compute_log_partition(problem: Problem, marginal_tensor_count: int) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals of the first `marginal_tensor_count` tensors."""
    return _run_forward_backward(problem, marginal_tensor_count, None)


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> tuple[Array, list[Array]]:
    """Return log Z [B], NaN where range was lost, and the marginals' derivatives along `directions`."""
    return _run_forward_backward(problem, len(problem.scores), directions)


def decode(problem: Problem) -> tuple[Array, Array]:
    """Return the best tags [B, N] and their scores [B]."""
    scores, mask = _convert_scores(problem.scores), as_array(problem.layout[0])
    group_size, operation_count = _plan_work(scores)
    tags, best_scores = allocate_choices(*mask.shape), np.zeros(len(mask))
    run_viterbi(scores, mask, group_size, tags, best_scores, task_count=len(mask), operation_count=operation_count)
    return tags, best_scores


def _run_forward_backward(
    problem: Problem, result_count: int, direction_tensors: Scores | None
) -> tuple[Array, list[Array]]:
    scores, mask = _convert_scores(problem.scores), as_array(problem.layout[0])
    group_size, operation_count = _plan_work(scores)
    (emissions, bigrams, _, _, trigrams), directions = scores, None
    if direction_tensors is not None:
        directions = _convert_directions(direction_tensors, scores)
        group_size = 1 if directions.has_ngrams else group_size  # each sentence has its own tangent matrix
    (batch_size, size, tag_count), dtype = emissions.shape, bigrams.dtype
    sentence_count = batch_size if result_count > 1 else 0
    log_z = np.zeros(batch_size)
    results = [
        np.zeros((batch_size if result_count else 0, size, tag_count), emissions.dtype),
        np.zeros((sentence_count, bigrams.shape[1], tag_count, tag_count), dtype),
        np.zeros((sentence_count, tag_count), dtype),
        np.zeros((sentence_count, tag_count), dtype),
        np.zeros((sentence_count, *trigrams.shape[1:]), dtype) if trigrams.size else trigrams,
    ]
    arguments = scores, mask, group_size, directions, log_z, tuple(results)
    run_forward_backward(*arguments, task_count=batch_size, operation_count=3 * operation_count)
    _, bigram_scores, _, _, trigram_scores = problem.scores
    if bigram_scores is not None and bigram_scores.ndim == 2:
        results[1] = results[1][:, 0]
    if trigram_scores is not None and trigram_scores.ndim == 3:
        results[4] = results[4][:, 0]
    return log_z, results


def _convert_scores(scores: Scores) -> ChainArrays:
    emissions, bigrams, start, end, trigrams = scores
    assert emissions is not None and bigrams is not None
    tag_count, dtype = emissions.shape[2], NUMPY_DTYPES[bigrams.dtype]
    return (
        as_array(emissions),
        as_array(bigrams, (1, 1, tag_count, tag_count) if bigrams.ndim == 2 else None),
        np.zeros((1, tag_count), dtype) if start is None else as_array(start, (start.numel() // tag_count, tag_count)),
        np.zeros((1, tag_count), dtype) if end is None else as_array(end, (end.numel() // tag_count, tag_count)),
        _NO_TRIGRAMS[dtype] if trigrams is None else as_array(trigrams, (1, 1, *trigrams.shape)[-5:]),
    )


def _plan_work(scores: ChainArrays) -> tuple[int, int]:
    """Return the number of sentences that advance together, and the operation count of one pass."""
    emissions, bigrams, _, _, trigrams = scores
    batch_size, size, tag_count = emissions.shape
    state_count = tag_count**2 if trigrams.size else tag_count
    operation_count = batch_size * size * state_count * (tag_count + 16) // 8
    if max(bigrams.shape[:2] + trigrams.shape[:2]) > 1:  # the sentences have different matrices
        return 1, operation_count
    group_size = _LARGE_GROUP_SIZE if state_count * tag_count > _MAX_CACHED_MATRIX_SIZE else ACCUMULATOR_COUNT
    return min(group_size, 1 + _MAX_GROUP_STATE_COUNT // (size * state_count + 1)), operation_count


def _convert_directions(directions: Scores, scores: ChainArrays) -> Directions:
    """Give each direction [B, ...] the axes of its scores. A missing direction is 0."""
    emissions, bigrams, start, end, trigrams = [
        np.zeros(array.shape, array.dtype)
        if direction is None
        else as_array(direction).reshape(len(direction), *array.shape[1:])
        for direction, array in zip(directions, scores, strict=True)
    ]
    has_ngrams = bool(bigrams.any() or trigrams.any())
    return Directions(TagScores(emissions, start, end), NgramScores(bigrams, trigrams), has_ngrams)
