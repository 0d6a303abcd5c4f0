import numba
import numpy as np

from treeler_torch.numba_support import simd


@numba.njit
def apply_in_place(function, values):
    for start in range(0, len(values), simd.LANES):
        count = len(values) - start
        simd.store_masked(values, start, count, function(simd.load_masked(values, start, count, 0)))


def test_exp_is_accurate_over_its_whole_range():
    x = np.concatenate([np.linspace(-708, 709, 20_001), np.linspace(-1, 1, 2_000)])
    result = x.copy()
    apply_in_place(simd.exp, result)
    assert np.abs(result / np.exp(x) - 1).max() < 5e-16


def test_exp_of_special_values_and_a_partial_store():
    values = np.array([-np.inf, -709, 0, np.nan, 7, 7])
    apply_in_place(simd.exp, values[:4])
    np.testing.assert_equal(values, [0, 0, 1, np.nan, 7, 7])


def test_log_is_accurate_over_its_whole_range():
    x = np.concatenate([np.logspace(-306, 307, 20_000), np.linspace(0.5, 2, 2_000), 1 + np.logspace(-15, -1, 100)])
    result = x.copy()
    apply_in_place(simd.log, result)
    np.testing.assert_allclose(result, np.log(x), rtol=5e-16, atol=0)


def test_log_of_special_values():
    values = np.array([0, 1, np.nan])
    apply_in_place(simd.log, values)
    np.testing.assert_equal(values, [-np.inf, 0, np.nan])
