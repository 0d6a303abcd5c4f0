"""The queries on a problem, whichever engine runs them and whatever mode torch is in."""

from math import inf

import torch
from torch import Tensor

from treeler_torch.dp.autograd import (
    Function,
    attach_gradients,
    attach_hessian,
    attach_table_gradient,
    get_table_query,
)
from treeler_torch.dp.engine import BatchReduction, Engine, Query
from treeler_torch.dp.engine_selection import Backend, get_engine_capabilities, select_engine
from treeler_torch.dp.exporting import compute_marginals_for_export, decode_for_export, is_exportable
from treeler_torch.dp.log_tables import Table, log_sum_exp, normalize_logits
from treeler_torch.dp.operator import OperatorEngine, get_engine
from treeler_torch.dp.problem import Problem, Scores, cast_scores, get_accumulation_dtype, require_tensor
from treeler_torch.dp.recurrences.labelled import Labelled, get_valid_cell_mask
from treeler_torch.dp.semirings import Semiring
from treeler_torch.dp.torch_engine import lift_scores
from treeler_torch.dp.tracing import is_functorch_active, is_traced, needs_grad


class Inference:
    """Real-valued results are differentiable, except for the scores that `decode` and `decode_topk` return."""

    def __init__(self, problem: Problem, backend: Backend) -> None:
        self.problem, self.backend, self.is_traced = problem, backend, is_traced()

    def compute_log_partition(self, dtype: torch.dtype) -> Tensor:
        """Return log Z [B]."""
        problem, engine = self.problem, self._get_engine("log_partition")
        result = engine.compute_log_partition(problem, len(problem.scores) * needs_grad(problem.scores))
        return attach_gradients(problem, engine, self.backend, "log_partition", result, dtype)

    def compute_marginals(self, primary_only: bool = False) -> tuple[Tensor, Scores]:
        """Return log Z [B] in float64, and each sentence's marginals. `primary_only` may omit all but the first."""
        problem, is_differentiable = self.problem, needs_grad(self.problem.scores)
        if self.is_traced and primary_only and not is_differentiable and is_exportable(problem):
            log_z, emission_marginals = compute_marginals_for_export(problem)
            return log_z, [emission_marginals]
        marginal_tensor_count = 1 if primary_only and not is_differentiable else len(problem.scores)
        engine = self._get_engine("log_partition")
        result = engine.compute_log_partition(problem, marginal_tensor_count)
        if not is_differentiable:
            return result
        dtype = result.values.dtype
        log_z = attach_gradients(problem, engine, self.backend, "log_partition", result, dtype, may_overwrite=False)
        return log_z, attach_hessian(problem, self.backend, result.gradients)

    def compute_log_marginals(self) -> Tensor:
        """Return the log-marginals of the primary scores, in float64."""
        problem = self.problem
        scores = cast_scores(problem.scores, get_accumulation_dtype(problem.primary_scores))
        if not isinstance(problem.recurrence, Labelled):
            return Inference(problem.with_scores(scores), self.backend).compute_table("log_marginals")
        recurrence, labels = problem.recurrence.inner, require_tensor(scores[0])
        labels = labels.where(get_valid_cell_mask(recurrence, problem.layout, labels.shape[2])[..., None], -inf)
        cells = Inference(Problem(recurrence, [log_sum_exp(labels, 3), *scores[1:]], problem.layout), self.backend)
        return cells.compute_log_marginals()[..., None] + normalize_logits(labels, 3)

    def compute_table(self, table: Table) -> Tensor:
        """Return the result of `Engine.compute_table`."""
        values = self._get_engine(get_table_query(table)).compute_table(self.problem, table)
        return (
            attach_table_gradient(self.problem, self.backend, table, values)
            if needs_grad(self.problem.scores)
            else values
        )

    def compute_entropy(self, dtype: torch.dtype) -> Tensor:
        """Return the entropy [B]."""
        with_gradients = needs_grad(self.problem.scores)
        engine = self._get_engine("hessian_vector_product" if with_gradients else "log_partition")
        result = engine.compute_entropy(self.problem, with_gradients)
        return attach_gradients(self.problem, engine, self.backend, "entropy", result, dtype)

    def compute_loss(
        self, y: Tensor, cost: float | None, dtype: torch.dtype, reduction: BatchReduction
    ) -> tuple[Tensor, Tensor] | None:
        """Return the reduced loss of `Engine.compute_loss`, and each sentence's [B] outside autograd.

        The result is None if the engine has no fused loss for this recurrence.
        """
        query: Query = "log_partition" if cost is None else "decode"
        engine: Engine | OperatorEngine
        if self.is_traced:
            name, device = self.problem.recurrence.name, self.problem.primary_scores.device
            engine = OperatorEngine(self.backend, query)
            has_fused_loss = get_engine_capabilities(name, device, self.backend, query)[0] and not is_functorch_active()
        else:
            engine, has_fused_loss, _ = select_engine(self.problem, self.backend, query)
        if not has_fused_loss:
            return None
        result = engine.compute_loss(self.problem, y, cost, needs_grad(self.problem.scores))
        function: Function = "crf_loss" if cost is None else "linear"
        return attach_gradients(self.problem, engine, self.backend, function, result, dtype, reduction), result.values

    def compute_score(self, y: Tensor, dtype: torch.dtype) -> Tensor | None:
        """Return the score [B] of the structures `y`, or None if the engine has no kernel for that."""
        if self.is_traced:
            return None
        engine, has_fused_loss, _ = select_engine(self.problem, self.backend, "log_partition")
        if not has_fused_loss:
            return None
        result = engine.compute_score(self.problem, y, needs_grad(self.problem.scores))
        return attach_gradients(self.problem, engine, self.backend, "linear", result, dtype)

    def decode(self) -> tuple[Tensor, Tensor]:
        """Return the best choices [B, ...] and their score [B]."""
        if self.is_traced and is_exportable(self.problem):
            return decode_for_export(self.problem)
        return self._get_engine("decode").decode(self.problem)

    def decode_topk(self, k: int) -> tuple[Tensor, Tensor]:
        """Return the k best choices [B, k, ...] and their scores [B, k]."""
        return self._get_engine("topk").decode_topk(self.problem, k)

    def sample(self, k: int, generator: torch.Generator | None) -> Tensor:
        """Return the choices [B, k, ...] of independent samples."""
        return self._get_engine("sample").sample(self.problem, k, generator)

    def inside(self, semiring: Semiring) -> Tensor:
        """Return the value [B, S] in any semiring, under ordinary autograd."""
        if self.backend not in ("auto", "torch"):
            raise ValueError(f'only the torch engine takes a semiring, but backend="{self.backend}"')
        values = lift_scores(semiring, self.problem.per_sentence())
        return self.problem.recurrence.inside(semiring, values, self.problem.layout)

    def _get_engine(self, query: Query) -> Engine | OperatorEngine:
        return get_engine(self.problem, self.backend, query, self.is_traced)
