"""Scores and losses of given structures."""

import pytest
import torch

import treeler_torch as tt
from tests.enumeration import make_case
from tests.structures.contract.checks import (
    LOSSES,
    assert_close,
    assert_gradients_close,
    clone_with_grad,
    compute_gradients,
    every_factorization,
    get_sentence_indices,
    sample_valid_indices,
)


@every_factorization
def test_parts_scores_and_probabilities_of_given_structures(name, build):
    case = make_case(name).with_nan_in_ignored_cells()
    structure = build(case)
    for _ in range(5):
        indices = sample_valid_indices(case)
        y = case.get_structures(indices)
        one_hot = [torch.eye(len(rows))[index] for rows, index in zip(case.enumerated, indices, strict=True)]
        for parts, counts in zip(structure.parts(y), case.count_parts(one_hot), strict=True):
            assert_close(parts, counts)
        assert_close(structure.score(y), [case.score_structures(b)[indices[b]] for b in get_sentence_indices(case)])
        assert_close(
            structure.log_prob(y), [case.compute_probabilities(b)[indices[b]].log() for b in get_sentence_indices(case)]
        )


@every_factorization
@pytest.mark.parametrize("is_partial", [False, True])
def test_losses_and_their_gradients(name, build, is_partial):
    case = make_case(name).with_nan_in_ignored_cells()
    gold_indices = sample_valid_indices(case)
    y = case.get_structures(gold_indices)
    allowed = build(case).parts(y)[0].cpu() > 0
    if is_partial:
        y = allowed = allowed | (torch.rand(allowed.shape) < 0.6)
    grad_output = torch.rand(len(y), dtype=torch.float64)

    def compute_expected(b, loss, scores):
        structure_scores = case.score_structures(b, scores)
        errors = torch.tensor(
            [sum(t == 0 and not allowed[b][cell] for t, cell in parts) for _, parts in case.enumerated[b]]
        )
        gold_scores = structure_scores[errors == 0 if is_partial else [gold_indices[b]]]
        if loss is tt.crf_loss:
            return structure_scores.logsumexp(0) - gold_scores.logsumexp(0)
        return (structure_scores + errors.double() * (0.7 if loss is tt.hinge_loss else 0)).max() - gold_scores.max()

    for loss in LOSSES:
        scores = clone_with_grad(case)
        actual = loss(
            build(case, scores), y, reduction="none", **({"cost": 0.7} if loss is tt.hinge_loss else {})
        ).cpu()
        expected = torch.stack([compute_expected(b, loss, scores) for b in get_sentence_indices(case)])
        assert_close(actual, expected)
        assert_gradients_close(*(compute_gradients(value @ grad_output, scores) for value in (actual, expected)))


@every_factorization
@pytest.mark.parametrize("loss", LOSSES)
def test_gradient_descent_on_any_loss_learns_the_gold(name, loss):
    case = make_case(name)
    y = case.get_structures(sample_valid_indices(case))
    assert not case.build("auto").argmax().equal(y)
    for _ in range(20):
        scores = clone_with_grad(case)
        gradients = iter(compute_gradients(loss(case.build("auto", scores), y, reduction="sum"), scores))
        case = case.with_scores(lambda tensor: tensor - 0.5 * next(gradients))  # noqa: B023
    assert case.build("auto").argmax().equal(y)


@every_factorization
def test_probability_of_a_set_of_parts(name, build):
    case = make_case(name)
    structure = build(case)
    for _ in range(4):
        one, other = (structure.parts(case.get_structures(sample_valid_indices(case)))[0].cpu() > 0 for _ in range(2))
        marked = (one | other) & (torch.rand(one.shape) < 0.4)
        expected = []
        for b in get_sentence_indices(case):
            required_parts = {(0, tuple(cell)) for cell in marked[b].nonzero().tolist()}
            expected.append(
                case.compute_probabilities(b)[
                    torch.tensor([required_parts <= set(parts) for _, parts in case.enumerated[b]])
                ].sum()
            )
        assert_close(structure.probability(marked), expected)
