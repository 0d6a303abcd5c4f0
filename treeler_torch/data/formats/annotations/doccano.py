"""doccano's exports, and Label Studio's JSON-MIN: a `text`, with entities as `[start, end, label]` or as objects."""

from treeler_torch.data.corpus import Record
from treeler_torch.data.formats.annotations.spans import AnnotatedText, parse_annotation

_ENTITY_KEYS = ("label", "labels", "entities")


def parse_record(record: Record, location: str) -> AnnotatedText | None:
    """Return None if `record` is not in this format."""
    lists = [record[key] for key in _ENTITY_KEYS if isinstance(record.get(key), list)]
    lists = [items for items in lists if all(isinstance(item, list | dict) for item in items)]
    if not lists or not isinstance(record.get("text"), str):
        return None
    return AnnotatedText(record["text"], [parse_annotation(item, location) for items in lists for item in items])
