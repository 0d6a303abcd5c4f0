from pathlib import Path
from zlib import crc32

import pytest

from tests.enumeration import FACTORIZATIONS

# A quick run has all factorizations on Numba, these on the torch engine, and none in Triton's interpreter.
QUICK_ON_TORCH = {"pairwise", "bigram-holes", "segments", "cky", "eisner-labelled", "matrix-tree"}
# The interpreter takes a second for each case. So, unless `--exhaustive` is given, each variant of a test runs there on
# one factorization in this many, and the variants take different ones.
INTERPRETER_STRIDE = 6


def is_sampled_for_interpreter(item, name):
    variant = crc32(item.name.replace(name, "").encode())
    return (list(FACTORIZATIONS).index(name) + variant) % INTERPRETER_STRIDE == 0


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    deselected = set()
    for item in items:
        parameters = item.callspec.params if item.path.parent == Path(__file__).parent else {}
        engine, name = parameters.get("engine"), parameters.get("name")
        if engine == ("triton", "cpu") or (engine == ("torch", "cpu") and name not in QUICK_ON_TORCH):
            item.add_marker(pytest.mark.slow)
        if engine == ("triton", "cpu") and name in FACTORIZATIONS and not is_sampled_for_interpreter(item, name):
            deselected.add(item)
    if not config.getoption("exhaustive"):
        config.hook.pytest_deselected(items=list(deselected))
        items[:] = [item for item in items if item not in deselected]
