"""Copies weights into a task that has more labels or features, for a warm start."""

import torch
from torch import Tensor

from treeler_torch.linear.matrix_scorer import MatrixScorer
from treeler_torch.linear.weights import DenseTable, get_weight_tables


@torch.no_grad()
def copy_leading_weights(source: torch.nn.Module, target: torch.nn.Module) -> None:
    """Copy each weight tensor of `source` to the leading indices of each axis of the same tensor of `target`.

    New labels must therefore follow the old ones. Their weights keep their initial values. `target` is on the CPU.
    """
    source_tables, target_tables = get_weight_tables(source), get_weight_tables(target)
    source_tensors = source.state_dict()
    for name, tensor in target.state_dict().items():
        old_table, table = source_tables.get(name), target_tables.get(name)
        if isinstance(old_table, DenseTable) and isinstance(table, DenseTable):
            _copy_leading(old_table(), tensor.view(table().shape))
        elif (
            isinstance(old_table, MatrixScorer)
            and isinstance(table, MatrixScorer)
            and _differ_in_stride(old_table, table)
        ):
            table.feature_weights[: len(old_table.feature_weights), : old_table.width] = old_table.feature_weights
        else:
            _copy_leading(source_tensors[name], tensor)


def _copy_leading(source: Tensor, target: Tensor) -> None:
    target[tuple(slice(size) for size in source.shape)] = source


def _differ_in_stride(first: MatrixScorer, second: MatrixScorer) -> bool:
    return first.feature_weights.strides != second.feature_weights.strides
