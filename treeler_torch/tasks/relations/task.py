"""Classifies the relation, if any, between each pair of entities from their words and dependency paths."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.formats.detection import ReadAs, open_source
from treeler_torch.data.formats.fire import Entries, parse_entry
from treeler_torch.data.formats.relations import read_relations, stream_relations, stream_text_entries
from treeler_torch.data.metrics import Counts, compute_micro_scores
from treeler_torch.data.metrics.relations import compute_macro_scores, count_by_type
from treeler_torch.data.relations import RELATIONS, Relation, RelationCorpus, check_type_spelling, make_sentence_column
from treeler_torch.data.segmenting import RuleTokenizer
from treeler_torch.devices import upload_constant
from treeler_torch.errors import InputError, InputWarning
from treeler_torch.features.pairs.encoding import build_entity_encoder, build_pair_encoder
from treeler_torch.features.pairs.hashing import expand_ranges
from treeler_torch.features.pairs.paths import WeightedTrees, find_paths
from treeler_torch.features.pairs.roles import Pairs, compute_entity_columns, list_nearby_pairs
from treeler_torch.features.pairs.syntax import build_path_roles
from treeler_torch.features.word_lists import compute_word_list_columns
from treeler_torch.linear.matrix_scorer import MatrixScorer
from treeler_torch.structures import Multiclass, Structure
from treeler_torch.tasks.parser.task import Parser
from treeler_torch.tasks.relations.calibration import (
    IDENTITY,
    calibrate_probabilities,
    compute_calibration_error,
    fit_calibration,
)
from treeler_torch.tasks.relations.pair_network import PairNetwork
from treeler_torch.tasks.relations.settings import RelationSettings
from treeler_torch.tasks.relations.stages import sample_parse_trees, tag_entities
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs, Targets, Task

# Relation r has the labels 2r + 1, whose head is the pair's first entity, and 2r + 2.
UNRELATED = 0

_ENCODER_WORDS_PER_BATCH = 4_096


class Links(NamedTuple):
    """The R related pairs of a corpus."""

    pairs: np.ndarray  # [R] indices of `inputs["pairs"]`
    heads: np.ndarray  # [R] indices of entities
    tails: np.ndarray  # [R]
    types: np.ndarray  # [R] names
    probabilities: np.ndarray  # [R] between predicted entities, that the entities are correct too


class RelationClassifier(Task[RelationSettings]):
    """Its corpora are `RelationCorpus`es. Its stages, each optional, are `parser`, `entities` and `filter`."""

    name = "relations"
    settings_type = RelationSettings
    max_words = Parser.max_words
    per_sentence = True

    def __init__(self, settings: RelationSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.relations, self.entity_types = vocabulary.labels["relations"], vocabulary.labels["entities"]
        label_count, type_count = (
            1 + 2 * len(self.relations),
            len(self.entity_types) + 1,
        )  # the last type is for unseen ones
        self.scorer = MatrixScorer(2**settings.hash_bits, label_count, settings.hash_bits)
        self.network = self.encoder and PairNetwork(self.encoder.output_size, type_count, label_count)
        self.reversed_labels = np.array(
            [UNRELATED, *(label + (1 if label % 2 else -1) for label in range(1, label_count))]
        )
        # A relation may join only the types that it joined in training.
        self._penalties = np.full((type_count, type_count, label_count), -np.inf, np.float32)
        self._penalties[..., UNRELATED] = 0
        for relation, head, tail in vocabulary.learnt["signatures"]:
            label, (head_type, tail_type) = (
                2 * self.relations.index(relation) + 1,
                map(self.entity_types.index, (head, tail)),
            )
            self._penalties[head_type, tail_type, label] = self._penalties[tail_type, head_type, label + 1] = 0

    @classmethod
    def read(cls, settings: RelationSettings, path: Path) -> Corpus:
        return read_relations(open_source(path))

    def stream(self, path: Path, read_as: ReadAs | None = None) -> Iterator[Corpus]:
        if read_as not in (None, "text"):
            raise InputError("a relations model reads JSON sentences, SemEval's records or raw text")
        stream = stream_text_entries if read_as else stream_relations
        return map(self._add_predicted_entities, stream(open_source(path), self.get_tokenizer()))

    @cached_property
    def _rule_tokenizer(self) -> RuleTokenizer:
        """The plain rules, which the parser's treebank is closer to than the tokens of a file of relations are."""
        return RuleTokenizer()

    @classmethod
    def find_labels(cls, settings: RelationSettings, corpus: Corpus) -> dict[str, list[str]]:
        relations = sorted(
            {relation.type for sentence_relations in _get_gold_relations(corpus) for relation in sentence_relations}
        )
        if not relations:
            raise InputError(
                f"{corpus.format_location(0)}: neither this sentence nor any other has a relation to learn from"
            )
        return {"relations": relations, "entities": sorted(_require_relation_corpus(corpus).entities.types.values)}

    @classmethod
    def learn(cls, settings: RelationSettings, corpus: Corpus) -> dict[str, Any]:
        _warn_about_unlearnable_relations(_require_relation_corpus(corpus))
        signatures = {
            (type_name, head.type, tail.type)
            for sentence_relations in _get_gold_relations(corpus)
            for type_name, head, tail in sentence_relations
        }
        return {"signatures": [*map(list, sorted(signatures))]}

    # The stages

    def fill_tags(self, corpus: Corpus) -> Corpus:
        """Return `corpus` with the parser's tags and the word lists' columns, which the entity tagger reads too."""
        if "parser" in self.stages:
            corpus = cast(Parser, self.stages["parser"]).fill_tags(corpus)
        word_lists = {
            name: entries for name, entries in self.vocabulary.word_lists.items() if name not in corpus.column_names
        }
        return (
            corpus.with_columns(compute_word_list_columns(word_lists, self.normalize(corpus))) if word_lists else corpus
        )

    def require_entity_tagger(self) -> Task:
        if "entities" not in self.stages:
            raise InputError("this model cannot find entities: it learnt from untyped ones, or with no entity_config")
        return self.stages["entities"]

    def find_entities(self, corpus: Corpus) -> RelationCorpus:
        """Return `corpus` with the entity tagger's predictions and their probabilities."""
        return tag_entities(self.require_entity_tagger(), self.fill_tags(corpus))

    def parse(self, corpus: Corpus, sentences: np.ndarray) -> WeightedTrees:
        samples = self.settings.samples if self.settings.syntax == "weighted" else 0
        return sample_parse_trees(cast(Parser, self.stages["parser"]), corpus, sentences, samples)

    # Learning

    def merge_vocabulary(self, other: Vocabulary) -> Vocabulary:
        signatures = self.vocabulary.learnt["signatures"]
        signatures = signatures + [signature for signature in other.learnt["signatures"] if signature not in signatures]
        learnt = self.vocabulary.learnt | {"signatures": signatures}
        return super().merge_vocabulary(other).model_copy(update={"learnt": learnt})

    def check_columns(self, corpus: Corpus) -> None:
        check_type_spelling(corpus, _require_relation_corpus(corpus).mentions, self.entity_types)
        entity_types = _require_relation_corpus(corpus).entities.types.values
        if entity_types and set(entity_types).isdisjoint(self.entity_types):
            known = ", ".join(self.entity_types) or "SemEval's untyped nominals"
            raise InputError(f"{corpus.format_location(0)}: no entity is of a type that the model knows: {known}")

    def encode(self, corpus: Corpus, parse_samples: WeightedTrees | None = None) -> Inputs:
        """Encode the candidate pairs. Without `parse_samples`, the sentences that have pairs are parsed."""
        self.check_lengths(corpus)
        settings, related = self.settings, _require_relation_corpus(self.normalize(self.fill_tags(corpus)))
        related = related.with_columns(compute_entity_columns(related))
        pairs, entity_types = self._find_candidate_pairs(related)
        sentences, paths, syntax = related.entity_sentences[pairs.firsts], None, {}
        if settings.syntax != "none":
            parse_samples = parse_samples or self.parse(related, np.unique(sentences))
            paths = find_paths(related, pairs, parse_samples, settings.paths)
            syntax = build_path_roles(related, pairs, parse_samples, paths)
        pair_encoder, entity_encoder = build_pair_encoder(related, pairs, syntax), build_entity_encoder(related)
        return {
            "corpus": related,
            "pairs": pairs,
            "offsets": np.searchsorted(sentences, np.arange(len(corpus) + 1)),
            "entity_types": entity_types,
            "entity_probabilities": _require_relation_corpus(corpus).entity_probabilities,
            "forest": parse_samples,
            "paths": paths,
            "pair_encoder": pair_encoder,
            "entity_encoder": entity_encoder,
            "pair_rows": pair_encoder.encode(
                settings.filter_templates(settings.get_pair_templates()), settings.hash_bits
            ),
            "entity_rows": entity_encoder.encode(
                settings.filter_templates(settings.entity_features), settings.hash_bits
            ),
            "encoder": self.encoder and self.encoder.encode(related),
        }

    def targets(self, corpus: Corpus) -> Targets:
        """Return a label for each candidate pair. If a pair has several relations, the last is used."""
        related = _require_relation_corpus(corpus)
        pairs, _ = self._find_candidate_pairs(related)
        labels, indices = {}, {name: 2 * index + 1 for index, name in enumerate(self.relations)}
        for first, mentions, sentence_relations in zip(
            related.entity_offsets, related.mentions, _get_gold_relations(corpus), strict=False
        ):
            entities = {mention: index for index, mention in enumerate(mentions, first)}
            for type_name, head, tail in sentence_relations:
                head_index, tail_index = entities[head], entities[tail]
                labels[min(head_index, tail_index), max(head_index, tail_index)] = (
                    indices[type_name] + (head_index > tail_index) if type_name in indices else -1
                )
        gold = np.array([labels.get(pair, UNRELATED) for pair in zip(*map(np.ndarray.tolist, pairs), strict=True)], int)
        return {"labels": gold}

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        pair_indices = _list_pair_indices(inputs, batch)
        scores = Multiclass(self._score_pairs(inputs, pair_indices, batch), validate=False)
        return [(scores, self.tensor(targets["labels"][pair_indices]))]

    def calibrate_end_to_end(self, dev: Corpus | None) -> None:
        """Fit the probabilities of relations between predicted entities to `dev`, or else keep the current fit."""
        parameters = list(self.vocabulary.learnt.get("calibration", IDENTITY))
        if dev is not None:
            tagged = self.find_entities(dev)
            links = self._find_best_links(self.encode(tagged))
            parameters = fit_calibration(links.probabilities, _find_correct_links(tagged, links, dev))
        learnt = self.vocabulary.learnt | {"calibration": parameters}
        self.vocabulary = self.vocabulary.model_copy(update={"learnt": learnt})

    def _find_candidate_pairs(self, corpus: RelationCorpus) -> tuple[Pairs, np.ndarray]:
        """Return the pairs whose types some relation may join, and each entity's type index `[E]`."""
        entity_types = corpus.entities.types.find_indices(self.entity_types)
        firsts, seconds = list_nearby_pairs(corpus)
        possible = (self._penalties[..., 1:] == 0).any(2)[entity_types[firsts], entity_types[seconds]]
        return Pairs(firsts[possible], seconds[possible]), entity_types

    def _score_pairs(self, inputs: Inputs, pair_indices: np.ndarray, batch: Batch | None = None) -> Tensor:
        """Return label scores `[P, L]`. With an encoder, `pair_indices` must be the pairs of `batch`.

        An entity's own features score it as head or tail on either side.
        """
        firsts, seconds = (side[pair_indices] for side in inputs["pairs"])
        first, second = self.scorer(inputs["entity_rows"], np.append(firsts, seconds)).tensor_split(2)
        penalties = self.tensor(self._penalties[inputs["entity_types"][firsts], inputs["entity_types"][seconds]])
        scores = (
            self.scorer(inputs["pair_rows"], pair_indices)
            + first
            + second.index_select(1, upload_constant(self.reversed_labels, self.device))
            + penalties
        )
        if self.encoder is None or self.network is None or batch is None:
            return scores
        states = self.encoder(inputs["encoder"], batch)
        return scores + self.network(states, batch, inputs["corpus"], Pairs(firsts, seconds), inputs["entity_types"])

    # Prediction

    @torch.no_grad()
    def score_all_pairs(self, inputs: Inputs) -> Tensor:
        """Return the label scores `[P, L]` of every candidate pair, in evaluation mode."""
        pair_count = len(inputs["pairs"].firsts)
        if self.encoder is None:
            return self._score_pairs(inputs, np.arange(pair_count))
        scores = torch.empty(pair_count, len(self.reversed_labels), device=self.device)
        for batch in self.eval().iter_prediction_batches(inputs["corpus"], _ENCODER_WORDS_PER_BATCH, power=1):
            pair_indices = _list_pair_indices(inputs, batch)
            scores[self.tensor(pair_indices)] = self._score_pairs(inputs, pair_indices, batch)
        return scores

    def predict_links(self, inputs: Inputs, min_probability: float | None = None) -> Links:
        """Return the relations. Those between predicted entities are calibrated, and need `min_probability`.

        `min_probability` defaults to the setting of that name.
        """
        links = self._find_best_links(inputs)
        if inputs["entity_probabilities"] is None:
            return links
        is_given = np.isnan(inputs["entity_probabilities"][links.heads])
        calibrated = calibrate_probabilities(links.probabilities, self.vocabulary.learnt.get("calibration", IDENTITY))
        links = links._replace(probabilities=np.where(is_given, links.probabilities, calibrated))
        is_kept = is_given | (
            calibrated >= (self.settings.min_probability if min_probability is None else min_probability)
        )
        return Links(*(field[is_kept] for field in links))

    def _find_best_links(self, inputs: Inputs) -> Links:
        """Return the pairs whose best label is a relation. Its probability is multiplied by those of its entities."""
        firsts, seconds = inputs["pairs"]
        distribution = self.apply_temperature(Multiclass(self.score_all_pairs(inputs), validate=False))
        marginals = distribution.marginals().numpy(force=True)
        related = np.flatnonzero(marginals.argmax(1) != UNRELATED)
        types, is_reversed = np.divmod(marginals[related].argmax(1) - 1, 2)
        heads, tails = np.where(is_reversed, (seconds[related], firsts[related]), (firsts[related], seconds[related]))
        probabilities = marginals[related].max(1)
        if inputs["entity_probabilities"] is not None:
            probabilities = probabilities * np.nanprod(inputs["entity_probabilities"][[heads, tails]], axis=0)
        return Links(related, heads, tails, np.array(self.relations, object)[types], probabilities)

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        return _build_relation_column(_require_relation_corpus(corpus), self.predict_links(inputs))

    def probabilities(
        self, corpus: Corpus, inputs: Inputs, predicted: Mapping[str, Column]
    ) -> Mapping[str, np.ndarray]:
        """Return the probability of each predicted relation, in order."""
        return {RELATIONS: self.predict_links(inputs).probabilities}

    def predict_values(
        self, sentences: str | Iterable[Any], probabilities: bool = False, k_best: int = 0
    ) -> list[dict[str, Any]]:
        """Return the JSON objects that `treeler predict` would write for a text or a list of sentences."""
        if isinstance(sentences, str):
            chunks: Iterable[Entries] = stream_text_entries(sentences)
        elif isinstance(sentences, Mapping | bytes) or not isinstance(sentences, Iterable):
            raise InputError(f"predict takes a string or a list of sentences, not {type(sentences).__name__}")
        else:
            entries = [parse_entry(sentence, f"sentence {index}") for index, sentence in enumerate(sentences, start=1)]
            chunks = [Entries(entries)] if entries else []
        complete = (cast(Entries, self._add_predicted_entities(chunk)) for chunk in chunks)
        return [entry for chunk in complete for entry in chunk.to_records(self.annotate(chunk, probabilities, k_best))]

    def _add_predicted_entities(self, chunk: RelationCorpus) -> RelationCorpus:
        """Return `chunk` with predicted entities for each entry that has no entity list."""
        if not isinstance(chunk, Entries) or all(entry.mentions is not None for entry in chunk.entries):
            return chunk
        tagged = self.find_entities(chunk)
        pairs = zip(chunk.entries, tagged.mentions, strict=True)
        result = chunk.with_entries(
            [entry.with_mentions(predicted) if entry.mentions is None else entry for entry, predicted in pairs]
        )
        if "calibration" in self.vocabulary.learnt:  # a model without it gives probabilities given the entities
            is_predicted = np.array([entry.mentions is None for entry in chunk.entries])
            result.entity_probabilities = np.full(len(result.entity_sentences), np.nan)
            probabilities = cast(np.ndarray, tagged.entity_probabilities)[is_predicted[tagged.entity_sentences]]
            result.entity_probabilities[is_predicted[result.entity_sentences]] = probabilities
        return result

    # Evaluation

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        relations = _get_gold_relations(corpus)
        check_type_spelling(corpus, relations, self.relations)
        return {RELATIONS: make_sentence_column(relations)}

    def counts(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, Counts]:
        return count_by_type(gold[RELATIONS].values, predicted[RELATIONS].values)

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        """Return the relation scores. With an entity tagger, those of the whole pipeline come first."""
        counts, related = self.counts(corpus, gold, predicted), _require_relation_corpus(corpus)
        if not related.is_typed:
            return compute_macro_scores(counts)
        if "entities" not in self.stages:
            return compute_micro_scores(counts)
        tagged = self.find_entities(corpus)
        links = self.predict_links(self.encode(tagged))
        return {
            "entity F1": compute_micro_scores(count_by_type(related.mentions, tagged.mentions))["F1"],
            "end-to-end F1": compute_micro_scores(self.counts(corpus, gold, _build_relation_column(tagged, links)))[
                "F1"
            ],
            "calibration error": compute_calibration_error(
                links.probabilities, _find_correct_links(tagged, links, corpus)
            ),
            **compute_micro_scores(counts),
        }


