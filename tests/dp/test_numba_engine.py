"""The compiled kernels at sizes too large to enumerate, which exercise vectors, blocks and threads."""

from collections import Counter
from functools import partial
from math import inf

import numpy as np
import pytest
import torch

import treeler_torch as tt
from tests.enumeration import make_case
from treeler_torch.dp import numba_engine
from treeler_torch.dp.numba_engine.nonprojective import wilson
from treeler_torch.structures.semi_markov import SummedSegmentParts, SummedSemiMarkov


def sample_normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def make_chain(length, tag_count, order=2, per_position=False):
    tables = [
        sample_normal(*((3, length - n + 1) if per_position else ()), *[tag_count] * n) for n in range(2, order + 1)
    ]
    mask = torch.rand(3, length) < 0.85

    def construct(emissions, start, end, transitions, trigrams=None, **options):
        return tt.Chain(emissions, transitions, start=start, end=end, trigrams=trigrams, mask=mask, **options)

    return construct, [sample_normal(3, length, tag_count), sample_normal(tag_count), sample_normal(tag_count), *tables]


def make_chart(structure_class, length, *labels, **layout):
    lengths = torch.tensor([length, length // 2, length - 1])
    return partial(structure_class, lengths=lengths, **layout), [sample_normal(3, length + 1, length + 1, *labels)]


def make_second_order_tree(length, tensor_count, candidate_count=None, single_root=True):
    size = length + 1
    layout = {"lengths": torch.tensor([length, length // 2, length - 1]), "single_root": single_root}
    if candidate_count:
        layout["candidates"] = (
            (torch.rand(3, size, size) + torch.eye(size).roll(1, 1)).topk(candidate_count, dim=1).indices
        )

    def construct(arcs, siblings=None, *grandchildren, **options):
        return tt.ProjectiveTree(arcs, siblings=siblings, grandchildren=grandchildren or None, **layout, **options)

    return construct, [
        sample_normal(3, candidate_count or size, size),
        *(sample_normal(3, candidate_count or size, size, size) for _ in range(tensor_count)),
    ]


LARGE_CASES = {
    **{f"bigram-{tag_count}": partial(make_chain, 150, tag_count) for tag_count in (1, 8, 17, 33, 50, 83)},
    "bigram-per-position": partial(make_chain, 20, 11, per_position=True),
    "trigram": partial(make_chain, 90, 10, order=3),
    "trigram-one-tag": partial(make_chain, 5, 1, order=3),
    "trigram-per-position": partial(make_chain, 9, 9, order=3, per_position=True),
    "segments": lambda: (
        partial(tt.SemiMarkov, lengths=[30, 7, 22]),
        [sample_normal(3, 30, 11, 9), sample_normal(9, 9)],
    ),
    "cky": partial(make_chart, tt.SpanTree, 41),
    "cky-labelled": partial(make_chart, tt.SpanTree, 16, 19),
    "eisner": partial(make_chart, tt.ProjectiveTree, 40),
    "eisner-multi-root": partial(make_chart, tt.ProjectiveTree, 23, single_root=False),
    "sibling": partial(make_second_order_tree, 25, 1),
    "sibling-multi-root": partial(make_second_order_tree, 16, 1, single_root=False),
    "grandchild": partial(make_second_order_tree, 19, 3),
    "grandchild-pruned": partial(make_second_order_tree, 33, 3, candidate_count=9, single_root=False),
    "eisner-pruned": partial(make_second_order_tree, 24, 0, candidate_count=5),
    "matrix-tree": partial(make_chart, tt.NonProjectiveTree, 40),
    "matrix-tree-multi-root": partial(make_chart, tt.NonProjectiveTree, 23, single_root=False),
}


def make_alignment(**options):
    layout = {"lengths": [60, 41, 30], "column_lengths": [29, 9, 29]}
    return partial(tt.Alignment, **layout, **options), [sample_normal(3, 60, 29)]


def make_ctc():
    layout = {"targets": torch.randint(1, 5, (3, 17)), "lengths": [70, 50, 9], "target_lengths": [17, 11, 0]}
    return partial(tt.CTC, **layout), [sample_normal(3, 70, 5)]


def make_summed_segments():
    def construct(*scores, **options):
        return SummedSemiMarkov(SummedSegmentParts(*scores), lengths=[30, 7, 22], **options)

    return construct, [sample_normal(*shape) for shape in [(3, 30, 38), (19, 19), (19,), (19,), (5, 19)]]


# These never lose range, so they have no fallback.
LOG_SPACE_CASES = {
    "ctc": make_ctc,
    "monotonic": partial(make_alignment, steps="monotonic"),
    "dtw": partial(make_alignment, steps="dtw"),
    "dtw-band": partial(make_alignment, steps="dtw", band=11),
    "summed-segments": make_summed_segments,
}


def compute_scaled_log_z(structure):
    """Return log Z from the vector kernels alone: NaN where they would fall back on log space."""
    problem = structure.problem()
    return numba_engine._KERNELS[type(problem.recurrence)].compute_log_partition(problem, 1)[0]


@pytest.mark.parametrize("name", LARGE_CASES | LOG_SPACE_CASES)
@pytest.mark.parametrize(("scale", "forbidden_rate"), [(1, 0), (8, 0.05), (1000, 0)])
@pytest.mark.slow
def test_agrees_with_the_torch_engine(name, scale, forbidden_rate):
    torch.manual_seed(0)
    construct, scores = (LARGE_CASES | LOG_SPACE_CASES)[name]()
    scores = [(scale * t).masked_fill(torch.rand(t.shape) < forbidden_rate, -inf).requires_grad_() for t in scores]
    results = []
    for backend in ("numba", "torch"):
        structure = construct(*scores, backend=backend)
        entropy = structure.entropy()
        entropy_gradients = torch.autograd.grad(entropy.sum(), scores)
        results.append(
            (structure.log_partition(), structure.part_marginals(), structure.argmax(), entropy, entropy_gradients)
        )
    torch.testing.assert_close(*results, atol=1e-7, rtol=1e-9)
    if scale < 1000 and not structure.labelled and name not in ("segments", *LOG_SPACE_CASES):
        assert np.isnan(compute_scaled_log_z(structure)).tolist() == structure.log_partition().isinf().tolist()


@pytest.mark.parametrize("name", ["bigram-8", "bigram-17"])
@pytest.mark.parametrize(("scale", "forbidden_rate"), [(1, 0), (8, 0.5), (1000, 0.05)])
@pytest.mark.slow
def test_messages_agree_with_the_torch_engine(name, scale, forbidden_rate):
    construct, scores = LARGE_CASES[name]()
    scores = [(scale * t).masked_fill(torch.rand(t.shape) < forbidden_rate, -inf).requires_grad_() for t in scores]
    scores[0], upstream, results = sample_normal(*scores[0].shape).requires_grad_(), torch.rand(scores[0].shape), []
    for backend in ("numba", "torch"):
        log_marginals = construct(*scores, backend=backend).log_marginals()
        results.append((log_marginals, torch.autograd.grad(log_marginals, scores, upstream.double())))
    assert log_marginals.isfinite().any()
    torch.testing.assert_close(*results, atol=1e-7, rtol=1e-9)


@pytest.mark.parametrize("name", ["bigram-17", "trigram", "eisner", "grandchild", "matrix-tree"])
@pytest.mark.parametrize("scale", [10, 30, 100, 200])
@pytest.mark.slow
def test_the_lowest_float_as_a_mask_acts_like_minus_infinity(name, scale):
    torch.manual_seed(0)
    for _ in range(10):
        construct, scores = LARGE_CASES[name]()
        masks = [torch.rand(tensor.shape) < 0.15 for tensor in scores]
        exact, finite = (
            construct(*[(scale * tensor).masked_fill(mask, lowest) for tensor, mask in zip(scores, masks, strict=True)])
            for lowest in (-inf, torch.finfo(torch.float64).min)
        )
        valid = exact.log_partition().isfinite()
        torch.testing.assert_close(finite.entropy()[valid], exact.entropy()[valid], atol=1e-7, rtol=0)


def test_a_masked_transition_between_confident_stretches_has_no_weight_in_the_entropy():
    emissions = torch.zeros(1, 124, 2)
    emissions[0, :62, 0] = emissions[0, 62:, 1] = 10
    entropies = [tt.Chain(emissions, torch.tensor([[0, low], [0, 0]])).entropy() for low in (-inf, torch.finfo().min)]
    torch.testing.assert_close(*entropies)


@pytest.mark.parametrize("name", ["bigram-17", "eisner", "sibling", "cky", "grandchild", "matrix-tree"])
def test_huge_scores_leave_the_fast_path(name):
    torch.manual_seed(0)
    construct, scores = LARGE_CASES[name]()
    assert np.isnan(compute_scaled_log_z(construct(*(1000 * tensor for tensor in scores)))).any()


@pytest.mark.parametrize("structure_class", [tt.ProjectiveTree, tt.SpanTree])
@pytest.mark.parametrize("scale", [0, 10])
@pytest.mark.slow
def test_long_sentences_are_rescaled_and_not_recomputed_in_log_space(structure_class, scale):
    torch.manual_seed(0)
    structure = structure_class(scale * sample_normal(1, 501, 501))
    assert np.isfinite(compute_scaled_log_z(structure)).all()
    exact_log_z, (exact_marginals, *_) = numba_engine.forest.compute_log_partition(structure.problem(), True)
    torch.testing.assert_close(structure.log_partition().numpy(), exact_log_z)
    torch.testing.assert_close(structure.marginals().numpy(), exact_marginals)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.slow
def test_float32_marginals_of_a_10000_position_chain(backend):
    torch.manual_seed(0)
    emissions, transitions = 3 * torch.randn(1, 10_000, 9), 3 * torch.randn(9, 9)
    exact = tt.Chain(emissions.double(), transitions.double(), backend="numba" if backend == "torch" else "torch")
    assert (tt.Chain(emissions, transitions, backend=backend).marginals() - exact.marginals()).abs().max() < 1e-6


@pytest.mark.parametrize("single_root", [True, False])
def test_walks_trapped_in_a_cycle_still_sample_exactly(single_root, monkeypatch):
    case, count = make_case("matrix-tree" if single_root else "matrix-tree-multi-root", [3]), 20_000
    case.scores[0][0, [2, 3], [3, 2]] += 6.5
    fallback_counts, by_conditioning = [], wilson.sample_by_conditioning

    def count_fallbacks(compute_log_partition, problem, generator):
        fallback_counts.append(len(problem.primary_scores))
        return by_conditioning(compute_log_partition, problem, generator)

    monkeypatch.setattr(wilson, "sample_by_conditioning", count_fallbacks)
    sample_counts = Counter(map(tuple, case.build("numba").sample(count)[0].tolist()))
    assert 0.01 < sum(fallback_counts) / count < 0.9
    for (heads, _), probability in zip(case.enumerated[0], case.compute_probabilities(0), strict=True):
        assert abs(sample_counts[tuple(heads)] - count * probability) < 4 * (count * probability).sqrt() + 1


@pytest.mark.parametrize("single_root", [True, False])
def test_chu_liu_edmonds_is_the_limit_of_the_matrix_tree_sum(single_root):
    torch.manual_seed(0)
    arcs = sample_normal(20, 31, 31)
    arcs = arcs + arcs.mT * 0.9  # nearly symmetric, so that cycles abound
    low_temperature_marginals = tt.NonProjectiveTree(arcs * 1e6, single_root=single_root).marginals()
    assert tt.chu_liu_edmonds(arcs, single_root=single_root).equal(low_temperature_marginals.argmax(1)[:, 1:])
