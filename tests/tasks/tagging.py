"""Small corpora, and taggers trained on them in memory."""

import random

from treeler_torch.data.corpus import Sentences
from treeler_torch.data.entities import encode_spans, find_spans
from treeler_torch.schemes import IOB2
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.run import Run

NAMES = {"PER": ["Ann", "Bo Li", "Cy de Wit"], "LOC": ["Oslo", "New York"]}


def make_entity_corpus(scheme=IOB2, size=40, seed=0):
    """Return sentences with names of one to three words, some of them adjacent."""
    rng, sentences = random.Random(seed), []
    for _ in range(size):
        pairs = []
        for kind in rng.choices([*NAMES, None], k=rng.randint(1, 4)):
            words = rng.choice(NAMES[kind] if kind else ["saw", "in", "and"]).split()
            pairs += [(word, f"{'I' if index else 'B'}-{kind}" if kind else "O") for index, word in enumerate(words)]
        sentences.append(dict(zip(["form", "entity"], zip(*pairs, strict=True), strict=True)))
    corpus = Sentences(sentences)
    return corpus.with_columns({"entity": encode_spans(corpus, find_spans(corpus, corpus["entity"]), scheme)})


def make_corpus(*sentences):
    return Sentences([{"form": sentence.split()} for sentence in sentences])


def strip_labels(corpus):
    forms = corpus["form"].tolist()
    return Sentences(
        [{"form": forms[start:end]} for start, end in zip(corpus.offsets, corpus.offsets[1:], strict=False)]
    )


def create_task(name, corpus, **overrides):
    config = read_config(name, {"hash_bits": 16} | overrides)
    return config.task.from_corpus(config.settings, corpus)


def train_task(name, corpus, **overrides):
    training = read_config(name, {"min_steps": 5} | overrides).training
    return Run().fit(create_task(name, corpus, **overrides), training, corpus)


def predict_labels(task, corpus):
    return task.annotate(corpus).columns[task.settings.target].tolist()