def _list_pair_indices(inputs: Inputs, batch: Batch) -> np.ndarray:
    """Return the indices of the candidate pairs in the sentences of `batch`."""
    return expand_ranges(inputs["offsets"][batch.sentences], inputs["offsets"][batch.sentences + 1])[1]


def _iter_relations(corpus: RelationCorpus, links: Links) -> Iterator[tuple[int, Relation]]:
    """Yield the sentence index and the relation of each link."""
    mentions = list(itertools.chain.from_iterable(corpus.mentions))
    for type_name, head, tail in zip(links.types, links.heads.tolist(), links.tails.tolist(), strict=True):
        yield corpus.entity_sentences[head], Relation(type_name, mentions[head], mentions[tail])


def _build_relation_column(corpus: RelationCorpus, links: Links) -> dict[str, Column]:
    predicted: list[list[Relation]] = [[] for _ in range(len(corpus))]
    for sentence, relation in _iter_relations(corpus, links):
        predicted[sentence].append(relation)
    return {RELATIONS: make_sentence_column(predicted)}


def _find_correct_links(corpus: RelationCorpus, links: Links, gold_corpus: Corpus) -> np.ndarray:
    """Return the mask `[R]` of the `links` of `corpus` that `gold_corpus` has, with the same entities."""
    gold = _get_gold_relations(gold_corpus)
    return np.array([relation in gold[sentence] for sentence, relation in _iter_relations(corpus, links)], bool)


def _warn_about_unlearnable_relations(corpus: RelationCorpus) -> None:
    """Warn if a pair of entities has several relations, since the model learns one label for each pair."""
    extra_counts = [
        len(set(relations)) - len({frozenset(relation[1:]) for relation in relations})
        for relations in _get_gold_relations(corpus)
    ]
    if any(extra_counts):
        location = corpus.format_sentence_location(int(np.flatnonzero(extra_counts)[0]))
        warnings.warn(
            f"{location}: a pair of entities has several relations, and the model learns only the last; "
            f"{sum(extra_counts):,} relations are dropped in all. Give each combination a type of its own to keep them",
            InputWarning,
            stacklevel=1,
        )


def _require_relation_corpus(corpus: Corpus) -> RelationCorpus:
    if not isinstance(corpus, RelationCorpus):
        raise InputError("a relations model needs sentences with entities")
    return corpus


def _get_gold_relations(corpus: Corpus) -> list[list[Relation]]:
    relations = _require_relation_corpus(corpus).relations
    if relations is None:
        raise InputError("the sentences have no relations, but training and evaluation need them")
    return [list(sentence_relations) for sentence_relations in relations]
