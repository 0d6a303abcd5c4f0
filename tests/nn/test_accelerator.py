"""The layers on CUDA, with default settings."""

import copy

import pytest
import torch
from torch.testing import assert_close

import treeler_torch as tt
from tests.nn.random_layers import make_crf

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

LAYERS = {
    "crf": make_crf,
    "dependencies": lambda: tt.nn.BiaffineParser(5, 3, projective=True, arc_size=4, label_size=4).eval(),
    "spans": lambda: tt.nn.SpanParser(5, 3, span_size=4, label_size=4).eval(),
}


@pytest.mark.parametrize("mask_dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("name", LAYERS)
def test_loss_and_decode_replay_in_a_cuda_graph(name, mask_dtype):
    reference = LAYERS[name]()
    layer, (example, inputs) = copy.deepcopy(reference).cuda(), torch.randn(2, 2, 6, 5)
    mask = torch.tensor([[1, 1, 0, 1, 1, 0], [0, 1, 1, 0, 0, 0]], dtype=mask_dtype)
    targets = reference.decode(example, mask)
    static_inputs, cuda_targets, cuda_mask = example.cuda(), targets.cuda(), mask.cuda()

    def run_step():
        loss = layer.loss(static_inputs, cuda_targets, cuda_mask)
        return loss.detach(), torch.autograd.grad(loss, [*layer.parameters()]), layer.decode(static_inputs, cuda_mask)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run_step()
    with torch.cuda.graph(graph, stream=stream):
        actual = run_step()
    static_inputs.copy_(inputs)
    graph.replay()
    loss = reference.loss(inputs, targets, mask)
    expected = loss, torch.autograd.grad(loss, [*reference.parameters()]), reference.decode(inputs, mask)
    assert_close(actual, expected, check_device=False, rtol=1e-4, atol=1e-4)


def test_decode_does_not_wait_after_parameters_are_assigned_on_the_device():
    crf, emissions, mask = make_crf(), torch.randn(2, 6, 5), torch.ones(2, 6, dtype=torch.int64)
    expected_tags, expected_entities = crf.decode(emissions), crf.entities(emissions)
    crf.load_state_dict({name: value.cuda() for name, value in crf.state_dict().items()}, assign=True)
    emissions, mask = emissions.cuda(), mask.cuda()
    assert crf.entities(emissions, mask) == expected_entities
    torch.cuda.set_sync_debug_mode("error")
    try:
        tags = crf.decode(emissions, mask)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert tags.cpu().equal(expected_tags)
