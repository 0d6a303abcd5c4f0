"""Runs a table of span rules in batched torch: each rule is one operation over all the spans of a width."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
from torch import Tensor

from treeler_torch.dp.problem import Recurrence, Scores, require_tensor
from treeler_torch.dp.recurrences.sequences import select_at_length
from treeler_torch.dp.recurrences.tables import ALWAYS, IF_WHOLE, LEFTWARD, UNSCORED, Rule, Table, get_split_range
from treeler_torch.dp.semirings import Semiring


@dataclass(frozen=True)
class SpanRecurrence(Recurrence):
    """Scores: arcs or spans [B, N+1, N+1], and siblings [B, N+1, N+1, N+1] if a rule takes them. Layout: lengths."""

    table: Table

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        table, cells, (lengths,) = self.table, require_tensor(values[0]), layout
        size = cells.shape[1] - table.fenceposts
        one = semiring.one(cells).expand(len(cells), -1)
        if not size:
            return one
        rule_scores = _RuleScores(semiring, table, values, lengths)
        chart = _Chart(table)
        axiom, zero = rule_scores.get_axiom_values(), semiring.zero(cells).expand(len(cells), 1, size, -1)
        for item in {rule.out for rule in table.rules}:
            chart.append(item, axiom if item in table.axioms else zero)

        goals = [one] * table.fenceposts + [axiom[:, 0, 0]]
        for width in range(1, size):
            chart.advance_width()
            for item, rules in groupby(table.rules, key=lambda rule: rule.out):
                rows = [
                    _apply_rule(semiring, rule, width, chart, rule_scores)
                    for rule in rules
                    if get_split_range(rule, width)
                ]
                row = rows[0] if len(rows) == 1 else semiring.sum(torch.cat(rows, 1), 1).unsqueeze(1)
                chart.append(item, row)
                if item == table.goal:
                    goals.append(row[:, 0, 0])
        return select_at_length(goals, lengths)


class Arcs(SpanRecurrence):
    """A table whose structure is a head for each word."""

    choice_axis = 1

    @cached_property
    def single_root(self) -> bool:
        return any(rule.at_root != ALWAYS and rule.score != LEFTWARD for rule in self.table.rules)


class Brackets(SpanRecurrence):
    """A table whose structure is a set of spans."""

    choice_axis = None


def _apply_rule(semiring: Semiring, rule: Rule, width: int, chart: "_Chart", rule_scores: "_RuleScores") -> Tensor:
    """Return the value [B, 1, starts, S] that `rule` gives to each span of `width`."""
    splits = get_split_range(rule, width)
    terms = semiring.times(*chart.get_operands(rule, width, splits))
    _, count, starts, _ = terms.shape
    if rule.uses_sibling:
        terms = semiring.times(terms, rule_scores.split_values[rule][width][:, :count, :starts])
    row = terms if count == 1 else semiring.sum(terms, 1).unsqueeze(1)
    return (
        semiring.times(row, rule_scores.span_values[rule][width][:, :, :starts])
        if rule in rule_scores.span_values
        else row
    )


class _Chart:
    """Stores each item twice, as [B, width, span, S]: aligned with the spans' starts, and with their ends.

    The second runs from wide to narrow, so a rule's operands are two aligned slices, and nothing is written in place.
    """

    def __init__(self, table: Table) -> None:
        self.left_items, self.right_items = {rule.left for rule in table.rules}, {rule.right for rule in table.rules}
        self.by_start: dict[int, Tensor] = {}
        self.by_end: dict[int, Tensor] = {}

    def advance_width(self) -> None:
        self.by_start = {item: rows[:, :, :-1] for item, rows in self.by_start.items()}
        self.by_end = {item: rows[:, :, 1:] for item, rows in self.by_end.items()}

    def append(self, item: int, row: Tensor) -> None:
        if item in self.left_items:
            self.by_start[item] = torch.cat([self.by_start[item], row], 1) if item in self.by_start else row
        if item in self.right_items:
            self.by_end[item] = torch.cat([row, self.by_end[item]], 1) if item in self.by_end else row

    def get_operands(self, rule: Rule, width: int, splits: range) -> tuple[Tensor, Tensor]:
        left, right = self.by_start[rule.left], self.by_end[rule.right]
        first_right = right.shape[1] - 1 - (width - splits.start - rule.gap)
        return _narrow_rows(left, splits.start, len(splits)), _narrow_rows(right, first_right, len(splits))


def _narrow_rows(rows: Tensor, first: int, count: int) -> Tensor:
    return rows if count == rows.shape[1] else rows.narrow(1, first, count)


class _RuleScores:
    """The scores that each rule takes, gathered once, as a tensor [B, split, start, S] for each width.

    A span to which the rule does not apply gets the zero, so ignored cells never reach the chart.
    """

    def __init__(self, semiring: Semiring, table: Table, values: Scores, lengths: Tensor) -> None:
        self.cells, self.offset = require_tensor(values[0]), int(table.fenceposts)
        self.one, self.zero = semiring.one(self.cells), semiring.zero(self.cells)
        self.last = (lengths - self.offset).view(-1, 1, 1, 1)
        size = self.cells.shape[1] - self.offset
        self.i = i = torch.arange(size, device=lengths.device)
        width = i.view(-1, 1, 1)
        j = (i + width).clamp(max=size - 1)
        self.span_values: dict[Rule, Sequence[Tensor]] = {}
        self.split_values: dict[Rule, Sequence[Tensor]] = {}
        for rule in table.rules:
            if rule.score == UNSCORED and rule.at_root == ALWAYS:
                continue
            applies = i + width <= self.last
            if rule.at_root != ALWAYS:
                applies = applies & ((i > 0) | ((width == self.last) & (rule.at_root == IF_WHOLE)))
            head, modifier = (j, i) if rule.score == LEFTWARD else (i, j + self.offset)
            scores = self.one if rule.score == UNSCORED else self.cells[:, head, modifier]
            self.span_values[rule] = self._split_by_width(scores, applies)
            if rule.uses_sibling:
                split = rule.first_split % (width + 1) + (i[:1] if rule.first_split == rule.last_split else i)[:, None]
                k = (i + split + (rule.gap if rule.score == LEFTWARD else 0)).clamp(max=size - 1)
                self.split_values[rule] = self._split_by_width(require_tensor(values[1])[:, head, modifier, k], applies)

    def get_axiom_values(self) -> Tensor:
        """Return the value [B, 1, start, S] of an item of width 0."""
        scores = self.cells[:, self.i, self.i + 1][:, None] if self.offset else self.one
        return scores.where(self.i[:, None] <= self.last, self.one)

    def _split_by_width(self, values: Tensor, applies: Tensor) -> Sequence[Tensor]:
        return values.where(applies[..., None], self.zero).unbind(1)
