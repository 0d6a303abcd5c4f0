"""Multiclass classification of sparse feature rows, one-vs-all or pairwise."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.metrics import Counts, compute_accuracy, count_labels
from treeler_torch.devices import explain_inference_out_of_memory, upload_constant
from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.matrix_scorer import MatrixScorer
from treeler_torch.structures import Multiclass, Structure
from treeler_torch.tasks.settings import TaskSettings, Vocabulary
from treeler_torch.tasks.task import Inputs, Targets, Task

MAX_CLASSES = {"one-vs-all": 10_000, "pairwise": 300}

_CELLS_PER_BATCH = 2**19


class RowClassifierSettings(TaskSettings):
    adjustable_keys = TaskSettings.adjustable_keys | {"class_weights"}

    strategy: Literal["one-vs-all", "pairwise"] = "one-vs-all"
    hash_bits: int = Field(default=24, ge=4, le=28)
    class_weights: Literal["balanced"] | dict[str, Annotated[float, Field(ge=0, le=1e6)]] | None = None

    def templates(self) -> list[str]:
        return []


Settings = TypeVar("Settings", bound=RowClassifierSettings)


class RowClassifier(Task[Settings]):
    """A classifier whose corpora have one example with a `label` in each sentence. `encode` must return `rows`.

    One-vs-all learns a score for each class. Pairwise learns a margin for each pair of classes from the examples of
    those two, and predicts the class with the smallest sum of negative margins (Allwein et al. 2000).
    """

    per_sentence = True
    max_words = 1

    def __init__(self, settings: Settings, vocabulary: Vocabulary, feature_count: int) -> None:
        super().__init__(settings, vocabulary)
        self.classes = vocabulary.labels["classes"]
        self._is_pairwise, width = settings.strategy == "pairwise", len(self.classes)
        if self._is_pairwise:
            # The margin of class c over d is signs[c, d] times the score of pairs[c, d].
            lower_triangle = np.tri(width, k=-1, dtype=bool)
            pair_indices = np.cumsum(lower_triangle).reshape(width, width) - 1
            pairs = np.where(lower_triangle, pair_indices, pair_indices.T).clip(min=0)
            signs = lower_triangle.astype(np.float32) - lower_triangle.T
            self._pairs, self._signs = pairs, signs
            # The same without the diagonal: each class's contests with all others.
            self._own_pairs, self._own_signs = (table[signs != 0].reshape(width, -1) for table in (pairs, signs))
            width = int(lower_triangle.sum())
        self.scorer = MatrixScorer(feature_count, width, settings.hash_bits)

    @classmethod
    def find_labels(cls, settings: Settings, corpus: Corpus) -> dict[str, list[str]]:
        classes, max_count = sorted(corpus.get_gold_column("label").values), MAX_CLASSES[settings.strategy]
        if len(classes) == 1:
            raise InputError(
                f"{corpus.format_location(0)}: all examples have one class, {classes[0]!r}; training needs two"
            )
        if len(classes) > max_count:
            raise InputError(
                f"{corpus.format_location(0)}: {len(classes):,} classes; {settings.strategy} takes {max_count:,}"
            )
        return {"classes": classes}

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        return {"label": corpus.get_gold_column("label")}

    def targets(self, corpus: Corpus) -> Targets:
        classes = self.gold(corpus)["label"].find_indices(self.classes)
        if self.settings.class_weights is None:
            return {"classes": classes}
        return {"classes": classes, "class_weights": self._compute_loss_weights(classes).astype(np.float32)}

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        gold, weights = self.pad_words(targets["classes"], batch).view(-1), None
        if self.training and "class_weights" in targets:
            weights = upload_constant(targets["class_weights"], self.device)[gold]
        if not (self._is_pairwise and self.training):
            scores = _scale_gradient(self.scorer.score_examples(inputs["rows"], batch), weights)
            return [(self._build_structure(scores), gold)]
        pairs, signs = (upload_constant(table, self.device)[gold] for table in (self._own_pairs, self._own_signs))
        margins = _scale_gradient(self.scorer.score_examples(inputs["rows"], batch, pairs) * signs, weights).view(-1, 1)
        # The gold class comes second in each binary problem, so that a tie counts as a mistake.
        binary_problems = Multiclass(torch.constant_pad_nd(margins, (1, 0)), validate=False)
        return [(binary_problems, gold.new_ones(len(margins)))]

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        best = [structure.argmax().numpy(force=True) for structure in self.iter_structures(inputs["rows"])]
        return {"label": Column(np.concatenate(best), self.classes)}

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        return {"accuracy": compute_accuracy(gold["label"], predicted["label"])}

    def counts(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, Counts]:
        return count_labels(gold["label"], predicted["label"])

    @explain_inference_out_of_memory
    def compute_class_probabilities(self, corpus: Corpus) -> np.ndarray:
        """Return the calibrated probabilities `[examples, classes]`."""
        structures = self.iter_structures(self.encode(corpus)["rows"])
        return np.concatenate(
            [self.apply_temperature(structure).marginals().numpy(force=True) for structure in structures]
        )

    @torch.no_grad()
    def iter_structures(self, rows: SparseRows) -> Iterator[Multiclass]:
        """Yield the class distributions of `rows` in order, in one or more batches."""
        example_count = len(rows.offsets) - 1
        for row_indices in np.array_split(
            np.arange(example_count), 1 + example_count * self.scorer.width // _CELLS_PER_BATCH
        ):
            yield self._build_structure(self.scorer(rows, row_indices))

    def get_class_weights(self, features: np.ndarray, class_index: int, other_classes: np.ndarray) -> np.ndarray:
        """Return the weights `[F]` of `features` for a class. Pairwise: half the mean margin over `other_classes`."""
        if not self._is_pairwise:
            return self.scorer.gather_weights(features, class_index)
        pairs, signs = self._pairs[class_index, other_classes], self._signs[class_index, other_classes]
        return (self.scorer.gather_weights(features[:, None], pairs) * signs).mean(1) / 2

    def _compute_loss_weights(self, classes: np.ndarray) -> np.ndarray:
        """Return the weight `[L]` of each class in the loss, given the examples' gold `classes`."""
        weights = self.settings.class_weights
        if isinstance(weights, dict):
            if unknown := weights.keys() - self.classes:
                raise build_unknown_name_error("class in class_weights", min(unknown), self.classes)
            return np.array([weights.get(name, 1) for name in self.classes])
        counts = np.bincount(classes[classes >= 0], minlength=len(self.classes))
        return counts.sum() / (np.count_nonzero(counts) * counts).clip(min=1)

    def _build_structure(self, scores: Tensor) -> Multiclass:
        """Return the distribution over classes, from the scorer's `scores` `[B, width]`."""
        if not self._is_pairwise:
            return Multiclass(scores, validate=False)
        pairs, signs = (upload_constant(table, self.device) for table in (self._pairs, self._signs))
        lost_margins = (scores[:, pairs] * signs).clamp_(max=0)
        return Multiclass(lost_margins.new_zeros(lost_margins.shape[:2]), lost_margins, validate=False)


def _scale_gradient(scores: Tensor, weights: Tensor | None) -> Tensor:
    """Return `scores` `[B, K]` with each row's gradient multiplied by `weights` `[B]`, as if its loss were."""
    if weights is None:
        return scores
    return scores.detach() + weights[:, None] * (scores - scores.detach())
