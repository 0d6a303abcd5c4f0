"""Gives a trained task what it needs to tokenize raw text as its training file is tokenized."""

from pathlib import Path

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.segmenting import find_whole_tokens
from treeler_torch.errors import InputError
from treeler_torch.tasks import Task
from treeler_torch.tasks.row_classifier import RowClassifier
from treeler_torch.training.saving import load_task
from treeler_torch.workflows.config import Config


def load_tokenizer(config: Config) -> Task | None:
    """Return the tokenizer of the model that the key `tokenizer` names, or None if the key is not set."""
    if not (directory := config.settings.tokenizer):
        return None
    if issubclass(config.task, RowClassifier):
        raise InputError(f"tokenizer is for taggers and parsers, not for the task {config.task.name}")
    if not (tokenizer := load_task(Path(directory)).stages.get("tokenizer")):
        raise InputError(
            f"tokenizer: {directory} has no trained tokenizer; train `ud` on a treebank with SpaceAfter=No"
        )
    return tokenizer


def attach_tokenizer(task: Task, tokenizer: Task | None, train: Corpus) -> None:
    """Make `tokenizer` a stage of `task`. If it has none, record the tokens that the rules must keep whole."""
    if tokenizer is not None:
        task.stages["tokenizer"] = tokenizer
    elif "tokenizer" not in task.stages and not isinstance(task, RowClassifier):
        whole_tokens = sorted({*task.vocabulary.whole_tokens, *find_whole_tokens(train)})
        task.vocabulary = task.vocabulary.model_copy(update={"whole_tokens": whole_tokens})
