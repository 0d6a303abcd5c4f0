"""A constituency parser, with a tagger for input that has no tags."""

from typing import cast

from treeler_torch.data.brackets.trees import TAGS
from treeler_torch.data.corpus import Corpus
from treeler_torch.tasks import Task
from treeler_torch.tasks.constituency.settings import ConstituencySettings
from treeler_torch.workflows.config import Config
from treeler_torch.workflows.recipes.stages import read_stage_config
from treeler_torch.workflows.run import Run


def fit(run: Run, config: Config, train: Corpus, dev: Corpus | None) -> Task:
    settings = cast(ConstituencySettings, config.settings)
    for corpus in (train, train if dev is None else dev):  # report invalid input before the tagger trains
        config.task.check_lengths(corpus)
    parser = config.task.from_corpus(settings, train)
    if settings.tagger and parser.vocabulary.labels["tags"]:
        tagger_config = read_stage_config(config, settings.tagger, "tagger", target=TAGS)
        tagger = tagger_config.task.from_corpus(tagger_config.settings, train)
        parser.stages["tagger"] = run.fit(tagger, tagger_config.training, train, stage="tagger")
    return run.fit(parser, config.training, train, dev)
