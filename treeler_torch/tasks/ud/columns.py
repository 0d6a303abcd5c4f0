"""The corpora that the stages derive from a treebank: of characters, of word types and of candidates."""

from collections.abc import Mapping, Sequence

import numpy as np

from treeler_torch.data.corpus import Column, Corpus


class ColumnCorpus(Corpus):
    """A corpus of columns that are already in memory."""

    def __init__(self, offsets: np.ndarray, columns: Mapping[str, Column]) -> None:
        super().__init__(offsets, list(columns))
        self._columns = dict(columns)

    def _read_column(self, name: str) -> Column:
        return Column.empty(self.word_count)

    def format_location(self, word: int) -> str:
        return "the treebank"


def clear_columns(corpus: Corpus, names: Sequence[str]) -> Corpus:
    """Return `corpus` with no values in the columns `names`."""
    return corpus.with_columns(dict.fromkeys(names, Column.empty(corpus.word_count)))


def take_rows(column: Column, indices: np.ndarray) -> Column:
    """Return the values of `column` at `indices`."""
    return Column(column.codes[indices], column.values)


def find_distinct_rows(corpus: Corpus, names: Sequence[str]) -> tuple[Corpus, np.ndarray]:
    """Return the distinct combinations of the columns `names`, one a sentence, and each word's index among them."""
    first_words = indices = np.zeros(corpus.word_count, np.int64)
    for name in names:
        keys = indices * len(corpus[name].values) + corpus[name].codes
        _, first_words, indices = np.unique(keys, return_index=True, return_inverse=True)
    columns = {name: take_rows(corpus[name], first_words) for name in names}
    return ColumnCorpus(np.arange(len(first_words) + 1), columns), indices
