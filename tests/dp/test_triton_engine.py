"""The fused kernels past the edges of their tiles, what they cost in operations, and when they refuse to run."""

import os
import subprocess
import sys
from functools import partial
from math import inf, nan

import pytest
import torch

import treeler_torch as tt
from tests.conftest import TRITON_DEVICE
from tests.dp.test_numba_engine import make_chain, make_chart, make_second_order_tree, sample_normal
from tests.enumeration import make_case
from treeler_torch.dp.engine_selection import select_engine, select_static_engine
from treeler_torch.dp.recurrences import Markov

pytest.importorskip("triton")

import triton.language as tl
from triton.runtime.errors import InterpreterError

from treeler_torch.dp.triton_engine import independent, markov, matrix_tree, spans
from treeler_torch.triton_support import launch
from treeler_torch.triton_support.launch import Kernel

pytestmark = [pytest.mark.triton, *[pytest.mark.gpu] * (TRITON_DEVICE == "cuda")]
requires_gpu = pytest.mark.skipif(TRITON_DEVICE != "cuda", reason="this needs a GPU")


def make_unigram_chain(words, tags):
    return partial(tt.Chain, mask=torch.rand(3, words) < 0.85), [sample_normal(3, words, tags)]


def make_single_tree(kind, words):
    return kind, [sample_normal(1, words + 1, words + 1)]


def check_against_numba(make, transform, dtype=torch.float64):
    torch.manual_seed(0)
    construct, scores = make()
    scores = [transform(tensor).to(dtype) for tensor in scores]

    def run_queries(structure):
        sums = structure.log_partition(), structure.part_marginals()
        return *sums, structure.max(), structure.argmax(), tt.hinge_loss(structure, y, 0.7, "none")

    y = construct(*(tensor + torch.randn_like(tensor) for tensor in scores)).argmax()
    actual = run_queries(construct(*(tensor.to(TRITON_DEVICE) for tensor in scores), backend="triton", validate=False))
    expected = run_queries(construct(*(tensor.double() for tensor in scores), backend="numba", validate=False))
    tolerance = 1e-9 if dtype == torch.float64 else 1e-5
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, check_device=False, check_dtype=False)


def round_and_forbid(scores):
    return scores.round().masked_fill(torch.rand(scores.shape) < 0.05, -inf)


PAST_SMALL_TILES = {
    "unigram": partial(make_unigram_chain, 5, 11),
    "bigram": partial(make_chain, 6, 9),
    "bigram-one-tag": partial(make_chain, 5, 1),
    "bigram-per-position": partial(make_chain, 6, 5, per_position=True),
    "trigram": partial(make_chain, 5, 5, order=3),
    "trigram-one-tag": partial(make_chain, 5, 1, order=3),
    "trigram-per-position": partial(make_chain, 5, 5, order=3, per_position=True),
    "cky": partial(make_chart, tt.SpanTree, 10),
    "eisner": partial(make_chart, tt.ProjectiveTree, 9),
    "sibling-multi-root": partial(make_second_order_tree, 8, 1, single_root=False),
    "matrix-tree": partial(make_chart, tt.NonProjectiveTree, 9),
    "matrix-tree-log-space": partial(make_chart, tt.NonProjectiveTree, 9),
    "matrix-tree-multi-root": partial(make_chart, tt.NonProjectiveTree, 8, single_root=False),
}


@pytest.mark.parametrize("name", PAST_SMALL_TILES)
def test_several_tiles_along_every_axis(name, monkeypatch):
    """Small tiles keep this short. On a GPU they also give each cell to many threads."""
    monkeypatch.setattr(spans, "_SHORT_TILE", (4, 4, 1))
    monkeypatch.setattr(matrix_tree, "_TILES", {} if name.endswith("log-space") else {16: (4, 4)})
    monkeypatch.setattr(matrix_tree, "_LOG_SPACE_TILE_SIZE", 4)
    monkeypatch.setattr(spans, "_SIBLING_TILE", (4, 4, 1))
    monkeypatch.setattr(independent, "_TILE_SIZE", 4)
    for constant, value in {
        "_MAX_TILE_SOURCES": 4,
        "_MAX_TILE_TERMS": 32,
        "_TILE_STEPS": 2,
        "_MAX_TILE_PARTS": 8,
    }.items():
        monkeypatch.setattr(markov, constant, value)
    check_against_numba(PAST_SMALL_TILES[name], round_and_forbid)


