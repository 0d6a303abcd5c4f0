"""The Triton kernels for arc lists, segments and Hessian-vector products against Numba, across several tiles."""

from functools import partial
from math import inf

import pytest
import torch

import treeler_torch as tt
from tests.conftest import TRITON_DEVICE
from treeler_torch.structures.semi_markov import SummedSegmentParts, SummedSemiMarkov

pytest.importorskip("triton")

from treeler_torch.dp.triton_engine import arc_lists, markov, matrix_tree, segments, spans

pytestmark = [pytest.mark.triton, *[pytest.mark.gpu] * (TRITON_DEVICE == "cuda")]
requires_gpu = pytest.mark.skipif(TRITON_DEVICE != "cuda", reason="this is too large for the interpreter")


def make_tree(words, siblings=False, grandchildren=False, slots=None, kind=tt.ProjectiveTree, **options):
    size = words + 1
    if slots:  # the previous word is always a candidate, so there is a tree
        options["candidates"] = (torch.rand(2, size, size) + torch.eye(size).roll(1, 1)).topk(slots, dim=1).indices

    def construct(arcs, *others, backend):
        second_order = {"siblings": others[0]} if siblings else {}
        second_order |= {"grandchildren": others[-2:]} if grandchildren else {}
        return kind(arcs, lengths=[words, words - 2], backend=backend, **second_order, **options)

    return construct, [(2, slots or size, size), *[(2, slots or size, size, size)] * (siblings + 2 * grandchildren)]


def make_chain(size, tags, trigrams=False):
    mask = torch.rand(2, size) < 0.9

    def construct(emissions, transitions, start, end, trigrams=None, *, backend):
        return tt.Chain(emissions, transitions, start=start, end=end, trigrams=trigrams, mask=mask, backend=backend)

    return construct, [(2, size, tags), (tags, tags), (tags,), (tags,), *[(tags,) * 3] * trigrams]


def make_segments(size, max_width, labels, is_summed):
    mask = torch.rand(2, size) < 0.9

    def construct(primary, transitions, start, end, *widths, backend):
        if is_summed:
            scores = SummedSegmentParts(primary, transitions, start, end, *widths)
            return SummedSemiMarkov(scores, mask=mask, backend=backend)
        return tt.SemiMarkov(primary, transitions, start=start, end=end, mask=mask, backend=backend)

    if is_summed:
        return construct, [(2, size, 2 * labels), (labels, labels), (labels,), (labels,), (max_width, labels)]
    return construct, [(2, size, max_width, labels), (2, size - 1, labels, labels), (labels,), (labels,)]


def compute_first_order_results(structure, _):
    with torch.no_grad():
        return structure.log_partition(), structure.part_marginals(), structure.max(), structure.argmax()


def compute_hessian_vector_product(structure, scores):
    generator = torch.Generator().manual_seed(0)
    marginals = [part for part in structure.part_marginals() if part is not None]
    directions = [torch.randn(part.shape, generator=generator).to(part) for part in marginals]
    return torch.autograd.grad(marginals, scores, directions)


def assert_matches_numba(make_case, query, dtype, scale=1):
    """Scores are integers, so that there are ties, and some are -inf."""
    construct, shapes = make_case()
    scores = [scale * torch.randn(shape).round().masked_fill(torch.rand(shape) < 0.01, -inf) for shape in shapes]
    results = []
    for backend, device, score_dtype in [("triton", TRITON_DEVICE, dtype), ("numba", "cpu", torch.float64)]:
        leaves = [tensor.to(device, score_dtype, copy=True).requires_grad_() for tensor in scores]
        structure = construct(*leaves, backend=backend)
        results.append(query(structure, leaves))
    assert structure.log_partition().isfinite().any()
    tolerance = 1e-9 if dtype is torch.float64 else 1e-4
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance, check_device=False, check_dtype=False)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(arc_lists, "_BLOCK_SIZE", 32)
    monkeypatch.setattr(markov, "_MAX_TILE_SOURCES", 2)
    monkeypatch.setattr(markov, "_MAX_TILE_TERMS", 16)
    monkeypatch.setattr(markov, "_TILE_STEPS", 2)
    monkeypatch.setattr(matrix_tree, "_TILES", {8: (4, 4)})
    monkeypatch.setattr(matrix_tree, "_LOG_SPACE_TILE_SIZE", 4)
    monkeypatch.setattr(segments, "_MAX_LABEL_BLOCK", 2)
    monkeypatch.setattr(segments, "_MAX_TILE_SIZE", 4)
    monkeypatch.setattr(spans, "_SHORT_TILE", (4, 4, 1))
    monkeypatch.setattr(spans, "_SIBLING_TILE", (4, 4, 1))


