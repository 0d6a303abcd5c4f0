"""Trains a parser with a pruner, a reattacher and, for untagged input, taggers and a parser of their tags."""

from collections import Counter
from pathlib import Path
from typing import Any, cast

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.data.trees import parse_gold_heads
from treeler_torch.tasks import Task
from treeler_torch.tasks.parser.reattacher import INITIAL_HEAD, Reattacher
from treeler_torch.tasks.parser.settings import TAG_COLUMNS, ParserSettings
from treeler_torch.tasks.parser.tags import (
    NO_VALUE,
    SURROGATE_TAG_COLUMN,
    any_per_sentence,
    find_incomplete_sentences,
    find_unfilled_words,
    predict_tags,
    select_sentences,
)
from treeler_torch.tasks.parser.targets import find_nearest_projective_heads
from treeler_torch.tasks.parser.task import Parser
from treeler_torch.tasks.tagger import TaggerSettings
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows.config import Config
from treeler_torch.workflows.recipes.stages import fit_optional_stage, jackknife_tags, read_stage_config
from treeler_torch.workflows.run import Run
from treeler_torch.workflows.warm_start import load_stage

_MIN_CROSSING_RATE = 0.003  # with fewer crossing arcs for each word, too few are restored to be worth the time
_REATTACHER_TRAINING: dict[str, Any] = {"learner": "log-linear", "epochs": 3, "learning_rate": 0.2, "min_steps": 10}

# XPOS and FEATS may have thousands of values. They are chosen word by word, among the commonest, given the UPOS.
_MAX_TAGS, _RARE = 256, "(rare)"
_UPOS_CONTEXT = [
    "word.upos",
    "word.upos word.form.lower",
    "word.upos word.form.lower.suffix1",
    "word.upos word.form.lower.suffix2",
    "word.upos word.form.lower.suffix3",
    "word[-1].upos word.upos word[+1].upos",
    "word[-2].upos word[-1].upos word.upos",
    "word[-1].form.lower word.upos",
    "word[-2].form.lower word[-1].upos word.upos",
]


def fit(run: Run, config: Config, train: Corpus, dev: Corpus | None) -> Task:
    settings = cast(ParserSettings, config.settings)
    check_trees(config, train, dev)
    if not settings.own_tags:
        return fit_weights(run, config, config.task.from_corpus(settings, train), train, dev)

    targets = _get_tagger_targets(settings, train)
    taggers = {name: _read_tagger_config(config, name, target) for name, target in targets.items()}
    if not settings.gold_weights or targets.get("upos", "upos") != "upos":
        return _fit_untagged(run, config, taggers, train, dev)

    parser = config.task.from_corpus(settings, train)
    is_incomplete = None if dev is None else find_incomplete_sentences(dev, parser.vocabulary.coverage)
    tagged_dev = (
        None if dev is None or is_incomplete is None or is_incomplete.all() else select_sentences(dev, ~is_incomplete)
    )
    parser = fit_weights(run, config, parser, train, tagged_dev)
    parser.stages["untagged"] = _fit_untagged(run.with_parent_stage("untagged"), config, taggers, train, dev)
    if dev is not None and tagged_dev is not dev:
        run.metrics = parser.create_evaluator(dev)()
    return parser


def check_trees(config: Config, train: Corpus, dev: Corpus | None) -> None:
    """Raise `InputError` for a sentence that is too long or has no valid tree, before any stage trains."""
    for corpus in (train, train if dev is None else dev):
        config.task.check_lengths(corpus)
        parse_gold_heads(corpus), corpus.get_gold_column("deprel")


def fit_weights(run: Run, config: Config, parser: Task, train: Corpus, dev: Corpus | None) -> Task:
    """Train a parser, after its pruner and its reattacher."""
    settings = parser.settings
    if dev is not None:
        parser.check_columns(dev)
    if settings.pruner_features:
        keys = {"learner": "log-linear", "epochs": settings.pruner_epochs, **config.training.dump_shared_settings()}
        pruner = Parser.from_corpus(settings.get_pruner_settings(), train)
        parser.stages["pruner"] = run.fit(pruner, TrainingSettings(**keys), train, stage="pruner")
    if (reattacher_settings := settings.get_reattacher_settings()) is not None:
        heads = parse_gold_heads(train)
        projective = find_nearest_projective_heads(train, heads, parser.vocabulary.learnt["single_root"])
        if (projective != heads).mean() >= _MIN_CROSSING_RATE:
            corpus = train.with_columns({INITIAL_HEAD: Column(projective, range(Parser.max_words + 1))})
            training = TrainingSettings(**_REATTACHER_TRAINING, **config.training.dump_shared_settings())
            reattacher = Reattacher.from_corpus(reattacher_settings, corpus)
            parser.stages["reattacher"] = fit_optional_stage(run, reattacher, training, corpus, "reattacher")
    return run.fit(parser, config.training, train, dev)


