import numpy as np
import pytest
import torch

from treeler_torch import Multiclass
from treeler_torch.data.corpus import Sentences
from treeler_torch.tasks.tagger import Tagger, TaggerSettings
from treeler_torch.training.calibration import _fit_temperature
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows.run import Run


@pytest.mark.parametrize("temperature", [0.05, 1, 300])
def test_the_temperature_that_sampled_the_labels_is_found(temperature):
    logits = 2 * torch.randn(4000, 5)
    gold = torch.multinomial(logits.softmax(1), 1)[:, 0]
    gold[0] = -1  # unseen in training
    actual = _fit_temperature([(Multiclass(logits * temperature, validate=False), gold)])
    assert actual == pytest.approx(temperature, rel=0.08)


def test_a_few_correct_answers_do_not_give_probability_one():
    scores, gold = torch.tensor([[1.0, 0]] * 10), torch.zeros(10, dtype=torch.int64)
    confidence = (scores[0] / _fit_temperature([(Multiclass(scores), gold)])).softmax(0)[0]
    assert confidence == pytest.approx(0.95, abs=0.01)


def test_a_near_tie_does_not_make_the_rest_certain():
    scores, gold = torch.tensor([[1.0, 0]] * 10 + [[0.001, 0]]), torch.zeros(11, dtype=torch.int64)
    assert (scores[0] / _fit_temperature([(Multiclass(scores), gold)])).softmax(0)[0] < 0.97


def sample_noisy_tags(sentences, seed):
    """Each word has its own tag four times in five."""
    random = np.random.default_rng(seed)
    words = random.integers(4, size=(sentences, 3))
    tags = np.where(random.random(words.shape) < 0.8, words, (words + random.integers(1, 4, words.shape)) % 4)
    rows = zip(words.astype(str).tolist(), tags.astype(str).tolist(), strict=True)
    return Sentences([{"form": form, "upos": upos} for form, upos in rows])


@pytest.mark.parametrize("with_dev", [False, True])
@pytest.mark.parametrize("learner", ["perceptron", "max-margin"])
def test_confidence_matches_accuracy_with_or_without_dev(learner, with_dev):
    train, dev, test = (sample_noisy_tags(800, seed) for seed in range(3))
    tagger = Tagger.from_corpus(TaggerSettings(features=["word.form"], hash_bits=10), train)
    settings = TrainingSettings(learner=learner, batch_size=16)
    prediction = Run().fit(tagger, settings, train, dev if with_dev else None).annotate(test, probabilities=True)
    assert prediction.probabilities["upos"].mean() == pytest.approx(0.8, abs=0.05)


def test_holdout_calibration_does_not_change_the_weights():
    train = sample_noisy_tags(50, seed=0)
    calibrated, plain = (
        Run().fit(
            Tagger.from_corpus(TaggerSettings(features=["word.form"], hash_bits=10), train),
            TrainingSettings(),
            train,
            final=final,
        )
        for final in (True, False)
    )
    assert calibrated.temperatures and not plain.temperatures
    torch.testing.assert_close(calibrated.state_dict(), plain.state_dict(), rtol=0, atol=0)
