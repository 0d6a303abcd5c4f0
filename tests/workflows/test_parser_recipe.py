"""The built-in `parser`, with all its stages, on the sample treebank."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.tasks.test_parser import is_tree
from treeler_torch.data.corpus import Sentences
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.errors import InputError
from treeler_torch.workflows import Model, load
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.recipes import fit
from treeler_torch.workflows.run import Run
from treeler_torch.workflows.training import train_on_corpora

QUICK = {"hash_bits": 17, "epochs": 4, "folds": 2}


def read_sample(split):
    """Return a split's sentences, with the file's empty columns derived from the others."""
    corpus = read_tokens(Path(__file__).parents[2] / f"examples/sample/{split}.conllu")
    for words in map(range, corpus.offsets[:-1], corpus.offsets[1:]):
        sentence = {name: [corpus[name][word] for word in words] for name in ("form", "upos", "head", "deprel")}
        yield sentence | {
            "lemma": [form.lower()[:5] for form in sentence["form"]],
            "xpos": [tag[:2] for tag in sentence["upos"]],
            "feats": ["Number=Sing" if tag in ("NOUN", "PROPN", "VERB") else "_" for tag in sentence["upos"]],
        }


TRAIN, DEV = [*read_sample("train")], [*read_sample("dev")]


def select_columns(sentences, *columns):
    return [{name: sentence[name] for name in ("form", *columns)} for sentence in sentences]


def train_model(train=TRAIN, dev=None, **keys):
    return Model(fit(Run(), read_config("parser", QUICK | keys), Sentences(train), dev and Sentences(dev)))


def predict_trees(model, sentences):
    return [(sentence["head"], sentence["deprel"]) for sentence in model.predict(sentences)]


def compute_attachment_score(model, sentences):
    pairs = zip(model.predict(sentences), DEV, strict=True)
    return np.mean([str(ours) == gold for a, b in pairs for ours, gold in zip(a["head"], b["head"], strict=True)])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parser")
    train_on_corpora(read_config("parser", QUICK), Sentences(TRAIN), Sentences(DEV), out=directory)
    return directory


@pytest.fixture(scope="module")
def model(directory):
    return load(directory)


@pytest.mark.parametrize("columns", [(), ("upos",), ("xpos", "lemma"), ("lemma", "upos", "xpos", "feats")])
def test_it_parses_whichever_columns_are_filled_and_adds_only_upos(model, columns):
    assert compute_attachment_score(model, select_columns(DEV, *columns)) > 0.75
    for given, parsed in zip(select_columns(DEV, *columns), model.predict(select_columns(DEV, *columns)), strict=True):
        assert given.items() <= parsed.items() and parsed.keys() == {*given, "upos", "head", "deprel"}
        assert "_" not in parsed["upos"]


@pytest.mark.parametrize("column", ["upos", "xpos", "feats"])
def test_a_column_that_is_filled_alone_is_used(model, column):
    def chances(values):
        (parsed,) = model.predict([{"form": DEV[0]["form"], column: values}], probabilities=True)
        return parsed["probabilities"]["head"]

    assert chances(DEV[0][column]) != chances(DEV[0][column][::-1])


def test_one_missing_tag_is_filled_and_the_others_stay(model):
    (parsed,) = model.predict([DEV[0] | {"upos": ["_", "X", *DEV[0]["upos"][2:]]}])
    assert parsed["upos"] == ["DET", "X", *DEV[0]["upos"][2:]]


def test_a_sentence_is_parsed_as_it_would_be_alone(model):
    mixed = [
        [sentence, *select_columns([sentence]), *select_columns([sentence], "upos")][n % 3]
        for n, sentence in enumerate(DEV)
    ]
    for sentence, together in zip(mixed, model.predict(mixed, probabilities=True, k_best=2), strict=True):
        (alone,) = model.predict([sentence], probabilities=True, k_best=2)
        assert (alone["head"], alone["k_best"][1]["head"]) == (together["head"], together["k_best"][1]["head"])
        assert alone["probabilities"]["deprel"] == pytest.approx(together["probabilities"]["deprel"], abs=1e-4)


@pytest.mark.parametrize("columns", [(), ("lemma", "upos", "xpos", "feats")])
def test_the_answers_in_the_input_are_not_read(model, columns):
    wrong = [
        each | dict.fromkeys(["head", "deprel", "deps"], ["1"] * len(each["form"]))
        for each in select_columns(DEV, *columns)
    ]
    assert predict_trees(model, wrong) == predict_trees(model, select_columns(DEV, *columns))


def test_the_untagged_weights_train_on_jackknifed_tags_and_no_lemmas():
    class Spy(Run):
        def fit(self, task, training, train, dev=None, **options):
            seen[options.get("stage", "")] = train
            return super().fit(task, training, train, dev, **options)

    seen = {}
    fit(Spy(), read_config("parser", QUICK | {"gold_weights": False, "own_tags": ["upos"]}), Sentences(TRAIN), None)
    assert [len(seen[stage]) for stage in ("upos", "upos-fold1", "upos-fold2")] == [56, 28, 28]
    assert 0.5 < np.mean(np.equal(seen[""]["upos"].tolist(), Sentences(TRAIN)["upos"].tolist())) < 0.97
    assert {value for name in ("lemma", "xpos", "feats") for value in seen[""][name].tolist()} == {"_"}


@pytest.mark.parametrize("columns", [(), ("xpos",)])
def test_a_treebank_with_no_upos_gives_a_parser_that_writes_none(columns):
    model = train_model(select_columns(TRAIN, "head", "deprel", *columns))
    assert compute_attachment_score(model, select_columns(DEV)) > 0.7
    assert "upos" not in model.predict(select_columns(DEV))[0]


def test_training_and_dev_may_be_partly_tagged():
    bare = select_columns(TRAIN, "head", "deprel")
    assert (
        compute_attachment_score(
            train_model(TRAIN[:40] + bare[40:], select_columns(DEV, "head", "deprel")), select_columns(DEV)
        )
        > 0.7
    )


def test_one_sentence_is_enough_to_train():
    assert is_tree(train_model(TRAIN[:1]).predict(select_columns(DEV))[0]["head"])


def test_an_invalid_dev_file_is_reported_before_any_stage_trains():
    with pytest.raises(InputError, match="cycle"):
        fit(None, read_config("parser"), Sentences(TRAIN), Sentences([{"form": ["a"], "head": ["1"], "deprel": ["x"]}]))


def test_a_warm_start_continues_from_every_stage(directory, model):
    further = train_model(TRAIN[:3], warm_start=str(directory), epochs=1)
    assert (
        compute_attachment_score(further, select_columns(DEV))
        > compute_attachment_score(train_model(TRAIN[:3], epochs=1), select_columns(DEV)) + 0.1
    )


def test_the_longest_sentence_has_a_tree(model):
    assert is_tree(model.predict([{"form": [form for each in TRAIN * 3 for form in each["form"]][:1000]}])[0]["head"])


@pytest.mark.parametrize("columns", [(), ("lemma", "upos", "xpos", "feats")])
def test_an_explanation_names_features_that_sum_to_the_score_difference_of_two_trees(model, columns):
    corpus = Sentences(select_columns(DEV[:2], *columns))
    predicted, runner_up, evidence = model.task.explain(corpus, corpus.offsets[1] + 5)  # "... an office in [Cairo] ."
    (parses,) = model.task.parses(corpus.select(np.array([1])))
    top = parses.scored.topk(500)
    heads = top.structures[0, :, 5].tolist()
    rank = next(rank for rank, head in enumerate(heads) if head != heads[0])
    assert [int(name.split(":")[0]) for name in (predicted, runner_up)] == [heads[0], heads[rank]]
    gap = sum(row.predicted_score - row.runner_up_score for row in evidence)
    assert gap == pytest.approx(float(top.scores[0, 0] - top.scores[0, rank]), abs=1e-3)

    parts = parses.scored.parts(top.structures[:, 0])
    own = sum(float((used * scores)[0, :, 6].sum()) for used, scores in zip(parts, parses.scored.scores, strict=True))
    assert sum(row.predicted_score for row in evidence if "=" in row.feature) == pytest.approx(own, abs=1e-3)


def test_the_top_weights_have_names(model):
    assert model.task.top_features.keys() == {"arcs", "siblings", "grandchildren", "relations"}
    assert any("=DET" in row.feature for row in model.task.top_features["relations"] if row.label == "det")


def test_arc_marginals_are_by_head_whatever_the_pruning(model):
    for parses in model.task.parses(Sentences(select_columns(DEV))):
        marginals, batch = parses.compute_arc_marginals(), parses.batch
        torch.testing.assert_close(marginals.sum(1)[:, 1:], torch.from_numpy(batch.mask).float())
        arc = torch.tensor([[[2, 1]]]).expand(len(batch), 1, 2)
        torch.testing.assert_close(marginals[:, 2, 1], parses.trees.path_probability(arc), atol=1e-4, rtol=0)


def test_a_warm_start_keeps_its_choice_of_the_most_frequent_tags(tmp_path, monkeypatch):
    monkeypatch.setattr("treeler_torch.workflows.recipes.parser._MAX_TAGS", 14)
    old, new = ([one | {"xpos": one["lemma"]} for one in sentences] for sentences in (TRAIN, TRAIN[-3:]))
    train_on_corpora(read_config("parser", QUICK | {"epochs": 1}), Sentences(old), None, out=tmp_path)
    warm = train_model(new, warm_start=str(tmp_path), epochs=1)
    taggers = (model.task.stages["untagged"].stages["xpos"] for model in (warm, load(tmp_path)))
    assert next(taggers).vocabulary.labels == next(taggers).vocabulary.labels


def test_a_tagger_config_of_another_task_is_refused():
    with pytest.raises(InputError, match="is for a classifier, but this stage is a tagger"):
        train_model(tagger="classifier")
