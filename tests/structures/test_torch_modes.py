"""Structures under tracers, deterministic algorithms, activation checkpointing and in-place edits."""

from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel.distributed import _find_tensors
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import treeler_torch as tt

HEADS = torch.tensor([[2, 0, 2], [0, 1, 2]])
QUERIES = {
    "argmax": lambda arcs: tt.ProjectiveTree(arcs).argmax(),
    "loss": lambda arcs: tt.hinge_loss(tt.ProjectiveTree(arcs), HEADS),
    "score": lambda arcs: tt.NonProjectiveTree(arcs).score(HEADS),
    "entropy": lambda arcs: tt.SpanTree(arcs).entropy(),
    "log_marginals": lambda scores: tt.Chain(scores, scores[0]).log_marginals(),
}


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}], ids=["default", "pre-dispatch"])
def test_make_fx_records_the_query_rather_than_its_result(query, options):
    example, scores = 3 * torch.randn(2, 2, 4, 4)
    assert_close(make_fx(QUERIES[query], **options)(example)(scores), QUERIES[query](scores))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("query", QUERIES)
def test_torchscript_tracer_is_refused(query):
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit._trace.trace(QUERIES[query], torch.randn(2, 4, 4))


@pytest.mark.parametrize("label_shape", [(), (3,)])
def test_hinge_loss_under_deterministic_algorithms(label_shape):
    trees = tt.SpanTree(torch.randn(2, 5, 5, *label_shape))
    y = trees.sample()[:, 0]
    expected = tt.hinge_loss(trees, y)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(tt.hinge_loss(trees, y), expected)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("is_selective", [False, True])
def test_activation_checkpointing_recomputes_once(is_selective, backend, device):
    weights, calls = torch.randn(4, 4, device=device, requires_grad=True), []

    def compute_loss(weights):
        calls.append(None)
        trees = tt.ProjectiveTree((weights @ weights).tanh().expand(2, 4, 4), backend=backend)
        return tt.crf_loss(trees, HEADS) + trees.marginals().square().sum()

    options = (
        {"context_fn": partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])}
        if is_selective
        else {}
    )
    actual = torch.autograd.grad(checkpoint(compute_loss, weights, use_reentrant=False, **options), weights)
    assert len(calls) == 2
    assert_close(actual, torch.autograd.grad(compute_loss(weights), weights))


def test_editing_the_mask_before_a_second_derivative_raises():
    emissions, mask = torch.randn(1, 3, 2, requires_grad=True), torch.ones(1, 3, dtype=torch.bool)
    log_z = tt.Chain(emissions, torch.randn(2, 2), mask=mask).log_partition()
    mask[0, 1] = False
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(log_z, emissions, create_graph=True)


def test_retained_graph_gives_the_same_gradient_twice(backend, device):
    arcs = torch.randn(2, 4, 4, device=device, requires_grad=True)
    loss = 3 * tt.crf_loss(tt.ProjectiveTree(arcs, backend=backend), HEADS)
    assert_close(torch.autograd.grad(loss, arcs, retain_graph=True), torch.autograd.grad(loss, arcs))


def test_distributed_data_parallel_finds_the_scores_of_a_returned_structure():
    scores = torch.randn(1, 3, 2), torch.randn(2, 2)
    assert [*map(id, _find_tensors(tt.Chain(*scores)))] == [*map(id, scores)]
