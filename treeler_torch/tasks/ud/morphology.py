"""A joint tagger of UPOS, XPOS and FEATS: a chain over each word's best tags (Müller, Schmid and Schütze 2013).

A tag's score is the sum of those of its *components*: its UPOS, each of its features, and, if they are frequent, its
XPOS and the tag as a whole. So a rare tag shares what the frequent ones have learnt.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.data.normalization import normalize_corpus
from treeler_torch.errors import InputError
from treeler_torch.features.lexicon import Lexicon, build_lexicon
from treeler_torch.structures import Chain, Structure
from treeler_torch.tasks.parser.settings import TAG_COLUMNS
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.tagger import Tagger, TaggerSettings
from treeler_torch.tasks.task import Inputs, NamedWeight, Targets, decode_words
from treeler_torch.tasks.ud.columns import find_distinct_rows, take_rows

TARGET = "tag"

_SEPARATOR = "\t"
_UPOS_LEXICON_COLUMNS = {"usual_upos": "usual_tag", "usual_uposes": "usual_tags"}
_MAX_TAGS = 1_500
_SCORES_PER_BATCH = 2**20


class MorphologySettings(TaggerSettings):
    candidates: int = Field(default=8, ge=2, le=100)
    margin: float = Field(default=0, ge=0, le=100)
    components: int = Field(default=192, ge=1, le=2_000)

    def get_derived_columns(self) -> set[str]:
        return super().get_derived_columns() | {*_UPOS_LEXICON_COLUMNS}

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.order != 1:
            raise InputError(f"morphology.order must be 1, not {self.order}")
        return self


class MorphologyTagger(Tagger):
    """Predicts the column `tag`, which joins UPOS, XPOS and FEATS. Its scorers have a label for each component."""

    name = "ud-morphology"
    settings_type = MorphologySettings
    settings: MorphologySettings
    _incidence: Tensor  # [tags, components]

    def __init__(self, settings: MorphologySettings, vocabulary: Vocabulary) -> None:
        components = vocabulary.learnt["components"]
        super().__init__(settings, vocabulary, score_count=len(components))
        incidence = torch.tensor([[name in own for name in components] for own in map(_list_components, self.tags)])
        self.register_buffer("_incidence", torch.nn.functional.normalize(incidence.float()), persistent=False)
        self._upos_lexicon = Lexicon(vocabulary.learnt["upos_lexicon"], _get_upos(self.tags).values)

    @classmethod
    def learn(cls, settings: MorphologySettings, corpus: Corpus) -> dict[str, Any]:  # type: ignore[override]
        tags = sorted(corpus[TARGET].values)
        upos = corpus[TARGET].map_to_array(dict(zip(tags, _get_upos(tags).codes, strict=True)).get, np.int32)
        return super().learn(settings, corpus) | {
            "components": _choose_components(corpus[TARGET], settings.components),
            "upos_lexicon": build_lexicon(normalize_corpus(corpus), upos),
        }

    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        """Return no features, because their weights belong to components and not to tags."""
        return {}

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        gold = self.tensor(batch.pad(targets["tags"]))
        scores = self._score_emissions(inputs, batch) @ self._incidence.T
        # The gold tag is always candidate 0, and the others are its best rivals.
        candidates = self._select_candidates(scores.detach().scatter(2, gold.clamp(min=0)[..., None], torch.inf))
        # The cost of each wrong tag is `margin`, as in the softmax-margin loss (Gimpel and Smith 2010).
        costs = torch.full_like(scores, self.settings.margin).scatter_(2, candidates[..., :1], 0)
        return [
            (self._build_candidate_chain(scores + costs, candidates, batch), torch.where(gold >= 0, 0, IGNORE_INDEX))
        ]

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        """Return the best tags among those that agree with any UPOS, XPOS and FEATS that `corpus` has."""
        given, given_indices = find_distinct_rows(corpus, TAG_COLUMNS)
        is_allowed, tags = self._find_allowed_tags(given), np.empty(corpus.word_count, np.int32)
        words_per_batch = _SCORES_PER_BATCH // max(self._incidence.shape)
        for batch in self.iter_prediction_batches(corpus, words_per_batch, power=1):
            scores = self._score_emissions(inputs, batch) @ self._incidence.T
            if not is_allowed.all():
                scores = scores.where(self.tensor(is_allowed[batch.pad(given_indices).clip(min=0)]), -torch.inf)
            candidates = self._select_candidates(scores)
            best = decode_words(self._build_candidate_chain(scores, candidates, batch), batch)
            tags[batch.word_indices] = candidates.numpy(force=True)[batch.rows, batch.positions - 1, best]
        return {TARGET: Column(tags, self.tags)}

    def _encode(self, corpus: Corpus, gold_tags: np.ndarray | None) -> Inputs:
        gold_upos = None if gold_tags is None else _get_upos(self.tags).codes[gold_tags]
        columns = self._upos_lexicon.compute_columns(self.normalize(corpus), gold_upos)
        renamed = {name: columns[source] for name, source in _UPOS_LEXICON_COLUMNS.items()}
        return super()._encode(corpus.with_columns(renamed), gold_tags)

    def _find_allowed_tags(self, given: Corpus) -> np.ndarray:
        """Return the mask `[rows, tags]` of the tags that agree best with each row: first in UPOS, then in the rest."""
        agreement = np.zeros((given.word_count, len(self.tags)), np.int8)
        for name, values in split_tags(Column(np.arange(len(self.tags)), self.tags)).items():
            codes = {value: code for code, value in enumerate(values.values) if value != EMPTY}
            given_codes = given[name].map_to_array(lambda value, codes=codes: codes.get(value, -1), np.int32)  # type: ignore[misc]
            agreement += np.int8(3 if name == "upos" else 1) * (given_codes[:, None] == values.codes)
        return agreement == agreement.max(1, keepdims=True)

    def _select_candidates(self, scores: Tensor) -> Tensor:
        return scores.topk(min(self.settings.candidates, len(self.tags))).indices

    def _build_candidate_chain(self, scores: Tensor, candidates: Tensor, batch: Batch) -> Chain:
        """Return the chain over `candidates` `[B, N, K]`, given the `scores` `[B, N, tags]` of all tags."""
        assert self.transitions is not None
        used_tags, indices = candidates.unique(return_inverse=True)
        incidence = self._incidence[used_tags]
        table = incidence @ self.transitions() @ incidence.T
        pairs = indices[:, :-1, :, None] * len(used_tags) + indices[:, 1:, None, :]
        transitions = table.flatten().index_select(0, pairs.flatten()).view(pairs.shape)
        return Chain(scores.gather(2, candidates), transitions, lengths=self.tensor(batch.lengths), validate=False)


def join_tags(corpus: Corpus) -> Column:
    """Return each word's UPOS, XPOS and FEATS as one tag. The rarest of too many become the most similar other tag."""
    rows, indices = find_distinct_rows(corpus, TAG_COLUMNS)
    tags = list(map(_SEPARATOR.join, zip(*(rows[name].tolist() for name in TAG_COLUMNS), strict=True)))
    kept = {tags[index]: _list_components(tags[index]) for index in np.argsort(-np.bincount(indices))[:_MAX_TAGS]}

    def find_nearest_tag(tag: str) -> str:
        components, upos = _list_components(tag), tag.partition(_SEPARATOR)[0] + _SEPARATOR
        return min(kept, key=lambda other: (not other.startswith(upos), len(kept[other] ^ components)))

    return take_rows(Column.from_values(tag if tag in kept else find_nearest_tag(tag) for tag in tags), indices)


