import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import treeler_torch as tt
from treeler_torch.data.corpus import Sentences
from treeler_torch.data.metrics.files import score_files
from treeler_torch.errors import InputError
from treeler_torch.features.pairs.paths import ROOT
from treeler_torch.tasks.relations.filter import build_filter_examples
from treeler_torch.tasks.relations.stages import sample_parse_trees
from treeler_torch.workflows import train
from treeler_torch.workflows.config import read_config

SAMPLE = Path(__file__).parents[2] / "examples/sample"
FINANCE, NOMINALS = SAMPLE / "finance.jsonl", SAMPLE / "nominals.txt"
SMALL = {"hash_bits": 16, "min_steps": 1, "epochs": 3}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("relations")
    lines = FINANCE.read_bytes().splitlines(keepends=True)
    (directory / "train.jsonl").write_bytes(b"".join(lines[:200]))
    (directory / "dev.jsonl").write_bytes(b"".join(lines[200:]))
    train("relations-parser", train=SAMPLE / "train.conllu", out=directory / "parser", overrides=SMALL | {"folds": 2})
    return directory


def train_model(directory, out, corpus=None, dev=None, **keys):
    keys = SMALL | {"parser": str(directory / "parser"), "entity_config": None} | keys
    train("relations", train=corpus or directory / "train.jsonl", dev=dev, out=out, overrides=keys)
    return tt.load(out)


@pytest.fixture(scope="module")
def model(directory):
    return train_model(directory, directory / "model", dev=directory / "dev.jsonl", entity_config="relations-entities")


