"""The command that applies a model to a file."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from treeler_torch.cli.common import Device, ModelDirectory


class ReadAs(StrEnum):
    TEXT = "text"
    LINES = "lines"
    WORDS = "words"
    TOKENS = "tokens"


def predict(
    model: ModelDirectory,
    file: Annotated[Path, Argument(metavar="FILE", help="Labelled or not, or raw text; - is standard input.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="Where to write the result; - is standard output.")
    ] = Path("-"),
    probabilities: Annotated[bool, Option("--probabilities", help="Add each prediction's probability.")] = False,
    k_best: Annotated[int, Option(metavar="K", help="Add the K best structures for each sentence.")] = 0,
    jsonl: Annotated[bool, Option("--jsonl", help="Write JSON Lines, as for an OUT that ends in .jsonl.")] = False,
    read_as: Annotated[
        ReadAs | None,
        Option(
            help="Override format detection: running text, a sentence a line, that split at spaces, or a word a line."
        ),
    ] = None,
    device: Device = "cpu",
) -> None:
    """Copy a file, filling in the columns that the model predicts."""
    from treeler_torch import workflows

    workflows.load(model, device).predict_file(
        file,
        output,
        probabilities=probabilities,
        k_best=k_best,
        jsonl=jsonl,
        read_as=read_as.value if read_as else None,
    )


COMMANDS = [predict]