def split_tags(tags: Column) -> dict[str, Column]:
    """Return the UPOS, XPOS and FEATS of joined `tags`."""
    fields = zip(*(tag.split(_SEPARATOR) for tag in tags.values), strict=True)
    return {
        name: take_rows(Column.from_values(values), tags.codes)
        for name, values in zip(TAG_COLUMNS, fields, strict=True)
    }


def _get_upos(tags: list[str]) -> Column:
    return Column.from_values(tag.partition(_SEPARATOR)[0] for tag in tags)


def _list_components(tag: str) -> set[str]:
    upos, xpos, feats = tag.split(_SEPARATOR)
    return {f"upos {upos}", f"xpos {xpos}", f"tag {tag}", *(f"feats {feature}" for feature in feats.split("|"))}


def _choose_components(tags: Column, max_count: int) -> list[str]:
    """Return the values of UPOS and FEATS, and then the most frequent other components, without equivalent ones."""
    counts: Counter[str] = Counter()
    tags_by_component: dict[str, list[str]] = {}
    for tag, count in zip(tags.values, np.bincount(tags.codes).tolist(), strict=False):
        for component in sorted(_list_components(tag)):
            counts[component] += count
            tags_by_component.setdefault(component, []).append(tag)
    priorities: Mapping[str, int] = {"upos": 0, "feats": 1, "xpos": 2, "tag": 2}
    distinct: dict[tuple[str, ...], str] = {}
    for component in sorted(counts, key=lambda name: (priorities[name.split()[0]], -counts[name])):
        distinct.setdefault(tuple(tags_by_component[component]), component)
    return list(distinct.values())[:max_count]
