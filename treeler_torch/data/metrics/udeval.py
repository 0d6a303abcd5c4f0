"""The metrics of the CoNLL 2018 shared task's `udeval`, as F1 over aligned words."""

from collections.abc import Sequence

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.data.metrics import Counts, Report, compute_micro_scores, count_labels, strip_relation_subtypes
from treeler_torch.data.metrics.alignment import UNALIGNED, Alignment, Segmentation, align_words
from treeler_torch.data.trees import parse_gold_heads, parse_heads

UD_COLUMNS = ("lemma", "feats", "xpos", "upos", "head")  # "head" stands for the tree

_UNIVERSAL_FEATURES = frozenset(
    """Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood Number NumType Person Polarity Polite Poss
    PronType Reflex Tense VerbForm Voice""".split()  # noqa: SIM905
)
_ROOT, _INVALID_HEAD = -2, -3


def score_ud(gold: Corpus, predicted: Corpus, columns: Sequence[str] = UD_COLUMNS) -> Report:
    """Return Tokens, Sentences and Words, and then the metrics of `columns`: Lemmas, UFeats, XPOS, UPOS, UAS and LAS.

    The corpora may tokenize their text differently. The counts by label are those of the last column.
    """
    alignment = align_words(gold, predicted)
    reports = [score_segmentation(gold, predicted, alignment)]
    return merge_reports([*reports, *(score_column(name, gold, predicted, alignment) for name in columns)])


def merge_reports(reports: Sequence[Report]) -> Report:
    """Return the metrics of all `reports`, with the counts of the last."""
    return Report({name: value for report in reports for name, value in report.metrics.items()}, reports[-1].counts)


def score_segmentation(gold: Corpus, predicted: Corpus, alignment: Alignment) -> Report:
    """Return the F1 of tokens and of sentences, as spans of characters, and of aligned words."""
    (gold_tokens, gold_sentences), (tokens, sentences) = (
        _get_spans(gold, alignment.gold),
        _get_spans(predicted, alignment.predicted),
    )
    counts = {
        "Tokens": Counts(len(gold_tokens), len(tokens), len(gold_tokens & tokens)),
        "Sentences": Counts(len(gold_sentences), len(sentences), len(gold_sentences & sentences)),
        "Words": Counts(gold.word_count, predicted.word_count, int((alignment.gold_indices != UNALIGNED).sum())),
    }
    return Report({name: row.compute_scores()["F1"] for name, row in counts.items()}, {})


def score_column(name: str, gold: Corpus, predicted: Corpus, alignment: Alignment) -> Report:
    """Return the F1 of one column of word labels, which is the accuracy if all words are aligned."""
    gold_indices = alignment.gold_indices
    if name == "head":
        return _score_trees(gold, predicted, gold_indices)
    expected, actual, metric = gold[name], predicted[name], name.upper()
    if name == "lemma":  # any lemma is correct where the gold one is missing
        is_missing = expected.map_to_array(EMPTY.__eq__, bool)[gold_indices] & (gold_indices != UNALIGNED)
        actual = Column(np.where(is_missing, len(actual.values), actual.codes), [*actual.values, EMPTY])
        metric = "Lemmas"
    elif name == "feats" and all("=" in value or value == EMPTY for value in expected.values):
        expected, actual, metric = (
            expected.map_values(_normalize_features),
            actual.map_values(_normalize_features),
            "UFeats",
        )
    counts = _count_aligned_labels(expected, actual, gold_indices, gold_indices != UNALIGNED)
    return Report({metric: compute_micro_scores(counts)["F1"]}, counts)


def _get_spans(corpus: Corpus, segmentation: Segmentation) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
    """Return the character spans of the tokens and of the sentences."""
    starts, ends, is_filled = segmentation.starts, segmentation.ends, corpus.lengths > 0
    first_words, last_words = corpus.offsets[:-1][is_filled], corpus.offsets[1:][is_filled] - 1
    tokens = set(zip(starts.tolist(), ends.tolist(), strict=True))
    return tokens, set(zip(starts[first_words].tolist(), ends[last_words].tolist(), strict=True))


def _normalize_features(features: str) -> str:
    """Sort a FEATS value, and drop its language-specific features."""
    return (
        "|".join(sorted(item for item in features.split("|") if item.partition("=")[0] in _UNIVERSAL_FEATURES)) or EMPTY
    )


def _score_trees(gold: Corpus, predicted: Corpus, gold_indices: np.ndarray) -> Report:
    """Return UAS and LAS. The predicted heads need not form trees."""
    gold_parents = _get_parent_indices(gold, parse_gold_heads(gold))
    parents = _get_parent_indices(predicted, parse_heads(predicted["head"]))
    parents = np.where(parents < 0, parents, gold_indices[parents.clip(min=0)])
    is_attached = (gold_indices != UNALIGNED) & (parents == gold_parents[gold_indices])
    relations = strip_relation_subtypes(gold["deprel"]), strip_relation_subtypes(predicted["deprel"])
    counts = _count_aligned_labels(*relations, gold_indices, is_attached)
    unlabelled_counts = Counts(gold.word_count, predicted.word_count, int(is_attached.sum()))
    return Report({"UAS": unlabelled_counts.compute_scores()["F1"], "LAS": compute_micro_scores(counts)["F1"]}, counts)


def _get_parent_indices(corpus: Corpus, heads: np.ndarray) -> np.ndarray:
    """Convert heads `[words]` from positions in a sentence to word indices in the corpus."""
    starts, lengths = np.repeat(corpus.offsets[:-1], corpus.lengths), np.repeat(corpus.lengths, corpus.lengths)
    return np.select([heads == 0, (heads < 0) | (heads > lengths)], [_ROOT, _INVALID_HEAD], starts + heads - 1)


def _count_aligned_labels(
    gold: Column, predicted: Column, gold_indices: np.ndarray, eligible: np.ndarray
) -> dict[str, Counts]:
    """Count each label over all words. A predicted word can be correct only where the mask `eligible` is true."""
    paired = count_labels(Column(gold.codes[gold_indices], gold.values), predicted, eligible)
    totals, zero = count_labels(gold, gold), Counts(0, 0, 0)
    return {
        label: paired.get(label, zero)._replace(gold=totals.get(label, zero).gold) for label in sorted(totals | paired)
    }
