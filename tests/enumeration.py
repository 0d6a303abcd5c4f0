"""Reference results for short sentences, computed by enumerating every structure.

Nothing here uses the library, except `Case.build`. A part is a pair: the index of a score tensor, and an index into it.
"""

import random
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from itertools import groupby, pairwise, product
from math import inf, nan

import torch

import treeler_torch as tt
from treeler_torch.structures.semi_markov import SummedSegmentParts, SummedSemiMarkov


@dataclass
class Case:
    """A batch: its scores, and for each sentence the list of (structure, parts)."""

    scores: list
    is_shared: list
    enumerated: list
    construct: object
    layout: dict  # the constructor's other tensors
    ignored_masks: list = None  # cells that may hold anything; by default, those in no structure

    def build(self, backend, scores=None, device="cpu", **options):
        scores = [None if tensor is None else tensor.to(device) for tensor in scores or self.scores]
        return self.construct(*scores, backend=backend, **self.layout, **options)

    def get_cell_index(self, sentence, part):
        tensor_index, cell = part
        return cell if self.is_shared[tensor_index] else (sentence, *cell)

    def score_structures(self, sentence, scores=None):
        """Return the differentiable score [structures] of each of the sentence's structures."""
        scores, rows = scores or self.scores, self.enumerated[sentence]
        structure_scores = torch.zeros(len(rows), dtype=torch.float64)
        for tensor_index, tensor in enumerate(scores):
            occurrences = [
                (row, self.get_cell_index(sentence, part))
                for row, (_, parts) in enumerate(rows)
                for part in parts
                if part[0] == tensor_index
            ]
            if tensor is not None and occurrences:
                row_indices, cells = (torch.tensor(column) for column in zip(*occurrences, strict=True))
                structure_scores = structure_scores.index_add(0, row_indices, tensor.double()[tuple(cells.T)])
        return structure_scores

    def compute_probabilities(self, sentence, scores=None):
        structure_scores = self.score_structures(sentence, scores)
        return structure_scores.softmax(0) if (structure_scores > -inf).any() else torch.zeros_like(structure_scores)

    def count_parts(self, weights):
        """Return each part's count, where `weights[b]` [structures] weights the structures of sentence b."""
        counts = [
            None if tensor is None else torch.zeros(tensor.shape, dtype=torch.float64).numpy() for tensor in self.scores
        ]
        for sentence, rows in enumerate(self.enumerated):
            for (_, parts), weight in zip(rows, weights[sentence].tolist(), strict=True):
                for part in parts if weight else ():
                    if counts[part[0]] is not None:
                        counts[part[0]][self.get_cell_index(sentence, part)] += weight
        return [None if count is None else torch.from_numpy(count) for count in counts]

    def find_index(self, sentence, y):
        return [structure for structure, _ in self.enumerated[sentence]].index(y.tolist())

    def get_structures(self, indices):
        return torch.tensor(
            [rows[tensor_index][0] for rows, tensor_index in zip(self.enumerated, indices, strict=True)]
        )

    def with_scores(self, transform):
        return replace(self, scores=[None if tensor is None else transform(tensor) for tensor in self.scores])

    def repeat(self, count):
        """Return the case whose batch is `count` copies of this one."""

        def tile(tensor):
            return tensor.repeat(count, *[1] * (tensor.dim() - 1))

        scores = [t if t is None or shared else tile(t) for t, shared in zip(self.scores, self.is_shared, strict=True)]
        layout = {key: tile(tensor) for key, tensor in self.layout.items()}
        return replace(self, scores=scores, enumerated=self.enumerated * count, layout=layout, ignored_masks=None)

    def with_nan_in_ignored_cells(self):
        counts = self.count_parts([torch.ones(len(rows)) for rows in self.enumerated])
        ignored_masks = self.ignored_masks or [None if count is None else count == 0 for count in counts]
        scores = [
            tensor if tensor is None or is_shared else tensor.masked_fill(cells, nan)
            for tensor, cells, is_shared in zip(self.scores, ignored_masks, self.is_shared, strict=True)
        ]
        return replace(self, scores=scores)


