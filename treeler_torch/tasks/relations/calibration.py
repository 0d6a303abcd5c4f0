"""Platt scaling of the probability that a relation and both of its predicted entities are correct."""

from collections.abc import Sequence

import numpy as np

IDENTITY = (1.0, 0.0)  # the slope and the intercept that change nothing

_EPSILON = 1e-4  # bounds the logits
_PRIOR_PRECISION = 1.0  # of a Gaussian prior at `IDENTITY`
_STEP_COUNT = 500
_BIN_COUNT = 10


def calibrate_probabilities(probabilities: np.ndarray, parameters: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return `sigmoid(slope * logit(probabilities) + intercept)` for `parameters = (slope, intercept)`."""
    return 1 / (1 + np.exp(-_build_design_matrix(probabilities) @ np.asarray(parameters)))


def fit_calibration(probabilities: np.ndarray, is_correct: np.ndarray) -> list[float]:
    """Return the slope and the intercept that best predict `is_correct` `[R]` from `probabilities` `[R]`."""
    # Platt's smoothed targets keep a small dev set with no errors from giving probabilities of 1.
    targets = np.where(is_correct, 1 - 1 / (is_correct.sum() + 2), 1 / ((~is_correct).sum() + 2))
    design, parameters = _build_design_matrix(probabilities), np.array(IDENTITY)
    # This bounds the Hessian, so unlike Newton's method every step lowers the loss.
    step_matrix = np.linalg.inv(design.T @ design / 4 + _PRIOR_PRECISION * np.eye(2))
    for _ in range(_STEP_COUNT):
        residuals = calibrate_probabilities(probabilities, parameters) - targets
        parameters -= step_matrix @ (design.T @ residuals + _PRIOR_PRECISION * (parameters - IDENTITY))
    return parameters.tolist()


def compute_calibration_error(probabilities: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over 10 bins of equal width, as a percentage."""
    bins = np.minimum(probabilities * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, probabilities - is_correct)).sum()) / max(len(bins), 1)


def _build_design_matrix(probabilities: np.ndarray) -> np.ndarray:
    """Return the logit of each probability and a constant 1, as `[R, 2]`."""
    clipped = probabilities.astype(np.float64).clip(_EPSILON, 1 - _EPSILON)
    return np.column_stack([np.log(clipped / (1 - clipped)), np.ones(len(clipped))])
