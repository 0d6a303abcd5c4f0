"""The extraction pipeline: filter the sentences, tag the entities, parse, and classify the pairs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.files import Source
from treeler_torch.data.formats.raw_text import Text, stream_text
from treeler_torch.data.normalization import normalize_text
from treeler_torch.data.relations import RelationCorpus
from treeler_torch.errors import InputError
from treeler_torch.features.pairs.hashing import expand_ranges, rank_within_groups
from treeler_torch.features.pairs.paths import ROOT, Paths, WeightedTrees
from treeler_torch.tasks import Task
from treeler_torch.tasks.classifier import Classifier
from treeler_torch.tasks.relations.filter import compute_relevance
from treeler_torch.tasks.relations.modality import NEGATED, ParsedSentence
from treeler_torch.tasks.relations.task import Links, RelationClassifier

Json = dict[str, Any]

_WORDS_PER_BATCH = 8_000  # a word may start 20 pairs, each with hundreds of features
_MIN_ARC_PROBABILITY = 0.05


@dataclass(frozen=True)
class Selection:
    """The sentences and relations that the output keeps."""

    filtered: bool = True  # whether the relevance filter drops sentences
    min_probability: float | None = None  # None selects the model's setting
    include_negated: bool = False

    def __post_init__(self) -> None:
        if self.min_probability is not None and not 0 <= self.min_probability <= 1:
            raise InputError(f"min_probability must be between 0 and 1, not {self.min_probability}")


class Extractor:
    """Runs the pipeline on texts, and counts the sentences read and kept. `with_arcs` adds what a page draws."""

    def __init__(self, task: Task, selection: Selection, with_arcs: bool = False) -> None:
        if not isinstance(task, RelationClassifier):
            raise InputError(
                f"extract needs a model trained with the config finance or relations, and this is a {task.name}"
            )
        task.require_entity_tagger()
        self._task, self._selection, self._with_arcs = task, selection, with_arcs
        self.read_count = self.kept_count = 0

    def __call__(self, text: str | Source) -> Iterator[Json]:
        """Yield a record for each sentence that the filter keeps, as docs/extraction.md defines it."""
        for chunk in stream_text(text, self._task.get_tokenizer()):
            relevances, kept = self._filter_sentences(chunk)
            batch_indices = np.cumsum(chunk.lengths[kept]) // _WORDS_PER_BATCH
            for batch_index in np.unique(batch_indices):
                sentences = kept[batch_indices == batch_index]
                for index, record in zip(sentences.tolist(), self._analyse_sentences(chunk, sentences), strict=True):
                    relevance_field = {} if relevances is None else {"relevance": _round_probability(relevances[index])}
                    yield {"sentence": self.read_count + index + 1, **relevance_field, **record}
            self.read_count, self.kept_count = self.read_count + len(chunk), self.kept_count + len(kept)

    def _filter_sentences(self, chunk: Corpus) -> tuple[np.ndarray | None, np.ndarray]:
        """Return each sentence's relevance, or None without a filter, and the indices of the sentences to keep."""
        if "filter" not in self._task.stages:
            return None, np.arange(len(chunk))
        relevances = compute_relevance(cast(Classifier, self._task.stages["filter"]), chunk)
        return relevances, np.flatnonzero(relevances >= self._task.settings.filter_threshold * self._selection.filtered)

    def _analyse_sentences(self, chunk: Text, sentences: np.ndarray) -> list[Json]:
        task, locator = self._task, _SpanLocator(chunk, sentences)
        corpus = task.find_entities(chunk.select(sentences))
        parse_samples = (
            task.parse(corpus, np.arange(len(corpus))) if self._with_arcs and task.settings.syntax != "none" else None
        )
        inputs = task.encode(corpus, parse_samples)

        bounds = list(itertools.pairwise(corpus.offsets.tolist()))
        records: list[Json] = [
            locator.get_span(start, end) | {"entities": [], "relations": []} for start, end in bounds
        ]
        for sentence, entity in _iter_entity_records(corpus, locator):
            records[sentence]["entities"].append(entity)
        links = task.predict_links(inputs, self._selection.min_probability)
        for sentence, relation in _iter_relation_records(corpus, links, inputs["forest"], inputs["paths"], locator):
            if self._selection.include_negated or relation["modality"] != NEGATED:
                records[sentence]["relations"].append(relation)
        if self._with_arcs:
            for record, (start, end) in zip(records, bounds, strict=True):
                record["words"] = [locator.get_span(word, word + 1) for word in range(start, end)]
                record["arcs"] = _list_arcs(parse_samples, start, end) if parse_samples else []
        return records


