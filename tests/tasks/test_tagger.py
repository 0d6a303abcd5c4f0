import itertools

import numpy as np
import pytest
import torch

from tests.devices import DEVICE_ENGINES, take_gradient
from tests.tasks.tagging import create_task, make_corpus, make_entity_corpus, predict_labels, strip_labels, train_task
from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Sentences
from treeler_torch.errors import InputError
from treeler_torch.linear.weights import get_weight_tables
from treeler_torch.schemes import BILOU, BIOES, IOB1, IOB2, TagScheme
from treeler_torch.training.saving import load_task, save_task

SCHEMES = pytest.mark.parametrize("scheme", [IOB1, IOB2, BIOES, BILOU], ids=lambda scheme: scheme.name)
ORDERS = pytest.mark.parametrize("order", [0, 1, 2])


def create_random_task(scheme=IOB2, **overrides):
    task = create_task("ner", make_entity_corpus(scheme), **overrides)
    for table in get_weight_tables(task).values():
        table.weights.normal_(std=0.3)
    return task.eval()


@torch.no_grad()
def enumerate_scores(task, corpus):
    """Return the score of each legal sequence of a one-sentence corpus, summed over its parts."""
    scores = task.score_batch(task.encode(corpus), Batch(corpus, np.array([0]))).scores
    links = [table().numpy() for table in (task.transitions, task.trigrams) if table]
    return {
        tags: sum(scores.emissions[0, index, tag].item() for index, tag in enumerate(tags))
        + sum(
            float(table[tags[index - table.ndim : index]])
            for table in links
            for index in range(table.ndim, len(tags) + 1)
        )
        for tags in filter(
            TagScheme(task.tags).is_legal, itertools.product(range(len(task.tags)), repeat=corpus.word_count)
        )
    }


@SCHEMES
def test_each_scheme_is_learnt_and_written(scheme):
    task, new = train_task("ner", make_entity_corpus(scheme)), make_entity_corpus(scheme, seed=1)
    assert predict_labels(task, strip_labels(new)) == new["entity"].tolist()
    other = make_entity_corpus(BILOU, seed=1)
    assert predict_labels(task, other) == other["entity"].tolist()
    assert task.create_evaluator(other)() == {"precision": 100, "recall": 100, "F1": 100}


@pytest.mark.parametrize(
    "overrides",
    [{"order": 0}, {"order": 2}, {"learner": "perceptron"}, {"learner": "max-margin"}],
    ids=str,
)
def test_other_orders_and_learners_learn(overrides):
    assert (
        train_task("ner", make_entity_corpus(), **overrides).create_evaluator(make_entity_corpus(seed=1))()["F1"] == 100
    )


def test_order_0_trains_each_word_alone():
    corpus = make_entity_corpus()
    task, batch = create_random_task(order=0, miss_cost=0).train(), Batch(corpus, np.arange(5))
    [(chain, gold)] = task.problems(task.encode(corpus), task.targets(corpus), batch)
    expected = torch.nn.functional.cross_entropy(chain.scores.emissions.mT, gold, reduction="none").sum(1)
    torch.testing.assert_close(-chain.log_prob(gold), expected)


@ORDERS
def test_any_weights_decode_to_legal_tags(order):
    task, corpus = create_random_task(order=order), make_entity_corpus(seed=1)
    batch = Batch(corpus, np.arange(len(corpus)))
    best = task.score_batch(task.encode(corpus), batch).argmax().tolist()
    assert len({tag for tags in best for tag in tags}) > 5
    assert all(TagScheme(task.tags).is_legal(tags[:length]) for tags, length in zip(best, batch.lengths, strict=True))


