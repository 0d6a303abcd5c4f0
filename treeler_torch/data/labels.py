"""Comparing labels: with each other, to find variants of one spelling, and with those that a model knows."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column
from treeler_torch.errors import InputWarning
from treeler_torch.schemes import OUTSIDE, are_bare_entity_tags, are_suffixed, parse_tag

PLACEHOLDERS = frozenset([EMPTY, "-", "?", ""])  # the values of a label column that has not been filled in

_INTEGRAL_FLOAT = re.compile(r"\A(-?\d+)\.0\Z")  # as pandas writes an integer column that has a missing value
_MIN_OUTSIDE_FRACTION = 0.1  # beside bare types; a column of words may contain a few words "O"


def normalize_label(label: str) -> str:
    """Return a key under which `TRUE` equals `True`, and `1.0` equals `1`."""
    return _INTEGRAL_FLOAT.sub(r"\1", label.casefold())


def match_label_names(labels: Column, known: Sequence[str]) -> Column:
    """Replace each label by the one in `known` that has the same `normalize_label`, if there is one."""
    name_by_key = {normalize_label(name): name for name in known}
    return labels.map_values(lambda name: name_by_key.get(normalize_label(name), name))


def warn_about_similar_labels(labels: Column, locate: Callable[[int], str]) -> None:
    """Warn about each label that differs from an earlier one only in width, padding or a trailing period.

    `locate` returns the location of the item with a given index in `labels`.
    """
    first_by_key: dict[str, str] = {}
    for code, label in enumerate(labels.values):
        key = unicodedata.normalize("NFKC", label).strip().rstrip(".。") or label
        if (first := first_by_key.setdefault(key, label)) != label:
            location = locate(int(np.argmax(labels.codes == code)))
            message = f"the label {label!r} differs from {first!r} only in width, padding or a trailing period"
            warnings.warn(f"{location}: {message}, but counts as another label", InputWarning, stacklevel=2)


def is_entity_tag(label: str) -> bool:
    """Return whether `label` is O, or a prefix with a type. A comment after # is ignored."""
    tag = parse_tag(label.partition("#")[0])
    return tag is not None and (tag.role == OUTSIDE or bool(tag.entity_type))


def is_entity_column(values: Sequence[str]) -> bool:
    """Return whether a column's values are entity tags in any scheme. A minority may be damaged."""
    counts = Counter(values)
    labels = list(counts)
    if 2 * sum(counts[label] for label in labels if is_entity_tag(label)) > len(values) or are_suffixed(labels):
        return True
    has_enough_outside = counts["O"] > _MIN_OUTSIDE_FRACTION * len(values) or all(map(parse_tag, labels))
    return has_enough_outside and are_bare_entity_tags(labels)


class KnownLabels:
    """The labels that a model predicts, which decide whether an unnamed column is one that it may replace.

    Args:
        label_sets: the model's `vocabulary.labels`. Under `types` are entity types, and all others are plain labels.
    """

    def __init__(self, label_sets: Mapping[str, Collection[str]]) -> None:
        self._are_entity_types = "types" in label_sets
        self._names = {name for names in label_sets.values() for name in names}

    def match(self, values: Sequence[str]) -> bool:
        """Return whether a column holds such labels: mostly known ones, or entity tags of some known type."""
        values = [value for value in values if value not in PLACEHOLDERS]
        if not self._are_entity_types:
            return 2 * sum(value in self._names for value in values) > len(values)
        labels = [*set(values)]
        suffixed = are_suffixed(labels)
        types = {
            tag.entity_type if (tag := parse_tag(label, suffixed)) else label
            for label in labels
            if label not in ("O", "o")
        }
        return is_entity_column(values) and (not types or not types.isdisjoint(self._names))
