from functools import partial
from itertools import product
from math import nan

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import treeler_torch as tt
from tests.enumeration import enumerate_trees

SIZE, LABELS = 6, 3
make_biaffine = partial(tt.nn.BiaffineParser, SIZE, arc_size=5, label_size=4, sibling_size=3)
HEADS = {
    "non-projective": make_biaffine,
    "projective": partial(make_biaffine, projective=True),
    "siblings": partial(make_biaffine, projective=True, order=2),
    "spans": partial(tt.nn.SpanParser, SIZE, span_size=5, label_size=4),
}
LENGTHS = torch.tensor([5, 0, 3, 1])


@pytest.fixture(params=HEADS)
def make_head(request):
    def make_head(labels=LABELS, **options):
        torch.manual_seed(0)
        head = HEADS[request.param](labels, **options).double().eval()
        for parameter in head.parameters():
            parameter.data.normal_(std=0.5)
        return head

    return make_head


def make_states(*shape):
    return torch.randn(*shape, SIZE, dtype=torch.float64)


@pytest.mark.parametrize("labels", [None, LABELS])
@pytest.mark.parametrize("reduction", ["none", "mean", "token_mean"])
def test_loss_equals_that_of_the_labelled_structure(make_head, labels, reduction):
    head, words, weights = make_head(labels), make_states(4, 5), torch.tensor([2, 1, 0.5, 0])
    trees = head(words, lengths=LENGTHS).sample()[:, 0]
    actual = head.loss(words, trees, reduction=reduction, lengths=LENGTHS, weights=weights)
    expected = tt.crf_loss(head(words, lengths=LENGTHS), trees, reduction, weights=weights)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss.sum(), [*head.parameters()]) for loss in (actual, expected)))


@pytest.mark.parametrize("name", ["non-projective", "projective", "siblings"])
def test_probabilities_of_all_labelled_trees_sum_to_one(name):
    head = HEADS[name](2).double().eval()
    enumerated = product(enumerate_trees(3, True, name != "non-projective"), product(range(2), repeat=3))
    trees = torch.tensor([(heads[-3:], labels) for heads, labels in enumerated]).mT
    losses = head.loss(make_states(1, 3).expand(len(trees), -1, -1), trees, reduction="none")
    assert losses.neg().exp().sum().item() == pytest.approx(1)


def test_decode_gives_the_best_labelling_of_the_best_unlabelled_tree(make_head):
    head, words = make_head(), make_states(4, 5)
    unlabelled, labelled = head.unlabelled(words, lengths=LENGTHS), head(words, lengths=LENGTHS)
    assert_close(unlabelled.marginals(), labelled.marginals().sum(-1))
    used = unlabelled.parts(unlabelled.argmax())[0] > 0
    assert head.decode(words, lengths=LENGTHS).equal(labelled.restrict(labelled.consistent_with(used)).argmax())


def test_holes_and_nan_in_padding_change_nothing(make_head):
    head, words, mask = make_head(), make_states(1, 3), torch.tensor([[0, 1, 0, 1, 1, 0]])
    scattered = torch.full((1, 6, SIZE), nan).double().masked_scatter(mask.bool()[..., None], words)
    trees = head.decode(scattered, mask)
    assert trees[trees >= 0].equal(head.decode(words)[head.decode(words) >= 0])
    losses = head.loss(scattered, trees, mask), head.loss(words, head.decode(words))
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, [*head.parameters()]) for loss in losses))


def test_a_batch_without_words(make_head):
    head, words = make_head(), make_states(2, 0)
    assert head.loss(words, head.decode(words)) == 0


def test_partial_annotation(make_head):
    head, words = make_head(), make_states(4, 5)
    labelled = head(words, lengths=LENGTHS)
    trees = labelled.sample()[:, 0]
    allowed = labelled.parts(trees)[0] > 0
    assert_close(head.loss(words, allowed, lengths=LENGTHS), head.loss(words, trees, lengths=LENGTHS))


@pytest.mark.parametrize("criterion", [tt.crf_loss, tt.hinge_loss, tt.perceptron_loss])
def test_training_fits_the_trees(make_head, criterion):
    head, words = make_head(criterion=criterion), make_states(4, 5)
    trees = head(make_states(4, 5), lengths=LENGTHS).sample()[:, 0]
    optimiser = torch.optim.Adam(head.parameters(), 0.05)
    for _ in range(150):
        optimiser.zero_grad()
        head.loss(words, trees, lengths=LENGTHS).backward()
        optimiser.step()
        if head.decode(words, lengths=LENGTHS).equal(trees):
            break
    assert head.decode(words, lengths=LENGTHS).equal(trees)


def test_label_cost_is_linear_in_the_length(make_head):
    def count_flops(labels, length):
        head, words = make_head(labels), make_states(1, length)
        with FlopCounterMode(display=False) as counter:
            head.loss(words, head.decode(words))
        return counter.get_total_flops()

    short, long = (count_flops(50, length) - count_flops(1, length) for length in (10, 40))
    assert 0 < long <= 4 * short


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("needs projective=True", lambda: make_biaffine(order=2)),
        ("order must be 1 or 2", lambda: make_biaffine(order=3)),
        ("labels must be 1 or more", lambda: make_biaffine(0)),
        (r"states must have shape \[1, 2, 6\]", lambda: make_biaffine()(torch.zeros(1, 2, 7))),
        (r"lengths\[0\] is 3", lambda: make_biaffine()(torch.zeros(1, 2, SIZE), lengths=[3])),
        ("heads and labels", lambda: make_biaffine(2).loss(torch.zeros(1, 2, SIZE), torch.zeros(1, 2, 3).long())),
        ("has 2 words, but the trees", lambda: make_biaffine().loss(torch.zeros(1, 2, SIZE), torch.tensor([[0]]))),
        ("only 0 and 1, got 2", lambda: make_biaffine()(torch.zeros(1, 2, SIZE), torch.tensor([[2, 0]]))),
        ("out of range", lambda: make_biaffine(2).loss(torch.zeros(1, 1, SIZE), torch.tensor([[[0, 2]]]))),
    ],
)
def test_invalid_arguments_are_rejected(message, call):
    with pytest.raises(ValueError, match=message):
        call()


