"""`SemiCRF` against an enumeration of segmentations, and against `SemiMarkov` on explicit segment scores."""

import tracemalloc
from itertools import pairwise, product
from math import inf

import pytest
import torch

import treeler_torch as tt

LABEL_COUNT, MAX_WIDTH = 2, 3


def make_layer(labels=LABEL_COUNT, max_width=MAX_WIDTH, **options):
    layer = tt.nn.SemiCRF(labels, max_width=max_width, **options).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def enumerate_segmentations(start, end):
    """Yield lists of (label, start, end)."""
    if start == end:
        yield []
    for width, label in product(range(1, min(MAX_WIDTH, end - start) + 1), range(LABEL_COUNT)):
        yield from ([(label, start, start + width), *rest] for rest in enumerate_segmentations(start + width, end))


def score_segmentation(layer, emissions, segments):
    score = layer.start[segments[0][0]] + layer.end[segments[-1][0]]
    score += sum(
        emissions[start:end, label].sum() + layer.widths[end - start - 1, label] for label, start, end in segments
    )
    return score + sum(layer.transitions[previous[0], following[0]] for previous, following in pairwise(segments))


def expand_labels(segments):
    return [label for label, start, end in segments for _ in range(start, end)]


def test_parameters_start_at_zero():
    layer = tt.nn.SemiCRF(["O", "GENE"], max_width=5)
    shapes = {name: tuple(parameter.shape) for name, parameter in layer.named_parameters()}
    assert shapes == {"widths": (5, 2), "transitions": (2, 2), "start": (2,), "end": (2,)}
    assert not any(parameter.any() for parameter in layer.parameters())


@pytest.mark.parametrize(
    ("labels", "starts", "gold"),
    [
        ([0, 0, 1, 0, 0], None, [(0, 0, 2), (1, 2, 3), (0, 3, 5)]),
        ([1, 1, 1, 1, 1], None, [(1, 0, 3), (1, 3, 5)]),
        ([1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [(1, 0, 1), (1, 1, 4), (1, 4, 5)]),
    ],
)
def test_loss_and_gradients_match_enumeration(labels, starts, gold, backend, device):
    layer = make_layer(backend=backend).to(device)
    emissions = torch.randn(5, LABEL_COUNT, dtype=torch.float64, device=device, requires_grad=True)
    scores = torch.stack([score_segmentation(layer, emissions, each) for each in enumerate_segmentations(0, 5)])
    expected = scores.logsumexp(0) - score_segmentation(layer, emissions, gold)
    loss = layer.loss(emissions[None], torch.tensor([labels]), starts=starts and torch.tensor([starts]))
    leaves = [emissions, *layer.parameters()]
    torch.testing.assert_close(
        (loss, torch.autograd.grad(loss, leaves)), (expected, torch.autograd.grad(expected, leaves))
    )


def test_predictions_and_partial_labels_match_enumeration():
    layer, emissions = make_layer(), torch.randn(1, 5, LABEL_COUNT, dtype=torch.float64)
    layer.transitions.data += 3 * torch.eye(LABEL_COUNT)  # so that adjacent segments share a label
    candidates = list(enumerate_segmentations(0, 5))
    probabilities = torch.stack([score_segmentation(layer, emissions[0], each) for each in candidates]).softmax(0)
    labels = torch.tensor([expand_labels(each) for each in candidates])
    best = candidates[probabilities.argmax()]
    assert any(previous[0] == following[0] for previous, following in pairwise(best))
    assert layer.segments(emissions) == [best]
    assert layer.decode(emissions).tolist() == [expand_labels(best)]
    one_hot = torch.nn.functional.one_hot(labels)
    torch.testing.assert_close(layer.marginals(emissions)[0], (probabilities[:, None, None] * one_hot).sum(0))

    allowed, starts = torch.ones(1, 5, LABEL_COUNT, dtype=torch.bool), torch.tensor([[0, 0, 0, 1, 0]])
    allowed[0, 1, 0] = False
    is_allowed = (labels[:, 1] == 1) & torch.tensor([any(start == 3 for _, start, _ in each) for each in candidates])
    torch.testing.assert_close(layer.loss(emissions, allowed, starts=starts), -probabilities[is_allowed].sum().log())


def test_masked_and_ignored_positions_are_skipped():
    layer, emissions = make_layer(["O", "GENE"]), torch.randn(1, 6, LABEL_COUNT, dtype=torch.float64)
    labels, is_kept = torch.tensor([[1, 0, 1, 0, 0, 1]]), torch.tensor([1, 0, 1, 1, 1, 0]).bool()
    expected = layer.loss(emissions[:, is_kept], labels[:, is_kept])
    emissions[:, ~is_kept] = torch.nan
    torch.testing.assert_close(layer.loss(emissions, labels, is_kept[None].float()), expected)
    torch.testing.assert_close(layer.loss(emissions, labels.where(is_kept, -100)), expected)
    emissions[0, is_kept] = torch.tensor([[0, 50], [0, 50], [50, 0], [50, 0]]).double()
    layer.widths.data[1] += 10
    assert layer.segments(emissions, is_kept[None]) == [[("GENE", 0, 3), ("O", 3, 5)]]


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_long_sequences_with_forbidden_labels_match_explicit_segment_scores(backend):
    """Prefix sums would fail on these penalties. The length is past the torch engine's first checkpoint."""
    size, max_width, layer = 150, 9, make_layer(11, 9, backend=backend)
    emissions = torch.randn(2, size, 11, dtype=torch.float64)
    emissions[:, 5::7, 0], emissions[:, 3::11, 1] = -inf, -1e30
    windows = torch.nn.functional.pad(emissions.requires_grad_(), (0, 0, 0, max_width - 1)).unfold(1, max_width, 1)
    segments = windows.transpose(2, 3).cumsum(2) + layer.widths
    explicit = tt.SemiMarkov(segments, layer.transitions, start=layer.start, end=layer.end, lengths=[size, 70])
    results = [
        (
            structure.max(),
            log_z := structure.log_partition(),
            torch.autograd.grad(log_z.sum(), [emissions, *layer.parameters()]),
        )
        for structure in (layer(emissions, lengths=[size, 70]), explicit)
    ]
    torch.testing.assert_close(*results)


def test_memory_of_a_step_does_not_grow_with_max_width():
    emissions, labels = torch.randn(1, 2000, 4, dtype=torch.float64, requires_grad=True), torch.zeros(1, 2000).long()
    peaks = []
    for max_width in (2, 2, 200):  # the first step loads the kernel
        tracemalloc.start()
        make_layer(4, max_width).loss(emissions, labels).backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 2000 * 4 * 8 < peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: layer.loss(torch.zeros(1, 2, 2), torch.tensor([[0, 2]])), "labels run from 0 to 1"),
        (lambda layer: layer.loss(torch.zeros(1, 2, 2), torch.tensor([[0, -1]])), "labels run from 0 to 1"),
        (lambda layer: layer.loss(torch.zeros(1, 2, 2), torch.tensor([0, 1])), r"labels must have shape \[1, 2\]"),
        (lambda layer: layer.decode(torch.zeros(1, 2, 3)), r"emissions must have shape \[B, N, 2\]"),
        (lambda layer: layer.segments(torch.full((1, 2, 2), torch.nan)), "no best segmentation"),
        (lambda _: tt.nn.SemiCRF(2, max_width=0), "max_width must be at least 1"),
        (lambda _: tt.nn.SemiCRF(12, max_width=400)(torch.zeros(1, 30_000, 12)).sample(), "got 144,000,000"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_layer())
