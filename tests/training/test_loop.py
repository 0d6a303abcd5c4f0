import itertools
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from treeler_torch import Chain, crf_loss, perceptron_loss
from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Sentences
from treeler_torch.errors import InputError
from treeler_torch.tasks.tagger import Tagger, TaggerSettings
from treeler_torch.training.learners import Learner
from treeler_torch.training.loop import DivergenceError, Trainer
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows import load, train

SAMPLE = Path(__file__).parents[2] / "examples/sample"
TRAIN, DEV = SAMPLE / "train.conllu", SAMPLE / "dev.conllu"
SMALL = "hash_bits=16"


def train_reference_perceptron(sentences, tags, epochs):
    """Collins (2002), figure 1, with search by enumeration and the averaging of section 2.5."""

    def count_features(words, sequence):
        counts = Counter(("word", word, tag) for word, tag in zip(words, sequence, strict=True))
        counts.update(("after", word, tag) for word, tag in zip([None, *words], sequence, strict=False))
        counts.update(("pair", *pair) for pair in itertools.pairwise(sequence))
        return counts

    weights, totals = Counter(), Counter()
    for epoch in range(1, epochs + 1):
        for index in np.random.default_rng([0, epoch]).permutation(len(sentences)):
            words, gold = sentences[index]["form"], sentences[index]["upos"]
            # Among equals `max` keeps the first, so ties go to the lowest tags, from the last word back.
            candidates = [
                count_features(words, sequence[::-1]) for sequence in itertools.product(tags, repeat=len(words))
            ]
            best = max(candidates, key=lambda counts: sum(weights[name] * count for name, count in counts.items()))
            weights.update(count_features(words, gold))
            weights.subtract(best)
            totals.update(weights)
    return {name: total / (epochs * len(sentences)) for name, total in totals.items()}


def test_the_perceptron_with_batches_of_one_matches_collins():
    random, words, tags = np.random.default_rng(1), list("abcde"), list("XYZ")
    sentences = [
        {"form": random.choice(words, length).tolist(), "upos": random.choice(tags, length).tolist()}
        for length in random.integers(1, 5, size=20)
    ]
    corpus = Sentences(sentences)
    tagger = Tagger.from_corpus(TaggerSettings(features=["word.form", "word[-1].form"], hash_bits=16), corpus)
    Trainer(tagger, TrainingSettings(learner="perceptron", batch_size=1, epochs=3), corpus).fit()

    expected = train_reference_perceptron(sentences, tags, epochs=3)
    pairs = [[expected.get(("pair", previous, tag), 0) for tag in tags] for previous in tags]
    np.testing.assert_allclose(tagger.transitions().detach(), pairs, atol=1e-5)
    # The emission weights are hashed, so they are read through the scores of every word in every context.
    for previous, word in itertools.product([None, *words], words):
        example = Sentences([{"form": [previous, word] if previous else [word]}])
        batch = Batch(example, np.array([0]))
        scores = tagger.emissions(tagger.encode(example)["emissions"], batch, {"word": batch.positions})[-1]
        expected_scores = [
            expected.get(("word", word, tag), 0) + expected.get(("after", previous, tag), 0) for tag in tags
        ]
        np.testing.assert_allclose(scores.detach(), expected_scores, atol=1e-5)
    assert tagger.emissions.weights.abs().sum() == pytest.approx(
        sum(abs(weight) for name, weight in expected.items() if name[0] != "pair"), rel=1e-5
    )


@pytest.mark.parametrize("learner", ["perceptron", "max-margin", "log-linear"])
@pytest.mark.parametrize("config", ["pos", "parser-first-order", "parser-nonprojective"])
def test_every_learner_learns_every_task(tmp_path, config, learner):
    train(config, train=TRAIN, out=tmp_path, overrides=[SMALL, f"learner={learner}"])
    model = load(tmp_path)
    assert min(model.evaluate(TRAIN).values()) > 95
    assert min(model.evaluate(DEV).values()) > 70


@pytest.mark.parametrize("config", ["pos", "parser-first-order", "parser-nonprojective"])
def test_the_seed_determines_the_weights_and_the_thread_count_does_not(tmp_path, config):
    corpus = tmp_path / "train.conllu"
    corpus.write_bytes(TRAIN.read_bytes() * 16)  # enough for batches that run on several threads

    def weights(seed, threads):
        out, before = tmp_path / f"{seed}-{threads}", torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            overrides = [SMALL, f"seed={seed}", "learner=log-linear", "epochs=2", "batch_size=512"]
            train(config, train=corpus, out=out, overrides=overrides)
        finally:
            torch.set_num_threads(before)
        return next(out.glob("*.safetensors")).read_bytes()

    assert weights(seed=1, threads=1) == weights(seed=1, threads=2) != weights(seed=2, threads=2)


