"""Raw text as a corpus whose words have character offsets, and its CoNLL-U output."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from treeler_torch.data.corpus import EMPTY, Column, Corpus, Prediction, Record
from treeler_torch.data.files import Chunk, Source
from treeler_torch.data.formats.conllu import ConlluFile
from treeler_torch.data.segmenting import RuleTokenizer
from treeler_torch.data.tokenization import (
    CleanText,
    TextLayout,
    Tokenizer,
    Tokens,
    has_paragraph_break,
    tokenize_sentence_spans,
    tokenize_text,
)

_WINDOW = 2**18  # the number of characters that are tokenized at once
_DEFERRED_SENTENCES = 2  # the last sentences of a window depend on the next, so they are tokenized again with it
_DEFAULT_TOKENIZER = RuleTokenizer()
_SPACE = regex.compile(r"[\s\x00-\x1f]")
_INVALID_SPACES = regex.compile(r"[\s\x00-\x1f]{2,}|[\x00-\x1f\x85\u2028\u2029]")  # in a field of CoNLL-U
_EMPTY_FIELDS = "\t_" * 7


class TextPosition(NamedTuple):
    """The numbers of characters, lines and sentences before a chunk of a text."""

    characters: int = 0
    lines: int = 0
    sentences: int = 0


_TEXT_START = TextPosition()


class Text(Corpus):
    """A chunk of a text. Word `i` is in the token from `starts[i]` up to `ends[i]` of the whole text."""

    def __init__(
        self,
        text: str,
        tokens: Tokens,
        source: str,
        position: TextPosition = _TEXT_START,
        marks_paragraphs: bool = False,
    ) -> None:
        self._text, self._tokens, self._source = text, tokens, source
        self._position, self._marks_paragraphs = position, marks_paragraphs
        word_counts = np.ones(len(tokens.starts), np.int64)
        word_counts[list(tokens.multiwords)] = list(map(len, tokens.multiwords.values()))
        self._first_tokens = np.insert(np.flatnonzero(tokens.ends_sentence) + 1, 0, 0)  # [sentences + 1]
        super().__init__(np.cumulative_sum(word_counts, include_initial=True)[self._first_tokens])
        self.starts, self.ends = np.repeat([tokens.starts, tokens.ends], word_counts, axis=1) + position.characters

    def get_text(self, start: int, end: int) -> str:
        """Return the characters between two offsets, such as `starts[first_word]` and `ends[last_word]`."""
        return self._text[start - self._position.characters : end - self._position.characters]

    def format_location(self, word: int) -> str:
        line_count = self._text.count("\n", 0, self.starts[word] - self._position.characters)
        return f"{self._source}:{self._position.lines + line_count + 1}"

    def serialize_prediction(self, prediction: Prediction) -> memoryview:
        """Return the sentences in CoNLL-U."""
        chunk = Chunk("".join(self._iter_conllu_lines()).encode(), self._source)
        return ConlluFile(chunk).serialize_prediction(prediction)

    def _iter_conllu_lines(self) -> Iterator[str]:
        """Yield the CoNLL-U lines of the sentences, with only FORM and MISC filled."""
        tokens, forms = self._tokens, self._get_token_forms().tolist()
        gaps = list(map(self._text.__getitem__, map(slice, tokens.ends.tolist(), [*tokens.starts[1:].tolist(), None])))
        is_spaced = [gap == " " or bool(gap and _SPACE.search(gap)) for gap in gaps]
        is_spaced[-1] = not gaps[-1] or bool(_SPACE.match(gaps[-1].lstrip("\u200b\ufeff") or " "))
        sentences = itertools.pairwise(self._first_tokens.tolist())
        for number, (first, last) in enumerate(sentences, self._position.sentences + 1):
            gap_before = gaps[first - 1] if first else self._text[: tokens.starts[0]]
            if self._marks_paragraphs and (number == 1 or has_paragraph_break(gap_before)):
                yield "# newpar\n"
            text = "".join([forms[index] + " " * is_spaced[index] for index in range(first, last)])
            yield f"# sent_id = {number}\n# text = {text.rstrip()}\n"
            word_id = 1
            for index in range(first, last):
                misc = EMPTY if is_spaced[index] else "SpaceAfter=No"
                words = tokens.multiwords.get(index)
                token_id = f"{word_id}-{word_id + len(words) - 1}" if words else word_id
                yield f"{token_id}\t{forms[index]}{_EMPTY_FIELDS}\t{misc}\n"
                if words:
                    yield from (f"{word_id + offset}\t{word}{_EMPTY_FIELDS}\t_\n" for offset, word in enumerate(words))
                word_id += len(words) if words else 1
            yield "\n"

    def _get_input_records(self) -> list[Record]:
        forms, starts, ends = self["form"].tolist(), self.starts.tolist(), self.ends.tolist()
        return [
            {
                "text": self.get_text(starts[first], ends[last - 1]),
                "form": forms[first:last],
                "start": starts[first:last],
                "end": ends[first:last],
            }
            for first, last in itertools.pairwise(self.offsets.tolist())
        ]

    def _read_column(self, name: str) -> Column:
        if name != "form":
            return Column.empty(self.word_count)
        forms, multiwords = self._get_token_forms(), self._tokens.multiwords
        if not multiwords:
            return forms
        return Column.from_values(
            word for index, form in enumerate(forms.tolist()) for word in multiwords.get(index, (form,))
        )

    def _get_token_forms(self) -> Column:
        """Return each token's text as CoNLL-U requires it: in NFC, and with single spaces."""
        spans = map(slice, self._tokens.starts.tolist(), self._tokens.ends.tolist())
        return Column.from_values(map(self._text.__getitem__, spans)).map_values(
            lambda form: unicodedata.normalize("NFC", form if form.isalpha() else _INVALID_SPACES.sub(" ", form))
        )


