"""Template roles of an entity or an entity pair that need no parse. docs/extraction.md lists them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from treeler_torch.data.corpus import Column
from treeler_torch.data.relations import RelationCorpus
from treeler_torch.features.pairs.hashing import (
    expand_ranges,
    hash_names,
    hash_sequences,
    hash_tuples,
    rank_within_groups,
)

# Entities whose indices differ by more than this are not paired, so the pair count is linear in the entity count.
MAX_ENTITY_GAP = 20

_DISTANCE_BINS = (0, 1, 2, 3, 4, 5, 7, 10, 15, 20, 30)
_WINDOW_SIZE = 4  # words beside an entity
_MAX_LIST_GAP = 3  # entities of one type form a list if at most this many words separate them


class Pairs(NamedTuple):
    """P pairs of entities of one sentence, in text order."""

    firsts: np.ndarray  # [P] indices of the corpus's entities, ascending
    seconds: np.ndarray  # [P]


class Bag(NamedTuple):
    """N weighted items, any number for each row. A template yields one feature for each item, with its weight."""

    row_indices: np.ndarray  # [N] ascending
    weights: np.ndarray  # [N]


class Role(NamedTuple):
    """The values of a role for each item of `bag`, or else for each row: a word or word sequence, and properties."""

    words: np.ndarray | tuple[np.ndarray, np.ndarray] | None = None  # a tuple is a result of `expand_ranges`
    properties: Mapping[str, np.ndarray] = {}
    bag: Bag | None = None


def list_nearby_pairs(corpus: RelationCorpus) -> Pairs:
    """Return the pairs of entities that are in one sentence and at most `MAX_ENTITY_GAP` entities apart."""
    following = np.arange(len(corpus.entity_sentences)) + 1
    last = np.minimum(following + MAX_ENTITY_GAP, corpus.entity_offsets[corpus.entity_sentences + 1])
    return Pairs(*expand_ranges(following, last))


def compute_entity_columns(corpus: RelationCorpus) -> dict[str, Column]:
    """Return the columns `entity` (the entity type, or empty) and `masked` (the entity type, or else the word)."""
    starts, ends, kinds = corpus.entities
    row_indices, words = expand_ranges(starts, ends)
    forms, names = corpus["form"], [f"<{kind}>" for kind in kinds.values]
    entity, masked = np.full(corpus.word_count, len(names)), forms.codes + len(names)
    entity[words] = masked[words] = kinds.codes[row_indices]
    return {"entity": Column(entity, [*names, ""]), "masked": Column(masked, [*names, *map(str.lower, forms.values)])}


def build_entity_roles(corpus: RelationCorpus, name: str, entity_indices: np.ndarray) -> dict[str, Role]:
    """Return the roles with the prefix `name` for the entities `entity_indices`."""
    starts, ends, _ = corpus.entities
    types, sentences = _hash_entity_types(corpus), corpus.entity_sentences
    has_next = np.append(sentences[1:] == sentences[:-1], False)[: len(types)]
    count, _ = _count_same_type(corpus)
    properties = {
        "type": types,
        "count": np.minimum(count, 3),
        "previous": np.roll(types * has_next, 1),
        "next": np.roll(types, -1) * has_next,
    }
    starts, ends = starts[entity_indices], ends[entity_indices]
    return {
        name: Role(ends - 1, {fact: values[entity_indices] for fact, values in properties.items()}),
        f"{name}_start": Role(starts),
        f"{name}_text": Role(expand_ranges(starts, ends)),
        f"{name}_word": _build_word_bag(starts, ends),
    }


def build_pair_roles(corpus: RelationCorpus, pairs: Pairs) -> dict[str, Role]:
    """Return the roles of each pair: both entities, and the words around and between them."""
    (firsts, seconds), (starts, ends, _) = pairs, corpus.entities
    sentences = corpus.entity_sentences[firsts]
    sentence_starts, sentence_ends = corpus.offsets[sentences], corpus.offsets[sentences + 1]
    left, right = ends[firsts], starts[seconds]  # the words between
    types, (count, type_rank) = _hash_entity_types(corpus), _count_same_type(corpus)
    lists, list_starts, sizes = _find_entity_lists(corpus)
    first_list, second_list = lists[firsts], lists[seconds]
    inner_rows, inner = expand_ranges(firsts + 1, seconds)
    properties = {
        "types": hash_tuples(types[firsts], types[seconds]),
        "distance": np.searchsorted(_DISTANCE_BINS, right - left, side="right"),
        "entities": np.minimum(seconds - firsts, 6),
        "inner": hash_sequences(inner_rows, types[inner], len(firsts)),
        "rank": hash_mutual_ranks(corpus, pairs, right - left),
        "order": hash_tuples(
            count[firsts] == count[seconds], np.sign(type_rank[firsts] - type_rank[seconds]), count[firsts] > 1
        ),
        # "$5 and $3 in 2020 and 2019, respectively" links the entities that have the same index in lists of equal size.
        "lists": hash_tuples(
            *(
                sizes[first_list] > 1,
                sizes[second_list] > 1,
                sizes[first_list] == sizes[second_list],
                first_list == second_list,
            ),
            firsts - list_starts[first_list] == seconds - list_starts[second_list],
        ),
        "list_distance": np.minimum(second_list - first_list, 5),
    }
    return {
        **build_entity_roles(corpus, "first", firsts),
        **build_entity_roles(corpus, "second", seconds),
        "pair": Role(properties=properties),
        "first_list": Role(starts[list_starts[first_list]]),
        "second_list": Role(starts[list_starts[second_list]]),
        "gap": Role(expand_ranges(left, right)),
        "list_gap": Role(
            expand_ranges(ends[list_starts[first_list] + sizes[first_list] - 1], starts[list_starts[second_list]])
        ),
        "between": _build_word_bag(left, right),
        "before": _build_word_bag(np.maximum(sentence_starts, starts[firsts] - _WINDOW_SIZE), starts[firsts]),
        "trail": _build_word_bag(left, np.minimum(left + _WINDOW_SIZE, right)),
        "lead": _build_word_bag(np.maximum(left, right - _WINDOW_SIZE), right),
        "after": _build_word_bag(ends[seconds], np.minimum(ends[seconds] + _WINDOW_SIZE, sentence_ends)),
    }


def hash_mutual_ranks(corpus: RelationCorpus, pairs: Pairs, distances: np.ndarray) -> np.ndarray:
    """Hash, for both entities of each pair, the other's rank by distance among partners of its type: 0, 1 or more."""
    kinds = corpus.entities.types
    entities, partners = np.concatenate(pairs), np.concatenate(pairs[::-1])
    ranks = rank_within_groups(entities * len(kinds.values) + kinds.codes[partners], np.tile(distances, 2))
    return hash_tuples(*np.minimum(ranks, 2).reshape(2, -1))


