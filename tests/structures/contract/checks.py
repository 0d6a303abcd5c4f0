"""Helpers of the contract: every query, of every factorization, on every engine, is compared with enumeration."""

from math import inf

import pytest
import torch

import treeler_torch as tt
from tests.enumeration import FACTORIZATIONS

every_factorization = pytest.mark.parametrize("name", FACTORIZATIONS)
LOSSES = (tt.crf_loss, tt.hinge_loss, tt.perceptron_loss)


def assert_close(actual, expected, tolerance=1e-9):
    if expected is None:
        assert actual is None
    else:
        expected = torch.as_tensor(expected, dtype=torch.float64)
        torch.testing.assert_close(actual.detach().cpu().double(), expected.detach(), atol=tolerance, rtol=tolerance)


def assert_gradients_close(actual, expected):
    for actual_gradient, expected_gradient in zip(actual, expected, strict=True):
        assert_close(actual_gradient, expected_gradient)


def get_sentence_indices(case):
    return range(len(case.enumerated))


def clone_with_grad(case):
    return [None if tensor is None else tensor.clone().requires_grad_() for tensor in case.scores]


def compute_gradients(value, scores):
    inputs = [tensor for tensor in scores if tensor is not None]
    return torch.autograd.grad(value, inputs, allow_unused=True, materialize_grads=True)


def sample_valid_indices(case):
    return [
        int(torch.multinomial((case.score_structures(b) > -inf).double() + 1e-30, 1))
        for b in get_sentence_indices(case)
    ]


def check_sums(case, structure, tolerance):
    structure_scores = [case.score_structures(b) for b in get_sentence_indices(case)]
    probabilities = [case.compute_probabilities(b) for b in get_sentence_indices(case)]
    assert_close(structure.log_partition(), [scores.logsumexp(0) for scores in structure_scores], tolerance)
    expected = case.count_parts(probabilities)
    assert_close(structure.marginals(), expected[0], tolerance)
    for marginals, counts, scores in zip(structure.part_marginals(), expected, case.scores, strict=True):
        assert_close(marginals, counts, tolerance)
        assert scores is None or not marginals.cpu()[~scores.isfinite()].any()
    assert_close(structure.entropy(), [-torch.xlogy(p, p).sum() for p in probabilities], max(tolerance, 1e-7))


def check_best(case, structure, tolerance, k=7):
    best, top = structure.argmax(), structure.topk(k)
    for b in get_sentence_indices(case):
        structure_scores = case.score_structures(b)
        sorted_scores = torch.cat([structure_scores.sort(descending=True).values, torch.full((k,), -inf)])[:k]
        assert_close(top.scores[b], sorted_scores, tolerance)
        assert top.valid[b].tolist() == (sorted_scores > -inf).tolist()
        indices = [case.find_index(b, y) for y in top.structures[b][top.valid[b]]]
        assert len(set(indices)) == len(indices)
        assert_close(structure_scores[indices], sorted_scores[: len(indices)], tolerance)
        assert (top.structures[b][~top.valid[b]] == -100).all()
        assert best[b].equal(top.structures[b, 0])
    assert_close(structure.max(), top.scores[:, 0].cpu(), tolerance)
