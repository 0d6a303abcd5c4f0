"""A self-contained page that draws each sentence's entities, arcs and relations. It has no script."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jinja2

from treeler_torch.tasks.relations.modality import ASSERTED
from treeler_torch.workflows.extraction.pipeline import Json

MAX_SENTENCES = 1_000

# In pixels. The diagram's font is monospaced, so that widths are known without a browser.
_CHARACTER, _LABEL_CHARACTER, _WORD_GAP, _MARGIN, _ARC_STEP, _RELATION_STEP = 8.5, 6.2, 22, 12, 19, 24
_GOLDEN_ANGLE = 137.5  # hues so far apart never repeat, and spread evenly


class Arrow(NamedTuple):
    """An arrow between two x coordinates on the line of words."""

    start: float
    end: float
    label: str
    probability: float
    supports: bool = False  # whether it is on a relation's path
    height: int = 0


class Diagram(NamedTuple):
    width: float
    above: int  # the height of the arcs
    below: int  # and of the relations
    words: list[tuple[float, str]]  # centred there
    entities: list[tuple[float, float, Json]]  # from and to
    arcs: list[Arrow]
    relations: list[Arrow]


def draw_page(title: str, records: Iterator[Json]) -> Iterator[str]:
    """Yield the page's HTML for the first `MAX_SENTENCES` records, which must have `words` and `arcs`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"diagram": _layout_diagram, "stretches": _split_at_entities, "percent": "{:.0%}".format}
    environment.filters["label"] = format_relation_label
    # By order of first appearance, so that the few types of a short text differ the most.
    hues: defaultdict[str, int] = defaultdict(lambda: round(len(hues) * _GOLDEN_ANGLE) % 360)
    shown = itertools.islice(records, MAX_SENTENCES)
    template = environment.get_template("page.html")
    return template.generate(title=title, records=shown, hues=hues, count_rest=lambda: sum(1 for _ in records))


def _split_at_entities(record: Json) -> Iterator[tuple[str, Json | None]]:
    """Yield the segments of a sentence's text, each with its entity or None."""
    offset = 0
    for entity in record["entities"]:
        yield record["text"][offset : entity["start"] - record["start"]], None
        yield entity["text"], entity
        offset = entity["end"] - record["start"]
    yield record["text"][offset:], None


def _layout_diagram(record: Json) -> Diagram:
    words = record["words"]
    starting, ending = ({word[key]: index for index, word in enumerate(words)} for key in ("start", "end"))
    spans = [(starting[entity["start"]], ending[entity["end"]]) for entity in record["entities"]]
    widths = [max(_get_display_width(word["text"]), 2) * _CHARACTER + _WORD_GAP for word in words]
    for (first, last), entity in zip(spans, record["entities"], strict=True):  # room for the type's name
        needed = (_get_display_width(entity["type"]) * _LABEL_CHARACTER + _WORD_GAP) / (last - first + 1)
        widths[first : last + 1] = [max(width, needed) for width in widths[first : last + 1]]
    edges = list(itertools.accumulate(widths, initial=float(_MARGIN)))
    centres = [(left + right) / 2 for left, right in itertools.pairwise(edges)]
    boxes = [(edges[first] + 3, edges[last + 1] - 3) for first, last in spans]

    paths = [relation["path"]["words"] for relation in record["relations"] if relation["path"]]
    steps = {frozenset(starting[word["start"]] for word in step) for path in paths for step in itertools.pairwise(path)}
    arcs = [
        Arrow(centres[head], centres[word], label, probability, supports={head, word} in steps)
        for head, word, label, probability in record["arcs"]
    ]
    relations = [
        Arrow(
            sum(boxes[relation["head"]]) / 2,
            sum(boxes[relation["tail"]]) / 2,
            format_relation_label(relation),
            relation["probability"],
        )
        for relation in record["relations"]
    ]
    arcs, relations = _stack_arrows(arcs, _ARC_STEP), _stack_arrows(relations, _RELATION_STEP)
    return Diagram(
        edges[-1] + _MARGIN,
        max((arrow.height for arrow in arcs), default=0),
        max((arrow.height for arrow in relations), default=0),
        [(centre, word["text"]) for centre, word in zip(centres, words, strict=True)],
        [(*box, entity) for box, entity in zip(boxes, record["entities"], strict=True)],
        arcs,
        relations,
    )


def format_relation_label(relation: Json) -> str:
    """Return the relation's type, followed by its modality unless the sentence asserts it."""
    return (
        relation["type"] if relation["modality"] in (None, ASSERTED) else f"{relation['type']} ({relation['modality']})"
    )


def _stack_arrows(arrows: Iterable[Arrow], step: int) -> list[Arrow]:
    """Give each arrow a height `step` greater than that of any shorter arrow that it overlaps."""
    stacked: list[Arrow] = []
    for arrow in sorted(arrows, key=lambda arrow: abs(arrow.end - arrow.start)):
        left, right = sorted(arrow[:2])
        under = (other.height for other in stacked if min(other[:2]) < right and max(other[:2]) > left)
        stacked.append(arrow._replace(height=max(under, default=0) + step))
    return stacked


def _get_display_width(text: str) -> int:
    """Return the width of `text` in cells of a monospaced font."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
