"""Files of bracketed constituency trees, with any white space between the brackets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from treeler_torch.data.brackets.trees import BITS, TAGS, TREE, unescape_words
from treeler_torch.data.corpus import Column, Corpus, Prediction, Record
from treeler_torch.data.files import MAX_RECORD_BYTES, Chunk, Source
from treeler_torch.data.formats.bracket_scanner import scan_trees
from treeler_torch.data.formats.detection import Format, ReadAs, detect_format
from treeler_torch.data.formats.fields import intern_spans
from treeler_torch.data.formats.records import Records
from treeler_torch.data.formats.tokens import stream_tokens
from treeler_torch.data.tokenization import Tokenizer
from treeler_torch.errors import InputError

_LINES_PER_CHUNK = 2**13


class _TreeWriter(Corpus):
    def serialize_prediction(self, prediction: Prediction) -> bytes:
        """Return a line for each sentence: its tree, then after tabs its probability and its k-best list, if any."""
        lines = [[tree] for tree in prediction.columns[TREE].tolist()]
        for probabilities in prediction.probabilities.values():
            for line, probability in zip(lines, probabilities.tolist(), strict=True):
                line.append(f"{probability:.4g}")
        for columns, probabilities in prediction.k_best:
            for line, tree, probability in zip(lines, columns[TREE].tolist(), probabilities.tolist(), strict=True):
                line += [] if math.isnan(probability) else [tree, f"{probability:.4g}"]
        return "".join("\t".join(line) + "\n" for line in lines).encode()


class BracketFile(_TreeWriter):
    """The complete trees in a chunk of a file, without empty elements. `-LRB-` and `-RRB-` in words are unescaped."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk, self._scan = chunk, scan_trees(chunk)
        super().__init__(self._scan.offsets, ["form", TAGS, BITS])

    @classmethod
    def from_trees(cls, trees: Column) -> Self:
        """Parse a column that has a tree as text for each sentence."""
        return cls(Chunk("\n".join(trees.tolist()).encode(), "the trees"))

    def format_location(self, word: int) -> str:
        return self._chunk.format_location(self._scan.forms[word, 0])

    def get_remainder(self) -> Chunk:
        """Return the incomplete tree at the end of the chunk. It is empty if there is none."""
        chunk, start = self._chunk, self._scan.remainder_start
        return Chunk(chunk.data[start:], chunk.source, chunk.first_line + chunk.data.count(b"\n", 0, start))

    def _get_input_records(self) -> list[Record]:
        return self._split_by_sentence({name: self[name].tolist() for name in ("form", TAGS)})

    def _read_column(self, name: str) -> Column:
        if name == "form":
            return unescape_words(intern_spans(self._chunk.data, self._scan.forms))
        if name == TAGS:
            return intern_spans(self._chunk.data, self._scan.tags)
        return intern_spans(self._scan.bit_text, self._scan.bits) if name == BITS else Column.empty(self.word_count)


class _TokensAsTrees(_TreeWriter):
    """A chunk of a file in another format, whose predictions are written as trees."""

    is_lossless = False

    def __init__(self, corpus: Corpus) -> None:
        super().__init__(corpus.offsets, corpus.column_names)
        self._corpus = corpus

    def format_location(self, word: int) -> str:
        return self._corpus.format_location(word)

    def to_records(self, prediction: Prediction) -> list[Record]:
        return self._corpus.to_records(prediction)

    def _read_column(self, name: str) -> Column:
        return self._corpus[name]


def read_brackets(source: Source) -> BracketFile:
    """Read a whole file of trees."""
    trees = BracketFile(source.read_all())
    _check_end_of_file(trees.get_remainder(), len(trees))
    return trees


def stream_brackets(source: Source) -> Iterator[BracketFile]:
    """Yield a file of trees in chunks."""
    remainder, tree_count = Chunk(b"", source.name), 0
    for chunk in source.iter_chunks(lines=_LINES_PER_CHUNK):
        trees = BracketFile(replace(remainder, data=remainder.data + chunk.data))
        remainder, tree_count = trees.get_remainder(), tree_count + len(trees)
        if len(remainder.data) > MAX_RECORD_BYTES:
            break
        if len(trees):
            yield trees
    _check_end_of_file(remainder, tree_count)


def stream_for_trees(
    source: Source, columns: Sequence[str] | None, read_as: ReadAs | None = None, tokenizer: Tokenizer | None = None
) -> Iterator[Corpus]:
    """Yield a file of any format in chunks whose predictions are written as trees. JSON gains a key instead."""
    if read_as is None and detect_format(source) is Format.BRACKETS:
        return stream_brackets(source)
    chunks = stream_tokens(source, columns, read_as=read_as, tokenizer=tokenizer)
    return (corpus if isinstance(corpus, Records) else _TokensAsTrees(corpus) for corpus in chunks)


def _check_end_of_file(remainder: Chunk, tree_count: int) -> None:
    if remainder.data:
        raise InputError(f"{remainder.format_location(0)}: the tree that starts here is never closed; is a ) missing?")
    if not tree_count:
        raise InputError(f"{remainder.source}:1: the file has no trees")