def _hash_entity_types(corpus: RelationCorpus) -> np.ndarray:
    return hash_names(corpus.entities.types.values)[corpus.entities.types.codes]


def _count_same_type(corpus: RelationCorpus) -> tuple[np.ndarray, np.ndarray]:
    """Return for each entity the count `[E]` of its type in its sentence, and its index `[E]` among those."""
    starts, _, kinds = corpus.entities
    groups = corpus.entity_sentences * len(kinds.values) + kinds.codes
    return np.bincount(groups)[groups], rank_within_groups(groups, starts)


def _find_entity_lists(corpus: RelationCorpus) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each entity's list index, and each list's first entity and size. Most lists have one entity."""
    starts, ends, kinds = corpus.entities
    is_list_start = np.ones(len(starts), bool)
    is_list_start[1:] = np.diff(corpus.entity_sentences).astype(bool) | (np.diff(kinds.codes) != 0)
    is_list_start[1:] |= starts[1:] - ends[:-1] > _MAX_LIST_GAP
    list_starts = np.flatnonzero(is_list_start)
    return np.cumsum(is_list_start) - 1, list_starts, np.diff(list_starts, append=len(starts))


def _build_word_bag(starts: np.ndarray, ends: np.ndarray) -> Role:
    """Return a role with one item of weight 1 for each word in `range(starts[r], ends[r])`."""
    row_indices, words = expand_ranges(starts, ends)
    return Role(words, bag=Bag(row_indices, np.ones(len(row_indices), np.float32)))
