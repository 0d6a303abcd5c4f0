"""These tests register a simulated accelerator, so `tests/test_simulated_device.py` runs them in a new process."""

import os

if os.environ.get("TREELER_SIMULATED_DEVICE"):
    import tests.simulated_device  # noqa: F401
else:
    collect_ignore_glob = ["*"]
