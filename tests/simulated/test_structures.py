"""On an accelerator without Triton, default settings run on the host: with the CPU's results, in few operations."""

import pytest
import torch

import treeler_torch as tt
from tests.enumeration import FACTORIZATIONS, make_case
from tests.simulated_device import DEVICE, count_operations
from treeler_torch.dp import engine_selection

# Each query, and the launches that it may take with its backward pass. A sixth of that many waits are allowed.
QUERIES = {
    "crf_loss": (tt.crf_loss, 24),
    "hinge_loss": (lambda structure, y: tt.hinge_loss(structure, y, reduction="token_mean"), 24),
    "perceptron_loss": (tt.perceptron_loss, 24),
    "argmax": (lambda structure, _: structure.argmax(), 24),
    "log_prob": (lambda structure, y: structure.log_prob(y), 24),
    "marginals": (lambda structure, _: structure.marginals().square(), 48),
    "entropy": (lambda structure, _: structure.entropy(), 48),
    "topk": (lambda structure, _: structure.topk(3).scores[:, 0], 48),
    "sample": (lambda structure, _: structure.sample(2, torch.Generator().manual_seed(0)), 48),
    "kl": (lambda structure, _: structure.kl(structure.with_scores(2 * structure.scores[0])), 48),
}


def run_query(case, y, query, device, **options):
    """Return the query's result and its gradients, and the operations that those took on the simulated device."""
    scores = [None if tensor is None else tensor.to(device, copy=True).requires_grad_() for tensor in case.scores]
    layout = {key: value.to(device) if torch.is_tensor(value) else value for key, value in case.layout.items()}
    leaves, y = [tensor for tensor in scores if tensor is not None], y.to(device)
    with count_operations() as counts:
        result = query(case.construct(*scores, **layout, **options), y)
        gradients = torch.autograd.grad(result.sum(), leaves, materialize_grads=True) if result.requires_grad else ()
    assert {tensor.device.type for tensor in (result, *gradients)} == {torch.device(device).type}
    return [tensor.detach().cpu() for tensor in (result, *gradients)], counts


@pytest.mark.parametrize("name", FACTORIZATIONS)
@pytest.mark.parametrize("query_name", QUERIES)
def test_query_matches_cpu_within_operation_limits(name, query_name):
    case, (query, launch_limit) = make_case(name), QUERIES[query_name]
    y = case.build("auto").argmax()
    actual, counts = run_query(case, y, query, DEVICE)
    torch.testing.assert_close(actual, run_query(case, y, query, "cpu")[0])
    has_candidates = "pruned" in name  # whose duplicates the constructor removes on the device
    assert 0 < counts["launches"] <= launch_limit + 24 * has_candidates
    assert 0 < counts["waits"] <= launch_limit // 6 + (name == "ctc")  # whose constructor checks the targets


@pytest.mark.parametrize("size", [5, 300])
def test_crf_layer_is_within_operation_limits(size):
    crf = tt.nn.CRF(["O", "B-X", "I-X"]).to(DEVICE)
    emissions, mask = torch.randn(4, size, 3, device=DEVICE, requires_grad=True), torch.ones(4, size).long().to(DEVICE)
    with count_operations() as decode_counts:
        tags = crf.decode(emissions, mask)
    with count_operations() as loss_counts:
        crf.loss(emissions, tags, mask).backward()
    for counts in (decode_counts, loss_counts):
        assert 0 < counts["launches"] <= 24
        assert counts["waits"] <= 4


@pytest.mark.parametrize("name", ["trigram", "cky-labelled", "matrix-tree"])
@pytest.mark.parametrize("query_name", QUERIES)
def test_host_engine_matches_cpu_when_only_the_engine_is_offloaded(name, query_name, monkeypatch):
    """That is how traced code runs, and how a GPU runs a query that has no kernel."""
    monkeypatch.setattr(tt.Structure, "should_offload", lambda _: False)
    case, (query, _) = make_case(name), QUERIES[query_name]
    y = case.build("auto").argmax()
    torch.testing.assert_close(run_query(case, y, query, DEVICE)[0], run_query(case, y, query, "cpu")[0])


def test_large_tag_set_stays_on_the_device(monkeypatch):
    monkeypatch.setattr(engine_selection, "_MAX_HOST_TERMS_PER_POSITION", 10)
    case = make_case("bigram")
    y = case.build("auto").argmax()
    actual, counts = run_query(case, y, tt.crf_loss, DEVICE, validate=False)
    torch.testing.assert_close(actual, run_query(case, y, tt.crf_loss, "cpu")[0])
    assert counts["waits"] == 0


@pytest.mark.parametrize("is_offloaded", [False, True])
@pytest.mark.parametrize("query", [tt.crf_loss, lambda structure, _: structure.argmax()])
def test_lengths_on_the_device_are_checked_by_the_first_query(query, is_offloaded, monkeypatch):
    monkeypatch.setattr(tt.Structure, "should_offload", lambda _: is_offloaded)
    trees = tt.ProjectiveTree(torch.zeros(2, 3, 3, device=DEVICE), lengths=torch.tensor([2, 3]).to(DEVICE))
    with pytest.raises(ValueError, match=r"lengths\[1\] is 3"):
        query(trees, torch.tensor([[0, 1]] * 2).to(DEVICE))


def test_invalid_target_is_named():
    with pytest.raises(ValueError, match="sentence 0, position 1: the tag is out of range"):
        tt.crf_loss(tt.Chain(torch.zeros(1, 2, 3, device=DEVICE)), torch.tensor([[0, 3]]).to(DEVICE))
