import numpy as np
import pytest

pytest.importorskip("sklearn")
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

from treeler_torch.workflows.estimators import LinearClassifier


@parametrize_with_checks([LinearClassifier(epochs=2)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def digits():
    return train_test_split(*load_digits(return_X_y=True), random_state=0)


@pytest.mark.parametrize("strategy", ["one-vs-all", "pairwise"])
@pytest.mark.parametrize("learner", ["perceptron", "max-margin", "log-linear"])
def test_every_learner_gives_accurate_classes_and_calibrated_probabilities(digits, learner, strategy):
    train, test, y, y_test = digits
    model = LinearClassifier(learner, strategy=strategy, epochs=4).fit(train, y)
    probabilities = model.predict_proba(test)
    assert model.score(test, y_test) > 0.93
    assert log_loss(y_test, probabilities) < 0.3
    np.testing.assert_array_equal(model.decision_function(test).argmax(1), probabilities.argmax(1))


def test_neither_units_nor_storage_change_the_model():
    X, y = load_wine(return_X_y=True)
    scores = LinearClassifier("log-linear").fit(X, y).decision_function(X)
    for same in (1e4 * X + 1e6, sparse.csc_matrix(X)):
        np.testing.assert_allclose(
            LinearClassifier("log-linear").fit(same, y).decision_function(same), scores, atol=0.01
        )


def test_small_sparse_values_are_learnt_from():
    y = np.arange(60) % 3
    X = sparse.csr_array(1e-6 * np.eye(3)[y])
    assert LinearClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("classes", [2, 10])
def test_the_coefficients_give_the_scores(digits, classes):
    train, test, y, _ = digits
    model = LinearClassifier(epochs=1).fit(train, y % classes)
    expected = (test @ model.coef_.T + model.intercept_).squeeze()
    np.testing.assert_allclose(model.decision_function(test), expected, atol=1e-3)


def test_l1_drops_columns_and_a_warm_start_continues(digits):
    train, test, y, y_test = digits
    model = LinearClassifier("log-linear", epochs=3, l1=2, warm_start=True).fit(train, y)
    assert np.mean(model.coef_ == 0) > 0.3
    model.set_params(epochs=1, l1=0, learning_rate=1e-3).fit(train[y < 2], y[y < 2])
    assert model.score(test, y_test) > 0.9


@pytest.mark.parametrize("strategy", ["one-vs-all", "pairwise"])
def test_a_warm_start_adds_classes_and_columns(strategy):
    features, labels = np.eye(3)[np.arange(90) % 3], np.array(["m", "z", "a"])[np.arange(90) % 3]
    model = LinearClassifier(strategy=strategy, warm_start=True).fit(features[labels != "a"], labels[labels != "a"])
    model.fit(features, labels)
    assert model.classes_.tolist() == ["a", "m", "z"]
    np.testing.assert_array_equal(model.predict(features), labels)
    for scores in (model.predict_proba(features), model.decision_function(features)):
        np.testing.assert_array_equal(model.classes_[scores.argmax(1)], labels)


@pytest.mark.parametrize("strategy", ["one-vs-all", "pairwise"])
@pytest.mark.parametrize("class_weight", ["balanced", {1: 19}])
def test_class_weights_raise_the_recall_of_a_rare_class(strategy, class_weight):
    labels = (np.arange(2000) % 20 == 0).astype(int)
    features = np.random.default_rng(0).normal(labels[:, None], 1, (2000, 2))
    recalls = [
        LinearClassifier(strategy=strategy, class_weight=weight)
        .fit(features, labels)
        .predict(features)[labels == 1]
        .mean()
        for weight in (None, class_weight)
    ]
    assert recalls[0] < 0.2 and recalls[1] > 0.65  # the optimum at equal priors is 0.76
