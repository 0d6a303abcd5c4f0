"""CTC against `F.ctc_loss`, and its forced alignment and input checks."""

from math import inf

import pytest
import torch
from torch.nn import functional

import treeler_torch as tt


def compute_reference(logits, targets, lengths, target_lengths, blank=0):
    """Return the losses of `F.ctc_loss` in float64, and their gradient by `logits`."""
    logits = logits.detach().cpu().double().requires_grad_()
    log_probs = logits.log_softmax(2).transpose(0, 1)
    losses = functional.ctc_loss(log_probs, targets, lengths, target_lengths, blank=blank, reduction="none")
    return losses.detach(), torch.autograd.grad(losses.sum(), logits)[0]


@pytest.mark.parametrize("blank", [0, 4])
def test_the_loss_and_its_gradient_match_torch(backend, device, blank):
    is_interpreted = (backend, device) == ("triton", "cpu")
    frame_count, target_length = (14, 5) if is_interpreted else (300, 60) if backend == "torch" else (1300, 600)
    logits = (3 * torch.randn(4, frame_count, 5)).to(device).requires_grad_()
    targets = torch.randint(4, (4, target_length)) + (blank == 0)
    lengths = torch.tensor([frame_count, frame_count - 3, 1, frame_count // 2])
    target_lengths = torch.tensor([target_length, target_length // 2, 1, 0])
    options = {"lengths": lengths, "target_lengths": target_lengths, "blank": blank}
    losses = -tt.CTC(logits.log_softmax(2), targets, backend=backend, **options).log_partition()
    expected, expected_gradient = compute_reference(logits, targets, lengths, target_lengths, blank)
    torch.testing.assert_close(losses.cpu(), expected.float(), rtol=1e-6, atol=1e-5)
    gradient = torch.autograd.grad(losses.sum(), logits)[0]
    torch.testing.assert_close(gradient.cpu(), expected_gradient.float(), rtol=1e-4, atol=1e-4)


def test_a_target_that_does_not_fit_has_no_path_and_a_zero_gradient(backend, device):
    log_probs = torch.randn(3, 3, 4, device=device, requires_grad=True)
    targets = torch.tensor([[1, 1, 2], [1, 2, 1], [3, 0, 0]])  # a repeat needs a blank between its tokens
    ctc = tt.CTC(log_probs, targets, lengths=[3, 3, 0], target_lengths=[3, 3, 1], backend=backend)
    log_z = ctc.log_partition()
    assert log_z.isneginf().tolist() == [True, False, True]
    (gradient,) = torch.autograd.grad(log_z.sum(), log_probs)
    expected = torch.zeros(3, 3, 4)
    expected[1, [0, 1, 2], [1, 2, 1]] = 1
    torch.testing.assert_close(gradient.cpu(), expected)
    assert ctc.argmax().tolist() == [[-100] * 3, [1, 2, 1], [-100] * 3]


@pytest.mark.parametrize("token", [0, -1, 4, 2**32 + 1])
def test_an_invalid_token_raises_or_has_no_path(backend, device, token):
    log_probs, targets = torch.randn(2, 5, 4, device=device), torch.tensor([[1, 2], [1, token]])
    with pytest.raises(ValueError, match="sentence 1, target position 1: the token is the blank"):
        tt.CTC(log_probs, targets, backend=backend)
    log_z, marginals = tt.CTC(log_probs, targets, backend=backend, validate=False).log_partition_and_marginals()
    assert log_z.isneginf().tolist() == [False, True]
    assert not marginals[1].any()


def test_forced_alignment_gives_spans_and_confidences():
    path = torch.tensor([[0, 1, 1, 0, 1, 2, 2, 2], [2, 0, 0, 0, 0, 0, 0, 0], [0] * 8])
    logits = 9 * functional.one_hot(path, 3) + torch.rand(3, 8, 3)
    logits[1, 3:] = torch.nan
    targets = torch.tensor([[1, 1, 2], [2, 0, 0], [1, 2, 1]])
    ctc = tt.CTC(logits.requires_grad_(), targets, lengths=[8, 3, 2], target_lengths=[3, 1, 3])
    spans = ctc.align_tokens()
    assert spans.starts.tolist() == [[1, 4, 5], [0, -100, -100], [-100] * 3]
    assert spans.ends.tolist() == [[3, 5, 8], [1, -100, -100], [-100] * 3]
    p = logits.detach().softmax(2)
    expected = [[p[0, 1:3, 1].mean(), p[0, 4, 1], p[0, 5:, 2].mean()], [p[1, 0, 2], 0, 0], [0, 0, 0]]
    torch.testing.assert_close(spans.confidences, torch.tensor(expected))
    assert torch.autograd.grad(spans.confidences.sum(), logits)[0].isfinite().all()

    other_paths = torch.tensor([[1, 0, 1, 1, 1, 0, 2, 0], [2, 0, 2, 0, 0, 0, 0, 0], [1, 2, 0, 0, 0, 0, 0, 0]])
    assert ctc.align_tokens(other_paths).ends.tolist() == [[1, 5, 7], [-100] * 3, [-100] * 3]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ([1, 1, 2, 0], "frame 2: the token is not the next one"),
        ([1, 0, 1, 0], "frame 4: the path ends before"),
        ([1, 0, 1, 3], "frame 3: the token is not in the range"),
    ],
)
def test_a_loss_names_the_frame_of_an_invalid_path(path, message):
    log_probs, targets, y = torch.randn(1, 4, 3), torch.tensor([[1, 1, 2]]), torch.tensor([path])
    with pytest.raises(ValueError, match=message):
        tt.crf_loss(tt.CTC(log_probs, targets), y)
    assert tt.crf_loss(tt.CTC(log_probs, targets, validate=False), y) == inf


def test_bad_arguments_are_named():
    log_probs, targets = torch.randn(2, 5, 3), torch.ones(2, 2, dtype=torch.int32)
    with pytest.raises(ValueError, match="batch first"):
        tt.CTC(log_probs.transpose(0, 1), targets)
    with pytest.raises(ValueError, match="blank must be from 0 to 2, not -1"):
        tt.CTC(log_probs, targets, blank=-1)
    with pytest.raises(ValueError, match=r"target_lengths\[1\] is 3"):
        tt.CTC(log_probs, targets, target_lengths=[2, 3])
    with pytest.raises(TypeError, match="targets must hold integers"):
        tt.CTC(log_probs, targets.float())
    with pytest.raises(ValueError, match="sentence 0: its target or blank differs"):
        tt.CTC(log_probs, targets).kl(tt.CTC(log_probs, targets[:, :1]))
