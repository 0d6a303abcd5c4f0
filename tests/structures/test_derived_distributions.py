"""Temperatures, detaching, a k axis, costs, and scores that are masked with huge finite values."""

from math import inf

import pytest
import torch
from torch.testing import assert_close

import treeler_torch as tt
from tests.enumeration import forbid_randomly, make_case

some_factorizations = pytest.mark.parametrize(
    "name", ["pairwise", "bigram-holes", "segments", "cky-labelled", "sibling", "matrix-tree"]
)


@some_factorizations
def test_temperature_has_a_finite_gradient_beside_forbidden_and_ignored_cells(name):
    case = make_case(name, [3, 2]).with_scores(forbid_randomly(0.05)).with_nan_in_ignored_cells()
    temperature = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    scores = [scores[scores > -inf] for scores in map(case.score_structures, range(2))]
    expected = torch.stack([(sentence_scores / temperature).logsumexp(0) for sentence_scores in scores])
    actual = case.build("auto").with_temperature(temperature).log_partition()
    assert_close(*[(value, torch.autograd.grad(value.sum(), temperature)) for value in (actual, expected)])
    assert_close(case.build("auto").with_temperature(0.7).log_partition(), expected.detach())


def test_detach_cuts_every_score_tensor():
    chain = tt.Chain(torch.randn(1, 3, 2, requires_grad=True), torch.randn(2, 2, requires_grad=True))
    assert chain.detach().log_partition().equal(chain.log_partition())
    assert not chain.detach().log_partition().requires_grad


@some_factorizations
def test_score_and_log_prob_take_a_k_axis(name):
    case = make_case(name, [3, 1]).with_scores(lambda tensor: tensor.clone().requires_grad_())
    structure = case.build("auto")
    top = structure.topk(5)
    assert not top.valid.all()
    assert_close(structure.score(top.structures), top.scores)
    log_probabilities, expected = structure.log_prob(top.structures), top.scores - structure.log_partition()[:, None]
    assert_close(*[(x, torch.autograd.grad(x[top.valid].sum(), case.scores[0])) for x in (log_probabilities, expected)])


@some_factorizations
def test_softmax_margin_matches_enumeration(name):
    case = make_case(name, [3]).with_scores(lambda tensor: tensor.clone().requires_grad_())
    gold_parts = set(case.enumerated[0][1][1])
    distances = torch.tensor(
        [sum(part[0] == 0 and part not in gold_parts for part in parts) for _, parts in case.enumerated[0]]
    )
    expected = (case.score_structures(0) + 0.7 * distances.double()).logsumexp(0) - case.score_structures(0)[1]
    actual = tt.crf_loss(case.build("auto"), case.get_structures([1]), cost=0.7)
    assert_close(*[(value, torch.autograd.grad(value, case.scores[0])) for value in (actual, expected)])


@pytest.mark.parametrize(("loss", "reduce"), [(tt.crf_loss, torch.logsumexp), (tt.hinge_loss, torch.amax)])
def test_cost_matrix_of_classes_may_have_a_diagonal(loss, reduce):
    scores, cost, classes = torch.randn(5, 3), torch.rand(3, 3), torch.tensor([0, 2, 1, 1, 0])
    expected = reduce(scores + cost[classes], 1) - scores[range(5), classes]
    assert_close(loss(tt.Multiclass(scores), classes, cost=cost, reduction="none"), expected)


def mask_second_word(name, value):
    """Return a case in which every part of the second word scores `value`, so that every structure has one."""
    case = make_case(name, [3, 3]).with_scores(torch.Tensor.float)
    case.scores[0].select(1 if "gram" in name else 2, 1 if "gram" in name else 2).fill_(value)
    return case


@pytest.mark.parametrize("name", ["bigram", "unigram-ends", "eisner", "sibling", "matrix-tree"])
def test_lowest_float_on_a_whole_position_never_gives_a_wrong_answer(name, build, backend):
    masked, expected = build(mask_second_word(name, torch.finfo().min)), mask_second_word(name, 0).build("numba")
    if backend == "triton" and name in ("eisner", "sibling"):  # as if the parts were forbidden
        assert (masked.argmax() == -100).all()
        assert not masked.marginals().any()
    else:
        assert masked.argmax().cpu().equal(expected.argmax())
        assert_close(masked.marginals().cpu(), expected.marginals())
    assert masked.topk(2).structures.cpu().equal(expected.topk(2).structures)
    assert masked.entropy().isnan().all()
    for loss in (tt.crf_loss, tt.hinge_loss):
        with pytest.raises(ValueError, match=r"sentence 0: .* finfo\.min"):
            loss(masked, expected.argmax())


def test_min_risk_avoids_a_transition_that_a_finite_penalty_masks():
    probabilities = torch.tensor([[0, 0.31, 0.24], [0.25, 0, 0], [0.2, 0, 0]])
    assert tt.Chain(torch.zeros(1, 2, 3), probabilities.log().clamp(min=-1e4)).min_risk().tolist() == [[0, 1]]


@pytest.mark.parametrize("reduction", ["mean", "token_mean", "sum"])
def test_loss_of_an_empty_batch_is_zero(reduction, backend, device):
    chain = tt.Chain(torch.zeros(0, 4, 3, device=device), torch.zeros(3, 3, device=device), backend=backend)
    assert tt.crf_loss(chain, torch.zeros(0, 4).long(), reduction).item() == 0
