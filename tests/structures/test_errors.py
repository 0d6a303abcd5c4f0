"""Bad input gets a message that names its cause."""

from itertools import product
from math import inf

import pytest
import torch
from torch import tensor, zeros

import treeler_torch as tt
from tests.enumeration import make_case

CHAIN, ARCS = zeros(2, 4, 3), zeros(2, 5, 5)
HEADS = [0, 1, 2, 3]


def tree_loss(heads, kind=tt.ProjectiveTree, arcs=ARCS, **options):
    return tt.crf_loss(kind(arcs, **options), tensor([HEADS, heads]))


MISTAKES = {
    r"emissions must have shape \[B, N, L\], not \[4, 3\]": lambda: tt.Chain(CHAIN[0]),
    r"emissions must have shape .* not \[2, 4, 0\]": lambda: tt.Chain(zeros(2, 4, 0)),
    r"emissions must be a tensor, not ndarray": lambda: tt.Chain(CHAIN.numpy()),
    r"transitions must have shape \[3, 3\] or \[2, 3, 3, 3\] or \[2, 1, 3, 3\], not \[4, 4\]": lambda: tt.Chain(
        CHAIN, zeros(4, 4)
    ),
    r"mask must have shape \[2, 4\], not \[4, 2\]": lambda: tt.Chain(CHAIN, mask=zeros(4, 2).bool()),
    r"mask must hold integers, not torch.float32": lambda: tt.Chain(CHAIN, mask=zeros(2, 4)),
    r"one device, not on cpu and meta": lambda: tt.Chain(CHAIN, zeros(3, 3, device="meta")),
    r"backend must be one of .* not 'cuda'": lambda: tt.Chain(CHAIN, backend="cuda"),
    r"lengths\[1\] is 5, .* 0 to 4 words": lambda: tt.ProjectiveTree(ARCS, lengths=[4, 5]),
    r"lengths must have shape \[2\]": lambda: tt.SpanTree(ARCS, lengths=[4]),
    r"arcs must have shape .* not \[2, 4, 3\]": lambda: tt.NonProjectiveTree(CHAIN),
    r"siblings must have shape \[2, 5, 5, 5\]": lambda: tt.ProjectiveTree(ARCS, siblings=ARCS),
    r"grandchildren must be a pair": lambda: tt.ProjectiveTree(ARCS, grandchildren=zeros(2, 5, 5, 5)),
    r"must have shape \[2, 4\], not \[2, 5\]": lambda: tt.crf_loss(tt.ProjectiveTree(ARCS), zeros(2, 5).long()),
    r"must hold integers": lambda: tt.crf_loss(tt.Chain(CHAIN), zeros(2, 4)),
    r"must be a tensor, not list": lambda: tt.Chain(CHAIN).log_prob([[0] * 4] * 2),
    r"allowed parts must have shape \[2, 4, 3\]": lambda: tt.hinge_loss(tt.Chain(CHAIN), zeros(2, 4).bool()),
    r"reduction must be one of": lambda: tt.crf_loss(tt.Chain(CHAIN), zeros(2, 4).long(), "avg"),
    r"cost must be": lambda: tt.hinge_loss(tt.Chain(CHAIN), zeros(2, 4).long(), -1),
    r"k must be an integer": lambda: tt.Chain(CHAIN).sample((2,)),
    r"a loss takes a structure": lambda: tt.crf_loss(CHAIN, zeros(2, 4).long()),
    r"weights must have shape \[2\]": lambda: tt.crf_loss(tt.Chain(CHAIN), zeros(2, 4).long(), weights=zeros(4)),
    r"\[B, N\] need crf_loss": lambda: tt.hinge_loss(tt.Chain(CHAIN), zeros(2, 4).long(), weights=zeros(2, 4)),
    r"cost must have shape \[3, 3\]": lambda: tt.crf_loss(tt.Chain(CHAIN), zeros(2, 4).long(), cost=zeros(2, 2)),
    r"a cost matrix needs a Chain": lambda: tt.hinge_loss(tt.ProjectiveTree(ARCS), tensor([HEADS] * 2), zeros(5, 5)),
    r"temperature must be positive": lambda: tt.Chain(CHAIN).with_temperature(tensor(0.0)),
    r"transitions must be a dense tensor": lambda: tt.Chain(CHAIN, torch.eye(3).to_sparse()),
    r"arcs must have shape \[2, 5, 5\], not \[2, 4, 3\]": lambda: tt.ProjectiveTree(ARCS).with_scores(CHAIN),
    r"cannot add or remove transitions": lambda: tt.Chain(CHAIN).with_scores(CHAIN, zeros(9, 9)),
    r"k must be at least 1": lambda: tt.Chain(CHAIN).topk(0),
    r"sentence 1, position 2: the tag is out of range: .* 0 to 2": lambda: tt.Chain(CHAIN).score(
        tensor([[0, 0, 0, 0], [0, 0, 3, 0]])
    ),
    r"sentence 1: the class is out of range": lambda: tt.crf_loss(tt.Multiclass(CHAIN[:, 0]), tensor([0, -1])),
    r"sentence 1, word 4: the head is out of range": lambda: tree_loss([0, 1, 2, -100]),
    r"sentence 1, word 2: its heads lead into a cycle": lambda: tree_loss([0, 3, 2, 1], tt.NonProjectiveTree),
    r"sentence 1, word 3: it is a second child of the root": lambda: tree_loss([0, 1, 0, 3]),
    r"sentence 1, word \d: its arc crosses another": lambda: tree_loss([3, 0, 2, 2]),
    r"sentence 1, word 3: the gold structure uses arcs\[1, 3\], which is -inf": lambda: tree_loss(
        [0, 1, 1, 3], arcs=ARCS.index_put((tensor(1),) * 2 + (tensor(3),), tensor(-inf))
    ),
    r"sentence 1, word 3: its head is not among its candidates": lambda: tree_loss(
        [0, 1, 1, 3], arcs=ARCS[:, :1], candidates=tensor([[[0, *HEADS]]] * 2)
    ),
    r"sentence 0, span \[0, 4\]: a binary tree": lambda: tt.crf_loss(tt.SpanTree(ARCS), torch.full((2, 5, 5), -100)),
    r"sentence 0: no structure": lambda: tt.crf_loss(tt.Chain(CHAIN), CHAIN.bool()),
    r"cannot compare a ProjectiveTree with a SpanTree": lambda: tt.ProjectiveTree(ARCS).kl(tt.SpanTree(ARCS)),
    r"sentence 1: its length or mask differs": lambda: tt.Chain(CHAIN).kl(tt.Chain(CHAIN, lengths=[4, 3])),
    r"agree on single_root": lambda: tt.ProjectiveTree(ARCS).kl(tt.ProjectiveTree(ARCS, single_root=False)),
    r"entities need a tag scheme": lambda: tt.Chain(CHAIN).entity_probability(0, 1, "X"),
    r"an arc's head must be": lambda: tt.ProjectiveTree(ARCS).path_probability(tensor([[[5, 1]]] * 2)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


@pytest.mark.parametrize(
    ("name", "words", "values"),
    [
        ("eisner", 4, range(5)),
        ("eisner-multi-root", 4, range(5)),
        ("matrix-tree", 4, range(5)),
        ("sibling-pruned", 4, range(5)),
        ("segments", 4, [-100, 0]),
        ("cky", 4, [-100, 0]),
    ],
)
@pytest.mark.parametrize("validate", [True, False])
def test_exactly_the_valid_structures_have_a_score(name, words, values, validate):
    case = make_case(name, [words])
    one = case.build("auto")
    cells = (
        torch.ones(one.shape()[1:], dtype=torch.bool)
        if len(one.shape()) == 2
        else one.get_valid_mask()[0].view(*one.shape()[1:], -1)[..., 0]
    )
    fillings = tensor(list(product(values, repeat=int(cells.sum()))))
    y = torch.full((len(fillings), *cells.shape), -100)
    y[:, cells] = fillings
    scores = [
        t if t is None or shared else t.expand(len(y), *t.shape[1:])
        for t, shared in zip(case.scores, case.is_shared, strict=True)
    ]
    layout = {key: t.expand(len(y), *t.shape[1:]) for key, t in case.layout.items()}
    scored = case.construct(*scores, **layout, validate=validate).score(y) > -inf
    valid = [structure for structure, _ in case.enumerated[0]]
    assert scored.tolist() == [structure in valid for structure in y.tolist()]
    assert scored.any()


@pytest.mark.parametrize("loss", [tt.crf_loss, tt.hinge_loss, tt.perceptron_loss])
def test_without_validation_a_forbidden_gold_costs_inf_and_spares_the_others(loss):
    emissions = torch.randn(4, 2, 3)
    emissions[1, 0, 0], emissions[2] = -inf, -inf
    emissions.requires_grad_()
    losses = loss(tt.Chain(emissions, zeros(3, 3), validate=False), tensor([[0, 0]] * 3 + [[0, 99]]), reduction="none")
    assert losses[0].isfinite()
    assert (losses[1:] == inf).all()
    losses.sum().backward()
    assert not emissions.grad[1:].any()


def test_weights_scale_sentences_and_a_weight_of_zero_drops_even_a_nan():
    emissions, transitions, tags = torch.randn(3, 4, 2), torch.randn(2, 2, requires_grad=True), zeros(3, 4).long()
    expected = tt.crf_loss(tt.Chain(emissions[:2].clone(), transitions), tags[:2], "none") @ tensor([2, 0.5]) / 3
    emissions[2, 1, 1] = torch.nan
    actual = tt.crf_loss(tt.Chain(emissions, transitions), tags, weights=tensor([2, 0.5, 0]))
    torch.testing.assert_close(*[(loss, torch.autograd.grad(loss, transitions)) for loss in (actual, expected)])


def test_changing_the_lengths_afterwards_does_not_reach_the_structure():
    lengths = tensor([4, 1])
    structure = tt.ProjectiveTree(ARCS, lengths=lengths)
    lengths += 90
    assert structure.log_partition().exp().round().tolist() == [30, 1]


def test_without_validation_lengths_are_clamped():
    structure = tt.ProjectiveTree(ARCS, lengths=[10**6, -3], validate=False)
    assert structure.log_partition().exp().round().tolist() == [30, 1]