def _sample_normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def make_multiclass_case(lengths, pairwise=False, classes=4):
    rows = [(c, [(0, (c,)), *((1, (c, d)) for d in range(classes) if d != c)]) for c in range(classes)]
    scores = [
        _sample_normal(len(lengths), classes),
        _sample_normal(len(lengths), classes, classes) if pairwise else None,
    ]
    return Case(scores, [False, False], [rows] * len(lengths), tt.Multiclass, {})


def make_chain_case(lengths, tags=3, transitions="shared", trigrams=None, has_end_scores=True, has_gaps=False):
    batch, size = len(lengths), max(lengths) + has_gaps
    unmasked_positions = [sorted(random.sample(range(size), n)) if has_gaps else list(range(n)) for n in lengths]

    def get_ngram_part(tensor, sharing, positions, tagging):
        table_index = {"shared": (), "per-sequence": (0,)}.get(sharing, (positions[-1] - len(positions) + 1,))
        return tensor, (*table_index, *(tagging[position] for position in positions))

    def describe_structure(positions, tag_sequence):
        tagging = dict(zip(positions, tag_sequence, strict=True))
        parts = [(0, item) for item in tagging.items()]
        parts += [get_ngram_part(1, transitions, pair, tagging) for pair in pairwise(positions)]
        parts += [(2, tag_sequence[:1]), (3, tag_sequence[-1:])] if tag_sequence else []
        parts += [get_ngram_part(4, trigrams, positions[t : t + 3], tagging) for t in range(len(positions) - 2)]
        return [tagging.get(position, -100) for position in range(size)], parts

    def sample_table(sharing, order):
        leading_shape = {"shared": (), "per-sequence": (batch, 1)}.get(sharing, (batch, max(size - order + 1, 0)))
        return sharing and _sample_normal(*leading_shape, *[tags] * order)

    is_per_sequence = transitions == "per-sequence"

    mask = torch.tensor(
        [[position in positions for position in range(size)] for positions in unmasked_positions]
    ).bool()

    def construct(emissions, bigrams, start, end, trigram_scores, **options):
        return tt.Chain(emissions, bigrams, start=start, end=end, trigrams=trigram_scores, **options)

    scores = [
        _sample_normal(batch, size, tags),
        sample_table(transitions, 2),
        *(_sample_normal(*[batch] * is_per_sequence, tags) if has_end_scores else None for _ in "se"),
        sample_table(trigrams, 3),
    ]
    enumerated = [
        [describe_structure(positions, tag_sequence) for tag_sequence in product(range(tags), repeat=len(positions))]
        for positions in unmasked_positions
    ]
    layout = {"mask": mask.long()} if has_gaps else {"lengths": torch.tensor(lengths)}
    return Case(
        scores,
        [False, transitions == "shared", *[not is_per_sequence] * 2, trigrams == "shared"],
        enumerated,
        construct,
        layout,
    )


def _enumerate_segmentations(positions, max_width, labels):
    """Yield lists of segments, each a pair of its positions and its label."""
    if not positions:
        yield []
    for width, label in product(range(1, min(max_width, len(positions)) + 1), range(labels)):
        for rest in _enumerate_segmentations(positions[width:], max_width, labels):
            yield [(positions[:width], label), *rest]


def _list_label_parts(segments, transitions):
    """Return the transition, start and end parts of a segmentation."""
    parts = [
        (1, (*(() if transitions == "shared" else (positions[0] - 1,)), previous, label))
        for (_, previous), (positions, label) in pairwise(segments)
    ]
    return [*parts, (2, (segments[0][1],)), (3, (segments[-1][1],))] if segments else []


def _sample_segment_layout(lengths, holes):
    """Return N, each sentence's kept positions, and the constructor's argument that selects them."""
    size = max(lengths) + 2 * holes
    kept = [sorted(random.sample(range(size), n)) if holes else list(range(n)) for n in lengths]
    mask = torch.tensor([[position in positions for position in range(size)] for positions in kept])
    return size, kept, {"mask": mask} if holes else {"lengths": torch.tensor(lengths)}


