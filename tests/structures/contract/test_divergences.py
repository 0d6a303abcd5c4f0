"""Entropy, cross-entropy and KL divergence."""

from math import inf, nan

import torch

from tests.enumeration import forbid_randomly, make_case
from tests.structures.contract.checks import (
    assert_close,
    assert_gradients_close,
    clone_with_grad,
    compute_gradients,
    every_factorization,
    get_sentence_indices,
)


@every_factorization
def test_divergences_and_their_gradients(name, build):
    p = make_case(name).with_scores(forbid_randomly(0.05)).with_nan_in_ignored_cells()
    q = p.with_scores(lambda t: t.nan_to_num(nan, neginf=0) * torch.randn_like(t))
    p_scores, q_scores = clone_with_grad(p), clone_with_grad(q)

    def compute_expected(b):
        structure_scores, log_q = p.score_structures(b, p_scores), q.score_structures(b, q_scores).log_softmax(0)
        log_p, log_q = structure_scores[structure_scores > -inf].log_softmax(0), log_q[structure_scores > -inf]
        return torch.stack([-log_p.exp() @ log_p, -log_p.exp() @ log_q, log_p.exp() @ (log_p - log_q)])

    expected = torch.stack([compute_expected(b) for b in get_sentence_indices(p)])
    first, second = build(p, p_scores), build(q, q_scores)
    actual = torch.stack([first.entropy(), first.cross_entropy(second), first.kl(second)], 1).cpu()
    assert_close(actual, expected)
    grad_output = torch.rand_like(expected)
    assert_gradients_close(
        *(compute_gradients((value * grad_output).sum(), p_scores + q_scores) for value in (actual, expected))
    )
    is_infinite = [bool((p.score_structures(b) == -inf).any()) for b in get_sentence_indices(p)]
    assert (second.kl(first) == inf).tolist() == is_infinite
