"""The one reader and writer of JSON: JSON Lines, a list of records, or an object that contains such lists."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from treeler_torch.data.corpus import Record
from treeler_torch.data.files import Source
from treeler_torch.data.formats.column_names import TEXT_NAMES, WORD_NAMES, normalize_name
from treeler_torch.errors import InputError, build_unknown_name_error

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

_LIST_OF_RECORDS = re.compile(r"\s*\[\s*(?=[\[\]{])")
_encode = json.JSONEncoder(ensure_ascii=False).encode


class JsonRecord(NamedTuple):
    """A line of JSON Lines, or an element of a list."""

    number: int  # of the line or element, from 1
    value: Any
    raw: str = ""  # the line with its ending and any blank lines that follow; empty for an element of a list


class JsonFile:
    """The records of a JSON file. JSON Lines are streamed, and any other file is parsed whole.

    Args:
        record_name: what error messages call an element of a list, such as "sentence".

    Attributes:
        is_lossless: whether `serialize` reproduces all of the file. It omits an object around the list.
    """

    def __init__(self, source: Source, record_name: str) -> None:
        self.name, self._source, self._record_name = source.name, source, record_name
        self.is_lossless = not source.is_converted
        self._elements: list[Any] | None = None
        self._single_line = ""
        if source.split is not None or not _is_json_lines(source):
            text = source.read_text()
            document = self._parse(text, first_line=1)
            self._elements = self._find_list(document)
            if self._elements is None and "\n" in text.strip():
                self._elements = [document]
            self._single_line = text if self._elements is None else ""

    def format_location(self, record_number: int) -> str:
        separator = ":" if self._elements is None else f": {self._record_name} "
        return f"{self.name}{separator}{record_number}"

    def iter_records(self) -> Iterator[JsonRecord]:
        if self._elements is not None:
            yield from (JsonRecord(number, value) for number, value in enumerate(self._elements, start=1))
            return
        number, lines = 0, list[str]()
        for next_number, line in enumerate([self._single_line] if self._single_line else self._source.iter_lines(), 1):
            if line.strip():
                if number:
                    yield self._parse_line(number, lines)
                number, lines = next_number, []
            lines.append(line)
        if number:
            yield self._parse_line(number, lines)

    def serialize(self, records: Sequence[JsonRecord], outputs: Sequence[Record]) -> bytes:
        """Return the part of the file that holds these consecutive `records`, with `outputs` as their values."""
        if self._elements is None:
            return _encode_utf8("".join(map(_format_line, records, outputs)))
        start = "[\n" if records[0].number == 1 else ",\n"
        end = "\n]\n" if records[-1].number == len(self._elements) else ""
        return _encode_utf8(start + ",\n".join(map(_encode, outputs)) + end)

    def _parse_line(self, number: int, lines: list[str]) -> JsonRecord:
        # Each of several concatenated files may start with a byte-order mark.
        return JsonRecord(number, self._parse(lines[0].removeprefix("\ufeff").rstrip(), number), "".join(lines))

    def _parse(self, text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            line, cause = first_line + error.lineno - 1, f"{error.msg} (column {error.colno})"
        except (ValueError, RecursionError) as error:
            line, cause = first_line, str(error)
        raise InputError(f"{self.name}:{line}: not valid JSON: {cause}")

    def _find_list(self, document: Any) -> list[Any] | None:
        """Return the list of records in a parsed file, or None if the file is itself one record."""
        split = self._source.split
        if split is None and isinstance(document, list):
            return document
        lists = (
            {key: value for key, value in document.items() if isinstance(value, list)}
            if isinstance(document, dict)
            else {}
        )
        if split is None:
            lists = {key: value for key, value in lists.items() if value and isinstance(value[0], list | dict)}
            if not lists or {*map(normalize_name, document)} & {*TEXT_NAMES, *WORD_NAMES, "annotations"}:
                return None
            split = next(iter(lists))
            if len(lists) > 1:
                raise InputError(f"{self.name}: it holds {', '.join(lists)}; choose one, as in {self.name}#{split}")
        if split not in lists:
            raise InputError(f"{self.name}: {build_unknown_name_error('split', split, lists)}")
        self.is_lossless = False
        return lists[split]


def peek_first_record(source: Source) -> Any:
    """Return the first record without consuming `source`, or None if it is not complete within `source.head`."""
    list_start = _LIST_OF_RECORDS.match(source.head)
    try:
        return json.JSONDecoder().raw_decode(source.head[list_start.end() if list_start else 0 :].lstrip())[0]
    except (ValueError, RecursionError):
        return None


def dump_json_lines(records: Iterable[Record]) -> bytes:
    return _encode_utf8("".join(f"{_encode(record)}\n" for record in records))


def _is_json_lines(source: Source) -> bool:
    """Return whether the file has one value on each line, judging by its first two lines and its suffix."""
    first_line, _, rest = (part.strip() for part in source.head.lstrip().partition("\n"))
    if rest and (first_line.endswith(("[", "{", ",")) or rest.startswith((",", "]", "}"))):  # the value continues
        return False
    if rest or source.suffix in JSON_LINES_SUFFIXES:
        return not _LIST_OF_RECORDS.match(first_line)
    # A single line such as ["Dogs", "bark"] is one record, except in a .json file.
    return first_line.startswith("[") and source.suffix != ".json" and not _LIST_OF_RECORDS.match(first_line)


def _format_line(record: JsonRecord, output: Record) -> str:
    """If `output` only adds keys, append them to the original line, so that its numbers and spacing are kept."""
    body = record.raw.rstrip()
    ending = record.raw[len(body) :] or "\n"
    if not (isinstance(record.value, dict) and record.value and record.value.items() <= output.items()):
        return _encode(output) + ending
    added = {key: value for key, value in output.items() if key not in record.value}
    return (f"{body[:-1]}, {_encode(added)[1:]}" if added else body) + ending


def _encode_utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # JSON can hold a lone surrogate, and this gives its JSON escape
