"""Finding the header of a CSV or TSV file, below any title rows."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from treeler_torch.data.files import Source
from treeler_torch.data.formats.csv_file import CsvDialect, detect_dialect

_MAX_HEADER_LINE = 30
_MAX_WIDE_TITLES = 3
_ANY_CELL_BOUNDARY = re.compile(r'[,\t;|"]')


class TableStart(NamedTuple):
    dialect: CsvDialect
    cells: Sequence[str]  # of the header, or else of the first row
    header_line: int = 0  # 0 if there is no header


def find_table_start(source: Source, count_names: Callable[[Sequence[str]], int]) -> TableStart:
    """Return the earliest row for which `count_names(cells)` is highest; if that is 0, the first row, as no header."""
    lines = source.head.split("\n", _MAX_HEADER_LINE)
    candidates: list[tuple[int, TableStart]] = []
    for index, line in enumerate(lines[:_MAX_HEADER_LINE]):
        if not line.strip() or (candidates and not count_names(_ANY_CELL_BOUNDARY.split(line))):
            continue
        text = "\n".join(lines[index:])
        dialect = detect_dialect(text, source.suffix)
        cells, *rows_below = dialect.parse_head(text, _MAX_HEADER_LINE) or [[line.strip()]]
        if _count_filled(cells):
            rows_above = dialect._replace(is_quoted=False).parse_head("".join(f"{above}\n" for above in lines[:index]))
            name_count = count_names(cells) if _can_be_header(cells, rows_above, rows_below) else 0
            candidates.append((name_count, TableStart(dialect, cells, index + 1 if name_count else 0)))
    default = 0, TableStart(CsvDialect(",", is_quoted=True), [""])
    return max(candidates, key=lambda candidate: candidate[0], default=default)[1]


def _can_be_header(cells: list[str], rows_above: list[list[str]], rows_below: list[list[str]]) -> bool:
    """Return whether every row above `cells` is a title, and the next row is as wide.

    A title has fewer filled cells than the header, or is one of a few rows that a blank row separates from it.
    """
    width = _count_filled(cells)
    counts_above = list(map(_count_filled, rows_above))
    wide_count = sum(count >= width for count in counts_above)
    if wide_count > _MAX_WIDE_TITLES or (wide_count and counts_above[-1]):
        return False
    return not rows_above or next((len(row) for row in rows_below if _count_filled(row)), width) >= width


def _count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