class _SpanLocator:
    """Maps word ranges of some sentences to character spans of the text."""

    def __init__(self, chunk: Text, sentences: np.ndarray) -> None:
        _, words = expand_ranges(chunk.offsets[sentences], chunk.offsets[sentences + 1])
        self._chunk, self._starts, self._ends = chunk, chunk.starts[words].tolist(), chunk.ends[words].tolist()

    def get_span(self, first_word: int, end_word: int) -> Json:
        start, end = self._starts[first_word], self._ends[end_word - 1]
        return {"text": self._chunk.get_text(start, end), "start": start, "end": end}


def _iter_entity_records(corpus: RelationCorpus, locator: _SpanLocator) -> Iterator[tuple[int, Json]]:
    (starts, ends, types), probabilities = corpus.entities, cast(np.ndarray, corpus.entity_probabilities)
    for entity, sentence in enumerate(corpus.entity_sentences.tolist()):
        span = locator.get_span(starts[entity], ends[entity])
        yield sentence, span | {"type": types[entity], "probability": _round_probability(probabilities[entity])}


def _iter_relation_records(
    corpus: RelationCorpus,
    links: Links,
    parse_samples: WeightedTrees | None,
    paths: Paths | None,
    locator: _SpanLocator,
) -> Iterator[tuple[int, Json]]:
    """Yield each relation's sentence index and record, with its pair's most probable path."""
    best_paths = np.flatnonzero(rank_within_groups(paths.pairs, -paths.probabilities) == 0).tolist() if paths else []
    parsed_sentences: dict[tuple[int, int], ParsedSentence] = {}
    for pair, head, tail, relation_type, probability in zip(*links, strict=True):
        sentence = corpus.entity_sentences[head]
        first = corpus.entity_offsets[sentence]
        relation: Json = {
            "type": relation_type,
            "head": int(head - first),
            "tail": int(tail - first),
            "probability": _round_probability(probability),
        }
        relation |= {"modality": None, "path": None}
        if parse_samples and paths:
            path = best_paths[pair]
            words, tree = paths.words[paths.offsets[path] : paths.offsets[path + 1]], paths.trees[path]
            if (sentence, tree) not in parsed_sentences:
                parsed_sentences[sentence, tree] = _build_parsed_sentence(corpus, sentence, parse_samples, tree)
            relation["modality"] = parsed_sentences[sentence, tree].find_modality(
                (words - corpus.offsets[sentence]).tolist()
            )
            ordered_words = words[:: -1 if head > tail else 1].tolist()
            relation["path"] = _build_path_record(
                locator, parse_samples, tree, ordered_words, paths.probabilities[path]
            )
        yield sentence, relation


def _build_parsed_sentence(
    corpus: RelationCorpus, sentence: int, parse_samples: WeightedTrees, tree: int
) -> ParsedSentence:
    start, end = corpus.offsets[sentence : sentence + 2].tolist()
    entity_types = [""] * (end - start)
    for mention in corpus.mentions[sentence]:
        entity_types[mention.start : mention.end] = [mention.type] * (mention.end - mention.start)
    return ParsedSentence(
        words=[normalize_text(corpus["form"][word]).lower() for word in range(start, end)],
        tags=[corpus["upos"][word] for word in range(start, end)],
        entity_types=entity_types,
        heads=[ROOT if head == ROOT else head - start for head in parse_samples.heads[tree, start:end].tolist()],
        labels=[parse_samples.names[label].partition(":")[0] for label in parse_samples.labels[tree, start:end]],
    )


def _build_path_record(
    locator: _SpanLocator, parse_samples: WeightedTrees, tree: int, words: Sequence[int], probability: float
) -> Json:
    """Describe a path from the relation's head to its tail. An arrow points from a word to its dependent."""
    spans = [locator.get_span(word, word + 1) for word in words]
    text = spans[0]["text"]
    for (word, next_word), span in zip(itertools.pairwise(words), spans[1:], strict=True):
        is_upward = parse_samples.heads[tree, word] == next_word
        label = parse_samples.names[parse_samples.labels[tree, word if is_upward else next_word]]
        text += f" <-{label}- {span['text']}" if is_upward else f" -{label}-> {span['text']}"
    return {"text": text, "probability": _round_probability(probability), "words": spans}


def _list_arcs(parse_samples: WeightedTrees, start: int, end: int) -> list[tuple[int, int, str, float]]:
    """Return the head, dependent, label and probability of each likely arc. The label is from its first tree."""
    heads, labels, marginals = (
        table[:, start:end] for table in (parse_samples.heads, parse_samples.labels, parse_samples.marginals)
    )
    trees, words = np.nonzero((heads != ROOT) & (marginals >= _MIN_ARC_PROBABILITY))
    _, distinct = np.unique(words * (end - start) + heads[trees, words], return_index=True)
    return [
        (int(heads[tree, word]) - start, word, parse_samples.names[labels[tree, word]], float(marginals[tree, word]))
        for tree, word in zip(trees[distinct].tolist(), words[distinct].tolist(), strict=True)
    ]


def _round_probability(probability: float) -> float:
    return round(float(probability), 4)
