"""log Z, marginals, entropy and the k best structures."""

import pytest
import torch

from tests.enumeration import FACTORIZATIONS, forbid_randomly, make_case
from tests.structures.contract.checks import (
    LOSSES,
    assert_close,
    check_best,
    check_sums,
    every_factorization,
    sample_valid_indices,
)


@every_factorization
@pytest.mark.parametrize("forbidden_rate", [0, 0.15])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-5)])
def test_sums_and_best_structures(name, build, forbidden_rate, dtype, tolerance):
    case = (
        make_case(name)
        .with_scores(forbid_randomly(forbidden_rate))
        .with_nan_in_ignored_cells()
        .with_scores(lambda t: t.to(dtype))
    )
    original_scores = [tensor.clone() for tensor in case.scores if tensor is not None]
    structure = build(case)
    check_sums(case, structure, tolerance)
    check_best(case, structure, tolerance)
    assert structure.log_partition().dtype == structure.marginals().dtype == structure.max().dtype == dtype
    torch.testing.assert_close(
        [t for t in case.scores if t is not None], original_scores, equal_nan=True, atol=0, rtol=0
    )


@pytest.mark.parametrize("name", [name for name in FACTORIZATIONS if not name.startswith(("segments", "dtw"))])
def test_adding_1e4_to_every_float32_score_changes_nothing(name, build):
    case = make_case(name).with_scores(lambda t: (t.float() * 64).round() / 64)
    y = case.get_structures(sample_valid_indices(case))
    unshifted, shifted = build(case), build(case.with_scores(lambda t: t + 1e4))
    assert_close(shifted.marginals(), unshifted.marginals().cpu(), 1e-6)
    assert_close(shifted.entropy(), unshifted.entropy().cpu(), 1e-6)
    assert_close(shifted.kl(unshifted), torch.zeros(len(y)), 1e-6)
    for loss in LOSSES:
        assert_close(loss(shifted, y, reduction="none"), loss(unshifted, y, reduction="none").cpu(), 1e-6)
