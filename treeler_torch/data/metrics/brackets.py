"""Labelled bracket scores, by the rules of Sekine and Collins's `evalb` under its usual COLLINS.prm."""

import numpy as np

from treeler_torch.data.brackets.trees import TAGS, Brackets, get_category
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.files import Source
from treeler_torch.data.formats.brackets import read_brackets
from treeler_torch.data.metrics import Counts, Report, compute_micro_scores
from treeler_torch.data.metrics.alignment import require_same_words

_PUNCTUATION = frozenset([",", ":", "``", "''", "."])
_IGNORED_LABELS = _PUNCTUATION | {"TOP"}
_EQUIVALENT_LABELS = {"PRT": "ADVP"}


def count_brackets(gold: Corpus, predicted: Corpus) -> dict[str, Counts]:
    """Count brackets by label, in corpora with the same words. Spans exclude words whose gold tag is punctuation."""
    fenceposts = np.cumulative_sum(~gold[TAGS].map_to_array(_PUNCTUATION.__contains__, bool), include_initial=True)
    bracket_sets = [Brackets.from_corpus(corpus, _normalize_label) for corpus in (gold, predicted)]
    labels = sorted({label for brackets in bracket_sets for label in brackets.labels.values} - _IGNORED_LABELS)

    key_counts = []
    for brackets in bracket_sets:
        starts, ends = fenceposts[brackets.starts], fenceposts[brackets.ends]
        codes = brackets.labels.find_indices(labels)
        keys = (starts * (gold.lengths.max() + 1) + ends - starts) * len(labels) + codes
        key_counts.append(np.unique_counts(keys[(starts < ends) & (codes >= 0)]))
    # A bracket that repeats, as in (NP (NP ...)), matches as often as both trees have it.
    shared, gold_indices, predicted_indices = np.intersect1d(
        key_counts[0].values, key_counts[1].values, True, return_indices=True
    )
    matched = np.minimum(key_counts[0].counts[gold_indices], key_counts[1].counts[predicted_indices])
    totals = (np.bincount(keys % len(labels), counts, len(labels)) for keys, counts in [*key_counts, (shared, matched)])
    return {label: Counts(*map(int, row)) for label, *row in zip(labels, *totals, strict=True) if any(row)}


def score_brackets(gold: Source, predicted: Source) -> Report:
    """Score any parser's output, which must have the gold file's words."""
    expected, actual = read_brackets(gold), read_brackets(predicted)
    require_same_words(expected, actual)
    counts = count_brackets(expected, actual)
    return Report(compute_micro_scores(counts), counts)


def _normalize_label(label: str) -> str:
    return _EQUIVALENT_LABELS.get(get_category(label), get_category(label))
