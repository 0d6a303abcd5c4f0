"""Checks on the arguments that several layers share."""

from collections.abc import Collection, Mapping, Set
from typing import Any, Protocol, SupportsIndex, TypeGuard

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp.tracing import is_readable
from treeler_torch.losses import Reduction
from treeler_torch.structures import Structure
from treeler_torch.structures.checks import check_tensor


class Criterion(Protocol):
    """A loss function: `crf_loss`, `hinge_loss`, `perceptron_loss`, or a `functools.partial` of one."""

    def __call__(
        self, structure: Structure[Any], y: Tensor, *, reduction: Reduction, weights: Tensor | None
    ) -> Tensor: ...


def is_label_count(labels: object) -> TypeGuard[SupportsIndex]:
    """Return whether `labels` is one integer. Arrays of names have `__index__` too, so that is not enough."""
    return isinstance(labels, SupportsIndex) and not getattr(labels, "ndim", 0)


def check_label_names(labels: object) -> None:
    """Require an ordered collection of strings. A set or a dict would not fix the labels' indices."""
    is_unordered = isinstance(labels, (str, Mapping, Set))
    if is_unordered or not isinstance(labels, Collection) or not all(isinstance(label, str) for label in labels):
        raise TypeError("labels must be a list of names in index order, or the number of labels")


def prepare_mask(mask: Tensor | None, validate: bool, may_synchronize: bool = True) -> Tensor | None:
    """Return `mask` [B, N] with a bool or integer dtype. Under `validate`, require every value to be 0 or 1.

    That rejects tags and additive attention masks. If `may_synchronize` is false, an integer mask on an accelerator is
    not checked.
    """
    if mask is None:
        return None
    check_tensor("mask", mask)
    if mask.dtype is torch.bool:
        return mask
    is_float = mask.is_floating_point()
    if validate and (may_synchronize or is_float or mask.is_cpu) and is_readable(mask):
        # NumPy checks a small mask several times as fast as torch does, but has no bfloat16.
        values: Any = np.from_dlpack(mask) if mask.is_cpu and not is_float else mask
        invalid_values = values[(values != 0) & (values != 1)]
        if len(invalid_values):
            raise ValueError(
                f"mask must hold only 0 and 1, got {invalid_values[0].item()}; tags and trees go to the loss method"
            )
    return mask.bool() if is_float else mask
