"""Minimum-risk decoding, and the order of tied structures."""

import pytest
import torch

from tests.enumeration import forbid_randomly, make_case
from tests.structures.contract.checks import assert_close, check_best, every_factorization, get_sentence_indices


@every_factorization
def test_minimum_risk(name, build):
    case = make_case(name, [3, 4, 1]).with_scores(forbid_randomly(0.05))
    decoded = build(case).min_risk()
    for b in get_sentence_indices(case):
        probabilities = case.compute_probabilities(b)
        if probabilities.any():
            sets = [{part for part in parts if part[0] == 0} for _, parts in case.enumerated[b]]
            risks = torch.tensor([[len(one ^ other) for other in sets] for one in sets]).double() @ probabilities
            decoded_index = case.find_index(b, decoded[b])
            assert probabilities[decoded_index] > 0
            assert_close(risks[decoded_index], risks[probabilities > 0].min())


@every_factorization
@pytest.mark.parametrize("scale", [0, 0.7])
def test_ties_break_as_on_another_engine(name, build, backend, scale):
    case = make_case(name).with_scores(lambda t: (t * scale).round())
    structure, reference = build(case), case.build("torch" if backend == "numba" else "numba")
    assert structure.argmax().cpu().equal(reference.argmax())
    assert structure.topk(9).structures.cpu().equal(reference.topk(9).structures)
    check_best(case, structure, 0)
