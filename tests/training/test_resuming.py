import contextlib
import io
import itertools
import json
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from treeler_torch.errors import InputError
from treeler_torch.training.checkpoints import Checkpoint
from treeler_torch.training.logs import RunLogger
from treeler_torch.training.loop import Trainer
from treeler_torch.workflows import load, train

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples/sample"
FILES = {"train": SAMPLE / "train.conllu", "dev": SAMPLE / "dev.conllu"}
QUICK = {"hash_bits": 10, "epochs": 3, "batch_size": 16, "min_steps": 1, "checkpoint_seconds": 0}
BILSTM = {"kind": "bilstm", "embedding_size": 8, "hidden_size": 8}


def read_outcome(directory):
    """Return the model's description, with its checksums, and every curve that does not measure time."""
    curves = {}
    for logs in {path.parent for path in directory.rglob("events.*")}:
        events = EventAccumulator(str(logs)).Reload()
        for tag in set(events.Tags()["scalars"]) - {"train/words_per_second"}:
            curves[logs.relative_to(directory), tag] = [(point.step, point.value) for point in events.Scalars(tag)]
    return json.loads((directory / "model.json").read_text()), curves


@pytest.fixture
def steps(monkeypatch):
    """Count training steps in `count`, and raise `KeyboardInterrupt` at `interrupted_step`."""

    def step(*arguments):
        step.count += 1
        if step.count == step.interrupted_step:
            raise KeyboardInterrupt
        original(*arguments)

    original, step.count, step.interrupted_step = Trainer._step, 0, None
    monkeypatch.setattr(Trainer, "_step", step)
    return step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "overrides", "splits"),
    [
        ("pos", {"l1": 0.1, "l2": 0.1}, ["train", "dev"]),
        ("pos", {"learner": "perceptron"}, ["train"]),
        ("pos", {"learner": "log-linear", "encoder": BILSTM}, ["train", "dev"]),
        ("parser", {}, ["train", "dev"]),
    ],
    ids=["linear", "holdout", "neural", "stages"],
)
def test_an_interrupted_run_resumes_to_the_same_model_and_curves(tmp_path, steps, config, overrides, splits):
    options = {split: FILES[split] for split in splits} | {"overrides": QUICK | overrides}
    train(config, **options, out=tmp_path / "whole")
    total = steps.count

    for interrupted_step in [1, total * 2 // 3, total]:
        out, steps.count, steps.interrupted_step = tmp_path / str(interrupted_step), 0, interrupted_step
        with pytest.raises(KeyboardInterrupt):
            train(config, **options, out=out)
        train(config, **options, out=out, resume=True)
        assert steps.count == total + 1, "only the interrupted step is taken again"
        assert read_outcome(out) == read_outcome(tmp_path / "whole")
        assert not (out / "unfinished").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "name", "overrides"),
    [
        ("constituency", "dev.mrg", {}),
        ("relations", "nominals.txt", {"syntax": "none", "background": str(SAMPLE / "background.txt")}),
    ],
)
def test_the_other_recipes_resume_to_the_same_model(tmp_path, steps, config, name, overrides):
    options = {"train": SAMPLE / name, "overrides": QUICK | overrides}
    train(config, **options, out=tmp_path / "whole")
    steps.count, steps.interrupted_step = 0, steps.count
    with pytest.raises(KeyboardInterrupt):
        train(config, **options, out=tmp_path / "interrupted")
    train(config, **options, out=tmp_path / "interrupted", resume=True)
    assert steps.count == steps.interrupted_step + 1
    assert read_outcome(tmp_path / "interrupted") == read_outcome(tmp_path / "whole")


@pytest.mark.slow
def test_a_killed_process_resumes(tmp_path):
    options = FILES | {"overrides": QUICK | {"epochs": 20, "patience": 20}}
    train("pos", **options, out=tmp_path / "whole")
    settings = [f"{key}={value}" for key, value in options["overrides"].items()]
    files = itertools.chain(*((f"--{split}", path) for split, path in FILES.items()))
    command = [sys.executable, ROOT / "train.py", "pos", *files, "--out", tmp_path / "interrupted", *settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch  2"))
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "interrupted/model.json").exists()
    resumed = subprocess.run([*command, "--resume"], check=True, capture_output=True, text=True)
    assert "epoch  1 " not in resumed.stderr
    assert read_outcome(tmp_path / "interrupted") == read_outcome(tmp_path / "whole")


