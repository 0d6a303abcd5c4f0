"""First and second derivatives."""

import pytest
import torch

from tests.enumeration import make_case
from tests.structures.contract.checks import clone_with_grad, every_factorization


@pytest.mark.slow
@every_factorization
def test_gradcheck(name, build):
    case = make_case(name, [3, 2])
    scores = clone_with_grad(case)

    def run_queries(*inputs):
        tensors = iter(inputs)
        structure = build(case, [None if tensor is None else next(tensors) for tensor in scores])
        marginals = [tensor for tensor in structure.part_marginals() if tensor is not None]
        return structure.log_partition(), structure.max(), structure.entropy(), structure.topk(2).scores[:1], *marginals

    inputs = [tensor for tensor in scores if tensor is not None]
    assert torch.autograd.gradcheck(run_queries, inputs, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(
        lambda *inputs: run_queries(*inputs)[::2], inputs, fast_mode=True, nondet_tol=1e-12
    )
