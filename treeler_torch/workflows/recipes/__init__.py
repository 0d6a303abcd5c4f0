"""Recipes, which train the tasks that depend on other trained tasks."""

from pkgutil import resolve_name

from treeler_torch.data.corpus import Corpus
from treeler_torch.tasks import Task
from treeler_torch.workflows.config import Config
from treeler_torch.workflows.run import Run

# By task name, a function with the signature of `fit`. Each is imported on first use.
RECIPES = {
    "constituency": "constituency:fit",
    "parser": "parser:fit",
    "relations": "relations:fit",
    "ud": "ud:fit",
}


def fit(run: Run, config: Config, train: Corpus, dev: Corpus | None) -> Task:
    """Train the task of `config` with its stages, and return it. A subclass inherits the recipe of its base class."""
    for task_class in config.task.__mro__:
        if recipe := RECIPES.get(getattr(task_class, "name", "")):
            return resolve_name(f"{__name__}.{recipe}")(run, config, train, dev)
    return run.fit(config.task.from_corpus(config.settings, train), config.training, train, dev)
