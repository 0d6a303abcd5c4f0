"""The training loop."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import sample_batch_indices
from treeler_torch.data.corpus import Corpus
from treeler_torch.devices import explain_inference_out_of_memory, find_device
from treeler_torch.errors import InputError
from treeler_torch.linear.optimiser import AveragedDescent
from treeler_torch.linear.weights import get_weight_tables
from treeler_torch.tasks import Task
from treeler_torch.tasks.task import Evaluator
from treeler_torch.training import distributed
from treeler_torch.training.adamw import ScheduledAdamW
from treeler_torch.training.checkpoints import Checkpoint
from treeler_torch.training.learners import LEARNERS
from treeler_torch.training.logs import Epoch, RunLogger
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.training.step import StepRunner
from treeler_torch.training.validation import check_dev_labels, compute_dev_loss, compute_label_f1


class DivergenceError(InputError):
    """The loss or a weight is no longer a finite number."""


@dataclass
class _Progress:
    history: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    step: int = 0  # in the current epoch
    loss: float = 0.0  # summed over the current epoch, up to the last checkpoint
    seconds: float = 0.0


class Trainer:
    """Trains a task on the device of `settings`. In a process group, each process takes `batch_size` sentences.

    The constructor validates and encodes both corpora, so an error in either is reported before any training.
    """

    def __init__(self, task: Task, settings: TrainingSettings, train: Corpus, dev: Corpus | None = None) -> None:
        self.task, self.settings, self.train = task.to(find_device(settings.device)), settings, train
        self.inputs = task.encode_for_training(train)
        self.dev = None if dev is None else task.create_evaluator(dev)
        self.targets = task.targets(train)
        self.dev_targets = {} if dev is None else task.targets(dev)
        if self.dev:
            check_dev_labels(self.dev, train)
        distributed.broadcast_weights(task)

        self._tables = get_weight_tables(task)
        self._is_neural = any(parameter.requires_grad for parameter in task.parameters())
        self.learns = bool(self._tables) or self._is_neural  # an HMM has only counts
        if settings.warm_start and not self.learns:
            raise InputError(f"warm_start is for learnt weights, but those of this {task.name} are counts")
        if not self._tables:
            settings.reject_linear_settings()
        max_batch_size = settings.batch_size * distributed.get_world_size()
        self._batch_size = min(max_batch_size, math.ceil(len(train) / settings.min_steps))
        self._epochs = settings.epochs if self.learns else 1
        self.reset()

    def reset(self, sentences: np.ndarray | None = None) -> None:
        """Restart the optimisers and the history from the current weights, on the indices `sentences` or on all."""
        settings = self.settings
        self._sentences = np.arange(len(self.train)) if sentences is None else sentences
        tables, learner = list(self._tables.values()), settings.learner
        self._linear = AveragedDescent(tables, settings.learning_rate, learner.adaptive, settings.min_gradient)
        self._steps = StepRunner(self.task, learner, self._linear, self.train, self.inputs, self.targets)
        steps = self._epochs * math.ceil(len(self._sentences) / self._batch_size)
        self._neural = ScheduledAdamW(self.task, settings, steps) if self._is_neural else None
        self._progress = _Progress()

    @property
    def history(self) -> list[Epoch]:
        return self._progress.history

    @property
    def best_epoch(self) -> int:
        """The number of the epoch whose weights are kept, from 1. It is 0 until there is one."""
        return self._progress.best_epoch

    @property
    def metrics(self) -> dict[str, float]:
        """The dev metrics of the best epoch."""
        return self.history[self.best_epoch - 1].metrics

    def fit(self, logger: RunLogger | None = None, checkpoint: Checkpoint | None = None) -> None:
        """Train, and load the weights of the best dev epoch or else the last, even on `DivergenceError`."""
        progress, word_count = self._progress, int(self.train.lengths[self._sentences].sum())
        if logger:
            logger.begin(progress.history, self._epochs, len(self._sentences), progress.step * self._batch_size)
        try:
            while len(self.history) < self._compute_stopping_epoch():
                start_time = time.perf_counter() - progress.seconds
                loss = self.run_epoch(logger, checkpoint).item() / word_count  # which waits for the device
                self._evaluate_epoch(
                    loss, word_count / (time.perf_counter() - start_time), is_logged=logger is not None
                )
                progress.step, progress.loss, progress.seconds = 0, 0.0, 0.0
                if logger:
                    logger.end_epoch(self.history[-1])
                if checkpoint and checkpoint.is_due():
                    checkpoint.write(self.state_dict())
        finally:
            if progress.best_weights:
                self.task.load_state_dict(progress.best_weights)

    def run_epoch(self, logger: RunLogger | None = None, checkpoint: Checkpoint | None = None) -> Tensor:
        """Finish the current epoch and return its total loss, which stays on the device to avoid synchronising."""
        self.task.train()
        progress, epoch = self._progress, len(self.history) + 1
        start_time = time.perf_counter() - progress.seconds
        self._steps.set_total_loss(progress.loss)
        generator = np.random.default_rng([self.settings.seed, epoch])
        lengths = self.train.lengths[self._sentences]
        batches = sample_batch_indices(lengths, self._batch_size, generator, self.settings.group_by_length)
        for indices in batches[progress.step :]:
            self._step(self._sentences[indices], epoch)
            progress.step, progress.seconds = progress.step + 1, time.perf_counter() - start_time
            if logger:
                logger.advance(len(indices))
            if checkpoint and checkpoint.is_due() and distributed.get_world_size() == 1:  # else the loss is sharded
                progress.loss = self._steps.get_total_loss().item()
                self._require_finite(progress.loss)
                checkpoint.write(self.state_dict())
        self._linear.apply_regularization(self.settings.l1, self.settings.l2)
        return distributed.all_reduce_sum(self._steps.get_total_loss())

    def state_dict(self) -> dict[str, Any]:
        """Return the state from which `load_state_dict` resumes the run exactly."""
        return {
            "weights": self.task.state_dict(),
            "temperatures": self.task.temperatures,
            "linear": self._linear.state_dict(),
            "neural": self._neural and self._neural.state_dict(),
            "progress": vars(self._progress) | {"history": list(map(tuple, self.history))},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.task.load_state_dict(state["weights"])
        self.task.temperatures = state["temperatures"]
        self._linear.load_state_dict(state["linear"])
        if self._neural:
            self._neural.load_state_dict(state["neural"])
        self._progress = _Progress(**state["progress"])
        self._progress.history = [Epoch(*epoch) for epoch in self.history]

    def _compute_stopping_epoch(self) -> int:
        return min(self._epochs, self.best_epoch + self.settings.patience) if self.dev else self._epochs

    def _step(self, sentences: np.ndarray, epoch: int) -> None:
        if self._neural:  # reseeding at each step lets a resumed run draw the same dropout masks
            seed_key = [self.settings.seed, distributed.get_rank(), epoch, self._progress.step]
            torch.manual_seed(int(np.random.SeedSequence(seed_key).generate_state(1)[0]))
        self._steps.run_step(sentences)
        if self._neural:
            self._neural.step(word_count=int(self.train.lengths[sentences].sum()))

    def _require_finite(self, loss: float) -> None:
        # The last update can make the weights non-finite after the last loss was computed.
        weights = [*(table.weights for table in self._tables.values()), *self.task.parameters()]
        if not math.isfinite(loss + sum(tensor.detach().sum().item() for tensor in weights)):
            cause = "a weight is not finite" if math.isfinite(loss) else f"the loss is {loss}"
            raise DivergenceError(
                f"training diverged in epoch {len(self.history) + 1}: {cause}; try a lower learning rate"
            )

    @explain_inference_out_of_memory
    def _evaluate_epoch(self, loss: float, words_per_second: float, is_logged: bool) -> None:
        """Append the epoch to the history, and keep its averaged weights if they are the best so far."""
        scalars = {"train/learning_rate": self.settings.learning_rate} if self._tables else {}
        scalars |= {"train/neural_learning_rate": self._neural.learning_rate} if self._neural else {}
        # The built-in learners' linear steps are bounded, so only dev scores give a reason to keep an earlier epoch.
        is_stable = not self._is_neural and self.settings.learner in LEARNERS.values() and math.isfinite(loss)
        if is_stable and not self.dev and len(self.history) + 1 < self._epochs:
            self.history.append(Epoch(loss, words_per_second, {}, scalars))
            return
        self._require_finite(loss)
        with self._linear.use_averaged_weights(sparse=self.settings.l1 > 0):
            metrics, dev_scalars = self._evaluate_dev(self.dev, is_logged) if self.dev else ({}, {})
            is_best = not (metrics and self.history) or [*metrics.values()][-1] > [*self.metrics.values()][-1]
            if is_best:
                self._progress.best_epoch = len(self.history) + 1
                self._progress.best_weights = {
                    name: tensor if name in self._tables else tensor.clone()
                    for name, tensor in self.task.state_dict().items()
                }
        if metrics:  # the HParams table shows each curve's last value, which for these describes the saved model
            best = (metrics if is_best else self.metrics) | {"epoch": self.best_epoch}
            scalars |= dev_scalars | {f"best/{name}": value for name, value in best.items()}
        self.history.append(Epoch(loss, words_per_second, metrics, scalars))

    def _evaluate_dev(self, dev: Evaluator, is_logged: bool) -> tuple[dict[str, float], dict[str, float]]:
        """Return the dev metrics, and if `is_logged` the further scalars that only TensorBoard shows."""
        predicted, scalars = dev.predict(), {}
        metrics = {name: float(value) for name, value in self.task.metrics(dev.corpus, dev.gold, predicted).items()}
        if is_logged:
            scalars = {f"label_F1/{label}": value for label, value in compute_label_f1(dev, predicted).items()}
            scalars["dev/loss"] = compute_dev_loss(dev, self.dev_targets, self.settings.learner)
        return distributed.broadcast_value(metrics), scalars  # rounding must not stop one process before the others
