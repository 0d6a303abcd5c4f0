import json
from collections import Counter
from pathlib import Path

import pytest

from treeler_torch.cli import main
from treeler_torch.workflows import load, train
from treeler_torch.workflows.evaluation import Evaluation

SAMPLE = Path(__file__).parents[2] / "examples/sample"
WEAK = {"hash_bits": 10, "epochs": 1}  # so that the models make mistakes


def read_rows(path):
    return [line.split("\t") for line in path.read_text().splitlines() if line.count("\t") == 9]


def test_the_analysis_of_a_tagger_matches_its_predictions(tmp_path, capsys):
    metrics = pytest.importorskip("sklearn.metrics")
    train_path, gold_path, model = SAMPLE / "dev.conllu", SAMPLE / "train.conllu", tmp_path / "model"
    train("pos", train=train_path, out=model, overrides=WEAK)
    load(model).predict_file(gold_path, tmp_path / "predicted.conllu")
    forms, gold = zip(*((row[1], row[3]) for row in read_rows(gold_path)), strict=True)
    predicted = [row[3] for row in read_rows(tmp_path / "predicted.conllu")]
    seen = {row[1] for row in read_rows(train_path)}
    words = list(zip(forms, gold, predicted, strict=True))
    mistakes = [word for word in words if word[1] != word[2]]
    unseen = [expected == actual for form, expected, actual in words if form not in seen]

    with pytest.raises(SystemExit, match=r"^0$"):
        main(["evaluate", str(model), str(gold_path), "--json", "--analysis", "--errors", str(tmp_path / "errors")])
    result = json.loads(capsys.readouterr().out)
    assert result["macro F1"] == pytest.approx(100 * metrics.f1_score(gold, predicted, average="macro"))
    assert result["unseen words"] == pytest.approx(100 * len(unseen) / len(forms))
    assert result["unseen accuracy"] == pytest.approx(100 * sum(unseen) / len(unseen))
    confusions = [((row["gold"], row["predicted"]), row["count"]) for row in result["confusions"]]
    assert confusions == Counter(word[1:] for word in mistakes).most_common() != []
    records = [json.loads(line) for line in (tmp_path / "errors").read_text().splitlines()]
    assert [(record["text"], record["gold"], record["predicted"]) for record in records] == mistakes
    for record in records:
        line = gold_path.read_text().splitlines()[int(record["location"].rpartition(":")[2]) - 1]
        assert line.split("\t")[1] == record["text"]

    for protected in [gold_path, model / "model.json"]:
        with pytest.raises(SystemExit, match="to another file"):
            main(["evaluate", str(model), str(gold_path), "--errors", str(protected)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "train_name", "test_name", "overrides"),
    [
        ("ner", "entities.conll", "entities.conll", {}),
        ("parser-first-order", "dev.conllu", "train.conllu", {}),
        ("classifier", "intents-dev.csv", "intents-train.csv", {}),
        ("relations", "finance.jsonl", "finance.jsonl", {"syntax": "none", "entity_config": None}),
    ],
)
def test_the_mistakes_account_for_the_scores(tmp_path, config, train_name, test_name, overrides):
    train(config, train=SAMPLE / train_name, out=tmp_path, overrides=WEAK | overrides)
    evaluation = Evaluation(load(tmp_path).task, SAMPLE / test_name)
    counts = evaluation.report.counts
    missed = Counter(mistake.gold for mistake in evaluation.mistakes if mistake.gold in counts)
    assert missed == +Counter({label: row.gold - row.correct for label, row in counts.items()}) != {}
    evaluation.write_mistakes(tmp_path / "errors", 0o600)
    assert len((tmp_path / "errors").read_text().splitlines()) == len(evaluation.mistakes)


@pytest.mark.slow
def test_the_mistakes_of_a_constituency_parser_are_brackets(tmp_path):
    (tmp_path / "train.mrg").write_text("(S (NP (DT The) (NN dog)) (VP (VBD ran)))\n" * 4)
    (tmp_path / "test.mrg").write_text("(S (NP-SBJ (DT The) (NN dog)) (ADJP (VBD ran)))\n")
    train("constituency", train=tmp_path / "train.mrg", out=tmp_path, overrides={"hash_bits": 14, "tagger": None})
    assert Evaluation(load(tmp_path).task, tmp_path / "test.mrg").mistakes == [(((2, 3),), "ADJP", "VP", {})]
