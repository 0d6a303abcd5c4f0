"""Prodigy's exports: a `text` with `spans`, and the annotator's `answer`."""

from treeler_torch.data.corpus import Record
from treeler_torch.data.formats.annotations.spans import AnnotatedText, parse_annotation


def is_rejected(record: Record) -> bool:
    """Return whether the annotator marked the record's labels as wrong, or skipped it."""
    return record.get("answer") in ("reject", "ignore")


def parse_record(record: Record, location: str) -> AnnotatedText | None:
    """Return None if `record` is not in this format."""
    spans = record.get("spans", [] if record.get("answer") == "accept" else None)
    if not isinstance(spans, list) or not isinstance(record.get("text"), str):
        return None
    return AnnotatedText(record["text"], [parse_annotation(span, location) for span in spans])
