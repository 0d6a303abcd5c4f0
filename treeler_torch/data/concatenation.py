"""Several labelled corpora as one, for training on several files."""

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np

from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.formats.tables import Texts
from treeler_torch.data.relations import RelationCorpus


def concatenate_corpora(corpora: Sequence[Corpus]) -> Corpus:
    """Return the sentences of `corpora` in order. A column that one of them lacks is empty there."""
    if len(corpora) == 1:
        return corpora[0]
    words = _Concatenation(corpora)
    if isinstance(corpora[0], Texts):
        literals = {name: value for corpus in corpora for name, value in cast(Texts, corpus).literals.items()}
        labels = [literals.get(name, name) for name in words["label"].tolist()]
        return Texts(words["text"].tolist(), labels, words.format_location)
    if isinstance(corpora[0], RelationCorpus):
        parts = cast(Sequence[RelationCorpus], corpora)
        mentions = [sentence for part in parts for sentence in part.mentions]
        if any(part.relations is None for part in parts):
            return RelationCorpus(words, mentions)
        return RelationCorpus(words, mentions, [sentence for part in parts for sentence in part.relations or ()])
    return words


class _Concatenation(Corpus):
    def __init__(self, parts: Sequence[Corpus]) -> None:
        offsets = np.cumulative_sum(np.concatenate([part.lengths for part in parts]), include_initial=True)
        super().__init__(offsets, list(dict.fromkeys(name for part in parts for name in part.column_names)))
        self._parts = parts
        self._part_offsets = np.cumsum([0, *(part.word_count for part in parts)])

    def _read_column(self, name: str) -> Column:
        columns = [part[name] for part in self._parts]
        values = Column.from_values(itertools.chain.from_iterable(column.values for column in columns))
        starts = itertools.accumulate((len(column.values) for column in columns), initial=0)
        codes = [values.codes[start + column.codes] for start, column in zip(starts, columns, strict=False)]
        return Column(np.concatenate(codes), values.values)

    def format_location(self, word: int) -> str:
        index = int(np.searchsorted(self._part_offsets[:-1], word, side="right")) - 1
        return self._parts[index].format_location(word - self._part_offsets[index])
