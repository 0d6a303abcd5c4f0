"""Derivations of a context-free grammar in Chomsky normal form."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences.grammar import GRAMMAR
from treeler_torch.structures.base import Structure
from treeler_torch.structures.checks import Lengths, check_axes, check_shape, check_tensor
from treeler_torch.structures.parts import Fault, Selection, Selections
from treeler_torch.structures.span_tree import SpanTree
from treeler_torch.structures.value_checks import PositionFormat


class PCFGParts(NamedTuple):
    spans: Tensor
    root: Tensor
    rules: Tensor
    words: Tensor


class PCFG(Structure[PCFGParts], builtin=True):
    """Charts [B, N+1, N+1]: the symbol of each of a binary tree's 2n - 1 spans, else -100.

    Symbols 0 to NT-1 are the nonterminals, which cover two or more words. Symbols NT to NT+PT-1 are the preterminals,
    which cover one. Scores need not be normalised. `marginals()` and masks of parts are shaped like `spans`.

    Args:
        root: [NT] or [B, NT], for the symbol over the whole sentence.
        rules: `[parent, left, right]`, as [NT, NT+PT, NT+PT] or [B, NT, NT+PT, NT+PT].
        words: [B, N, PT], for each word under each preterminal.
        spans: [B, N+1, N+1, NT+PT], for each symbol between fenceposts i < j; zeros by default.
        lengths: [B].
    """

    lengths: Tensor

    def __init__(
        self,
        root: Tensor,
        rules: Tensor,
        words: Tensor,
        *,
        spans: Tensor | None = None,
        lengths: Lengths = None,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        check_axes("root", root, "NT", "B, NT")
        check_axes("words", words, "B, N, PT")
        (batch_size, word_count, preterminal_count), count = words.shape, root.shape[-1]
        symbol_count = count + preterminal_count
        check_shape("root", root, (count,), (batch_size, count))
        check_tensor("rules", rules)
        check_shape(
            "rules", rules, (count, symbol_count, symbol_count), (batch_size, count, symbol_count, symbol_count)
        )
        chart_shape = (batch_size, word_count + 1, word_count + 1, symbol_count)
        check_shape("spans", spans, chart_shape)
        spans = words.new_zeros(chart_shape) if spans is None else spans
        super().__init__(PCFGParts(spans, root, rules, words), backend=backend, validate=validate)
        self.lengths = self._prepare_lengths(lengths, word_count)

    def problem(self) -> Problem:
        return Problem(GRAMMAR, self.scores, (self.lengths,))

    def shape(self) -> tuple[int, ...]:
        return self.scores.spans.shape[:3]

    def words(self) -> Tensor:
        return self.lengths

    def get_valid_mask(self) -> Tensor:
        return self._build_bracketings().get_valid_mask()[..., None].expand_as(self.scores.spans)

    def get_conflict_mask(self, parts: Tensor) -> Tensor:
        crossing = self._build_bracketings().get_conflict_mask(parts.any(3))
        return crossing[..., None] | super().get_conflict_mask(parts)

    def locate(self, y: Tensor) -> Selections:
        (spans,) = self._build_bracketings().locate(y)
        count, symbol_count = self.scores.root.shape[-1], self.scores.spans.shape[3]
        is_used, (is_word, is_whole) = self._get_used_mask(y), self._classify_spans()
        symbols, posts = y.clamp(0, symbol_count - 1), torch.arange(y.shape[1], device=self.device)
        parents = symbols.clamp(max=count - 1)
        # A span's left child is the longest shorter span with the same start.
        splits = (is_used * posts).cummax(2).values.roll(1, 2)
        rules = (parents * symbol_count + symbols.gather(2, splits)) * symbol_count + symbols.gather(1, splits)
        words = posts[:, None].clamp(max=y.shape[1] - 2) * (symbol_count - count) + (symbols - count).clamp(min=0)
        return (
            spans,
            Selection(parents.flatten(1), (is_used & is_whole).flatten(1)),
            Selection(rules.flatten(1), (is_used & ~is_word).flatten(1)),
            Selection(words.flatten(1), (is_used & is_word).flatten(1)),
        )

    def find_range_faults(self, y: Tensor) -> Iterator[Fault]:
        return self._build_bracketings().find_range_faults(y)

    def faults(self, y: Tensor) -> Iterator[Fault]:
        yield from self._build_bracketings().faults(y)
        is_used, (is_word, is_whole) = self._get_used_mask(y), self._classify_spans()
        is_preterminal = y >= self.scores.root.shape[-1]
        reason = "a span of one word takes a preterminal, and a wider span takes a nonterminal"
        yield Fault((is_used & (is_preterminal != is_word)).flatten(1), reason)
        yield Fault((is_word & is_whole).flatten(1), "the grammar derives no sentence of one word")

    def get_position_format(self) -> PositionFormat:
        return PositionFormat("span", columns=self.shape()[1])

    def _build_bracketings(self) -> SpanTree:
        """Build the labelled bracketings of the same spans, of which the derivations are a subset."""
        return SpanTree(self.scores.spans, lengths=self.lengths, validate=False)

    def _get_used_mask(self, y: Tensor) -> Tensor:
        return self._build_bracketings().get_valid_mask() & (y != IGNORE_INDEX)

    def _classify_spans(self) -> tuple[Tensor, Tensor]:
        """Return which spans have one word, [N+1, N+1], and which is the whole sentence, [B, N+1, N+1]."""
        posts = torch.arange(self.shape()[1], device=self.device)
        return posts[:, None] + 1 == posts, (posts[:, None] == 0) & (posts == self.lengths.view(-1, 1, 1))