PAST_ONE_TILE = {
    "unigram": partial(make_unigram_chain, 2, 1030),
    "bigram-130-tags": partial(make_chain, 3, 130),
    "bigram-130-words": partial(make_chain, 130, 3),
    "trigram": partial(make_chain, 4, 12, order=3),
    "cky": partial(make_single_tree, tt.SpanTree, 35),
    "eisner": partial(make_single_tree, tt.ProjectiveTree, 34),
    "matrix-tree": partial(make_single_tree, tt.NonProjectiveTree, 34),
}
LARGE = {
    "bigram-10000-words": partial(make_chain, 10_000, 9),
    "bigram-500-tags": partial(make_chain, 50, 500),
    "trigram-45-tags": partial(make_chain, 50, 45, order=3),
    "cky-500": partial(make_chart, tt.SpanTree, 500),
    "cky-labelled": partial(make_chart, tt.SpanTree, 60, 100),
    "eisner-500": partial(make_chart, tt.ProjectiveTree, 500),
    "eisner-labelled": partial(make_chart, tt.ProjectiveTree, 100, 40),
    "sibling-100": partial(make_second_order_tree, 100, 1),
    "sibling-150": partial(make_second_order_tree, 150, 1),
    "bigram-30-tags": partial(make_chain, 300, 30),
    "bigram-64-tags": partial(make_chain, 70, 64),
    "matrix-tree-127": partial(make_chart, tt.NonProjectiveTree, 127),
    "matrix-tree-600": partial(make_chart, tt.NonProjectiveTree, 600),
    "matrix-tree-500": partial(make_chart, tt.NonProjectiveTree, 500),
}


@pytest.mark.parametrize("name", [*PAST_ONE_TILE, *(pytest.param(name, marks=requires_gpu) for name in LARGE)])
def test_shifted_float32_scores_on_tiles_of_full_size(name):
    check_against_numba((PAST_ONE_TILE | LARGE)[name], lambda scores: 3 * scores + 1e4, torch.float32)


@pytest.mark.parametrize("name", ["bigram-130-words", "matrix-tree"])
@pytest.mark.parametrize("scale", [10, 25, 60, 1000])
def test_float32_scores_near_and_past_the_range_of_the_scaled_kernels(name, scale):
    make = PAST_ONE_TILE[name] if TRITON_DEVICE == "cuda" else PAST_SMALL_TILES[name.removesuffix("-130-words")]
    check_against_numba(make, lambda scores: scale * round_and_forbid(3 * scores) / 3, torch.float32)


def test_a_path_that_both_sweeps_underflow_still_wins():
    """Tag 1 starts and ends 120 nats behind, and gains 300 in between."""
    emissions = torch.zeros(1, 32, 2)
    emissions[0, 1:-1, 1], emissions[0, [0, -1], 1] = 10, -120
    transitions = torch.tensor([[0, -inf], [-inf, 0]])
    chain = tt.Chain(emissions.to(TRITON_DEVICE), transitions.to(TRITON_DEVICE), backend="triton")
    log_z, marginals = chain.log_partition_and_marginals()
    assert log_z.item() == pytest.approx(60)
    assert marginals[0, :, 1].tolist() == pytest.approx([1] * 32)


@pytest.mark.parametrize("make", [PAST_SMALL_TILES["bigram"], PAST_SMALL_TILES["matrix-tree"]])
def test_ordinary_scores_stay_in_the_scaled_kernels(make, monkeypatch):
    if TRITON_DEVICE == "cuda":
        pytest.skip("only the interpreter can replace a device function")
    monkeypatch.setattr(markov.scaled, "run_in_log_space", None)
    monkeypatch.setattr(matrix_tree, "sum_in_log_space", None)
    check_against_numba(make, lambda scores: 4 * scores + 100, torch.float32)


def test_a_word_that_only_the_root_can_head_without_a_huge_penalty():
    arcs = sample_normal(1, 6, 6)
    arcs[0, 1:, 5] = -1e30
    actual = tt.NonProjectiveTree(arcs.to(TRITON_DEVICE), backend="triton").log_partition_and_marginals()
    exact = tt.NonProjectiveTree(arcs.masked_fill(arcs == -1e30, -inf)).log_partition_and_marginals()
    torch.testing.assert_close(actual, exact, check_device=False)


@pytest.mark.parametrize("kind", [tt.ProjectiveTree, tt.NonProjectiveTree, tt.SpanTree])
def test_a_nan_in_any_cell_that_counts_comes_out(kind):
    """Each sentence has it in another cell."""
    is_valid = kind(torch.zeros(1, 4, 4)).get_valid_mask().flatten()
    scores = sample_normal(16, 4, 4).masked_fill(torch.eye(16).bool().view(16, 4, 4), nan)
    structure = kind(scores.to(TRITON_DEVICE), backend="triton")
    assert structure.log_partition().isnan().cpu().equal(is_valid)
    assert structure.max().isnan().cpu().equal(is_valid)