@ORDERS
@SCHEMES
def test_probabilities_and_k_best_match_enumeration(order, scheme):
    task, corpus = create_random_task(scheme, order=order), make_corpus("Bo Li saw")
    task.temperatures = [2.0]
    scores = enumerate_scores(task, corpus)
    ranked = sorted(scores, key=scores.get, reverse=True)
    shares = torch.tensor([scores[tags] / 2 for tags in ranked]).softmax(0).numpy()
    labels_in_scheme = [task.tag_set.decode(corpus, np.array(tags)).tolist() for tags in ranked]

    prediction = task.annotate(corpus, probabilities=True, k_best=len(ranked) + 1)
    *actual, beyond = prediction.k_best
    assert [rank.columns["entity"].tolist() for rank in actual] == labels_in_scheme
    np.testing.assert_allclose([rank.probabilities[0] for rank in actual], shares, rtol=1e-4)
    assert np.isnan(beyond.probabilities[0])
    meant = np.char.replace(labels_in_scheme, "B-", "I-") if scheme == IOB1 else np.array(labels_in_scheme)
    np.testing.assert_allclose(prediction.probabilities["entity"], shares @ (meant == meant[0]), rtol=1e-4)


@ORDERS
@pytest.mark.parametrize("word", range(3))
def test_evidence_sums_to_the_margin_over_the_runner_up(order, word):
    task = create_random_task(order=order)
    scores = enumerate_scores(task, make_corpus("Bo Li saw"))
    best = max(scores, key=scores.get)
    runner_up = max((tags for tags in scores if tags[word] != best[word]), key=scores.get)
    explanation = task.explain(make_corpus("in Oslo", "Bo Li saw"), 2 + word)
    assert explanation[:2] == (task.tags[best[word]], task.tags[runner_up[word]])
    lead = sum(row.predicted_score - row.runner_up_score for row in explanation.evidence)
    assert lead == pytest.approx(scores[best] - scores[runner_up], abs=1e-3)
    assert f"word.form={['Bo', 'Li', 'saw'][word]}" in [row.feature for row in explanation.evidence]


def test_a_words_evidence_is_its_whole_score():
    task, corpus = create_random_task(), make_corpus("Bo Li saw")
    inputs, batch = task.encode(corpus), Batch(corpus, np.array([0]))
    total = sum(scores for _, scores in task.get_emission_terms(corpus, inputs, batch, 1))
    np.testing.assert_allclose(total, task.score_batch(inputs, batch).scores.emissions[0, 1].detach(), atol=1e-5)


def test_miss_cost_raises_only_the_outside_tag_of_entities_and_only_in_training():
    corpus, task = make_entity_corpus(), create_random_task(miss_cost=3)
    arguments = task.encode(corpus), task.targets(corpus), Batch(corpus, np.arange(5))
    [(plain, gold)], [(costly, _)] = task.eval().problems(*arguments), task.train().problems(*arguments)
    expected = 3.0 * ((gold > 0)[..., None] & (torch.arange(len(task.tags)) == task.tags.index("O")))
    torch.testing.assert_close(costly.scores.emissions - plain.scores.emissions, expected)


def test_the_top_weights_have_names():
    task = train_task("ner", make_entity_corpus(), features=["word.form"])
    assert next(row.feature for row in task.top_features["features"] if row.label == "S-LOC") == "word.form=Oslo"
    assert {row.feature for row in task.top_features["transitions"] if row.label == "E-LOC"} == {
        "after B-LOC",
        "after I-LOC",
    }


def test_templates_read_any_column():
    def add_hint_column(corpus):
        return corpus.with_columns({"form": Column.from_values(["x"] * corpus.word_count), "hint": corpus["entity"]})

    task = train_task("ner", add_hint_column(make_entity_corpus(BIOES)), features=["word.hint"])
    assert task.create_evaluator(add_hint_column(make_entity_corpus(BIOES, seed=1)))()["F1"] == 100
    with pytest.raises(InputError, match="trained on HINT"):
        task.annotate(make_entity_corpus())
    with pytest.raises(InputError, match=r"'word.hnit'.*did you mean 'hint'"):
        create_task("ner", add_hint_column(make_entity_corpus()), extra_features=["word.hnit"])


def test_a_column_of_prefixed_tags_holds_entities_whatever_its_name():
    corpus = make_entity_corpus()
    corpus = corpus.with_columns({"chunk": corpus["entity"]})
    assert train_task("pos", corpus, target="chunk").create_evaluator(corpus)()["F1"] == 100


def test_a_type_that_training_never_saw_counts_as_missed():
    task = train_task("ner", make_entity_corpus())
    evaluator = task.create_evaluator(Sentences([{"form": ["Ann", "saw", "in"], "entity": ["B-PER", "O", "B-NEW"]}]))
    assert task.counts(evaluator.corpus, evaluator.gold, evaluator.predict()) == {"NEW": (1, 0, 0), "PER": (1, 1, 1)}


