"""The first lines of a file that may have one word a line: how they split into columns, and what those contain."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from treeler_torch.data.corpus import EMPTY
from treeler_torch.data.files import Source
from treeler_torch.data.formats.column_names import ANNOTATION_NAMES, WORD_NAMES, is_sentence_id_name, normalize_name
from treeler_torch.data.formats.csv_file import CSV_SUFFIXES, CsvDialect
from treeler_torch.data.formats.csv_header import TableStart, find_table_start
from treeler_torch.data.labels import PLACEHOLDERS, is_entity_column, is_entity_tag
from treeler_torch.schemes import parse_tag

NUMBER = re.compile(r"[0-9]{1,9}")
_HEAD = re.compile(r"-?[0-9]+")  # a negative head is a common placeholder
UNIVERSAL_TAG = re.compile("ADJ|ADP|ADV|AUX|CCONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SCONJ|SYM|VERB|X")

_SAMPLED_LINE_COUNT = 2_000
_MIN_ROWS_FOR_UNUSUAL_HEADER = 50  # in fewer rows, a real tag may occur only once
_MIN_ROWS_FOR_LANGUAGE_PREFIX = 10

_CHUNK_TYPES = frozenset(["NP", "VP", "PP", "ADJP", "ADVP", "SBAR"])
_CAPITALS = re.compile(r"[A-Z][A-Z$]+")
_PROBABILITY = re.compile(r"[01]\.[0-9]{4}|[1-9]\.[0-9]{3}e-[0-9]+")
_NON_WORD_LINE = re.compile(r"#( |[^\t ]*$)|-DOCSTART-")
_LANGUAGE_PREFIXED = re.compile(r"[a-z]{2,6}(-[a-z]+)*:(?!//).*")
_DECLARED_COLUMNS = re.compile(r"\s*#\s*global\.columns\s*=(.*)")


def most_match(pattern: re.Pattern[str], values: Sequence[str]) -> bool:
    """Return whether over half of `values` match. Deciding by majority lets the reader locate a damaged line."""
    return 2 * sum(pattern.fullmatch(value) is not None for value in values) > len(values)


class ColumnSample:
    """The first lines of a file, without comments and blank lines, split by the separator that most of them use.

    Args:
        extra_names: the user's own column names, which identify a header as the usual names do.

    Attributes:
        dialect: how to parse a table of words with a header, such as a spreadsheet exports; else None.
        columns: the values in each column, from the rows that have the most common width.
    """

    def __init__(self, source: Source, extra_names: Iterable[str] = ()) -> None:
        self.source = source
        self._annotation_names = {*map(normalize_name, extra_names), *ANNOTATION_NAMES} - {EMPTY, "id", *WORD_NAMES}
        raw_lines = source.head.split("\n", _SAMPLED_LINE_COUNT)[:_SAMPLED_LINE_COUNT]
        self._all_lines = [line.strip(" \t\r") for line in raw_lines]
        self.lines = [line for line in self._all_lines if line and not _NON_WORD_LINE.match(line)] or [""]
        first_index = self._all_lines.index(self.lines[0]) if self.lines[0] else 0
        self.blank_line_count = "\n".join(self._all_lines[first_index:]).strip().split("\n").count("")

        self.dialect: CsvDialect | None = None
        start = find_table_start(source, self._names_word_table)
        if start.header_line and self._is_word_table(start, first_index + 1, raw_lines[start.header_line - 1]):
            self.dialect, self.separator, first_index = start.dialect, start.dialect.delimiter, start.header_line - 1
            text = "\n".join(raw_lines[first_index:])
            self.rows = [[cell.strip() for cell in row] for row in self.dialect.parse_head(text) if any(row)]
            self.width = len(self.rows[0])
        else:
            spaced_count = sum(" " in line and "\t" not in line for line in self.lines)
            self.separator = " " if 2 * spaced_count > len(self.lines) else "\t"
            self.rows = [self._split(line) for line in self.lines]
            self.width = Counter(map(len, self.rows)).most_common(1)[0][0]
        self.header = [*map(normalize_name, self.rows[0])] if self.dialect or self._has_header() else []
        self.header_line = first_index + 1 if self.header else 0
        complete_rows = [row for row in self.rows[bool(self.header) :] if len(row) == self.width]
        self.columns = [[row[index] for row in complete_rows] for index in range(self.width)]

    def _split(self, line: str) -> list[str]:
        return re.split(r"[ \t]+" if self.separator == " " else r" ?\t[ \t]*", line)

    def _names_word_table(self, cells: Sequence[str]) -> bool:
        """Return whether `cells` has a usual name for the words, and one for their labels or sentences."""
        names = {*map(normalize_name, cells)}
        has_other_name = not names.isdisjoint(self._annotation_names) or any(map(is_sentence_id_name, names))
        return has_other_name and not names.isdisjoint(WORD_NAMES)

    def _is_word_table(self, start: TableStart, first_line: int, raw_header: str) -> bool:
        """Return whether a file with a header may have titles, or quoted or empty cells, which a column file cannot."""
        if start.header_line != first_line:
            return start.header_line > first_line and self.source.suffix in CSV_SUFFIXES
        has_sentence_ids = any(map(is_sentence_id_name, start.cells))
        return has_sentence_ids or start.dialect.delimiter != "\t" or raw_header.startswith(('"', "\t"))

    def _has_header(self) -> bool:
        """Return whether the first row names the words, and has either other usual names or values of its own."""
        first_row, names = self.rows[0], {*map(normalize_name, self.rows[0])}
        if len(first_row) != self.width or self.width < 2 or not names & {*WORD_NAMES}:
            return False
        if self._names_word_table(first_row):
            return True
        other_cells = {cell for cell in first_row if normalize_name(cell) not in WORD_NAMES}
        recurring = other_cells & {cell for row in self.rows[1:] for cell in row[1:]}
        is_tag = any(is_entity_tag(cell) or UNIVERSAL_TAG.fullmatch(cell) for cell in other_cells)
        return len(self.rows) >= _MIN_ROWS_FOR_UNUSUAL_HEADER and bool(other_cells) and not (recurring or is_tag)

    @property
    def declared_names(self) -> list[str]:
        """The column names in the `# global.columns` line of CoNLL-U Plus, in lower case."""
        match = _DECLARED_COLUMNS.match(self.source.head)
        return match[1].lower().split() if match else []

    @cached_property
    def has_sentence_numbers(self) -> bool:
        """Whether the first column numbers the sentences of a file that has no blank lines."""
        if self.width < 2 or self.blank_line_count or not all(map(NUMBER.fullmatch, self.columns[0])):
            return False
        steps = [int(second) - int(first) for first, second in itertools.pairwise(self.columns[0])]
        return 2 * steps.count(0) > len(steps) and min(steps) >= 0 and not self.holds_entities(1)

    @cached_property
    def has_word_ids(self) -> bool:
        """Whether the first column numbers the words within each sentence."""
        if self.width < 2 or (self.width == 2 and self.holds_entities(1)) or self.has_sentence_numbers:
            return False
        numbers = [int(value) for value in self.columns[0] if NUMBER.fullmatch(value)]
        in_sequence = sum(number in (0, 1, previous + 1) for previous, number in itertools.pairwise([0, *numbers]))
        return 2 * in_sequence > len(self.columns[0])

    @cached_property
    def has_labels_first(self) -> bool:
        """Whether entity tags precede the words, as in the MIT restaurant and movie corpora."""
        return self.width == 2 and self.holds_entities(0) and not self.holds_entities(1)

    @property
    def word_index(self) -> int:
        """The index of the column of words."""
        if named := [self.header.index(name) for name in WORD_NAMES if name in self.header]:
            return named[0]
        return int(self.has_word_ids or self.has_labels_first or self.has_sentence_numbers)

    @property
    def words(self) -> list[str]:
        return self.columns[self.word_index]

    @property
    def has_misplaced_words(self) -> bool:
        """Whether column `word_index` holds numbers or tags, while the next one has far more distinct values."""
        if self.word_index + 1 >= self.width:
            return False
        pattern = NUMBER if self.width > 2 and most_match(NUMBER, self.words) else _CAPITALS
        next_column = self.columns[self.word_index + 1]
        has_few_values = 2 * len({*self.words}) <= len({*next_column})
        return has_few_values and most_match(pattern, self.words) and not most_match(pattern, next_column)

    @property
    def has_malt_layout(self) -> bool:
        """Whether the columns are MaltParser's: word, tag, head and relation."""
        if self.width != 4 or self.word_index or not most_match(NUMBER, self.columns[2]) or "0" not in self.columns[2]:
            return False
        return not any(most_match(NUMBER, self.columns[index]) or self.holds_entities(index) for index in (1, 3))

    @property
    def has_full_width_comments(self) -> bool:
        """Whether lines such as `# id abc domain=en` are comments, although they have as many fields as a word."""
        rows = [
            row for line in self._all_lines if line.startswith("# ") and len(row := self._split(line)) == self.width
        ]
        if self.width < 2 or not rows:
            return False
        second_values, last_values = {*self.columns[1]}, {*self.columns[-1]}
        return all(row[1].islower() and row[1] not in second_values and row[-1] not in last_values for row in rows)

    def has_language_prefix(self, index: int) -> bool:
        """Return whether every value in a column starts with a language code, as WikiANN's `en:word` does."""
        values = self.columns[index]
        return len(values) >= _MIN_ROWS_FOR_LANGUAGE_PREFIX and all(map(_LANGUAGE_PREFIXED.fullmatch, values))

    def is_unfilled(self, index: int) -> bool:
        return {*self.columns[index]} <= PLACEHOLDERS

    def holds_heads(self, index: int) -> bool:
        return most_match(_HEAD, self.columns[index]) or self.is_unfilled(index)

    def holds_entities(self, index: int) -> bool:
        return is_entity_column(self.columns[index])

    def holds_chunks(self, index: int) -> bool:
        tags = filter(None, map(parse_tag, self.columns[index]))
        return 2 * sum(tag.entity_type in _CHUNK_TYPES for tag in tags) > len(self.columns[index])

    def holds_lemmas(self, index: int) -> bool:
        pairs = zip(self.words, self.columns[index], strict=True)
        return 2 * sum(word[:2].lower() == value[:2].lower() for word, value in pairs) > len(self.words)

    def get_label_candidates(self) -> list[int]:
        """Return the indices of the columns after the word, up to any probabilities that `predict` added."""
        indices = [0] if self.has_labels_first else range(self.word_index + 1, self.width)
        return [*itertools.takewhile(lambda index: not most_match(_PROBABILITY, self.columns[index][:1]), indices)]
