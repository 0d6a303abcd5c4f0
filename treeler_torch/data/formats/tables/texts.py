"""Whole texts with their labels as a corpus, and the columns that a prediction adds to a table of them."""

import re
import unicodedata
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np

from treeler_torch.data.corpus import Column, Corpus, Prediction, Record, round_probabilities
from treeler_torch.data.formats.column_names import normalize_name
from treeler_torch.data.formats.csv_file import unescape_formula
from treeler_torch.data.formats.tables.rows import Row, TableFile, TableOutput
from treeler_torch.data.labels import normalize_label
from treeler_torch.errors import InputError

PREDICTION = "prediction"

_OUTPUT_NAME = re.compile(rf"\s*({PREDICTION}(?:_\d+)?)(_probability)?\s*", re.IGNORECASE)


class Texts(Corpus):
    """Each text is a sentence of one word, with the columns `text` and `label`.

    Args:
        labels: a label that is not a string is named by its `str`, and `literals` maps that name back to it.
        locate: returns the location of the text with a given index, for error messages.
    """

    def __init__(
        self, texts: Sequence[str], labels: Sequence[Any] | None = None, locate: Callable[[int], str] | None = None
    ) -> None:
        super().__init__(np.arange(len(texts) + 1), ["text"] if labels is None else ["text", "label"])
        self._locate, self._texts = locate or (lambda index: f"text {index + 1}"), texts
        self.literals = {
            str(label): label for label in (() if labels is None else labels) if isinstance(label, int | float)
        }
        self.raise_at_first_word(
            np.flatnonzero([not isinstance(text, str) for text in texts]),
            lambda index: f"a classifier takes a string for each text, not {texts[index]!r:.60}",
        )
        if labels is not None:
            self._columns["label"] = self._encode_labels(labels)

    def _encode_labels(self, labels: Sequence[Any]) -> Column:
        if len(labels) != len(self):
            raise InputError(f"there are {len(self):,} texts, but {len(labels):,} labels")
        names = Column.from_values("" if label is None or label != label else str(label) for label in labels)  # or NaN
        names = names.map_values(lambda name: unicodedata.normalize("NFC", name.strip()))
        self.raise_at_first_word(
            np.flatnonzero(~names.map_to_array(bool, bool)),
            lambda _: "the label is empty, but training and evaluation need one on every row",
        )
        first_by_key = {normalize_label(name): name for name in reversed(names.values)}
        self.raise_at_first_word(
            np.flatnonzero(names.map_to_array(lambda name: first_by_key[normalize_label(name)] != name, bool)),
            lambda index: (
                f"the label {names[index]!r} differs from {first_by_key[normalize_label(names[index])]!r} "
                "only in how it is written; spell them alike, or rename one"
            ),
        )
        return names

    def _read_column(self, name: str) -> Column:
        return Column(np.arange(len(self), dtype=np.int32), self._texts) if name == "text" else Column.empty(len(self))

    def format_location(self, word: int) -> str:
        return self._locate(word)

    def _get_input_records(self) -> list[Record]:
        return [{"text": text} for text in self._texts]

    def _get_predicted_records(self, prediction: Prediction) -> list[Record]:
        values_by_name = _get_output_columns(prediction)
        return [dict(zip(values_by_name, values, strict=True)) for values in zip(*values_by_name.values(), strict=True)]


class TableChunk(Texts):
    """Consecutive rows of a file, to be written back with their predictions."""

    def __init__(self, table: TableFile, rows: Sequence[Row]) -> None:
        examples = [row for row in rows if row.fields is not None]
        super().__init__(
            [row.text for row in examples], locate=lambda index: table.format_location(examples[index].number)
        )
        self._table, self._rows, self._examples, self.is_lossless = table, rows, examples, table.is_lossless

    def to_records(self, prediction: Prediction) -> list[Record]:
        return self._plan_output(prediction).merge(map(self._table.get_fields, self._examples))

    def serialize_prediction(self, prediction: Prediction) -> bytes:
        return self._table.serialize(self._rows, self._plan_output(prediction))

    def _plan_output(self, prediction: Prediction) -> TableOutput:
        """Decide which fields to write and to clear. Raise `InputError` if that would overwrite other data."""
        predictions, stale_names = self._get_predicted_records(prediction), []
        labels = {normalize_label(str(label)) for label in prediction.columns["label"].values}
        for index, (row, predicted) in enumerate(zip(self._examples, predictions, strict=True)):
            fields = self._table.get_fields(row)
            output_names = list(filter(_OUTPUT_NAME.fullmatch, fields))
            stale_names.append([name for name in output_names if _is_earlier_output(fields, name, labels)])
            for name in output_names:
                if name not in stale_names[-1] and normalize_name(name) in predicted:
                    raise InputError(
                        f"{self.format_location(index)}: {name!r} holds {fields[name]!r:.40}, which this model would "
                        "not write; rename that column, so that it is not overwritten"
                    )
        return TableOutput(list(_get_output_columns(prediction)), predictions, stale_names)


def _get_output_columns(prediction: Prediction) -> dict[str, list[Any]]:
    """Return the values of `prediction`, `prediction_probability`, `prediction_2` and so on."""
    ranks: list[tuple[Column, np.ndarray | None]] = [
        (columns["label"], values) for columns, values in prediction.k_best
    ]
    ranks = ranks or [(prediction.columns["label"], prediction.probabilities.get("label"))]
    values_by_name = {}
    for rank, (labels, probabilities) in enumerate(ranks, start=1):
        name = PREDICTION if rank == 1 else f"{PREDICTION}_{rank}"
        values_by_name[name] = labels.tolist()
        if probabilities is not None:
            values_by_name[f"{name}_probability"] = round_probabilities(probabilities)
    return values_by_name


def _is_earlier_output(fields: Record, name: str, labels: Set[str]) -> bool:
    """Return whether a field with an output name is empty, is one of `labels`, or is the probability of one."""
    value = "" if fields[name] is None else str(fields[name]).strip()
    label_name = normalize_name(name).removesuffix("_probability")
    if not value or label_name == normalize_name(name):
        return not value or normalize_label(unescape_formula(value)) in labels
    return any(normalize_name(other) == label_name and _is_earlier_output(fields, other, labels) for other in fields)
