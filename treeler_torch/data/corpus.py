"""The in-memory corpus: sentences as dictionary-encoded columns, independent of the file format."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import DTypeLike

from treeler_torch.errors import InputError

EMPTY = "_"
ENTITY = "entity"  # the name of a column of entity tags
SENTENCE_COLUMNS = frozenset(["tree", "entities"])  # columns with one value for each sentence

Record = dict[str, Any]  # one sentence, as in a line of JSON

InputColumn = Literal["form", "lemma", "upos", "xpos", "feats", "misc"]
INPUT_COLUMNS = frozenset(get_args(InputColumn))
PROBABILITY_DIGITS = 6  # in JSON and CSV output

_POSITIONAL_COLUMNS = frozenset(f"column{number}" for number in range(2, 21))
_TREE_COLUMNS = frozenset(["head", "deprel", "deps", "phead", "pdeprel"])


def get_readable_columns(configured: Sequence[str] | None) -> frozenset[str]:
    """Return the columns that a template may read, given the config's `columns`. The gold tree's are excluded."""
    if configured is None:
        return INPUT_COLUMNS | _POSITIONAL_COLUMNS
    return INPUT_COLUMNS | {name for name in configured if name.lower() not in _TREE_COLUMNS}


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column: word `i` has the value `values[codes[i]]`."""

    codes: np.ndarray  # [words]
    values: Sequence[Any]

    @classmethod
    def from_values(cls, values: Iterable[str]) -> Self:
        """Encode one value for each word. Codes are assigned in order of first occurrence."""
        index: dict[str, int] = {}
        codes = np.fromiter((index.setdefault(value, len(index)) for value in values), np.int32)
        return cls(codes, list(index))

    @classmethod
    def empty(cls, word_count: int) -> Self:
        """Return a column in which every word has the value `EMPTY`."""
        return cls(np.zeros(word_count, np.int32), [EMPTY])

    def map_values(self, function: Callable[[Any], str]) -> "Column":
        """Return the column of `function` of each word's value. Equal results share a code."""
        mapped = Column.from_values(map(function, self.values))
        return Column(mapped.codes[self.codes], mapped.values)

    def map_to_array(self, function: Callable[[Any], Any], dtype: DTypeLike) -> np.ndarray:
        """Return `function` of each word's value, `[words]`. It is called once for each distinct value."""
        return np.fromiter(map(function, self.values), dtype, len(self.values))[self.codes]

    def find_indices(self, labels: Sequence[Any], dtype: DTypeLike = np.int64, default: int = -1) -> np.ndarray:
        """Return the index in `labels` of each word's value, `[words]`; `default` for a value that is not there."""
        indices = {label: index for index, label in enumerate(labels)}
        return self.map_to_array(lambda value: indices.get(value, default), dtype)

    def tolist(self) -> list[Any]:
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def get_unique_values(self, mask: np.ndarray) -> list[Any]:
        """Return the sorted distinct values of the words where `mask` `[words]` is true."""
        return sorted(self.values[code] for code in np.unique(self.codes[mask]))

    def __getitem__(self, word: int) -> Any:
        return self.values[self.codes[word]]


class RankedPrediction(NamedTuple):
    """The structure at one rank of each sentence's k-best list."""

    columns: Mapping[str, Column]
    probabilities: np.ndarray  # [sentences]; NaN for a sentence that has fewer structures


class Prediction(NamedTuple):
    """A model's output for a corpus. A column has one value for each word, or for some tasks each sentence."""

    columns: Mapping[str, Column]
    probabilities: Mapping[str, np.ndarray] = {}  # of the predicted values, by column name
    k_best: Sequence[RankedPrediction] = ()


class MultiwordToken(NamedTuple):
    """A token, such as French `du`, that stands for the words from `start` up to `end`, exclusive."""

    start: int
    end: int
    form: str


