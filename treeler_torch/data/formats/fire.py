"""FIRE's JSON (https://github.com/hmhamad/FIRE): sentences with `tokens`, `entities` and `relations`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, Self
from unicodedata import normalize

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, StringConstraints, ValidationError, model_validator

from treeler_torch.data.corpus import Prediction, Record
from treeler_torch.data.formats.json_file import JsonFile, JsonRecord, dump_json_lines
from treeler_torch.data.relations import RELATIONS, Mention, Relation, RelationCorpus, build_word_corpus
from treeler_torch.data.segmenting import find_word_spans
from treeler_torch.errors import InputError

TypeName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(partial(normalize, "NFC"))
]
Index = Annotated[int, Field(ge=0)]
Token = Annotated[str, StringConstraints(min_length=0)]  # with a constraint, pydantic rejects a lone surrogate


class _Entity(BaseModel):
    type: TypeName
    start: Index
    end: Index


class _Relation(BaseModel):
    type: TypeName
    head: Index
    tail: Index


class _Sentence(BaseModel):
    tokens: list[Token] = Field(min_length=1)
    entities: list[_Entity] | None = None
    relations: list[_Relation] | None = None

    @model_validator(mode="after")
    def _check_indices(self) -> Self:
        entities = self.entities or []
        for index, entity in enumerate(entities):
            if not entity.start < entity.end <= len(self.tokens):
                span = f"tokens {entity.start} up to {entity.end}"
                raise ValueError(f"entities[{index}] is {span} of {len(self.tokens)}; count from 0, end excluded")
        for index, relation in enumerate(self.relations or []):
            if (max_index := max(relation.head, relation.tail)) >= len(entities):
                raise ValueError(f"relations[{index}] names entity {max_index} of {len(entities)}; count from 0")
        return self


class Entry(NamedTuple):
    """One validated sentence. `mentions` and `relations` are None if the record lacks them."""

    location: str
    values: Mapping[str, Any]  # as in the file
    tokens: Sequence[str]
    mentions: Sequence[Mention] | None = None  # in the file's order
    relations: Sequence[Relation] | None = None

    def with_mentions(self, mentions: Sequence[Mention]) -> Self:
        """Return a copy that has these entities, in `values` too."""
        entities = [
            {"text": " ".join(self.tokens[start:end]), "type": entity_type, "start": start, "end": end}
            for start, end, entity_type in mentions
        ]
        return self._replace(values={**self.values, "entities": entities}, mentions=mentions)


class Entries(RelationCorpus):
    """Consecutive entries. `file` and `records` are what they were parsed from, if they are part of a JSON file."""

    def __init__(
        self, entries: Sequence[Entry], file: JsonFile | None = None, records: Sequence[JsonRecord] = ()
    ) -> None:
        words = build_word_corpus([entry.tokens for entry in entries], [entry.location for entry in entries])
        relations = [entry.relations for entry in entries if entry.relations is not None]
        is_labelled = len(relations) == len(entries)
        super().__init__(words, [entry.mentions or () for entry in entries], relations if is_labelled else None)
        self.entries, self._file, self._records = entries, file, records
        self.is_lossless = file is None or file.is_lossless

    def with_entries(self, entries: Sequence[Entry]) -> Self:
        """Return the same part of the file, with each entry replaced."""
        return type(self)(entries, self._file, self._records)

    def to_records(self, prediction: Prediction) -> list[Record]:
        """Return each entry's values, with the predicted relations in place of its own."""
        probabilities = iter(prediction.probabilities.get(RELATIONS, np.empty(0)).tolist())
        records = []
        for entry, relations in zip(self.entries, prediction.columns[RELATIONS].values, strict=True):
            index_by_mention = {mention: index for index, mention in reversed([*enumerate(entry.mentions or ())])}
            items = [
                {"head": index_by_mention[head], "tail": index_by_mention[tail], "type": relation_type}
                for relation_type, head, tail in relations
            ]
            for item, probability in zip(items, probabilities, strict=False):
                item["probability"] = round(probability, 4)
            records.append(self._build_record(entry, items))
        return records

    def serialize_prediction(self, prediction: Prediction) -> bytes:
        outputs = self.to_records(prediction)
        return self._file.serialize(self._records, outputs) if self._file else dump_json_lines(outputs)

    def _build_record(self, entry: Entry, relations: list[Record]) -> Record:
        return {**entry.values, "relations": relations}


def parse_entry(sentence: Any, location: str) -> Entry:
    """Validate a sentence given as a string, a list of words, or a dict."""
    if isinstance(sentence, str):
        sentence = _tokenize_sentence(sentence)
    return parse_record({"tokens": sentence} if isinstance(sentence, list | tuple) else sentence, location)


def parse_record(values: Any, location: str) -> Entry:
    """Validate a JSON record. One that has only a `text` is tokenized."""
    if not isinstance(values, Mapping):
        raise InputError(f"{location}: a sentence is an object with tokens, entities and relations")
    if isinstance(text := values.get("text"), str) and not values.keys() & {"tokens", "entities"}:
        values = {**values, "tokens": _tokenize_sentence(text)}
    sentence = validate_record(_Sentence, values, location)
    if sentence.entities is None:
        return Entry(location, values, sentence.tokens)
    mentions = [Mention(entity.start, entity.end, entity.type) for entity in sentence.entities]
    relations = [Relation(item.type, mentions[item.head], mentions[item.tail]) for item in sentence.relations or ()]
    return Entry(location, values, sentence.tokens, mentions, None if sentence.relations is None else relations)


def validate_record[Model: BaseModel](model: type[Model], values: Any, location: str) -> Model:
    """Return `model.model_validate(values)`, or raise `InputError` for its first fault."""
    try:
        return model.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
        cause = f"{key[1:]}: {error['msg']}" if key else error.get("ctx", {}).get("error", error["msg"])
        raise InputError(f"{location}: {cause}") from None


def _tokenize_sentence(sentence: str) -> list[str]:
    return [sentence[start:end] for start, end in find_word_spans(sentence)]
