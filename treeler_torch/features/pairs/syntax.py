"""Template roles on the dependency paths between two entities. An item's weight is the probability of its paths."""

import numpy as np

from treeler_torch.data.relations import RelationCorpus
from treeler_torch.features.attributes import hash_attributes
from treeler_torch.features.pairs.hashing import NULL_HASH, expand_ranges, hash_names, hash_sequences, hash_tuples
from treeler_torch.features.pairs.paths import ROOT, Paths, WeightedTrees
from treeler_torch.features.pairs.roles import Bag, Pairs, Role, hash_mutual_ranks

# Labels of Universal Dependencies. With another label set, no word has a marker, and a path is its own core.
_MARKER_LABELS = ("case", "mark")
_PASSIVE_LABELS = ("aux:pass", "nsubj:pass", "obl:agent")
_NON_CORE_LABELS = ("appos", "compound", "conj", "flat", "list", "nummod", "parataxis")

_MAX_PATH_LENGTH = 8


def build_path_roles(corpus: RelationCorpus, pairs: Pairs, samples: WeightedTrees, paths: Paths) -> dict[str, Role]:
    """Return the roles of each pair's paths.

    A node is one occurrence of a word on a path. Each node but the top has a link: the arc to its head.
    """
    path_count, words, tops = len(paths.pairs), paths.words, paths.tops
    firsts, lasts = paths.offsets[:-1], paths.offsets[1:] - 1
    path_indices, nodes = expand_ranges(firsts, lasts + 1)
    trees, sides = paths.trees[path_indices], np.sign(nodes - tops[path_indices])
    labels, has_link = samples.labels[trees, words], sides != 0
    label_hashes, markers = hash_names(samples.names)[labels], _hash_markers(corpus, samples)[trees, words]
    links, marked = (
        hash_tuples(sides, label_hashes * has_link),
        hash_tuples(sides, label_hashes * has_link, markers * has_link),
    )
    is_core = ~(has_link & np.isin(samples.names, _NON_CORE_LABELS)[labels])
    is_inner = (nodes != firsts[path_indices]) & (nodes != lasts[path_indices])

    path_bag = Bag(paths.pairs, paths.probabilities)
    steps, step_bag = _deduplicate_nodes(
        paths, path_indices, has_link, hash_tuples(words, marked, samples.heads[trees, words])
    )
    inner_nodes, inner_bag = _deduplicate_nodes(paths, path_indices, is_inner, words)
    weights = np.bincount(paths.pairs, paths.probabilities)
    lengths = np.bincount(paths.pairs, paths.probabilities * (lasts - firsts)) / weights
    properties = {
        "links": hash_sequences(path_indices, links, path_count),
        "marked": hash_sequences(path_indices, marked, path_count),
        "core": hash_sequences(path_indices, links * is_core, path_count),
        "core_marked": hash_sequences(path_indices, marked * is_core, path_count),
        "markers": hash_sequences(
            path_indices, hash_tuples(markers, sides) * (has_link & (markers != NULL_HASH)), path_count
        ),
        "length": np.minimum(lasts - firsts, _MAX_PATH_LENGTH),
        "core_length": np.minimum(np.bincount(path_indices[is_core], minlength=path_count), _MAX_PATH_LENGTH),
        "shape": hash_tuples(np.minimum(tops - firsts, 3), np.minimum(lasts - tops, 3)),
    }
    top_links = {"left": marked[np.maximum(tops - 1, firsts)], "right": marked[np.minimum(tops + 1, lasts)]}
    voices = _find_passive_words(samples)[trees, words]
    return {
        "tree": Role(properties={"rank": hash_mutual_ranks(corpus, pairs, lengths)}),
        "path": Role((path_indices[is_inner], words[is_inner]), properties, path_bag),
        "top": Role(words[tops], top_links | {"voice": voices[tops]}, path_bag),
        "first_head": Role(words[firsts], {"link": hash_tuples(label_hashes[firsts], markers[firsts])}, path_bag),
        "second_head": Role(words[lasts], {"link": hash_tuples(label_hashes[lasts], markers[lasts])}, path_bag),
        "step": Role(words[steps], {"link": links[steps], "marked": marked[steps]}, step_bag),
        "step_head": Role(samples.heads[trees[steps], words[steps]], bag=step_bag),
        "node": Role(words[inner_nodes], bag=inner_bag),
    }


def _hash_markers(corpus: RelationCorpus, samples: WeightedTrees) -> np.ndarray:
    """Return the hash `[K, words]` of each word's preposition or subordinator, which is not itself on the path."""
    markers = np.full(samples.heads.shape, NULL_HASH, np.uint32)
    trees, words = np.nonzero(np.isin(samples.names, _MARKER_LABELS)[samples.labels] & (samples.heads != ROOT))
    markers[trees, samples.heads[trees, words]] = hash_attributes(corpus, [("form", "lower")])[words, 0]
    return markers


def _find_passive_words(samples: WeightedTrees) -> np.ndarray:
    """Return the mask `[K, words]` of the words that have a passive subject, a passive auxiliary or an agent."""
    is_passive = np.zeros(samples.heads.shape, bool)
    trees, words = np.nonzero(np.isin(samples.names, _PASSIVE_LABELS)[samples.labels] & (samples.heads != ROOT))
    is_passive[trees, samples.heads[trees, words]] = True
    return is_passive


def _deduplicate_nodes(
    paths: Paths, path_indices: np.ndarray, mask: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, Bag]:
    """Return one node in `mask` for each distinct pair and 32-bit key, and a bag with their summed probabilities."""
    nodes = np.flatnonzero(mask)
    node_paths = path_indices[nodes]
    _, distinct, inverse = np.unique(
        (paths.pairs[node_paths] << 32) + keys[nodes], return_index=True, return_inverse=True
    )
    order = np.argsort(distinct)  # node order, unlike key order, is independent of the other sentences
    return nodes[distinct[order]], Bag(
        paths.pairs[node_paths[distinct[order]]], np.bincount(inverse, paths.probabilities[node_paths])[order]
    )
