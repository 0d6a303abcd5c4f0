"""The chain kernels on inputs that take their special paths: groups, sparse matrices and per-sentence tables."""

from math import inf

import pytest
import torch

from tests.dp.test_numba_engine import sample_normal
from treeler_torch.dp.numba_engine import forest, markov
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import Markov
from treeler_torch.dp.semirings import LogSemiring

B, N = 7, 70


def make_problem(tag_count, transitions, trigrams=None, ends=()):
    scores = [sample_normal(B, N, tag_count), transitions, *(sample_normal(*ends, tag_count) for _ in range(2))]
    mask = torch.rand(B, N) < torch.tensor([1, 0, 0.9, 0.02, 0.5, 1, 0.3])[:, None]
    return Problem(Markov(), [*scores, trigrams], [mask])


def sample_sparse(*shape):
    return sample_normal(*shape).masked_fill((torch.rand(shape) < 0.9) & ~torch.eye(shape[-1], dtype=bool), -inf)


PROBLEMS = {
    "dense": lambda: make_problem(19, sample_normal(19, 19)),
    "sparse": lambda: make_problem(41, sample_sparse(41, 41)),
    "large-group": lambda: make_problem(190, sample_sparse(190, 190)),
    "per-sentence": lambda: make_problem(11, sample_sparse(B, 1, 11, 11), ends=[B]),
    "per-position": lambda: make_problem(9, sample_sparse(B, N - 1, 9, 9)),
    "trigram": lambda: make_problem(10, sample_normal(10, 10), sample_sparse(10, 10, 10), ends=[B]),
    "trigram-per-sentence": lambda: make_problem(9, sample_normal(B, 1, 9, 9), sample_normal(9, 9, 9)),
    "trigram-per-position": lambda: make_problem(3, sample_normal(3, 3), sample_normal(B, N - 2, 3, 3, 3)),
}


def assert_results_close(problem, actual, expected):
    for scores, actual_array, expected_array in zip(problem.scores, actual, expected, strict=True):
        if scores is not None:
            torch.testing.assert_close(actual_array, expected_array, atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("name", PROBLEMS)
def test_sums_and_best_paths_agree_with_the_recurrence_and_the_forest(name):
    problem = PROBLEMS[name]()
    values = [None if scores is None else scores[..., None] for scores in problem.per_sentence()]
    expected = problem.recurrence.inside(LogSemiring(), values, problem.layout)[:, 0].numpy()
    for marginal_tensor_count in (0, 5):
        log_z, marginals = markov.compute_log_partition(problem, marginal_tensor_count)
        torch.testing.assert_close(log_z, expected, atol=1e-9, rtol=1e-9)
    assert_results_close(problem, marginals, forest.compute_log_partition(problem, 5)[1])
    torch.testing.assert_close(markov.decode(problem), forest.decode(problem))


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("ngram_scale", [0, 1])
def test_hessian_vector_products_agree_with_the_forest(name, ngram_scale):
    problem = PROBLEMS[name]()
    directions = [
        None if scores is None else sample_normal(*scores.shape) * (ngram_scale if index in (1, 4) else 1)
        for index, scores in enumerate(problem.per_sentence())
    ]
    expected = forest.compute_hessian_vector_product(problem, directions)
    assert_results_close(problem, markov.compute_hessian_vector_product(problem, directions)[1], expected)