def stream_text(text: str | Source, tokenizer: Tokenizer | None = None, layout: TextLayout = "text") -> Iterator[Text]:
    """Split a string or a file into sentences and words, and yield non-empty chunks of bounded size."""
    tokenizer = tokenizer or _DEFAULT_TOKENIZER
    if isinstance(text, Source):
        return _tokenize_windows(text.iter_text_blocks(), text.name, tokenizer, layout)
    windows = (text[start : start + _WINDOW] for start in range(0, len(text), _WINDOW))
    return _tokenize_windows(windows, "the text", tokenizer, layout)


def tokenize_sentences(sentences: Sequence[str], tokenizer: Tokenizer | None = None) -> list[Record]:
    """Return the `form`, `start` and `end` of the words of each sentence, with offsets into that sentence."""
    text = "\n".join(sentences)
    bounds, clean = np.cumsum([0, *(len(sentence) + 1 for sentence in sentences)]), CleanText(text)
    spans = list(itertools.pairwise(clean.convert_offsets(bounds).tolist()))
    corpus = Text(text, tokenize_sentence_spans(clean, tokenizer or _DEFAULT_TOKENIZER, spans), "the text")
    forms, word_bounds = corpus["form"].tolist(), np.searchsorted(corpus.starts, bounds)
    starts, ends = ([corpus.starts, corpus.ends] - np.repeat(bounds[:-1], np.diff(word_bounds))).tolist()
    return [
        {"form": forms[first:last], "start": starts[first:last], "end": ends[first:last]}
        for first, last in itertools.pairwise(word_bounds.tolist())
    ]


def _tokenize_windows(windows: Iterable[str], source: str, tokenizer: Tokenizer, layout: TextLayout) -> Iterator[Text]:
    text, position = "", _TEXT_START
    for window, next_window in itertools.pairwise(itertools.chain(windows, [None])):
        text += window or ""
        tokens = tokenize_text(text, tokenizer, layout)
        first_tokens = [0, *(np.flatnonzero(tokens.ends_sentence) + 1).tolist()]
        sentence_count = len(first_tokens) - 1
        if next_window is not None:
            sentence_starts = tokens.starts[first_tokens[:-1]]
            sentence_count -= int((len(text) - sentence_starts[-_DEFERRED_SENTENCES:] <= _WINDOW).sum())
        token_count, end = first_tokens[sentence_count], max(0, len(text) - _WINDOW)
        if token_count:
            yield Text(text, tokens.truncate(token_count), source, position, tokenizer.marks_paragraphs)
            end = max(end, int(tokens.ends[token_count - 1]))
        position = TextPosition(
            position.characters + end, position.lines + text.count("\n", 0, end), position.sentences + sentence_count
        )
        text = text[end:]
