import gc

import numpy as np
import pytest
import torch

from treeler_torch.dp.numba_engine.arrays import as_array


def test_view_shares_memory_and_leaves_the_storage_resizable():
    tensor = torch.arange(12.0)[3:]
    as_array(tensor, (3, 3))[1, 0] = -1
    assert tensor[3] == -1
    assert tensor.untyped_storage().resizable()


def test_view_keeps_a_temporary_tensor_alive():
    array = as_array(torch.full((1000, 100), 7.0).T)
    gc.collect()
    others = [torch.zeros(100_000) for _ in range(10)]
    assert others and (array == 7).all()


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(6).view(2, 3).T,
        torch.ones(1, dtype=torch.bool).expand(4),
        torch.tensor([1 + 2j]).conj().imag,
        torch.empty(0, 3, dtype=torch.float64),
        torch.tensor(2.0, requires_grad=True),
    ],
    ids=["transposed", "expanded", "negated", "empty", "scalar"],
)
def test_array_is_contiguous_and_has_the_tensors_values(tensor):
    array = as_array(tensor)
    assert array.flags.c_contiguous
    np.testing.assert_array_equal(array, tensor.numpy(force=True), strict=True)
