"""NaN scores, half precision, grad modes and empty batches."""

from math import nan

import pytest
import torch

from tests.enumeration import make_case
from tests.structures.contract.checks import (
    LOSSES,
    assert_close,
    clone_with_grad,
    every_factorization,
    get_sentence_indices,
)


@every_factorization
def test_a_nan_score_affects_only_its_sentence(name, build):
    finite_case = make_case(name, [3, 3])
    for tensor, cell in select_unshared_parts(finite_case):
        case = finite_case.with_scores(torch.clone)
        case.scores[tensor][(0, *cell)] = nan
        structure, expected = build(case), build(finite_case)
        for query in ("log_partition", "max", "entropy", "marginals"):
            assert getattr(structure, query)()[0].isnan().any(), query
            assert_close(getattr(structure, query)()[1], getattr(expected, query)()[1].cpu())
        assert (structure.argmax()[0] == -100).all()
        assert (structure.sample(2)[0] == -100).all()
        assert structure.topk(2).valid.tolist() == [[False, False], expected.topk(2).valid[1].tolist()]


def select_unshared_parts(case):
    """Return one part of the first sentence from each score tensor that has a batch axis."""
    _, parts = case.enumerated[0][len(case.enumerated[0]) // 2]
    return {
        tensor: cell for tensor, cell in parts if case.scores[tensor] is not None and not case.is_shared[tensor]
    }.items()


@every_factorization
def test_half_precision_and_modes_without_gradients(name, build, device):
    case = make_case(name, [3, 2]).with_scores(torch.Tensor.bfloat16)
    y = case.get_structures([0, 0])

    def run_queries():
        structure = build(case, clone_with_grad(case))
        structure.sample(1)
        values = structure.log_partition(), structure.marginals(), structure.entropy(), structure.kl(structure)
        return *values, structure.topk(2).scores, *(loss(structure, y) for loss in LOSSES)

    expected = run_queries()
    assert {value.dtype for value in expected} == {torch.float32}
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast(device, torch.bfloat16)):
        with mode:
            torch.testing.assert_close(run_queries(), expected)


@every_factorization
@pytest.mark.parametrize("batch", [0, 2])
def test_batches_without_sentences_or_words(name, build, batch):
    case = make_case(name, [0, 0] if batch else [2])
    if not batch:
        case = case.repeat(0)
    structure = build(case, clone_with_grad(case))
    y = structure.argmax()
    assert y.shape == structure.shape()
    assert structure.sample(2).shape == structure.topk(2).structures.shape == (batch, 2, *y.shape[1:])
    assert structure.marginals().shape == case.scores[0].shape
    expected = [case.score_structures(b).logsumexp(0) for b in get_sentence_indices(case)]
    assert_close(structure.log_partition(), expected)
    for loss in LOSSES:
        value = loss(structure, y, reduction="token_mean") + structure.entropy().sum()
        value.backward()
        assert value.isfinite()