def make_semi_markov_case(lengths, widths=3, labels=2, transitions="shared", ends=False, holes=False):
    batch, (size, kept, layout) = len(lengths), _sample_segment_layout(lengths, holes)

    def describe_structure(segments):
        y = [[-100] * widths for _ in range(size)]
        for positions, label in segments:
            y[positions[0]][len(positions) - 1] = label
        parts = [(0, (positions[0], len(positions) - 1, label)) for positions, label in segments]
        return y, parts + _list_label_parts(segments, transitions)

    def construct(segments, transition_scores, start, end, **options):
        return tt.SemiMarkov(segments, transition_scores, start=start, end=end, **options)

    transition_scores = transitions and _sample_normal(
        *(() if transitions == "shared" else (batch, max(size - 1, 0))), labels, labels
    )
    enumerated = [list(map(describe_structure, _enumerate_segmentations(row, widths, labels))) for row in kept]
    scores = [_sample_normal(batch, size, widths, labels), transition_scores]
    scores += [_sample_normal(labels) if ends else None for _ in range(2)]
    return Case(scores, [False, transitions == "shared", True, True], enumerated, construct, layout)


def make_summed_semi_markov_case(lengths, widths=3, labels=2):
    size, kept, layout = _sample_segment_layout(lengths, holes=True)

    def describe_structure(segments):
        y, parts, previous = [-100] * size, _list_label_parts(segments, "shared"), None
        for (first, *others), label in segments:
            y[first], previous = label + labels * (label == previous), label
            for position in others:
                y[position] = label
            parts += [(0, (first, label)), (4, (len(others), label))]
            parts += [(0, (position, labels + label)) for position in others]
        return y, parts

    def construct(*scores, **options):
        return SummedSemiMarkov(SummedSegmentParts(*scores), **options)

    enumerated = [list(map(describe_structure, _enumerate_segmentations(row, widths, labels))) for row in kept]
    shapes = [(len(lengths), size, 2 * labels), (labels, labels), (labels,), (labels,), (widths, labels)]
    return Case([_sample_normal(*shape) for shape in shapes], [False, *[True] * 4], enumerated, construct, layout)


def make_span_tree_case(lengths, labels=None):
    size = max(lengths) + 1

    def enumerate_bracketings(i, j):
        if j - i < 2:
            yield [(i, j)] * (j - i)
        for k in range(i + 1, j):
            yield from (
                [(i, j), *left, *right] for left in enumerate_bracketings(i, k) for right in enumerate_bracketings(k, j)
            )

    def describe_structure(spans, labelling):
        chart = dict(zip(spans, labelling, strict=True))
        y = [[chart.get((i, j), -100) for j in range(size)] for i in range(size)]
        return y, [(0, (*span, label) if labels else span) for span, label in chart.items()]

    enumerated = [
        [
            describe_structure(spans, labelling)
            for spans in enumerate_bracketings(0, n)
            for labelling in product(range(labels or 1), repeat=len(spans))
        ]
        for n in lengths
    ]
    scores = [_sample_normal(len(lengths), size, size, *([labels] if labels else []))]
    return Case(scores, [False], enumerated, tt.SpanTree, {"lengths": torch.tensor(lengths)})


def is_tree(heads):
    def reaches_root(word):
        for _ in heads:
            word = word and heads[word - 1]
        return word == 0

    return all(reaches_root(word) for word in range(1, len(heads) + 1))


def is_projective(heads):
    arcs = [sorted(arc) for arc in enumerate(heads, 1)]
    return not any(a < c < b < d for a, b in arcs for c, d in arcs)


@cache
def enumerate_trees(word_count, single_root, projective):
    return [
        heads
        for heads in product(range(word_count + 1), repeat=word_count)
        if is_tree(heads) and (not single_root or heads.count(0) < 2) and (not projective or is_projective(heads))
    ]


