"""Converts CRF++ template files to this library's templates."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from treeler_torch.data.files import Source
from treeler_torch.errors import InputError
from treeler_torch.features.word_lists import iter_nonblank_lines

_MACRO = re.compile(r"%x\[\s*([+-]?\d{1,3})\s*,\s*(\d{1,3})\s*\]")


class CrfppTemplates(NamedTuple):
    templates: list[str]  # over the role `word`
    has_transitions: bool  # whether the file has the template `B`


def read_crfpp_templates(path: Path, column_names: Sequence[str], target: str) -> CrfppTemplates:
    """Read a template file. The macro `%x[row,column]` reads `column_names[column]`, which must not be `target`."""
    templates, has_transitions = [], False
    for location, line in iter_nonblank_lines(Source(path)):
        if line.startswith("#"):
            continue
        macros = [(int(row), int(column)) for row, column in _MACRO.findall(line)]
        if line[0] not in "UB" or "%" in _MACRO.sub("", line):
            raise InputError(f"{location}: expected a CRF++ template such as U00:%x[-1,0] or B, but found {line!r:.60}")
        if line[0] == "B" and macros:
            raise InputError(
                f"{location}: transition scores cannot depend on the words; use a plain B, and a U template for {line}"
            )
        for _, column in macros:
            if column >= len(column_names) or column_names[column] == target:
                names = ", ".join(f"{index} ({name})" for index, name in enumerate(column_names) if name != target)
                raise InputError(f"{location}: column {column} is not an input; the training file has {names}")
        if line[0] == "B":
            has_transitions = True
        else:
            atoms = [f"word{f'[{row:+}]' if row else ''}.{column_names[column]}" for row, column in macros]
            templates.append(" ".join(atoms) or "bias")
    if not templates:
        raise InputError(f"{path}: the file has no U template")
    return CrfppTemplates(list(dict.fromkeys(templates)), has_transitions)
