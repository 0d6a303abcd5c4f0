"""The syntax of CSV and TSV: dialects, rows with their original text, and cells that spreadsheets treat as formulas."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from treeler_torch.data.files import MAX_RECORD_BYTES, Source
from treeler_torch.errors import InputError

CSV_SUFFIXES = (".csv", ".tsv", ".tab")

_DELIMITERS = ",\t;|"
_SNIFFED_CHARACTERS = 2_000  # `csv.Sniffer` takes quadratic time
_QUOTE_AT_CELL_START = re.compile(r'(^|\t) *"', re.MULTILINE)
# A signed number, a lone symbol and a tag such as -LRB- compute nothing, so they stay as they are.
_FORMULA = re.compile(r"(?![+-][\d.]*\Z|.\Z|-[A-Z]+-\Z)'*[=+\-@]")


class CsvRow(NamedTuple):
    line: int  # on which the row starts
    raw: str  # as in the file, with its line ending
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()


class CsvDialect(NamedTuple):
    delimiter: str
    is_quoted: bool  # if false, a quotation mark is an ordinary character

    def parse(self, lines: Iterable[str]) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True, strict=True)

    def parse_head(self, text: str, max_row_count: int | None = None) -> list[list[str]]:
        """Return the rows of `text` that precede its first syntax error."""
        rows: list[list[str]] = []
        with contextlib.suppress(csv.Error):
            rows.extend(itertools.islice(self.parse(io.StringIO(text, newline="\n")), max_row_count))
        return rows

    def iter_rows(self, source: Source) -> Iterator[CsvRow]:
        line, row_lines = 1, list[str]()

        def iter_lines() -> Iterator[str]:
            for text in source.iter_lines():
                row_lines.append(text)
                yield text.removeprefix("\ufeff")  # each of several concatenated files may have a byte-order mark

        try:
            for cells in self.parse(iter_lines()):
                yield CsvRow(line, "".join(row_lines), cells)
                line += len(row_lines)
                row_lines.clear()
        except csv.Error as error:
            raise build_quoting_error(f"{source.name}:{line}", f"do not pair up ({error})") from None

    def quote(self, cell: str) -> str:
        """Return `cell`, in quotation marks if it contains one, the delimiter or a line break."""
        needs_quotes = any(character in cell for character in f'{self.delimiter}"\r\n')
        return '"' + cell.replace('"', '""') + '"' if needs_quotes else cell

    def replace_cells(self, raw: str, replacements: Mapping[int, str], width: int) -> str:
        """Return the row `raw` with `width` cells, of which some are replaced by index. The rest keep their bytes."""
        body = raw.rstrip("\r\n")
        quoted = r'"(?:[^"]|"")*+"|' if self.is_quoted else ""
        delimiter = re.escape(self.delimiter)
        cells = re.findall(f"(\ufeff? *+(?:{quoted}[^{delimiter}]*+)){delimiter}", body + self.delimiter)
        cells = (cells + [""] * width)[:width]
        return self.delimiter.join(replacements.get(index, cell) for index, cell in enumerate(cells)) + raw[len(body) :]


def detect_dialect(text: str, suffix: str) -> CsvDialect:
    """Return the dialect of `text`, which starts at a table's header or first row. `suffix` is the file's."""
    first_line = text.partition("\n")[0]
    delimiters = "".join(delimiter for delimiter in _DELIMITERS if delimiter in first_line)
    if "\t" in delimiters and suffix != ".csv":
        delimiters = "\t"
    delimiter = delimiters[:1] or ("\t" if suffix in (".tsv", ".tab") else ",")
    if len(delimiters) > 1:
        sample = text[:_SNIFFED_CHARACTERS].replace("'", "")  # the sniffer would take an apostrophe for a quote
        with contextlib.suppress(csv.Error):
            delimiter = csv.Sniffer().sniff(sample.rpartition("\n")[0] or sample, delimiters).delimiter
    return CsvDialect(delimiter, is_quoted=delimiter != "\t" or _has_quoted_cells(text))


def _has_quoted_cells(text: str) -> bool:
    """Return whether tab-separated `text` uses quoting. In many such files, every line is a row."""
    if not _QUOTE_AT_CELL_START.search(text):
        return False
    complete_lines = text.rpartition("\n")[0] or text
    quoted, literal = (CsvDialect("\t", is_quoted).parse_head(complete_lines) for is_quoted in (True, False))
    widths = {len(cells) for cells in literal if "".join(cells).strip()}
    return len(widths) > 1 or len(quoted) >= len(literal)


def build_quoting_error(location: str, fault: str) -> InputError:
    return InputError(f'{location}: the row\'s quotation marks {fault}; write a text that has one as "say ""yes"" now"')


def escape_formula(label: str) -> str:
    """Prefix an apostrophe to a label that a spreadsheet would evaluate."""
    return "'" + label if _FORMULA.match(label) else label


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