@pytest.fixture
def unfinished(tmp_path, steps):
    steps.interrupted_step = 4
    with pytest.raises(KeyboardInterrupt):
        train("pos", **FILES, out=tmp_path, overrides=QUICK)
    return tmp_path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resume": False}, "holds an unfinished run; pass --resume"),
        ({"overrides": QUICK | {"seed": 1}}, "differs in its setting 'seed'"),
        ({"train": FILES["dev"]}, "differs in its training data"),
        ({"dev": FILES["train"]}, "differs in its dev data"),
    ],
)
def test_an_unfinished_run_is_neither_lost_nor_mixed_with_another(unfinished, changes, message):
    (checkpoint,) = unfinished.glob("unfinished/*.checkpoint")
    before = checkpoint.read_bytes()
    with pytest.raises(InputError, match=message):
        train("pos", **FILES | {"out": unfinished, "overrides": QUICK, "resume": True} | changes)
    assert checkpoint.read_bytes() == before


@pytest.mark.parametrize("damage", [lambda data: data[:-90], lambda data: data[:5000] + b"broken" + data[5006:]])
def test_a_damaged_checkpoint_is_named(unfinished, damage):
    (checkpoint,) = unfinished.glob("unfinished/*.checkpoint")
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    with pytest.raises(InputError, match=r"\.checkpoint: the file is damaged"):
        train("pos", **FILES, out=unfinished, overrides=QUICK, resume=True)


def test_resuming_a_finished_run_changes_nothing(tmp_path, steps):
    metrics = train("pos", **FILES, out=tmp_path, overrides=QUICK)
    steps.interrupted_step = steps.count + 1
    assert train("pos", **FILES, out=tmp_path, overrides=QUICK, resume=True) == metrics
    for changes in [{"overrides": QUICK | {"seed": 1}}, {"train": FILES["dev"]}]:
        with pytest.raises(InputError, match="already holds a model"):
            train("pos", **FILES | {"out": tmp_path, "overrides": QUICK, "resume": True} | changes)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_checkpoint_on_a_full_disk_reports_the_cause():
    with pytest.raises(OSError, match="No space left"):
        Checkpoint(Path("/dev/full"), 0).write({"weights": torch.zeros(100_000)})


def test_a_full_disk_is_reported_and_the_old_model_stays(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    train("pos", **FILES, out=tmp_path, overrides=QUICK)
    before = read_outcome(tmp_path)[0]
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for seconds in [0, 1000]:  # at a checkpoint, and at the model
        with pytest.raises(OSError, match=f"No space left.*{tmp_path}"):
            train("pos", **FILES, out=tmp_path, overrides=QUICK | {"checkpoint_seconds": seconds}, overwrite=True)
        assert read_outcome(tmp_path)[0] == before
        assert not list(tmp_path.rglob("*.tmp"))


def test_only_the_run_that_began_to_replace_a_model_may_resume_doing_so(tmp_path, steps):
    train("pos", **FILES, out=tmp_path, overrides=QUICK)
    replacing = FILES | {"out": tmp_path, "overrides": QUICK | {"seed": 1}}
    steps.interrupted_step = steps.count + 1
    with pytest.raises(KeyboardInterrupt):
        train("pos", **replacing, overwrite=True)
    with pytest.raises(InputError, match="already holds a model"):
        train("pos-hmm", **FILES, out=tmp_path, resume=True)
    train("pos", **replacing, resume=True)
    assert read_outcome(tmp_path)[0]["training"]["seed"] == 1


def test_loading_an_unfinished_run_says_how_to_finish_it(unfinished):
    with pytest.raises(InputError, match="--resume"):
        load(unfinished)


def test_a_failed_log_write_names_the_file(tmp_path):
    with RunLogger(tmp_path, {}) as log:
        (events,) = tmp_path.iterdir()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (events.stat().st_size, limits[1]))
        try:
            with pytest.raises(OSError, match=events.name):
                log.add_sample("first", "Dogs bark", None)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("changed", ["words.txt", "vectors.txt", "tagger.yaml"])
