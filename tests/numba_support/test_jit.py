"""Compilation and the disk cache. Kernels are defined in a temporary package, which is imported again after edits."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import pytest
from numba.core.compiler_lock import global_compiler_lock

from treeler_torch.numba_support.forking import IMPORT_LOCK

KERNELS = """
from treeler_torch.numba_support.jit import kernel
from edited import constants
from edited.constants import OFFSET
from edited.helpers import scale
@kernel
def compute(value):
    return scale(value) + OFFSET + constants.TABLE[1]
"""
HELPERS = """
from treeler_torch.numba_support.jit import inline
@inline
def scale(value, factor=2):
    "A docstring."
    return value * factor * 1
"""
CONSTANTS = "import numpy as np\nOFFSET = 10\nTABLE = np.array([0, 100])\n"
SOURCES = {"__init__.py": "", "kernels.py": KERNELS, "helpers.py": HELPERS, "constants.py": CONSTANTS}


@pytest.fixture
def package(tmp_path, monkeypatch):
    directory = tmp_path / "edited"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return directory


def import_kernel():
    for name in [name for name in sys.modules if name.partition(".")[0] == "edited"]:
        del sys.modules[name]
    return importlib.import_module("edited.kernels").compute


def call_kernel(value=1):
    """Return the result of a newly imported kernel, and whether it was loaded from the cache."""
    compute = import_kernel()
    return compute(value), bool(compute.stats.cache_hits)


def call_kernel_under_import_lock():
    with IMPORT_LOCK:
        return call_kernel()


def list_cache_files():
    return sorted(Path(import_kernel().stats.cache_path).glob("kernels.compute*"))


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("helpers.py", "factor * 1", "factor * 3", (116, False)),
        ("helpers.py", "factor=2", "factor=5", (115, False)),
        ("constants.py", "OFFSET = 10", "OFFSET = 20", (122, False)),
        ("constants.py", "100", "200", (212, False)),
        ("helpers.py", "A docstring.", "Another docstring.", (112, True)),
        ("kernels.py", "@kernel", "UNUSED = 1\n@kernel", (112, True)),
    ],
)
def test_the_cache_expires_exactly_when_reachable_code_or_constants_change(package, name, old, new, expected):
    assert call_kernel() == (112, False)
    (package / name).write_text(SOURCES[name].replace(old, new))
    assert call_kernel() == expected


def flip_middle_byte(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-100], flip_middle_byte])
def test_a_damaged_cache_file_is_replaced(package, damage):
    call_kernel()
    (path,) = list_cache_files()
    path.write_bytes(damage(path.read_bytes()))
    assert [call_kernel(), call_kernel()] == [(112, False), (112, True)]


def test_a_cache_file_of_another_signature_is_not_used(package):
    call_kernel(1), call_kernel(0.25)
    first, second = list_cache_files()
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    assert call_kernel(0.25) == (110.5, False)


def test_a_failed_write_is_ignored_and_leaves_no_file(package, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "replace", fail)
    assert call_kernel() == (112, False)
    assert not list_cache_files()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("lock", [global_compiler_lock, IMPORT_LOCK])
def test_a_child_forked_during_a_compilation_or_import_can_do_both(package, lock):
    is_held = threading.Event()

    def hold_lock():
        with lock:
            is_held.set()
            time.sleep(0.2)

    threading.Thread(target=hold_lock).start()
    is_held.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(call_kernel_under_import_lock).get(60) == (112, False)


def run_script(script, directory=None, **variables):
    command, environment = [sys.executable, "-c", script], os.environ | variables
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.slow
def test_kernels_run_from_a_zip_archive(tmp_path):
    root = Path(__file__).parents[2]
    with zipfile.ZipFile(tmp_path / "packages.zip", "w") as archive:
        for path in [root / "treeler_torch/__init__.py", *root.glob("treeler_torch/numba_support/*.py")]:
            archive.write(path, path.relative_to(root))
        for name, source in SOURCES.items():
            archive.writestr(f"edited/{name}", source)
    script = "from edited.kernels import compute, kernel; print(compute(1), '.zip' in kernel.__code__.co_filename)"
    variables = {"PYTHONPATH": str(tmp_path / "packages.zip"), "XDG_CACHE_HOME": str(tmp_path)}
    assert run_script(script, tmp_path, **variables) == "112 True"


@pytest.mark.slow
def test_kernels_run_on_an_untested_numba_version(tmp_path):
    script = """
import numba, torch, treeler_torch as tt
numba.version_info = numba.version_info._replace(short=(99, 0))
from treeler_torch.numba_support.compiler import IS_TESTED_NUMBA
scores = torch.randn(400, 100)
print(IS_TESTED_NUMBA, tt.Multiclass(scores, backend="numba").argmax().equal(scores.argmax(1)))
"""
    assert run_script(script, NUMBA_CACHE_DIR=str(tmp_path), OMP_NUM_THREADS="2") == "False True"


@pytest.mark.slow
def test_without_jit_the_default_backend_falls_back_and_kernels_name_the_variable():
    script = """
import pytest, torch, treeler_torch as tt
print(tt.nn.CRF(3).decode(9 * torch.eye(3)[None]).tolist())
with pytest.raises(ValueError, match="NUMBA_DISABLE_JIT"):
    tt.chu_liu_edmonds(torch.zeros(1, 3, 3), backend="numba")
"""
    assert run_script(script, NUMBA_DISABLE_JIT="1") == "[[0, 1, 2]]"


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_loads_no_extras():
    script = """
import sys, torch, treeler_torch as tt
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    for structure in (
        tt.nn.CRF(17)(torch.randn(64, 50, 17)),
        tt.ProjectiveTree(torch.randn(8, 31, 31, 3, requires_grad=True)),
        tt.NonProjectiveTree(torch.randn(8, 31, 31, requires_grad=True)),
    ):
        y = structure.sample()[:, 0]
        (tt.hinge_loss(structure, y) + tt.crf_loss(structure, y) + structure.entropy().sum()).backward()
print(len(compiled.buffer), *{"triton", "tensorboard", "transformers", "scipy.linalg"} & set(sys.modules))
"""
    run_script(script, OMP_NUM_THREADS="1")
    assert run_script(script, OMP_NUM_THREADS="2") == "0"
