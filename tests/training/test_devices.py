"""Linear training on the engines of accelerators, against the CPU's."""

import copy
import itertools
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import treeler_torch as tt
from tests.devices import ACCELERATORS, DEVICE_ENGINES
from treeler_torch.errors import InputError
from treeler_torch.linear import engine as linear_engine
from treeler_torch.training.learners import LEARNERS
from treeler_torch.training.loop import Trainer
from treeler_torch.workflows import load, train
from treeler_torch.workflows.config import read_config

SAMPLE = Path(__file__).parents[2] / "examples/sample"
FILES = {"ner": "entities.conll", "constituency": "train.mrg", "classifier": "intents-train.csv"}
CONFIGS = ["pos", "ner", "parser-first-order", "parser-nonprojective", "parser", "constituency", "classifier"]


def make_trainer(config, **overrides):
    task_class, settings, training = read_config(config, {"hash_bits": 14, "epochs": 1, "min_steps": 1} | overrides)
    corpus = task_class.read(settings, SAMPLE / FILES.get(config, "train.conllu"))
    task = task_class.from_corpus(settings, corpus)
    if config == "parser":
        task.stages["pruner"] = copy.deepcopy(train_pruner())
    return Trainer(task, training, corpus)


@cache
def train_pruner():
    trainer = make_trainer("parser-first-order", learner="log-linear")
    trainer.fit()
    return trainer.task


@pytest.mark.parametrize("engine", DEVICE_ENGINES)
@pytest.mark.parametrize(
    ("config", "learner"), [*zip(CONFIGS, itertools.cycle(LEARNERS)), ("parser", "log-linear"), ("pos", "log-linear")]
)
@pytest.mark.slow
def test_training_gives_the_weights_and_predictions_of_the_cpu(config, learner, engine, use_engine):
    def train_and_predict(engine):
        trainer = make_trainer(config, learner=learner, batch_size=16, device=engine[1])
        use_engine(trainer.task, engine)
        if learner != "log-linear":  # from zeros, structures tie but for rounding, which the order of a sum decides
            for weights in trainer.task.state_dict().values():
                weights.copy_(0.05 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0)))
        trainer.reset()
        trainer.fit()
        predicted = trainer.task.predict(trainer.train, trainer.inputs)
        return trainer.task.cpu().state_dict(), {name: column.tolist() for name, column in predicted.items()}

    expected_weights, expected_predictions = train_and_predict(("numba", "cpu"))
    weights, predictions = train_and_predict(engine)
    torch.testing.assert_close(weights, expected_weights, atol=1e-4, rtol=1e-4)
    assert predictions == expected_predictions


@pytest.mark.parametrize("device", [*ACCELERATORS, "auto"])
@pytest.mark.parametrize("config", ["pos", "parser-first-order", "parser-bilstm"])
def test_a_model_trained_on_one_device_predicts_the_same_on_another(tmp_path, monkeypatch, config, device):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # or an LSTM on CUDA keeps only 10 bits
    files = {"train": SAMPLE / "train.conllu", "dev": SAMPLE / "dev.conllu"}
    metrics = train(config, **files, out=tmp_path, overrides={"hash_bits": 14, "epochs": 1, "device": device})
    assert load(tmp_path).evaluate(files["dev"]) == load(tmp_path, device).evaluate(files["dev"]) == metrics


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("torch.nn.Module._apply", "the weights do not fit in the device's memory: lower hash_bits"),
        ("treeler_torch.linear.optimiser.allocate_zeros", "the optimiser's state does not fit .* lower hash_bits"),
        ("torch.autograd.backward", "a batch does not fit in the device's memory: lower batch_size"),
        ("treeler_torch.tasks.tagger.Tagger.decode", "a batch for inference does not fit in the device's memory"),
    ],
)
def test_running_out_of_memory_names_the_setting_to_lower(target, message, monkeypatch):
    def run_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    trainer = make_trainer("pos")
    monkeypatch.setattr(target, run_out_of_memory)
    with pytest.raises(InputError, match=message):
        trainer.task.emissions.cpu()
        trainer.reset()
        trainer.fit()
        trainer.task.predict(trainer.train, trainer.inputs)


@pytest.mark.parametrize("engine", DEVICE_ENGINES)
def test_huge_feature_values_do_not_overflow_the_gradient(engine, use_engine):
    X, y = [[{"size": 3e12}, {"size": -1e12}]] * 4, [["big", "small"]] * 4
    expected = tt.CRFTagger(epochs=1).fit(X, y).state_features_
    use_engine(torch.nn.Module(), engine)
    assert tt.CRFTagger(epochs=1, device=engine[1]).fit(X, y).state_features_ == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("device", ACCELERATORS)
def test_an_estimator_trains_on_the_device_and_pickles_on_the_cpu(device):
    X = np.random.default_rng(0).normal(size=(300, 5))
    y = X[:, :3].argmax(1)
    on_cpu, on_device = (tt.LinearClassifier("log-linear", device=name).fit(X, y) for name in ("cpu", device))
    loaded = pickle.loads(pickle.dumps(on_device))
    assert (on_device.task_.scorer.weights.device.type, loaded.task_.device.type) == (device, "cpu")
    for estimator in (on_device, loaded):
        np.testing.assert_allclose(estimator.predict_proba(X), on_cpu.predict_proba(X), atol=5e-3)


@pytest.mark.parametrize(("reason", "expected"), [(None, "triton"), ("there is no C compiler", "torch")])
def test_a_gpu_on_which_triton_cannot_run_has_the_torch_engine(reason, expected, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("treeler_torch.triton_support.launch.get_unsupported_reason", lambda _: reason)
    monkeypatch.setattr(linear_engine, "_can_run_triton", linear_engine._can_run_triton.__wrapped__)
    assert linear_engine.get_engine_name(torch.device("cuda")) == expected
