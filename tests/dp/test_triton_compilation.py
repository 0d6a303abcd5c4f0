"""Every kernel compiles for real GPUs, once, and keeps its barriers. None of this needs a device."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from treeler_torch.dp import triton_engine

pytest.importorskip("triton")


@pytest.fixture(scope="module", params=[80, 90], ids="sm_{}".format)
def compiled(request):
    """The report on each compiled kernel. The compiler is unavailable in a process that uses the interpreter."""
    if request.param == 80 and not request.config.getoption("--exhaustive"):
        pytest.skip("needs --exhaustive")
    command = [sys.executable, "-m", "tests.dp.triton_compilation", str(request.param)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2])
    return list(map(json.loads, output.splitlines()))


def test_every_kernel_compiles(compiled):
    sources = "".join(path.read_text() for path in Path(triton_engine.__file__).parent.rglob("*.py"))
    assert {kernel["kernel"] for kernel in compiled} == set(re.findall(r"@Kernel\ndef (\w+)", sources))


def test_other_batch_sizes_lengths_and_alignments_compile_nothing(compiled):
    assert [kernel for kernel in compiled if kernel["round"]] == []


def test_barriers_survive_and_no_load_bypasses_them(compiled):
    assert [kernel for kernel in compiled if kernel["lost_barriers"] or kernel["read_only_loads"]] == []


def test_kernels_fit_any_card_and_spill_little(compiled):
    assert [kernel for kernel in compiled if kernel["shared"] > 48 * 1024 or kernel["stack"] > 128] == []
