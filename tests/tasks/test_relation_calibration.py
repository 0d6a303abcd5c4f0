import numpy as np
import pytest

from treeler_torch.tasks.relations.calibration import (
    calibrate_probabilities,
    compute_calibration_error,
    fit_calibration,
)


def test_the_fit_recovers_the_true_probabilities():
    generator = np.random.default_rng(0)
    logits = generator.normal(1, 3, 5_000)
    overconfident, expected = 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-(0.5 * logits - 1)))
    is_correct = generator.random(len(logits)) < expected
    calibrated = calibrate_probabilities(overconfident, fit_calibration(overconfident, is_correct))
    np.testing.assert_allclose(calibrated, expected, atol=0.04)


def test_a_small_dev_set_without_errors_gives_no_certainty():
    probabilities = np.full(8, 0.99999)
    calibrated = calibrate_probabilities(probabilities, fit_calibration(probabilities, np.ones(8, bool)))
    assert calibrated == pytest.approx(0.9, abs=0.03)


def test_calibration_error_weights_each_bin_by_its_size():
    error = compute_calibration_error(np.array([1, 1, 1, 0.2]), np.array([True, True, False, True]))
    assert error == pytest.approx(100 * (3 / 4 * 1 / 3 + 1 / 4 * 0.8))
