"""The engine that runs an accelerator's problems on the CPU, behind one copy each way."""

import torch
from torch import Tensor

from treeler_torch.dp.engine import Engine, Query, Result
from treeler_torch.dp.log_tables import Table
from treeler_torch.dp.problem import Problem, Recurrence, Scores, filter_none, require_tensor
from treeler_torch.dp.transfer import copy_tensors, derive_cpu_generator

_CPU = torch.device("cpu")


class HostEngine(Engine):
    """Wraps a CPU engine. Results are on the device of the scores."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def get_unsupported_reason(self, recurrence: Recurrence, device: torch.device, query: Query) -> str | None:
        if device.type == "meta":
            return "tensors on the meta device have no values to copy"
        return self.engine.get_unsupported_reason(recurrence, _CPU, query)

    def compute_log_partition(self, problem: Problem, marginal_tensor_count: int) -> Result:
        host_problem, _ = _download_problem(problem)
        return _upload_result(self.engine.compute_log_partition(host_problem, marginal_tensor_count), problem)

    def compute_hessian_vector_product(self, problem: Problem, directions: Scores) -> Scores:
        return _upload_tensors(
            self.engine.compute_hessian_vector_product(*_download_problem(problem, *directions)), problem
        )

    def compute_entropy(self, problem: Problem, with_gradients: bool) -> Result:
        return _upload_result(self.engine.compute_entropy(_download_problem(problem)[0], with_gradients), problem)

    def compute_loss(self, problem: Problem, y: Tensor, cost: float | None, with_gradients: bool) -> Result:
        host_problem, (host_y,) = _download_problem(problem, y)
        result = self.engine.compute_loss(host_problem, require_tensor(host_y), cost, with_gradients)
        return _upload_result(result, problem)

    def compute_score(self, problem: Problem, y: Tensor, with_gradients: bool) -> Result:
        host_problem, (host_y,) = _download_problem(problem, y)
        return _upload_result(self.engine.compute_score(host_problem, require_tensor(host_y), with_gradients), problem)

    def compute_table(self, problem: Problem, table: Table) -> Tensor:
        return require_tensor(
            _upload_tensors([self.engine.compute_table(_download_problem(problem)[0], table)], problem)[0]
        )

    def compute_table_gradients(self, problem: Problem, table: Table, values: Tensor, upstream: Tensor) -> Scores:
        host_problem, tensors = _download_problem(problem, values, upstream)
        return _upload_tensors(self.engine.compute_table_gradients(host_problem, table, *filter_none(tensors)), problem)

    def decode(self, problem: Problem) -> tuple[Tensor, Tensor]:
        choices, scores = filter_none(_upload_tensors(self.engine.decode(_download_problem(problem)[0]), problem))
        return choices, scores

    def decode_topk(self, problem: Problem, k: int) -> tuple[Tensor, Tensor]:
        choices, scores = filter_none(
            _upload_tensors(self.engine.decode_topk(_download_problem(problem)[0], k), problem)
        )
        return choices, scores

    def sample(self, problem: Problem, k: int, generator: torch.Generator | None) -> Tensor:
        choices = self.engine.sample(_download_problem(problem)[0], k, derive_cpu_generator(generator))
        return require_tensor(_upload_tensors([choices], problem)[0])


@torch.no_grad()
def _download_problem(problem: Problem, *extras: Tensor | None) -> tuple[Problem, Scores]:
    """Copy `problem` and `extras` to the CPU together."""
    score_count, layout_end = len(problem.scores), len(problem.scores) + len(problem.layout)
    tensors = copy_tensors([*problem.scores, *problem.layout, *extras], _CPU)
    layout = filter_none(tensors[score_count:layout_end])
    return Problem(problem.recurrence, tensors[:score_count], layout), tensors[layout_end:]


def _upload_tensors(tensors: Scores, problem: Problem) -> Scores:
    return copy_tensors(tensors, problem.primary_scores.device)


def _upload_result(result: Result, problem: Problem) -> Result:
    values, *gradients = _upload_tensors([result.values, *result.gradients], problem)
    return Result(require_tensor(values), gradients)
