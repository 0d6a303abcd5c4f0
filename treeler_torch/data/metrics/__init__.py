"""Evaluation metrics, as percentages. This module counts labels and entities; its submodules score other structures."""

from collections import Counter
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.entities import find_spans


class Counts(NamedTuple):
    """The occurrences of a label in the gold data, in the prediction, and in both."""

    gold: int
    predicted: int
    correct: int

    def compute_scores(self) -> dict[str, float]:
        """Return precision, recall and F1. A score whose denominator is zero is 0."""
        return {
            "precision": 100 * self.correct / max(self.predicted, 1),
            "recall": 100 * self.correct / max(self.gold, 1),
            "F1": 200 * self.correct / max(self.gold + self.predicted, 1),
        }


class Report(NamedTuple):
    """The overall metrics by name, and the counts by label."""

    metrics: dict[str, float]
    counts: dict[str, Counts]


def compute_micro_scores(counts: Mapping[str, Counts]) -> dict[str, float]:
    """Return precision, recall and F1 of the counts summed over all labels."""
    return Counts(*map(sum, zip(Counts(0, 0, 0), *counts.values(), strict=True))).compute_scores()


def count_labels(gold: Column, predicted: Column, eligible: np.ndarray | bool = True) -> dict[str, Counts]:
    """Count each label that occurs. A word is correct only where the mask `eligible` `[words]` is true."""
    labels = sorted({*gold.values, *predicted.values})
    expected, actual = gold.find_indices(labels, np.int32), predicted.find_indices(labels, np.int32)
    correct = expected[(expected == actual) & eligible]
    rows = np.transpose([np.bincount(array, minlength=len(labels)) for array in (expected, actual, correct)]).tolist()
    return {label: Counts(*row) for label, row in zip(labels, rows, strict=True) if any(row)}


def count_items(gold: Set[tuple[Any, ...]], predicted: Set[tuple[Any, ...]]) -> dict[str, Counts]:
    """Count two sets of tuples and their intersection, by label. A tuple's first element is its label."""
    counters = [Counter(item[0] for item in items) for items in (gold, predicted, gold & predicted)]
    return {label: Counts(*(counter[label] for counter in counters)) for label in sorted(counters[0] | counters[1])}


def count_entities(corpus: Corpus, gold: Column, predicted: Column) -> dict[str, Counts]:
    """Count entities by type. One is correct if its type and both boundaries are. The tag schemes may differ."""
    expected, actual = (
        set(zip(spans.types.tolist(), spans.starts.tolist(), spans.ends.tolist(), strict=True))
        for spans in (find_spans(corpus, gold), find_spans(corpus, predicted))
    )
    return count_items(expected, actual)


def compute_accuracy(gold: Column, predicted: Column) -> float:
    return _compute_percentage(compare_columns(gold, predicted))


def compute_attachment_scores(
    gold_heads: np.ndarray, gold_relations: Column, heads: np.ndarray, relations: Column
) -> dict[str, float]:
    """Return UAS and LAS. As in `udeval`, punctuation counts, and relation subtypes (`nmod:poss`) are ignored."""
    is_head_correct = gold_heads == heads
    is_relation_correct = compare_columns(strip_relation_subtypes(gold_relations), strip_relation_subtypes(relations))
    return {
        "UAS": _compute_percentage(is_head_correct),
        "LAS": _compute_percentage(is_head_correct & is_relation_correct),
    }


def count_dependency_relations(
    gold_heads: np.ndarray, gold_relations: Column, heads: np.ndarray, relations: Column
) -> dict[str, Counts]:
    """Count LAS by relation: a word is correct if both its relation and its head are."""
    return count_labels(
        strip_relation_subtypes(gold_relations), strip_relation_subtypes(relations), gold_heads == heads
    )


def strip_relation_subtypes(relations: Column) -> Column:
    """Replace each relation such as `nmod:poss` by its universal part, `nmod`."""
    return relations.map_values(lambda relation: relation.partition(":")[0])


def compare_columns(gold: Column, predicted: Column) -> np.ndarray:
    """Return whether each word has the same value in both columns, bool `[words]`."""
    codes = {value: code for code, value in enumerate([*gold.values, *predicted.values])}
    return gold.map_to_array(codes.get, np.int32) == predicted.map_to_array(codes.get, np.int32)


def _compute_percentage(is_correct: np.ndarray) -> float:
    return 100 * float(is_correct.mean())
