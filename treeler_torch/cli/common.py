"""What several commands share."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelDirectory = Annotated[Path, Argument(metavar="DIR", help="The directory of a trained model.")]
Device = Annotated[str, Option("--device", metavar="DEVICE", help="cpu, cuda, cuda:N, mps or auto.")]

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret, other than tab and line feed, by Python escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_text(text: str = "") -> None:
    """Print a line that may contain labels or words from a user's file."""
    print(escape_control_characters(text))


def format_metrics(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.2f}" for name, value in metrics.items())


def print_table(rows: Sequence[Mapping[str, object]], float_format: str = ".2f") -> None:
    """Print `rows` under their keys, followed by a blank line. Numbers are aligned right, and text left."""
    if not rows:
        return
    columns = []
    for heading, first_value in rows[0].items():
        values = [heading, *(row[heading] for row in rows)]
        cells = [format(value, float_format) if isinstance(value, float) else str(value) for value in values]
        cells = list(map(escape_control_characters, cells))
        width, align = max(map(len, cells)), str.ljust if isinstance(first_value, str) else str.rjust
        columns.append([align(cell, width) for cell in cells])
    print(*("  ".join(line).rstrip() for line in zip(*columns, strict=True)), sep="\n", end="\n\n")
