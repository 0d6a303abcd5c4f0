"""A table of span rules as an integer array, which compiled code can take and cache, and accessors for its rows."""

from functools import cache

import numpy as np

from treeler_torch.dp.recurrences import tables
from treeler_torch.dp.recurrences.tables import ALWAYS, IF_WHOLE, LEFTWARD, Rule, Table
from treeler_torch.numba_support.jit import inline
from treeler_torch.numba_support.simd import Array

# The columns of the last row, which follows the rules.
AXIOM_BITS, GOAL, FENCEPOSTS, ITEM_COUNT = range(4)

get_split_range = inline(tables.get_split_range)


@cache
def encode_table(table: Table) -> Array:
    summary = [sum(1 << item for item in table.axioms), table.goal, table.fenceposts, len({r.out for r in table.rules})]
    return np.array([*table.rules, summary + [0] * (len(Rule._fields) - len(summary))], np.int64)


@inline
def get_rule(table: Array, index: int) -> Rule:
    row = table[index]
    return Rule(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7] != 0, row[8])


@inline
def get_first_start(rule: Rule, width: int, position_count: int) -> int:
    """Return 0 if `rule` applies to the span of `width` that starts at 0, else 1."""
    return 0 if rule.at_root == ALWAYS or (rule.at_root == IF_WHOLE and width == position_count - 1) else 1


@inline
def get_score_index(direction: int, width: int, i: int, fenceposts: int) -> tuple[int, int]:
    """Return the index into the first score tensor of the span from i, for a rule whose `score` is `direction`."""
    return (i + width, i) if direction == LEFTWARD else (i, i + width + fenceposts)


@inline
def get_sibling_index(rule: Rule, width: int, i: int, split: int) -> tuple[int, int, int]:
    """Return the head, the modifier and the sibling of a rule's term on the span of `width` from `i`."""
    return (i + width, i, i + split + rule.gap) if rule.score == LEFTWARD else (i, i + width, i + split)
