"""A model's scores on a labelled file, with an analysis of its errors."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treeler_torch.data.atomic_files import open_atomic
from treeler_torch.data.brackets.trees import TREE, Brackets, get_category
from treeler_torch.data.corpus import Column
from treeler_torch.data.entities import find_spans
from treeler_torch.data.formats.brackets import BracketFile
from treeler_torch.data.metrics import Report
from treeler_torch.data.privacy import hash_form
from treeler_torch.data.relations import RELATIONS
from treeler_torch.tasks import Task
from treeler_torch.tasks.tagset import EntityTagSet
from treeler_torch.tasks.ud.task import Pipeline

NO_LABEL = "(none)"  # the other side of a span or relation that is missing or spurious

_CONTEXT_WORDS = 8

_Span = tuple[int, int]  # word indices in the corpus; the end is exclusive


class Mistake(NamedTuple):
    """A word, text, span or pair of spans whose predicted answer is not the gold one."""

    spans: tuple[_Span, ...]
    gold: str
    predicted: str
    details: Mapping[str, Any] = {}


class Evaluation:
    """Predicts on a labelled file. The error analysis is computed on first use."""

    def __init__(self, task: Task, path: Path) -> None:
        gold = task.read(task.settings, path)
        evaluator = task.create_evaluator(gold)
        self._task, self._corpus = task, evaluator.corpus
        self._gold, self._predicted = evaluator.gold, evaluator.predict()
        answers = self._corpus, self._gold, self._predicted
        self.report = Report(task.metrics(*answers), task.counts(*answers))
        if isinstance(task, Pipeline):  # its error analysis keeps to the gold words
            self.report = task.evaluate_from_text(gold)

    @cached_property
    def mistakes(self) -> list[Mistake]:
        """The mistakes in corpus order."""
        if "head" in self._gold:
            return list(self._iter_attachment_mistakes())
        mistakes = []
        for name, gold in self._gold.items():
            expected, actual = (self._collect_spans(name, column) for column in (gold, self._predicted[name]))
            if expected is None or actual is None:
                predicted = self._predicted[name]
                for word in np.flatnonzero(_to_strings(gold) != _to_strings(predicted)).tolist():
                    mistakes.append(Mistake(((word, word + 1),), str(gold[word]), str(predicted[word])))
            else:
                for spans in {spans for spans, _ in expected.items() ^ actual.items()}:
                    mistakes.append(Mistake(spans, expected.get(spans, NO_LABEL), actual.get(spans, NO_LABEL)))
        return sorted(mistakes, key=lambda mistake: mistake.spans)

    def count_confusions(self) -> Counter[tuple[str, str]]:
        """Count the mistakes by gold and predicted label. A wrong head with the right relation is not counted."""
        return Counter((gold, predicted) for _, gold, predicted, _ in self.mistakes if gold != predicted)

    def compute_extra_metrics(self) -> dict[str, float]:
        """Return macro F1 and, for a model that labels words, the percentage of unseen words and their accuracy."""
        f1_scores = [counts.compute_scores()["F1"] for counts in self.report.counts.values()]
        metrics = {"macro F1": float(np.mean(f1_scores))} if f1_scores else {}
        if self._task.vocabulary.word_hashes and not self._task.per_sentence:
            is_unseen = ~np.isin(
                self._corpus["form"].map_to_array(hash_form, np.int64), self._task.vocabulary.word_hashes
            )
            is_correct = np.ones(self._corpus.word_count, bool)
            for mistake in self.mistakes:
                is_correct[slice(*mistake.spans[0])] = False
            metrics["unseen words"] = 100 * float(is_unseen.mean())
            if is_unseen.any():
                metrics["unseen accuracy"] = 100 * float(is_correct[is_unseen].mean())
        return metrics

    def write_mistakes(self, path: Path, file_mode: int) -> None:
        """Write one line of JSON for each mistake."""
        corpus = self._corpus
        words = corpus["form" if "form" in corpus.column_names else "text"].tolist()
        with open_atomic(path, file_mode) as file:
            for spans, gold, predicted, details in self.mistakes:
                start, end = min(spans)[0], max(end for _, end in spans)
                sentence = int(np.searchsorted(corpus.offsets, start, side="right")) - 1
                context_start = max(corpus.offsets[sentence], start - _CONTEXT_WORDS)
                context_end = min(corpus.offsets[sentence + 1], end + _CONTEXT_WORDS)
                record = {
                    "location": corpus.format_location(start),
                    "sentence": sentence + 1,
                    "text": " -> ".join(" ".join(words[slice(*span)]) for span in spans),
                    "gold": gold,
                    "predicted": predicted,
                    **details,
                }
                if "form" in corpus.column_names:
                    marked = f"[{' '.join(words[start:end])}]"
                    record["context"] = " ".join([*words[context_start:start], marked, *words[end:context_end]])
                file.write(f"{json.dumps(record, ensure_ascii=False)}\n".encode(errors="backslashreplace"))

    def _iter_attachment_mistakes(self) -> Iterator[Mistake]:
        """Yield the words that LAS counts as wrong, which ignores relation subtypes."""
        gold_heads, heads = self._gold["head"].codes, self._predicted["head"].codes
        gold, predicted = (
            _to_strings(columns["deprel"].map_values(lambda relation: relation.partition(":")[0]))
            for columns in (self._gold, self._predicted)
        )
        for word in np.flatnonzero((gold_heads != heads) | (gold != predicted)).tolist():
            details = {"gold_head": int(gold_heads[word]), "predicted_head": int(heads[word])}
            yield Mistake(((word, word + 1),), gold[word], predicted[word], details)

    def _collect_spans(self, name: str, column: Column) -> dict[tuple[_Span, ...], str] | None:
        """Return the label of each entity, bracket or related pair in `column`; or None if it has plain labels."""
        corpus = self._corpus
        if name == RELATIONS:
            labelled = [
                (tuple((offset + mention.start, offset + mention.end) for mention in mentions), relation_type)
                for offset, relations in zip(corpus.offsets.tolist(), column.values, strict=False)
                for relation_type, *mentions in sorted(set(relations))
            ]
        elif name == TREE:
            labelled = _list_spans(*Brackets.from_corpus(BracketFile.from_trees(column), get_category))
        elif isinstance(getattr(self._task, "tag_set", None), EntityTagSet):
            labelled = _list_spans(*find_spans(corpus, column))
        else:
            return None
        labels: dict[tuple[_Span, ...], str] = {}
        for spans, label in labelled:
            labels[spans] = f"{labels[spans]}+{label}" if spans in labels else label
        return labels


def _list_spans(starts: np.ndarray, ends: np.ndarray, labels: Column) -> list[tuple[tuple[_Span, ...], str]]:
    rows = zip(starts.tolist(), ends.tolist(), labels.tolist(), strict=True)
    return [(((start, end),), label) for start, end, label in rows]


def _to_strings(column: Column) -> np.ndarray:
    return column.map_to_array(str, object)
