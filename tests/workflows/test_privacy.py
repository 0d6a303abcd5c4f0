import json
import os
import stat
from pathlib import Path

import pytest

from treeler_torch.data.privacy import compute_output_mode
from treeler_torch.training.loop import Trainer
from treeler_torch.workflows import load, train

SAMPLE = Path(__file__).parents[2] / "examples/sample"
QUICK = {"hash_bits": 16, "epochs": 2}
SECRET = "zqxjv"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def get_file_modes(directory):
    return {
        stat.S_IMODE(path.stat().st_mode) for path in directory.rglob("*") if path.is_file() and path.stat().st_size
    }


@pytest.fixture(autouse=True)
def default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@posix_only
@pytest.mark.parametrize("private", [None, "train", "dev", "gazetteer"])
def test_a_model_and_its_logs_are_no_more_readable_than_any_input(tmp_path, monkeypatch, private):
    paths = {name: tmp_path / name for name in ["train", "dev", "gazetteer"]}
    for name, path in paths.items():
        path.write_text("company\n" if name == "gazetteer" else (SAMPLE / "dev.conllu").read_text())
    overrides = QUICK | {"gazetteers.names": paths["gazetteer"], "checkpoint_seconds": 0}
    options = {"train": paths["train"], "dev": paths["dev"], "out": tmp_path / "model", "overrides": overrides}
    train("pos", **options)  # an existing public model must not pass its permissions on
    if private:
        paths[private].chmod(0o600)
    expected = {0o600 if private else 0o644}

    def fit_and_check(*arguments, fit=Trainer.fit):
        fit(*arguments)
        assert get_file_modes(tmp_path / "model/unfinished") == expected

    monkeypatch.setattr(Trainer, "fit", fit_and_check)
    train("pos", **options, overwrite=True)
    assert get_file_modes(tmp_path / "model") == expected


@posix_only
def test_the_output_mode_follows_the_group_and_private_parent_directories(tmp_path):
    home = tmp_path / "home"
    home.mkdir(0o700)
    for path, mode in [(home / "data", 0o644), (tmp_path / "shared", 0o640)]:
        path.touch(mode)
    assert compute_output_mode([home / "data"], tmp_path) == 0o600
    assert compute_output_mode([home / "data"], home) == 0o666
    assert compute_output_mode([tmp_path / "shared"], tmp_path) == 0o660
    assert compute_output_mode([Path("-")], tmp_path) == 0o600


def write_treebank(path):
    rare = f"1\t{SECRET}\t{SECRET}\tSYM\t_\t_\t0\troot\t_\t_\n2\tnow\tnow\tADV\t_\t_\t1\tvocative\t_\t_\n\n"
    common = "1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n2\tnow\tnow\tADV\t_\t_\t1\tadvmod\t_\t_\n\n"
    path.write_text(rare + 2 * common)


def write_brackets(path):
    path.write_text(f"(S (NP (SYM {SECRET}) (RB now)) (VB go))\n" + 2 * "(S (VP (VB go) (RB now)) (VB go))\n")


def write_table(path):
    path.write_text(f"text,label\nmail {SECRET} now,spam\n" + "go now,ham\nmail now,ham\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "write"),
    [
        ("pos", write_treebank),
        ("pos-hmm", write_treebank),
        ("parser", write_treebank),
        ("ud", write_treebank),
        ("constituency", write_brackets),
        ("classifier", write_table),
    ],
)
def test_a_word_seen_once_is_not_saved_as_text(tmp_path, config, write):
    write(path := tmp_path / "data.txt")
    train(config, train=path, dev=path, out=tmp_path / "model", overrides={} if "hmm" in config else QUICK)
    contents = b"".join(path.read_bytes() for path in (tmp_path / "model").rglob("*") if path.is_file())
    assert SECRET.encode() not in contents
    assert b"<rare>" in contents and b"now" in contents


@pytest.mark.parametrize("config", ["pos", "pos-hmm"])
def test_a_word_seen_once_is_still_recognised(tmp_path, config):
    write_treebank(path := tmp_path / "data.conllu")
    train(config, train=path, out=tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict([[SECRET, "now"]])[0]["upos"] == ["SYM", "ADV"]
    evidence = json.dumps(model.task.explain(model.task.read(model.task.settings, path), 0))
    assert ("word.usual_tag=SYM" if config == "pos" else f"word={SECRET}") in evidence
