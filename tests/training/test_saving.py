import json
import shutil
from pathlib import Path

import pytest
import torch
from pydantic import create_model

from treeler_torch.errors import InputError
from treeler_torch.tasks.tagger import Tagger
from treeler_torch.training import saving
from treeler_torch.training.saving import load_task, save_task
from treeler_torch.workflows import load

# Written once by the first release and never again: later releases must load them and predict the same.
FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FORMAT_1 / "tagger", tmp_path / "model", ignore=shutil.ignore_patterns("*put*"))


@pytest.mark.parametrize("model", sorted(FORMAT_1.iterdir()), ids=lambda model: model.name)
def test_format_1_still_predicts_what_it_did(model, tmp_path):
    if "transformer" in model.name:
        pytest.importorskip("transformers")
    load(model).predict_file(*model.glob("input.*"), tmp_path / "output")
    assert (tmp_path / "output").read_bytes() == (model / "output").read_bytes()


def test_saving_replaces_a_model_exactly(directory):
    parser = load_task(FORMAT_1 / "parser")
    save_task(parser, directory, {})
    reloaded = load_task(directory)
    torch.testing.assert_close(reloaded.state_dict(), parser.state_dict(), rtol=0, atol=0)
    assert (reloaded.settings, reloaded.vocabulary) == (parser.settings, parser.vocabulary)
    assert sorted(path.suffix for path in directory.iterdir()) == [".json", ".json", ".safetensors"]
    torch.testing.assert_close(reloaded.stages["pruner"].state_dict(), parser.stages["pruner"].state_dict())
    assert reloaded.temperatures == parser.temperatures != []


def test_a_save_that_is_interrupted_leaves_the_old_model(directory, monkeypatch):
    def write_only_the_parts(path, data, mode):
        if path.name == "model.json":
            raise KeyboardInterrupt
        path.write_bytes(data)

    monkeypatch.setattr(saving, "write_atomically", write_only_the_parts)
    with pytest.raises(KeyboardInterrupt):
        save_task(load_task(FORMAT_1 / "parser"), directory, {})
    assert load_task(directory).name == "tagger"


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("*.safetensors", lambda data: data[:-4], r"safetensors: the file is damaged"),
        ("*.safetensors", lambda data: data[:-4] + b"1234", r"safetensors: the file is damaged"),
        ("vocabulary*", lambda data: data.replace(b"NOUN", b"NAME"), r"vocabulary-\w+.json: the file is damaged"),
        ("model.json", lambda data: data[:100], r"model.json: the file is damaged"),
        ("model.json", lambda data: b"[]", r"model.json: .* does not describe a treeler model"),
        ("model.json", lambda data: data.replace(b"upos", b"xpos"), r"model.json: the file was edited"),
        (
            "model.json",
            lambda data: data.replace(b'"format": 1', b'"format": 3'),
            r"model.json: .* format 3 needs a newer",
        ),
    ],
)
def test_a_damaged_or_newer_model_is_refused_by_name(directory, pattern, change, message):
    (path,) = directory.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_task(directory)


def test_a_setting_from_a_later_release_is_named(directory):
    task = load_task(directory)
    task.settings = create_model("Later", __base__=type(task.settings), depth=(int, 3))(**dict(task.settings))
    save_task(task, directory, {})
    with pytest.raises(InputError, match=r"model\.json: this release cannot read depth; upgrade"):
        load_task(directory)


@pytest.mark.parametrize(("saved", "expected"), [(None, 3), (3, None), (1, 3)])
def test_weights_that_do_not_fit_the_class_are_named(directory, saved, expected):
    def with_bias(size):
        class Biased(Tagger):
            def __init__(self, settings, vocabulary):
                super().__init__(settings, vocabulary)
                self.bias = size and torch.nn.Parameter(torch.zeros(size))

        return Biased

    plain = load_task(directory)
    save_task(with_bias(saved)(plain.settings, plain.vocabulary), directory, {})
    with pytest.raises(InputError, match="do not fit this tagger, starting with bias"):
        load(directory, task=with_bias(expected))


def test_a_transformer_may_lose_a_buffer_between_versions_but_not_gain_a_weight(tmp_path):
    pytest.importorskip("transformers")
    task = load_task(FORMAT_1 / "transformer-tagger")
    task.encoder.model.register_buffer("retired", torch.zeros(1))
    save_task(task, tmp_path, {})
    load_task(tmp_path)
    task.encoder.model.pooler = None
    save_task(task, tmp_path, {})
    with pytest.raises(InputError, match=r"encoder\.model\.pooler.* saved with transformers 5\.27\.1"):
        load_task(tmp_path)


def test_the_description_may_be_reformatted(directory):
    path = directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=1, sort_keys=True), newline="\r\n")
    assert load_task(directory).vocabulary == load_task(FORMAT_1 / "tagger").vocabulary
