"""Samples follow the distribution."""

import torch

from tests.enumeration import forbid_randomly, make_case
from tests.structures.contract.checks import every_factorization, get_sentence_indices


def make_sampling_case(name):
    return make_case(name, [4, 0, 3]).with_scores(forbid_randomly(0.05)).with_nan_in_ignored_cells()


def draw_samples(case, build, backend, device):
    """Return samples [B, count, ...]. Some engines draw one sample at a time, so the batch is repeated."""
    is_interpreted = (backend, device) == ("triton", "cpu")
    repeat_count, sample_count = (20, 25) if is_interpreted else (100, 300) if backend == "numba" else (500, 8)
    samples = build(case.repeat(repeat_count)).sample(sample_count, torch.Generator(device).manual_seed(1)).cpu()
    return samples.unflatten(0, (repeat_count, -1)).transpose(0, 1).flatten(1, 2)


def compute_max_z_score(case, samples):
    """Return the largest z-score among each structure's count and the samples' total log-probability.

    The total is the most powerful test against a wrong temperature, and the counts detect local errors.
    """
    z_scores, total_error, total_variance = [], 0.0, 0.0
    for b in get_sentence_indices(case):
        probabilities = case.compute_probabilities(b)
        if not probabilities.any():
            assert (samples[b] == -100).all()
            continue
        counts = torch.zeros_like(probabilities)
        for y, count in zip(*samples[b].unique(dim=0, return_counts=True), strict=True):
            counts[case.find_index(b, y)] = count
        assert not counts[probabilities == 0].any()
        counts, probabilities = counts[probabilities > 0], probabilities[probabilities > 0]
        expected, log_probabilities = counts.sum() * probabilities, probabilities.log()
        z_scores.append((((counts - expected).abs() - 2) / (expected * (1 - probabilities)).sqrt()).max())
        total_error += (counts - expected) @ log_probabilities
        total_variance += expected @ (log_probabilities - probabilities @ log_probabilities) ** 2
    return max([*z_scores, abs(total_error) / (total_variance + 1e-12) ** 0.5])


@every_factorization
def test_samples_follow_the_distribution(name, build, backend, device):
    case = make_sampling_case(name)
    assert compute_max_z_score(case, draw_samples(case, build, backend, device)) < 4


@every_factorization
def test_the_statistic_rejects_a_wrong_temperature_at_the_smallest_sample_size(name):
    case = make_sampling_case(name)
    tempered = case.with_scores(lambda tensor: 0.75 * tensor)
    assert compute_max_z_score(case, draw_samples(tempered, lambda case: case.build("numba"), "triton", "cpu")) > 4


@every_factorization
def test_equal_seeds_give_equal_samples(name, build, device):
    structure = build(make_sampling_case(name))
    first, second = (structure.sample(2, torch.Generator(device).manual_seed(1)) for _ in range(2))
    assert first.equal(second)
