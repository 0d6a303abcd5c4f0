"""Sentences as dicts of lists: the input and output of `Model.predict`, and the records of a JSON file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treeler_torch.data.corpus import EMPTY, ENTITY, Column, Corpus, Prediction, Record, Sentences
from treeler_torch.data.entities import find_spans
from treeler_torch.data.files import Source, iter_batches
from treeler_torch.data.formats.annotations import iter_usable_records, label_studio, parse_annotated_text
from treeler_torch.data.formats.column_names import WORD_NAMES, get_label_names
from treeler_torch.data.formats.json_file import JsonFile, JsonRecord
from treeler_torch.data.formats.raw_text import tokenize_sentences
from treeler_torch.data.tokenization import Tokenizer
from treeler_torch.errors import InputError

_RECORDS_PER_CHUNK = 2**12
_FALLBACK_PREFIX = "predicted_"  # of an output key, where the record has other data under the usual one
_EXPECTED_SHAPE = "a sentence is a list of words, or a dict with a list of them under 'form', or with a 'text'"


class Records(Sentences):
    """Sentences from Python or JSON. Keys that are not columns, such as an ID, are copied to the output.

    Args:
        sentences: each a string, a list of words, or a dict with a list of words or a `text`.
        target: the name under which the labels are read, from any of their usual keys.
        is_labelled: if false, a list under such a key is ignored unless it has one item for each word.
    """

    def __init__(
        self,
        sentences: Iterable[Any],
        target: str | None,
        tokenizer: Tokenizer | None = None,
        locations: Sequence[str] = (),
        is_labelled: bool = False,
    ) -> None:
        self._locations, self._target = locations, target
        self._records = list(map(_to_record, sentences))
        self._tokenize_texts(tokenizer)
        super().__init__([self._extract_columns(record, is_labelled) for record in self._records], locations)

    def to_records(self, prediction: Prediction) -> list[Record]:
        rows = zip(self._records, self._get_predicted_records(prediction), self.lengths.tolist(), strict=True)
        return [_merge_prediction(record, predicted, length) for record, predicted, length in rows]

    def _tokenize_texts(self, tokenizer: Tokenizer | None) -> None:
        """Add `form`, `start` and `end` to the records that have a text but no words."""
        untokenized, texts = [], []
        for index, record in enumerate(self._records):
            if find_word_key(record) is None:
                text = record.get("text", label_studio.get_text(record))
                if "form" in record or not isinstance(text, str):
                    raise InputError(f"{self.format_sentence_location(index)}: {_EXPECTED_SHAPE}")
                untokenized.append(record)
                texts.append(text)
        for record, words in zip(untokenized, tokenize_sentences(texts, tokenizer) if texts else (), strict=True):
            prefix = _FALLBACK_PREFIX if "start" in record or "end" in record else ""
            record |= {"form": words["form"], f"{prefix}start": words["start"], f"{prefix}end": words["end"]}

    def _extract_columns(self, record: Record, is_labelled: bool) -> dict[str, list[Any]]:
        columns = {key: values for key, values in record.items() if isinstance(values, list)}
        columns["form"] = columns.pop(find_word_key(record) or "form")
        if self._target and (label_key := _find_label_key(record, self._target)):
            labels = columns.pop(label_key)
            if labels and isinstance(labels[0], int):  # as data sets number their classes
                labels = list(map(str, labels))
            if is_labelled or (len(labels) == len(columns["form"]) and all(isinstance(label, str) for label in labels)):
                columns[self._target] = labels
        for name in [name for name in columns if "head" in str(name)]:  # with another system's, such as `pred_head`
            columns[name] = [EMPTY if head is None else str(head) for head in columns[name]]
        return columns

    def _get_input_key(self, sentence: int, name: str) -> str:
        record = self._records[sentence]
        key = (
            find_word_key(record) if name == "form" else _find_label_key(record, name) if name == self._target else None
        )
        return key or name


class JsonSentences(Records):
    """Consecutive records of a JSON file, to predict on."""

    def __init__(
        self, file: JsonFile, records: Sequence[JsonRecord], target: str | None, tokenizer: Tokenizer | None
    ) -> None:
        locations = [file.format_location(record.number) for record in records]
        super().__init__([record.value for record in records], target, tokenizer, locations)
        self._file, self._json_records, self.is_lossless = file, records, file.is_lossless

    def serialize_prediction(self, prediction: Prediction) -> bytes:
        return self._file.serialize(self._json_records, build_records(self, prediction))


def read_json_sentences(source: Source, target: str | None) -> Records:
    """Read a whole labelled file. A text whose entities are character offsets is split into tagged sentences."""
    file, sentences, locations = JsonFile(source, "sentence"), list[Any](), list[str]()
    for number, value, _ in iter_usable_records(file):
        location = file.format_location(number)
        is_text = target == ENTITY and isinstance(value, dict) and find_word_key(value) is None
        document = parse_annotated_text(value, location) if is_text else None
        sentences += document.to_sentences() if document else [value]
        locations += [location] * (len(sentences) - len(locations))
    return Records(sentences, target, locations=locations, is_labelled=True)


def stream_json_sentences(source: Source, target: str | None, tokenizer: Tokenizer | None) -> Iterator[JsonSentences]:
    file = JsonFile(source, "sentence")
    batches = iter_batches(file.iter_records(), _RECORDS_PER_CHUNK, lambda record: len(record.raw))
    return (JsonSentences(file, records, target, tokenizer) for records in batches)


def find_word_key(record: Mapping[str, Any]) -> str | None:
    """Return the key of the record's list of words, if it has one. Prodigy's token objects are not words."""
    lists = ((key, record[key]) for key in WORD_NAMES if isinstance(record.get(key), list))
    return next((key for key, words in lists if not (words and isinstance(words[0], dict))), None)


def build_records(corpus: Corpus, prediction: Prediction) -> list[Record]:
    """Return `corpus.to_records(prediction)`, with a list of `entities` in each if the prediction has entity tags."""
    if ENTITY not in prediction.columns:
        return corpus.to_records(prediction)
    spans, forms = find_spans(corpus, prediction.columns[ENTITY]), corpus["form"].tolist()
    entities: list[list[Record]] = [[] for _ in range(len(corpus))]
    bounds = np.transpose([corpus.get_sentence_indices(spans.starts), spans.starts, spans.ends]).tolist()
    for entity_type, (sentence, start, end) in zip(spans.types.tolist(), bounds, strict=True):
        offset = int(corpus.offsets[sentence])
        entities[sentence].append(
            {"type": entity_type, "words": [start - offset, end - offset], "form": forms[start:end]}
        )
    columns = {**prediction.columns, "entities": Column(np.arange(len(corpus)), entities)}
    records = corpus.to_records(prediction._replace(columns=columns))
    for record, sentence_entities, length in zip(records, entities, corpus.lengths.tolist(), strict=True):
        starts, ends = (record.get(_FALLBACK_PREFIX + key, record.get(key)) for key in ("start", "end"))
        if isinstance(starts, list) and isinstance(ends, list) and len(starts) == len(ends) == length:
            for entity in sentence_entities:
                entity |= {"start": starts[entity["words"][0]], "end": ends[entity["words"][1] - 1]}
    return records


def _to_record(sentence: Any) -> Record:
    """Return a new dict for a sentence, in which every iterable other than a string or a mapping is a list."""
    if not isinstance(sentence, Mapping):
        sentence = {"text" if isinstance(sentence, str) else "form": sentence}
    return {
        key: list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else value
        for key, value in sentence.items()
    }


def _find_label_key(record: Record, target: str) -> str | None:
    return next((key for key in get_label_names(target) if isinstance(record.get(key), list)), None)


def _merge_prediction(record: Record, predicted: Record, word_count: int) -> Record:
    """Return `record` with the `predicted` fields, without details of an earlier prediction of those columns."""
    output = dict(record)
    if (key := _find_output_key(record, "k_best", word_count)) and any(
        predicted.keys() & ranked for ranked in record.get(key) or ()
    ):
        del output[key]
    if key := _find_output_key(record, "probabilities", word_count):
        kept = {name: values for name, values in (output.pop(key, None) or {}).items() if name not in predicted}
        if probabilities := kept | predicted.get("probabilities", {}):
            predicted = predicted | {"probabilities": probabilities}
    for name, value in predicted.items():
        if not (key := _find_output_key(record, name, word_count)):
            raise InputError(
                f"a sentence has other data under both {name!r} and {_FALLBACK_PREFIX + name!r}; rename one"
            )
        output[key] = value
    return output


def _find_output_key(record: Record, name: str, word_count: int) -> str | None:
    """Return `name` or its fallback, whichever holds no data of the user's; None if both do."""
    keys = (name, _FALLBACK_PREFIX + name)
    return next((key for key in keys if _is_output_value(record, name, record.get(key), word_count)), None)


def _is_output_value(record: Record, name: str, value: Any, word_count: int) -> bool:
    """Return whether a value in `record` is None, or has the form that this format defines for the field `name`."""
    match name, value:
        case _, None:
            return True
        case "probabilities", dict():
            return all(column in record or _FALLBACK_PREFIX + column in record for column in value)
        case "k_best", list():
            return all(isinstance(item, dict) and "probability" in item for item in value)
        case "entities", []:  # the user's own, unless it accompanies predicted tags
            fallback = record.get(_FALLBACK_PREFIX + name)
            return value is fallback or (fallback is None and ENTITY in record)
        case "entities", list():
            return all(isinstance(item, dict) and "words" in item for item in value)
        case "tree", str():
            return value.startswith("(") or not value
        case _, list():
            return name not in ("probabilities", "tree") and len(value) == word_count
    return False
