"""The whole pipeline on the bundled sample, which needs no corpus and no download."""

import json
from collections.abc import Iterator
from pathlib import Path

from treeler_torch.errors import InputError
from treeler_torch.tasks.relations.modality import ACTION_TYPE
from treeler_torch.training.saving import DESCRIPTION_FILE, load_task, read_description
from treeler_torch.workflows.extraction.files import extract_file
from treeler_torch.workflows.extraction.page import format_relation_label
from treeler_torch.workflows.extraction.pipeline import Selection
from treeler_torch.workflows.training import train

# A wheel has the sample inside the package; a checkout has it among the examples.
_PACKAGE = Path(__file__).parents[2]
SAMPLE = _PACKAGE / "sample" if (_PACKAGE / "sample").is_dir() else _PACKAGE.parent / "examples" / "sample"

_STAGES = {"parser": "finance.conllu", "foreground": "markets.txt", "background": "background.txt"}


def run_sample(output_directory: Path) -> Iterator[str]:
    """Train on the sample, replacing an earlier sample model, and extract from its news. Yield lines to print."""
    stages = {key: str(SAMPLE / name) for key, name in _STAGES.items()}
    if (output_directory / DESCRIPTION_FILE).exists() and read_description(output_directory)["settings"].get(
        "parser"
    ) != stages["parser"]:
        raise InputError(f"{output_directory} holds a model that is not the sample's; choose another --out")
    train_path, dev_path = SAMPLE / "finance.jsonl", SAMPLE / "finance-dev.jsonl"
    train(
        "finance",
        train=train_path,
        dev=dev_path,
        out=output_directory,
        overrides=stages,
        overwrite=True,
        precompile=True,
    )
    output, page = output_directory / "news.jsonl", output_directory / "news.html"
    kept, read = extract_file(load_task(output_directory), SAMPLE / "news.txt", output, page, Selection())
    for record in map(json.loads, output.read_bytes().splitlines()):
        yield f"\n{record['text']}"
        names = [entity["text"] for entity in record["entities"]]
        for relation in record["relations"]:
            if relation["type"] == "Propertyof" and record["entities"][relation["head"]]["type"] == ACTION_TYPE:
                continue  # FIRE's link from an action to its object repeats the purchase or sale
            signature = f"{format_relation_label(relation)}({names[relation['head']]}, {names[relation['tail']]})"
            yield f"  {signature:<52} {relation['probability']:.2f}  {relation['path']['text']}"
    yield f"\nThe filter kept {kept} of {read} sentences. Wrote {output}; open {page} in a browser."