@pytest.fixture(scope="module")
def sentences(directory):
    return [json.loads(line) for line in (directory / "dev.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize(
    "keys",
    [{"syntax": "best", "learner": "perceptron"}, {"syntax": "none", "parser": None, "learner": "max-margin"}],
    ids=lambda keys: keys["syntax"],
)
def test_it_learns_with_any_syntax_and_learner(directory, tmp_path, keys):
    assert train_model(directory, tmp_path, **keys).evaluate(directory / "dev.jsonl")["F1"] > 85


def test_paths_alone_tell_the_relations(directory, tmp_path):
    assert (
        train_model(directory, tmp_path, word_features=[], entity_features=[]).evaluate(directory / "dev.jsonl")["F1"]
        > 80
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the setting hash_bits")
def test_encoders_learn_entities_and_pairs_without_templates(directory, sentences, tmp_path):
    encoder = {"kind": "bilstm", "embedding_size": 16, "hidden_size": 16, "layers": 1}
    (tmp_path / "tagger.yaml").write_text("{extends: ner, epochs: 1, min_steps: 1}")
    keys = {"syntax": "none", "parser": None, "word_features": [], "entity_features": [], "neural_learning_rate": 0.02}
    keys |= {"encoder": encoder, "entity_encoder": encoder, "entity_config": str(tmp_path / "tagger.yaml")}
    model = train_model(directory, tmp_path / "model", **keys, epochs=10, batch_size=32)
    assert model.task.stages["entities"].encoder is not None
    assert model.evaluate(directory / "dev.jsonl")["F1"] > 78
    assert model.predict(sentences[:8]) == [model.predict([sentence])[0] for sentence in sentences[:8]]


def test_the_input_paths_are_all_of_the_users_and_none_of_the_packages():
    keys = {"parser": "a", "tokenizer": "b", "background": "c", "gazetteers.names": "d"}
    assert sorted(read_config("finance", keys).settings.get_input_paths()) == ["a", "b", "c", "d"]
    assert read_config("finance", {"grammar": "e"}).settings.get_input_paths() == ["e"]


def test_sampled_arcs_are_as_frequent_as_the_parser_says(directory):
    parser, corpus = (
        tt.load(directory / "parser").task,
        Sentences([{"form": ["Odd", "zorps", "blick", "wug", "of", "it"]}]),
    )
    parse_samples = sample_parse_trees(parser, corpus, np.array([0]), sample_count=1000)
    exact = next(parser.parses(corpus)).compute_arc_marginals()[0, :, 1:].numpy()
    fractions = np.array(
        [parse_samples.weights @ (parse_samples.heads == head) for head in range(ROOT, corpus.word_count)]
    )
    assert ((exact > 0.15) & (exact < 0.85)).any()
    np.testing.assert_allclose(fractions, exact, atol=0.06)
    np.testing.assert_allclose(
        parse_samples.marginals, exact[parse_samples.heads + 1, np.arange(corpus.word_count)], atol=1e-6
    )


def test_a_result_depends_on_neither_the_batch_nor_the_global_seed(model, sentences):
    together = model.predict(sentences[:12], probabilities=True)
    torch.manual_seed(1)
    assert [model.predict([sentence], probabilities=True)[0] for sentence in sentences[:12]] == together
    assert any(relation["probability"] < 1 for sentence in together for relation in sentence["relations"])


def test_evaluation_agrees_with_scoring_files_that_had_no_answers(model, directory, sentences, tmp_path):
    metrics = model.evaluate(directory / "dev.jsonl")
    assert metrics["F1"] > 90
    for kept, name in [(["tokens", "entities"], "F1"), (["tokens"], "end-to-end F1")]:
        (tmp_path / "in.json").write_text(json.dumps([{key: one[key] for key in kept} for one in sentences]))
        model.predict_file(tmp_path / "in.json", tmp_path / "out.json")
        assert score_files(directory / "dev.jsonl", tmp_path / "out.json").metrics["F1"] == metrics[name]


def test_it_takes_text_words_and_sentences_with_nothing_to_pair(model):
    words = ["Globex", "bought", "Initech", "."]
    assert model.predict("Globex bought Initech.") == model.predict([words]) == model.predict([" ".join(words)])
    assert model.predict([words])[0]["relations"]
    assert model.predict([{"tokens": words, "entities": []}], probabilities=True)[0]["relations"] == []
    assert model.predict([]) == model.predict(" ") == []


def test_it_refuses_what_is_neither_text_nor_sentences(model, tmp_path):
    with pytest.raises(InputError, match="not JSON sentences, SemEval's or raw text"):
        model.predict_file(SAMPLE / "dev.conllu", tmp_path / "out")
    with pytest.raises(InputError, match="a list of sentences, not dict"):
        model.predict({"tokens": ["a"]})
    with pytest.raises(InputError, match="a string, not list"):
        model.extract(["a"])


def test_the_filter_weighs_classes_alike_and_sees_no_tokeniser():
    examples = build_filter_examples([[["non", "-", "cash", "5", "%"]]], [[["x"]] * 199, [["non-cash", "7%"]]])
    counts = Counter(
        zip(map(tuple, map(str.split, examples["text"].tolist())), examples["label"].tolist(), strict=True)
    )
    words = ("non", "cash", "0", "percent")
    assert counts == {(words, "relevant"): 205, (words, "other"): 6, (("x",), "other"): 199}


def test_labels_unseen_in_training_count_as_misses(directory, sentences, tmp_path):
    strange = json.loads(json.dumps(sentences[:4]))
    strange[0]["relations"][0]["type"], strange[1]["entities"][0]["type"] = "Admires", "Planet"
    (tmp_path / "dev.json").write_text(json.dumps(strange))
    report = train_model(directory, tmp_path / "model", dev=tmp_path / "dev.json", epochs=1).report(
        tmp_path / "dev.json"
    )
    assert report.counts["Admires"] == (1, 0, 0)


def test_semeval_sentences_get_their_labels(directory, tmp_path):
    model = train_model(directory, tmp_path / "model", NOMINALS, NOMINALS, epochs=5, entity_config="relations-entities")
    lines = NOMINALS.read_text().splitlines(keepends=True)
    (tmp_path / "in.txt").write_text("".join(lines[::4]))
    model.predict_file(tmp_path / "in.txt", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "".join(lines[at] + lines[at + 1] for at in range(0, len(lines), 4))
    assert model.evaluate(NOMINALS)["macro F1"] == 100
    assert model.predict([{"tokens": ["a"], "entities": []}])
    with pytest.raises(InputError, match="cannot find entities"):
        model.extract("Dogs bark.")
    with pytest.raises(InputError, match="no entity is of a type that the model knows"):
        model.evaluate(FINANCE)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parser": None}, "set parser=DIR"),
        ({"path_features": ["path.lenght"]}, "did you mean 'length'"),
        ({"entity_config": "classifier"}, "this stage is a tagger"),
        ({"foreground": str(NOMINALS)}, "also needs background"),
    ],
)
def test_an_invalid_config_is_refused_before_training(directory, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        train_model(directory, tmp_path, **keys)
    assert not (tmp_path / "logs").exists()


def test_the_parser_must_be_one_that_reads_bare_words(directory, tmp_path):
    keys = SMALL | {"epochs": 1, "own_tags": []}
    train("parser-first-order", train=SAMPLE / "dev.conllu", out=tmp_path / "tagged", overrides=keys)
    with pytest.raises(InputError, match="needs UPOS"):
        train_model(directory, tmp_path / "model", parser=str(tmp_path / "tagged"))


def test_a_type_in_another_letter_case_is_refused(directory, model, tmp_path):
    lines = (directory / "dev.jsonl").read_text(encoding="utf-8")
    (tmp_path / "lower.jsonl").write_text(lines.replace('"Company"', '"company"'), encoding="utf-8")
    with pytest.raises(InputError, match=r"lower\.jsonl:\d+: 'company' differs from 'Company' only in letter case"):
        model.predict_file(tmp_path / "lower.jsonl", tmp_path / "out.jsonl")
    (tmp_path / "both.jsonl").write_text(lines.replace('"ActionBuy"', '"actionbuy"', 1), encoding="utf-8")
    with pytest.raises(InputError, match="'actionbuy' differs from 'ActionBuy'"):
        train_model(directory, tmp_path / "model", tmp_path / "both.jsonl")


def test_a_json_sentence_may_give_its_text(model):
    text = "Acme Corp. bought shares."
    assert model.predict([{"id": 7, "text": text}]) == [{"id": 7, "text": text, **model.predict([text])[0]}]
