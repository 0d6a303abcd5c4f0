"""Sentences with entities, and the relations between them."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from treeler_torch.data.corpus import Column, Corpus, Sentences
from treeler_torch.data.entities import Spans
from treeler_torch.errors import InputError

RELATIONS = "relations"  # the predicted column, which has a list of `Relation` for each sentence
UNTYPED = ""  # the type of SemEval's nominals


class Mention(NamedTuple):
    """An entity: the words of its sentence from `start` up to `end`, exclusive."""

    start: int
    end: int
    type: str


class Relation(NamedTuple):
    type: str
    head: Mention
    tail: Mention


class RelationCorpus(Corpus):
    """The columns of `words`, with each sentence's mentions, which may overlap, and its relations if labelled."""

    def __init__(
        self,
        words: Corpus,
        mentions: Sequence[Sequence[Mention]],
        relations: Sequence[Sequence[Relation]] | None = None,
    ) -> None:
        super().__init__(words.offsets, words.column_names)
        self._words = words
        self.mentions = [sorted(set(items)) for items in mentions]
        self.relations = relations
        # [E], if a tagger predicted entities; NaN for one that the input gave. Derived corpora do not keep them.
        self.entity_probabilities: np.ndarray | None = None
        self.entity_offsets = np.cumsum([0, *map(len, self.mentions)])  # as `offsets` is for words
        self.entity_sentences = np.repeat(np.arange(len(self)), np.diff(self.entity_offsets))

    @cached_property
    def entities(self) -> Spans:
        """All mentions in order, with word indices into the whole corpus."""
        flat = list(itertools.chain.from_iterable(self.mentions))
        starts, ends = np.array([mention[:2] for mention in flat], np.int64).reshape(-1, 2).T
        shifts = self.offsets[self.entity_sentences]
        return Spans(starts + shifts, ends + shifts, Column.from_values(mention.type for mention in flat))

    @property
    def is_typed(self) -> bool:
        return UNTYPED not in self.entities.types.values

    def select(self, sentences: np.ndarray) -> "RelationCorpus":
        relations = None if self.relations is None else [self.relations[index] for index in sentences]
        return RelationCorpus(self._words.select(sentences), [self.mentions[index] for index in sentences], relations)

    def with_columns(self, columns: Mapping[str, Column]) -> "RelationCorpus":
        return RelationCorpus(self._words.with_columns(columns), self.mentions, self.relations)

    def format_location(self, word: int) -> str:
        return self._words.format_location(word)

    def format_sentence_location(self, sentence: int) -> str:
        return self._words.format_sentence_location(sentence)

    def _read_column(self, name: str) -> Column:
        return self._words[name]


def build_word_corpus(sentences: Sequence[Sequence[str]], locations: Sequence[str]) -> Corpus:
    """Return a corpus whose only column is `form`, from each sentence's words and location."""
    return Sentences([{"form": words} for words in sentences], locations)


def group_mentions(corpus: Corpus, spans: Spans) -> list[list[Mention]]:
    """Convert spans over the corpus's words to a list of mentions for each sentence."""
    mentions: list[list[Mention]] = [[] for _ in range(len(corpus))]
    sentences = corpus.get_sentence_indices(spans.starts)
    starts, ends = (
        (spans.starts - corpus.offsets[sentences]).tolist(),
        (spans.ends - corpus.offsets[sentences]).tolist(),
    )
    for index, sentence in enumerate(sentences.tolist()):
        mentions[sentence].append(Mention(starts[index], ends[index], spans.types[index]))
    return mentions


def check_type_spelling(
    corpus: Corpus, items_by_sentence: Sequence[Sequence[Mention | Relation]], known: Sequence[str]
) -> None:
    """Raise `InputError` if the type of an item differs from one in `known` only in letter case."""
    name_by_key = {name.casefold(): name for name in reversed(known)}
    for sentence, items in enumerate(items_by_sentence):
        for item in items:
            if (name := name_by_key.get(item.type.casefold(), item.type)) != item.type:
                location = corpus.format_sentence_location(sentence)
                raise InputError(
                    f"{location}: {item.type!r} differs from {name!r} only in letter case; spell them alike"
                )


def make_sentence_column(values: Sequence[Any]) -> Column:
    """Return a column that has one of `values` for each sentence."""
    return Column(np.arange(len(values)), values)


def get_disjoint_spans(corpus: RelationCorpus) -> Spans:
    """Return the entities that tags can represent. Of two that overlap, keep the earlier, or else the longer."""
    starts, ends, types = corpus.entities
    kept, previous_end = [], 0
    for index in np.lexsort((-ends, starts)).tolist():
        if starts[index] >= previous_end:
            kept.append(index)
            previous_end = ends[index]
    return Spans(starts[kept], ends[kept], Column(types.codes[kept], types.values))


def get_sentence_words(corpus: Corpus) -> list[list[str]]:
    forms = corpus["form"].tolist()
    return [forms[start:end] for start, end in itertools.pairwise(corpus.offsets.tolist())]
