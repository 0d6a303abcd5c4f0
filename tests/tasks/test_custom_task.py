"""A task from scratch, with only the members that docs/custom-training.md requires."""

from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import treeler_torch as tt
from treeler_torch.data.corpus import Column
from treeler_torch.errors import InputError
from treeler_torch.tasks import Task
from treeler_torch.tasks.inspection import Heatmap
from treeler_torch.tasks.settings import TaskSettings
from treeler_torch.workflows.inspection import explain_prediction, select_top_features

TREEBANK = Path(__file__).parents[2] / "examples/sample/dev.conllu"


class Settings(TaskSettings):
    def templates(self):
        return ["word.form"]


class LengthTagger(Task):
    """Tags a word by its length alone."""

    name, max_words, settings_type = "length-tagger", 100, Settings

    def __init__(self, settings, vocabulary):
        super().__init__(settings, vocabulary)
        self.tags = vocabulary.labels["tags"]
        self.scores = self.score_table(30, len(self.tags))

    @classmethod
    def find_labels(cls, settings, corpus):
        return {"tags": sorted(corpus["upos"].values)}

    def score_words(self, corpus, words):
        return tt.Multiclass(self.scores()[corpus["form"].map_to_array(len, np.int64)[words]])

    def targets(self, corpus):
        return {"tags": corpus["upos"].map_to_array(self.tags.index, np.int64)}

    def problems(self, inputs, targets, batch):
        words = batch.word_indices
        return [(self.score_words(inputs["corpus"], words), torch.from_numpy(targets["tags"][words]))]

    def decode(self, corpus, inputs):
        return {"upos": Column(self.score_words(corpus, slice(None)).argmax().numpy(), self.tags)}

    def gold(self, corpus):
        return {"upos": corpus["upos"]}

    def metrics(self, corpus, gold, predicted):
        return {"accuracy": 100 * np.mean(np.equal(gold["upos"].tolist(), predicted["upos"].tolist()))}


class InspectableTagger(LengthTagger):
    def find_strongest(self, corpus, inputs):
        return {"lengths": [("length=1", "PUNCT", self.scores()[1, self.tags.index("PUNCT")].item())]}

    def heatmap(self, corpus, inputs, sentence):
        return Heatmap(["row"], ["column"], np.ones((1, 1)))


@pytest.mark.parametrize("task_class", [LengthTagger, InspectableTagger])
def test_inspection_is_optional(tmp_path, task_class):
    metrics = tt.train({"task": task_class, "learner": "log-linear"}, train=TREEBANK, dev=TREEBANK, out=tmp_path)
    model = tt.load(tmp_path, task=task_class)
    assert model.evaluate(TREEBANK) == metrics
    assert model.predict([["Stop", "."]])[0]["upos"][1] == "PUNCT"

    is_inspectable = task_class is InspectableTagger
    assert bool(EventAccumulator(str(tmp_path / "logs")).Reload().Tags()["images"]) == is_inspectable
    if is_inspectable:
        assert select_top_features(model.task, 1)["lengths"][0].weight > 0
    with pytest.raises(InputError, match="cannot explain"):
        explain_prediction(model.task, "Stop.", word="1")
