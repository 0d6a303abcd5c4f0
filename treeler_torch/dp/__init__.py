"""Dynamic programs: recurrences over semirings, and the engines that run them."""

from treeler_torch.dp.problem import Problem, Recurrence, masked
from treeler_torch.dp.semirings import Semiring

__all__ = ["Problem", "Recurrence", "Semiring", "masked"]
