"""Structures under torch.func, torch.compile, torch.export and ONNX, against their eager results."""

from math import inf, nan

import pytest
import torch
from torch.func import grad, jacrev, jvp, vmap

import treeler_torch as tt
from tests.enumeration import make_case

NAMES = [
    "pairwise",
    "unigram",
    "trigram",
    "bigram-per-position",
    "segments",
    "cky-labelled",
    "sibling",
    "grandchild-pruned-labelled",
    "matrix-tree",
    "ctc",
    "dtw-banded",
    "pcfg",
]


def build_queries(case, y, backend="auto"):
    """A function from the given score tensors to a differentiable total, and the results of the other queries."""
    absent = [tensor is None for tensor in case.scores]

    def run(*scores):
        remaining = iter(scores)
        structure = case.construct(
            *[None if gap else next(remaining) for gap in absent], **case.layout, backend=backend
        )
        first = structure.scores[0]
        total = tt.crf_loss(structure, y) + tt.hinge_loss(structure, y) + tt.perceptron_loss(structure, y, "token_mean")
        total = total + tt.crf_loss(structure, (structure.parts(y)[0] > 0) | (first > 0))
        total = total + (structure.marginals() ** 2).sum() + structure.kl(structure.with_scores(2 * first)).sum()
        return total, (structure.argmax(), structure.topk(2).structures, structure.entropy().detach())

    return run


def run_with_gradients(run, scores):
    scores = [tensor.clone().requires_grad_() for tensor in scores]
    total, others = run(*scores)
    return torch.autograd.grad(total, scores), others


def prepare_case(name):
    case = make_case(name, [3, 2])
    return case, case.get_structures([-1, 0]), [tensor for tensor in case.scores if tensor is not None]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("mapped", ["first", "all"])
def test_vmap_of_grad(name, backend, mapped):
    case, y, scores = prepare_case(name)
    run, count = build_queries(case, y, backend), 1 if mapped == "first" else len(scores)
    members = [[torch.randn_like(t) if n < count else t for n, t in enumerate(scores)] for _ in range(2)]
    stacked = [torch.stack(pair, -1) if n < count else pair[0] for n, pair in enumerate(zip(*members, strict=True))]
    axes = tuple(-1 if n < count else None for n in range(len(scores)))
    gradients, others = vmap(grad(run, tuple(range(len(scores))), has_aux=True), axes)(*stacked)
    for index, member in enumerate(members):
        torch.testing.assert_close(
            ([g[index] for g in gradients], [o[index] for o in others]), run_with_gradients(run, member)
        )


def test_per_sentence_gradients_and_backward_through_vmap():
    emissions, transitions = torch.randn(5, 4, 3), torch.randn(3, 3, requires_grad=True)
    tags = torch.randint(3, (5, 4))
    tags[1, 2] = -100

    def loss(transitions, emissions, tags):
        return tt.hinge_loss(chain := tt.Chain(emissions[None], transitions), tags[None]) + tt.crf_loss(
            chain, tags[None]
        )

    expected = torch.stack(
        [torch.autograd.grad(loss(transitions, *one), transitions)[0] for one in zip(emissions, tags, strict=True)]
    )
    torch.testing.assert_close(vmap(grad(loss), (None, 0, 0))(transitions, emissions, tags), expected)
    vmap(loss, (None, 0, 0))(transitions, emissions, tags).sum().backward()
    torch.testing.assert_close(transitions.grad, expected.sum(0))
    tags[3, 1] = 7
    with pytest.raises(ValueError, match="sentence 3, position 1: the tag is out of range"):
        vmap(loss, (None, 0, 0))(transitions, emissions, tags)


def test_samples_under_vmap_differ():
    samples = vmap(lambda arcs: tt.ProjectiveTree(arcs).sample(1), randomness="different")(torch.zeros(9, 1, 7, 7))
    assert len(samples.unique(dim=0)) > 5


