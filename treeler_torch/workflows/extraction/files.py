"""Extraction from a file to files."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from treeler_torch.data.atomic_files import open_atomic
from treeler_torch.data.files import STANDARD_STREAM
from treeler_torch.data.formats.csv_file import CSV_SUFFIXES
from treeler_torch.data.web_pages import open_document
from treeler_torch.errors import InputError
from treeler_torch.tasks import Task
from treeler_torch.workflows.extraction.page import draw_page
from treeler_torch.workflows.extraction.pipeline import Extractor, Json, Selection
from treeler_torch.workflows.extraction.table import format_header, format_rows
from treeler_torch.workflows.outputs import check_output_path, is_input_file


def extract_file(task: Task, source: Path, output: Path, page: Path | None, selection: Selection) -> tuple[int, int]:
    """Write JSON Lines or a table, by the suffix of `output`, and optionally a page.

    Return the numbers of sentences kept and read.
    """
    outputs = [path for path in (output, page) if path and path != STANDARD_STREAM]
    is_duplicate = len({path.resolve() for path in outputs}) < len(outputs) or output == page
    if is_duplicate or any(is_input_file(path, source) for path in outputs):
        raise InputError("the text, the output and the page must be different files")
    for path in outputs:
        check_output_path(path)
    extractor = Extractor(task, selection, with_arcs=page is not None)
    document = open_document(source)
    with open_atomic(output) as output_file, open_atomic(page) if page else contextlib.nullcontext() as page_file:
        records = _write_records(extractor(document), output_file, output.suffix.lower())
        if page_file:
            parts = draw_page(source.name, records)
            page_file.writelines(part.encode(errors="replace") for part in parts)  # a file's name may be no Unicode
        for _ in records:
            pass
    return extractor.kept_count, extractor.read_count


def _write_records(records: Iterator[Json], file: BinaryIO, suffix: str) -> Iterator[Json]:
    """Write each record to `file` without the keys that only the page needs, and yield it whole."""
    if is_table := suffix in CSV_SUFFIXES:
        file.write(format_header(suffix).encode())
    for record in records:
        kept = {key: value for key, value in record.items() if key not in ("words", "arcs")}
        file.write((format_rows(kept, suffix) if is_table else f"{json.dumps(kept, ensure_ascii=False)}\n").encode())
        yield record
