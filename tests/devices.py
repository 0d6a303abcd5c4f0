"""Fixtures that run linear weights on each sparse engine, and helpers that read their gradient."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from treeler_torch.linear.engine import ENGINE_NAMES
from treeler_torch.linear.optimiser import AveragedDescent
from treeler_torch.linear.weights import WeightTable

HAS_CUDA = torch.cuda.is_available()
NEEDS_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not HAS_CUDA, reason="no GPU")]
NEEDS_MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS")
ACCELERATORS = [pytest.param("cuda", marks=NEEDS_CUDA), pytest.param("mps", marks=NEEDS_MPS)]


def make_engine_case(engine, device, marks=()):
    return pytest.param((engine, device), id=f"{engine}-{device}", marks=marks)


NUMBA = [make_engine_case("numba", "cpu")]
INTERPRETER = [] if HAS_CUDA else [make_engine_case("triton", "cpu", [pytest.mark.triton, pytest.mark.slow])]
DEVICE_ENGINES = [
    make_engine_case("torch", "cpu"),
    make_engine_case("triton", "cuda", NEEDS_CUDA),
    make_engine_case("torch", "cuda", NEEDS_CUDA),
]
DEVICE_ENGINES += [make_engine_case("torch", "mps", NEEDS_MPS)]
ALL_ENGINES = NUMBA + DEVICE_ENGINES + INTERPRETER


@pytest.fixture
def use_engine(monkeypatch):
    """A function that moves a module to an (engine, device), which then stays in use until the test ends."""

    def use(module, engine):
        name, device = engine
        monkeypatch.setitem(ENGINE_NAMES, device, name)
        if engine == ("triton", "cpu"):
            allow_commutative_writes(monkeypatch)
        for table in module.to(device).modules():
            if isinstance(table, WeightTable):
                table.reset_gradient()
        return module

    return use


def allow_commutative_writes(monkeypatch):
    """Let the interpreter's race checks pass integer atomics and one-byte flags that reach an address many times."""
    import triton.language as tl

    from tests.dp.triton_interpreter import Accesses

    record = Accesses.record

    def record_distinct(accesses, kind, pointers, mask, *options):
        element_type = pointers.get_element_ty()
        if (kind, element_type) in [("add", tl.int64), ("store", tl.int8)]:
            addresses = np.unique(pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)])
            kind, pointers, mask = "add", SimpleNamespace(data=addresses), SimpleNamespace(data=True)
        record(accesses, kind, pointers, mask, *options)

    if record.__name__ != "record_distinct":
        monkeypatch.setattr(Accesses, "record", record_distinct)


def take_gradient(table, scores, upstream, min_gradient=0.0):
    """Backpropagate `upstream`, and return the table's gradient, as measured by one step of gradient descent."""
    optimiser = AveragedDescent([table], learning_rate=1, adaptive=False, min_gradient=min_gradient)
    torch.autograd.backward(scores, upstream)
    weights = table.weights.clone()
    table.weights.zero_()
    optimiser.apply_gradients()
    gradient = -table.weights.cpu()
    table.weights.copy_(weights)
    return gradient
