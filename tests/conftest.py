import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from tests.devices import use_engine  # noqa: F401

# Without a GPU the Triton engine runs in the interpreter, which Triton must be told before it is imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
TRITON_DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


def make_engine_parameter(backend, device):
    marks = [pytest.mark.gpu] * (device == "cuda") + [pytest.mark.triton] * (backend == "triton")
    return pytest.param((backend, device), id=f"{backend}-{device}", marks=marks)


ENGINES = [
    make_engine_parameter("torch", "cpu"),
    make_engine_parameter("numba", "cpu"),
    make_engine_parameter("triton", TRITON_DEVICE),
]
ENGINES += [make_engine_parameter("torch", "cuda")] * torch.cuda.is_available()


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run the whole contract in Triton's interpreter")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on CUDA")
    config.addinivalue_line("markers", "triton: needs Triton, on CUDA or in its interpreter")
    config.addinivalue_line("filterwarnings", "ignore:All-NaN:RuntimeWarning:triton.runtime.interpreter")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    context = nullcontext()
    if item.get_closest_marker("triton"):
        pytest.importorskip("triton")
        if TRITON_DEVICE == "cpu":
            from tests.dp.triton_interpreter import check_interpreted_kernels

            context = check_interpreted_kernels()
    with context:
        return (yield)


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


@pytest.fixture(params=ENGINES, scope="session")
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def backend(engine):
    return engine[0]


@pytest.fixture(scope="session")
def device(engine):
    return engine[1]


@pytest.fixture(scope="session")
def build(backend, device):
    """Makes the structure of an enumerated case, on each engine."""

    def build(case, scores=None, **options):
        return case.build(backend, scores, device, **options)

    return build


@pytest.fixture(scope="session")
def corpora():
    """The directory of public corpora beside the repository."""
    directory = Path(__file__).parents[2] / "shared/data"
    if not directory.is_dir():
        pytest.skip("the corpora are not here")
    return directory
