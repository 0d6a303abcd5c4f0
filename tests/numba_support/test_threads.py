import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import treeler_torch as tt
from treeler_torch.numba_support import threads
from treeler_torch.numba_support.jit import ParallelKernel

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@ParallelKernel
def count_calls(worker, worker_count, call_counts):
    call_counts[worker] += 1


@ParallelKernel
def fail_on_last_worker(worker, worker_count):
    if worker == worker_count - 1:
        raise MemoryError


def count_workers(operation_count=10**9):
    call_counts = np.zeros(64, np.int64)
    count_calls(call_counts, task_count=64, operation_count=operation_count)
    assert call_counts.max() == 1
    return call_counts.sum()


def run_tree_queries(_=None):
    generator = torch.Generator().manual_seed(0)
    tree = tt.ProjectiveTree(torch.from_numpy(np.random.default_rng(0).normal(size=(16, 41, 41))))
    return tree.log_partition().tolist(), tree.argmax().tolist(), tree.sample(2, generator).tolist()


def run_script(script, **variables):
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True, timeout=200)


@pytest.fixture(params=["openmp", "python"])
def two_threads(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(threads, "_get_openmp_entry", lambda: 0)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


@needs_fork
def test_torchs_openmp_runtime_is_found():
    assert threads._get_openmp_entry()


def test_follows_torchs_thread_count_and_gives_the_same_results(two_threads):
    assert (count_workers(), count_workers(operation_count=10), torch.get_num_threads()) == (2, 1, 2)
    expected = run_tree_queries()
    torch.set_num_threads(1)
    assert count_workers() == 1
    assert run_tree_queries() == expected


@pytest.mark.parametrize("task_count", [1, 2])
def test_a_workers_exception_is_raised(two_threads, task_count):
    with pytest.raises(MemoryError):
        fail_on_last_worker(task_count=task_count, operation_count=10**9)
    assert count_workers() == 2


def test_calls_from_several_threads(two_threads):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_tree_queries, range(12))) == [run_tree_queries()] * 12


@needs_fork
def test_a_forked_child_runs_parallel_kernels(two_threads):
    assert count_workers() == 2
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count_workers).get(60) == 2


@needs_fork
@pytest.mark.slow
def test_a_first_call_after_a_fork_does_not_hang_and_no_global_state_changes():
    script = """
import multiprocessing, os, signal, numba, numpy as np, pytest, torch
torch.randn(500, 500).exp()  # starts OpenMP's threads
def decode():
    from tests.numba_support.test_threads import count_workers
    return count_workers() == 2
if not os.fork():
    signal.alarm(100)
    os._exit(0 if decode() else 1)
assert os.wait()[1] == 0 and decode()
assert torch.get_num_threads() == 2 and multiprocessing.get_start_method(allow_none=True) is None
with pytest.raises(ValueError, match="not initialized"):
    numba.threading_layer()
"""
    run_script(script, OMP_NUM_THREADS="2", NUMBA_NUM_THREADS="4")
