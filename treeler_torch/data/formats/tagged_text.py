"""Text with one sentence a line, in which each word is joined to its tag: `Dogs/NNS bark/VBP`."""

import re
from collections.abc import Iterator

from treeler_torch.data.corpus import EMPTY, Prediction, Sentences
from treeler_torch.data.files import Chunk, Source
from treeler_torch.data.labels import KnownLabels
from treeler_torch.errors import InputError

_SEPARATORS = "/_|"
_SAMPLED_CHARACTERS = 10_000
_MIN_TAGGED_FRACTION = 0.8  # a few untagged tokens are faults to report
_LINES_PER_CHUNK = 2**13
_TOKEN = re.compile(r"[^ \t\r\n]+")


def detect_tag_separator(head: str) -> str | None:
    """Return the character that joins a word to its tag in nearly every token of `head`, if there is one."""
    lines = [_TOKEN.findall(line) for line in head[:_SAMPLED_CHARACTERS].split("\n")]
    tokens = [token for line in lines for token in line]
    if max(map(len, lines)) < 2:  # a list of paths or identifiers
        return None
    for separator in _SEPARATORS:
        if sum(all(token.rpartition(separator)) for token in tokens) > _MIN_TAGGED_FRACTION * len(tokens):
            return separator
    return None


class TaggedText(Sentences):
    """A chunk of a word/TAG file. The tags are the column `target`.

    Args:
        known_labels: those of the model that predicts. Tags of another kind are named `tag`, and never replaced.
    """

    def __init__(self, chunk: Chunk, separator: str, target: str | None, known_labels: KnownLabels | None) -> None:
        self._chunk, self._separator = chunk, separator
        lines, locations = [], []
        for number, line in enumerate(chunk.decode().split("\n"), start=chunk.first_line):
            if tokens := _TOKEN.findall(line):
                locations.append(f"{chunk.source}:{number}")
                lines.append([self._split_token(token, locations[-1]) for token in tokens])
        if 2 * sum(separator in word for line in lines for word, _ in line) > sum(map(len, lines)):
            raise InputError(f"{locations[0]}: the words have several tags; save them as columns, with one word a line")
        tags = [tag for line in lines for _, tag in line]
        name = target if target and (known_labels is None or known_labels.match(tags)) else "tag"
        sentences = [{"form": [word for word, _ in line], name: [tag for _, tag in line]} for line in lines]
        super().__init__(sentences, locations)

    def serialize_prediction(self, prediction: Prediction) -> bytes:
        if self.word_count and ([*prediction.columns] != self.column_names[1:] or any(prediction[1:])):
            raise InputError(
                f"{self._chunk.source}: word/TAG text has no room for this prediction beside its own tags; add --jsonl"
            )
        tags = iter(next(iter(prediction.columns.values())).tolist())
        text = _TOKEN.sub(
            lambda token: f"{token[0].rpartition(self._separator)[0]}{self._separator}{next(tags) or EMPTY}",
            self._chunk.decode(),
        )
        return self._chunk.data[: self._chunk.start] + text.encode()

    def _split_token(self, token: str, location: str) -> tuple[str, str]:
        word, _, tag = token.rpartition(self._separator)
        if not (word and tag):
            raise InputError(f"{location}: expected word{self._separator}TAG, but found {token[:60]!r}")
        return word.replace("\\/", "/"), tag  # the Penn Treebank escapes a slash within a word


def read_tagged_text(source: Source, target: str | None) -> TaggedText:
    return TaggedText(source.read_all(), detect_tag_separator(source.head) or "/", target, None)


def stream_tagged_text(source: Source, target: str | None, known_labels: KnownLabels) -> Iterator[TaggedText]:
    separator = detect_tag_separator(source.head) or "/"
    return (TaggedText(chunk, separator, target, known_labels) for chunk in source.iter_chunks(lines=_LINES_PER_CHUNK))
