"""Two processes under torchrun, on loopback, against one with twice the batch. Run as a script, this is the worker."""

import os
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import treeler_torch as tt
from treeler_torch.cli import app
from treeler_torch.data.batch import Batch
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.linear.engine import ENGINE_NAMES
from treeler_torch.training import distributed
from treeler_torch.workflows import load

SAMPLE = Path(__file__).parents[2] / "examples/sample"
TRAIN, DEV = SAMPLE / "train.conllu", SAMPLE / "dev.conllu"
BILSTM = "encoder={kind: bilstm, embedding_size: 8, hidden_size: 8, layers: 1, dropout: 0}"
BIAFFINE = "biaffine={arc_size: 8, label_size: 8, dropout: 0}"
RUNS = {
    "stops-early": ["pos", "learner=perceptron", "epochs=30", "patience=1"],
    "linear": ["parser-first-order", "learner=log-linear", "epochs=2"],
    "on-device": ["pos", "learner=log-linear", "epochs=2"],
    "neural": ["parser-bilstm", "epochs=2", BILSTM, BIAFFINE],
    "summed": ["pos", "learner=log-linear", "epochs=2", BILSTM],
}
BATCH_SIZE = 14
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def run_training(name, directory, batch_size):
    files = ["--train", str(directory.parent / "train.conllu"), "--dev", str(DEV), "--out", str(directory / name)]
    app(["train", *RUNS[name], *files, "hash_bits=14", f"batch_size={batch_size}"], standalone_mode=False)


def get_comparable_values(task):
    """The weights, with an arc scorer's marginals in place of its own.

    Some of those add the same to every tree, so Adam sees only their rounding errors, and magnifies them.
    """
    weights = {name: value for name, value in task.state_dict().items() if "biaffine.part_scorer" not in name}
    corpus = read_tokens(DEV)
    problems = task.eval().problems(task.encode(corpus), task.targets(corpus), Batch(corpus, np.arange(len(corpus))))
    return weights, problems[0][0].marginals()


def run_torchrun(process_count, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    addresses = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    finished = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={process_count}", *addresses, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    return finished


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    # The last batch has one sentence, which leaves the second process with none.
    (directory / "train.conllu").write_text("\n\n".join(TRAIN.read_text().split("\n\n")[: 2 * BATCH_SIZE + 1]))
    assert len(read_tokens(directory / "train.conllu")) % BATCH_SIZE == 1
    finished = run_torchrun(2, __file__, directory / "two")
    assert finished.stdout.count("Saved") == len(RUNS)
    return directory / "two"


@pytest.mark.parametrize("name", RUNS)
def test_two_processes_match_one_with_twice_the_batch(two_processes, name):
    directories = two_processes.with_name("one"), two_processes
    run_training(name, directories[0], BATCH_SIZE)
    one, two = (get_comparable_values(load(directory / name).task) for directory in directories)
    torch.testing.assert_close(two, one, atol=1e-4, rtol=1e-4)

    one, two = (
        EventAccumulator(str(directory / name / "logs")).Reload().Scalars("train/loss") for directory in directories
    )
    assert {point.step: point.value for point in two} == pytest.approx({at.step: at.value for at in one}, rel=1e-4)
    assert 1 < len(two) < 30
    assert len(list((two_processes / name / "logs").iterdir())) == 1


def test_a_process_group_of_the_users_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("RANK", "1")
    for collective in ("all_reduce", "all_gather_object", "broadcast", "broadcast_object_list", "barrier"):
        monkeypatch.delattr(torch.distributed, collective)
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        tt.train("pos", train=TRAIN, dev=DEV, out=tmp_path / "model", overrides={"hash_bits": 12, "epochs": 1})
        assert torch.distributed.is_initialized()
    finally:
        torch.distributed.destroy_process_group()
    assert load(tmp_path / "model").predict([["the"]])[0]["upos"] == ["DET"]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize(
    ("config", "file"), [("parser", "train.conllu"), ("constituency", "train.mrg"), ("classifier", "intents-train.csv")]
)
def test_torchrun_on_cuda_trains_the_model_of_a_single_process(config, file, tmp_path):
    process_count = min(torch.cuda.device_count(), 2)
    settings = ["device=cuda", "hash_bits=14", "epochs=1", "min_steps=1", "learner=log-linear"]
    files = ["--train", SAMPLE / file, "--dev", SAMPLE / file, "--out", tmp_path / "launched"]
    run_torchrun(process_count, "-m", "treeler_torch", "train", config, *settings, "batch_size=4", *files)
    overrides = [*settings, f"batch_size={4 * process_count}"]
    metrics = tt.train(config, train=SAMPLE / file, dev=SAMPLE / file, out=tmp_path / "single", overrides=overrides)
    assert load(tmp_path / "launched").evaluate(SAMPLE / file) == pytest.approx(
        metrics, abs=1 if process_count > 1 else 0
    )


if __name__ == "__main__":
    with distributed.init_process_group(torch.device("cpu")):
        group = weakref.ref(torch.distributed.group.WORLD)
        for name in RUNS:
            ENGINE_NAMES["cpu"] = "torch" if name == "on-device" else "numba"
            run_training(name, Path(sys.argv[1]), BATCH_SIZE // 2)
    assert group() is None, "the group's threads are still running, and can abort the exit"
