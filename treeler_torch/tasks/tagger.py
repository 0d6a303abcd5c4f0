"""A chain tagger whose scores are learnt from templates, word vectors, an encoder, or their sum."""

from functools import reduce
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Corpus, get_readable_columns
from treeler_torch.data.normalization import normalize_corpus
from treeler_torch.errors import InputError
from treeler_torch.features.crfpp import read_crfpp_templates
from treeler_torch.features.lexicon import LEXICON_COLUMNS, Lexicon, build_lexicon
from treeler_torch.features.templates import get_template_columns, validate_templates
from treeler_torch.features.vectors import OFFSETS, WordVectors, read_vectors
from treeler_torch.features.word_lists import CLUSTER, get_default_templates
from treeler_torch.linear.feature_names import find_top_features, get_part_features, list_word_parts
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.structures import Chain, Structure
from treeler_torch.tasks.chain_inspection import InspectableChainTask
from treeler_torch.tasks.chain_task import ChainSettings
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.tagset import EntityTagSet, build_tag_set
from treeler_torch.tasks.task import Inputs, NamedWeight, Targets

_ROLE = "word"
_MAX_TRIGRAM_TAGS = 128


class TaggerSettings(ChainSettings):
    adjustable_keys = ChainSettings.adjustable_keys | {"miss_cost"}

    order: int = Field(default=1, ge=0, le=2)
    features: list[str] = Field(default=[])
    extra_features: list[str] = Field(default=[])
    crfpp_template: str | None = None  # a file whose templates replace `features`
    miss_cost: float = Field(default=0, ge=0, le=100)
    vectors: str | None = None
    vector_words: int = Field(default=100_000, ge=0)

    def templates(self) -> list[str]:
        """Return the configured templates, plus the default ones for each word list that those do not read."""
        configured = [*self.features, *self.extra_features]
        return configured + get_default_templates(
            _ROLE, sorted(self.get_word_list_paths().keys() - get_template_columns(*configured))
        )

    def get_input_paths(self) -> list[str]:
        return [*super().get_input_paths(), *filter(None, [self.vectors, self.crfpp_template])]

    def find_unused_keys(self) -> dict[str, str]:
        return super().find_unused_keys() | ({} if self.vectors else {"vector_words": "vectors is not set"})

    def get_derived_columns(self) -> set[str]:
        return super().get_derived_columns() | LEXICON_COLUMNS

    @model_validator(mode="after")
    def _check_scorers(self) -> Self:
        for name in self.gazetteers:
            if not name.isidentifier() or name in {CLUSTER, *LEXICON_COLUMNS}:
                raise InputError(f"a gazetteer cannot be called {name!r}: give it a new name of letters, digits and _")
        if not (self.templates() or self.vectors or self.crfpp_template):
            self.require_scorer("features")
        for template in self.templates():
            columns = get_template_columns(template)
            if forbidden := columns - (get_readable_columns([*columns]) - {self.target}):
                raise InputError(
                    f"in the template {template!r}: a tagger of {self.target} may not read {min(forbidden)}"
                )
        validate_templates(self.templates(), [_ROLE])
        if self.encoder and self.target in self.encoder.columns:
            raise InputError(f"encoder.columns must not include {self.target}, which the tagger predicts")
        return self


