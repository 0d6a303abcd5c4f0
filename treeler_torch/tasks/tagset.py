"""Conversion between a file's labels and the tag indices of a chain."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treeler_torch.data.corpus import ENTITY, Column, Corpus
from treeler_torch.data.entities import encode_spans, find_spans
from treeler_torch.data.metrics import Counts, compute_accuracy, compute_micro_scores, count_entities, count_labels
from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.schemes import BIOES, TagFormat, TagScheme, are_entity_tags, detect_tag_format


class TagSet:
    """Plain labels, such as parts of speech: each is a tag, and any may follow any."""

    def __init__(self, target: str, tags: list[str]) -> None:
        self.target = target
        self.tags = tags

    def encode(self, corpus: Corpus) -> np.ndarray:
        """Return each word's gold tag index `[words]`, or -1 for a tag unseen in training."""
        return self._get_gold_tags(corpus).find_indices(self.tags, np.int32)

    def decode(self, corpus: Corpus, indices: np.ndarray) -> Column:
        """Convert tag `indices` `[words]` to the labels to write in the file of `corpus`."""
        return Column(indices, self.tags)

    def get_label_mask(self, corpus: Corpus, labels: Sequence[str]) -> np.ndarray:
        """Return the bool mask `[labels, L]` of the tags that each of `labels` represents."""
        return np.equal.outer(labels, self.tags)

    def build_penalties(self) -> np.ndarray | None:
        """Return `[L+1, L+1]` with -inf for illegal transitions and 0 otherwise. The last tag is the boundary."""
        return None

    def counts(self, corpus: Corpus, gold: Column, predicted: Column) -> dict[str, Counts]:
        return count_labels(gold, predicted)

    def metrics(self, corpus: Corpus, gold: Column, predicted: Column) -> dict[str, float]:
        return {self.target.upper(): compute_accuracy(gold, predicted)}

    def _get_gold_tags(self, corpus: Corpus) -> Column:
        return corpus.get_gold_column(self.target)


class EntityTagSet(TagSet):
    """Entity labels in any scheme. The chain's tags are BIOES, which scores both ends of an entity. O is tag 0."""

    def __init__(self, target: str, entity_types: list[str], training_format: TagFormat) -> None:
        super().__init__(target, BIOES.get_labels(entity_types))
        self._entity_types = entity_types
        self._training_format = training_format

    def decode(self, corpus: Corpus, indices: np.ndarray) -> Column:
        return encode_spans(corpus, find_spans(corpus, Column(indices, self.tags)), self._get_output_format(corpus))

    def get_label_mask(self, corpus: Corpus, labels: Sequence[str]) -> np.ndarray:
        tag_format = self._get_output_format(corpus)
        tag_labels = tag_format.get_labels(self._entity_types)
        if tag_format.name != "IOB1":
            return np.equal.outer(labels, tag_labels)
        # An IOB1 prefix depends on the previous word too, so a label represents all tags of its entity type.
        tag_types = tag_format._replace(prefixes=("I-",) * 4).get_labels(self._entity_types)
        type_by_label = dict(zip(tag_labels, tag_types, strict=True))
        return np.equal.outer([type_by_label[label] for label in labels], tag_types)

    def build_penalties(self) -> np.ndarray:
        return np.where(TagScheme(self.tags, BIOES.name).transition_mask, 0, -np.inf).astype(np.float32)

    def counts(self, corpus: Corpus, gold: Column, predicted: Column) -> dict[str, Counts]:
        return count_entities(corpus, gold, predicted)

    def metrics(self, corpus: Corpus, gold: Column, predicted: Column) -> dict[str, float]:
        return compute_micro_scores(self.counts(corpus, gold, predicted))

    def _get_gold_tags(self, corpus: Corpus) -> Column:
        return encode_spans(corpus, find_spans(corpus, corpus.get_gold_column(self.target)), BIOES)

    def _get_output_format(self, corpus: Corpus) -> TagFormat:
        """Return the tag format of the entities in `corpus`, or that of the training file if it has none."""
        labels = corpus[self.target]
        if not are_entity_tags(labels.values):
            return self._training_format
        return detect_tag_format(labels.values, labels.codes, corpus.offsets)


def find_labels(target: str, corpus: Corpus) -> dict[str, list[str]]:
    """Return the training corpus's plain `tags`, or its entity `types`."""
    if target not in (columns := {*corpus.column_names, ENTITY}):
        raise build_unknown_name_error("target column", target, columns)
    labels = corpus.get_gold_column(target)
    if not _is_entity_column(target, labels):
        return {"tags": sorted(labels.values)}
    if not (entity_types := find_spans(corpus, labels).types.values):
        raise InputError(
            f"{corpus.format_location(0)}: there is no entity to learn from: every word is tagged {labels[0]}"
        )
    return {"types": list(entity_types)}


def detect_entity_scheme(target: str, corpus: Corpus) -> dict[str, Any]:
    """Return the training corpus's entity scheme as JSON data, or nothing if its labels are plain tags."""
    labels = corpus[target]
    if not _is_entity_column(target, labels):
        return {}
    return {"scheme": detect_tag_format(labels.values, labels.codes, corpus.offsets)._asdict()}


def build_tag_set(target: str, labels: Mapping[str, list[str]], learnt: Mapping[str, Any]) -> TagSet:
    """Build the tag set from the results of `find_labels` and `detect_entity_scheme`."""
    if "types" in labels:
        return EntityTagSet(target, labels["types"], TagFormat(**learnt["scheme"]))
    return TagSet(target, labels["tags"])


def _is_entity_column(target: str, labels: Column) -> bool:
    return target == ENTITY or are_entity_tags(labels.values)
