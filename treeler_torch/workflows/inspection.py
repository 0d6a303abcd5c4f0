"""A trained model's largest weights, and the explanation of one of its predictions."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from treeler_torch.data.corpus import EMPTY, Corpus
from treeler_torch.data.formats.raw_text import stream_text
from treeler_torch.data.formats.tables import Texts
from treeler_torch.data.relations import RelationCorpus, get_sentence_words
from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.tasks import Task
from treeler_torch.tasks.classifier import Classifier
from treeler_torch.tasks.inspection import Explanation, SupportsExplain
from treeler_torch.tasks.relations.inspection import explain_relations
from treeler_torch.tasks.relations.task import RelationClassifier
from treeler_torch.tasks.task import NamedWeight
from treeler_torch.training.saving import iter_tasks

_CONTEXT_WORDS = 8


class ExplainedPrediction(NamedTuple):
    subject: str  # the word in its context, or a classifier's text
    gold: str | None  # the input's own answer, if it has one
    explanation: Explanation


def list_stages(task: Task) -> dict[str, Task]:
    """Return the stages of `task` and their stages, by path."""
    return {prefix.removesuffix("/"): stage for prefix, stage in iter_tasks(task) if prefix}


def find_stage(task: Task, name: str) -> Task:
    """Return the stage with the path `name`, or `task` itself if `name` is empty."""
    stages = list_stages(task)
    if name and not stages:
        raise InputError(f"this {task.name} has no stages")
    if name and name not in stages:
        raise build_unknown_name_error("stage", name, stages)
    return stages[name] if name else task


def select_top_features(task: Task, rows_per_label: int, label: str | None = None) -> dict[str, list[NamedWeight]]:
    """Return the saved top weights by table heading, sorted by label; only those of `label` if it is given."""
    labels = {row.label for rows in task.top_features.values() for row in rows}
    if not labels:
        advice = f"; its parts, for --stage, are {', '.join(list_stages(task))}" * bool(task.stages)
        raise InputError(f"this {task.name} model has no weights with names{advice}")
    if label is not None and label not in labels:
        raise build_unknown_name_error("label", label, labels)
    tables: dict[str, list[NamedWeight]] = {}
    for heading, rows in task.top_features.items():
        ranks: Counter[str] = Counter()
        tables[heading] = []
        for row in sorted(rows, key=lambda row: (row.label, -row.weight)):
            ranks[row.label] += 1
            if ranks[row.label] <= rows_per_label and label in (None, row.label):
                tables[heading].append(row)
    return tables


def explain_prediction(
    task: Task, source: str | Path, sentence: int = 1, word: str | None = None
) -> ExplainedPrediction:
    """Explain the prediction for one word of a raw text or a file.

    Args:
        sentence: its number from 1. For a classifier it is the text's number, and there is no `word`.
        word: its number in the sentence from 1, or else its spelling.
    """
    if not isinstance(task, SupportsExplain):
        raise InputError(f"a {task.name} model cannot explain a prediction")
    if isinstance(task, Classifier):
        if word is not None:
            raise InputError(f"a {task.name} labels a whole text, so leave out --word")
        corpus, index = _find_sentence(_read_texts(task, source), sentence)
        gold = corpus["label"][index] if "label" in corpus.column_names else None
        return ExplainedPrediction(corpus["text"][index], gold, task.explain(corpus, index))

    chunks = _stream_source(task, source)
    corpus, index = _find_sentence(chunks, sentence)
    start = int(corpus.offsets[index])
    forms = [corpus["form"][position] for position in range(start, corpus.offsets[index + 1])]
    position = _find_word(forms, word)
    gold = corpus[task.settings.get_target_column() or "head"][start + position]
    if task.settings.get_target_column() is None and str(gold).isdecimal() and int(gold) <= len(forms):
        gold = f"{gold}:{['<root>', *forms][int(gold)]} ({corpus['deprel'][start + position]})"
    forms[position] = f"[{forms[position]}]"
    context = " ".join(forms[max(0, position - _CONTEXT_WORDS) : position + _CONTEXT_WORDS + 1])
    return ExplainedPrediction(context, None if gold == EMPTY else gold, task.explain(corpus, start + position))


def iter_explained_predictions(
    task: Task, source: str | Path, sentence: int = 1, word: str | None = None
) -> Iterator[ExplainedPrediction]:
    """Yield the result of `explain_prediction`, or for a relations model one for each relation of the sentence."""
    if not isinstance(task, RelationClassifier):
        yield explain_prediction(task, source, sentence, word)
        return
    if word is not None:
        raise InputError(f"a {task.name} model explains every relation of a sentence, so leave out --word")
    chunk, index = _find_sentence(_stream_source(task, source), sentence)
    corpus = chunk.select(np.array([index]))
    is_raw_text = not isinstance(corpus, RelationCorpus)
    explanations = list(
        explain_relations(task, task.find_entities(corpus) if is_raw_text else cast(RelationCorpus, corpus))
    )
    if not explanations:
        raise InputError(
            f"the model finds no relation in sentence {sentence}: {' '.join(get_sentence_words(corpus)[0])}"
        )
    yield from (ExplainedPrediction(subject, None, explanation) for subject, explanation in explanations)


def _read_texts(task: Classifier, source: str | Path) -> Iterable[Corpus]:
    """Return the texts of `source`, with their labels if it is a labelled file."""
    if not isinstance(source, Path):
        return [Texts([source])]
    if source.is_file():  # a pipe cannot be read twice
        with contextlib.suppress(InputError):
            return [task.read(task.settings, source)]
    return task.stream(source)


def _stream_source(task: Task, source: Path | str) -> Iterator[Corpus]:
    """Read a file, or tokenize a text."""
    return task.stream(source) if isinstance(source, Path) else stream_text(source, task.get_tokenizer())


def _find_sentence(chunks: Iterable[Corpus], number: int) -> tuple[Corpus, int]:
    """Return the chunk that has the sentence with this `number`, from 1, and its index there."""
    sentence_count = 0
    for corpus in chunks:
        if sentence_count < number <= sentence_count + len(corpus):
            return corpus, number - sentence_count - 1
        sentence_count += len(corpus)
    raise InputError(f"there is no sentence {number}: the input has {sentence_count:,}")


def _find_word(forms: list[str], word: str | None) -> int:
    """Return the index of `word`, which is a number from 1 or a unique spelling."""
    if word is not None and word.isdecimal() and 1 <= int(word) <= len(forms):
        return int(word) - 1
    if word is not None and forms.count(word) == 1:
        return forms.index(word)
    cause = "no word was chosen" if word is None else f"the sentence has {word!r} {forms.count(word)} times"
    numbered = " ".join(f"{number}:{form}" for number, form in enumerate(forms, start=1))
    raise InputError(f"{cause}; give --word one of these numbers: {numbered}")