SMALL_CASES = {
    "arc-lists": partial(make_tree, 10, True, True, slots=9, single_root=False),
    "segments": partial(make_segments, 7, 5, 3, is_summed=False),
    "segments-summed": partial(make_segments, 7, 5, 3, is_summed=True),
}
LARGE_CASES = {
    "arc-lists": partial(make_tree, 100, True, True, slots=17),
    "arc-lists-unpruned": partial(make_tree, 40, True, True),
    "segments": partial(make_segments, 300, 80, 70, is_summed=False),
    "segments-summed": partial(make_segments, 10_000, 400, 12, is_summed=True),
}
SMALL_HESSIAN_CASES = {
    "bigram": partial(make_chain, 20, 3),
    "trigram": partial(make_chain, 5, 3, trigrams=True),
    "matrix-tree": partial(make_tree, 6, kind=tt.NonProjectiveTree),
    "cky": partial(make_tree, 7, kind=tt.SpanTree),
    "eisner": partial(make_tree, 6),
    "sibling": partial(make_tree, 6, siblings=True),
}
LARGE_HESSIAN_CASES = {
    "bigram-9-tags": partial(make_chain, 2000, 9),
    "bigram-45-tags": partial(make_chain, 100, 45),
    "bigram-130-tags": partial(make_chain, 50, 130),
    "trigram": partial(make_chain, 50, 12, trigrams=True),
    "matrix-tree": partial(make_tree, 110, kind=tt.NonProjectiveTree),
    "cky": partial(make_tree, 150, kind=tt.SpanTree),
    "eisner": partial(make_tree, 110),
    "sibling": partial(make_tree, 70, siblings=True),
}


@pytest.mark.slow
@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("name", SMALL_CASES)
def test_sums_and_decoding_with_small_tiles(name):
    assert_matches_numba(SMALL_CASES[name], compute_first_order_results, torch.float64)


@requires_gpu
@pytest.mark.parametrize("name", LARGE_CASES)
def test_sums_and_decoding_in_float32(name):
    assert_matches_numba(LARGE_CASES[name], compute_first_order_results, torch.float32)


@pytest.mark.slow
@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("name", SMALL_HESSIAN_CASES)
def test_hessian_vector_product_with_small_tiles(name):
    assert_matches_numba(SMALL_HESSIAN_CASES[name], compute_hessian_vector_product, torch.float32)


@pytest.mark.slow
@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("name", ["bigram", "matrix-tree"])
def test_hessian_vector_product_where_scaled_weights_lose_range(name):
    """Ties keep the product from vanishing. Differences of 200 are far beyond the range of float32 weights."""
    assert_matches_numba(SMALL_HESSIAN_CASES[name], compute_hessian_vector_product, torch.float32, scale=200)


@requires_gpu
@pytest.mark.parametrize("name", LARGE_HESSIAN_CASES)
def test_hessian_vector_product_in_float32(name):
    assert_matches_numba(LARGE_HESSIAN_CASES[name], compute_hessian_vector_product, torch.float32)


@pytest.mark.slow
def test_gold_segments_that_cross_a_block_of_steps():
    construct, shapes = make_segments(150, 7, 2, is_summed=True)
    scores = [torch.randn(shape, dtype=torch.float64, device=TRITON_DEVICE, requires_grad=True) for shape in shapes]
    tags = torch.tensor([[0] * 140 + [1] * 10, [1] * 30 + [3] + [1] * 40 + [0] * 79])
    totals = [construct(*scores, backend=backend).score(tags) for backend in ("triton", "torch")]
    torch.testing.assert_close(*((total, torch.autograd.grad(total.sum(), scores)) for total in totals))


def test_arc_lists_beyond_int32_offsets_are_rejected():
    arcs = torch.zeros(1, 1, 1, device=TRITON_DEVICE).expand(1, 4, 10_000)
    trees = tt.ProjectiveTree(arcs, candidates=torch.zeros_like(arcs, dtype=torch.int64), backend="triton")
    with pytest.raises(ValueError, match="got K = 4 and N = 9999"):
        trees.argmax()
