"""brat's standoff format (https://brat.nlplab.org/standoff.html): a `.txt` file, with its entities in a `.ann` file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from treeler_torch.data.corpus import Sentences
from treeler_torch.data.files import Source
from treeler_torch.data.formats.annotations.spans import AnnotatedText, Annotation
from treeler_torch.errors import InputError

_ENTITY_LINE = re.compile(r"T\S*\s+(\S+) (\d{1,12}) (\d{1,12})(?:\s+(.*))?")
_OTHER_LINE = re.compile(r"[REAMN#*]\S*\s")  # relations, events, attributes, normalisations and notes


def read_brat(annotation_paths: Sequence[Path]) -> Sentences:
    """Read the entities of these `.ann` files as tagged sentences."""
    sentences, locations = [], []
    for path in annotation_paths:
        text_source = Source(path.with_suffix(".txt"))
        document = AnnotatedText(text_source.read_text(), list(_iter_annotations(path))).to_sentences()
        sentences += document
        locations += [f"{text_source.name}: sentence {index + 1}" for index in range(len(document))]
    return Sentences(sentences, locations)


def _iter_annotations(path: Path) -> Iterator[Annotation]:
    lines = Source(path).iter_lines() if path.read_bytes().strip() else ()  # empty if the text has no entities
    for number, line in enumerate(lines, start=1):
        if match := _ENTITY_LINE.fullmatch(line.strip()):
            yield Annotation(int(match[2]), int(match[3]), match[1], f"{path}:{number}", match[4])
        elif line.strip() and not _OTHER_LINE.match(line):
            expected = "an entity with one continuous span, as in 'T1<tab>PER 0 7<tab>Ann Lee'"
            raise InputError(f"{path}:{number}: expected {expected}, but found {line.strip()[:60]!r}")
