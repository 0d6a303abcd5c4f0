"""Alignments against closed-form counts and the soft-DTW recurrence, and their input checks."""

from itertools import product
from math import comb, inf, log

import pytest
import torch

import treeler_torch as tt


def count_paths(steps, row_count, column_count):
    """Return a Delannoy number for "dtw", and a binomial coefficient for "monotonic"."""
    n, m = row_count - 1, column_count - 1
    return sum(comb(n, k) * comb(m, k) * 2**k for k in range(min(n, m) + 1)) if steps == "dtw" else comb(n, m)


@pytest.mark.parametrize("steps", ["monotonic", "dtw"])
def test_zero_scores_count_the_paths(backend, device, steps):
    sizes = [(1, 1), (4, 4), (9, 3), (3, 9), (6, 1)]
    if backend == "numba" or (backend, device) == ("triton", "cuda"):
        sizes += [(1500, 1100)]  # more paths than float64 can count
    lengths, column_lengths = torch.tensor(sizes).T
    scores = torch.zeros(len(sizes), lengths.max(), column_lengths.max(), dtype=torch.float64, device=device)
    alignment = tt.Alignment(scores, steps=steps, lengths=lengths, column_lengths=column_lengths, backend=backend)
    log_z, marginals = alignment.log_partition_and_marginals()
    counts = [count_paths(steps, *size) for size in sizes]
    assert log_z.tolist() == pytest.approx([log(count) if count else -inf for count in counts], rel=1e-12)
    for b, (n, m) in enumerate(sizes):
        i, j = n // 2, m // 2
        expected = counts[b] and count_paths(steps, i + 1, j + 1) * count_paths(steps, n - i, m - j) / counts[b]
        assert marginals[b, i, j].item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("band", [None, 2])
def test_soft_dtw_matches_its_recurrence(backend, device, band):
    distances, gamma = torch.rand(7, 7, dtype=torch.float64, requires_grad=True), 0.1
    costs = {(-1, -1): distances.new_zeros(())}
    for i, j in product(range(7), repeat=2):
        if band is None or abs(i - j) <= band:
            earlier = torch.stack([costs[cell] for cell in [(i - 1, j), (i, j - 1), (i - 1, j - 1)] if cell in costs])
            costs[i, j] = distances[i, j] - gamma * (-earlier / gamma).logsumexp(0)
    alignment = tt.Alignment(-distances[None].to(device) / gamma, steps="dtw", band=band, backend=backend)
    torch.testing.assert_close(-gamma * alignment.log_partition().cpu()[0], costs[6, 6])
    torch.testing.assert_close(alignment.marginals().cpu()[0], torch.autograd.grad(costs[6, 6], distances)[0])


@pytest.mark.parametrize("steps", ["monotonic", "dtw"])
def test_every_band_leaves_a_path_and_agrees_with_masked_scores(steps):
    sizes = [(n, m) for n, m in product(range(25), repeat=2) if (n > 0) == (m > 0) and (steps == "dtw" or m <= n)]
    lengths, column_lengths = torch.tensor(sizes).T
    options = {"steps": steps, "lengths": lengths, "column_lengths": column_lengths}
    scores = torch.randn(len(sizes), 24, 24)
    for band in (1, 3, 10**30):
        banded = tt.Alignment(scores, band=band, **options)
        reference = tt.Alignment(scores, **options).restrict(banded.get_valid_mask())
        assert banded.log_partition().isfinite().all()
        torch.testing.assert_close(banded.log_partition_and_marginals(), reference.log_partition_and_marginals())
        assert banded.argmax().equal(reference.argmax())


@pytest.mark.parametrize("steps", ["monotonic", "dtw"])
def test_exactly_the_paths_have_a_finite_score(steps):
    if steps == "dtw":
        y = torch.tensor(list(product([0, -100], repeat=9))).view(-1, 3, 3)
    else:
        y = torch.tensor(list(product(range(-1, 4), repeat=4)))
    alignment = tt.Alignment(torch.zeros(len(y), y.shape[1], 3), steps=steps, validate=False)
    paths = alignment.topk(20)
    assert y[alignment.score(y) == 0].unique(dim=0).equal(paths.structures[0, paths.valid[0]].unique(dim=0))


def test_errors_name_their_cause():
    scores = torch.zeros(1, 4, 4)
    with pytest.raises(ValueError, match="steps must be"):
        tt.Alignment(scores, steps="ctc")
    with pytest.raises(ValueError, match="band must be"):
        tt.Alignment(scores, band=0.1)
    with pytest.raises(ValueError, match=r"column_lengths\[0\] is 5"):
        tt.Alignment(scores, column_lengths=[5])
    with pytest.raises(ValueError, match="row 2: the path must"):
        tt.crf_loss(tt.Alignment(scores), torch.tensor([[0, 1, 3, 3]]))
    with pytest.raises(ValueError, match="cannot compare alignments"):
        tt.Alignment(scores).kl(tt.Alignment(scores, steps="dtw"))
    around_the_edge = torch.tensor([[[0, 0, 0, 0], *[[-100, -100, -100, 0]] * 3]])
    with pytest.raises(ValueError, match=r"cell \[0, 0\]: the path leaves the band"):
        tt.crf_loss(tt.Alignment(scores, steps="dtw", band=1), around_the_edge)
    with pytest.raises(ValueError, match="no mask of allowed cells forces a path"):
        tt.Alignment(scores, steps="dtw").consistent_with(scores > 0)
