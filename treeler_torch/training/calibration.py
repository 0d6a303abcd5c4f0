"""Temperature scaling (Guo et al. 2017), which calibrates the probabilities of any learner's scores."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Batch, group_by_length
from treeler_torch.data.corpus import Corpus
from treeler_torch.devices import explain_inference_out_of_memory
from treeler_torch.structures import Structure
from treeler_torch.tasks.task import Inputs, Targets, Task, scale_scores
from treeler_torch.training import distributed
from treeler_torch.training.loop import Trainer

# The scores of all held-out sentences are in memory at once. Their size grows with the squared lengths.
_MAX_HOLDOUT_CELLS, _BATCH_CELLS, _MAX_HOLDOUT_SENTENCES = 150_000, 50_000, 2_000
_LOG2_RANGE, _LOG2_PRECISION = (-8.0, 12.0), 0.07
# With few held-out errors, the maximum-likelihood temperature is too low. Use the highest temperature whose
# negative log-likelihood is within this tolerance of the minimum; 0.5 nats is one standard error.
_NLL_TOLERANCE = 0.5

_HOLDOUT_FRACTION, _SUBSET_FRACTION, _MIN_SUBSET_SIZE = 1 / 5, 1 / 8, 500
# On dev splits, the best temperature grew as this power of the training set's size.
_GROWTH_EXPONENT = 0.1


def calibrate_on_dev(trainer: Trainer) -> None:
    """Fit the trained task's temperatures to its dev corpus."""
    assert trainer.dev
    task, corpus = trainer.task, trainer.dev.corpus
    order = np.random.default_rng(trainer.settings.seed).permutation(len(corpus))
    task.temperatures = _fit_temperatures(task, corpus, trainer.dev.inputs, trainer.dev_targets, order)


def calibrate_on_holdout(trainer: Trainer) -> None:
    """Without a dev corpus: train on a subset, fit the temperatures to other sentences, and reset the weights."""
    task, corpus = trainer.task, trainer.train
    order = np.random.default_rng(trainer.settings.seed).permutation(len(corpus))
    holdout, others = np.split(order, [int(_HOLDOUT_FRACTION * len(corpus))])
    if not len(holdout):
        return
    initial = {name: tensor.clone() for name, tensor in task.state_dict().items() if tensor.any()}
    subset = others[: max(_MIN_SUBSET_SIZE, int(_SUBSET_FRACTION * len(corpus)))]
    trainer.reset(subset)
    trainer.fit()
    growth = (len(corpus) / len(subset)) ** _GROWTH_EXPONENT
    task.temperatures = [
        growth * value for value in _fit_temperatures(task, corpus, trainer.inputs, trainer.targets, holdout)
    ]
    for name, tensor in task.state_dict().items():
        tensor[...] = initial.get(name, 0)
    trainer.reset()


@torch.no_grad()
@explain_inference_out_of_memory
def _fit_temperatures(
    task: Task, corpus: Corpus, inputs: Inputs, targets: Targets, sentences: np.ndarray
) -> list[float]:
    """Return a temperature for each of the task's problems, from as many of `sentences` as fit in memory."""
    cells = corpus.lengths[sentences] ** 2
    candidates = sentences[cells <= max(_BATCH_CELLS, cells.min())][:_MAX_HOLDOUT_SENTENCES]
    selected = candidates[: 1 + np.searchsorted(np.cumsum(corpus.lengths[candidates] ** 2), _MAX_HOLDOUT_CELLS)]
    groups = group_by_length(corpus.lengths[selected], _BATCH_CELLS, power=2)
    batches = [task.eval().problems(inputs, targets, Batch(corpus, selected[group])) for group in groups]
    return distributed.broadcast_value([_fit_temperature(problems) for problems in zip(*batches, strict=True)])


def _fit_temperature(problems: Sequence[tuple[Structure, Tensor]]) -> float:
    def compute_nll(log2_temperature: float) -> float:
        total = 0.0
        for structure, gold in problems:
            losses = -scale_scores(structure, 2**log2_temperature).log_prob(gold)
            total += losses[losses.isfinite()].sum().item()  # an unseen label has an infinite loss
        return total

    if not any(structure.log_prob(gold).isfinite().any() for structure, gold in problems):
        return 1.0  # every structure has an unseen label, so there is nothing to fit to
    low, high = _minimise_golden_section(compute_nll, *_LOG2_RANGE), _LOG2_RANGE[1]
    limit = compute_nll(low) + _NLL_TOLERANCE
    while high - low > _LOG2_PRECISION / 4:
        middle = (low + high) / 2
        low, high = (middle, high) if compute_nll(middle) <= limit else (low, middle)
    return 2**low


def _minimise_golden_section(function: Callable[[float], float], low: float, high: float) -> float:
    """Return the minimiser of a unimodal `function` in [low, high]; the highest one if there are several."""
    ratio = (math.sqrt(5) - 1) / 2
    left, right = high - ratio * (high - low), low + ratio * (high - low)
    left_value, right_value = function(left), function(right)
    while high - low > _LOG2_PRECISION:
        if left_value < right_value:
            high, right, right_value = right, left, left_value
            left_value = function(left := high - ratio * (high - low))
        else:
            low, left, left_value = left, right, right_value
            right_value = function(right := low + ratio * (high - low))
    return (low + high) / 2
