"""Span recurrences as tables of rules. Every engine runs these same rows.

A rule reads  out[i, j] ⊕= left[i, k] ⊗ right[k + gap, j] ⊗ scores,  for k from `first_split` to `last_split`.
Widths j - i ascend from 1, and within a width the rules run in order.
"""

from typing import NamedTuple

# Bounds for k: I + 1 stands for i + 1, and J - 1 for j - 1. Like Python's indices, negative ones count from the end.
I, J = 0, -1  # noqa: E741

# Which cell of the first score tensor a rule takes: none, [i, j] or [j, i].
UNSCORED, RIGHTWARD, LEFTWARD = range(3)

# When a rule applies to a span that starts at 0. This is all that a single root needs.
ALWAYS, IF_WHOLE, NEVER = range(3)


class Rule(NamedTuple):
    out: int
    left: int
    right: int
    first_split: int
    last_split: int
    gap: int
    score: int = UNSCORED
    uses_sibling: bool = False  # also take siblings[i, j, k] going right, or siblings[j, i, k + gap] going left
    at_root: int = ALWAYS


def get_split_range(rule: Rule, width: int) -> range:
    """Return the values of k - i for a span of `width`."""
    first, last = rule.first_split, rule.last_split
    return range(first + (width + 1) * (first < 0), last + (width + 1) * (last < 0) + 1)


class Table(NamedTuple):
    """Rules with the same `out` are adjacent. The result is the item `goal` over the whole sentence."""

    rules: tuple[Rule, ...]
    axioms: tuple[int, ...]  # the items that exist at width 0
    goal: int
    # If set, positions are words, not the root and the words. Then [i, j] is scored by the cell [i, j + 1], and so are
    # the axioms.
    fenceposts: bool = False


# Complete and incomplete half-spans, headed at i (R) or at j (L), and two complete ones side by side.
CR, CL, IR, IL, S = range(5)


def build_eisner_table(single_root: bool) -> Table:
    """Return the rules of first-order projective trees (Eisner 1996)."""
    rules = (
        Rule(S, CR, CL, I, J - 1, gap=1),
        Rule(IR, S, CR, J, J, gap=0, score=RIGHTWARD),
        Rule(IL, S, CL, J, J, gap=0, score=LEFTWARD, at_root=NEVER),
        Rule(CR, IR, CR, I + 1, J, gap=0, at_root=IF_WHOLE if single_root else ALWAYS),
        Rule(CL, CL, IL, I, J - 1, gap=0),
    )
    return Table(rules, axioms=(CR, CL), goal=CR)


def build_sibling_table(single_root: bool) -> Table:
    """Return the rules of projective trees with adjacent siblings (McDonald and Pereira 2006)."""
    rules = (
        Rule(S, CR, CL, I, J - 1, gap=1),
        Rule(IR, CR, CL, I, I, gap=1, score=RIGHTWARD, uses_sibling=True),
        Rule(
            IR, IR, S, I + 1, J - 1, gap=0, score=RIGHTWARD, uses_sibling=True, at_root=NEVER if single_root else ALWAYS
        ),
        Rule(IL, CR, CL, J - 1, J - 1, gap=1, score=LEFTWARD, uses_sibling=True, at_root=NEVER),
        Rule(IL, S, IL, I + 1, J - 1, gap=0, score=LEFTWARD, uses_sibling=True, at_root=NEVER),
        Rule(CR, IR, CR, I + 1, J, gap=0),
        Rule(CL, CL, IL, I, J - 1, gap=0),
    )
    return Table(rules, axioms=(CR, CL), goal=CR)


T = 0
CKY = Table((Rule(T, T, T, I, J - 1, gap=1, score=RIGHTWARD),), axioms=(T,), goal=T, fenceposts=True)
