"""fastText's supervised format: one example a line, with its class in a token such as `__label__sports`."""

import re

from treeler_torch.data.corpus import Record
from treeler_torch.data.formats.tables.text_lines import TextLines
from treeler_torch.errors import InputError

_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)(?:\s?,)?")  # some published corpora put a comma after it


class FastTextLines(TextLines):
    def _parse_line(self, line: str, number: int) -> Record:
        labels = list(dict.fromkeys(_LABEL.findall(line)))
        if len(labels) > 1:
            raise InputError(f"{self.format_location(number)}: the line has {len(labels)} labels, but a text takes one")
        return {"text": _LABEL.sub("", line).strip()} | ({"label": labels[0]} if labels else {})
