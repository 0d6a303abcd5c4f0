import pytest
import torch

from treeler_torch.errors import InputError
from treeler_torch.features.crfpp import read_crfpp_templates
from treeler_torch.workflows import load, train

COLUMNS = ["form", "column2", "entity"]


def test_a_template_file_trains_the_same_model_as_its_translation(tmp_path):
    (tmp_path / "train.txt").write_text("He PRP B-NP\nsees VBZ B-VP\nthe DT B-NP\ndog NN I-NP\n\n" * 3)
    template = "\ufeff# Unigram\r\nU00:%x[-1,0]\r\nU01:%x[0,0]/%x[1,1]\r\nU02:%x[-1,0]\r\nU99\r\n\r\nB\r\n"
    (tmp_path / "template").write_bytes(template.encode())
    features = ["word[-1].form", "word.form word[+1].column2", "bias"]
    for name, keys in {"crfpp": {"crfpp_template": tmp_path / "template"}, "native": {"features": features}}.items():
        train("ner", train=tmp_path / "train.txt", out=tmp_path / name, overrides=keys | {"hash_bits": 10})
    (tmp_path / "template").unlink()
    converted, native = load(tmp_path / "crfpp").task, load(tmp_path / "native").task
    assert converted.settings.features == features
    torch.testing.assert_close(converted.state_dict(), native.state_dict())


def test_without_b_there_are_no_transitions(tmp_path):
    (tmp_path / "template").write_text("U00:%x[0,0]\n")
    assert read_crfpp_templates(tmp_path / "template", COLUMNS, "entity") == (["word.form"], False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("U00:%x[0,2]", r":2: column 2 is not an input; the training file has 0 \(form\), 1 \(column2\)$"),
        ("U00:%x[0,7]", ":2: column 7 is not an input"),
        ("B01:%x[0,0]", ":2: transition scores cannot depend on the words"),
        ('U00:%m[0,0,"^.."]', ":2: expected a CRF"),
        ("word.form", ":2: expected a CRF"),
        ("B", "no U template"),
    ],
)
def test_an_unsupported_template_is_rejected(tmp_path, line, message):
    (tmp_path / "template").write_text(f"# Comment\n{line}\n")
    with pytest.raises(InputError, match=message):
        read_crfpp_templates(tmp_path / "template", COLUMNS, "entity")
