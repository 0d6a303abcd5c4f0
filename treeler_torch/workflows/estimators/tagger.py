"""A chain CRF over users' own features, in the manner of sklearn-crfsuite."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from treeler_torch.data.corpus import Corpus
from treeler_torch.errors import InputError
from treeler_torch.features.dicts import encode_feature_dicts
from treeler_torch.tasks.chain_task import MAX_TAGS
from treeler_torch.workflows.estimators.base import Examples, LinearEstimator
from treeler_torch.workflows.estimators.row_tagger import RowTagger
from treeler_torch.workflows.run import Run, enable_training

Sentences = Iterable[Iterable[Any]]

_TYPICAL_FEATURE_COUNT = 20


@dataclass(repr=False, eq=False, kw_only=True)
class CRFTagger(LinearEstimator):
    """Tags sentences, each a list that has a dict or a list of features for each word. See docs/estimators.md.

    Attributes:
        classes_: the labels, in the order in which training first saw them.
        features_: the index of each feature, by name.
    """

    miss_cost: float | None = None

    if TYPE_CHECKING:  # `fit` sets these, so they are not fields
        classes_: list[Hashable]
        features_: dict[str, int]
        task_: RowTagger

    @enable_training()
    def fit(self, X: Sentences, y: Sentences, X_dev: Sentences | None = None, y_dev: Sentences | None = None) -> Self:
        """Train on `X` and `y`. With dev sentences, keep the best epoch on them and calibrate the marginals there."""
        if (X_dev is None) != (y_dev is None):
            raise InputError("give both X_dev and y_dev, or neither")
        sentences, labels = _pair_with_labels(X, y)
        classes = list(dict.fromkeys(itertools.chain(self.classes_ if self._is_warm_start() else [], labels)))
        if not 0 < len(classes) <= MAX_TAGS:
            raise InputError(f"y has {len(classes):,} labels, but a tagger takes from 1 to {MAX_TAGS:,}")
        features = dict(self.features_) if self._is_warm_start() else {}
        train = _build_examples(sentences, labels, features, classes, learn=True)
        dev = (
            None
            if X_dev is None or y_dev is None
            else _build_examples(*_pair_with_labels(X_dev, y_dev), features, classes)
        )
        if dev is not None and not (dev.classes >= 0).any():
            raise InputError("y_dev has none of the labels in y")

        task = RowTagger(len(features), classes, self.miss_cost)
        if self._is_warm_start():
            task.copy_weights(self.task_)
        Run().fit(task, self._build_training_settings(**_choose_defaults(train)), train, dev)
        self.task_, self.features_, self.classes_ = task, features, classes
        return self

    def predict(self, X: Sentences) -> list[list[Hashable]]:
        """Return the best label sequence of each sentence."""
        corpus = self._encode_unlabelled(X)
        tags = self.task_.predict(corpus, self.task_.encode(corpus))["label"].codes
        return _split_by_sentence([self.classes_[tag] for tag in tags.tolist()], corpus)

    def predict_marginals(self, X: Sentences) -> list[list[dict[Hashable, float]]]:
        """Return the calibrated probability of each label for each word."""
        corpus = self._encode_unlabelled(X)
        marginals = self.task_.compute_marginals(corpus).tolist()
        return _split_by_sentence([dict(zip(self.classes_, word, strict=True)) for word in marginals], corpus)

    def predict_single(self, xseq: Iterable[Any]) -> list[Hashable]:
        """Return the best label sequence of one sentence."""
        return self.predict([xseq])[0]

    def predict_marginals_single(self, xseq: Iterable[Any]) -> list[dict[Hashable, float]]:
        """Return the calibrated probability of each label for each word of one sentence."""
        return self.predict_marginals([xseq])[0]

    def score(self, X: Sentences, y: Sentences) -> float:
        """Return the fraction of words that are tagged correctly."""
        sentences, labels = _pair_with_labels(X, y)
        predicted = itertools.chain.from_iterable(self.predict(sentences))
        return float(np.mean([gold == tag for gold, tag in zip(labels, predicted, strict=True)]))

    @property
    def state_features_(self) -> dict[tuple[str, Hashable], float]:
        """The nonzero weights, by feature name and label."""
        return _name_weights(self.task_.emissions.feature_weights, list(self.features_), self.classes_)

    @property
    def transition_features_(self) -> dict[tuple[Hashable, Hashable], float]:
        """The nonzero transition weights, by label and next label."""
        weights = self.task_.transitions().numpy(force=True)
        return _name_weights(weights, self.classes_, self.classes_)

    def _encode_unlabelled(self, X: Sentences) -> Examples:
        check_is_fitted(self)
        sentences = _to_sentence_list(X, "X")
        return Examples(list(map(len, sentences)), encode_feature_dicts(sentences, self.features_, learn=False))


def _choose_defaults(train: Examples) -> dict[str, Any]:
    """Return default settings: higher rates for fewer features per word, and larger batches for larger corpora."""
    gain = max(1, _TYPICAL_FEATURE_COUNT / max(1, len(train.rows.features) / train.word_count))
    size = min(max(32, len(train) // 100), 256)
    return {
        "learning_rate": {"max-margin": 0.1 * gain, "log-linear": 0.3 * gain},
        "batch_size": {"max-margin": size, "log-linear": size},
        "min_steps": 16,
    }


def _to_sentence_list(sentences: Iterable[Any], name: str) -> list[Sequence[Any]]:
    # A `pycrfsuite.ItemSequence` is not iterable, but lists its words' features as `items()`.
    sentence_list = [item.items() if type(item).__name__ == "ItemSequence" else item for item in sentences]
    for index, sentence in enumerate(sentence_list):
        if isinstance(sentence, str | Mapping) or not isinstance(sentence, Iterable):
            raise InputError(
                f"{name}[{index}] is {sentence!r:.60}, but must be a sentence: a list with one item for each word"
            )
    return [sentence if isinstance(sentence, list) else list(sentence) for sentence in sentence_list]


def _pair_with_labels(X: Sentences, y: Sentences) -> tuple[list[Sequence[Any]], list[Hashable]]:
    """Check that `X` and `y` have the same shape, and return the sentences and a flat list of their labels."""
    sentences, label_lists = _to_sentence_list(X, "X"), _to_sentence_list(y, "y")
    if len(sentences) != len(label_lists):
        raise InputError(f"X has {len(sentences):,} sentences, but y has {len(label_lists):,}")
    for index, (words, labels) in enumerate(zip(sentences, label_lists, strict=True)):
        if len(words) != len(labels):
            raise InputError(f"X[{index}] has {len(words)} words, but y[{index}] has {len(labels)} labels")
    return sentences, list(itertools.chain.from_iterable(label_lists))


def _build_examples(
    sentences: list[Sequence[Any]], labels: list[Any], features: dict[str, int], classes: list[Any], learn: bool = False
) -> Examples:
    """Encode the sentences that are not empty. With `learn`, add new names to `features`."""
    indices = {label: index for index, label in enumerate(classes)}
    tags = np.fromiter(map(indices.get, labels, itertools.repeat(-1)), np.int64)
    return Examples(
        [len(words) for words in sentences if words], encode_feature_dicts(sentences, features, learn), tags
    )


def _split_by_sentence(values: list[Any], corpus: Corpus) -> list[list[Any]]:
    return [values[start:end] for start, end in itertools.pairwise(corpus.offsets.tolist())]


def _name_weights(weights: np.ndarray, rows: list[Any], columns: list[Any]) -> dict[tuple[Any, Any], float]:
    cells = zip(*(axis.tolist() for axis in weights.nonzero()), weights[weights != 0].tolist(), strict=True)
    return {(rows[row], columns[column]): weight for row, column, weight in cells}
