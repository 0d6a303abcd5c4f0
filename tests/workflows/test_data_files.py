import json
from pathlib import Path

import pytest
import torch

from treeler_torch.errors import InputError, InputWarning
from treeler_torch.workflows import load, train

SAMPLE = Path(__file__).parents[2] / "examples/sample"
QUICK = {"hash_bits": 12, "epochs": 1}
RELATIONS_ONLY = {"syntax": "none", "entity_config": None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "name", "separator", "overrides"),
    [
        ("pos", "dev.conllu", "\n\n", {}),
        ("ner", "entities.conll", "\n\n", {}),
        ("parser-first-order", "dev.conllu", "\n\n", {}),
        ("constituency", "train.mrg", "\n", {"tagger": None}),
        ("classifier", "intents-train.csv", "\n", {}),
        ("relations", "finance.jsonl", "\n", RELATIONS_ONLY),
    ],
)
def test_two_files_train_the_model_of_their_concatenation(tmp_path, config, name, separator, overrides):
    records = (SAMPLE / name).read_text().strip().split(separator)
    header = [records.pop(0)] if name.endswith(".csv") else []
    parts = [tmp_path / f"first-{name}", tmp_path / f"second-{name}"]
    for path, chunk in zip(parts, [records[:5], records[5:]], strict=True):
        path.write_text(separator.join(header + chunk) + separator)
    metrics = [
        train(config, train=files, dev=files, out=tmp_path / out, overrides=QUICK | overrides)
        for out, files in {"whole": SAMPLE / name, "parts": parts}.items()
    ]
    assert metrics[0] == metrics[1]
    torch.testing.assert_close(load(tmp_path / "whole").task.state_dict(), load(tmp_path / "parts").task.state_dict())


def test_an_error_names_the_file_that_has_it(tmp_path):
    (tmp_path / "second.conllu").write_text("1\tGo\t_\tVERB\t_\t_\t_\t_\t_\t_\n2\tnow\t_\t_\t_\t_\t_\t_\t_\t_\n\n")
    with pytest.raises(InputError, match=r"second\.conllu:2: UPOS is empty"):
        train("pos", train=[SAMPLE / "dev.conllu", tmp_path / "second.conllu"], out=tmp_path)


@pytest.mark.parametrize(
    ("config", "name", "old_labels"),
    [
        ("pos", "dev.conllu", ["\tNOUN", "\tVERB", "\tDET", "\tPUNCT"]),
        ("parser-first-order", "dev.conllu", ["\tnsubj", "\tdet", "\tpunct", "\tobj", "\tcase"]),
        ("ner", "entities.conll", ["-Company"]),
        ("classifier", "intents-dev.csv", [",balance", ",transfer", ",lost"]),
    ],
)
def test_a_dev_file_in_another_label_set_is_rejected(tmp_path, config, name, old_labels):
    text = (SAMPLE / name).read_text()
    for label in old_labels:
        text = text.replace(label, f"{label[0]}x{label[1:]}")
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=rf"{name}:\d+: \d+% of the dev labels, such as x"):
        train(config, train=SAMPLE / name, dev=tmp_path / name, out=tmp_path, overrides=QUICK)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("encoder", [None, {"kind": "bilstm", "embedding_size": 4, "hidden_size": 4}])
def test_training_ignores_the_callers_autograd_mode(tmp_path, mode, encoder):
    options = {"train": SAMPLE / "dev.conllu", "overrides": QUICK | {"encoder": encoder}}
    train("pos", **options, out=tmp_path / "expected")
    with mode():
        train("pos", **options, out=tmp_path / "actual")
    torch.testing.assert_close(*(load(tmp_path / name).task.state_dict() for name in ["actual", "expected"]))


def test_a_second_relation_on_a_pair_is_reported(tmp_path):
    entities = [{"type": "PER", "start": 0, "end": 1}, {"type": "ORG", "start": 2, "end": 3}]
    relations = [{"type": "founded", "head": 0, "tail": 1}, {"type": "employs", "head": 1, "tail": 0}]
    record = {"tokens": ["Ann", "runs", "Acme"], "entities": entities, "relations": relations}
    (tmp_path / "train.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
    with pytest.warns(InputWarning, match=r"train\.jsonl:1: a pair of entities has several relations.* 2 relations"):
        train("relations", train=tmp_path / "train.jsonl", out=tmp_path, overrides=QUICK | RELATIONS_ONLY)
