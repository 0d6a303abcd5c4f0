import numpy as np
import pytest

from tests.tasks.tagging import create_task, make_corpus, make_entity_corpus, predict_labels, strip_labels, train_task
from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Sentences
from treeler_torch.errors import InputError
from treeler_torch.schemes import IOB1
from treeler_torch.training.saving import load_task, save_task


def make_tagged_corpus(*sentences):
    pairs = [[word.split("/") for word in sentence.split()] for sentence in sentences]
    return Sentences([{"form": [w for w, _ in words], "upos": [tag for _, tag in words]} for words in pairs])


def test_a_sequence_scores_its_joint_probability_by_the_counts():
    corpus = make_tagged_corpus("fish/N swim/V", "fish/N fish/V", "swim/V")
    task = create_task("pos-hmm", corpus, smoothing=1e-9)
    [(chain, gold)] = task.problems(task.encode(corpus), task.targets(corpus), Batch(corpus, np.arange(3)))
    # Two of three sentences start with N, which always emits "fish" and precedes V, which always ends them.
    np.testing.assert_allclose(chain.score(gold).exp(), [2 / 3 * 2 / 3, 2 / 3 * 1 / 3, 1 / 3 * 2 / 3], rtol=1e-5)


def test_its_tables_are_distributions():
    task = create_task("ner-hmm", make_entity_corpus())
    np.testing.assert_allclose(task.emissions.exp().sum(0), 1, rtol=1e-5)
    np.testing.assert_allclose(task.transitions.exp().sum(1), 1, rtol=1e-5)


def test_an_unseen_word_is_tagged_by_its_spelling():
    task = train_task(
        "pos-hmm", make_tagged_corpus(*(f"{stem}{end}" for stem in "abcdef" for end in ("ing/V", "tion/N", "9/D")))
    )
    assert predict_labels(task, make_corpus("zing", "motion", "z9")) == ["V", "N", "D"]
    assert task.explain(make_corpus("zing"), 0).evidence[0].feature == "unseen shape=x suffix=ing"


def test_entities_survive_saving(tmp_path):
    save_task(train_task("ner-hmm", make_entity_corpus(IOB1)), tmp_path, {})
    task, new = load_task(tmp_path), make_entity_corpus(IOB1, seed=1)
    assert predict_labels(task, strip_labels(new)) == new["entity"].tolist()
    assert next(row.feature for row in task.top_features["emissions"] if row.label == "S-LOC") == "word=Oslo"


def test_other_scorers_are_refused():
    with pytest.raises(InputError, match="need task: tagger"):
        create_task("ner-hmm", make_entity_corpus(), encoder={"kind": "bilstm"})
