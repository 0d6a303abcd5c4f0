"""The commands that train."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from treeler_torch.cli.common import format_metrics, print_text

Overrides = Annotated[list[str] | None, Argument(metavar="KEY=VALUE", help="Changes to the config.")]


def train(
    config: Annotated[str, Argument(metavar="CONFIG", help="A YAML file, or a built-in config's name, such as pos.")],
    train: Annotated[list[Path], Option(metavar="FILE", help="A labelled training file. May be repeated.")],
    out: Annotated[Path, Option(metavar="DIR", help="The directory for the model and its TensorBoard logs.")],
    dev: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A file to select the epoch and calibrate on. May be repeated.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model that is already in the directory.")] = False,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    overrides: Overrides = None,
) -> None:
    """Train a model and save it."""
    from treeler_torch import workflows
    from treeler_torch.training import distributed
    from treeler_torch.training.saving import read_description

    metrics = workflows.train(
        config,
        train=train,
        dev=dev,
        out=out,
        overrides=overrides or (),
        overwrite=overwrite,
        resume=resume,
        precompile=True,
    )
    if distributed.get_rank() == 0:
        columns = read_description(out)["training"].get("dev_inputs")
        condition = f", with gold tags as input: {', '.join(columns).upper()}" if columns else ""
        print_text(f"Saved {out}" + (f" (dev: {format_metrics(metrics)}{condition})" if metrics else ""))


def experiment(
    name: Annotated[
        str, Argument(metavar="EXPERIMENT", help="A YAML file, or a built-in one's name, such as learners.")
    ],
    data: Annotated[Path, Option(metavar="DIR", help="The directory that holds a directory for each corpus.")],
    out: Annotated[Path, Option(metavar="DIR", help="The directory for the models, the table and the plot.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace models of other settings or data.")] = False,
    overrides: Overrides = None,
) -> None:
    """Train a grid of configs and rank them on dev. A repeated command resumes."""
    from treeler_torch.workflows.experiments import run_experiment

    print(run_experiment(name, data=data, out=out, overrides=overrides or (), overwrite=overwrite), end="")


COMMANDS = [train, experiment]
