"""PCFGs against torch-struct and closed-form counts, at the limits of float64's range, and their input checks."""

from math import comb, inf, log

import pytest
import torch

import treeler_torch as tt
from treeler_torch.dp.numba_engine import grammar


def sample_scores(batch_size, word_count, nonterminal_count, preterminal_count):
    """Return root, rules and words."""
    symbol_count = nonterminal_count + preterminal_count
    shapes = [(nonterminal_count,), (nonterminal_count, symbol_count, symbol_count), (word_count, preterminal_count)]
    return [torch.randn(batch_size, *shape, dtype=torch.float64) for shape in shapes]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sums_and_best_scores_match_torch_struct(backend, device):
    torch_struct = pytest.importorskip("torch_struct")
    lengths = torch.tensor([5, 2] if (backend, device) == ("triton", "cpu") else [9, 2, 6])
    root, rules, words = sample_scores(len(lengths), lengths.max(), 10, 13)
    pcfg = tt.PCFG(root.to(device), rules.to(device), words.to(device), lengths=lengths, backend=backend)
    inputs = [tensor.clone().requires_grad_() for tensor in (words, rules, root)]
    log_z = torch_struct.CKY().sum(inputs, lengths)
    marginals = pcfg.part_marginals()
    actual = [pcfg.log_partition(), pcfg.max(), marginals.words, marginals.rules, marginals.root]
    best = torch_struct.CKY(torch_struct.MaxSemiring).sum(inputs, lengths)
    torch.testing.assert_close(actual, [log_z, best, *torch.autograd.grad(log_z.sum(), inputs)], check_device=False)
    torch.testing.assert_close(pcfg.score(pcfg.argmax()), best, check_device=False)


def test_zero_scores_count_the_derivations(backend, device):
    lengths = [0, 1, 2, 5]
    root, rules, words = (torch.zeros_like(scores, device=device) for scores in sample_scores(4, 5, 3, 2))
    pcfg = tt.PCFG(root[0], rules[0], words, lengths=lengths, backend=backend)
    expected = [0, -inf, *(log(comb(2 * n - 2, n - 1) // n * 3 ** (n - 1) * 2**n) for n in lengths[2:])]
    assert pcfg.log_partition().tolist() == pytest.approx(expected)
    assert not pcfg.marginals()[:2].any()
    assert (pcfg.argmax()[:2] == -100).all()


@pytest.mark.parametrize(("scale", "penalty", "needs_log_space"), [(10, 0, False), (1, -inf, False), (2000, 0, True)])
def test_the_scaled_kernel_is_exact_or_reports_lost_range(scale, penalty, needs_log_space):
    root, rules, words = (scale * scores for scores in sample_scores(3, 12, 9, 4))
    rules = rules + torch.where(torch.rand(rules.shape) < 0.8, penalty, 0.0)
    rules[:, 0] += penalty  # a symbol that may derive nothing
    pcfg, reference = (tt.PCFG(root, rules, words, backend=backend) for backend in ("numba", "torch"))
    for marginal_tensor_count in (0, 4):
        log_z, _ = grammar.compute_log_partition(pcfg.problem(), marginal_tensor_count)
        assert torch.from_numpy(log_z).isnan().any() == needs_log_space
    torch.testing.assert_close(pcfg.log_partition(), reference.log_partition())
    torch.testing.assert_close(pcfg.part_marginals(), reference.part_marginals())


def test_errors_name_their_cause():
    root, rules, words = sample_scores(1, 2, 2, 3)
    with pytest.raises(ValueError, match=r"rules must have shape \[2, 5, 5\] or \[1, 2, 5, 5\], not \[1, 2, 2, 2\]"):
        tt.PCFG(root, rules[..., :2, :2], words)
    y = torch.tensor([[[-100, 1, 0], [-100, -100, 4], [-100, -100, -100]]])
    with pytest.raises(ValueError, match=r"span \[0, 1\]: a span of one word takes a preterminal"):
        tt.crf_loss(tt.PCFG(root, rules, words), y)
    y[0, 0, 1] = 2
    with pytest.raises(ValueError, match="derives no sentence of one word"):
        tt.crf_loss(tt.PCFG(root, rules, words, lengths=[1]), y)
    rules[0, 0, 2, 4] = -inf
    with pytest.raises(ValueError, match=r"span \[0, 2\]: .*rules\[0, 2, 4\], which is -inf"):
        tt.crf_loss(tt.PCFG(root, rules, words), y)


def test_shared_scores_get_the_sum_of_the_sentences_gradients(backend, device):
    root, rules, words = (scores.to(device) for scores in sample_scores(3, 4, 2, 3))
    root, rules, weights = root[0].requires_grad_(), rules[0].requires_grad_(), torch.rand_like(words[:, 0, 0])
    shared = tt.PCFG(root, rules, words, lengths=[4, 0, 3], backend=backend)
    copied = tt.PCFG(root.repeat(3, 1), rules.repeat(3, 1, 1, 1), words, lengths=[4, 0, 3], backend="torch")
    assert shared.argmax().equal(copied.argmax())
    for query in (tt.PCFG.log_partition, tt.PCFG.max, tt.PCFG.entropy):
        torch.testing.assert_close(
            *(torch.autograd.grad(query(pcfg) @ weights, [root, rules]) for pcfg in (shared, copied))
        )
