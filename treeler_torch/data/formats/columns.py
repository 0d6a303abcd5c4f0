"""Column files: one word a line, and a blank line after each sentence. They are read and rewritten as bytes."""

import codecs
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treeler_torch.data.corpus import Column, Corpus, Prediction
from treeler_torch.data.files import Chunk, count_lines
from treeler_torch.data.formats import fields
from treeler_torch.data.formats.csv_file import CsvDialect, escape_formula, unescape_formula
from treeler_torch.data.formats.detail_columns import get_output_columns
from treeler_torch.errors import InputError

MAX_SENTENCE_WORDS = 10_000


class ColumnLayout(NamedTuple):
    """How the lines of a file with one word a line split into named columns."""

    names: Sequence[str]
    separator: str = "\t"  # a space stands for any run of spaces and tabs
    header_line: int = 0  # the number of the line that names the columns; 0 if there is none
    label_index: int | None = None  # where to insert the label column, if the file lacks it and it is not the last
    is_treebank: bool = False  # whether CoNLL-U's rules apply
    is_declared: bool = False  # whether a `# global.columns` line fixes the columns, as in CoNLL-U Plus
    has_full_width_comments: bool = False  # whether every line that starts with "# " above a sentence is a comment
    has_language_prefix: bool = False  # whether each word starts with a code such as `en:`
    is_spreadsheet: bool = False  # whether labels are escaped with `escape_formula`
    dialect: CsvDialect | None = None  # of a file that is read as a `WordTable`
    sentence_id_indices: Sequence[int] = ()  # the columns of a `WordTable` in which a new value starts a sentence

    @property
    def has_word_ids(self) -> bool:
        return self.names[0] == "id" and len(self.names) > 1

    def decode_column(self, name: str, column: Column) -> Column:
        """Remove the language prefixes from the words, or the formula escapes from another column."""
        if name == "form":
            return (
                column.map_values(lambda word: word.partition(":")[2] or word) if self.has_language_prefix else column
            )
        return column.map_values(unescape_formula) if self.is_spreadsheet else column


class FieldEdit(NamedTuple):
    """A text for each word that replaces one field of its line, or is inserted after that field."""

    field_index: int
    is_insertion: bool
    texts: Column


