"""Checks and measurements on the dev corpus, beyond the metrics that select the best epoch."""

import itertools
from collections import Counter
from collections.abc import Container, Mapping

import numpy as np
import torch

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.errors import InputError
from treeler_torch.tasks.task import Evaluator, Targets, Task
from treeler_torch.training.learners import LEARNERS, Learner

_BATCH_SIZE = 128
_MAX_LOGGED_LABELS = 200


def check_dev_labels(dev: Evaluator, train: Corpus) -> None:
    """Raise `InputError` if `dev` and `train` each lack most gold labels of the other, as with two tag sets."""
    task = dev.task
    dev_counts = _count_gold_labels(task, dev.corpus, dev.gold)
    known = set().union(*task.vocabulary.labels.values())
    if _get_unknown_fraction(dev_counts, known) <= 0.5:  # the usual case, which needs no pass over `train`
        return
    train_counts = _count_gold_labels(task, train, task.gold(train))
    unknown_fraction = _get_unknown_fraction(dev_counts, known | train_counts.keys())
    if unknown_fraction > 0.5 and _get_unknown_fraction(train_counts, dev_counts) > 0.5:
        unknown = [label for label, _ in dev_counts.most_common() if label not in train_counts]
        raise InputError(
            f"{dev.corpus.format_location(0)}: {unknown_fraction:.0%} of the dev labels, such as "
            f"{', '.join(unknown[:3])}, are not in the training data, which has "
            f"{', '.join(label for label, _ in train_counts.most_common(3))}; use one label set for both"
        )


def _count_gold_labels(task: Task, corpus: Corpus, gold: Mapping[str, Column]) -> Counter[str]:
    return Counter({label: counts.gold for label, counts in task.counts(corpus, gold, gold).items()})


def _get_unknown_fraction(counts: Counter[str], known: Container[str]) -> float:
    return sum(count for label, count in counts.items() if label not in known) / max(counts.total(), 1)


@torch.no_grad()
def compute_dev_loss(dev: Evaluator, targets: Targets, learner: Learner) -> float:
    """Return the learner's loss per word. Structures with an infinite loss, as for an unseen label, are left out."""
    task, corpus = dev.task.eval(), dev.corpus
    reduction = "none" if learner in LEARNERS.values() else "sum"  # a user's loss need only accept "sum"
    total = torch.zeros((), device=task.device)
    for sentences in itertools.batched(np.argsort(corpus.lengths, kind="stable"), _BATCH_SIZE):
        for batch in task.split_batch(Batch(corpus, np.array(sentences)), corpus):
            for structure, gold in task.problems(dev.inputs, targets, batch):
                total += learner.loss(structure, gold, reduction=reduction).nan_to_num(0, 0, 0).sum()
    return total.item() / corpus.word_count


def compute_label_f1(dev: Evaluator, predicted: Mapping[str, Column]) -> dict[str, float]:
    """Return the F1 of each of the most frequent gold labels."""
    counts = dev.task.counts(dev.corpus, dev.gold, predicted)
    labels = sorted((label for label in counts if counts[label].gold), key=lambda label: -counts[label].gold)
    return {label: counts[label].compute_scores()["F1"] for label in labels[:_MAX_LOGGED_LABELS]}
