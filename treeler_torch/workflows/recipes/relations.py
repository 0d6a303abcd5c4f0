"""A relations model with its stages: a parser, an entity tagger, and a filter for sentences on other subjects."""

from pathlib import Path
from typing import cast

from treeler_torch.data.concatenation import concatenate_corpora
from treeler_torch.data.corpus import ENTITY, Corpus
from treeler_torch.data.entities import encode_spans
from treeler_torch.data.relations import RelationCorpus, get_disjoint_spans, get_sentence_words
from treeler_torch.errors import InputError
from treeler_torch.schemes import BIOES
from treeler_torch.tasks import Task
from treeler_torch.tasks.relations.filter import build_filter_examples, read_prose
from treeler_torch.tasks.relations.grammar import Grammar
from treeler_torch.tasks.relations.settings import RelationSettings, resolve_path
from treeler_torch.tasks.relations.task import RelationClassifier
from treeler_torch.training.saving import load_task
from treeler_torch.workflows.config import Config, read_yaml_mapping, validate_settings
from treeler_torch.workflows.recipes import parser as parser_recipe
from treeler_torch.workflows.recipes.stages import read_stage_config
from treeler_torch.workflows.run import Run
from treeler_torch.workflows.warm_start import load_stage


def fit(run: Run, config: Config, train: Corpus, dev: Corpus | None) -> Task:
    settings, related = cast(RelationSettings, config.settings), cast(RelationCorpus, train)
    if settings.syntax != "none" and not settings.parser:
        raise InputError(
            "set parser=DIR to a trained parser's directory, or parser=FILE to a treebank; or else syntax=none"
        )

    if settings.grammar:
        grammar = validate_settings(Grammar, read_yaml_mapping(resolve_path(settings.grammar)))
        train = concatenate_corpora([train, grammar.generate_corpus(settings.grammar)])

    # Report invalid input before any stage trains.
    task = cast(RelationClassifier, config.task.from_corpus(settings, train))
    for corpus in (train, train if dev is None else dev):
        task.check_lengths(corpus)
        task.check_columns(corpus)
        task.gold(corpus)
    foreground, background = [*map(read_prose, settings.foreground)], [*map(read_prose, settings.background)]
    filter_config = read_stage_config(config, settings.filter_config, "classifier")
    tagger_config = None
    if settings.entity_config and related.is_typed:
        keys = {"encoder": settings.entity_encoder.model_dump()} if settings.entity_encoder else {}
        tagger_config = read_stage_config(config, settings.entity_config, "tagger", target=ENTITY, **keys)

    if settings.parser:
        task.stages["parser"] = _load_or_fit_parser(run, config, Path(settings.parser))
    train, dev = task.fill_tags(train), None if dev is None else task.fill_tags(dev)
    late_stages = {}
    if tagger_config:
        tagged, tagged_dev = _add_entity_tags(train), None if dev is None else _add_entity_tags(dev)
        tagger = tagger_config.task.from_corpus(tagger_config.settings, tagged)
        late_stages["entities"] = run.fit(tagger, tagger_config.training, tagged, tagged_dev, stage="entities")
    if background:
        texts = build_filter_examples([get_sentence_words(train), *foreground], background)
        classifier = filter_config.task.from_corpus(filter_config.settings, texts)
        late_stages["filter"] = run.fit(classifier, filter_config.training, texts, stage="filter")
    elif config.training.warm_start and (saved_filter := load_stage(Path(config.training.warm_start), "filter")):
        late_stages["filter"] = saved_filter

    trained = cast(RelationClassifier, run.fit(task, config.training, train, dev))
    trained.stages |= late_stages  # only now, so that no epoch's evaluation runs the whole pipeline
    if tagger_config:
        trained.calibrate_end_to_end(dev)
    if dev is not None and tagger_config:
        run.metrics = trained.create_evaluator(dev)()
    return trained


def _load_or_fit_parser(run: Run, config: Config, path: Path) -> Task:
    if not path.is_dir():
        parser_config = read_stage_config(config, cast(RelationSettings, config.settings).parser_config, "parser")
        return parser_recipe.fit(
            run.with_parent_stage("parser"), parser_config, parser_config.task.read(parser_config.settings, path), None
        )
    model = load_task(path)
    parser = model.stages.get("parser", model)  # reuse the parser of another relations model
    if parser.name != "parser":
        raise InputError(f"parser={path} holds a {parser.name}, not a parser")
    if not parser.settings.own_tags and (needed := parser.vocabulary.coverage.keys() - {"form"}):
        raise InputError(
            f"parser={path} needs {', '.join(sorted(needed)).upper()}, which sentences with relations lack; "
            "train it with the config relations-parser, or with 'own_tags=[upos]'"
        )
    return parser.stages.get("untagged", parser)


def _add_entity_tags(corpus: Corpus) -> Corpus:
    """Add the entities as BIOES tags, whose probabilities cover both ends of an entity."""
    return corpus.with_columns({ENTITY: encode_spans(corpus, get_disjoint_spans(cast(RelationCorpus, corpus)), BIOES)})
