"""Plain text with one example a line. Predictions are written as JSON Lines."""

from collections.abc import Iterator, Sequence

from treeler_torch.data.corpus import Record
from treeler_torch.data.files import Source
from treeler_torch.data.formats.json_file import dump_json_lines
from treeler_torch.data.formats.tables.rows import Row, TableFile, TableOutput


class TextLines(TableFile):
    def __init__(self, source: Source) -> None:
        self.name, self._source = source.name, source

    def iter_rows(self) -> Iterator[Row]:
        for number, raw in enumerate(self._source.iter_lines(), start=1):
            if line := raw.strip():
                fields = self._parse_line(line, number)
                yield Row(number, raw, fields, fields["text"], fields.get("label"))

    def get_fields(self, row: Row) -> Record:
        return row.fields

    def serialize(self, rows: Sequence[Row], output: TableOutput) -> bytes:
        return dump_json_lines(output.merge(map(self.get_fields, rows)))

    def _parse_line(self, line: str, number: int) -> Record:
        return {"text": line}
