import json
from pathlib import Path

import numpy as np
import pytest

from treeler_torch.data.brackets.trees import Brackets, are_rooted, format_trees, get_category, strip_indices
from treeler_torch.data.corpus import Column, Sentences
from treeler_torch.data.files import Source
from treeler_torch.data.formats.brackets import BracketFile, read_brackets
from treeler_torch.errors import InputError
from treeler_torch.training.learners import LEARNERS
from treeler_torch.workflows import load, train
from treeler_torch.workflows.config import read_config

SAMPLE = Path(__file__).parents[2] / "examples/sample"
TRAIN, DEV = SAMPLE / "train.mrg", SAMPLE / "dev.mrg"
SMALL = {"hash_bits": 18, "batch_size": 4, "tagger": {"extends": "pos", "hash_bits": 16, "epochs": 3}}
WORDS = ["Dogs", "bark", "at", "strangers", "."]
DOGS = "( (S (NP (NNS Dogs)) (VP (VBP bark) (PP (IN at) (NP (NNS strangers)))) (. .)))"


def train_model(directory, config="constituency", corpus=TRAIN, dev=None, **overrides):
    train(config, train=corpus, dev=dev, out=directory, overrides=SMALL | overrides)
    return load(directory)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def parse_file(model, tmp_path):
    def parse_file(text, name="input.txt", **options):
        (tmp_path / name).write_text(text, "utf-8")
        model.predict_file(tmp_path / name, tmp_path / "output", **options)
        return (tmp_path / "output").read_text("utf-8").splitlines()

    return parse_file


def format_gold_trees(relabel):
    corpus = read_brackets(Source(TRAIN))
    return format_trees(corpus, Brackets.from_corpus(corpus, relabel))


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_learner_fits_the_sample_and_generalises(learner, tmp_path):
    model = train_model(tmp_path, learner=learner, tagger=None)
    assert model.evaluate(TRAIN)["F1"] > 97
    assert model.evaluate(DEV)["F1"] > 80


@pytest.mark.parametrize("config", ["constituency-bilstm", "constituency"])
def test_an_encoder_learns_alone_or_beside_features(config, tmp_path):
    encoder = {
        "kind": "bilstm",
        "columns": ["xpos"],
        "embedding_size": 16,
        "hidden_size": 32,
        "layers": 1,
        "dropout": 0,
    }
    biaffine = {"span_size": 32, "label_size": 16, "dropout": 0}
    options = {"encoder": encoder, "biaffine": biaffine, "neural_learning_rate": 0.02, "epochs": 8, "tagger": None}
    assert train_model(tmp_path, config, **options).evaluate(DEV)["F1"] > 80


def test_the_training_trees_are_predicted_without_traces_or_function_tags(parse_file):
    assert parse_file(TRAIN.read_text("utf-8")) == format_gold_trees(get_category)


def test_function_tags_can_be_learnt(tmp_path):
    train_model(tmp_path, function_tags=True, epochs=10, tagger=None).predict_file(TRAIN, tmp_path / "output")
    assert (tmp_path / "output").read_text("utf-8").splitlines() == format_gold_trees(strip_indices)


@pytest.mark.parametrize(
    "text",
    [
        "( (NNS Dogs) (VBP bark) (IN at) (NNS strangers) (. .) )",
        "( (X (_ Dogs) (VBP bark)) (_ at) (NNS strangers) (_ .) )",
        "Dogs bark at strangers.",
        "Dogs\nbark\nat\nstrangers\n.\n",
        "Dogs O\nbark O\nat O\nstrangers B-PER\n. O\n",
        "".join(f"{id}\t{word}" + "\t_" * 8 + "\n" for id, word in enumerate(WORDS, 1)),
    ],
    ids=["flat", "partly tagged", "raw text", "tokens", "entities", "CoNLL-U"],
)
def test_any_input_becomes_trees(text, parse_file):
    assert parse_file(text) == [DOGS]


def test_tags_and_outer_brackets_stay_as_given(parse_file):
    placeholders = "(TOP (XX Dogs) (XX bark) (XX at) (XX strangers) (XX .))"
    assert parse_file(placeholders + "\n(X (NNS Dogs) (VBD bark) (. .))") == [
        "(TOP (S (NP (XX Dogs)) (VP (XX bark) (PP (XX at) (NP (XX strangers)))) (XX .)))",
        "(S (NP (NNS Dogs)) (VP (VBD bark)) (. .))",
    ]


def test_a_column_of_the_treebanks_tags_is_used_whatever_its_name(parse_file):
    assert parse_file("Dogs NNS\nbark VBD\n. .\n") == ["( (S (NP (NNS Dogs)) (VP (VBD bark)) (. .)))"]


def test_quotation_marks_are_parsed_as_the_treebanks_and_written_as_given(tmp_path):
    tree = "( (S (NP (`` {}) (NNS Dogs) ('' {})) (VP (VBP bark))))"
    (tmp_path / "train.mrg").write_text(tree.format("``", "''") + "\n(NP (JJ Big) (NNS Dogs) (NN food))" * 9)
    model = train_model(tmp_path / "model", corpus=tmp_path / "train.mrg")
    sentences = [['"'], *([opening, "Dogs", closing, "bark"] for opening, closing in ['""', "“”"])]
    assert [each["tree"] for each in model.predict(sentences)[1:]] == [tree.format(*'""'), tree.format(*"“”")]


