"""A linear classifier of dense or sparse matrices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from treeler_torch.data.corpus import Corpus
from treeler_torch.dp.problem import require_tensor
from treeler_torch.errors import InputError
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.tasks.row_classifier import RowClassifier, RowClassifierSettings
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs
from treeler_torch.workflows.config import validate_settings
from treeler_torch.workflows.estimators.base import Examples, LinearEstimator, format_class_names
from treeler_torch.workflows.run import Run, enable_training

_MAX_DENSE_SQUARED_NORM = 16  # many standardised columns are scaled down to this, or a step would overshoot
_TINY = 1e-300
_DEFAULTS = {
    "learning_rate": {"max-margin": 0.2, "log-linear": 0.8},
    "batch_size": {"max-margin": 64, "log-linear": 64, "perceptron": 16},
    "min_steps": 32,
}


@dataclass(repr=False, eq=False, kw_only=True)
class LinearClassifier(ClassifierMixin, LinearEstimator):
    """One-vs-all or pairwise, with calibrated probabilities. It scales the columns itself. See docs/estimators.md."""

    strategy: str = "one-vs-all"
    class_weight: str | Mapping[Any, float] | None = None

    if TYPE_CHECKING:  # `fit` sets these, so they are not fields
        classes_: np.ndarray
        shift_: np.ndarray
        scale_: np.ndarray
        task_: "_MatrixClassifier"
        _task_classes: np.ndarray  # `classes_` in the task's order

    @enable_training()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        training, is_warm = self._build_training_settings(**_DEFAULTS), self._is_warm_start()
        if is_warm and self.task_.settings.strategy != self.strategy:
            raise InputError("warm_start cannot change the strategy; fit a new estimator instead")
        matrix, labels = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, reset=not is_warm)
        check_classification_targets(labels)
        shift, scale = _compute_scaling(matrix)
        if is_warm:  # only a column that has always been zero gets a new scale
            self.shift_, self.scale_ = np.where(self.scale_ == 0, (shift, scale), (self.shift_, self.scale_))
            self.classes_ = unique_labels(self.classes_, labels)
            self._task_classes = np.append(self._task_classes, np.setdiff1d(labels, self._task_classes))
        else:
            self.shift_, self.scale_ = shift, scale
            self.classes_ = self._task_classes = np.unique(labels)
        train, settings = self._build_examples(matrix, labels), self._build_task_settings()
        if is_warm:
            classes = format_class_names(range(len(self.classes_)))
            task = _MatrixClassifier(settings, Vocabulary(labels={"classes": classes}, coverage={}))
            task.copy_weights(self.task_)
        else:
            task = _MatrixClassifier.from_corpus(settings, train)
        Run().fit(task, training, train)
        self.task_ = task
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return scores `[examples, classes]`, or for two classes the margin `[examples]` of the second."""
        rows = self._encode_unlabelled(X).rows
        totals = (
            structure.problem().scores[0] for structure in self.task_.iter_structures(rows)
        )  # with any pairs summed
        scores = np.concatenate([require_tensor(batch)[:, 0].numpy(force=True) for batch in totals])
        scores = scores[:, self._get_class_order()]
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class `[examples]` of each row."""
        corpus = self._encode_unlabelled(X)
        return self._task_classes[self.task_.predict(corpus, self.task_.encode(corpus))["label"].codes]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return calibrated probabilities `[examples, classes]`."""
        corpus = self._encode_unlabelled(X)
        probabilities = self.task_.compute_class_probabilities(corpus).astype(np.float64)[:, self._get_class_order()]
        return probabilities / probabilities.sum(1, keepdims=True)  # scikit-learn's metrics expect float64's precision

    @property
    def coef_(self) -> np.ndarray:
        """The weights `[classes, features]` in the input's units; for two classes, `[1, features]`."""
        return self._get_weights()[:, :-1] * self.scale_

    @property
    def intercept_(self) -> np.ndarray:
        """The bias of each row of `coef_`."""
        return self._get_weights()[:, -1] - self.coef_ @ self.shift_

    def _build_task_settings(self) -> "_Settings":
        weights: Any = self.class_weight
        if isinstance(weights, Mapping):
            values = compute_class_weight(dict(weights), classes=self._task_classes, y=self._task_classes)
            weights = dict(zip(format_class_names(range(len(values))), values.tolist(), strict=True))
        keys = {"strategy": self.strategy, "class_weights": weights, "features": self.n_features_in_ + 1}
        return validate_settings(_Settings, keys)

    def _get_class_order(self) -> np.ndarray:
        """Return the task's index of each of `classes_`. They differ after a warm start has appended a class."""
        return np.argsort(self._task_classes)

    def _get_weights(self) -> np.ndarray:
        if self.task_.settings.strategy == "pairwise":
            raise AttributeError("a pairwise classifier has no one weight for each class")
        weights = self.task_.scorer.feature_weights.T.astype(np.float64)[self._get_class_order()]
        return np.diff(weights, axis=0) if len(weights) == 2 else weights

    def _encode_unlabelled(self, X: ArrayLike) -> Examples:
        check_is_fitted(self, "task_")
        return self._build_examples(validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False))

    def _build_examples(self, X: Any, y: np.ndarray | None = None) -> Examples:
        """Shift and scale the rows, and append a column of ones."""
        row_count, column_count = X.shape
        if sparse.issparse(X):
            ones = sparse.csr_array(np.ones((row_count, 1)))
            scaled = (sparse.csr_array(X) - ones @ sparse.csr_array(self.shift_[None])) * self.scale_
            matrix = sparse.hstack([scaled.tocsr(), ones], format="csr")
            rows = SparseRows.from_arrays(matrix.indptr, matrix.indices, matrix.data)
        else:
            matrix = np.ones((row_count, column_count + 1), np.float32)
            np.multiply(X - self.shift_, self.scale_, out=matrix[:, :-1])
            features = np.tile(np.arange(column_count + 1, dtype=np.uint32), row_count)
            rows = SparseRows.from_arrays(np.arange(row_count + 1) * (column_count + 1), features, matrix.ravel())
        return Examples(
            np.ones(X.shape[0], np.int64),
            rows,
            None if y is None else self._get_class_order()[np.searchsorted(self.classes_, y)],
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _compute_scaling(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's shift and scale, so that one learning rate suits any units.

    A column that is mostly nonzero is standardised. The others stay sparse and keep their relative weights, such as
    idf, unless their values are large. A column of zeros gets the scale 0.
    """
    moments = StandardScaler(with_mean=False).fit(X)
    density = np.asarray((X != 0).sum(0)).ravel() / X.shape[0]
    is_dense, squares = density > 0.5, moments.var_ + moments.mean_**2
    scale = np.sqrt(density / np.maximum(squares, density).clip(min=_TINY))
    scale /= np.sqrt(np.sum(squares * scale**2, where=~is_dense).clip(_TINY, 1))  # no shorter than a tf-idf row
    scale[is_dense] = 1 / (moments.scale_[is_dense] * max(1, is_dense.sum() / _MAX_DENSE_SQUARED_NORM) ** 0.5)
    return np.where(is_dense, moments.mean_, 0), scale


class _Settings(RowClassifierSettings):
    hash_bits: int = 26
    features: int


class _MatrixClassifier(RowClassifier[_Settings]):
    name = "classifier of matrices"

    def __init__(self, settings: _Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.features)

    def encode(self, corpus: Corpus) -> Inputs:
        assert isinstance(corpus, Examples)
        return {"rows": corpus.rows}

    def supports_cuda_graphs(self) -> bool:
        return True
