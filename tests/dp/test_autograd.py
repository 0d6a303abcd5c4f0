"""Upstream gradients without storage, and derivatives at the limits of floating-point range."""

from math import inf

import pytest
import torch
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close

import treeler_torch as tt

STRUCTURES = {
    "unigram": tt.Chain,
    "bigram": lambda scores, **options: tt.Chain(scores, torch.eye(4), **options),
    "alignment": lambda scores, **options: tt.Alignment(scores, steps="monotonic", **options),
    "eisner": lambda scores, **options: tt.ProjectiveTree(scores[:, :4].mT, **options),
    "matrix-tree": lambda scores, **options: tt.NonProjectiveTree(scores[:, :4].mT, **options),
}


@pytest.mark.filterwarnings("error")
def test_total_beyond_float32_is_infinite_without_a_warning():
    chain = tt.Chain(torch.full((1, 3, 2), torch.finfo().min))
    assert chain.log_partition().tolist() == chain.score(torch.zeros(1, 3, dtype=torch.int64)).tolist() == [-inf]


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_upstream_zeros_without_storage_give_a_zero_gradient(reduction):
    emissions = torch.randn(2, 3, 4, requires_grad=True)
    loss = tt.crf_loss(tt.Chain(emissions), torch.zeros(2, 3, dtype=torch.int64), reduction=reduction)
    loss.sgn().sum().backward()  # the derivative of `sgn` is such a tensor
    assert emissions.grad.equal(torch.zeros(2, 3, 4))


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_marginals_have_the_same_gradient_if_a_whole_position_scores_the_lowest_float(name, backend):
    scores, upstream, gradients = torch.randn(2, 7, 4), torch.randn(2, 7, 4), []
    for value in (torch.finfo().min, 0):
        masked = scores.index_fill(1, torch.tensor(2), value).requires_grad_()
        marginals = STRUCTURES[name](masked, backend=backend).marginals()
        gradients.append(torch.autograd.grad(marginals, masked, upstream[:, : marginals.shape[1]]))
    assert_close(*gradients)


@pytest.mark.parametrize("name", STRUCTURES)
def test_vectorized_derivatives_equal_sequential_ones(name):
    construct, scores = STRUCTURES[name], torch.randn(1, 5, 4)
    for differentiate, function in [
        (hessian, lambda scores: construct(scores).log_partition().sum()),
        (jacobian, lambda scores: construct(scores).marginals()),
        (jacobian, lambda scores: construct(scores).log_marginals()),
    ]:
        assert_close(differentiate(function, scores, vectorize=True), differentiate(function, scores))
