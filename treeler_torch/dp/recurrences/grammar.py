"""The inside algorithm for a weighted context-free grammar in Chomsky normal form."""

from collections.abc import Sequence

import torch
from torch import Tensor

from treeler_torch.dp.problem import Recurrence, Scores, masked, require_tensor
from treeler_torch.dp.recurrences.sequences import select_at_length
from treeler_torch.dp.semirings import Semiring


class Grammar(Recurrence):
    """Binary trees with a preterminal over each word and a nonterminal over each wider span.

    The G = NT + PT symbols are the nonterminals and then the preterminals. Scores: spans [B, N+1, N+1, G], root [NT] or
    [B, NT], rules [NT, G, G] or [B, NT, G, G], and words [B, N, PT]. Layout: lengths [B].

        inside[i, i+1, NT + t] = span[i, i+1, NT + t] ⊗ word[i, t]
        pair[i, j, b, c]       = ⊕{k} inside[i, k, b] ⊗ inside[k, j, c]
        inside[i, j, a]        = span[i, j, a] ⊗ ⊕{b, c} rule[a, b, c] ⊗ pair[i, j, b, c]

    Ties go to the lowest b, then to the lowest c, then to the lowest k.
    """

    def shared(self, scores: Scores) -> Sequence[bool]:
        return [False, require_tensor(scores[1]).dim() == 1, require_tensor(scores[2]).dim() == 3, False]

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        (spans, root, rules, words), (lengths,) = map(require_tensor, values), layout
        one, word_count, count = semiring.one(words), words.shape[1], root.shape[1]
        ends = torch.arange(word_count + 1, device=lengths.device)
        nonterminals, preterminals = slice(count), slice(count, None)
        root, rules = masked(root, lengths > 1, one), masked(rules, lengths > 1, one)

        def select_width(values: Tensor, width: int) -> Tensor:
            return masked(values, ends[width:] <= lengths[:, None], one)

        def get_span_values(width: int, symbols: slice) -> Tensor:
            return select_width(spans.diagonal(width, 1, 2).movedim(-1, 1)[:, :, symbols], width)

        def apply_rules(width: int, splits: range, left: slice, right: slice) -> Tensor:
            """Return ⊕{c} rule ⊗ pair, [B, start, a, b, S], for b in `left`, c in `right` and the given `splits`."""
            lefts = torch.stack([chart[split][:, : word_count - width + 1] for split in splits])
            rights = torch.stack([chart[width - split][:, split:] for split in splits])
            pairs = semiring.sum(semiring.times(lefts.unsqueeze(4), rights.unsqueeze(3)), 0)
            return semiring.sum(semiring.times(rules[:, None, :, left, right], pairs.unsqueeze(2)), 4)

        # For each width, [B, start, symbol, S].
        chart = {1: semiring.times(select_width(words, 1), get_span_values(1, preterminals))}
        totals = [one.expand(len(words), -1), semiring.zero(words).expand(len(words), -1)]
        for width in range(2, word_count + 1):
            if width == 2:
                by_left_child = apply_rules(width, range(1, 2), preterminals, preterminals)
            else:
                by_left_child = apply_rules(width, range(width - 1, width), nonterminals, preterminals)
                if width > 3:
                    inner = apply_rules(width, range(2, width - 1), nonterminals, nonterminals)
                    by_left_child = semiring.sum(torch.stack([inner, by_left_child]), 0)
                by_left_child = torch.cat(
                    [by_left_child, apply_rules(width, range(1, 2), preterminals, nonterminals)], 3
                )
            chart[width] = semiring.times(semiring.sum(by_left_child, 3), get_span_values(width, nonterminals))
            totals.append(semiring.sum(semiring.times(chart[width][:, 0], root), 1))
        return select_at_length(totals, lengths)


GRAMMAR = Grammar()