def _fit_untagged(run: Run, config: Config, taggers: dict[str, Config], train: Corpus, dev: Corpus | None) -> Task:
    """Train a parser that reads only the words and the tags that it can predict."""
    settings, stages = cast(ParserSettings, config.settings), {}
    bare_train, bare_dev = _strip_annotations(train), None if dev is None else _strip_annotations(dev)
    for name, tagger in taggers.items():
        target = cast(TaggerSettings, tagger.settings).target
        labels = train.get_gold_column("deprel") if target == SURROGATE_TAG_COLUMN else train[target]
        stages[name], tags = _fit_tagger(run, tagger, bare_train, labels, settings.folds, name)
        bare_train = bare_train.with_columns({name: tags})
        if bare_dev is not None:
            bare_dev = bare_dev.with_columns({name: predict_tags(stages[name], bare_dev)})
    parser = fit_weights(run, config, config.task.from_corpus(settings, bare_train), bare_train, bare_dev)
    parser.stages |= stages
    return parser


def _fit_tagger(
    run: Run, config: Config, corpus: Corpus, labels: Column, folds: int, stage: str
) -> tuple[Task, Column]:
    """Return a tagger trained on `labels`, and cross-validated tags for `corpus` from one tagger for each fold."""
    target = cast(TaggerSettings, config.settings).target
    labelled_sentences = np.flatnonzero(
        ~any_per_sentence(corpus, find_unfilled_words(corpus.with_columns({target: labels}), target))
    )
    warm_start = config.training.warm_start
    saved = load_stage(Path(warm_start), run.get_stage_name(stage)) if warm_start and stage != "upos" else None
    labelled = corpus.with_columns({target: _limit_tag_set(labels, saved)})

    return jackknife_tags(run, config, labelled, labelled_sentences, folds, stage)


def _get_tagger_targets(settings: ParserSettings, train: Corpus) -> dict[str, str]:
    """Return the tagger's target for each column that the parser fills in. XPOS or DEPREL replaces a missing UPOS."""
    usable = [
        name
        for name in TAG_COLUMNS
        if name not in settings.ignore and not any_per_sentence(train, find_unfilled_words(train, name)).all()
    ]
    targets = {name: name for name in usable if name in settings.own_tags}
    if "upos" in {*settings.own_tags} - {*settings.ignore, *usable}:
        targets = {"upos": targets.get("xpos", SURROGATE_TAG_COLUMN)} | targets
    return targets


def _read_tagger_config(config: Config, name: str, target: str) -> Config:
    keys: dict[str, Any] = {"target": target, "hash_bits": config.settings.hash_bits}
    if name != "upos":
        keys |= {"order": 0, "extra_features": _UPOS_CONTEXT}
    return read_stage_config(config, cast(ParserSettings, config.settings).tagger, "tagger", **keys)


def _limit_tag_set(labels: Column, saved: Task | None) -> Column:
    """Replace all but the most frequent `labels` by `_RARE`. A warm start keeps the choice of the `saved` tagger."""
    counts = Counter(dict(zip(labels.values, np.bincount(labels.codes).tolist(), strict=False)))
    names = {value: NO_VALUE if value == EMPTY else value for value, _ in counts.most_common(_MAX_TAGS)}
    if saved and _RARE in (tags := saved.vocabulary.labels["tags"]):
        names = {EMPTY if tag == NO_VALUE else tag: tag for tag in tags}
    return labels.map_values(lambda value: names.get(value, _RARE))


def _strip_annotations(corpus: Corpus) -> Corpus:
    """Return `corpus` with only its words and trees."""
    empty = Column.empty(corpus.word_count)
    return corpus.with_columns({name: empty for name in corpus.column_names if name not in ("form", "head", "deprel")})
