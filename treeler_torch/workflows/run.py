"""A run trains one task, or several stages in turn, into one output directory."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from treeler_torch.data.corpus import Corpus
from treeler_torch.tasks import Task
from treeler_torch.tasks.inspection import SupportsTopFeatures
from treeler_torch.training import calibration, distributed
from treeler_torch.training.checkpoints import Checkpoint
from treeler_torch.training.logs import RunLogger
from treeler_torch.training.loop import DivergenceError, Trainer
from treeler_torch.training.saving import parse_top_features
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows.config import Config
from treeler_torch.workflows.output_directory import OutputDirectory
from treeler_torch.workflows.warm_start import load_warm_start


@contextlib.contextmanager
def enable_training() -> Iterator[None]:
    """Enable autograd in full precision, even if the caller is under `no_grad`, `inference_mode` or autocast."""
    accelerator = torch.accelerator.current_accelerator()
    with contextlib.ExitStack() as stack, torch.inference_mode(False), torch.enable_grad():
        for device_type in ["cpu", *([accelerator.type] if accelerator else [])]:
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@dataclass
class Run:
    """Resumes from any checkpoints in `output`. Without an `output`, it writes and prints nothing."""

    output: OutputDirectory | None = None
    name: str = ""  # the prefix of its progress lines
    data_files: Mapping[str, list[str]] = field(default_factory=dict)  # by split, for the logs
    parent_stage: str = ""
    metrics: dict[str, float] = field(default_factory=dict)  # of the main task, on dev
    divergence: str = ""  # the error message if the main task diverged after a usable epoch

    def with_parent_stage(self, stage: str) -> "Run":
        """Return this run for training a `stage` that has stages of its own."""
        return replace(self, parent_stage=self.get_stage_name(stage))

    def get_stage_name(self, stage: str) -> str:
        """Return `stage` prefixed with the names of its parent stages."""
        return "/".join(filter(None, [self.parent_stage, stage]))

    def fit(
        self,
        task: Task,
        training: TrainingSettings,
        train: Corpus,
        dev: Corpus | None = None,
        *,
        stage: str = "",
        final: bool = True,
    ) -> Task:
        """Train `task` and return it. With `training.warm_start`, train that model's task of the same stage instead.

        Args:
            stage: the name of the task's logs and checkpoint. It is empty for the run's main task.
            final: False if only its predictions are used, as in jackknifing. It is then not logged or calibrated.
        """
        stage = self.get_stage_name(stage)
        if training.warm_start and final:
            task = load_warm_start(task, Path(training.warm_start), stage, train)
        task.stage, checkpoint = stage, None
        trainer = Trainer(task, training, train, dev)
        if self.output:
            path = self.output.get_checkpoint_path(stage)
            checkpoint = Checkpoint(path, training.checkpoint_seconds, self.output.file_mode)

        state = checkpoint.read() if checkpoint else None
        if state and "finished" in state:
            _load_finished_state(task, state["finished"])
        else:
            needs_temperatures = final and trainer.learns and not (training.learner.probabilistic or task.temperatures)
            if state:
                trainer.load_state_dict(state)
            elif needs_temperatures and dev is None:
                calibration.calibrate_on_holdout(trainer)
            self._train(trainer, checkpoint, final)
            if checkpoint and stage:
                checkpoint.write({"finished": _get_finished_state(task)})
        if checkpoint:
            torch.manual_seed(training.seed + 1)  # the next stage starts alike whether this one ran or was loaded
        return task

    def _train(self, trainer: Trainer, checkpoint: Checkpoint | None, final: bool) -> None:
        task = trainer.task
        logger = self._create_logger(trainer) if final else None
        with logger or contextlib.nullcontext():
            try:
                trainer.fit(logger, checkpoint)
            except DivergenceError as error:
                if task.stage or not (self.output and trainer.best_epoch):
                    raise DivergenceError(f"{error}. Nothing was saved") from None
                self.divergence = f"{error}. {self.output.path} has the model of epoch {trainer.best_epoch}"
            if final and isinstance(task, SupportsTopFeatures):
                task.top_features = task.find_strongest(trainer.train, trainer.inputs)
            if final and trainer.dev:
                calibration.calibrate_on_dev(trainer)
            if logger and trainer.dev:
                from treeler_torch.training.samples import iter_samples  # not at the top: it imports Pillow

                for sample in iter_samples(trainer.dev, trainer.train):
                    logger.add_sample(*sample)
        if not task.stage:
            self.metrics = trainer.metrics

    def _create_logger(self, trainer: Trainer) -> RunLogger | None:
        if not self.output or distributed.get_rank() > 0:
            return None
        task = trainer.task
        config = {"data": self.data_files, **Config(type(task), task.settings, trainer.settings).dump()}
        name = " ".join(filter(None, [self.name, task.stage]))
        return RunLogger(self.output.get_log_directory(task.stage), config, name, self.output.file_mode)


def _get_finished_state(task: Task) -> dict[str, Any]:
    top_features = json.dumps(task.top_features)  # `torch.load` accepts no named tuples
    return {"weights": task.state_dict(), "temperatures": task.temperatures, "top_features": top_features}


def _load_finished_state(task: Task, state: Mapping[str, Any]) -> None:
    task.load_state_dict(state["weights"])
    task.temperatures = state["temperatures"]
    task.top_features = parse_top_features(json.loads(state["top_features"]))
