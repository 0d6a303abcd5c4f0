from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import treeler_torch as tt
from tests.nn.random_layers import BIO, enumerate_sequences, make_crf


def test_ignored_tags_and_mask_holes_make_neighbours_adjacent():
    crf, emissions = make_crf(), torch.randn(2, 5, 5)
    tags = torch.tensor([[-100, 1, -100, 2, 0], [-100] * 5])
    expected = crf.loss(emissions[:1, [1, 3, 4]], torch.tensor([[1, 2, 0]]))
    assert_close(crf.loss(emissions, tags, reduction="none"), torch.stack([expected, torch.tensor(0.0)]))
    assert_close(crf.loss(emissions, tags.where(tags >= 0, 77), (tags >= 0).long()), expected / 2)
    assert_close(crf.loss(emissions, tags, reduction="token_mean"), expected / 3)
    assert_close(crf.loss(emissions, tags, reduction="sum"), expected)
    assert (crf.decode(emissions, tags != -100) == -100).equal(tags == -100)


@pytest.mark.parametrize(("constraints", "expected"), [("auto", [1, 2]), ("BIO", [1, 2]), (None, [2, 2])])
def test_constraints_apply_when_decoding(constraints, expected):
    emissions = torch.tensor([[[0, 1, 5, 0, 0.0]] * 2])
    assert tt.nn.CRF(BIO, constraints).decode(emissions).tolist() == [expected]


def test_training_fits_the_tags_and_does_not_update_forbidden_transitions():
    crf, emissions = tt.nn.CRF(BIO), torch.zeros(1, 5, 5)
    tags, optimiser = torch.tensor([[0, 1, 2, 3, 4]]), torch.optim.SGD(crf.parameters(), 1)
    for _ in range(20):
        optimiser.zero_grad()
        crf.loss(emissions, tags).backward()
        optimiser.step()
    assert crf.decode(emissions).equal(tags)
    assert crf.transitions[0, 2] == crf.start[2] == 0
    assert list(crf.state_dict()) == ["transitions", "start", "end"]


def test_error_for_iob1_tags_names_a_working_conversion():
    crf, emissions, names = make_crf(), torch.randn(1, 3, 5), ["O", "I-PER", "I-PER"]
    with pytest.raises(ValueError, match=r"sentence 0, position 1: .* I-PER cannot follow O.*iob1_to_bio"):
        crf.loss(emissions, torch.tensor([[BIO.index(name) for name in names]]))
    assert crf.loss(emissions, torch.tensor([[BIO.index(name) for name in tt.iob1_to_bio(names)]])).isfinite()


@pytest.mark.parametrize(
    ("labels", "unreachable"),
    [("O I-PER B-MISC I-MISC", "I-PER"), ("O B-X I-X E-Y", "B-X, I-X, E-Y"), ("O B-X L-X L-Y", "L-Y")],
)
def test_unreachable_labels_are_rejected(labels, unreachable):
    with pytest.raises(ValueError, match=f", {unreachable} could never be predicted.*constraints=None"):
        tt.nn.CRF(labels.split())
    assert tt.nn.CRF(labels.split(), None).decode(torch.eye(4)[None]).tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("labels", ["O I-PER I-LOC", "O B-X I-X B-Y", "O B-X E-X S-Y"])
def test_incomplete_label_lists_are_accepted_if_every_label_is_reachable(labels):
    crf = tt.nn.CRF(labels.split())
    assert crf(torch.zeros(1, 3, crf.label_count)).marginals().sum((0, 1)).all()


def test_constraints_survive_the_meta_device():
    with torch.device("meta"):
        crf = tt.nn.CRF(BIO).float()
    crf.to_empty(device="cpu").reset_parameters()
    assert crf(torch.zeros(1, 3, 5)).log_partition().exp().item() == pytest.approx(41)  # of 125 sequences


