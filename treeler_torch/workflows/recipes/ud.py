"""Trains the `ud` pipeline: a tokenizer, a morphological tagger, a lemmatizer, and a parser of predicted tags."""

from typing import Any, cast

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.formats.treebank_text import list_tokens
from treeler_torch.tasks import Task
from treeler_torch.tasks.ud import morphology
from treeler_torch.tasks.ud.columns import clear_columns
from treeler_torch.tasks.ud.rewriter import build_lemma_corpus
from treeler_torch.tasks.ud.task import WORD_COLUMNS, PipelineSettings
from treeler_torch.tasks.ud.tokenizer import build_character_corpus, build_multiword_corpus
from treeler_torch.workflows.config import Config
from treeler_torch.workflows.recipes.parser import check_trees, fit_weights
from treeler_torch.workflows.recipes.stages import fit_optional_stage, jackknife_tags, read_stage_config
from treeler_torch.workflows.run import Run


def fit(run: Run, config: Config, train: Corpus, dev: Corpus | None) -> Task:
    settings, stages = cast(PipelineSettings, config.settings), dict[str, Task]()
    check_trees(config, train, dev)
    # Every section is read first, so that a fault in one is reported before any training.
    characters = _read_section(config, settings.characters, "ud-tokenizer")
    multiword = _read_section(config, settings.multiword, "ud-rewriter")
    tagger = _read_section(config, settings.morphology, "ud-morphology")
    lemmatizer = _read_section(config, settings.lemmatizer, "ud-rewriter")

    tokens = list_tokens(train)
    # A treebank without SpaceAfter=No cannot show where to split, so its model uses the rules.
    if not settings.tokenizer and any(not token.space_after for token in tokens):
        stages["tokenizer"] = _fit_stage(run, characters, build_character_corpus(tokens), "tokenizer")
        if multiwords := build_multiword_corpus(tokens):
            stages["tokenizer"].stages["multiword"] = _fit_stage(run, multiword, multiwords, "tokenizer/multiword")

    train = clear_columns(train, [name for name in WORD_COLUMNS if name in settings.ignore])
    labelled = clear_columns(train, WORD_COLUMNS).with_columns({morphology.TARGET: morphology.join_tags(train)})
    stages["morphology"], tags = jackknife_tags(
        run, tagger, labelled, np.arange(len(train)), settings.folds, "morphology"
    )
    if lemmas := build_lemma_corpus(train):
        stages["lemmatizer"] = _fit_stage(run, lemmatizer, lemmas, "lemmatizer")

    train = train.with_columns(morphology.split_tags(tags))
    pipeline = config.task.from_corpus(settings, train)
    pipeline.stages |= stages
    return fit_weights(run, config, pipeline, train, dev)


def _read_section(config: Config, section: dict[str, Any], task: str) -> Config:
    hash_bits = section.get("hash_bits", config.settings.hash_bits)
    return read_stage_config(config, section, task, hash_bits=hash_bits)


def _fit_stage(run: Run, config: Config, corpus: Corpus, stage: str) -> Task:
    return fit_optional_stage(run, config.task.from_corpus(config.settings, corpus), config.training, corpus, stage)
