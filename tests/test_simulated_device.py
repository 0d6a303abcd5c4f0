import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_suite_on_simulated_accelerator():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/simulated"]
    environment = os.environ | {"TREELER_SIMULATED_DEVICE": "1"}
    result = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-1000:]