def test_structured_parameters_get_their_own_learning_rate():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2).requires_grad_(False), torch.nn.Linear(2, 5), tt.nn.CRF(BIO))
    optimiser = torch.optim.AdamW(tt.nn.parameter_groups(model, structured_lr=0.5), lr=0.25, weight_decay=0.125)
    names = {parameter: name for name, parameter in model.named_parameters()}
    groups = optimiser.param_groups
    assert {
        names[parameter]: (group["lr"], group["weight_decay"]) for group in groups for parameter in group["params"]
    } == {
        "1.weight": (0.25, 0.125),
        "1.bias": (0.25, 0),
        "2.transitions": (0.5, 0.125),
        "2.start": (0.5, 0),
        "2.end": (0.5, 0),
    }


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"shape \[B, N, 5\], not \[1, 2, 4\]", lambda: tt.nn.CRF(5)(torch.zeros(1, 2, 4))),
        ("only 0 and 1, got 3", lambda: tt.nn.CRF(5)(torch.zeros(1, 2, 5), torch.tensor([[0, 3]]))),
        ("only 0 and 1, got -100", lambda: tt.nn.CRF(5).decode(torch.zeros(1, 2, 5), torch.tensor([[1, -100]]))),
        ("only 0 and 1, got -inf", lambda: tt.nn.CRF(5).decode(torch.zeros(1, 2, 5), torch.tensor([[1, 0]]).log())),
        (r"constraints must have shape \[5, 5\]", lambda: tt.nn.CRF(5, torch.ones(4, 4, dtype=torch.bool))),
        ("must be a bool table", lambda: tt.nn.CRF(2, torch.zeros(2, 2))),
        ("needs the labels' names", lambda: tt.nn.CRF(5, "BIO")),
        ("list of names", lambda: tt.nn.CRF({"O": 1, "B-X": 0})),
        ("list of names", lambda: tt.nn.CRF({"O", "B-X"})),
        ("not in the scheme BILOU", lambda: tt.nn.CRF(BIO, "bilou")),
        ("must be one of", lambda: tt.nn.CRF(BIO, "IOBX")),
        ("'O' is given twice", lambda: tt.nn.CRF(["O", "O"])),
    ],
)
def test_invalid_arguments_are_rejected(message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("trigrams", [False, True])
@pytest.mark.parametrize("criterion", [tt.crf_loss, tt.hinge_loss, tt.perceptron_loss])
def test_losses_and_decoding_match_enumeration(criterion, trigrams):
    crf, emissions, gold = make_crf(trigrams=trigrams, criterion=criterion), torch.randn(4, 5), (1, 2, 0, 3)
    sequences, scores = enumerate_sequences(crf, emissions, crf.scheme.is_legal)
    costs = (torch.tensor(sequences) != torch.tensor(gold)).sum(1)
    normalizers = {tt.crf_loss: scores.logsumexp(0), tt.hinge_loss: (scores + costs).max()}
    expected = normalizers.get(criterion, scores.max()) - scores[sequences.index(gold)]
    weights = torch.tensor([3, 0])
    losses = crf.loss(emissions.expand(2, -1, -1), torch.tensor([gold] * 2), reduction="none", weights=weights)
    assert_close(losses, expected * weights)
    assert crf.decode(emissions[None]).tolist() == [list(sequences[scores.argmax()])]


def assert_matches_enumeration(crf, is_allowed, gold, device):
    """Compare the loss of `gold`, its gradients and the best tags with those over the sequences that are allowed."""
    crf = crf.to(device)
    emissions = torch.randn(len(gold), crf.label_count, device=device, requires_grad=True)
    sequences, scores = enumerate_sequences(crf, emissions, is_allowed)
    losses = (
        crf.loss(emissions[None], torch.tensor([gold], device=device)),
        -scores.log_softmax(0)[sequences.index(gold)],
    )
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, [emissions, *crf.parameters()]) for loss in losses))
    assert crf.decode(emissions[None]).tolist() == [list(sequences[scores.argmax()])]


@pytest.mark.parametrize(("labels", "convert"), [(3, torch.tensor), (["[PAD]", "a", "b"], np.array), (3, list)])
def test_constraint_table_matches_enumeration(labels, convert, backend, device):
    table = [[True, False, True], [True, True, False], [False, True, False]]
    crf = make_crf(labels, convert(table), backend=backend)
    assert_matches_enumeration(crf, lambda tags: all(table[i][j] for i, j in pairwise(tags)), (0, 2, 1), device)


def test_allow_truncated_matches_enumeration(backend, device):
    labels, gold = ["O", "B-X", "I-X", "E-X", "S-X"], (2, 3, 1)
    whole_sequences = enumerate_sequences(make_crf(labels), torch.zeros(5, 5), tt.TagScheme(labels).is_legal)[0]
    windows = {tags[1:-1] for tags in whole_sequences}
    crf = make_crf(labels, allow_truncated=True, backend=backend)
    assert_matches_enumeration(crf, windows.__contains__, gold, device)


@pytest.mark.parametrize(("labels", "tags"), [(BIO, [2, 0]), (["O", "B-X", "I-X", "E-X", "S-X"], [0, 1])])
def test_error_for_a_cut_entity_names_allow_truncated(labels, tags):
    with pytest.raises(ValueError, match="allow_truncated=True"):
        tt.nn.CRF(labels).loss(torch.zeros(1, 2, 5), torch.tensor([tags]))


def test_lengths_and_every_mask_dtype_are_equivalent():
    crf, emissions, lengths = make_crf(), torch.randn(3, 4, 5), [4, 0, 2]
    mask = torch.arange(4) < torch.tensor(lengths)[:, None]
    tags = crf.decode(emissions, mask)
    expected = tags, crf.loss(emissions, tags)
    for options in [{"lengths": lengths}, *({"mask": mask.to(dtype)} for dtype in (torch.uint8, torch.half))]:
        assert_close((crf.decode(emissions, **options), crf.loss(emissions, tags.clamp(min=0), **options)), expected)
        assert crf.entities(emissions, **options) == crf.entities(emissions, mask)


@pytest.mark.parametrize("labels", [np.array(BIO), np.array(BIO, object), tuple(BIO)])
def test_label_names_may_be_any_ordered_collection(labels):
    assert tt.nn.CRF(labels).scheme.labels == tuple(BIO)


@pytest.mark.parametrize("label_count", [np.int32(3), np.array(3), torch.tensor(3)])
def test_label_count_may_be_any_integer_scalar(label_count):
    assert tt.nn.CRF(label_count).transitions.shape == (3, 3)
