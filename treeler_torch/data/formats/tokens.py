"""Reading a file of tokenised sentences, or raw text, in any format."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.files import BLANK_LINE, Source
from treeler_torch.data.formats.annotations.brat import read_brat
from treeler_torch.data.formats.column_detection import (
    detect_input_layout,
    detect_labelled_layout,
    detect_treebank_layout,
)
from treeler_torch.data.formats.column_sample import ColumnSample
from treeler_torch.data.formats.columns import ColumnFile
from treeler_torch.data.formats.conllu import ConlluFile
from treeler_torch.data.formats.detection import Format, ReadAs, detect_format, list_brat_files, open_source
from treeler_torch.data.formats.raw_text import stream_text
from treeler_torch.data.formats.records import read_json_sentences, stream_json_sentences
from treeler_torch.data.formats.tagged_text import read_tagged_text, stream_tagged_text
from treeler_torch.data.formats.text_detection import could_be_columns, is_raw_text
from treeler_torch.data.formats.word_table import stream_word_table
from treeler_torch.data.labels import KnownLabels, warn_about_similar_labels
from treeler_torch.data.tokenization import Tokenizer
from treeler_torch.errors import InputError

_TABLE_ROWS_PER_CHUNK = 2**15
_FOREIGN_FORMATS = (Format.BRACKETS, Format.MARKUP, Format.FASTTEXT)


def read_tokens(file: Path | Source, columns: Sequence[str] | None = None, target: str | None = None) -> Corpus:
    """Read a whole labelled file.

    Args:
        columns: the config's names for the columns of a column file.
        target: the name that the column of labels gets.
    """
    corpus: Corpus
    if isinstance(file, Path) and (brat_paths := list_brat_files(file)):
        name, corpus = str(file), read_brat(brat_paths)
    else:
        source = file if isinstance(file, Source) else open_source(file)
        name, corpus = source.name, _read_source(source, columns, target)
    if not corpus.word_count:
        raise _build_no_sentences_error(name)
    if target in corpus.column_names and target != "lemma":
        warn_about_similar_labels(corpus[target], corpus.format_location)
    return corpus


def stream_tokens(
    file: Path | Source,
    columns: Sequence[str] | None = None,
    target: str | None = None,
    trained_on: Sequence[str] = (),
    read_as: ReadAs | None = None,
    labels: Mapping[str, Collection[str]] | None = None,
    tokenizer: Tokenizer | None = None,
) -> Iterator[Corpus]:
    """Yield a file to predict on, in chunks. It may be labelled, unlabelled or raw text.

    Args:
        trained_on: the column names of the training file.
        labels: the model's `vocabulary.labels`, by which a column that it may replace is recognised.
    """
    if isinstance(file, Path) and file.suffix.lower() == ".ann":
        raise InputError(
            f"{file}: predict on the text, {file.with_suffix('.txt')}; `score` compares the result with this"
        )
    source = file if isinstance(file, Source) else open_source(file)
    known_labels, word_count = KnownLabels(labels or {}), 0
    file_format = Format.PLAIN if read_as else _detect_token_format(source)
    sample = ColumnSample(source, [*(columns or ()), *trained_on])
    chunks: Iterator[Corpus]
    if file_format is Format.JSON:
        chunks = stream_json_sentences(source, target, tokenizer)
    elif file_format is Format.TAGGED_TEXT:
        chunks = stream_tagged_text(source, target, known_labels)
    elif read_as != "tokens" and (read_as or is_raw_text(sample)):
        chunks = stream_text(source, tokenizer, read_as or "text")
    elif layout := detect_treebank_layout(sample, columns, target):
        chunks = (ConlluFile(chunk, layout) for chunk in source.iter_chunks(BLANK_LINE))
    elif (layout := detect_input_layout(sample, columns, target, trained_on, known_labels)).dialect:
        chunks = stream_word_table(source, layout, layout.dialect, _TABLE_ROWS_PER_CHUNK)
    else:
        chunks = (ColumnFile(chunk, layout) for chunk in source.iter_chunks(BLANK_LINE))
    for corpus in chunks:
        word_count += corpus.word_count
        yield corpus
    if not word_count:
        raise _build_no_sentences_error(source.name)


def _read_source(source: Source, columns: Sequence[str] | None, target: str | None) -> Corpus:
    file_format = _detect_token_format(source)
    if file_format is Format.JSON:
        corpus = read_json_sentences(source, target)
        for name in filter(None, ["form", target]):
            _reject_surrogates(corpus, name)
        return corpus
    sample = ColumnSample(source, [*(columns or ()), *filter(None, [target])])
    if not (columns and len(columns) == sample.width):
        if file_format is Format.TAGGED_TEXT:
            return read_tagged_text(source, target)
        if is_raw_text(sample) and not could_be_columns(sample):
            raise InputError(f"{source.name}:1: this reads as raw text, but labels need a file with one word a line")
    if layout := detect_treebank_layout(sample, columns, target):
        return ConlluFile(source.read_all(BLANK_LINE), layout)
    layout = detect_labelled_layout(sample, columns, target)
    if layout.dialect:
        return next(stream_word_table(source, layout, layout.dialect))
    return ColumnFile(source.read_all(BLANK_LINE), layout)


def _detect_token_format(source: Source) -> Format:
    file_format = detect_format(source)
    if file_format in _FOREIGN_FORMATS:
        raise InputError(f"{source.name}:1: this is {file_format.value}, not CoNLL-U, columns, JSON or raw text")
    return file_format


def _reject_surrogates(corpus: Corpus, name: str) -> None:
    """JSON can hold a lone surrogate, but a saved model and its logs cannot."""
    column = corpus[name]
    is_invalid = column.map_to_array(lambda value: value != value.encode(errors="replace").decode(), bool)
    corpus.raise_at_first_word(np.flatnonzero(is_invalid), lambda word: f"{column[word]!r} has a lone surrogate")


def _build_no_sentences_error(name: str) -> InputError:
    return InputError(f"{name}:1: the file has no sentences")
