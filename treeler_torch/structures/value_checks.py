"""Errors about the values in tensors, which also work in traced code, where Python cannot read them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from treeler_torch.dp.operator import LIBRARY
from treeler_torch.dp.tracing import is_capturing, is_traced


class PositionFormat(NamedTuple):
    """How a message names a position: by a noun and an index counted from `first`, or by row and column."""

    noun: str = "position"
    first: int = 0  # -1 for no index
    columns: int = 0


WHOLE_SENTENCE = PositionFormat("")
WHOLE_TARGET = PositionFormat("gold structure", first=-1)


def raise_if_any(value: Tensor, where: Tensor, reason: str, position_format: PositionFormat = WHOLE_SENTENCE) -> Tensor:
    """Return `value`, or raise a ValueError that names the first true cell of `where` [B, P] and the `reason`.

    While a CUDA graph is captured nothing can be read, so nothing is raised.
    """
    if is_traced():  # the compiler would drop a check whose result nothing uses
        return value + torch.ops.treeler.raise_if_any(where, reason, *position_format)
    _check_mask(where, reason, *position_format)
    return value


def _check_mask(where: Tensor, reason: str, noun: str, first: int, columns: int) -> None:
    if is_capturing(where) or not where.any():
        return
    sentence, position = where.nonzero()[0].tolist()
    index = f" {list(divmod(position, columns)) if columns else position + first}" if first >= 0 else ""
    location = f", {noun}{index}" if noun else ""
    raise ValueError(f"sentence {sentence}{location}: {reason}")


def _run_operator(where: Tensor, *description: Any) -> Tensor:
    _check_mask(where, *description)
    return where.new_zeros(())


def _run_vmapped(_: Any, axes: Any, where: Tensor, *description: Any) -> tuple[Tensor, None]:
    return torch.ops.treeler.raise_if_any(where.movedim(axes[0], 0).flatten(0, 1), *description), None


LIBRARY.define("raise_if_any(Tensor where, str reason, str noun, int first, SymInt columns) -> Tensor")
LIBRARY.impl("raise_if_any", _run_operator, "CompositeExplicitAutograd")
torch.library.register_fake("treeler::raise_if_any", lambda where, *_: where.new_empty(()), lib=LIBRARY)
torch.library.register_vmap("treeler::raise_if_any", _run_vmapped, lib=LIBRARY)