def test_the_hessian_is_right_and_derivatives_that_are_missing_raise():
    arcs = torch.randn(1, 4, 4, dtype=torch.float64)

    def log_z(arcs):
        return tt.ProjectiveTree(arcs).log_partition().sum()

    torch.testing.assert_close(jacrev(jacrev(log_z))(arcs), torch.autograd.functional.hessian(log_z, arcs))
    with pytest.raises(NotImplementedError, match="autograd has all"):
        jacrev(jacrev(jacrev(log_z)))(arcs)
    with pytest.raises(NotImplementedError, match="jvp"):
        jvp(log_z, (arcs,), (arcs,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        log_z(torch.autograd.forward_ad.make_dual(arcs, arcs))


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "name", ["pairwise", "trigram", "segments", "cky-labelled", "grandchild-pruned-labelled", "ctc"]
)
def test_compiles_to_one_graph(name, fresh_compiler):
    case, y, scores = prepare_case(name)
    run = build_queries(case, y)
    torch.testing.assert_close(
        run_with_gradients(torch.compile(run, fullgraph=True, backend="aot_eager"), scores),
        run_with_gradients(run, scores),
    )


def test_two_samples_in_one_compiled_graph_differ(fresh_compiler):
    def sample_twice(arcs):
        trees = tt.ProjectiveTree(arcs)
        return trees.sample(3), trees.sample(3), trees.log_partition()

    compiled = torch.compile(sample_twice, fullgraph=True, backend="aot_eager")
    first, second, _ = compiled(torch.zeros(2, 9, 9, requires_grad=True))
    assert not first.equal(second)


@pytest.mark.parametrize("kind", [tt.ProjectiveTree, tt.NonProjectiveTree, tt.SpanTree, tt.Chain])
def test_one_dynamic_graph_serves_every_length_and_still_checks(kind, fresh_compiler):
    def structure(scores, lengths):
        return (
            kind(scores[..., :2], scores[0, :2, :2], lengths=lengths)
            if kind is tt.Chain
            else kind(scores, lengths=lengths)
        )

    def step(scores, lengths, y):
        return tt.crf_loss(structure(scores, lengths), y), structure(scores, lengths).argmax()

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for words in range(5, 22):
        scores, lengths = torch.randn(3, words + 1, words + 1), torch.tensor([words, 2, words - 1])
        y = structure(scores, lengths).sample(1)[:, 0].contiguous()
        with torch.compiler.set_stance("fail_on_recompile" if words > 5 else "default"):
            results = [run_with_gradients(lambda scores: run(scores, lengths, y), [scores]) for run in (compiled, step)]  # noqa: B023
        torch.testing.assert_close(*results)
    scores.requires_grad_()
    with pytest.raises(ValueError, match="sentence 1: its length"):
        compiled(scores, torch.tensor([2, 99, 2]), y)
    with pytest.raises(ValueError, match=r"sentence 0, .* uses a cell of \w+ that is -inf"):
        compiled(torch.full_like(scores, -inf).requires_grad_(), lengths, y)


class Decoder(torch.nn.Module):
    def __init__(self, trigrams):
        super().__init__()
        self.crf = tt.nn.CRF(["O", "B-X", "I-X", "B-Y"], trigrams=trigrams)
        for parameter in self.parameters():
            parameter.data.normal_().round_()  # so that there are ties

    def forward(self, emissions, mask):
        return self.crf.decode(emissions, mask)


@pytest.mark.parametrize("trigrams", [False, True])
def test_crf_decoding_exports_with_dynamic_batch_and_length(trigrams):
    torch.manual_seed(0)
    decoder, axes = Decoder(trigrams).eval(), {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    program = torch.export.export(decoder, (torch.randn(2, 5, 4), torch.ones(2, 5).long()), dynamic_shapes=(axes, axes))
    batches = [
        (torch.randn(batch, size, 4).round(), (torch.rand(batch, size) < 0.7).long())
        for batch, size in [(1, 1), (9, 2), (7, 30)]
    ]
    batches[2][0][0], batches[2][0][1, :, 1], batches[2][0][2, batches[2][1][2] == 0] = -inf, nan, nan
    for batch in batches:
        assert program.module()(*batch).equal(decoder(*batch))

    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())
    for emissions, mask in batches:
        (tags,) = session.run(None, {"emissions": emissions.numpy(), "mask": mask.numpy()})
        assert tags.tolist() == decoder(emissions, mask).tolist()