def test_json_lines_hold_the_words_and_the_new_tree_only(parse_file):
    (line,) = parse_file(DOGS, jsonl=True)
    assert json.loads(line) == {"form": WORDS, "xpos": ["NNS", "VBP", "IN", "NNS", "."], "tree": DOGS}


def test_a_whole_sentence_has_a_label_if_all_did_in_training(model):
    fragments = [WORDS[start:end] for start in range(5) for end in range(start + 1, 6)]
    corpus = BracketFile.from_trees(Column.from_values(each["tree"] for each in model.predict(fragments)))
    assert are_rooted(corpus, *Brackets.from_corpus(corpus)[:2]).all()


def test_python_takes_text_or_tokens(model):
    assert [sentence["tree"] for sentence in model.predict("Dogs bark at strangers.")] == [DOGS]
    words = ["Globex", "paid", "12", "dollars", "(", "ten", "euros", ")", "."]
    escaped = [{"(": "-LRB-", ")": "-RRB-"}.get(word, word) for word in words]
    trees = [sentence["tree"] for sentence in model.predict([words, [], escaped])]
    assert trees == [format_gold_trees(get_category)[36], "", trees[0]]
    assert model.predict([]) == []


def test_k_best_are_distinct_and_their_probabilities_sum_to_one(model):
    corpus = Sentences([{"form": WORDS}, {"form": ["Dogs"]}])
    prediction = model.task.annotate(corpus, probabilities=True, k_best=15)
    probabilities = np.array([alternative.probabilities for alternative in prediction.k_best])
    assert np.isfinite(probabilities).sum(0).tolist() == [14, 1]  # Catalan numbers
    np.testing.assert_allclose(np.nansum(probabilities, axis=0), 1, rtol=1e-4)
    assert (np.diff(probabilities[:14, 0]) <= 0).all()
    trees = [alternative.columns["tree"][0] for alternative in prediction.k_best[:14]]
    assert trees[0] == DOGS and len(set(trees)) == 14
    assert (prediction.probabilities["tree"][0] > 0.2) and (prediction.probabilities["tree"] <= probabilities[0]).all()


def test_details_follow_the_tree_on_its_line(parse_file):
    five, one = (line.split("\t") for line in parse_file(DOGS + "( (NNS Dogs))", probabilities=True, k_best=2))
    assert (len(five), len(one)) == (6, 4)
    assert five[0] == five[2] == DOGS != five[4]
    assert float(five[1]) <= float(five[3]) > float(five[5])


def test_the_heatmap_sums_to_the_span_count_of_a_binary_tree(model):
    corpus = BracketFile.from_trees(Column.from_values([DOGS]))
    heatmap = model.task.heatmap(corpus, model.task.encode(corpus), 0)
    assert heatmap.probabilities.sum().item() == pytest.approx(9, abs=1e-4)
    assert heatmap.probabilities[heatmap.rows.index("at"), heatmap.columns.index("strangers")] > 0.5


def test_the_top_features_have_names(model):
    assert any(row.label == "PP" and "first.xpos=IN" in row.feature for row in model.task.top_features["spans"])


def test_a_treebank_of_single_words_with_no_tags_trains(tmp_path):
    (tmp_path / "train.mrg").write_text("(INTJ (_ Yes))\n(NP (_ Dogs))\n" * 5)
    model = train_model(tmp_path / "model", corpus=tmp_path / "train.mrg", dev=DEV)
    assert model.predict([["Yes"]])[0]["tree"] == "( (INTJ (_ Yes)))"


def test_a_long_sentence_is_rejected_with_its_location(parse_file):
    with pytest.raises(InputError, match=r"input.txt:2: a sentence of 1,001 words"):
        parse_file(DOGS + "\n(S" + " (NN cat)" * 1001 + ")")
    with pytest.raises(InputError, match=r"input.txt:1: the 1,000 best trees of a sentence this long"):
        parse_file("(S" + " (NN cat)" * 400 + ")", k_best=1000)


def test_a_file_with_no_phrases_is_refused(tmp_path):
    (tmp_path / "train.mrg").write_text("( (NNS Dogs) (VBP bark) )")
    with pytest.raises(InputError, match="no tree in the file has a labelled bracket"):
        train_model(tmp_path / "model", corpus=tmp_path / "train.mrg")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("span_features=[first.upos]", "unknown input column 'upos'"),
        ("span_features=[split.xpos]", "unknown role 'split'"),
        ("phrase_features=[each.xpos count.form]", "may have one of count, sequence, each"),
        ("word_features=[]", "must set word_features, or an encoder"),
    ],
)
def test_a_bad_template_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        read_config("constituency", [override])


def test_sentences_as_strings_or_with_lists_that_are_no_tags(model):
    sentences = ["Dogs bark at strangers.", {"tokens": WORDS, "ner_tags": [0] * 5, "topics": ["pets"]}]
    assert [sentence["tree"] for sentence in model.predict(sentences)] == [DOGS, DOGS]


def test_a_warm_start_takes_trees_whose_most_frequent_phrases_differ(tmp_path):
    train_model(tmp_path / "old")
    assert train_model(tmp_path / "new", corpus=DEV, warm_start=str(tmp_path / "old")).evaluate(DEV)["F1"] == 100
