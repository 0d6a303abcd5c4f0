"""Distinguishing raw text from a file with one word a line. A damaged column file must not be read as text."""

import re

from treeler_torch.data.formats.column_sample import ColumnSample, most_match
from treeler_torch.data.labels import is_entity_tag
from treeler_torch.errors import InputError

_TOKEN_SUFFIXES = (".conll", ".conllu", ".conllup", ".conllx", ".cupt", ".iob", ".iob2", ".bio")
_TOKEN_LINE = re.compile(r"^(-DOCSTART-|# sent_id =|\d+(\t[^\t\n]+){4})", re.MULTILINE)
_DELIMITED_LINE = re.compile(r"[^\s,;|]+[,;|]\S*[^\s,;|]")
_QUOTED = re.compile(r'".+"')
_UPPER_CASE_TAG = re.compile(r"[A-Z][A-Z0-9$+-]*|_")
_SENTENCE = re.compile(r""".*(\w ?[.!?]["”’')]?|.[。！？।].*)""")

_MAX_SPACES_IN_TOKEN = 3
_MIN_LINES_FOR_REGULARITY = 10


def is_raw_text(sample: ColumnSample) -> bool:
    """Return whether the file is raw text. Raise `InputError` if it is ambiguous, or an unsupported kind of table."""
    source = sample.source
    if sample.dialect or sample.declared_names:
        return False
    if source.suffix == ".csv" or (len(sample.lines) > 1 and most_match(_DELIMITED_LINE, sample.lines)):
        raise InputError(
            f"{source.name}:1: the columns must be separated by tabs or spaces; "
            "those separated by , ; or | need a header such as sentence_id,word,tag"
        )
    if sample.width > 1 and all(most_match(_QUOTED, column) for column in sample.columns):
        raise InputError(f"{source.name}:1: every field is in quotation marks; save the file without them")
    if _TOKEN_LINE.search(source.head) or source.suffix in _TOKEN_SUFFIXES:
        return False
    if sample.separator == " ":
        return most_match(_SENTENCE, sample.lines) or not (_has_tag_column(sample) or _is_regular(sample))
    return _is_text_without_spaces(sample)


def could_be_columns(sample: ColumnSample) -> bool:
    """Return whether most lines have the same number of fields and do not end as sentences do."""
    return 3 * len(sample.words) >= 2 * len(sample.lines) and not most_match(_SENTENCE, sample.lines)


def _has_tag_column(sample: ColumnSample) -> bool:
    """Return whether one of the first three fields, or the last, is a tag on most lines."""
    words, *columns = ([row[index % len(row)] for row in sample.rows] for index in (sample.word_index, 0, 1, 2, -1))
    if any(
        2 * sum(value[0].isupper() and is_entity_tag(value) for value in column) > len(column) for column in columns
    ):
        return True
    if len(words) == 1 or most_match(_UPPER_CASE_TAG, words):
        return False
    # Short lines of prose may end in acronyms, but unlike tags those do not repeat.
    return any(
        most_match(_UPPER_CASE_TAG, column) and (sample.width == 2 or len({*column}) < len(column))
        for column in columns
    )


def _is_regular(sample: ColumnSample) -> bool:
    """Return whether there are many lines of equal width, with blank lines among them or few distinct last fields."""
    line_count = len(sample.lines)
    if line_count < _MIN_LINES_FOR_REGULARITY or not could_be_columns(sample):
        return False
    has_sentences = 0 < sample.blank_line_count < line_count / 2
    return has_sentences or 2 * len({*sample.columns[-1]}) < len({*sample.words})


def _is_text_without_spaces(sample: ColumnSample) -> bool:
    """Decide for a file in which most lines have a tab or a single word."""
    words = sample.words
    prose = [
        word for word in words if word.count(" ") > _MAX_SPACES_IN_TOKEN or (" " in word and _SENTENCE.fullmatch(word))
    ]
    if sample.width == 1:
        is_mostly_prose = 2 * len(" ".join(prose).split()) > len(" ".join(words).split())
        if len(sample.lines) == 1 or is_mostly_prose or most_match(_SENTENCE, words):
            return True
    if 2 * len(prose) > len(words) or (prose and sample.width == 1):
        line = sample.source.head.count("\n", 0, sample.source.head.find(prose[0])) + 1
        raise InputError(
            f"{sample.source.name}:{line}: the file is laid out with one word a line, but {prose[0][:40]!r} reads as "
            "a sentence; to predict on it, choose with --read-as text or --read-as tokens"
        )
    return False
