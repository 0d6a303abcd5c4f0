"""The same queries on generated lengths, masks and scales."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.enumeration import forbid_randomly, make_case
from tests.structures.contract.checks import check_best, check_sums, every_factorization


@pytest.mark.slow
@every_factorization
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=3).filter(any),
    scale=st.sampled_from([0.1, 3, 40, 400, 1e4]),
    shift=st.sampled_from([0, 1e4]),
    forbidden_rate=st.sampled_from([0, 0.1, 0.5]),
    seed=st.integers(0, 1000),
)
def test_random_lengths_masks_and_scales(name, build, lengths, scale, shift, forbidden_rate, seed):
    case = (
        make_case(name, lengths, seed)
        .with_scores(lambda t: t * scale + shift)
        .with_scores(forbid_randomly(forbidden_rate))
    )
    case = case.with_nan_in_ignored_cells()
    check_sums(case, build(case), 1e-8)
    check_best(case, build(case), 1e-9, k=3)