@requires_gpu
def test_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("this needs 24 GiB on the GPU")
    arcs, siblings = torch.randn(1025, 128, 128, device="cuda"), torch.randn(1025, 128, 128, 128, device="cuda")
    actual = tt.ProjectiveTree(arcs, siblings=siblings, backend="triton").part_marginals().siblings[-1:]
    expected = tt.ProjectiveTree(arcs[-1:].cpu(), siblings=siblings[-1:].cpu()).part_marginals().siblings
    torch.testing.assert_close(actual.cpu(), expected)


def test_scores_that_are_strided_or_misaligned():
    emissions, transitions = (sample_normal(*shape).to(TRITON_DEVICE) for shape in [(3, 3, 3), (3, 3)])
    actual, expected = (
        tt.Chain(emissions[1:], transitions.T, start=transitions[:, 1], backend=backend).part_marginals()
        for backend in ("triton", "torch")
    )
    torch.testing.assert_close(actual, expected)


@requires_gpu
def test_trigram_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("this needs 40 GiB on the GPU")
    trigrams, tags = torch.zeros(1300, 1300, 1300, device="cuda"), [1299, 1298, 1297]
    trigrams[*tags] = 60
    structure = tt.Chain(torch.zeros(1, 3, 1300, device="cuda"), trigrams=trigrams)
    assert structure.argmax().tolist() == [tags]
    assert structure.part_marginals().trigrams[*tags].item() == pytest.approx(1)


def test_a_recurrence_without_a_kernel_is_refused():
    class Unknown(Markov):
        pass

    problem = make_case("bigram", [2]).build("triton", device=TRITON_DEVICE).problem()
    with pytest.raises(ValueError, match=r'backend="triton".* no kernel for Unknown'):
        select_engine(problem._replace(recurrence=Unknown()), "triton", "decode")


def test_a_sentence_too_long_for_the_offsets_is_refused():
    with pytest.raises(ValueError, match="at most 16384 for trees, got 20000"):
        tt.SpanTree(torch.zeros(1, 1, 1, device=TRITON_DEVICE).expand(1, 20_000, 20_000), backend="triton").max()


@pytest.mark.parametrize(
    ("setup", "reason"),
    [("", "needs CUDA, or the CPU with TRITON_INTERPRET=1"), ("sys.modules['triton'] = None", "`triton` extra")],
)
def test_without_a_gpu_or_without_triton_the_error_says_so(setup, reason):
    script = f"""
import sys, torch, treeler_torch as tt
{setup}
tt.Chain(torch.zeros(1, 2, 3), backend="triton").argmax()
"""
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    failed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert failed.stderr.splitlines()[-1].startswith('ValueError: backend="triton" cannot run this')
    assert reason in failed.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "query", "expected"),
    [("bigram", "decode", "TritonEngine"), ("matrix-tree", "decode", "TritonEngine"), ("eisner", "topk", "HostEngine")],
)
def test_auto_on_cuda_selects_kernels_or_the_host(name, query, expected, monkeypatch):
    monkeypatch.setattr(launch, "get_unsupported_reason", lambda device: None)
    recurrence = make_case(name, [2]).build("auto").get_recurrence()
    selection = select_static_engine.__wrapped__(recurrence.name, torch.device("cuda"), "auto", query)
    assert type(selection.engine).__name__ == expected


def test_auto_on_cuda_without_triton_selects_the_host(monkeypatch):
    monkeypatch.setattr(launch, "get_unsupported_reason", lambda device: "there is no C compiler")
    recurrence = make_case("bigram", [2]).build("auto").get_recurrence()
    assert select_static_engine.__wrapped__(recurrence.name, torch.device("cuda"), "auto", "decode").is_on_host


@Kernel
def rotate(cells: tl.tensor, BARRIERS: tl.constexpr, SIZE: tl.constexpr):
    tl.store(cells + tl.arange(0, SIZE), tl.arange(0, SIZE))
    if BARRIERS > 0:
        tl.debug_barrier()
    following = tl.load(cells + (tl.arange(0, SIZE) + 1) % SIZE)
    if BARRIERS > 1:
        tl.debug_barrier()
    tl.store(cells + tl.arange(0, SIZE), following)


@pytest.mark.skipif(TRITON_DEVICE != "cpu", reason="only the interpreter is watched")
@pytest.mark.parametrize(
    ("programs", "barriers", "size", "message"),
    [
        (1, 0, 4, "between a store and a load"),
        (1, 1, 4, "between a load and a store"),
        (2, 2, 4, "another program"),
        (1, 2, 8, "out of bounds"),
    ],
)
def test_these_tests_would_notice_a_race(programs, barriers, size, message):
    with pytest.raises(InterpreterError, match=message):
        rotate(programs, torch.zeros(4), barriers, size, warps=4)
