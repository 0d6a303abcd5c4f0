"""Scoring any system's output against a gold file, without a model. The gold file's format determines the task."""

from collections.abc import Sequence
from pathlib import Path

from treeler_torch.data.files import STANDARD_STREAM
from treeler_torch.data.formats.column_sample import ColumnSample
from treeler_torch.data.formats.detection import Format, detect_format, list_brat_files, open_source
from treeler_torch.data.formats.relations import has_relations
from treeler_torch.data.formats.tables import open_table
from treeler_torch.data.formats.tables.rows import ColumnSpec
from treeler_torch.data.metrics import Report
from treeler_torch.data.metrics.brackets import score_brackets
from treeler_torch.data.metrics.relations import score_relations
from treeler_torch.data.metrics.tables import score_tables
from treeler_torch.data.metrics.tokens import score_tokens
from treeler_torch.errors import InputError


def score_files(
    gold_path: Path,
    predicted_path: Path,
    columns: Sequence[str] | None = None,
    target: str | None = None,
    predicted_column: str | None = None,
) -> Report:
    """Return the task's usual metrics.

    Args:
        columns: the names of the gold file's columns.
        target: the gold column to score.
        predicted_column: the name of the column of predictions.
    """
    if gold_path == STANDARD_STREAM:
        raise InputError("only PREDICTED may be standard input")
    if list_brat_files(gold_path):
        return score_tokens(gold_path, open_source(predicted_path), columns, target, predicted_column)
    gold, predicted = open_source(gold_path), open_source(predicted_path)
    spec = ColumnSpec.from_config({"label": target} if target else list(columns or ()) or None, ["label"])
    if has_relations(gold) and detect_format(gold) is Format.JSON:
        return score_relations(gold, predicted)
    if "form" not in (columns or ()) and _is_text_table(gold_path, spec):
        return score_tables(gold, predicted, spec, predicted_column)
    if (file_format := detect_format(gold)) is Format.BRACKETS:
        return score_brackets(gold, predicted)
    if file_format in (Format.SEMEVAL, Format.SEMEVAL_ANSWERS):
        return score_relations(gold, predicted)
    return score_tokens(gold, predicted, columns, target, predicted_column)


def _is_text_table(path: Path, spec: ColumnSpec) -> bool:
    """Return whether a labelled file holds whole texts. It is opened anew, which a pipe does not allow."""
    if path.is_fifo():
        return False
    source = open_source(path)
    sample = ColumnSample(source)
    if sample.dialect and "text" not in sample.header:
        return False
    try:
        rows = open_table(source, spec._replace(required=["text", "label"])).iter_rows()
        return any(row.fields is not None for row in rows)
    except InputError:
        return source.suffix == ".csv"
