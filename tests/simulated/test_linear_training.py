"""On an accelerator without Triton, a linear model keeps its weights on the device, and a step takes few launches."""

import pickle

import numpy as np
import pytest
import torch

import treeler_torch as tt
from tests.simulated_device import DEVICE, count_operations
from tests.training.test_devices import SAMPLE, make_trainer
from treeler_torch.linear.weights import get_weight_tables

LAUNCH_LIMITS = {"pos": 50, "classifier": 50, "parser-first-order": 100, "constituency": 150}


@pytest.mark.parametrize("config", LAUNCH_LIMITS)
def test_a_step_has_few_launches_and_gives_the_weights_of_the_cpu(config):
    on_cpu, on_device = (make_trainer(config, device=device, learner="log-linear") for device in ("cpu", "auto"))
    for trainer in (on_cpu, on_device):
        for first in (0, 8):
            trainer._steps.run_step(np.arange(first, first + 8))
    weights = on_device.task.state_dict()
    assert {tensor.device for tensor in weights.values()} == {DEVICE}
    torch.testing.assert_close({name: tensor.cpu() for name, tensor in weights.items()}, dict(on_cpu.task.state_dict()))

    trainer = make_trainer(config, device="auto")
    for _ in range(2):  # the first step also uploads the corpus
        with count_operations() as counts:
            trainer._steps.run_step(np.arange(8))
    assert 0 < counts["launches"] <= LAUNCH_LIMITS[config]


@pytest.mark.parametrize(
    ("config", "file", "overrides"),
    [
        ("ner", "entities.conll", {}),
        ("parser", "train.conllu", {"own_tags": [], "pruner_epochs": 1}),
        ("constituency", "train.mrg", {"tagger": None}),
        ("classifier", "intents-train.csv", {"strategy": "pairwise", "class_weights": "balanced"}),
        ("relations", "nominals.txt", {"syntax": "none"}),
    ],
)
def test_a_model_trained_on_the_device_has_the_same_metrics_on_the_cpu(config, file, overrides, tmp_path):
    settings = {"device": "auto", "hash_bits": 12, "epochs": 1, "min_steps": 2} | overrides
    metrics = tt.train(config, train=SAMPLE / file, dev=SAMPLE / file, out=tmp_path, overrides=settings)
    on_cpu, on_device = tt.load(tmp_path), tt.load(tmp_path, "auto")
    assert {table.weights.device for table in get_weight_tables(on_device.task).values()} == {DEVICE}
    assert on_cpu.evaluate(SAMPLE / file) == on_device.evaluate(SAMPLE / file) == metrics


def test_estimators_train_on_the_device_and_pickle_on_the_cpu():
    pytest.importorskip("sklearn")
    X = np.random.default_rng(0).normal(size=(20, 3))
    sentences, tags = [[dict(zip("abc", row, strict=True)) for row in X[:5]]] * 2, [list("xyxxy")] * 2
    for estimator, data in [(tt.LinearClassifier, (X, X.argmax(1))), (tt.CRFTagger, (sentences, tags))]:
        on_cpu, on_device = (estimator("log-linear", epochs=2, device=name).fit(*data) for name in ("cpu", "auto"))
        loaded = pickle.loads(pickle.dumps(on_device))
        assert (on_device.task_.device, loaded.task_.device.type) == (DEVICE, "cpu")
        for fitted in (on_device, loaded):
            np.testing.assert_array_equal(fitted.predict(data[0]), on_cpu.predict(data[0]))
