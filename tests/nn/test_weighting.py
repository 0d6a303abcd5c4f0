"""Weights, cost matrices and distillation through `CRF`, against enumeration."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

import treeler_torch as tt
from tests.nn.random_layers import BIO, enumerate_sequences, make_crf

LABELS, GOLD = BIO[:4], (1, 2, 0)
PADDED_GOLD = [[1, -100, 2, 0]]
WORD_POSITIONS = [0, 2, 3]


def assert_same_values_and_gradients(actual, expected, inputs):
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, inputs) for loss in (actual, expected)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("trigrams", [False, True])
def test_word_and_label_weights_scale_each_conditional_probability(trigrams, backend, device):
    crf = make_crf(LABELS, trigrams=trigrams, backend=backend).to(device)
    emissions = torch.randn(1, 4, 4, device=device, requires_grad=True)
    weights, label_weights = torch.rand(1, 4, device=device), torch.tensor([0.25, 2, 0, 1])
    sequences, scores = enumerate_sequences(crf, emissions[0, WORD_POSITIONS], crf.scheme.is_legal)
    prefix_totals = [scores[[tags[:n] == GOLD[:n] for tags in sequences]].logsumexp(0) for n in range(4)]
    word_weights = weights[0, WORD_POSITIONS] * label_weights[list(GOLD)].to(device)
    expected = -torch.stack(prefix_totals).diff() @ word_weights / 3
    tags = torch.tensor(PADDED_GOLD, device=device)
    actual = crf.loss(emissions, tags, reduction="token_mean", weights=weights, label_weights=label_weights)
    assert_same_values_and_gradients(actual, expected, [emissions, *crf.parameters()])


def test_label_weights_combine_with_sentence_weights():
    crf, emissions, tags = make_crf(LABELS), torch.randn(2, 4, 4), torch.tensor(PADDED_GOLD * 2)
    compute_losses = partial(crf.loss, emissions, tags, reduction="none")
    weights = torch.tensor([0.5, 3])
    assert_close(compute_losses(weights=weights, label_weights=torch.full((4,), 2)), 2 * weights * compute_losses())


@pytest.mark.parametrize("loss_function", [tt.crf_loss, tt.hinge_loss])
def test_cost_matrix_is_indexed_by_gold_and_predicted_tag(loss_function, backend, device):
    cost = 3 * torch.rand(4, 4).fill_diagonal_(0)
    crf = make_crf(LABELS, criterion=partial(loss_function, cost=cost), backend=backend).to(device)
    emissions = torch.randn(1, 4, 4, device=device, requires_grad=True)
    sequences, scores = enumerate_sequences(crf, emissions[0, WORD_POSITIONS], crf.scheme.is_legal)
    augmented = scores + torch.stack([cost[GOLD, tags].sum() for tags in sequences]).to(device)
    normalizer = augmented.logsumexp(0) if loss_function is tt.crf_loss else augmented.max()
    actual = crf.loss(emissions, torch.tensor(PADDED_GOLD, device=device))
    assert_same_values_and_gradients(actual, normalizer - scores[sequences.index(GOLD)], [emissions, *crf.parameters()])


def test_distilling_a_softmax_teacher_with_a_learnt_temperature(backend, device):
    student, teacher = (make(LABELS, backend=backend).to(device) for make in (make_crf, tt.nn.CRF))
    emissions, teacher_logits = torch.randn(2, 1, 3, 4, device=device)
    temperature = torch.tensor(2.0, device=device, requires_grad=True)
    sequences, scores = enumerate_sequences(student, emissions[0], student.scheme.is_legal)
    targets = torch.stack([teacher_logits[0, range(3), tags].sum() for tags in sequences]).div(2).softmax(0)
    expected = targets @ (targets.log() - (scores / temperature).log_softmax(0))
    target_chain = teacher(teacher_logits).detach().with_temperature(2.0)
    actual = target_chain.kl(student(emissions).with_temperature(temperature))[0]
    assert_same_values_and_gradients(actual, expected, [temperature, *student.parameters()])


@pytest.mark.slow
def test_options_of_the_loss_compile_into_one_graph():
    table = torch.ones(4, 4, dtype=torch.bool).triu(-1)
    softmax_margin = partial(tt.crf_loss, cost=torch.rand(4, 4))
    layers = torch.nn.ModuleList([make_crf(LABELS, allow_truncated=True), make_crf(4, table, criterion=softmax_margin)])
    parser = tt.nn.BiaffineParser(4, 2, arc_size=3, label_size=3).eval()

    def compute_loss(emissions, tags, mask, lengths):
        loss = layers[0].loss(emissions, tags, mask, weights=mask / 2, label_weights=torch.arange(4.0))
        loss = loss + layers[1].loss(emissions, tags, lengths=lengths)
        heads = parser.decode(emissions, mask, max_words=3, min_risk=True)[..., 0]
        return loss + parser.loss(emissions, heads, mask)

    emissions, tags = torch.randn(2, 4, 4, requires_grad=True), torch.tensor([[2, 2, 1, 0], [0, 1, 2, 3]])
    inputs = emissions, tags, torch.tensor([[1.0, 0, 1, 1], [1, 1, 0, 0]]), torch.tensor([4, 2])
    actual = torch.compile(compute_loss, backend="aot_eager", fullgraph=True)(*inputs)
    assert_same_values_and_gradients(actual, compute_loss(*inputs), [emissions, *layers.parameters()])


@pytest.mark.parametrize(
    ("message", "tags", "options"),
    [
        (r"label_weights must have shape \[4\]", torch.zeros(1, 2).long(), {"label_weights": torch.ones(3)}),
        (r"needs tags of shape \[B, N\]", torch.ones(1, 2, 4).bool(), {"label_weights": torch.ones(4)}),
        ("out of range", torch.tensor([[0, 9]]), {"label_weights": torch.ones(4)}),
    ],
)
def test_invalid_weights_are_rejected(message, tags, options):
    with pytest.raises(ValueError, match=message):
        tt.nn.CRF(4).loss(torch.zeros(1, 2, 4), tags, **options)


def test_distilling_marginals_has_finite_gradients_under_constraints():
    student, (emissions, teacher_logits) = make_crf(LABELS), torch.randn(2, 1, 3, 4)
    targets = tt.nn.CRF(LABELS)(teacher_logits).detach().marginals()
    actual = -(targets * student(emissions).log_marginals().where(targets > 0, 0)).sum()
    sequences, scores = enumerate_sequences(student, emissions[0], student.scheme.is_legal)
    expected = -sum(
        targets[0, position, tag] * scores.log_softmax(0)[[tags[position] == tag for tags in sequences]].logsumexp(0)
        for position, tag in targets[0].nonzero().tolist()
    )
    assert_same_values_and_gradients(actual, expected, [*student.parameters()])
