"""The files of SemEval-2010 task 8: sentences with two marked nominals, and answer keys."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from unicodedata import normalize

from treeler_torch.data.corpus import Prediction, Record
from treeler_torch.data.files import Source
from treeler_torch.data.formats.detection import SEMEVAL_MARKER, Format, detect_format
from treeler_torch.data.relations import RELATIONS, UNTYPED, Mention, Relation, RelationCorpus, build_word_corpus
from treeler_torch.data.segmenting import find_word_spans
from treeler_torch.errors import InputError, build_unknown_name_error

OTHER = "Other"

_LABEL = re.compile(r"([^\s()]+)\((e1,e2|e2,e1)\)")
_ID_AND_CONTENT = re.compile(r"([^\s\"<]+)\s+(.*)", re.DOTALL)


@dataclass
class Example:
    location: str
    id: str
    tokens: Sequence[str]
    nominals: tuple[Mention, Mention]  # e1 and e2
    line: str  # of the sentence, as in the file
    label: str | None = None
    trailing_lines: list[str] = field(default_factory=list)  # the comment and blank lines after the label

    def get_relations(self) -> list[Relation]:
        match = _LABEL.fullmatch(self.label or OTHER)
        return [Relation(match[1], *self.nominals[:: 1 if match[2] == "e1,e2" else -1])] if match else []


class Answer(NamedTuple):
    label: str
    location: str


class Examples(RelationCorpus):
    """Consecutive examples of a file."""

    def __init__(self, examples: Sequence[Example]) -> None:
        words = build_word_corpus([example.tokens for example in examples], [example.location for example in examples])
        is_labelled = all(example.label for example in examples)
        relations = [example.get_relations() for example in examples] if is_labelled else None
        super().__init__(words, [example.nominals for example in examples], relations)
        self.examples = examples

    def to_records(self, prediction: Prediction) -> list[Record]:
        """Return each ID with its predicted label, and the probability of a label other than `Other`."""
        probabilities, records = iter(prediction.probabilities.get(RELATIONS, ())), []
        for example, relations in zip(self.examples, prediction.columns[RELATIONS].values, strict=True):
            record: Record = {"id": example.id, "label": OTHER}
            for relation_type, head, _ in relations:
                record["label"] = f"{relation_type}({'e1,e2' if head == example.nominals[0] else 'e2,e1'})"
                record |= {"probability": round(float(next(probabilities)), 4)} if prediction.probabilities else {}
            records.append(record)
        return records

    def serialize_prediction(self, prediction: Prediction) -> bytes:
        """Return each sentence's line, its predicted label, and the lines that followed its own label."""
        if prediction.probabilities:
            raise InputError("SemEval's format has no field for probabilities; add --jsonl")
        lines = []
        for example, record in zip(self.examples, self.to_records(prediction), strict=True):
            ending = "\r\n" if example.line.endswith("\r\n") else "\n"
            lines += [example.line.removesuffix(ending), ending, record["label"], ending, *example.trailing_lines]
        return "".join(lines).encode()


def get_relation_name(label: str) -> str:
    """Return a label without its direction: `Cause-Effect` for `Cause-Effect(e2,e1)`."""
    return label.partition("(")[0]


def iter_examples(source: Source) -> Iterator[Example]:
    """Parse the records: an ID and a sentence, optionally followed by a label and a comment."""
    example = None
    for number, line in enumerate(source.iter_lines(), start=1):
        location, content = f"{source.name}:{number}", line.strip()
        if not content or (example and content.lower().startswith("comment:")):
            if example:
                example.trailing_lines.append(line)
        elif example and example.label is None and not (SEMEVAL_MARKER.search(content) or '"' in content):
            example.label = _parse_label(content, location)
        else:
            if example:
                yield example
            example = _parse_example(line, location)
    if example:
        yield example


def read_answers(source: Source, relations: Collection[str] | None = None) -> dict[str, Answer]:
    """Return the answers by ID, from records or from an answer key. Labels must be in `relations`, if it is given."""
    answers: dict[str, Answer] = {}
    for example_id, answer in _iter_answers(source):
        name = get_relation_name(answer.label)
        if relations is not None and name != OTHER and name not in relations:
            raise InputError(f"{answer.location}: {build_unknown_name_error('relation', name, relations)}")
        if example_id in answers:
            raise InputError(
                f"{answer.location}: id {example_id} already has a label, at {answers[example_id].location}"
            )
        answers[example_id] = answer
    return answers


def require_label(example: Example) -> str:
    if example.label is None:
        raise InputError(f"{example.location}: no label follows the sentence, but training and evaluation need one")
    return example.label


def _iter_answers(source: Source) -> Iterator[tuple[str, Answer]]:
    if detect_format(source) is Format.SEMEVAL:
        yield from ((example.id, Answer(require_label(example), example.location)) for example in iter_examples(source))
        return
    for number, line in enumerate(source.iter_lines(), start=1):
        location = f"{source.name}:{number}"
        if match := _ID_AND_CONTENT.fullmatch(line.strip()):
            yield match[1], Answer(_parse_label(match[2], location), location)
        elif line.strip():
            raise InputError(f"{location}: expected an id, a tab and a label")


def _parse_label(text: str, location: str) -> str:
    if text.lower() == OTHER.lower():
        return OTHER
    if not _LABEL.fullmatch(text):
        raise InputError(f"{location}: {text[:60]!r} is not a label: write Other, Name(e1,e2) or Name(e2,e1)")
    return normalize("NFC", text)


def _parse_example(line: str, location: str) -> Example:
    match = _ID_AND_CONTENT.fullmatch(line.strip())
    if not match or not (match[1].isdecimal() or match[2].startswith('"')):
        raise InputError(f"{location}: expected an id, a tab and a sentence in double quotes")
    sentence = match[2][1:-1] if match[2][0] == match[2][-1] == '"' else match[2]
    parts = SEMEVAL_MARKER.split(sentence)
    markers = [marker.lower() for marker in parts[1::2]]
    if markers not in (["<e1>", "</e1>", "<e2>", "</e2>"], ["<e2>", "</e2>", "<e1>", "</e1>"]):
        raise InputError(f"{location}: the sentence needs <e1>...</e1> and <e2>...</e2>, once each and not nested")
    tokens, ends = [], []
    for text in parts[::2]:
        tokens += [text[start:end] for start, end in find_word_spans(text)]
        ends.append(len(tokens))
    if ends[0] == ends[1] or ends[2] == ends[3]:
        raise InputError(f"{location}: a pair of markers has no word between them")
    left, right = Mention(ends[0], ends[1], UNTYPED), Mention(ends[2], ends[3], UNTYPED)
    return Example(location, match[1], tokens, (left, right) if markers[0] == "<e1>" else (right, left), line)
