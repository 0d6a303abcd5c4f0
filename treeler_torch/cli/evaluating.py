"""The commands that score a model or a file of predictions."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from treeler_torch.cli.common import Device, ModelDirectory, format_metrics, print_table, print_text
from treeler_torch.errors import InputError

if TYPE_CHECKING:
    from treeler_torch.data.metrics import Report

AsJson = Annotated[bool, Option("--json", help="Print one JSON object, with no rounding.")]
ByLabel = Annotated[bool, Option("--by-label", help="Add the table by label to the JSON, under `labels`.")]

_PRINTED_CONFUSIONS = 10


def evaluate(
    model: ModelDirectory,
    file: Annotated[Path, Argument(metavar="FILE", help="A labelled file.")],
    as_json: AsJson = False,
    by_label: ByLabel = False,
    analysis: Annotated[
        bool, Option("--analysis", help="Add macro F1, accuracy on unseen words and all confusions to the JSON.")
    ] = False,
    errors: Annotated[Path | None, Option(metavar="OUT", help="Write each mistake to a JSON Lines file.")] = None,
    device: Device = "cpu",
) -> None:
    """Score a model against a file's own labels, and analyse its errors."""
    from treeler_torch import workflows
    from treeler_torch.data.formats.detection import list_input_paths
    from treeler_torch.data.privacy import compute_output_mode
    from treeler_torch.workflows.evaluation import Evaluation
    from treeler_torch.workflows.outputs import check_output_path, is_input_file

    if errors:
        check_output_path(errors)
        if is_input_file(errors, file):
            raise InputError(f"--errors {errors} would overwrite FILE; write the mistakes to another file")
    evaluation = Evaluation(workflows.load(model, device).task, file)
    if errors:
        evaluation.write_mistakes(errors, compute_output_mode(list_input_paths(file), errors.parent))
    extras: dict[str, Any] = {}
    if analysis or not as_json:
        confusions = evaluation.count_confusions().most_common(None if as_json else _PRINTED_CONFUSIONS)
        rows = [{"count": count, "gold": gold, "predicted": predicted} for (gold, predicted), count in confusions]
        extras = {**evaluation.compute_extra_metrics(), "confusions": rows}
    _print_report(evaluation.report, as_json, by_label, extras)


def score(
    gold: Annotated[Path, Argument(metavar="GOLD", help="A labelled file.")],
    predicted: Annotated[Path, Argument(metavar="PREDICTED", help="Any system's output for it; - is standard input.")],
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="Score only this column, such as upos or entity.")
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="NAMES", help="GOLD's columns, as in form,pos,entity, if they cannot be detected.")
    ] = None,
    predicted_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of PREDICTED to score, if it also has the gold labels.")
    ] = None,
    as_json: AsJson = False,
    by_label: ByLabel = False,
) -> None:
    """Score one file against another."""
    from treeler_torch.data.metrics.files import score_files

    names = [name.strip() for name in columns.strip("[]").split(",")] if columns else None
    report = score_files(gold, predicted, names, target and target.lower(), predicted_column)
    _print_report(report, as_json, by_label, {})


def _print_report(report: "Report", as_json: bool, by_label: bool, extras: dict[str, Any]) -> None:
    """Print the table by label, any `extras` from the error analysis, and last the metrics."""
    rows = {label: counts.compute_scores() | counts._asdict() for label, counts in report.counts.items()}
    if as_json:
        print(json.dumps({**report.metrics, **extras, **({"labels": rows} if by_label else {})}))
        return
    print_table([{"label": label, **row} for label, row in rows.items()])
    print_table(extras.get("confusions", []))
    if extra_metrics := {name: value for name, value in extras.items() if name != "confusions"}:
        print_text(format_metrics(extra_metrics))
    print_text(format_metrics(report.metrics))


COMMANDS = [evaluate, score]
