"""Dependency paths between two entities in each of a sentence's sampled trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from treeler_torch.data.relations import RelationCorpus
from treeler_torch.features.pairs.hashing import expand_ranges, rank_within_groups
from treeler_torch.features.pairs.roles import Pairs
from treeler_torch.numba_support.jit import inline, kernel

ROOT = -1


class WeightedTrees(NamedTuple):
    """K weighted trees for each sentence of a corpus, the best first."""

    heads: np.ndarray  # [K, words] int32: indices of the corpus's words, or ROOT
    labels: np.ndarray  # [K, words] indices into `names`
    marginals: np.ndarray  # [K, words] the marginal probability of that head
    weights: np.ndarray  # [K], which sum to 1
    names: Sequence[str]


class Paths(NamedTuple):
    """Q paths. Path `q` is `words[offsets[q] : offsets[q + 1]]`: up from the first entity to its top, then down."""

    pairs: np.ndarray  # [Q] ascending
    trees: np.ndarray  # [Q] the first tree that has the path
    tops: np.ndarray  # [Q] indices into `words`
    probabilities: np.ndarray  # [Q] the weight of all the trees that have it
    offsets: np.ndarray  # [Q + 1]
    words: np.ndarray


def find_paths(corpus: RelationCorpus, pairs: Pairs, samples: WeightedTrees, max_paths: int) -> Paths:
    """Return each pair's `max_paths` most probable paths. A path ends at an entity's word of least depth."""
    starts, ends, _ = corpus.entities
    paths = Paths(*_trace_paths(samples.heads, samples.labels, samples.weights, starts, ends, *pairs))
    selected = np.flatnonzero(
        (rank_within_groups(paths.pairs, -paths.probabilities) < max_paths) & (paths.probabilities > 0)
    )
    firsts, lasts = paths.offsets[selected], paths.offsets[selected + 1]
    offsets = np.cumulative_sum(lasts - firsts, include_initial=True)
    tops, words = paths.tops[selected] - firsts + offsets[:-1], paths.words[expand_ranges(firsts, lasts)[1]]
    return Paths(paths.pairs[selected], paths.trees[selected], tops, paths.probabilities[selected], offsets, words)


@inline
def _find_head_word(depths: np.ndarray, start: int, end: int) -> int:
    """Return the last word in `range(start, end)` with the least depth."""
    best = start
    for word in range(start, end):
        if depths[word] <= depths[best]:
            best = word
    return best


@kernel
def _trace_paths(
    heads: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    firsts: np.ndarray,
    seconds: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Paths` for all pairs. Paths with equal words and labels merge, and their weights add."""
    depths = np.zeros(heads.shape, np.int16)
    for tree in range(len(heads)):
        for word in range(heads.shape[1]):
            ancestor = heads[tree, word]
            while ancestor != ROOT:
                depths[tree, word] += 1
                ancestor = heads[tree, ancestor]

    pairs, trees, tops, words = [0][:0], [0][:0], [0][:0], [0][:0]
    offsets, probabilities = [0], [0.0][:0]
    path_hashes, descent = np.empty(len(heads), np.int64), np.empty(heads.shape[1], np.int64)
    for pair in range(len(firsts)):
        first_path = len(pairs)
        for tree in range(len(heads)):
            left = _find_head_word(depths[tree], starts[firsts[pair]], ends[firsts[pair]])
            right = _find_head_word(depths[tree], starts[seconds[pair]], ends[seconds[pair]])
            path_hash, descent_length = 0, 0
            while left != right:
                if depths[tree, left] >= max(depths[tree, right], 1):
                    words.append(left)
                    step, left = left, heads[tree, left]
                else:
                    descent[descent_length] = right
                    descent_length += 1
                    step, right = right, heads[tree, right] if depths[tree, right] else left  # with several roots, stop
                path_hash = (path_hash + step * 1024 + labels[tree, step] + 1) * 0x2545F4914F6CDD1D
            path_hash += left
            path = first_path
            while path < len(pairs) and path_hashes[path - first_path] != path_hash:
                path += 1
            if path < len(pairs):
                del words[offsets[-1] :]
            else:
                path_hashes[path - first_path] = path_hash
                pairs.append(pair)
                trees.append(tree)
                tops.append(len(words))
                probabilities.append(0.0)
                words.append(left)
                for index in range(descent_length):
                    words.append(descent[descent_length - 1 - index])
                offsets.append(len(words))
            probabilities[path] += weights[tree]
    return np.array(pairs), np.array(trees), np.array(tops), np.array(probabilities), np.array(offsets), np.array(words)