def test_early_stopping_keeps_the_best_epoch_and_the_logs_show_it(tmp_path):
    train("pos", train=TRAIN, out=tmp_path, overrides=[SMALL, "epochs=1", "seed=5"])
    metrics = train(
        "pos", train=TRAIN, dev=DEV, out=tmp_path, overrides=[SMALL, "epochs=50", "patience=2"], overwrite=True
    )
    logs = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert logs.Scalars("best/UPOS")[-1].value == pytest.approx(metrics["UPOS"])

    curve = logs.Scalars("dev/UPOS")
    scores = [point.value for point in curve]
    best_epoch = 1 + int(np.argmax(scores))
    assert [point.step for point in curve] == list(range(1, best_epoch + 3))
    assert load(tmp_path).evaluate(DEV) == metrics == {"UPOS": pytest.approx(max(scores))}

    train("pos", train=TRAIN, out=tmp_path / "cut", overrides=[SMALL, f"epochs={best_epoch}"])
    torch.testing.assert_close(load(tmp_path).task.state_dict(), load(tmp_path / "cut").task.state_dict())

    session = logs.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hyperparameters = metadata.parse_session_start_info_plugin_data(session).hparams
    assert (hyperparameters["patience"].number_value, hyperparameters["task"].string_value) == (2, "tagger")


def test_without_dev_every_epoch_runs(tmp_path):
    assert train("pos", train=TRAIN, out=tmp_path, overrides=[SMALL, "epochs=6", "patience=1"]) == {}
    assert len(EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("train/loss")) == 6


def test_a_custom_task_trains_with_a_custom_learner(tmp_path):
    class Unigram(Tagger):
        name = "unigram"

        def structure(self, emissions, lengths):
            return Chain(emissions, lengths=lengths)

    def halved(structure, gold, reduction):
        return perceptron_loss(structure, gold, reduction) / 2

    custom, builtin = Learner("halved", halved, adaptive=False, learning_rate=2, batch_size=4), "perceptron"
    for out, learner in [(tmp_path / "custom", custom), (tmp_path / "builtin", builtin)]:
        train(
            {"extends": "pos", "task": Unigram, "learner": learner, "epochs": 3},
            train=TRAIN,
            out=out,
            overrides=[SMALL],
        )
    custom, builtin = (load(tmp_path / name, task=Unigram).task for name in ("custom", "builtin"))
    torch.testing.assert_close(custom.state_dict(), builtin.state_dict(), rtol=0, atol=0)
    assert custom.emissions.weights.any() and not custom.transitions.weights.any()
    with pytest.raises(InputError, match=r"the task is 'unigram'.*pass its class"):
        load(tmp_path / "custom")


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda loss: loss * math.nan, "the loss is nan"),
        (lambda loss: (loss - loss.detach()).sqrt(), "a weight is not"),
    ],
)
def test_a_run_that_diverges_fails_and_keeps_its_last_good_epoch(tmp_path, corrupt, cause):
    def run(name, good_epochs, epochs):
        steps = itertools.count()

        def loss(structure, gold, reduction):
            return (corrupt if next(steps) >= good_epochs else torch.clone)(crf_loss(structure, gold, reduction))

        overrides = {
            "learner": Learner("corrupt", loss, batch_size=1000, probabilistic=True),
            "epochs": epochs,
            "min_steps": 1,
            "batch_size": 1000,
            "hash_bits": 12,
        }
        train("pos", train=TRAIN, out=tmp_path / name, overrides=overrides)

    with pytest.raises(DivergenceError, match=f"epoch 1: {cause}.*Nothing was saved"):
        run("bad", good_epochs=0, epochs=1)
    assert not (tmp_path / "bad/model.json").exists()
    with pytest.raises(DivergenceError, match=f"epoch 3: {cause}.*the model of epoch 2"):
        run("late", good_epochs=2, epochs=5)
    run("good", good_epochs=2, epochs=2)
    torch.testing.assert_close(load(tmp_path / "late").task.state_dict(), load(tmp_path / "good").task.state_dict())
