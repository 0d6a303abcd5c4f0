"""An experiment trains a grid of configs on several corpora, and ranks them on the dev splits."""

import warnings
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from treeler_torch.data.atomic_files import write_atomically
from treeler_torch.errors import InputError, InputWarning
from treeler_torch.training.loop import DivergenceError
from treeler_torch.workflows import reports
from treeler_torch.workflows.config import (
    BUILTIN_CONFIG_DIRECTORY,
    Values,
    find_config_file,
    merge_values,
    parse_overrides,
    read_config,
    read_yaml_mapping,
    validate_settings,
)
from treeler_torch.workflows.model import load
from treeler_torch.workflows.reports import Result
from treeler_torch.workflows.sweeps import expand_grid
from treeler_torch.workflows.training import train


class Experiment(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    corpora: list[str] = Field(min_length=1)  # directories with files whose names end in train, dev and maybe test
    suffix: str
    runs: dict[str, dict[str, Any]] = Field(min_length=1)  # configs by name, which may have lists of values
    plot: Literal["curves", "bars"] = "bars"
    published: dict[str, dict[str, dict[str, float]]] = {}  # test scores by system, corpus and metric


class _Trial(NamedTuple):
    row_name: str  # the same for trials that differ only in their seed
    directory_name: str
    config: Values


def run_experiment(
    name: str | Path, *, data: str | Path, out: str | Path, overrides: Sequence[str] = (), overwrite: bool = False
) -> str:
    """Train or resume each run in `out`, write `results.md` and `results.png` there, and return the tables."""
    path, output_directory = find_config_file(str(name), Path(), BUILTIN_CONFIG_DIRECTORY / "experiments"), Path(out)
    experiment = validate_settings(Experiment, read_yaml_mapping(path))
    trials = list(_iter_trials(experiment, parse_overrides(overrides)))
    for trial in trials:  # report an invalid config before any training
        read_config(trial.config)
    files = {corpus: _find_splits(Path(data) / corpus, experiment.suffix) for corpus in experiment.corpora}

    results = []
    for (corpus, splits), trial in product(files.items(), trials):
        run_name = f"{corpus}/{trial.directory_name}"
        model = output_directory / run_name
        options: dict[str, Any] = {"out": model, "overwrite": overwrite, "resume": True, "run_name": run_name}
        try:
            dev = train(trial.config, train=splits["train"], dev=splits["dev"], **options)
        except DivergenceError as error:
            warnings.warn(f"{run_name} is left out of the results: {error}", InputWarning, stacklevel=2)
            continue
        test = load(model).evaluate(splits["test"]) if "test" in splits else {}
        results.append(Result(trial.row_name, corpus, dev, test, _read_dev_curve(model, [*dev][-1])))
    if not results:
        raise InputError("every run diverged")
    results += [
        Result(system, corpus, {}, metrics, [])
        for system, corpora in experiment.published.items()
        for corpus, metrics in corpora.items()
    ]
    tables = reports.format_tables(results)
    write_atomically(output_directory / "results.md", tables.encode())
    if find_spec("matplotlib"):
        write_atomically(output_directory / "results.png", reports.draw_plot(results, experiment.plot))
    else:
        warnings.warn('results.png needs an extra: in a clone, run pip install ".[plots]"', InputWarning, stacklevel=2)
    return tables


def _iter_trials(experiment: Experiment, overrides: Values) -> Iterator[_Trial]:
    for name, config in experiment.runs.items():
        for point in expand_grid(merge_values(config, overrides)):
            choices = {key: f"{key}={value}" for key, value in point.choices.items()}
            row_name = " ".join([name, *(text for key, text in choices.items() if key != "seed")])
            yield _Trial(row_name, ",".join([name, *choices.values()]), point.config)


def _find_splits(directory: Path, suffix: str) -> dict[str, Path]:
    """Return the file of each split. The test split is optional."""
    splits: dict[str, Path] = {}
    for split in ("train", "dev", "test"):
        paths = sorted(directory.glob(f"*{split}.{suffix}"))
        if len(paths) > 1 or not (paths or split == "test"):
            raise InputError(
                f"{directory}: expected one file whose name ends in {split}.{suffix}, but found {len(paths)}"
            )
        splits |= {split: paths[0]} if paths else {}
    return splits


def _read_dev_curve(model_directory: Path, metric: str) -> list[float]:
    """Return the dev `metric` after each epoch, or nothing if the logs have been deleted."""
    if not (model_directory / "logs").is_dir():
        return []
    events, tag = EventAccumulator(str(model_directory / "logs")).Reload(), f"dev/{metric}"
    return [point.value for point in events.Scalars(tag)] if tag in events.Tags()["scalars"] else []
