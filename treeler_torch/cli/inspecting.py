"""The command that inspects a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from treeler_torch.cli.common import ModelDirectory, print_table, print_text
from treeler_torch.errors import InputError

if TYPE_CHECKING:
    from treeler_torch.tasks.inspection import Explanation


def inspect(
    model: ModelDirectory,
    file: Annotated[Path | None, Argument(metavar="FILE", help="A file that has the word to explain.")] = None,
    text: Annotated[str | None, Option("--text", metavar="TEXT", help="Raw text, instead of FILE.")] = None,
    sentence: Annotated[int, Option(min=1, metavar="N", help="The sentence, or a classifier's row, from 1.")] = 1,
    word: Annotated[str | None, Option("--word", metavar="WORD", help="Its number from 1, or its spelling.")] = None,
    label: Annotated[str | None, Option("--label", metavar="LABEL", help="List only this label's weights.")] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="Rows for each label, or each side of a choice.")] = 5,
    stage: Annotated[str, Option(metavar="NAME", help="Look at a part of the model, such as its tagger.")] = "",
) -> None:
    """List a model's strongest weights by name, or explain one of its answers."""
    source = file or text
    if file and text is not None:
        raise InputError("give FILE or --text, not both")
    if source is None and (word or sentence > 1):
        raise InputError("--word and --sentence need FILE or --text")
    if source is not None and label:
        raise InputError("--label is for the list of strongest weights, so leave out FILE and --text")
    from treeler_torch.workflows import inspection, load

    main_task = load(model).task
    task = inspection.find_stage(main_task, stage)
    if source is not None:
        for index, prediction in enumerate(inspection.iter_explained_predictions(task, source, sentence, word)):
            if index:
                print_text("")
            _print_explanation(*prediction, top)
        return
    for heading, rows in inspection.select_top_features(task, top, label).items():
        print_table([{"weight": row.weight, "label": row.label, heading: row.feature} for row in rows], ".3f")
    if not stage and main_task.stages:
        print_text(f"Other parts, for --stage: {', '.join(inspection.list_stages(main_task))}")


def _print_explanation(subject: str, gold: str | None, explanation: "Explanation", top: int) -> None:
    """Print the `top` strongest rows of evidence for each side, with the sum of the others between them."""
    predicted, runner_up, evidence = explanation
    rows = [(name, float(first), float(second)) for name, first, second in evidence]
    rows.sort(key=lambda row: row[2] - row[1])
    if others := rows[top:-top]:
        rows[top:-top] = [(f"({len(others)} more)", sum(row[1] for row in others), sum(row[2] for row in others))]
    print_text(subject if gold is None else f"{subject}\ngold: {gold}")
    print_text(f"{predicted} leads {runner_up} by {sum(first - second for _, first, second in rows):.3f}\n")
    table = [
        {"lead": first - second, f"for {predicted}": first, f"for {runner_up}": second, "evidence": name}
        for name, first, second in rows
    ]
    print_table(table, ".3f")


COMMANDS = [inspect]
