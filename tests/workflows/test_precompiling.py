import subprocess
import sys
from pathlib import Path

import numba
import pytest
import torch

from treeler_torch.workflows import warm_up
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.precompiling import precompile_later_stages


@pytest.fixture
def processes(monkeypatch):
    """The processes that are started, on a machine with two threads."""
    started = []

    class RecordedProcess(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", RecordedProcess)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    return started


def compile_kernel():
    assert numba.njit(lambda: 1)() == 1


@pytest.mark.parametrize("config", ["finance", "parser", "ud"])
def test_one_process_starts_at_the_first_compilation_and_ends_with_the_context(config, processes):
    with pytest.raises(KeyboardInterrupt), precompile_later_stages(read_config(config)):
        assert not processes
        compile_kernel()
        compile_kernel()
        (process,) = processes
        directory, *job_names = process.args[4:]
        assert job_names and set(job_names) <= warm_up.JOBS.keys()
        raise KeyboardInterrupt
    assert process.returncode is not None and not Path(directory).exists()


@pytest.mark.parametrize(("config", "thread_count"), [("pos", 2), ("parser-first-order", 2), ("parser", 1)])
def test_no_process_starts_without_later_stages_or_a_spare_core(config, thread_count, processes, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    with precompile_later_stages(read_config(config)):
        compile_kernel()
    assert not processes


@pytest.mark.slow
@pytest.mark.parametrize("name", warm_up.JOBS)
def test_job_runs(name, tmp_path):
    """The second process's output is discarded, so nothing else would report a job that fails."""
    result = warm_up.JOBS[name](tmp_path)
    assert result is not None or (tmp_path / "model.json").exists()


def test_process_starts_if_sys_path_holds_a_path_object(processes, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    with precompile_later_stages(read_config("parser")):
        compile_kernel()
    assert len(processes) == 1
