"""Finds and fills the tags that a parser's input lacks."""

from collections.abc import Mapping

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.tasks.task import Task

# A tagger's label for the empty value of a column such as FEATS, in which a word may have no value.
NO_VALUE = "(none)"

# If the treebank has no tags, the parser's tagger learns each word's relation under this column name.
SURROGATE_TAG_COLUMN = "guessed_relation"

# A sentence that is empty in a column lacks it, if the probability of that by chance is below this.
_MAX_EMPTY_PROBABILITY = 0.05


def any_per_sentence(corpus: Corpus, mask: np.ndarray) -> np.ndarray:
    """Reduce `mask` `[words]` to `[sentences]` with a logical or."""
    return np.diff(np.cumulative_sum(mask, include_initial=True)[corpus.offsets]) > 0


def find_unfilled_words(corpus: Corpus, name: str) -> np.ndarray:
    """Return the mask `[words]` of the words with no UPOS or, for another column, of the wholly empty sentences."""
    is_empty = corpus[name].map_to_array(EMPTY.__eq__, bool)
    return is_empty if name == "upos" else np.repeat(~any_per_sentence(corpus, ~is_empty), corpus.lengths)


def find_incomplete_sentences(corpus: Corpus, coverage: Mapping[str, float]) -> np.ndarray:
    """Return the mask of the sentences that lack a column, given each column's training `coverage`."""
    is_incomplete = np.zeros(len(corpus), bool)
    for name, fraction in coverage.items():
        if name != "form":
            is_significant = name == "upos" or (1 - fraction) ** corpus.lengths < _MAX_EMPTY_PROBABILITY
            is_incomplete |= any_per_sentence(corpus, find_unfilled_words(corpus, name)) & is_significant
    return is_incomplete


def predict_tags(tagger: Task, corpus: Corpus) -> Column:
    (tags,) = tagger.predict(corpus, tagger.encode(corpus)).values()
    return Column(tags.codes, [EMPTY if tag == NO_VALUE else tag for tag in tags.values])


def complete_column(corpus: Corpus, tagger: Task) -> Column:
    """Return the column of `corpus` that `tagger` predicts, with predictions for its unfilled words."""
    name = tagger.settings.target
    unfilled = find_unfilled_words(corpus, name)
    if not unfilled.any():
        return corpus[name]
    sentences = any_per_sentence(corpus, unfilled)
    tags = predict_tags(tagger, select_sentences(corpus, sentences))
    is_needed = unfilled[np.repeat(sentences, corpus.lengths)]
    return replace_masked(corpus[name], unfilled, Column(tags.codes[is_needed], tags.values))


def replace_masked(column: Column, mask: np.ndarray, replacements: Column) -> Column:
    """Return `column` with `replacements` at the positions where `mask` `[words]` is true."""
    codes_by_value = {value: code for code, value in enumerate(column.values)}
    codes = column.codes.copy()
    codes[mask] = replacements.map_to_array(
        lambda value: codes_by_value.setdefault(value, len(codes_by_value)), np.int32
    )
    return Column(codes, list(codes_by_value))


def select_sentences(corpus: Corpus, mask: np.ndarray) -> Corpus:
    """Return the sentences where `mask` is true."""
    return corpus if mask.all() else corpus.select(np.flatnonzero(mask))