def _find_relatives(heads, m):
    """Return the inner sibling of m, and its inner and outer grandchildren."""
    h = heads[m - 1]
    between = range(min(h, m) + 1, max(h, m))
    children = [word for word, head in enumerate(heads, 1) if head == m]

    def get_distance(word):
        return abs(word - m)

    return (
        min((word for word in between if heads[word - 1] == h), key=get_distance, default=h),
        max((word for word in children if word in between), key=get_distance, default=m),
        max((word for word in children if word not in between), key=get_distance, default=m),
    )


def make_tree_case(
    lengths, projective=True, single_root=True, labels=None, siblings=False, grandchildren=False, candidate_count=None
):
    batch, size = len(lengths), max(lengths) + 1
    candidates = torch.arange(size)[:, None].repeat(batch, 1, size)
    if candidate_count:  # with repeats, loops and heads past the end, and at least one valid tree
        candidates = torch.randint(-1, size, (batch, candidate_count, size))
        for b, n in enumerate(lengths):
            for m, h in enumerate(random.choice(enumerate_trees(n, True, True)), 1):
                candidates[b, random.randrange(candidate_count), m] = h
    candidate_heads = candidates.transpose(1, 2).tolist()

    def describe_structure(b, heads, labelling):
        y, parts = [], []
        for m, (h, label) in enumerate(zip(heads, labelling, strict=True), 1):
            slot = candidate_heads[b][m].index(h)
            y.append([h, label] if labels else h)
            parts.append((0, (slot, m, label) if labels else (slot, m)))
            if siblings or grandchildren:
                parts += [(tensor, (slot, m, word)) for tensor, word in enumerate(_find_relatives(heads, m), 1)]
        return y + [[-100, -100] if labels else -100] * (size - 1 - len(heads)), parts

    enumerated = [
        [
            describe_structure(b, heads, labelling)
            for heads in enumerate_trees(n, single_root, projective)
            if all(h in candidate_heads[b][m] for m, h in enumerate(heads, 1))
            for labelling in product(range(labels or 1), repeat=n)
        ]
        for b, n in enumerate(lengths)
    ]
    scores = [_sample_normal(*candidates.shape, *([labels] if labels else []))]
    layout = {"lengths": torch.tensor(lengths)} | ({"candidates": candidates} if candidate_count else {})
    if not projective:
        return Case(scores, [False], enumerated, partial(tt.NonProjectiveTree, single_root=single_root), layout)
    scores += [
        _sample_normal(*candidates.shape, size) if is_present else None
        for is_present in (siblings, grandchildren, grandchildren)
    ]

    def construct(arcs, siblings, inner, outer, **options):
        pair = None if inner is None else (inner, outer)
        return tt.ProjectiveTree(arcs, siblings=siblings, grandchildren=pair, single_root=single_root, **options)

    ignored_masks = None
    if candidate_count:  # a candidate arc is read even if no tree contains it
        word, word_count = torch.arange(size), torch.tensor(lengths).view(-1, 1, 1)
        no_arc = (candidates < 0) | (candidates > word_count) | (candidates == word) | (word == 0) | (word > word_count)
        ignored_masks = [None if t is None else no_arc.view(*no_arc.shape, *[1] * (t.dim() - 3)) for t in scores]
    return Case(scores, [False] * 4, enumerated, construct, layout, ignored_masks)


def _build_mask(shape, predicate):
    return torch.tensor([predicate(*cell) for cell in product(*map(range, shape))], dtype=torch.bool).view(shape)


