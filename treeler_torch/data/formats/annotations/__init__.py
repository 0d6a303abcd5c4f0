"""The exports of annotation tools, in which entities are character offsets into a text."""

import warnings
from collections.abc import Iterator

from treeler_torch.data.corpus import Record
from treeler_torch.data.formats.annotations import doccano, label_studio, prodigy
from treeler_torch.data.formats.annotations.spans import AnnotatedText
from treeler_torch.data.formats.json_file import JsonFile, JsonRecord
from treeler_torch.errors import InputWarning


def parse_annotated_text(record: Record, location: str) -> AnnotatedText | None:
    """Return the text and entities of a JSON record from any of the tools, or None if it is from none."""
    documents = (tool.parse_record(record, location) for tool in (label_studio, prodigy, doccano))
    return next(filter(None, documents), None)


def iter_usable_records(file: JsonFile) -> Iterator[JsonRecord]:
    """Yield the records that no tool marks as rejected or unannotated, and warn about the others."""
    skipped_count = 0
    for record in file.iter_records():
        value = record.value
        if isinstance(value, dict) and (prodigy.is_rejected(value) or label_studio.is_unannotated(value)):
            skipped_count += 1
        else:
            yield record
    if skipped_count:
        message = f"{file.name}: skipped {skipped_count:,} rejected, ignored or unannotated record(s)"
        warnings.warn(message, InputWarning, stacklevel=2)