def test_label_scores_are_those_of_the_given_arcs():
    head, inputs = make_biaffine(LABELS).double().eval(), make_states(4, 5)
    trees, arcs = head.decode(inputs, lengths=LENGTHS), head(inputs, lengths=LENGTHS).scores.arcs
    rows, words = (trees[..., 0] >= 0).nonzero().T
    actual = head.label_scores(inputs, trees[..., 0], lengths=LENGTHS)[rows, words]
    assert_close(actual.log_softmax(-1), arcs[rows, trees[rows, words, 0], words + 1].log_softmax(-1))
    with pytest.raises(ValueError, match="no labels"):
        make_biaffine().label_scores(inputs, trees[..., 0])


@pytest.mark.parametrize("labels", [None, LABELS])
def test_cost_depends_on_the_number_of_words_not_of_subwords(make_head, labels):
    head, subwords, mask = make_head(labels), make_states(2, 24), (torch.arange(24) % 4 == 1).expand(2, -1)
    flop_counts = []
    for inputs, options in [(subwords[:, 1::4], {}), (subwords, {"mask": mask})]:
        with FlopCounterMode(display=False) as counter:
            head.loss(inputs, head.decode(inputs, **options), **options)
            head(inputs, **options)
        flop_counts.append(counter.get_total_flops())
    assert flop_counts[0] == flop_counts[1] > 0


@pytest.mark.parametrize("max_words", [None, 3, 4, 8])
def test_max_words_sets_the_padding_of_results(make_head, max_words):
    head, subwords, mask = make_head(), make_states(1, 6), torch.tensor([[0, 1, 0, 1, 1, 0]]).bool()
    words = subwords[mask][None]
    trees, structure = head.decode(subwords, mask, max_words=max_words), head(subwords, mask, max_words=max_words)
    assert structure.scores[0].shape[1] == (max_words or 6) + 1
    expected = head.loss(words, head.decode(words))
    allowed = structure.parts(trees)[0] > 0
    losses = head.loss(subwords, trees, mask), head.loss(subwords, allowed, mask), tt.crf_loss(structure, trees)
    assert_close(losses, (expected,) * 3)


@pytest.mark.parametrize("name", ["non-projective", "projective", "siblings"])
def test_unlabelled_and_partial_heads_sum_over_the_labels(name, backend, device):
    head, words = HEADS[name](2, backend=backend).to(device, torch.float64).eval(), make_states(1, 3).to(device)
    enumerated = product(enumerate_trees(3, True, name != "non-projective"), product(range(2), repeat=3))
    trees = torch.tensor([(heads[-3:], labels) for heads, labels in enumerated], device=device).mT
    reference = HEADS[name](2).double().eval()
    reference.load_state_dict(head.state_dict())
    probabilities = reference(words.cpu().expand(len(trees), -1, -1)).score(trees.cpu()).softmax(0).to(device)

    heads = torch.tensor([[2, 0, 2]], device=device)
    assert_close(head.loss(words, heads), -probabilities[(trees[..., 0] == heads).all(1)].sum().log())
    known = torch.zeros(1, 4, 4, dtype=torch.bool, device=device)
    known[0, 2, 1] = True
    allowed = head.unlabelled(words).consistent_with(known)
    assert_close(head.loss(words, allowed), -probabilities[trees[:, 0, 0] == 2].sum().log())


@pytest.mark.parametrize("name", ["non-projective", "projective", "siblings"])
def test_min_risk_decoding_minimises_the_expected_number_of_wrong_heads(name):
    head, batch = HEADS[name](LABELS).double().eval(), 3 * make_states(16, 4)
    trees = torch.tensor([heads[-4:] for heads in enumerate_trees(4, True, name != "non-projective")])
    distances = (trees[:, None] != trees).sum(2).double()
    decoded = head.decode(batch, min_risk=True)
    for words, actual in zip(batch, decoded, strict=True):
        probabilities = head.loss(words.expand(len(trees), -1, -1), trees, reduction="none").neg().exp()
        assert actual[:, 0].equal(trees[(distances @ probabilities).argmin()])
    assert decoded[..., 1].equal(head.label_scores(batch, decoded[..., 0]).argmax(2))
    assert not decoded.equal(head.decode(batch))


def test_nested_entity_loss_sums_over_the_trees_that_contain_the_entities():
    def enumerate_bracketings(start, end):
        splits = (
            product(enumerate_bracketings(start, middle), enumerate_bracketings(middle, end))
            for middle in range(start + 1, end)
        )
        return [[(start, end), *left, *right] for pairs in splits for left, right in pairs] or [[(start, end)]]

    head, words, entities = HEADS["spans"](3).double().eval(), make_states(1, 5), {(0, 4): 1, (2, 4): 2}
    charts, gold = head(words), torch.zeros(1, 6, 6, 3, dtype=torch.bool)
    gold[0, 0, 4, 1] = gold[0, 2, 4, 2] = True
    scores = [
        sum(charts.scores.spans[0, *span, entities.get(span, 0)] for span in spans)
        for spans in enumerate_bracketings(0, 5)
        if entities.keys() <= set(spans)
    ]
    allowed = charts.consistent_with(gold) & (gold | (torch.arange(3) == 0))
    assert_close(head.loss(words, allowed), charts.log_partition()[0] - torch.stack(scores).logsumexp(0))
