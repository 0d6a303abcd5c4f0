"""Tables of texts in CSV and TSV, as spreadsheets and scripts write them."""

from collections.abc import Iterator, Sequence
from functools import cache

from treeler_torch.data.corpus import Record
from treeler_torch.data.files import Source
from treeler_torch.data.formats.column_names import normalize_name
from treeler_torch.data.formats.csv_file import CsvRow, build_quoting_error, escape_formula, unescape_formula
from treeler_torch.data.formats.csv_header import TableStart
from treeler_torch.data.formats.tables.rows import ColumnSpec, Row, TableFile, TableOutput
from treeler_torch.errors import InputError


class DelimitedTable(TableFile):
    """Each row's `fields` is its list of cells."""

    def __init__(self, source: Source, spec: ColumnSpec, start: TableStart) -> None:
        self.name, self._source = source.name, source
        self._dialect, self._header_line = start.dialect, start.header_line
        names = list(start.cells)
        if not start.header_line and spec.positional_names:
            is_unlabelled = len(names) < len(spec.positional_names) and "label" not in spec.required
            names = [
                name for name in spec.positional_names if not (is_unlabelled and name == spec.configured.get("label"))
            ]
        self._index_by_role = spec.find_indices(names, self.format_location(max(start.header_line, 1)))
        self._header = [*map(normalize_name, names)]
        self._names = _make_unique(names)
        self._min_width = 1 + max(index for index, name in enumerate(names) if name.strip())

    def iter_rows(self) -> Iterator[Row]:
        text_index, label_index = self._index_by_role.get("text"), self._index_by_role.get("label")
        width, seen_labels = len(self._names), set[str]()
        for row in self._dialect.iter_rows(self._source):
            line, raw, cells = row
            # Concatenated files repeat the header.
            is_header = (
                bool(cells)
                and normalize_name(cells[0]) == self._header[0]
                and [*map(normalize_name, cells)] == self._header
            )
            if is_header or line < self._header_line or row.is_blank:
                yield Row(line, raw, is_header=is_header)
                continue
            if len(cells) > width == 1:  # with nothing to separate, the text needed no quotes
                cells = [raw.strip()]
            if len(cells) != self._min_width and (len(cells) < self._min_width or "".join(cells[width:]).strip()):
                advice = f"; put quotes around a text that holds {self._dialect.delimiter!r}" * (len(cells) > width)
                raise InputError(
                    f"{self.name}:{line}: expected {self._min_width} columns, but the row has {len(cells)}{advice}"
                )
            label = "" if label_index is None else unescape_formula(cells[label_index].strip())
            seen_labels.add(label)
            if "\n" in raw.rstrip():
                self._check_multiline_row(row, seen_labels)
            yield Row(line, raw, cells, "" if text_index is None else cells[text_index], label)

    def get_fields(self, row: Row) -> Record:
        return dict(zip(self._names, row.fields, strict=False))

    def serialize(self, rows: Sequence[Row], output: TableOutput) -> bytes:
        """Refill or empty the columns of an earlier prediction where they are, and append the others."""
        width, delimiter = len(self._names), self._dialect.delimiter
        added_names = [name for name in output.names if name not in self._header]
        index_by_name = {name: index for index, name in enumerate([*self._header, *added_names])}
        format_cell = cache(lambda value: self._dialect.quote(escape_formula(value)))
        examples = zip(output.predictions, output.stale_names, strict=True)
        lines = ["\ufeff"] if self._source.has_byte_order_mark and rows[0].number == 1 else []  # Excel needs it
        for row in rows:
            raw, body = row.raw, row.raw.rstrip("\r\n")
            if row.is_header:
                raw = delimiter.join([body, *added_names]) + raw[len(body) :]
            elif row.fields is not None:
                prediction, stale = next(examples)
                cells = {index_by_name[name]: format_cell(str(value)) for name, value in prediction.items()}
                if stale or len(row.fields) != width:
                    emptied = {self._names.index(name): "" for name in stale}
                    raw = self._dialect.replace_cells(raw, emptied | cells, width + len(added_names))
                else:
                    is_unquoted_text = row.fields[0] == body.strip() and delimiter in body  # of a single column
                    first_cells = self._dialect.quote(body) if is_unquoted_text else body
                    raw = delimiter.join([first_cells, *cells.values()]) + raw[len(body) :]
            lines.append(raw)
        return "".join(lines).encode()

    def _check_multiline_row(self, row: CsvRow, seen_labels: set[str]) -> None:
        """Raise if the lines of a row are rows themselves, which two stray quotation marks have joined."""
        line_cells = [line.strip().split(self._dialect.delimiter) for line in row.raw.split("\n") if line.strip()]
        if len(self._names) == 1 or any(len(cells) != len(row.cells) for cells in line_cells):
            return
        label_index = self._index_by_role.get("label")
        has_labels = label_index is not None and any(cells[label_index] in seen_labels for cells in line_cells[:-1])
        if has_labels or self._dialect.delimiter == "\t":
            raise build_quoting_error(
                self.format_location(row.line), f"join {len(line_cells)} lines that look like rows"
            )


def _make_unique(names: Sequence[str]) -> list[str]:
    """Append `.1`, `.2` and so on to repeated names, as pandas does."""
    unique: dict[str, None] = {}
    next_number: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in unique:
            next_number[name] = next_number.get(name, 0) + 1
            candidate = f"{name}.{next_number[name]}"
        unique[candidate] = None
    return list(unique)
