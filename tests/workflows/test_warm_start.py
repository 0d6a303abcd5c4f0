from pathlib import Path

import numpy as np
import pytest

from treeler_torch.errors import InputError
from treeler_torch.workflows import load, train
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.warm_start import load_warm_start

SAMPLE = Path(__file__).parents[2] / "examples/sample"
TRAIN, DEV = SAMPLE / "train.conllu", SAMPLE / "dev.conllu"
SMALL = {"hash_bits": 18}
BILSTM = {"encoder": {"kind": "bilstm", "embedding_size": 8, "hidden_size": 8}}


@pytest.mark.slow
@pytest.mark.parametrize("config", ["pos", "parser"])
def test_a_model_learns_new_data_and_keeps_the_old(tmp_path, config):
    new_data = tmp_path / "new.conllu"
    new_data.write_text(DEV.read_text().split("\n\n")[0])
    train(config, train=TRAIN, out=tmp_path / "old", overrides=SMALL)
    train(config, train=new_data, out=tmp_path / "cold", overrides=SMALL)
    train(config, train=new_data, out=tmp_path / "warm", overrides=SMALL | {"warm_start": tmp_path / "old"})
    warm, cold = load(tmp_path / "warm"), load(tmp_path / "cold")
    assert min(warm.evaluate(new_data).values()) == 100
    assert min(warm.evaluate(TRAIN).values()) > 90 > min(cold.evaluate(TRAIN).values())


# Each new label sorts before the old ones, so a model that sorted its labels again would mix up their weights.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "name", "old_text", "new_text", "overrides"),
    [
        ("pos", "train.conllu", "\tNUM\t", "\tA1\t", {"order": 2}),
        ("pos", "train.conllu", "\tNUM\t", "\tA1\t", BILSTM),
        ("ner", "entities.conll", "-Money", "-A1", {}),
        ("parser-first-order", "train.conllu", "\tamod\t", "\tA1\t", {}),
        ("parser-first-order", "train.conllu", "\tamod\t", "\tA1\t", BILSTM),
        ("constituency", "train.mrg", "(PP ", "(A1 ", {}),
        ("classifier", "intents-train.csv", ",balance", ",A1", {}),
        ("classifier", "intents-train.csv", ",balance", ",A1", {"strategy": "pairwise"}),
        ("relations", "nominals.txt", "Cause-Effect", "A1", {"syntax": "none"}),
    ],
)
def test_a_warm_start_adds_a_label(tmp_path, config, name, old_text, new_text, overrides):
    overrides, new_data = SMALL | overrides, tmp_path / name
    new_data.write_text((SAMPLE / name).read_text().replace(old_text, new_text))
    train(config, train=SAMPLE / name, out=tmp_path / "old", overrides=overrides)

    task_class, settings, _ = read_config(config, overrides)
    old, corpus = load(tmp_path / "old"), task_class.read(settings, new_data)
    extended = load_warm_start(task_class.from_corpus(settings, corpus), tmp_path / "old", "", corpus)
    old_score = [*old.evaluate(SAMPLE / name).values()][-1]
    assert [*type(old)(extended).evaluate(SAMPLE / name).values()][-1] >= old_score - 6  # before any training

    train(config, train=new_data, out=tmp_path / "new", overrides=overrides | {"warm_start": tmp_path / "old"})
    assert load(tmp_path / "new").report(new_data).counts["A1"].compute_scores()["F1"] > 70


def test_a_classifier_learns_new_words_and_keeps_its_weights(tmp_path):
    (tmp_path / "new.csv").write_text("text,label\nxylophone quiz,music\nwhat is my balance,BALANCE\n")
    train("classifier", train=SAMPLE / "intents-train.csv", out=tmp_path / "old")
    train("classifier", train=tmp_path / "new.csv", out=tmp_path / "new", overrides={"warm_start": tmp_path / "old"})
    old, new = load(tmp_path / "old"), load(tmp_path / "new")
    assert new.task.classes == [*old.task.classes, "music"]
    texts = ["xylophone", "I lost my card", "When are you open?"]
    predictions = [record["prediction"] for record in new.predict(texts)]
    np.testing.assert_array_equal(predictions, ["music", "lost_card", "opening_hours"])


def test_a_model_that_does_not_fit_is_rejected(tmp_path):
    train("pos", train=DEV, out=tmp_path / "old", overrides=SMALL)
    warm_start = {"warm_start": tmp_path / "old"}
    with pytest.raises(InputError, match="another 'hash_bits'"):
        train("pos", train=TRAIN, out=tmp_path / "out", overrides=warm_start)
    with pytest.raises(InputError, match="are tags, but the data has types"):
        train("pos", train=SAMPLE / "entities.conll", out=tmp_path / "out", overrides=SMALL | warm_start)
