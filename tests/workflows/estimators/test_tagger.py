import pickle
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch

pytest.importorskip("sklearn")
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV

from treeler_torch.errors import InputError
from treeler_torch.workflows.estimators import CRFTagger


def sample_noisy_chain(sentences, seed):
    """Sticky tags, each seen through a word that is often another tag's and a noisy number."""
    random, X, y = np.random.default_rng(seed), [], []
    for length in random.integers(0, 15, sentences):
        tags = (random.integers(3) + np.cumsum(random.random(length) < 0.15)) % 3
        words = np.where(random.random(length) < 0.6, tags, random.integers(3, size=length))
        X.append(
            [
                {"word": f"w{word}", "level": tag + random.normal(), "bias": True}
                for word, tag in zip(words, tags, strict=True)
            ]
        )
        y.append(["ABC"[tag] for tag in tags])
    return X, y


TRAIN, TEST = sample_noisy_chain(400, seed=0), sample_noisy_chain(400, seed=1)


@pytest.fixture(scope="module")
def fitted():
    return CRFTagger().fit(*TRAIN)


def test_it_is_as_accurate_as_crfsuite(fitted):
    peer = pytest.importorskip("sklearn_crfsuite").CRF(c2=0.1, all_possible_transitions=True).fit(*TRAIN)
    assert fitted.score(*TEST) > peer.score(*TEST) - 0.015


@pytest.mark.parametrize("dev", [(), sample_noisy_chain(200, seed=2)], ids=["alone", "with dev"])
@pytest.mark.parametrize("learner", ["perceptron", "max-margin", "log-linear"])
def test_marginals_are_calibrated(learner, dev):
    model = CRFTagger(learner).fit(*TRAIN, *dev)
    words = [word for sentence in model.predict_marginals(TEST[0]) for word in sentence]
    tags = [tag for sentence in TEST[1] for tag in sentence]
    accuracy = np.mean([max(word, key=word.get) == tag for word, tag in zip(words, tags, strict=True)])
    assert np.mean([max(word.values()) for word in words]) == pytest.approx(accuracy, abs=0.04)
    np.testing.assert_allclose([sum(word.values()) for word in words], 1, atol=1e-5)


def test_the_named_weights_give_the_prediction(fitted):
    states, transitions = fitted.state_features_, fitted.transition_features_
    sentence = [{"word": "w0", "level": 0.3}, {"word": "w2", "level": 1.5, "unseen": 9}]

    def score(tags):
        terms = (
            states[f"word:{w['word']}", t] + w["level"] * states["level", t]
            for w, t in zip(sentence, tags, strict=True)
        )
        return sum(terms) + transitions[tags]

    assert tuple(fitted.predict_single(sentence)) == max(transitions, key=score)


def test_it_survives_pickling_and_cloning(fitted):
    assert pickle.loads(pickle.dumps(fitted)).predict_marginals(TEST[0]) == fitted.predict_marginals(TEST[0])
    with pytest.raises(NotFittedError):
        clone(fitted).predict(TEST[0])


def test_a_grid_search_in_two_processes():
    search = GridSearchCV(CRFTagger(epochs=2), {"l1": [1e4, 0]}, cv=2, n_jobs=2, error_score="raise").fit(*TRAIN)
    assert search.best_params_ == {"l1": 0}
    assert search.score(*TEST) > 0.75


def test_a_warm_start_keeps_old_features_and_learns_new_ones():
    model = CRFTagger(warm_start=True).fit([[["a"]], [["b"]]], [[1], [2]]).fit([[["c"]], [["d"]]], [[2], [1]])
    assert model.predict([[[word]] for word in "abcd"] + [[]]) == [[1], [2], [2], [1], []]
    model.fit([[["e"]]], [[3]])
    assert model.predict([[[word]] for word in "abcde"]) == [[1], [2], [2], [1], [3]]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, partial(torch.autocast, "cpu")])
def test_fit_ignores_the_callers_autograd_mode(fitted, mode):
    with mode():
        model = CRFTagger().fit(*TRAIN)
    assert model.state_features_ == fitted.state_features_


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"caf\xc3\xa9", "café"),
        (np.bytes_(b"dog"), "dog"),
        (Decimal("0.25"), 0.25),
        (Fraction(1, 4), 0.25),
        (np.longdouble(0.25), 0.25),
        (torch.tensor(0.25), 0.25),
        (np.array([0.5, 2]), {"0": 0.5, "1": 2}),
        (np.array(["a", "b"]), ["a", "b"]),
    ],
)
def test_other_value_types_equal_their_builtin_forms(value, expected):
    models = [CRFTagger(epochs=1).fit([[{"key": one}, {"bias": 1}]], [["A", "B"]]) for one in (value, expected)]
    assert models[0].features_ == models[1].features_
    assert models[0].state_features_ == models[1].state_features_


def sample_rare_entities(sentence_count, seed):
    """One word in ten is a name, which is only weakly marked."""
    random = np.random.default_rng(seed)
    is_name = random.random((sentence_count, 10)) < 0.1
    X = [[{"level": random.normal(1.6 * name), "bias": 1} for name in row] for row in is_name]
    return X, np.where(is_name, "B-PER", "O").tolist()


def test_entity_labels_get_a_miss_cost_that_raises_f1():
    train, (X, y) = sample_rare_entities(300, seed=0), sample_rare_entities(300, seed=1)
    default, without_cost = (
        f1_score(np.ravel(y), np.ravel(CRFTagger(miss_cost=cost).fit(*train).predict(X)), pos_label="B-PER")
        for cost in (None, 0)
    )
    assert default > without_cost + 0.05
    assert CRFTagger().fit(*train, X, y).predict(X) != [["O"] * 10] * 300
    with pytest.raises(InputError, match="miss_cost needs entity labels"):
        CRFTagger(miss_cost=1).fit(*TRAIN)


def test_a_sentence_may_be_an_item_sequence(fitted):
    pycrfsuite = pytest.importorskip("pycrfsuite")
    assert fitted.predict(map(pycrfsuite.ItemSequence, TEST[0][:20])) == fitted.predict(TEST[0][:20])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[{}]], [], "X has 1 sentences, but y has 0"),
        ([[], [{}, {}]], [[], ["A"]], r"X\[1\] has 2 words, but y\[1\] has 1 labels"),
        ([{"word": "a"}], [["A"]], r"X\[0\] is .* but must be a sentence"),
        ([[{}]], ["A"], r"y\[0\] is 'A'"),
        ([[]], [[]], "y has 0 labels"),
    ],
)
def test_mismatched_shapes_are_rejected(X, y, message):
    with pytest.raises(InputError, match=message):
        CRFTagger().fit(X, y)


@pytest.mark.parametrize("dev", [([], []), ([[{}]], [["B"]])], ids=["empty", "other labels"])
def test_dev_sentences_that_cannot_tell_epochs_apart_are_refused(dev):
    with pytest.raises(InputError, match="y_dev has none of the labels"):
        CRFTagger().fit([[{}]], [["A"]], *dev)


def test_a_bad_parameter_is_named():
    with pytest.raises(InputError, match="'epochs' is 0"):
        CRFTagger(epochs=0).fit([[{}]], [["A"]])
