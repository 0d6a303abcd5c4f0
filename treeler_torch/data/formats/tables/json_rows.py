"""Tables of texts in JSON. An example is an object, a pair `[text, label]`, or a text."""

from collections.abc import Iterator, Sequence
from typing import Any

from treeler_torch.data.corpus import Record
from treeler_torch.data.files import Source
from treeler_torch.data.formats.annotations import iter_usable_records
from treeler_torch.data.formats.json_file import JsonFile, JsonRecord
from treeler_torch.data.formats.tables.rows import ColumnSpec, Role, Row, TableFile, TableOutput
from treeler_torch.errors import InputError


class JsonTable(TableFile):
    """Each row's `fields` is its JSON value."""

    def __init__(self, source: Source, spec: ColumnSpec) -> None:
        self.name, self._file, self._spec = source.name, JsonFile(source, "example"), spec
        self.is_lossless = self._file.is_lossless

    def format_location(self, row_number: int) -> str:
        return self._file.format_location(row_number)

    def iter_rows(self) -> Iterator[Row]:
        keys: tuple[str, ...] | None = None
        key_by_role: dict[Role, str] = {}
        # Prodigy's `answer` is a verdict on the label, unless the config makes it the label.
        is_filtered = "label" in self._spec.required and "answer" not in self._spec.explicit_names
        for number, value, raw in iter_usable_records(self._file) if is_filtered else self._file.iter_records():
            row = Row(number, raw, value)
            fields = self.get_fields(row)
            if tuple(fields) != keys:
                keys = tuple(fields)
                indices = self._spec.find_indices(keys, self.format_location(number))
                key_by_role = {role: keys[index] for role, index in indices.items()}
            values = {role: _unwrap_single(fields[key]) for role, key in key_by_role.items()}
            for role in self._spec.required:
                if isinstance(values[role], list | dict):
                    fault = f"{key_by_role[role]!r} holds several values, but a {role} is one string"
                    raise InputError(f"{self.format_location(number)}: {fault}")
            text = values.get("text")
            yield Row(number, raw, value, "" if text is None else str(text), values.get("label"))

    def get_fields(self, row: Row) -> Record:
        match row.fields:
            case dict(fields):
                return fields
            case [text, label]:
                return {"text": text, "label": label}
            case str(text):
                return {"text": text}
        raise InputError(
            f'{self.format_location(row.number)}: expected an object such as {{"text": "...", "label": "..."}}'
        )

    def serialize(self, rows: Sequence[Row], output: TableOutput) -> bytes:
        outputs = output.merge(map(self.get_fields, rows))
        return self._file.serialize([JsonRecord(row.number, row.fields, row.raw) for row in rows], outputs)


def _unwrap_single(value: Any) -> Any:
    """Return the item of a list that has one string, as doccano exports a class."""
    return value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str) else value
