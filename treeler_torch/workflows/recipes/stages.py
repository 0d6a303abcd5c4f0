"""Helpers that several recipes use."""

from pathlib import Path
from typing import Any

import numpy as np

from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.errors import InputError
from treeler_torch.tasks import Task
from treeler_torch.tasks.parser.tags import predict_tags, replace_masked
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows.config import Config, Values, read_config
from treeler_torch.workflows.run import Run
from treeler_torch.workflows.warm_start import load_stage


def read_stage_config(parent_config: Config, source: str | Values, task: str, **keys: Any) -> Config:
    """Read a stage's config with the shared settings and `keys` applied. It must be for `task`, or an HMM tagger."""
    if (task_name := read_config(source).task.name) != task and (task_name, task) != ("hmm", "tagger"):
        name = source if isinstance(source, str) else "section"
        raise InputError(f"the config {name} is for a {task_name}, but this stage is a {task}")
    return read_config(source, parent_config.training.dump_shared_settings() | keys)


def fit_optional_stage(run: Run, task: Task, training: TrainingSettings, corpus: Corpus, stage: str) -> Task:
    """Train a stage that not every corpus needs. It starts cold if the model of `warm_start` lacks it."""
    if training.warm_start and load_stage(Path(training.warm_start), run.get_stage_name(stage)) is None:
        training = training.model_copy(update={"warm_start": None})
    return run.fit(task, training, corpus, stage=stage)


def jackknife_tags(
    run: Run, config: Config, corpus: Corpus, sentences: np.ndarray, fold_count: int, stage: str
) -> tuple[Task, Column]:
    """Return a tagger trained on `sentences`, and tags for `corpus` that are cross-validated over those."""

    def fit_tagger(indices: np.ndarray, name: str, final: bool) -> Task:
        subset = corpus.select(indices)
        tagger = config.task.from_corpus(config.settings, subset)
        return run.fit(tagger, config.training, subset, stage=name, final=final)

    tagger = fit_tagger(sentences, stage, final=True)
    tags = predict_tags(tagger, corpus)
    # Folds are contiguous, so a fold's documents are as new to its tagger as later input will be.
    folds = np.array_split(sentences, min(fold_count, len(sentences))) if len(sentences) > 1 else []
    for fold_number, fold in enumerate(folds, start=1):
        fold_tagger = fit_tagger(np.setdiff1d(sentences, fold), f"{stage}-fold{fold_number}", final=False)
        words = np.repeat(np.isin(np.arange(len(corpus)), fold), corpus.lengths)
        tags = replace_masked(tags, words, predict_tags(fold_tagger, corpus.select(fold)))
    return tagger, tags
