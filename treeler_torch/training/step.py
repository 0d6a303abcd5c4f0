"""One training step: scores, losses and gradients, and the update of the linear weights. It reads no device value."""

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Corpus
from treeler_torch.devices import explain_out_of_memory
from treeler_torch.dp.problem import get_accumulation_dtype
from treeler_torch.linear.batches import upload_ranges
from treeler_torch.linear.engine import get_engine_name
from treeler_torch.linear.optimiser import AveragedDescent
from treeler_torch.tasks.task import Inputs, Targets, Task
from treeler_torch.training import distributed
from treeler_torch.training.cuda_graphs import StepGraphs, get_bucket_length
from treeler_torch.training.learners import LEARNERS, Learner

_MAX_PENDING_LOSSES = 64


class StepRunner:
    """Runs the steps of one optimiser. The gradients of any neural parameters are left for their own optimiser."""

    def __init__(
        self, task: Task, learner: Learner, optimiser: AveragedDescent, corpus: Corpus, inputs: Inputs, targets: Targets
    ) -> None:
        self._task, self._learner, self._optimiser = task, learner, optimiser
        self._corpus, self._inputs, self._targets = corpus, inputs, targets
        self._max_length = int(corpus.lengths.max())
        self._graphs = StepGraphs(task.device) if _can_capture(task, learner) else None
        self._runs_on_host = get_engine_name(task.device) == "numba"
        self._one = torch.ones((), device=task.device)
        self._total_loss = self._one.new_zeros((), dtype=get_accumulation_dtype(self._one))
        self._pending_losses: list[Tensor] = []  # they are summed together, which saves a launch for each

    def get_total_loss(self) -> Tensor:
        """Return the sum of this process's losses, as a scalar on the task's device."""
        self._add_pending_losses()
        return self._total_loss.clone()

    def set_total_loss(self, loss: float) -> None:
        self._pending_losses.clear()
        self._total_loss.fill_(loss)

    def run_step(self, sentences: np.ndarray) -> None:
        """Train on this process's shard of the `sentences`, which are indices into the corpus."""
        batch = Batch(self._corpus, distributed.shard_batch(sentences), step=self._optimiser.step_count)
        if self._graphs:
            batch.padded_length = min(get_bucket_length(batch.padded_length), self._max_length)
        micro_batches = list(self._task.split_batch(batch, self._corpus)) if len(batch) else []
        with explain_out_of_memory("a batch does", "lower batch_size"):
            if micro_batches != [batch]:
                for micro_batch in micro_batches:
                    self._compute_gradients(micro_batch)
                self._optimiser.apply_gradients(group=distributed.get_group())
            elif self._graphs:
                self._graphs.run(self._train_on_batch, batch)
            else:
                self._train_on_batch(batch)
        if self._graphs or len(self._pending_losses) > _MAX_PENDING_LOSSES:
            self._add_pending_losses()  # the next step may be captured, and must not include these
        self._optimiser.step_count += 1

    def _train_on_batch(self, batch: Batch) -> None:
        self._compute_gradients(batch)
        self._optimiser.apply_gradients(upload_ranges(batch, self._task.device).step, distributed.get_group())
        if self._graphs:
            self._add_pending_losses()

    def _compute_gradients(self, batch: Batch) -> None:
        problems = self._task.problems(self._inputs, self._targets, batch)
        losses = [self._learner.loss(structure, gold, reduction="sum") for structure, gold in problems]
        if trainable := [loss for loss in losses if loss.requires_grad]:  # an HMM has only counts
            # Passing the ones saves an accelerator a launch for each, but makes torch import SymPy, in half a second.
            ones = None if self._runs_on_host else [self._one.expand_as(loss) for loss in trainable]
            torch.autograd.backward(trainable, ones)
        self._pending_losses += [loss.detach().view(-1) for loss in losses]

    def _add_pending_losses(self) -> None:
        if losses := self._pending_losses:
            self._total_loss += (torch.cat(losses) if len(losses) > 1 else losses[0]).sum(dtype=self._total_loss.dtype)
            losses.clear()


def _can_capture(task: Task, learner: Learner) -> bool:
    """Return whether a step is known to run entirely on the GPU. A replay would freeze any work of the host."""
    return (
        task.device.type == "cuda"
        and get_engine_name(task.device) == "triton"
        and "supports_cuda_graphs" in vars(type(task))
        and task.supports_cuda_graphs()
        and not any(True for _ in task.parameters())
        and any(learner.loss is built_in.loss for built_in in LEARNERS.values())
        and distributed.get_group() is None
    )
