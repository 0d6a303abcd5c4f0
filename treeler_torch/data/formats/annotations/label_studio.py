"""Label Studio's JSON export: tasks with `data` and `annotations`."""

from typing import Any

from treeler_torch.data.corpus import Record
from treeler_torch.data.formats.annotations.spans import AnnotatedText, parse_annotation
from treeler_torch.errors import InputError


def get_text(record: Record) -> str | None:
    """Return a task's text: `data.text`, or the only string in `data`. Return None if there is none."""
    data = record["data"] if isinstance(record.get("data"), dict) else {}
    texts = [value for value in ([data["text"]] if "text" in data else data.values()) if isinstance(value, str)]
    return texts[0] if len(texts) == 1 else None


def is_unannotated(record: Record) -> bool:
    """Return whether `record` is a task that no annotator has completed."""
    return "data" in record and isinstance(record.get("annotations"), list) and not _get_results(record)


def parse_record(record: Record, location: str) -> AnnotatedText | None:
    """Return None if `record` is not in this format. Several annotations must agree, unless one is the ground truth."""
    if (text := get_text(record)) is None or not isinstance(record.get("annotations"), list):
        return None
    versions = [
        [parse_annotation(item.get("value"), location) for item in result if item.get("type") == "labels"]
        for result in _get_results(record)
    ]
    if len({frozenset(annotation[:3] for annotation in version) for version in versions}) > 1:
        raise InputError(f"{location}: the task's annotations disagree; keep one, or mark one as the ground truth")
    return AnnotatedText(text, versions[0])


def _get_results(record: Record) -> list[list[dict[str, Any]]]:
    """Return the `result` of each completed annotation, or of the ground truth if one is marked."""
    completed = [
        annotation
        for annotation in record["annotations"]
        if isinstance(annotation, dict)
        and isinstance(annotation.get("result"), list)
        and not annotation.get("was_cancelled")
    ]
    selected = [annotation for annotation in completed if annotation.get("ground_truth")] or completed
    return [[item for item in annotation["result"] if isinstance(item, dict)] for annotation in selected]