def make_ctc_case(lengths, vocabulary_size=4, blank=1):
    size, tokens = max(lengths), [token for token in range(vocabulary_size) if token != blank]
    targets = [random.choices(tokens[:2], k=n // 2 or n) for n in lengths]  # with repeats, and short enough to fit
    enumerated = [
        [
            ([*path, *[-100] * (size - n)], [(0, cell) for cell in enumerate(path)])
            for path in product(range(vocabulary_size), repeat=n)
            if [token for token, _ in groupby(path) if token != blank] == target
        ]
        for n, target in zip(lengths, targets, strict=True)
    ]
    scores = _sample_normal(len(lengths), size, vocabulary_size)
    layout = {
        "targets": torch.tensor([target + [-100] * ((size + 1) // 2 - len(target)) for target in targets]).long(),
        "lengths": torch.tensor(lengths),
        "target_lengths": torch.tensor([len(target) for target in targets]),
    }
    ignored = _build_mask(scores.shape, lambda b, t, token: t >= lengths[b] or token not in [blank, *targets[b]])
    return Case([scores], [False], enumerated, partial(tt.CTC, blank=blank), layout, [ignored])


def make_alignment_case(lengths, steps="monotonic", band=None):
    is_dtw = steps == "dtw"
    lengths = [n if is_dtw or n < 2 else n + 2 for n in lengths]  # fewer rows would have too few monotonic paths
    column_lengths = [
        n and (n + 1 - b % 3 if is_dtw and n > 1 else (n + 1 + b % 2) // 2) for b, n in enumerate(lengths)
    ]
    size, width = max(lengths), max(*column_lengths, 1)

    def is_ignored(b, i, j):
        n, m = lengths[b], column_lengths[b]
        if i >= n or j >= m:
            return True
        return bool(band) and n > 1 < m and abs(Fraction(i, n - 1) - Fraction(j, m - 1)) * (min(n, m) - 1) > band

    def list_paths(b, i, j):
        if is_ignored(b, i, j):
            return []
        if (i + 1, j + 1) == (lengths[b], column_lengths[b]):
            return [[(i, j)]]
        successors = [(i + 1, j), (i + 1, j + 1), *[(i, j + 1)] * is_dtw]
        return [[(i, j), *rest] for cell in successors for rest in list_paths(b, *cell)]

    def describe_structure(path):
        columns = [j for _, j in path] + [-100] * (size - len(path))
        marks = [[0 if (i, j) in path else -100 for j in range(width)] for i in range(size)]
        return marks if is_dtw else columns, [(0, cell) for cell in path]

    enumerated = [[*map(describe_structure, list_paths(b, 0, 0) if n else [[]])] for b, n in enumerate(lengths)]
    scores = _sample_normal(len(lengths), size, width)
    layout = {"lengths": torch.tensor(lengths), "column_lengths": torch.tensor(column_lengths)}
    construct = partial(tt.Alignment, steps=steps, band=band)
    return Case([scores], [False], enumerated, construct, layout, [_build_mask(scores.shape, is_ignored)])


def make_pcfg_case(lengths, nonterminal_count=2, preterminal_count=1):
    lengths = [2 if n == 1 else n for n in lengths]  # one word has no derivation
    batch, size, symbol_count = len(lengths), max(lengths) + 1, nonterminal_count + preterminal_count

    def list_derivations(i, j):
        """Return (symbol, parts) for each derivation of a span."""
        if j == i + 1:
            return [
                (t, [(0, (i, j, t)), (3, (i, t - nonterminal_count))]) for t in range(nonterminal_count, symbol_count)
            ]
        return [
            (parent, [(0, (i, j, parent)), (2, (parent, left, right)), *left_parts, *right_parts])
            for k in range(i + 1, j)
            for (left, left_parts), (right, right_parts) in product(list_derivations(i, k), list_derivations(k, j))
            for parent in range(nonterminal_count)
        ]

    def describe_structure(parts):
        chart = {cell[:2]: cell[2] for tensor, cell in parts if tensor == 0}
        return [[chart.get((i, j), -100) for j in range(size)] for i in range(size)], parts

    def construct(spans, root, rules, words, **options):
        return tt.PCFG(root, rules, words, spans=spans, **options)

    enumerated = [
        [describe_structure([(1, (root,)), *parts]) for root, parts in list_derivations(0, n)]
        or [describe_structure([])]
        for n in lengths
    ]
    scores = [
        _sample_normal(batch, size, size, symbol_count),
        _sample_normal(batch, nonterminal_count),
        _sample_normal(batch, nonterminal_count, symbol_count, symbol_count),
        _sample_normal(batch, size - 1, preterminal_count),
    ]
    case = Case(scores, [False] * 4, enumerated, construct, {"lengths": torch.tensor(lengths)})
    spans, _, _, words = (count == 0 for count in case.count_parts([torch.ones(len(rows)) for rows in enumerated]))
    is_empty = torch.tensor(lengths) == 0  # otherwise every rule counts, even if no derivation has it
    return replace(case, ignored_masks=[spans, is_empty[:, None], is_empty.view(-1, 1, 1, 1), words])


# Each factorization, and the longest sentence that is quick to enumerate.
FACTORIZATIONS = {
    "one-vs-all": (make_multiclass_case, 1),
    "pairwise": (partial(make_multiclass_case, pairwise=True), 1),
    "unigram": (partial(make_chain_case, transitions=None, has_end_scores=False, has_gaps=True), 4),
    "unigram-ends": (partial(make_chain_case, transitions=None), 3),
    "bigram": (partial(make_chain_case, has_end_scores=False), 5),
    "bigram-holes": (partial(make_chain_case, has_gaps=True), 4),
    "bigram-many-tags": (partial(make_chain_case, tags=9), 3),
    "bigram-per-position": (partial(make_chain_case, transitions="per-position", has_gaps=True), 4),
    "bigram-per-sequence": (partial(make_chain_case, transitions="per-sequence", has_gaps=True), 4),
    "trigram": (partial(make_chain_case, trigrams="shared", has_gaps=True), 5),
    "trigram-per-position": (
        partial(make_chain_case, transitions="per-position", trigrams="per-position", has_gaps=True),
        4,
    ),
    "trigram-alone": (partial(make_chain_case, transitions=None, trigrams="per-position", has_end_scores=False), 4),
    "segments": (make_semi_markov_case, 5),
    "segments-unlinked": (partial(make_semi_markov_case, transitions=None), 4),
    "segments-per-position": (
        partial(make_semi_markov_case, transitions="per-position", widths=5, ends=True, holes=True),
        4,
    ),
    "segments-summed": (make_summed_semi_markov_case, 5),
    "cky": (make_span_tree_case, 6),
    "cky-labelled": (partial(make_span_tree_case, labels=2), 4),
    "eisner": (make_tree_case, 5),
    "eisner-multi-root": (partial(make_tree_case, single_root=False), 5),
    "eisner-labelled": (partial(make_tree_case, labels=2), 4),
    "eisner-pruned": (partial(make_tree_case, candidate_count=4), 5),
    "sibling": (partial(make_tree_case, siblings=True), 5),
    "sibling-multi-root": (partial(make_tree_case, siblings=True, single_root=False), 5),
    "sibling-labelled": (partial(make_tree_case, siblings=True, labels=2), 3),
    "sibling-pruned": (partial(make_tree_case, siblings=True, single_root=False, candidate_count=5), 5),
    "grandchild": (partial(make_tree_case, siblings=True, grandchildren=True), 5),
    "grandchild-multi-root": (partial(make_tree_case, grandchildren=True, single_root=False), 4),
    "grandchild-pruned-labelled": (
        partial(make_tree_case, siblings=True, grandchildren=True, candidate_count=4, labels=2),
        4,
    ),
    "matrix-tree": (partial(make_tree_case, projective=False), 5),
    "matrix-tree-multi-root": (partial(make_tree_case, projective=False, single_root=False), 4),
    "matrix-tree-labelled": (partial(make_tree_case, projective=False, labels=2), 3),
    "ctc": (make_ctc_case, 5),
    "monotonic": (make_alignment_case, 4),
    "dtw-banded": (partial(make_alignment_case, steps="dtw", band=1), 4),
    "pcfg": (make_pcfg_case, 4),
}


def make_case(name, lengths=None, seed=0):
    """Return a batch of the named factorization; by default ragged, with an empty and a one-word sentence."""
    build_case, max_length = FACTORIZATIONS[name]
    random.seed(seed)
    torch.manual_seed(seed)
    return build_case([min(n, max_length) for n in lengths or [max_length - 1, 0, max_length, 1, 2]])


def forbid_randomly(probability):
    return lambda scores: scores.masked_fill(torch.rand(scores.shape) < probability, -inf)