def test_sentences_with_no_words():
    prediction = create_random_task().annotate(make_corpus("", "Ann", ""), probabilities=True, k_best=2)
    assert len(prediction.columns["entity"].codes) == len(prediction.probabilities["entity"]) == 1
    assert prediction.k_best[0].probabilities[0] == 1
    assert predict_labels(create_random_task(), make_corpus()) == []


@pytest.mark.parametrize(
    ("overrides", "labels", "message"),
    [
        ({"extra_features": ["word[-1].entity"]}, "B-X", "may not read entity"),
        ({"extra_features": ["word.deprel"]}, "B-X", "may not read deprel"),
        ({"gazetteers": {"first-names": "any"}}, "B-X", "cannot be called 'first-names'"),
        ({"target": "head"}, "B-X", "target must be a column of labels"),
        ({"target": "entiy"}, "B-X", "did you mean 'entity'"),
        ({"target": "upos"}, "NOUN", "miss_cost is for entities"),
        ({}, "O O", "no entity to learn from"),
        ({}, "B-X NOUN", "sentence 1: 'NOUN' is not an entity tag"),
        ({"order": 2}, " ".join(f"B-{n}" for n in range(32)), "129 tags, and a trigram tagger takes 128"),
    ],
)
def test_invalid_settings_are_reported_before_training(overrides, labels, message):
    with pytest.raises(InputError, match=message):
        create_task("ner", Sentences([dict.fromkeys(["form", "upos", "entity"], labels.split())]), **overrides)


@pytest.fixture
def resources(tmp_path):
    """Write word lists, each of which alone relates Zed to Ann, and Yao to Oslo."""
    texts = {
        "names": "Ann\tPER\nZed\tPER\nOslo\tLOC\nYao\tLOC\n",
        "clusters": "00\tAnn\t9\n00\tZed\t9\n01\tOslo\t9\n01\tYao\t9\n",
        "vectors": "ann 1 0\nzed 1 0.1\noslo 0 1\nyao 0.1 1\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    paths = {name: str(tmp_path / name) for name in texts}
    return {"gazetteers": {"names": paths.pop("names")}, **paths}


@pytest.mark.parametrize("key", ["gazetteers", "clusters", "vectors"])
def test_a_word_list_generalises_to_unseen_words_and_is_saved(key, resources, tmp_path):
    task = train_task("ner", make_entity_corpus(), features=["word.form"], learning_rate=0.5, **{key: resources[key]})
    for path in list(tmp_path.iterdir()):
        path.unlink()
    save_task(task, tmp_path, {})
    loaded, new = load_task(tmp_path), make_corpus("saw Zed in Yao")
    assert predict_labels(loaded, new) == ["O", "B-PER", "O", "B-LOC"]
    top_features = max(loaded.explain(new, 1).evidence, key=lambda row: row.predicted_score).feature
    assert {"gazetteers": "names=S-PER", "clusters": "=00", "vectors": "word vectors"}[key] in top_features


@pytest.mark.parametrize("engine", DEVICE_ENGINES)
def test_a_device_gives_the_same_scores_and_gradients(engine, use_engine, resources):
    corpus, task = make_entity_corpus(), create_random_task(order=2, **resources).train()

    def compute_loss():
        [(chain, gold)] = task.problems(task.encode(corpus), task.targets(corpus), Batch(corpus, np.arange(9)))
        return -chain.log_prob(gold).sum()

    def compute_loss_and_gradients():
        tables = get_weight_tables(task).values()
        return compute_loss().cpu(), [take_gradient(table, compute_loss(), None) for table in tables]

    expected = compute_loss_and_gradients()
    use_engine(task, engine)
    torch.testing.assert_close(compute_loss_and_gradients(), expected, atol=1e-4, rtol=1e-5)


def test_a_neural_crf_learns_entities():
    small = {"encoder.hidden_size": 16, "encoder.embedding_size": 16, "neural_learning_rate": 0.03, "epochs": 8}
    assert (
        train_task("ner-bilstm", make_entity_corpus(), **small).create_evaluator(make_entity_corpus(seed=1))()["F1"]
        > 95
    )
