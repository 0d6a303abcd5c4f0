import warnings
from pathlib import Path

import pytest

from treeler_torch.errors import InputError, InputWarning
from treeler_torch.workflows import train
from treeler_torch.workflows.config import read_builtin_base, read_config
from treeler_torch.workflows.unused_settings import warn_about_unused_settings

TREEBANK = Path(__file__).parents[2] / "examples/sample/dev.conllu"


def collect_warnings(source, overrides=()):
    config = read_config(source, overrides)
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_about_unused_settings(
            config, read_builtin_base(source), config.task.read(config.settings, TREEBANK), False
        )
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("name", ["pos", "pos-hmm", "pos-bilstm", "parser", "parser-first-order", "parser-bilstm"])
def test_a_builtin_config_gets_no_warning(tmp_path, name):
    (tmp_path / "base.yaml").write_text(f"extends: {name}\n")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\nseed: 3\n")
    assert collect_warnings(name) == collect_warnings(tmp_path / "mine.yaml") == []


@pytest.mark.parametrize(
    ("config", "override", "expected"),
    [
        ("pos", "extra_features=[word.lemma, word.lemma.lower]", "'word.lemma' and 1 more have no effect: lemma is"),
        ("pos", "extra_features=[word.form.Lower]", "no form value has the entry Lower="),
        ("parser", "sibling_features=[sibling.misc.Gloss]", "no misc value has the entry Gloss="),
        ("pos", "patience=5", "patience has no effect: there is no dev file"),
        ("pos", "weight_decay=0.5", "weight_decay has no effect: the model has no encoder"),
        ("pos", "vector_words=5", "vector_words has no effect"),
        ("pos-hmm", "learner=perceptron", "learner has no effect"),
        ("pos-bilstm", "hash_bits=12", "hash_bits has no effect"),
        ("parser-first-order", "candidates=5", "candidates has no effect"),
        ("parser-first-order", "biaffine.arc_size=5", "biaffine has no effect"),
    ],
)
def test_a_setting_without_effect_is_named(config, override, expected):
    (message,) = collect_warnings(config, [override])
    assert expected in message


def test_training_warns_and_an_ignored_column_is_intended(tmp_path):
    overrides = {"extra_features": ["word.lemma"], "epochs": 1, "hash_bits": 10}
    with pytest.warns(InputWarning, match="word.lemma"):
        train("pos", train=TREEBANK, out=tmp_path, overrides=overrides)
    assert collect_warnings("pos", overrides | {"ignore": ["lemma"]}) == []


def test_an_unknown_column_error_lists_the_files_columns(tmp_path):
    (tmp_path / "train.txt").write_text("Ann NNP B-PER\nleft VBD O\n\n")
    with pytest.raises(InputError, match="'pos'; choose from column2, form, usual_case"):
        train("ner", train=tmp_path / "train.txt", out=tmp_path, overrides=["extra_features=[word.pos]"])
