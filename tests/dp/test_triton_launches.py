"""What a step costs on the Triton engine, and that CUDA graphs can hold it."""

from functools import partial
from math import inf

import pytest
import torch

import treeler_torch as tt
from tests.conftest import TRITON_DEVICE as DEVICE
from tests.operation_counts import count_triton_operations

pytestmark = [pytest.mark.triton, *[pytest.mark.gpu] * (DEVICE == "cuda")]
requires_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="this needs a GPU")
BACKEND = "auto" if DEVICE == "cuda" else "triton"
LOSSES = (tt.crf_loss, tt.hinge_loss, tt.perceptron_loss)
LABELS = ["O", "B-X", "I-X", "B-Y", "I-Y"]


def draw_scores(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def make_chain(batch_size, size):
    emissions, mask = draw_scores(batch_size, size, 5), torch.rand(batch_size, size, device=DEVICE) < 0.9
    return partial(tt.Chain, emissions, draw_scores(5, 5), start=draw_scores(5), end=draw_scores(5), mask=mask)


def make_tree(structure_class, batch_size, size, label_shape=(), has_siblings=False):
    chart = (batch_size, size + 1, size + 1)
    options = {"siblings": draw_scores(*chart, size + 1)} if has_siblings else {}
    lengths = torch.randint(1, size + 1, (batch_size,), device=DEVICE)
    return partial(structure_class, draw_scores(*chart, *label_shape), lengths=lengths, **options)


STRUCTURES = {
    "chain": make_chain,
    "eisner": partial(make_tree, tt.ProjectiveTree),
    "sibling": partial(make_tree, tt.ProjectiveTree, has_siblings=True),
    "matrix-tree": partial(make_tree, tt.NonProjectiveTree),
    "cky": partial(make_tree, tt.SpanTree),
    "cky-labelled": partial(make_tree, tt.SpanTree, label_shape=[3]),
}


def get_leaves(structure):
    return [tensor for tensor in structure.scores if tensor is not None]


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [5, 60])
@pytest.mark.parametrize("validate", [True, False])
def test_loss_step_takes_12_launches_and_one_wait(name, loss, size, validate):
    construct = STRUCTURES[name](4, size)
    y = construct().argmax()
    with count_triton_operations(run_kernels=DEVICE == "cuda") as counts:
        loss(construct(backend=BACKEND, validate=validate), y).backward()
    assert 0 < counts["launches"] <= 12, counts
    assert counts["waits"] == validate


@pytest.mark.parametrize("mask_dtype", [None, torch.bool, torch.int64])
def test_crf_layer_decodes_in_three_launches_and_trains_in_12(mask_dtype):
    crf, emissions = tt.nn.CRF(LABELS, backend=BACKEND).to(DEVICE), draw_scores(4, 30, 5)
    mask, tags = mask_dtype and torch.ones(4, 30, dtype=mask_dtype, device=DEVICE), torch.zeros(4, 30).long().to(DEVICE)
    with count_triton_operations(run_kernels=DEVICE == "cuda") as counts:
        crf.decode(emissions, mask)
    assert 0 < counts["launches"] <= 3, counts
    assert counts["waits"] == 0
    with count_triton_operations(run_kernels=DEVICE == "cuda") as counts:
        crf.loss(emissions, tags, mask).backward()
    assert counts["launches"] <= 12, counts
    assert counts["waits"] == 1


def test_semi_crf_layer_trains_in_20_launches_and_one_wait():
    layer, emissions = tt.nn.SemiCRF(5, max_width=4, backend=BACKEND).to(DEVICE), draw_scores(4, 30, 5)
    labels = torch.zeros(4, 30, dtype=torch.int64, device=DEVICE)
    with count_triton_operations(run_kernels=DEVICE == "cuda") as counts:
        layer.loss(emissions, labels).backward()
    assert 0 < counts["launches"] <= 20, counts
    assert counts["waits"] == 1


@requires_gpu
@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("loss", LOSSES)
def test_full_batch_is_deterministic_and_never_synchronises(name, loss):
    construct = STRUCTURES[name](512, 50)
    structure, y = construct(validate=False), construct().sample()[:, 0]
    torch.cuda.set_sync_debug_mode("error")
    try:
        first, *others = (torch.autograd.grad(loss(structure, y), get_leaves(structure)) for _ in range(4))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(others, [first] * 3, atol=0, rtol=0)


def run_step(construct, loss, y):
    structure = construct()
    losses = loss(structure, y, reduction="none")
    return losses, structure.argmax(), torch.autograd.grad(losses.sum(), get_leaves(structure))


def corrupt_first_sentence(y):
    return y.masked_fill((y != -100) & (torch.arange(len(y), device=DEVICE) == 0).view(-1, *[1] * (y.dim() - 1)), 99)


@requires_gpu
@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("loss", LOSSES)
def test_captured_step_follows_its_inputs_and_gives_inf_for_an_invalid_target(name, loss):
    construct, graph = STRUCTURES[name](4, 9), torch.cuda.CUDAGraph()
    y = construct().argmax()
    run_step(construct, loss, y)  # which compiles the kernels
    with torch.cuda.graph(graph):
        outputs = run_step(construct, loss, y)
    with torch.no_grad():
        construct.args[0].normal_()
    graph.replay()
    torch.testing.assert_close(outputs, run_step(construct, loss, y))
    y.copy_(corrupt_first_sentence(y))
    graph.replay()
    assert (outputs[0] == inf).tolist() == [True, False, False, False]


@requires_gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", ["chain", "eisner", "matrix-tree"])
def test_reduce_overhead_mode_matches_eager(name):
    torch.compiler.reset()
    construct = STRUCTURES[name](4, 9)
    y, (scores, *others) = construct().sample()[:, 0], construct.args

    def compute_losses(scores, y):
        structure = construct.func(scores, *others, **construct.keywords)
        losses = tt.crf_loss(structure, y, "none") + tt.hinge_loss(structure, y, reduction="none")
        return losses, structure.argmax(), structure.topk(2).structures

    compiled = torch.compile(compute_losses, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        scores, results = draw_scores(*scores.shape), []
        for function in (compute_losses, compiled):
            losses, *structures = function(scores, y)
            results.append([t.clone() for t in (losses, *structures, *torch.autograd.grad(losses.sum(), scores))])
        torch.testing.assert_close(*results)
    assert compiled(scores, corrupt_first_sentence(y))[0][0] == inf
