"""The entry point for format detection: every reader opens a file and learns its format here."""

import re
from enum import Enum
from pathlib import Path
from typing import Literal

from treeler_torch.data.files import Source, get_format_suffix
from treeler_torch.data.formats.csv_file import CSV_SUFFIXES
from treeler_torch.data.formats.json_file import JSON_LINES_SUFFIXES
from treeler_torch.data.formats.parquet import iter_parquet_as_json_lines
from treeler_torch.data.formats.tagged_text import detect_tag_separator

ReadAs = Literal["tokens", "text", "lines", "words"]
"""The user's override of detection: one word a line, running text, a sentence a line, or that split at spaces."""


class Format(Enum):
    """The formats that are recognised by their syntax. Each value names one in an error message."""

    JSON = "JSON"
    BRACKETS = "Penn brackets"
    MARKUP = "HTML or XML"
    FASTTEXT = "fastText's labelled lines"
    SEMEVAL = "SemEval's marked sentences"
    SEMEVAL_ANSWERS = "a SemEval answer key"
    TAGGED_TEXT = "word/TAG text"
    PLAIN = "columns, a table or raw text"  # which of them depends on the task: see `column_sample.py` and `tables/`


SEMEVAL_MARKER = re.compile(r"(</?[eE][12]>)")

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{]|\]\s*\Z|"([^"\n\\]|\\.)*+"\s*(,|\]\s*(\[|\Z))))')
_BRACKET_SUFFIXES = (".mrg", ".ptb", ".psd", ".tree", ".trees")
# A line that opens brackets down to a tagged word, followed by another bracket.
_TREE_START = re.compile(r"^[ \t]*+(?:\( *+[^\s()]*+\s*+){1,50}\( *+[^\s()]++ ++[^ \r\n()]++ *+\)\s*+[()]", re.M | re.A)
_TREE_SEARCH_CHARACTERS = 20_000
_MARKUP_START = re.compile(r"\s*<(!doctype|html|\?xml)", re.IGNORECASE)
_FASTTEXT_START = re.compile(r"\s*+([^\n]*[ \t])?__label__\S")
_SEMEVAL_ANSWER = re.compile(r"\s*\S+[ \t]+(?:Other|\S+\(e[12],e[12]\))[ \t\r]*(?:\n|$)")
_SAMPLED_LINE_COUNT = 100


def open_source(path: Path) -> Source:
    """Open a corpus file. `data.json#train` selects one list of a JSON object, and Parquet reads as JSON Lines."""
    path, split = _parse_split(path)
    if path.suffix.lower() == ".parquet":
        return Source(path, iter_parquet_as_json_lines(path))
    return Source(path, split=split)


def list_input_paths(path: Path) -> list[Path]:
    """Return the files that are read for the corpus `path`: without a `#split`, and with the texts of brat files."""
    if annotation_paths := list_brat_files(path):
        return [file for annotations in annotation_paths for file in (annotations, annotations.with_suffix(".txt"))]
    return [_parse_split(path)[0]]


def list_brat_files(path: Path) -> list[Path]:
    """Return `path` if it is a brat `.ann` file, or those below it if it is a directory."""
    if path.is_dir():
        return sorted(path.rglob("*.ann"))
    return [path] if path.suffix.lower() == ".ann" else []


def detect_format(source: Source) -> Format:
    """Return the format of a file, from its suffix and `source.head`. The source is not consumed."""
    head = source.head
    lines = [line.strip() for line in head.split("\n", _SAMPLED_LINE_COUNT)[:_SAMPLED_LINE_COUNT] if line.strip()]
    if _is_json(source, lines):
        return Format.JSON
    if source.suffix in _BRACKET_SUFFIXES or _TREE_START.search(head, 0, _TREE_SEARCH_CHARACTERS):
        return Format.BRACKETS
    if _MARKUP_START.match(head):
        return Format.MARKUP
    if _FASTTEXT_START.match(head):
        return Format.FASTTEXT
    if SEMEVAL_MARKER.search(head):
        return Format.SEMEVAL
    if _SEMEVAL_ANSWER.match(head):
        return Format.SEMEVAL_ANSWERS
    return Format.TAGGED_TEXT if detect_tag_separator(head) else Format.PLAIN


def _is_json(source: Source, lines: list[str]) -> bool:
    if source.suffix in CSV_SUFFIXES:
        return False
    if source.suffix in (".json", *JSON_LINES_SUFFIXES) and any(line.startswith(("[", "{", '"')) for line in lines):
        return True
    # A file that is damaged at its start is still JSON, so that the reader reports the fault.
    object_count = sum(line.endswith("}") and _JSON_START.match(line) is not None for line in lines)
    return _JSON_START.match(source.head) is not None or 2 * object_count > len(lines)


def _parse_split(path: Path) -> tuple[Path, str | None]:
    name, _, split = path.name.rpartition("#")
    if get_format_suffix(Path(name)) == ".json" and not path.exists():
        return path.with_name(name), split
    return path, None