class Tagger(InspectableChainTask[TaggerSettings]):
    """The task that tags words and entities."""

    name = "tagger"
    settings_type = TaggerSettings

    def __init__(self, settings: TaggerSettings, vocabulary: Vocabulary, score_count: int | None = None) -> None:
        """`score_count` is the number of scores for each word, if a subclass does not score each tag directly."""
        super().__init__(settings, vocabulary)
        self.order = settings.order
        if settings.order == 2:
            self.check_tag_count(_MAX_TRIGRAM_TAGS, "trigram tagger")
        if settings.miss_cost and not isinstance(self.tag_set, EntityTagSet):
            raise InputError(f"miss_cost is for entities, and {settings.target.upper()} holds plain tags: set it to 0")
        tag_count, learnt = score_count or len(self.tags), vocabulary.learnt
        templates = vocabulary.filter_templates(settings.templates())
        self.emissions = LabelScorer(templates, settings.hash_bits, tag_count) if templates else None
        self.lexicon = Lexicon(learnt["lexicon"], self.tags) if "lexicon" in learnt else None
        self.vectors = WordVectors(learnt["vectors"]) if "vectors" in learnt else None
        self.vector_weights = self.vectors and self.score_table(len(OFFSETS), self.vectors.size, tag_count)
        self.projection = None if self.encoder is None else torch.nn.Linear(self.encoder.output_size, tag_count)
        self.transitions = self.score_table(tag_count, tag_count) if settings.order >= 1 else None
        self.trigrams = self.score_table(tag_count, tag_count, tag_count) if settings.order == 2 else None
        self.set_miss_cost(settings.miss_cost, outside_tag=0)

    @classmethod
    def from_corpus(cls, settings: TaggerSettings, corpus: Corpus) -> Self:
        """Create the task. A CRF++ template file is converted here, because its macros name the corpus's columns."""
        if settings.crfpp_template:
            crfpp = read_crfpp_templates(Path(settings.crfpp_template), corpus.column_names, settings.target)
            converted = {"features": crfpp.templates, "order": settings.order * crfpp.has_transitions}
            settings = settings.model_validate(dict(settings) | converted)
        return super().from_corpus(settings, corpus)

    @classmethod
    def learn(cls, settings: TaggerSettings, corpus: Corpus) -> dict[str, Any]:
        learnt, corpus = super().learn(settings, corpus), normalize_corpus(corpus)
        if get_template_columns(*settings.templates()) & LEXICON_COLUMNS:
            tags = build_tag_set(settings.target, cls.find_labels(settings, corpus), learnt)
            learnt["lexicon"] = build_lexicon(corpus, tags.encode(corpus))
        if settings.vectors:
            learnt["vectors"] = read_vectors(Path(settings.vectors), settings.vector_words, corpus)
        return learnt

    def encode(self, corpus: Corpus) -> Inputs:
        return self._encode(corpus, gold_tags=None)

    def encode_for_training(self, corpus: Corpus) -> Inputs:
        return self._encode(corpus, gold_tags=self.tag_set.encode(corpus))

    def structure(self, emissions: Tensor, lengths: Tensor) -> Structure:
        """Return the distribution over tags given `emissions` `[B, N, L]`. Override it for another factorization."""
        if self.training and self.order == 0:  # words are independent in training; decoding adds the constraints
            return Chain(emissions, lengths=lengths, validate=False)
        transitions, trigrams = (None if table is None else table() for table in (self.transitions, self.trigrams))
        return self.build_chain(emissions, lengths, transitions, trigrams)

    def score_batch(self, inputs: Inputs, batch: Batch) -> Structure:
        return self.structure(self._score_emissions(inputs, batch), self.get_lengths(batch))

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        emissions, gold = self._score_emissions(inputs, batch), self.pad_words(targets["tags"], batch)
        return [(self.structure(self.add_miss_cost(emissions, gold), self.get_lengths(batch)), gold)]

    def supports_cuda_graphs(self) -> bool:
        return True

    @torch.no_grad()
    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        tables = {}
        if self.emissions is not None:
            parts, gold = list_word_parts(corpus, _ROLE), self.tag_set.encode(corpus)
            rows = find_top_features(self.emissions, inputs["emissions"], inputs["corpus"], parts, gold, self.tags)
            tables["features"] = [NamedWeight(*row) for row in rows]
        for heading, table in {"transitions": self.transitions, "trigrams": self.trigrams}.items():
            if table is not None:
                tables[heading] = self.find_top_transitions(table().numpy(force=True))
        return tables

    def get_emission_terms(
        self, corpus: Corpus, inputs: Inputs, batch: Batch, index: int
    ) -> list[tuple[str, np.ndarray]]:
        terms = []
        if self.emissions is not None:
            part = list_word_parts(corpus, _ROLE).select([batch.word_indices[index]])
            terms += get_part_features(self.emissions, inputs["emissions"], inputs["corpus"], part)
        dense = self._compute_dense_scores(inputs, batch)
        return terms + [(name, scores[0, index].numpy(force=True)) for name, scores in dense.items()]

    def _encode(self, corpus: Corpus, gold_tags: np.ndarray | None) -> Inputs:
        """Encode `corpus`. With `gold_tags`, the lexicon excludes the counts of each word's own fold."""
        corpus = self.normalize(corpus)
        if self.lexicon is not None:
            corpus = corpus.with_columns(self.lexicon.compute_columns(corpus, gold_tags))
        inputs = dict(super().encode(corpus))
        if self.vectors is not None:
            inputs["vectors"] = self.vectors.encode(corpus)
        return inputs

    def _score_emissions(self, inputs: Inputs, batch: Batch) -> Tensor:
        scores = list(self._compute_dense_scores(inputs, batch).values())
        if self.emissions is not None:
            scores.append(self.emissions.score_words(inputs["emissions"], batch, _ROLE))
        return reduce(torch.add, scores)

    def _compute_dense_scores(self, inputs: Inputs, batch: Batch) -> dict[str, Tensor]:
        """Return the emission scores `[B, N, L]` of the word vectors and the encoder, by source."""
        scores = {}
        if self.vectors is not None and self.vector_weights is not None:
            vectors = self.vectors(self.pad_words(inputs["vectors"], batch, fill=0))
            scores["word vectors"] = torch.tensordot(vectors, self.vector_weights())
        if self.encoder is not None and self.projection is not None:
            scores["encoder"] = self.projection(self.encoder(inputs["encoder"], batch))
        return scores
