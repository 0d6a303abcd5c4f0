import pytest
import torch

import treeler_torch as tt
from tests.enumeration import make_case


@pytest.mark.parametrize(
    ("name", "best", "sums"),
    [
        ("bigram", tt.viterbi, tt.forward_backward),
        ("eisner", tt.eisner, tt.inside_outside),
        ("matrix-tree", tt.chu_liu_edmonds, tt.matrix_tree),
        ("cky", tt.cky, None),
    ],
)
def test_textbook_names(name, best, sums):
    case = make_case(name, [4, 2])
    scores, totals = [t for t in case.scores if t is not None], [case.score_structures(b) for b in range(2)]
    assert best(*scores, **case.layout).equal(case.get_structures([int(total.argmax()) for total in totals]))
    if sums:
        log_z, marginals = sums(*scores, **case.layout)
        torch.testing.assert_close(log_z, torch.stack([total.logsumexp(0) for total in totals]))
        torch.testing.assert_close(marginals, case.count_parts([total.softmax(0) for total in totals])[0])
