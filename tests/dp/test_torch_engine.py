"""What only the torch engine does: any semiring, and any device."""

from math import inf

import pytest
import torch

import treeler_torch as tt
from tests.enumeration import FACTORIZATIONS, forbid_randomly, make_case


class CountAndTotal(tt.Semiring):
    """The number of structures, and the sum of their scores."""

    def lift(self, scores):
        allowed = scores > -inf
        return torch.stack([allowed.to(scores.dtype), scores.where(allowed, 0)], -1)

    def times(self, left, right):
        count = left[..., 0] * right[..., 0]
        return torch.stack([count, left[..., 0] * right[..., 1] + left[..., 1] * right[..., 0]], -1)

    def sum(self, values, dim):
        return values.sum(dim)


@pytest.mark.parametrize("name", [name for name in FACTORIZATIONS if not name.startswith("matrix-tree")])
def test_a_users_semiring(name):
    case = make_case(name).with_scores(forbid_randomly(0.1)).with_nan_in_ignored_cells()
    valid = [scores[scores > -inf] for scores in map(case.score_structures, range(len(case.enumerated)))]
    expected = torch.tensor([[len(scores), scores.sum()] for scores in valid], dtype=torch.float64)
    torch.testing.assert_close(case.build("auto").inside(CountAndTotal()), expected)


def test_semirings_are_refused_where_they_cannot_run():
    with pytest.raises(TypeError, match="non-projective"):
        make_case("matrix-tree").build("auto").inside(CountAndTotal())
    with pytest.raises(ValueError, match="only the torch engine"):
        make_case("bigram").build("numba").inside(CountAndTotal())


@pytest.mark.parametrize("name", FACTORIZATIONS)
def test_without_validation_nothing_waits_for_the_device(name):
    """The meta device has no values, so any attempt to read one raises."""
    case = make_case(name, [3, 2])
    scores = [None if tensor is None else tensor.to("meta").requires_grad_() for tensor in case.scores]
    layout = {key: tensor.to("meta") for key, tensor in case.layout.items()}
    structure, y = case.construct(*scores, **layout, validate=False), case.get_structures([0, 0]).to("meta")
    results = [
        tt.crf_loss(structure, y, "token_mean"),
        structure.entropy(),
        structure.marginals(),
        structure.log_prob(y),
    ]
    if not name.startswith("matrix-tree"):  # whose best tree is found on the CPU
        results += [tt.hinge_loss(structure, y), structure.topk(2).scores, structure.sample(1), structure.min_risk()]
    sum(result.sum() for result in results).backward()
    assert scores[0].grad.is_meta


def test_the_compiled_engine_refuses_other_devices():
    with pytest.raises(ValueError, match=r"numba.* on meta"):
        tt.Chain(torch.zeros(1, 2, 3, device="meta"), backend="numba").argmax()
