import csv
import json
from pathlib import Path

import numpy as np
import pytest

import treeler_torch as tt
from treeler_torch.data.batch import Batch
from treeler_torch.data.formats.tables import Texts, read_table
from treeler_torch.errors import InputError
from treeler_torch.workflows import train
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.run import Run

SAMPLE = Path(__file__).parents[2] / "examples/sample"
TRAIN, DEV = SAMPLE / "intents-train.csv", SAMPLE / "intents-dev.csv"


def fit_classifier(corpus, dev=None, **overrides):
    config = read_config("classifier", overrides)
    return Run().fit(config.task.from_corpus(config.settings, corpus), config.training, corpus, dev)


@pytest.fixture(scope="module", params=["one-vs-all", "pairwise"])
def model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifier")
    train("classifier", train=TRAIN, dev=DEV, out=directory, overrides={"strategy": request.param})
    return tt.load(directory)


@pytest.mark.parametrize("strategy", ["one-vs-all", "pairwise"])
@pytest.mark.parametrize("learner", ["perceptron", "max-margin", "log-linear"])
def test_every_learner_learns_the_sample(learner, strategy):
    task = fit_classifier(read_table(TRAIN), learner=learner, strategy=strategy, epochs=3)
    assert task.create_evaluator(read_table(DEV))()["accuracy"] > 80


def test_a_pair_learns_from_its_own_two_classes_alone():
    task = fit_classifier(Texts(["ant", "bee", "cat"], ["a", "b", "c"]), strategy="pairwise")
    rows = task.encode(Texts(["cat"]))["rows"]
    cat = rows.features[np.argmax(rows.values)][None]
    assert task.get_class_weights(cat, 0, np.array([1])) == 0
    assert task.get_class_weights(cat, 2, np.array([0])) == -task.get_class_weights(cat, 0, np.array([2])) > 0


@pytest.mark.parametrize("strategy", ["one-vs-all", "pairwise"])
def test_weights_and_scores_are_on_the_tasks_device(strategy):
    corpus = Texts(["ant", "bee", "cat"], ["a", "b", "c"])
    task = fit_classifier(corpus, strategy=strategy, epochs=1).to("meta")
    for training in (True, False):
        ((structure, gold),) = task.train(training).problems(
            task.encode(corpus), task.targets(corpus), Batch(corpus, np.arange(3))
        )
        assert structure.device.type == gold.device.type == "meta"
    assert task.scorer.weights.is_meta


def test_a_language_without_spaces():
    task = fit_classifier(
        Texts(["我的卡丢了", "信用卡被偷了", "查询余额", "账户里还有多少钱"], ["lost", "lost", "balance", "balance"])
    )
    answers = task.predict_values(["我丢了银行卡", "我的余额是多少"])
    assert [answer["prediction"] for answer in answers] == ["lost", "balance"]


def test_a_text_or_a_list_of_texts(model):
    assert model.predict("My card is lost") == {"text": "My card is lost", "prediction": "lost_card"}
    assert [answer["prediction"] for answer in model.predict(["balance", "open"])] == ["balance", "opening_hours"]
    assert model.predict([], k_best=2) == []
    with pytest.raises(InputError, match="text 2: a classifier takes a string for each text"):
        model.predict(["a", None])


def test_the_k_best_are_the_distribution_in_order(model):
    answer = model.predict("money", k_best=99)
    names = ["prediction", "prediction_2", "prediction_3", "prediction_4"]
    (chances,) = model.task.compute_class_probabilities(Texts(["money"]))
    assert len(answer) == 1 + 2 * len(names)
    assert [answer[name] for name in names] == [model.task.classes[index] for index in np.argsort(-chances)]
    assert [answer[f"{name}_probability"] for name in names] == pytest.approx(sorted(chances)[::-1], abs=1e-6)


def test_a_file_gains_the_predictions_that_evaluate_scores(model, tmp_path):
    model.predict_file(DEV, tmp_path / "out.csv", probabilities=True)
    model.predict_file(DEV, tmp_path / "out.jsonl", probabilities=True)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    records = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert list(rows[0]) == ["text", "label", "prediction", "prediction_probability"]
    assert rows == [{name: str(value) for name, value in record.items()} for record in records]
    assert model.evaluate(DEV) == {"accuracy": 100 * np.mean([row["label"] == row["prediction"] for row in rows])}


def test_the_top_features_and_the_evidence_have_names(model):
    top_features = {(feature, label) for feature, label, _ in model.task.top_features["features"][:40]}
    assert {("word 'card'", "lost_card"), ("word 'open'", "opening_hours")} <= top_features
    explanation = model.task.explain(Texts(["a", "card"]), 1)
    assert explanation.predicted == "lost_card"
    assert max(explanation.evidence, key=lambda row: row.predicted_score - row.runner_up_score).feature == "word 'card'"


def test_numbers_stay_numbers_and_dev_may_have_other_labels():
    task = fit_classifier(Texts(["good", "bad"], [1, 0]), dev=Texts(["good", "bad", "so so"], [1, 0, 2]))
    assert task.predict_values("good", probabilities=True)["prediction"] == 1
    assert np.isfinite(task.temperatures).all()


@pytest.mark.parametrize(
    ("labels", "overrides", "message"),
    [
        (["a", "a"], {}, "all examples have one class, 'a'"),
        (range(301), {"strategy": "pairwise"}, "301 classes; pairwise takes 300"),
        (["a", "b"], {"encoder.kind": "bilstm"}, "remove encoder"),
        (["a", "b"], {"ngrams.char": [3]}, "did you mean 'characters'|choose from characters"),
        (["a", "b"], {"columns.txt": "body"}, "columns"),
    ],
)
def test_what_cannot_be_learnt_is_refused(labels, overrides, message):
    with pytest.raises(InputError, match=message):
        fit_classifier(Texts(["x"] * len(labels), labels), **overrides)


def test_a_column_of_empty_texts_is_refused():
    with pytest.raises(InputError, match="every text is empty"):
        fit_classifier(Texts(["", " "], ["a", "b"]))


def test_gold_labels_in_another_letter_case_score_alike(model, tmp_path):
    (tmp_path / "loud.csv").write_text(DEV.read_text().upper())
    assert model.report(tmp_path / "loud.csv") == model.report(DEV)


@pytest.mark.parametrize(("class_weights", "expected"), [(None, "ham"), ("balanced", "spam"), ({"spam": 9}, "spam")])
def test_class_weights_shift_an_ambiguous_text_to_the_rare_class(class_weights, expected):
    corpus = Texts(["offer"] * 30 + ["hello"] * 100, ["spam"] * 10 + ["ham"] * 120)
    task = fit_classifier(corpus, class_weights=class_weights, learner="log-linear")
    assert task.predict_values("offer")["prediction"] == expected


def test_a_weight_for_an_unknown_class_is_rejected():
    with pytest.raises(InputError, match="unknown class in class_weights 'spma'; did you mean 'spam'"):
        fit_classifier(Texts(["offer", "hello"], ["spam", "ham"]), class_weights={"spma": 2})
