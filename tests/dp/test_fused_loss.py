"""The fused losses and scores, against the reference path of the torch engine."""

import gc
import weakref
from itertools import product

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import treeler_torch as tt
from tests.dp.test_numba_engine import LARGE_CASES
from tests.enumeration import make_case

LOSSES = (tt.crf_loss, tt.hinge_loss, tt.perceptron_loss)
FUSED = [name for name in LARGE_CASES if (name != "segments" and not name.startswith("bigram-")) or name.endswith("17")]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *product(["eisner", "eisner-multi-root", "matrix-tree", "matrix-tree-multi-root"], [range(-1, 6)]),
        ("sibling", range(5)),
        ("sibling-pruned", range(5)),
        ("cky", [-100, 0]),
    ],
)
def test_kernels_accept_exactly_the_valid_structures(name, values, backend, device):
    case = make_case(name, [4])
    single = case.build("numba")
    cells = single.get_valid_mask()[0] if name == "cky" else torch.ones(4, dtype=torch.bool)
    fillings = torch.tensor(list(product(values, repeat=int(cells.sum()))))
    y = torch.full((len(fillings), *cells.shape), -100)
    y[:, cells] = fillings
    valid_structures = [valid for valid, _ in case.enumerated[0]]
    expected = torch.tensor([structure in valid_structures for structure in y.tolist()])
    if (backend, device) == ("triton", "cpu"):  # the interpreter is slow, so it gets a sample of each kind
        indices = torch.cat([mask.nonzero()[torch.randperm(mask.sum())[:12], 0] for mask in (expected, ~expected)])
        y, expected = y[indices], expected[indices]
    scores = case.repeat(len(y)).build(backend, device=device, validate=False).score(y)
    assert scores.isfinite().cpu().equal(expected)


@pytest.mark.parametrize("name", FUSED)
def test_float32_losses_and_gradients_agree_with_the_torch_engine(name):
    torch.manual_seed(0)
    construct, scores = LARGE_CASES[name]()
    scores = [tensor.float().requires_grad_() for tensor in scores]
    y, weights = construct(*map(torch.randn_like, scores)).argmax(), torch.tensor([1, 0, 0.3])
    assert construct(*scores).compute_fused_loss(y, None, "none") is not None
    for loss in LOSSES:
        values = [loss(construct(*scores, backend=backend), y, weights=weights) for backend in ("numba", "torch")]
        torch.testing.assert_close(*[(value, torch.autograd.grad(value, scores)) for value in values])


@pytest.mark.parametrize("loss", LOSSES)
def test_second_passes_and_second_derivatives_with_scores_made_from_one_another(loss):
    emissions, tags = torch.randn(2, 3, 3, dtype=torch.float64, requires_grad=True), torch.randint(3, (2, 3))

    def losses(emissions):
        edge = emissions[1, 0]
        return loss(tt.Chain(emissions, emissions[0], start=edge, end=edge), tags, reduction="none") ** 2

    assert torch.autograd.gradcheck(losses, emissions)
    assert torch.autograd.gradgradcheck(losses, emissions)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_vectorised_jacobian(loss):
    def losses(arcs):
        return loss(tt.ProjectiveTree(arcs), torch.tensor([[0, 1, 1], [2, 0, 2]]), reduction="none")

    arcs, jacobian = torch.randn(2, 4, 4), torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(losses, arcs, vectorize=True), jacobian(losses, arcs))


def test_a_perceptron_that_is_right_gets_a_gradient_of_exactly_zero():
    scores = [torch.randn(shape, requires_grad=True) for shape in ((30, 20, 3), (3, 3))]
    loss = tt.perceptron_loss(tt.Chain(*scores), tt.viterbi(*scores))
    assert loss == 0
    assert not any(gradient.any() for gradient in torch.autograd.grad(loss, scores))


def test_a_loss_that_is_kept_does_not_keep_the_scores():
    emissions = 2 * torch.randn(2, 4, 3, requires_grad=True)
    loss, alive = tt.crf_loss(tt.Chain(emissions, torch.zeros(3, 3)), torch.zeros(2, 4).long()), weakref.ref(emissions)
    del emissions
    loss.backward()
    gc.collect()
    assert alive() is None


def test_a_subclass_keeps_its_own_faults():
    class Alternating(tt.Chain):
        def faults(self, y):
            yield tt.structures.Fault(y[:, 1:] == y[:, :-1], "a tag repeats")

    with pytest.raises(ValueError, match="a tag repeats"):
        tt.crf_loss(Alternating(torch.zeros(1, 2, 2)), torch.tensor([[1, 1]]))


@pytest.mark.parametrize("method", ["score", "log_partition"])
def test_a_subclass_that_overrides_a_scoring_method_gets_the_same_loss_on_every_engine(method, backend, device):
    subclass = type("Shifted", (tt.Chain,), {method: lambda *arguments: getattr(tt.Chain, method)(*arguments) + 0.25})
    scores, tags = (torch.zeros(1, 2, 2, device=device), torch.zeros(2, 2, device=device)), torch.tensor([[1, 1]])
    expected = torch.tensor(4.0).log().item() + (-0.25 if method == "score" else 0.25)
    assert tt.crf_loss(subclass(*scores, backend=backend), tags).item() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["bigram-holes", "one-vs-all", "eisner", "cky"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_training_step_dispatches_few_operations(name, loss):
    class Counting(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            self.count += operation not in (torch.ops.aten.detach.default, torch.ops.aten.lift_fresh.default)
            return operation(*arguments, **options or {})

    case = make_case(name).with_scores(lambda tensor: tensor.clone().requires_grad_())
    structure = case.build("auto")
    y = structure.argmax()
    with Counting() as counted:
        loss(structure, y).backward()
    assert 0 < counted.count < 25


@pytest.mark.parametrize("name", [*FUSED, "segments"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e4), (10, 0), (300, 0)])
def test_the_float32_gradient_of_the_entropy_is_the_exact_one_rounded(name, scale, shift):
    torch.manual_seed(0)
    construct, scores = LARGE_CASES[name]()
    unused = construct(*scores).parts(construct(*scores).argmax())[0] == 0
    scores = [(scale * tensor + shift).float() for tensor in scores]
    scores[0].masked_fill_(unused & (torch.rand(unused.shape) < 0.05), -1e30)
    results = []
    for dtype in (torch.float32, torch.float64):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in scores]
        entropy = construct(*leaves).entropy()
        results.append((entropy, torch.autograd.grad(entropy.sum(), leaves)))
    torch.testing.assert_close(*results, check_dtype=False, atol=1e-6, rtol=1e-6)
