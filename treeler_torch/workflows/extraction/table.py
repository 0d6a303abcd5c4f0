"""Extracted relations as a CSV or TSV table, with one row for each relation."""

import re
from collections.abc import Iterable

from treeler_torch.data.formats.csv_file import CsvDialect, escape_formula
from treeler_torch.workflows.extraction.pipeline import Json

_COLUMNS = ("sentence", "relation", "head", "head_type", "tail", "tail_type", "probability", "modality", "text")
# A spreadsheet whose locale has a decimal comma also starts a new cell after a semicolon.
_CELL_TEXT = re.compile(r"[^; ][^;]*")


def format_header(suffix: str) -> str:
    """Return the first row of a table whose file has this `suffix`. Excel needs the byte-order mark to read UTF-8."""
    return "\ufeff" + _format_row(_COLUMNS, suffix)


def format_rows(record: Json, suffix: str) -> str:
    """Return a row for each relation of one sentence's `record`."""
    rows = []
    for relation in record["relations"]:
        head, tail = (record["entities"][relation[end]] for end in ("head", "tail"))
        cells = [record["sentence"], relation["type"], head["text"], head["type"], tail["text"], tail["type"]]
        rows.append(_format_row([*cells, relation["probability"], relation["modality"] or "", record["text"]], suffix))
    return "".join(rows)


def _format_row(cells: Iterable[object], suffix: str) -> str:
    """Join `cells` on one line, with each run of whitespace as a space, and with formulas escaped."""
    dialect = CsvDialect("," if suffix == ".csv" else "\t", is_quoted=True)
    texts = (_CELL_TEXT.sub(lambda match: escape_formula(match[0]), " ".join(str(cell).split())) for cell in cells)
    return dialect.delimiter.join(map(dialect.quote, texts)) + "\r\n"
