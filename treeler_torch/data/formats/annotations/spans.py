"""A text whose entities are character offsets, and its conversion to tagged sentences."""

import bisect
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from treeler_torch.data.corpus import ENTITY
from treeler_torch.data.formats.raw_text import stream_text
from treeler_torch.errors import InputError


class Annotation(NamedTuple):
    """An entity: the characters from `start` up to `end`, exclusive."""

    start: int
    end: int
    entity_type: str
    location: str
    quoted_text: str | None = None  # the file's copy of those characters, if it has one


class AnnotatedText(NamedTuple):
    text: str
    annotations: Sequence[Annotation]

    def to_sentences(self) -> list[dict[str, list[str]]]:
        """Tokenize the text and tag it in IOB2. No word crosses an entity boundary, and no entity a sentence's."""
        entities = self._get_checked_spans()
        entity_starts = [start for start, _, _ in entities]
        sentences: list[dict[str, list[str]]] = []
        previous_index = None
        for start, end, starts_sentence in self._iter_words([bound for span in entities for bound in span[:2]]):
            index = bisect.bisect_right(entity_starts, start) - 1
            is_inside = index >= 0 and start < entities[index][1]
            continues = is_inside and index == previous_index
            if starts_sentence and not continues:
                sentences.append({"form": [], ENTITY: []})
            sentences[-1]["form"].append(unicodedata.normalize("NFC", self.text[start:end]))
            sentences[-1][ENTITY].append(f"{'I' if continues else 'B'}-{entities[index][2]}" if is_inside else "O")
            previous_index = index if is_inside else None
        return sentences

    def _iter_words(self, boundaries: list[int]) -> Iterator[tuple[int, int, bool]]:
        """Yield each word's start and end, and whether it starts a sentence. `boundaries` is sorted."""
        for chunk in stream_text(self.text):
            first_words = set(chunk.offsets.tolist())
            for word, (start, end) in enumerate(zip(chunk.starts.tolist(), chunk.ends.tolist(), strict=True)):
                cuts = boundaries[bisect.bisect_right(boundaries, start) : bisect.bisect_left(boundaries, end)]
                for part_start, part_end in itertools.pairwise(dict.fromkeys([start, *cuts, end])):
                    yield part_start, part_end, word in first_words and part_start == start

    def _get_checked_spans(self) -> list[tuple[int, int, str]]:
        """Return the distinct entities in order, without surrounding white space."""
        spans: list[tuple[int, int, str]] = []
        for start, end, entity_type, location, quoted_text in sorted(self.annotations, key=lambda item: item[:3]):
            covered = self.text[start:end]
            if start < 0 or end > len(self.text) or not covered.strip():
                raise InputError(
                    f"{location}: no word is at characters {start} to {end} of the text's {len(self.text)}"
                )
            if (
                quoted_text is not None
                and quoted_text.replace("\\n", " ").split() != covered.replace("\\n", " ").split()
            ):
                raise InputError(
                    f"{location}: characters {start} to {end} are {covered[:40]!r}, not {quoted_text[:40]!r}; "
                    "offsets must count Unicode code points, including any carriage returns"
                )
            span = end - len(covered.lstrip()), start + len(covered.rstrip()), entity_type.strip()
            if spans[-1:] == [span]:
                continue
            if spans and span[0] < spans[-1][1]:
                other = self.text[spans[-1][0] : spans[-1][1]]
                raise InputError(f"{location}: {covered[:40]!r} overlaps {other[:40]!r}, but a word can have one tag")
            spans.append(span)
        return spans


def parse_annotation(value: Any, location: str) -> Annotation:
    """Parse an entity as any of the JSON exports writes it."""
    match value:
        case (
            [int(start), int(end), str(label)]
            | {"start_offset": int(start), "end_offset": int(end), "label": str(label)}
            | {"start": int(start), "end": int(end), "label": str(label)}
            | {"start": int(start), "end": int(end), "labels": [str(label)]}
        ) if label.strip():
            quoted_text = value.get("text") if isinstance(value, dict) else None
            return Annotation(start, end, label, location, quoted_text if isinstance(quoted_text, str) else None)
    raise InputError(f"{location}: expected an entity with a start, an end and one label, but found {value!r:.80}")
