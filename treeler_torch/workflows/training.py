"""Training from a config and data files to a saved model."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from treeler_torch.data.concatenation import concatenate_corpora
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.formats.detection import list_input_paths
from treeler_torch.data.privacy import hash_form
from treeler_torch.devices import find_device
from treeler_torch.errors import InputError
from treeler_torch.tasks import Task
from treeler_torch.tasks.coverage import measure_coverage
from treeler_torch.training import distributed
from treeler_torch.training.loop import DivergenceError
from treeler_torch.workflows.config import Config, Values, read_builtin_base, read_config
from treeler_torch.workflows.fingerprint import compute_fingerprint, iter_input_files
from treeler_torch.workflows.output_directory import OutputDirectory
from treeler_torch.workflows.precompiling import precompile_later_stages
from treeler_torch.workflows.recipes import fit
from treeler_torch.workflows.run import Run, enable_training
from treeler_torch.workflows.tokenizers import attach_tokenizer, load_tokenizer
from treeler_torch.workflows.unused_settings import warn_about_unused_settings

Paths = str | Path | Sequence[str | Path]


def train(
    config: str | Path | Values,
    *,
    train: Paths,
    out: str | Path,
    dev: Paths | None = None,
    overrides: Sequence[str] | Values = (),
    overwrite: bool = False,
    resume: bool = False,
    run_name: str = "",
    precompile: bool = False,
) -> dict[str, float]:
    """Train as `treeler train` does, and return the saved model's dev metrics. It seeds torch's generators.

    Args:
        config, overrides: either may be a mapping, whose `task` may be a `Task` class and `learner` a `Learner`.
        train, dev: a file, or a list of files to concatenate.
        run_name: a prefix for the progress lines.
        precompile: if kernels need compiling, start a second process for those of later stages, as the command does.
    """
    parsed_config = read_config(config, overrides)
    data_files = {split: _to_paths(paths) for split, paths in {"train": train, "dev": dev}.items() if paths}
    if "train" not in data_files:
        raise InputError("train must name at least one file")
    with precompile_later_stages(parsed_config) if precompile else contextlib.nullcontext():
        corpora = {
            split: concatenate_corpora([parsed_config.task.read(parsed_config.settings, path) for path in paths])
            for split, paths in data_files.items()
        }
        if distributed.get_rank() == 0:
            warn_about_unused_settings(parsed_config, read_builtin_base(config), corpora["train"], "dev" in corpora)
        return train_on_corpora(
            parsed_config,
            corpora["train"],
            corpora.get("dev"),
            out=Path(out),
            data_files=data_files,
            overwrite=overwrite,
            resume=resume,
            run_name=run_name,
        )


@enable_training()
def train_on_corpora(
    config: Config,
    train: Corpus,
    dev: Corpus | None,
    *,
    out: Path,
    data_files: Mapping[str, Sequence[Path]] = {},
    overwrite: bool = False,
    resume: bool = False,
    run_name: str = "",
) -> dict[str, float]:
    """Run `train` on corpora that have been read already. `data_files` has their paths by split."""
    torch.manual_seed(config.training.seed)
    with distributed.init_process_group(find_device(config.training.device)):
        is_primary = distributed.get_rank() == 0
        output = OutputDirectory(out, compute_fingerprint(config, train, dev, data_files, out))
        metrics = distributed.broadcast_value(
            output.find_finished_metrics(overwrite) if resume and is_primary else None
        )
        if metrics is not None:
            return metrics
        input_paths = [file for paths in data_files.values() for path in paths for file in list_input_paths(path)]
        input_paths += iter_input_files(config)
        run = Run(output, run_name, {split: list(map(str, paths)) for split, paths in data_files.items()})
        with output.open(input_paths, overwrite, resume) if is_primary else contextlib.nullcontext():
            tokenizer = load_tokenizer(config)
            task = fit(run, config, train, dev)
            attach_tokenizer(task, tokenizer, train)
            if is_primary:
                _record_training_words(task, train)
                record = {"processes": distributed.get_world_size(), "dev": run.metrics}
                record["dev_inputs"] = [] if dev is None else _list_gold_inputs(task, dev)
                output.save(task, config.training.model_dump() | record)
        distributed.broadcast_value(None)  # no process returns before the model is saved
    if run.divergence:
        raise DivergenceError(run.divergence)
    return run.metrics


def _record_training_words(task: Task, train: Corpus) -> None:
    if not task.per_sentence:
        hashes = sorted({*task.vocabulary.word_hashes, *map(hash_form, train["form"].values)})
        task.vocabulary = task.vocabulary.model_copy(update={"word_hashes": hashes})


def _list_gold_inputs(task: Task, dev: Corpus) -> list[str]:
    """Return the annotation columns of `dev` that the task's dev metrics relied on."""
    if "morphology" in task.stages:  # `ud` is evaluated on its own tags and lemmas
        return []
    return list(measure_coverage(dev, task.vocabulary.coverage.keys() - {"form", *task.stages}))


def _to_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
