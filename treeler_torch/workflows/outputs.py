"""Checks that a command's output file destroys neither a saved model nor its input."""

import re
from pathlib import Path

from treeler_torch.data.formats.detection import list_input_paths
from treeler_torch.errors import InputError

_MODEL_FILE_NAME = re.compile(r"model\.json|(vocabulary|weights)-[0-9a-f]{12}\.\w+")


def check_output_path(path: Path) -> None:
    """Raise `InputError` if `path` is a file of a saved model, or of its logs."""
    target = path.resolve()
    if not target.is_file():
        return
    is_model_file = _MODEL_FILE_NAME.fullmatch(target.name) and any(target.parent.glob("weights-*"))
    if is_model_file or target.name.startswith("events.out.tfevents."):
        raise InputError(f"{path} is part of a saved model; write the output to another file")


def is_input_file(output_path: Path, corpus_path: Path) -> bool:
    """Return whether `output_path` is a file that is read for `corpus_path`."""
    paths = list_input_paths(corpus_path)
    return output_path.is_file() and any(path.exists() and path.samefile(output_path) for path in paths)
