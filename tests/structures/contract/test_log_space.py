"""Log-marginals, filtered marginals and word weights, on scores whose marginals underflow."""

from math import inf

import pytest
import torch

import treeler_torch as tt
from tests.enumeration import FACTORIZATIONS, forbid_randomly, make_case
from tests.structures.contract.checks import (
    assert_close,
    assert_gradients_close,
    clone_with_grad,
    compute_gradients,
    every_factorization,
    get_sentence_indices,
    sample_valid_indices,
)

every_chain = pytest.mark.parametrize("name", [name for name in FACTORIZATIONS if "gram" in name])


def compute_log_marginals(case, scores):
    """Return a dict from each possible cell of the primary scores to its differentiable log-marginal."""
    log_marginals = {}
    for b in get_sentence_indices(case):
        structure_scores, rows_by_cell = case.score_structures(b, scores), {}
        for row, (_, parts) in enumerate(case.enumerated[b]):
            for tensor_index, cell in parts if structure_scores[row] > -inf else ():
                if tensor_index == 0:
                    rows_by_cell.setdefault((b, *cell), []).append(row)
        log_z = structure_scores[structure_scores > -inf].logsumexp(0)
        log_marginals |= {cell: structure_scores[rows].logsumexp(0) - log_z for cell, rows in rows_by_cell.items()}
    return log_marginals


@every_factorization
@pytest.mark.parametrize(("scale", "forbidden"), [(1, 0.3), (600, 0.1)])
def test_log_marginals_and_their_gradients(name, build, scale, forbidden):
    case = make_case(name).with_scores(lambda tensor: scale * tensor).with_scores(forbid_randomly(forbidden))
    case = case.with_nan_in_ignored_cells()
    scores = clone_with_grad(case)
    actual, expected = build(case, scores).log_marginals().cpu(), compute_log_marginals(case, scores)
    assert set(map(tuple, (actual != -inf).nonzero().tolist())) == set(expected)
    if expected:
        values = torch.stack([actual[cell] for cell in expected]), torch.stack(list(expected.values()))
        assert_close(*values, 1e-8)
        upstream = torch.randn(len(expected), dtype=torch.float64)
        assert_gradients_close(*(compute_gradients(value @ upstream, scores) for value in values))


def score_prefixes(case, b, scores, position):
    """Return each structure's score over the parts that end by `position`, without the end scores."""
    tags = torch.tensor([structure for structure, _ in case.enumerated[b]])
    mask = (tags[:1] != -100) & (torch.arange(tags.shape[1]) <= position)
    own_scores = [t if t is None or shared else t[b : b + 1] for t, shared in zip(scores, case.is_shared, strict=True)]
    prefix = case.construct(*own_scores[:3], None, own_scores[4], mask=mask, backend="torch")
    return prefix.score(tags.where(mask, -100)[None])[0], tags


@every_chain
def test_filtered_marginals_and_their_gradients(name, build):
    case = make_case(name, [3, 0, 2]).with_nan_in_ignored_cells()
    scores = clone_with_grad(case)
    structure = build(case, scores)
    actual = structure.filtered_marginals().cpu()
    expected = torch.zeros_like(actual)
    for b, position in structure.mask.nonzero().tolist():
        prefix_scores, tags = score_prefixes(case, b, scores, position)
        expected[b, position] = expected.new_zeros(actual.shape[2]).index_add(
            0, tags[:, position], prefix_scores.softmax(0)
        )
    assert_close(actual, expected)
    upstream = torch.randn_like(actual)
    assert_gradients_close(*(compute_gradients((value * upstream).sum(), scores) for value in (actual, expected)))


@every_chain
@pytest.mark.parametrize("scale", [1, 600])
def test_word_weights_multiply_conditional_log_probabilities(name, build, scale):
    case = make_case(name).with_scores(lambda tensor: scale * tensor).with_nan_in_ignored_cells()
    y, scores = case.get_structures(sample_valid_indices(case)), clone_with_grad(case)
    weights, expected = torch.rand(y.shape, dtype=torch.float64), []
    for b in get_sentence_indices(case):
        tags = torch.tensor([structure for structure, _ in case.enumerated[b]])
        is_match = torch.nn.functional.pad(tags == y[b], (1, 0), value=True).cumprod(1).bool()
        expected.append(
            -case.score_structures(b, scores)[:, None].where(is_match, -inf).logsumexp(0).diff() @ weights[b]
        )
    values = tt.crf_loss(build(case, scores), y, "none", weights=weights).cpu(), torch.stack(expected)
    assert_close(*values, 1e-8)
    assert_gradients_close(*(compute_gradients(value.sum(), scores) for value in values))
