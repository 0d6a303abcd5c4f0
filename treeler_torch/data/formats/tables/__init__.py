"""Tables of texts and their labels: CSV, TSV, JSON, fastText's format, and plain lines."""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

from treeler_torch.data.files import Source, iter_batches
from treeler_torch.data.formats.column_names import normalize_name
from treeler_torch.data.formats.csv_file import CSV_SUFFIXES
from treeler_torch.data.formats.csv_header import find_table_start
from treeler_torch.data.formats.detection import Format, detect_format, open_source
from treeler_torch.data.formats.tables.delimited import DelimitedTable
from treeler_torch.data.formats.tables.fasttext import FastTextLines
from treeler_torch.data.formats.tables.json_rows import JsonTable
from treeler_torch.data.formats.tables.rows import ColumnNames, ColumnSpec, Row, TableFile
from treeler_torch.data.formats.tables.text_lines import TextLines
from treeler_torch.data.formats.tables.texts import TableChunk, Texts
from treeler_torch.data.labels import match_label_names, warn_about_similar_labels
from treeler_torch.errors import InputError

__all__ = ["ColumnNames", "Texts", "collect_texts", "match_label_names", "open_table", "read_table", "stream_table"]

_ROWS_PER_CHUNK, _CHARACTERS_PER_CHUNK = 2**14, 2**20


def read_table(path: Path, columns: ColumnNames = None) -> Texts:
    """Read a whole labelled file."""
    table = open_table(open_source(path), ColumnSpec.from_config(columns, ["text", "label"]))
    texts = collect_texts(table, table.iter_rows())
    warn_about_similar_labels(texts["label"], texts.format_location)
    return texts


def stream_table(path: Path, columns: ColumnNames = None, as_lines: bool = False) -> Iterator[TableChunk]:
    """Yield a file to predict on, in chunks. If it is not a table, or `as_lines` is set, each line is a text."""
    source, text_count = open_source(path), 0
    table = TextLines(source) if as_lines else open_table(source, ColumnSpec.from_config(columns, ["text"]))
    batches = iter_batches(
        table.iter_rows(), _ROWS_PER_CHUNK, lambda row: len(row.raw or row.text), _CHARACTERS_PER_CHUNK
    )
    for rows in batches:
        chunk = TableChunk(table, rows)
        text_count += len(chunk)
        yield chunk
    if not text_count:
        raise InputError(f"{table.name}: the file has no examples")


def open_table(source: Source, spec: ColumnSpec) -> TableFile:
    """Return the reader for the file's format."""
    file_format = detect_format(source)
    if file_format is Format.JSON:
        return JsonTable(source, spec)
    if file_format is Format.FASTTEXT and not spec.positional_names:
        return FastTextLines(source)
    start = find_table_start(source, spec.count_roles)
    # In a list of texts, neither a later line "text" nor "Question, are you open?" is a header.
    is_prose = ", ".join(start.cells) in source.head and not {*map(normalize_name, start.cells)} & spec.explicit_names
    has_header = start.header_line == 1 if len(start.cells) == 1 else start.header_line > 0 and not is_prose
    if source.suffix in CSV_SUFFIXES or has_header or spec.positional_names or "label" in spec.required:
        return DelimitedTable(source, spec, start)
    return TextLines(source)


def collect_texts(table: TableFile, rows: Iterable[Row]) -> Texts:
    """Return the texts and labels of those `rows` that are examples."""
    numbers, texts, labels = array("q"), [], []
    for row in rows:
        if row.fields is not None:
            numbers.append(row.number)
            texts.append(row.text)
            labels.append(row.label)
    if not texts:
        raise InputError(f"{table.name}: the file has no examples")
    return Texts(texts, labels, lambda index: table.format_location(numbers[index]))
