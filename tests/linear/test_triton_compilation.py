"""Every kernel of the sparse engine compiles for a real GPU, and not again for other sizes. This needs no device."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_every_kernel_compiles_once_and_keeps_its_barriers():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.linear.triton_compilation", "90"]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}, cwd=ROOT)
    kernels = [*map(json.loads, output.splitlines())]
    sources = "".join(path.read_text() for path in (ROOT / "treeler_torch/linear/triton_engine").glob("*.py"))
    assert {kernel["kernel"] for kernel in kernels} == set(re.findall(r"@Kernel\ndef (\w+)", sources))
    assert {kernel["length"] for kernel in kernels} == {7}
    assert [kernel for kernel in kernels if kernel["lost_barriers"] or kernel["stack"] > 128] == []
