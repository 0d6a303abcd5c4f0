"""Warm starts: training a saved model further, on data that may have new labels."""

from pathlib import Path

from treeler_torch.data.corpus import Corpus
from treeler_torch.errors import InputError
from treeler_torch.tasks import Task
from treeler_torch.training.saving import iter_tasks, load_task


def load_stage(model_directory: Path, stage: str) -> Task | None:
    """Return the task that was trained under the name `stage` in a saved model, or None if there is none."""
    return next((task for _, task in iter_tasks(load_task(model_directory)) if task.stage == stage), None)


def load_warm_start(new_task: Task, model_directory: Path, stage: str, train: Corpus) -> Task:
    """Return the saved task of `stage`, extended with the labels of the untrained `new_task`, which it replaces."""
    saved = load_stage(model_directory, stage) if stage else load_task(model_directory, type(new_task))
    if saved is None:
        raise InputError(f"warm_start: {model_directory} has no {stage}; use the config that it was trained with")
    adjustable = {key: getattr(new_task.settings, key) for key in new_task.settings.adjustable_keys}
    settings = saved.settings.model_copy(update=adjustable)
    old_values, new_values = settings.model_dump(), new_task.settings.model_dump()
    if changed := [key for key in new_values if old_values.get(key) != new_values[key]]:
        raise InputError(f"warm_start: {model_directory} was trained with another {changed[0]!r}, so it does not fit")
    if not new_task.vocabulary.labels.keys() <= saved.vocabulary.labels.keys():
        old_names, new_names = (", ".join(task.vocabulary.labels) for task in (saved, new_task))
        raise InputError(f"warm_start: the labels of {model_directory} are {old_names}, but the data has {new_names}")
    task = type(saved)(settings, saved.merge_vocabulary(new_task.vocabulary))
    task.copy_weights(saved)
    task.check_columns(train)
    task.stages = new_task.stages
    return task
