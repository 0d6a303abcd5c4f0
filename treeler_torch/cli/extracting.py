"""The commands that find entities and relations in raw text."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from treeler_torch.cli.common import Device, ModelDirectory


def extract(
    model: ModelDirectory,
    file: Annotated[Path, Argument(metavar="FILE", help="Raw text or a saved web page; - is standard input.")],
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="OUT", help="JSON Lines, or a table if named .csv or .tsv; - is standard output."
        ),
    ] = Path("-"),
    html: Annotated[Path | None, Option(metavar="PAGE", help="Also draw the result as a web page.")] = None,
    no_filter: Annotated[bool, Option("--no-filter", help="Analyse every sentence, on any subject.")] = False,
    min_probability: Annotated[
        float | None,
        Option(min=0, max=1, metavar="P", help="Omit less probable relations.", show_default="the model's"),
    ] = None,
    include_negated: Annotated[bool, Option("--include-negated", help="Also write negated relations.")] = False,
    device: Device = "cpu",
) -> None:
    """Find the entities in a text, and the relations between them."""
    from treeler_torch import workflows
    from treeler_torch.workflows.extraction.files import extract_file
    from treeler_torch.workflows.extraction.pipeline import Selection

    selection = Selection(not no_filter, min_probability, include_negated)
    kept, read = extract_file(workflows.load(model, device).task, file, output, html, selection)
    if kept < read:
        print(f"The filter kept {kept:,} of {read:,} sentences; --no-filter keeps all.", file=sys.stderr)


def sample(
    out: Annotated[Path, Option(metavar="DIR", help="The directory for the model and its output.")] = Path(
        "runs/sample"
    ),
) -> None:
    """Train the extraction pipeline on a small sample, and run it on some news."""
    from treeler_torch.workflows.extraction.sample import run_sample

    for line in run_sample(out):
        print(line)


COMMANDS = [extract, sample]