class Corpus(ABC):
    """Sentences with lazily read columns. Sentence `s` is the words from `offsets[s]` up to `offsets[s + 1]`."""

    is_lossless = True  # whether `serialize_prediction` keeps the file's other content, so that it may replace the file

    def __init__(self, offsets: np.ndarray, column_names: Sequence[str] = ("form",)) -> None:
        self.offsets = offsets
        self.column_names = list(column_names)  # any other column reads as `EMPTY`
        self.lengths = np.diff(offsets)
        self.word_count = int(offsets[-1])
        self._columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._read_column(name)
        return self._columns[name]

    @abstractmethod
    def _read_column(self, name: str) -> Column: ...

    @abstractmethod
    def format_location(self, word: int) -> str:
        """Return the location of the word with index `word` for an error message, usually `file:line`."""

    def format_sentence_location(self, sentence: int) -> str:
        return self.format_location(self.offsets[sentence])

    def get_sentence_indices(self, words: Any) -> Any:
        """Return the index of the sentence that contains a word index, or each one of an array."""
        return np.searchsorted(self.offsets, words, side="right") - 1

    def get_multiword_tokens(self) -> list[MultiwordToken]:
        """Return the multiword tokens in order, with indices into the corpus's words."""
        return []

    def to_records(self, prediction: Prediction) -> list[Record]:
        """Return a new dict for each sentence, with its input columns and the prediction."""
        pairs = zip(self._get_input_records(), self._get_predicted_records(prediction), strict=True)
        return [record | predicted for record, predicted in pairs]

    def _get_input_records(self) -> list[Record]:
        names = [name for name in self.column_names if name not in {"id", EMPTY, *_TREE_COLUMNS}]
        return self._split_by_sentence({name: self[name].tolist() for name in names})

    def _get_predicted_records(self, prediction: Prediction) -> list[Record]:
        records = self._split_by_sentence({name: column.tolist() for name, column in prediction.columns.items()})
        if prediction.probabilities:
            rounded = {name: round_probabilities(values) for name, values in prediction.probabilities.items()}
            for record, probabilities in zip(records, self._split_by_sentence(rounded), strict=True):
                record["probabilities"] = probabilities
        for ranked in prediction.k_best:
            structures = self._split_by_sentence({name: column.tolist() for name, column in ranked.columns.items()})
            for record, structure, probability in zip(records, structures, ranked.probabilities.tolist(), strict=True):
                k_best = record.setdefault("k_best", [])
                if not math.isnan(probability):
                    k_best.append({"probability": float(f"{probability:.{PROBABILITY_DIGITS}g}"), **structure})
        return records

    def _split_by_sentence(self, columns: Mapping[str, list[Any]]) -> list[Record]:
        """Return each sentence's slice of `columns`, or its single value for a column in `SENTENCE_COLUMNS`."""
        return [
            {name: values[index if name in SENTENCE_COLUMNS else slice(*span)] for name, values in columns.items()}
            for index, span in enumerate(itertools.pairwise(self.offsets.tolist()))
        ]

    def serialize_prediction(self, prediction: Prediction) -> bytes | memoryview:
        """Return the chunk of the file that this corpus was read from, with the prediction filled in."""
        raise NotImplementedError(f"{type(self).__name__} is not part of a file")

    def serialize_for_spreadsheet(self, prediction: Prediction) -> bytes | memoryview:
        """Return `serialize_prediction`, with any label that a spreadsheet would evaluate as a formula escaped."""
        return self.serialize_prediction(prediction)

    def select(self, sentences: np.ndarray) -> "Corpus":
        """Return a view of the sentences with these indices."""
        return _Selection(self, sentences)

    def with_columns(self, columns: Mapping[str, Column]) -> "Corpus":
        """Return a view of the same words in which `columns` are added or replaced."""
        return _Overlay(self, columns)

    def raise_at_first_word(self, words: np.ndarray, describe: Callable[[int], str]) -> None:
        """If the index array `words` is not empty, raise `InputError` with `describe(words[0])` and its location."""
        if len(words):
            raise InputError(f"{self.format_location(words[0])}: {describe(words[0])}")

    def get_gold_column(self, name: str) -> Column:
        """Return a column to train or evaluate on. Raise `InputError` if a word has no value in it."""
        unlabelled = np.flatnonzero(self[name].map_to_array(EMPTY.__eq__, bool))
        if name == "feats" and len(unlabelled) < self.word_count:  # `_` is the label of a word without features
            return self[name]
        names = ", ".join(self.column_names)
        fault = "is empty" if name in self.column_names else f"is not among the columns ({names})"
        message = f"{name.upper()} {fault}, but training and evaluation need it on every word"
        self.raise_at_first_word(unlabelled, lambda _: message)
        return self[name]


def round_probabilities(probabilities: np.ndarray) -> list[float]:
    return probabilities.astype(np.float64).round(PROBABILITY_DIGITS).tolist()


class _Overlay(Corpus):
    def __init__(self, base: Corpus, columns: Mapping[str, Column]) -> None:
        super().__init__(base.offsets, list(dict.fromkeys([*base.column_names, *columns])))
        self._base, self._columns = base, dict(columns)

    def _read_column(self, name: str) -> Column:
        return self._base[name]

    def format_location(self, word: int) -> str:
        return self._base.format_location(word)

    def get_multiword_tokens(self) -> list[MultiwordToken]:
        return self._base.get_multiword_tokens()


class _Selection(Corpus):
    def __init__(self, base: Corpus, sentences: np.ndarray) -> None:
        super().__init__(np.cumulative_sum(base.lengths[sentences], include_initial=True), base.column_names)
        self._base = base
        shifts = base.offsets[sentences] - self.offsets[:-1]
        self._word_indices = np.repeat(shifts, self.lengths) + np.arange(self.word_count)

    def _read_column(self, name: str) -> Column:
        column = self._base[name]
        used_codes, codes = np.unique(column.codes[self._word_indices], return_inverse=True)
        return Column(codes.astype(np.int32), [column.values[code] for code in used_codes.tolist()])

    def format_location(self, word: int) -> str:
        return self._base.format_location(self._word_indices[word])


class Sentences(Corpus):
    """Sentences in memory, each a mapping from column names to lists of strings.

    Args:
        locations: each sentence's location for error messages. The default is its number.
    """

    def __init__(self, sentences: Sequence[Mapping[str, Sequence[str]]], locations: Sequence[str] = ()) -> None:
        names = dict.fromkeys(name for sentence in sentences for name in sentence)
        super().__init__(np.cumsum([0, *(len(sentence["form"]) for sentence in sentences)]), list(names))
        self._sentences, self._locations = sentences, locations

    def _read_column(self, name: str) -> Column:
        values: list[str] = []
        for index, (sentence, length) in enumerate(zip(self._sentences, self.lengths.tolist(), strict=True)):
            column = sentence.get(name, [EMPTY] * length)
            if len(column) != length or not all(isinstance(value, str) for value in column):
                location, key = self.format_sentence_location(index), self._get_input_key(index, name)
                raise InputError(f"{location}: {key!r} must be a list of strings, one for each of the {length} words")
            values += column
        return Column.from_values(values)

    def _get_input_key(self, sentence: int, name: str) -> str:
        """Return the key under which the user gave the column `name` of a sentence."""
        return name

    def format_location(self, word: int) -> str:
        return self.format_sentence_location(self.get_sentence_indices(word))

    def format_sentence_location(self, sentence: int) -> str:
        return self._locations[sentence] if self._locations else f"sentence {sentence + 1}"
