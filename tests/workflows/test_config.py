from pathlib import Path

import pytest

from treeler_torch.errors import InputError
from treeler_torch.tasks.encoders import TransformerSettings
from treeler_torch.tasks.tagger import Tagger
from treeler_torch.training.learners import LEARNERS
from treeler_torch.workflows.config import read_config


def test_a_builtin_config_is_found_by_name_or_by_path():
    assert read_config("pos") == read_config(str(Path(__file__).parents[2] / "configs/pos.yaml"))


def test_overrides_take_precedence_over_a_file_and_its_base(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: parser-nonprojective\nepochs: 2\nseed: 7\nlearning_rate: 1e-2\n")
    (tmp_path / "mine.yaml").write_bytes("\ufeffextends: base.yaml\r\nepochs: 3\r\nseed: 8\r\n".encode())
    _, settings, training = read_config(str(tmp_path / "mine.yaml"), ["seed=9", "ignore=[lemma, xpos]"])
    assert (training.learning_rate, training.epochs, training.seed) == (0.01, 3, 9)
    assert (settings.projective, settings.ignore) == (False, ["lemma", "xpos"])
    assert settings.arc_features == read_config("parser-first-order").settings.arc_features


def test_a_section_is_changed_key_by_key_unless_its_kind_changes():
    encoder = read_config("parser-bilstm").settings.encoder
    assert read_config("parser-bilstm", ["encoder.layers=7"]).settings.encoder == encoder.model_copy(
        update={"layers": 7}
    )
    replaced = read_config("parser-bilstm", ["encoder.kind=transformer", "encoder.model=folder"]).settings.encoder
    assert replaced == TransformerSettings(model="folder")


@pytest.mark.parametrize("config", ["pos", "pos-bilstm", "pos-transformer"])
def test_a_sections_kind_may_come_after_its_other_keys(config):
    assert read_config(config, ["encoder.hidden_size=7", "encoder.kind=bilstm"]).settings.encoder.hidden_size == 7


def test_a_custom_task_cannot_be_saved_under_a_builtin_name():
    with pytest.raises(InputError, match="give Mine a `name` of its own"):
        read_config("pos", {"task": type("Mine", (Tagger,), {})})


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("extends: pos\nepoch: 3", [], "unknown config key 'epoch'; did you mean 'epochs'"),
        ("extends: pos", ["batchsize=3"], "did you mean 'batch_size'"),
        ("extends: pos\nepochs: 1\nepochs: 2", [], ":3: not valid YAML: epochs is set twice"),
        ("extend: pos", [], "did you mean 'extends'"),
        ("extends: poss", [], "unknown config 'poss'; did you mean 'pos'"),
        ("extends: pos", ["projective=false"], "unknown config key 'projective'"),
        ("extends: pos", ["learner=svm"], "'learner' is 'svm': .*'max-margin'"),
        ("extends: pos", ["epochs=0"], "'epochs' is 0"),
        ("extends: pos", ["epochs"], "KEY=VALUE"),
        ("extends: pos\nfeatures: [word.upos]", [], "may not read upos"),
        ("extends: parser-first-order\narc_features: [mod.deprel]", [], "unknown input column 'deprel'"),
        ("extends: config.yaml", [], "extends itself"),
        ("task: tagger", [], "must set features"),
        ("extends: pos-bilstm", ["encoder=null"], "must set features, or an encoder"),
        ("extends: pos-bilstm", ["encoder.layer=2"], "unknown encoder key 'layer'; did you mean 'layers'"),
        ("extends: pos-transformer", ["encoder.layers=9"], "choose from dropout, kind, model, window"),
        ("extends: parser-bilstm", ["biaffine.arcsize=9"], "did you mean 'arc_size'"),
        ("extends: pos", ["seed=2025-13-01"], "'seed' is '2025-13-01'"),
        ("extends: pos-bilstm", ["encoder.layers=0"], "'encoder.layers' is 0"),
        ("extends: pos-bilstm", ["encoder.columns=[form,upos]"], "must not include upos"),
        ("extends: parser-bilstm", ["encoder.columns=[deprel]"], "'encoder.columns' is 'deprel'"),
        ("extends: pos-bilstm", ["encoder.kind=transformer"], "must set encoder.model"),
        ("extends: pos", ["encoder.layers=2"], "must set encoder.kind"),
        ("extends: pos", ["encoder.kind=gru"], "'bilstm', 'transformer'"),
        ("epochs: 3", [], "set task to one of tagger, hmm, parser"),
        ("task: tagger\n features: x", [], r"config.yaml:2: not valid YAML"),
        ("", [], "the file is empty"),
        ("task: Tagger", [], "unknown task 'Tagger'; did you mean 'tagger'"),
        ("- pos", [], "`key: value` lines"),
        ("extends: pos\nl2: {hinge: 1}", [], "unknown learner under 'l2'"),
    ],
)
def test_an_invalid_config_is_reported(tmp_path, text, overrides, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(str(tmp_path / "config.yaml"), overrides)


def test_a_key_may_have_a_value_for_each_learner():
    config = {"task": "tagger", "features": ["bias"], "learning_rate": {"max-margin": 0.5, "perceptron": 2}}
    rates = [read_config(config, {"learner": name}).training.learning_rate for name in LEARNERS]
    assert rates == [2, 0.5, LEARNERS["log-linear"].learning_rate]
    assert read_config(config, ["learning_rate=3"]).training.learning_rate == 3


def test_python_may_give_paths_and_a_single_override():
    _, settings, training = read_config("pos", {"warm_start": Path("old"), "gazetteers.towns": Path("towns.txt")})
    assert (training.warm_start, settings.gazetteers) == ("old", {"towns": "towns.txt"})
    assert read_config("pos", "epochs=7").training.epochs == 7


def test_a_misspelt_column_to_ignore_is_refused():
    task, settings, _ = read_config("parser-first-order", ["ignore=[lema]"])
    with pytest.raises(InputError, match="unknown column to ignore 'lema'; did you mean 'lemma'"):
        task.from_corpus(settings, task.read(settings, Path(__file__).parents[2] / "examples/sample/dev.conllu"))


@pytest.mark.parametrize("text", ["no", "on", "010", "0x1F", "1:30", "1.10", "1e3", "2020", "2020-01-01", "1_000"])
def test_a_string_setting_keeps_its_spelling(text):
    assert read_config("pos", [f"vectors={text}"]).settings.vectors == text


def test_numbers_are_decimal_and_booleans_may_be_words():
    training = read_config("pos", ["epochs=010", "l2=1e-3", "l1=0.50", "group_by_length=yes"]).training
    assert (training.epochs, training.l2, training.l1, training.group_by_length) == (10, 0.001, 0.5, True)
    assert read_config("parser-bilstm", ["projective=no"]).settings.projective is False