def test_a_changed_input_file_prevents_resuming(tmp_path, monkeypatch, steps, changed, is_finished):
    monkeypatch.chdir(tmp_path)
    Path("words.txt").write_text(".\n")
    Path("vectors.txt").write_text(". 1 0\n")
    Path("tagger.yaml").write_text("extends: pos\nepochs: 1\ngazetteers: {names: words.txt}\nvectors: vectors.txt\n")
    overrides = QUICK | {"epochs": 1, "own_tags": ["upos"], "tagger": "tagger.yaml", "folds": 2}
    options = {"train": FILES["dev"], "out": "model", "overrides": overrides, "resume": True}
    steps.interrupted_step = None if is_finished else 4
    with contextlib.suppress(KeyboardInterrupt):
        train("parser-first-order", **options)
    with Path(changed).open("a") as file:
        file.write({"words.txt": "sold\n", "vectors.txt": "sold 0 1\n", "tagger.yaml": "l1: 1\n"}[changed])
    cause = "its stage configs" if changed == "tagger.yaml" else f"its file {changed}"
    with pytest.raises(InputError, match="a model of other settings or data" if is_finished else cause):
        train("parser-first-order", **options)


def test_a_changed_json_split_prevents_resuming(tmp_path):
    path = tmp_path / "data.json"
    options = {"train": f"{path}#train", "out": tmp_path / "model", "resume": True}
    path.write_text(json.dumps({"train": [["good", "yes"], ["bad", "no"]], "test": []}))
    train("classifier", **options)
    path.write_text(json.dumps({"train": [["good", "no"], ["bad", "yes"]], "test": []}))
    with pytest.raises(InputError, match="other settings or data"):
        train("classifier", **options)


def test_changed_data_from_a_pipe_prevents_resuming(tmp_path, monkeypatch):
    def train_on_standard_input(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return train("pos-hmm", train="-", out=tmp_path, resume=True)

    assert train_on_standard_input(FILES["dev"].read_text()) == train_on_standard_input(FILES["dev"].read_text())
    with pytest.raises(InputError, match="other settings or data"):
        train_on_standard_input(FILES["dev"].read_text().replace("\tNOUN\t", "\tVERB\t", 1))


@pytest.mark.parametrize("pattern", ["weights-*", "vocabulary-*", "model.json"])
def test_a_damaged_model_does_not_count_as_finished(tmp_path, pattern):
    options = FILES | {"out": tmp_path, "overrides": QUICK, "resume": True}
    metrics = train("pos", **options)
    os.truncate(next(tmp_path.glob(pattern)), 10)
    with pytest.raises(InputError, match=r"is damaged.*pass --overwrite"):
        train("pos", **options)
    assert train("pos", **options, overwrite=True) == metrics == load(tmp_path).evaluate(FILES["dev"])


@pytest.mark.slow
def test_an_overwrite_replaces_the_logs_only_when_it_finishes(tmp_path, steps):
    train("parser", **FILES, out=tmp_path / "model", overrides=QUICK | {"own_tags": []})
    old_files, steps.interrupted_step = read_files(tmp_path), steps.count + 6
    with pytest.raises(KeyboardInterrupt):
        train("pos", **FILES, out=tmp_path / "model", overrides=QUICK, overwrite=True)
    assert old_files.items() <= read_files(tmp_path).items()
    train("pos", **FILES, out=tmp_path / "model", overrides=QUICK, resume=True)
    train("pos", **FILES, out=tmp_path / "expected", overrides=QUICK)
    assert read_outcome(tmp_path / "model") == read_outcome(tmp_path / "expected")
    assert not (tmp_path / "model/logs/pruner").exists()


@pytest.mark.parametrize("flags", [{}, {"overwrite": True}, {"resume": True}])
def test_a_directory_in_use_is_refused(tmp_path, monkeypatch, flags):
    def fit_after_a_second_run(*arguments, fit=Trainer.fit):
        files = read_files(tmp_path)
        with ThreadPoolExecutor() as pool, pytest.raises(InputError, match="in use by another training"):
            pool.submit(train, "pos", **FILES, out=tmp_path, overrides=QUICK, **flags).result()
        assert read_files(tmp_path) == files
        fit(*arguments)

    monkeypatch.setattr(Trainer, "fit", fit_after_a_second_run)
    assert train("pos", **FILES, out=tmp_path, overrides=QUICK) == load(tmp_path).evaluate(FILES["dev"])
