"""Tables with one word a row, as spreadsheets export them. Sentence IDs, or else blank rows, delimit sentences."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus, Prediction
from treeler_torch.data.files import Source
from treeler_torch.data.formats.column_names import normalize_name
from treeler_torch.data.formats.columns import MAX_SENTENCE_WORDS, ColumnLayout, check_sentence_lengths
from treeler_torch.data.formats.csv_file import CsvDialect, CsvRow, build_quoting_error, escape_formula
from treeler_torch.data.formats.detail_columns import get_output_columns
from treeler_torch.errors import InputError


class WordTable(Corpus):
    """Consecutive rows of a table of words."""

    def __init__(self, source: Source, layout: ColumnLayout, dialect: CsvDialect, rows: "_Rows") -> None:
        super().__init__(np.array([*rows.sentence_starts, len(rows.words)]), layout.names)
        self._source_name, self._layout, self._dialect, self._rows = source.name, layout, dialect, rows
        self._starts_with_mark = source.has_byte_order_mark and rows.all[0].line == 1
        check_sentence_lengths(self)

    def format_location(self, word: int) -> str:
        return f"{self._source_name}:{self._rows.words[word].line}"

    def serialize_prediction(self, prediction: Prediction) -> bytes:
        names, quote = self._layout.names, self._dialect.quote
        columns = get_output_columns(self, prediction, names)
        added_names = [name for name in columns if name not in names]
        indices, width = [[*names, *added_names].index(name) for name in columns], len(names) + len(added_names)
        cells = (
            column.map_values(lambda label: quote(escape_formula(str(label)))).tolist() for column in columns.values()
        )
        replacements = {
            row.line: dict(zip(indices, values, strict=True))
            for row, *values in zip(self._rows.words, *cells, strict=True)
        }
        replacements |= {line: dict(enumerate(added_names, start=len(names))) for line in self._rows.header_lines}
        lines = (
            self._dialect.replace_cells(row.raw, replacements[row.line], width) if row.line in replacements else row.raw
            for row in self._rows.all
        )
        return "".join(lines).encode("utf-8-sig" if self._starts_with_mark else "utf-8")

    def _read_column(self, name: str) -> Column:
        if name not in self.column_names:
            return Column.empty(self.word_count)
        index = self.column_names.index(name)
        values = Column.from_values(row.cells[index].strip() or EMPTY for row in self._rows.words)
        return self._layout.decode_column(name, values)


class _Rows:
    """The rows of a chunk, by their role."""

    def __init__(self) -> None:
        self.all: list[CsvRow] = []
        self.words: list[CsvRow] = []
        self.sentence_starts: list[int] = []  # indices into `words`
        self.header_lines: list[int] = []


def stream_word_table(
    source: Source, layout: ColumnLayout, dialect: CsvDialect, max_row_count: float = math.inf
) -> Iterator[WordTable]:
    """Yield the file in chunks of whole sentences, each with about `max_row_count` rows."""
    rows, header, is_new_sentence = _Rows(), list[str](), True
    current_ids = dict.fromkeys(layout.sentence_id_indices, "")
    has_sentence_ids = any("doc" not in layout.names[index].lower() for index in layout.sentence_id_indices)
    for row in dialect.iter_rows(source):
        if row.line == layout.header_line or (header and [*map(normalize_name, row.cells)] == header):
            header, is_new_sentence = [*map(normalize_name, row.cells)], True
            rows.header_lines.append(row.line)
        elif row.line < layout.header_line or row.is_blank or _is_comment(row, len(layout.names)):
            is_new_sentence |= not has_sentence_ids
        else:
            _check_row(row, layout.names, f"{source.name}:{row.line}")
            for index, current_id in current_ids.items():
                current_ids[index] = row.cells[index].strip() or current_id  # an empty cell continues the sentence
                is_new_sentence |= current_ids[index] != current_id
            if len(rows.all) >= max_row_count + (0 if is_new_sentence else MAX_SENTENCE_WORDS + 1):
                yield WordTable(source, layout, dialect, rows)
                rows = _Rows()
            if is_new_sentence:
                rows.sentence_starts.append(len(rows.words))
            rows.words.append(row)
            is_new_sentence = False
        rows.all.append(row)
    yield WordTable(source, layout, dialect, rows)


def _is_comment(row: CsvRow, width: int) -> bool:
    return row.raw.startswith("-DOCSTART-") or (row.raw.startswith("# ") and len(row.cells) != width)


def _check_row(row: CsvRow, names: Sequence[str], location: str) -> None:
    if "\n" in row.raw.rstrip():
        raise build_quoting_error(location, "span several lines")
    if len(row.cells) < len(names) or "".join(row.cells[len(names) :]).strip():
        raise InputError(f"{location}: expected {len(names)} columns, but the row has {len(row.cells)}")
    if not row.cells[names.index("form")].strip():
        raise InputError(f"{location}: the word is empty")
