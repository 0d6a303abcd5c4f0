"""Entity spans over a corpus's words. These functions apply `schemes.py` to columns, and locate invalid tags."""

from typing import NamedTuple

import numpy as np

from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.schemes import OUTSIDE, SpanArrays, Tag, TagFormat, TagTable, parse_tags


class Spans(NamedTuple):
    """E entities in order. Entity `e` covers the corpus's words from `starts[e]` up to `ends[e]`, exclusive."""

    starts: np.ndarray  # [E]
    ends: np.ndarray  # [E]
    types: Column  # [E]


def find_spans(corpus: Corpus, tags: Column) -> Spans:
    """Decode entity tags in any scheme. Raise `InputError` at the first label that is no entity tag."""
    parsed = parse_tags(tags.values)
    if any(tag and tag.entity_type for tag in parsed) or Tag(OUTSIDE) not in parsed:  # so they are not bare types
        invalid_words = np.flatnonzero(np.array([tag is None for tag in parsed], bool)[tags.codes])
        expected = "O, or a prefix and a type, as in B-PER"
        corpus.raise_at_first_word(invalid_words, lambda word: f"{tags[word]!r} is not an entity tag: {expected}")
    table = TagTable.from_labels(tags.values)
    starts, ends, type_indices = table.find_spans(tags.codes, corpus.offsets)
    return Spans(starts, ends, Column(type_indices, table.types))


def encode_spans(corpus: Corpus, spans: Spans, tag_format: TagFormat) -> Column:
    """Return each word's tag in `tag_format`. The spans must be disjoint."""
    indices = tag_format.encode_spans(SpanArrays(spans.starts, spans.ends, spans.types.codes), corpus.offsets)
    labels = Column.from_values(tag_format.get_labels(spans.types.values))
    return Column(labels.codes[indices], labels.values)
