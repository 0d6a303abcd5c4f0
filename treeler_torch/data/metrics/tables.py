"""Scoring any system's classes for a table of texts."""

import numpy as np

from treeler_torch.data.files import Source
from treeler_torch.data.formats.column_names import normalize_name
from treeler_torch.data.formats.csv_file import unescape_formula
from treeler_torch.data.formats.tables import collect_texts, open_table
from treeler_torch.data.formats.tables.rows import ColumnSpec, Row, TableFile
from treeler_torch.data.formats.tables.texts import PREDICTION
from treeler_torch.data.labels import match_label_names
from treeler_torch.data.metrics import Report, compute_accuracy, count_labels
from treeler_torch.data.metrics.predicted_column import select_predicted_column
from treeler_torch.errors import InputError


def score_tables(gold_source: Source, source: Source, spec: ColumnSpec, predicted_column: str | None = None) -> Report:
    """Return the accuracy of the table `source`, whose rows must be in the order of the gold ones."""
    gold_table = open_table(gold_source, spec)
    gold_rows = _read_examples(gold_table)
    gold = collect_texts(gold_table, gold_rows)

    prediction_name = predicted_column or PREDICTION
    table = open_table(source, spec._replace(positional_names=(), prediction_name=prediction_name))
    rows = _read_examples(table)
    if len(gold_rows) != len(rows):
        raise InputError(f"{gold_table.name} has {len(gold_rows):,} examples, but {table.name} has {len(rows):,}")
    columns, labels = _get_columns(table, rows), [_format_value(row.label) for row in rows]
    default = next((name for name, values in columns.items() if values == labels), None)
    if normalize_name(prediction_name) not in map(normalize_name, columns):
        gold_labels, gold_columns = [_format_value(row.label) for row in gold_rows], _get_columns(gold_table, gold_rows)
        texts = [row.text.strip() for row in rows]
        columns = {name: values for name, values in columns.items() if values != texts or name == default}
        name = select_predicted_column(
            columns, default, gold_labels, gold_columns.values(), table.name, predicted_column
        )
        labels = columns[name] if name else labels
    predicted = collect_texts(table, (row._replace(label=label) for row, label in zip(rows, labels, strict=True)))

    text_pairs = zip(gold["text"].values, predicted["text"].values, strict=True)
    is_different = [bool(expected and actual) and expected.split() != actual.split() for expected, actual in text_pairs]
    predicted.raise_at_first_word(
        np.flatnonzero(is_different),
        lambda index: f"the text is not that of {gold.format_location(index)}; keep the rows in order",
    )
    label_columns = gold["label"], match_label_names(predicted["label"], gold["label"].values)
    return Report({"accuracy": compute_accuracy(*label_columns)}, count_labels(*label_columns))


def _read_examples(table: TableFile) -> list[Row]:
    return [row for row in table.iter_rows() if row.fields is not None]


def _get_columns(table: TableFile, rows: list[Row]) -> dict[str, list[str]]:
    """Return the values of each column that the first row has."""
    records = list(map(table.get_fields, rows))
    return {name: [_format_value(record.get(name)) for record in records] for name in records[0]} if records else {}


def _format_value(value: object) -> str:
    return "" if value is None else unescape_formula(str(value).strip())