class ColumnFile(Corpus):
    """The words in a chunk of a column file. Its other lines are kept only to be written back."""

    def __init__(self, chunk: Chunk, layout: ColumnLayout) -> None:
        self._chunk, self.layout = chunk, layout
        self._bytes, self._separator = np.frombuffer(chunk.data, np.uint8), ord(layout.separator)
        header_line = layout.header_line if chunk.first_line == 1 else 0
        self._header = b"\n".join(chunk.data.split(b"\n", header_line)[:header_line]).rstrip()  # and the lines above
        self._line_starts, offsets, status, position, expected_id = fields.scan_lines(
            self._bytes,
            len(self._header) or chunk.start,
            count_lines(chunk.data) + 1,
            len(layout.names),
            self._separator,
            layout.has_word_ids,
            layout.is_treebank,
            layout.has_full_width_comments,
        )
        if status != fields.OK:
            line = chunk.data[position:].partition(b"\n")[0]
            raise InputError(f"{chunk.format_location(position)}: {self._describe_fault(status, line, expected_id)}")
        super().__init__(offsets, layout.names)
        check_sentence_lengths(self)
        header = self._header.rpartition(b"\n")[2].removeprefix(codecs.BOM_UTF8)
        if header and (
            match := re.compile(rb"[\n\xbf]%b\s*\n" % re.escape(header)).search(chunk.data, len(self._header))
        ):
            raise InputError(f"{chunk.format_location(match.start() + 1)}: the header is repeated; delete this line")

    def format_location(self, word: int) -> str:
        return self._chunk.format_location(self._line_starts[word])

    def serialize_prediction(self, prediction: Prediction) -> memoryview:
        return self._serialize(prediction, self.layout.is_spreadsheet)

    def serialize_for_spreadsheet(self, prediction: Prediction) -> memoryview:
        return self._serialize(prediction, is_spreadsheet=True)

    def _serialize(self, prediction: Prediction, is_spreadsheet: bool) -> memoryview:
        names, columns = self.layout.names, get_output_columns(self, prediction, self.layout.names)
        if is_spreadsheet:
            columns = {
                name: column.map_values(lambda label: escape_formula(str(label))) for name, column in columns.items()
            }
        edits = [FieldEdit(names.index(name), False, column) for name, column in columns.items() if name in names]
        added = {name: column for name, column in columns.items() if name not in names}
        edits += self._build_insertions(added, prediction)
        output = self._apply_edits(sorted(edits, key=lambda edit: (edit.field_index, edit.is_insertion)))
        if not self._header:
            return output
        added_names = "".join(self.layout.separator + name for name in added)
        return memoryview(self._header + added_names.encode() + output[len(self._header) :])

    def _build_insertions(self, added: Mapping[str, Column], prediction: Prediction) -> list[FieldEdit]:
        """Return the edits that add the columns which the file lacks."""
        width, separator = len(self.layout.names), self.layout.separator
        return [
            FieldEdit(
                (self.layout.label_index or width if name in prediction.columns else width) - 1,
                True,
                Column(column.codes, [f"{separator}{value}" for value in column.values]),
            )
            for name, column in added.items()
        ]

    def _apply_edits(self, edits: Sequence[FieldEdit]) -> memoryview:
        texts: list[bytes] = []
        text_indices = np.empty((len(edits), self.word_count), np.int32)
        for index, edit in enumerate(edits):
            text_indices[index] = edit.texts.codes + len(texts)
            texts += [str(value).encode() for value in edit.texts.values]
        text_offsets = np.cumsum([0, *map(len, texts)])
        output = np.empty(len(self._bytes) + np.diff(text_offsets)[text_indices].sum(), np.uint8)
        targets = np.array([(edit.field_index, edit.is_insertion) for edit in edits], np.int64).reshape(-1, 2)
        text_bytes = np.frombuffer(b"".join(texts), np.uint8)
        size = fields.splice_fields(
            self._bytes, self._line_starts, self._separator, targets, text_indices, text_bytes, text_offsets, output
        )
        return output[:size].data

    def _read_column(self, name: str) -> Column:
        if name not in self.layout.names:
            return Column.empty(self.word_count)
        spans = fields.find_field_spans(self._bytes, self._line_starts, self.layout.names.index(name), self._separator)
        return self.layout.decode_column(name, fields.intern_spans(self._chunk.data, spans))

    def _describe_fault(self, status: int, line: bytes, expected_id: int) -> str:
        if status == fields.WRONG_ID:
            actual_id = line.split()[0].decode()
            hint = " (is a blank line missing above?)" if actual_id == "1" else ""
            return f"expected the word with ID {expected_id}, but found ID {actual_id[:20]!r}{hint}"
        has_tabs = self.layout.separator == "\t"
        width = sum(bool(field.strip()) for field in line.split(b"\t" if has_tabs else None))
        return (
            f"most lines have {len(self.layout.names)} {'tab' if has_tabs else 'space'}-separated "
            f"column{'s' * (len(self.layout.names) > 1)}, but this one has {width}: {line.strip().decode()[:60]!r}"
        )


def check_sentence_lengths(corpus: Corpus) -> None:
    """Raise `InputError` at the first sentence of over `MAX_SENTENCE_WORDS` words."""
    too_long = np.flatnonzero(corpus.lengths > MAX_SENTENCE_WORDS)
    advice = f"the limit is {MAX_SENTENCE_WORDS:,} (a blank line must end each sentence)"
    corpus.raise_at_first_word(
        corpus.offsets[too_long], lambda _: f"a sentence of {corpus.lengths[too_long[0]]:,} words; {advice}"
    )
