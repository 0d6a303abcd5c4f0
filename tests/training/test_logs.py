import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

import treeler_torch as tt
from treeler_torch.data.batch import Batch
from treeler_torch.tasks.inspection import Heatmap
from treeler_torch.training.logs import Epoch, RunLogger
from treeler_torch.training.samples import draw_heatmap

SAMPLE = Path(__file__).parents[2] / "examples/sample"
TRAIN, DEV = SAMPLE / "train.conllu", SAMPLE / "dev.conllu"


def read_events(directory):
    return event_accumulator.EventAccumulator(str(directory)).Reload()


def read_hyperparameters(directory):
    session = read_events(directory).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(session).hparams
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in values.items()}


def test_the_logs_describe_the_saved_model(tmp_path):
    overrides = {"hash_bits": 6, "epochs": 30, "patience": 2, "learning_rate": 0.5}
    metrics = tt.train("pos", train=TRAIN, dev=DEV, out=tmp_path, overrides=overrides)
    events, model = read_events(tmp_path / "logs"), tt.load(tmp_path)
    curves = {tag: [point.value for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    best_epoch = int(curves["best/epoch"][-1])
    assert best_epoch == 1 + np.argmax(curves["dev/UPOS"]) == len(curves["dev/UPOS"]) - 2
    assert curves["best/UPOS"][-1] == pytest.approx(metrics["UPOS"])
    assert set(curves["train/learning_rate"]) == {0.5}
    for label, counts in model.report(DEV).counts.items():
        assert curves[f"label_F1/{label}"][best_epoch - 1] == pytest.approx(counts.compute_scores()["F1"])

    corpus = model.task.read(model.task.settings, DEV)
    batch = Batch(corpus, np.arange(len(corpus)))
    with torch.no_grad():
        ((chain, gold),) = model.task.problems(model.task.encode(corpus), model.task.targets(corpus), batch)
    expected_loss = -chain.log_prob(gold).sum().item() / corpus.word_count
    assert curves["dev/loss"][best_epoch - 1] == pytest.approx(expected_loss, rel=1e-4)
    hyperparameters = read_hyperparameters(tmp_path / "logs")
    assert (hyperparameters["data.train"], hyperparameters["data.dev"]) == (str(TRAIN), str(DEV))


@pytest.mark.parametrize("learner", ["perceptron", "max-margin", "log-linear"])
def test_the_dev_loss_skips_a_sentence_with_an_unseen_label(tmp_path, learner):
    (tmp_path / "dev.conllu").write_text(DEV.read_text().replace("\tNOUN\t", "\tTHING\t", 1))
    overrides = {"hash_bits": 8, "epochs": 1, "learner": learner}
    tt.train("pos", train=DEV, dev=tmp_path / "dev.conllu", out=tmp_path, overrides=overrides)
    assert 0 < read_events(tmp_path / "logs").Scalars("dev/loss")[0].value < 100


def test_hyperparameters_distinguish_template_lists_of_one_length(tmp_path):
    templates = [f"word[+{offset}].form.lower" for offset in range(20)]
    for name, features in {"first": templates[1:], "second": templates[:-1]}.items():
        config = {"features": features, "extra_features": ["bias"], "shape": (3, 4), "path": "\udc80"}
        with RunLogger(tmp_path / name, config) as logger:
            logger.end_epoch(Epoch(0, 0, {}))
    first, second = read_hyperparameters(tmp_path / "first"), read_hyperparameters(tmp_path / "second")
    assert first.pop("features") != second.pop("features")
    assert first == second == {"extra_features": "bias", "shape": "(3, 4)", "path": "\\udc80"}


def test_a_running_tensorboard_follows_an_overwrite(tmp_path):
    def read_losses():
        return [
            (point.step, make_ndarray(point.tensor_proto).item()) for point in reader.Reload().Tensors("train/loss")
        ]

    options = {"train": DEV, "out": tmp_path, "overwrite": True}
    tt.train("pos", **options, overrides={"hash_bits": 8, "epochs": 4})
    reader = plugin_event_accumulator.EventAccumulator(str(tmp_path / "logs"))
    assert len(read_losses()) == 4
    for seed in [1, 2]:
        tt.train("pos", **options, overrides={"hash_bits": 8, "epochs": 2, "seed": seed})
    assert read_losses() == [
        (point.step, point.value) for point in read_events(tmp_path / "logs").Scalars("train/loss")
    ]
    assert len(read_losses()) == 2


def test_a_running_tensorboard_follows_a_resumed_run(tmp_path):
    epochs = [Epoch(loss, 1, {}) for loss in (3, 2, 1)]
    with RunLogger(tmp_path, {}) as logger:
        logger.begin(epochs[:2], 3, 1, 0)
    reader = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    with RunLogger(tmp_path, {}) as logger:
        logger.begin(epochs[:1], 3, 1, 0)  # the checkpoint is older than the log
        for epoch in epochs[1:]:
            logger.end_epoch(epoch)
    assert [point.step for point in reader.Reload().Tensors("train/loss")] == [1, 2, 3]


def test_a_heat_map_outlines_the_gold_cells():
    gold = np.array([[False, False], [True, False]])
    plain, marked = (draw_heatmap(Heatmap(["A", "B"], ["x", "y"], np.eye(2), cells)) for cells in (None, gold))
    changed = (plain != marked).any(2)[-44:, -44:]  # the four cells
    np.testing.assert_array_equal(changed.reshape(2, 22, 2, 22).any((1, 3)), gold)


@pytest.mark.slow
def test_training_leaves_the_multiprocessing_start_method_unset(tmp_path):
    script = f"""
import multiprocessing, treeler_torch as tt
tt.train("pos-hmm", train={json.dumps(str(DEV))}, out={json.dumps(str(tmp_path))})
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
