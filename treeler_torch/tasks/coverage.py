"""Checks that an input has the columns that a model was trained on."""

from collections.abc import Iterable, Mapping

import numpy as np

from treeler_torch.data.corpus import EMPTY, Corpus

# A column with this coverage is required in every sentence. A sparser one, such as FEATS, may be empty by chance, so it
# is reported only if the whole input has no value where at least `_MIN_EXPECTED_VALUES` are expected.
_DENSE_COVERAGE = 0.99
_MIN_EXPECTED_VALUES = 20


def measure_coverage(corpus: Corpus, columns: Iterable[str]) -> dict[str, float]:
    """Return the fraction of words that have a value in each of `columns`, omitting the empty columns."""
    coverage = {name: float(_get_filled_mask(corpus, name).mean()) for name in sorted(columns)}
    return {name: fraction for name, fraction in coverage.items() if fraction > 0}


def check_coverage(corpus: Corpus, coverage: Mapping[str, float]) -> None:
    """Raise `InputError` if `corpus` lacks a column that has training `coverage`."""
    missing = {name: _find_missing(corpus, name, fraction) for name, fraction in coverage.items()}
    names = [name for name, words in missing.items() if len(words)]
    if names:
        corpus.raise_at_first_word(
            missing[names[0]],
            lambda _: (
                f"the model was trained on {', '.join(names).upper()}, which this input leaves empty; "
                f"fill the columns in, or train with 'ignore=[{','.join(names)}]'"
            ),
        )


def _get_filled_mask(corpus: Corpus, name: str) -> np.ndarray:
    return corpus[name].map_to_array(EMPTY.__ne__, bool)


def _find_missing(corpus: Corpus, name: str, fraction: float) -> np.ndarray:
    """Return the index of the first word of each sentence that lacks the expected values of column `name`."""
    starts = corpus.offsets[:-1][corpus.lengths > 0]
    filled = _get_filled_mask(corpus, name)
    if fraction >= _DENSE_COVERAGE:
        filled |= ~_get_filled_mask(corpus, "form")  # the word "_" is its own lemma
        return starts[~np.logical_or.reduceat(filled, starts)]
    return starts if not filled.any() and fraction * corpus.word_count >= _MIN_EXPECTED_VALUES else starts[:0]
