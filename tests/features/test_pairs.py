import itertools
import random
from collections import Counter

import numpy as np
import pytest

from treeler_torch.data.corpus import Sentences
from treeler_torch.data.relations import Mention, RelationCorpus
from treeler_torch.errors import InputError
from treeler_torch.features.pairs.encoding import build_pair_encoder, validate_relation_templates
from treeler_torch.features.pairs.paths import ROOT, WeightedTrees, find_paths
from treeler_torch.features.pairs.roles import MAX_ENTITY_GAP, compute_entity_columns, list_nearby_pairs
from treeler_torch.features.pairs.syntax import build_path_roles


def make_marked_corpus(*sentences):
    """Each capitalised word is an entity."""
    words = [sentence.split() for sentence in sentences]
    mentions = [[Mention(at, at + 1, "X") for at, word in enumerate(one) if word.istitle()] for one in words]
    corpus = RelationCorpus(Sentences([{"form": one} for one in words]), mentions)
    return corpus.with_columns(compute_entity_columns(corpus))


def forest_of(heads, labels, weights):
    return WeightedTrees(
        np.array(heads, np.int32), np.array(labels, np.int16), None, np.array(weights), ["dep", "case"]
    )


def encode_pair_features(corpus, template, forest=None):
    pairs = list_nearby_pairs(corpus)
    syntax = build_path_roles(corpus, pairs, forest, find_paths(corpus, pairs, forest, 9)) if forest else {}
    offsets, keys, values = build_pair_encoder(corpus, pairs, syntax).encode([template], bits=28)
    return [sorted(zip(keys[a:b], values[a:b], strict=True)) for a, b in itertools.pairwise(offsets)]


def random_tree(rng, size):
    order, heads = rng.sample(range(size), size), [ROOT] * size
    for count, word in enumerate(order[1:], start=1):
        heads[word] = rng.choice(order[:count])
    return heads


def plain_path(heads, labels, one, other):
    def ancestors(word):
        return [] if word == ROOT else [word, *ancestors(heads[word])]

    up, down = (min(map(ancestors, range(end - 1, start - 1, -1)), key=len) for start, end, _ in (one, other))
    top = next(word for word in up if word in down)
    words = up[: up.index(top) + 1] + down[: down.index(top)][::-1]
    return tuple((word, "top" if word == top else labels[word]) for word in words)


@pytest.mark.parametrize("seed", range(20))
def test_a_path_weighs_as_much_as_the_trees_that_have_it(seed):
    rng, size = random.Random(seed), 5
    trees = [(random_tree(rng, size), rng.choices([0, 1], [9, 1], k=size)) for _ in range(30)]
    weights = np.random.default_rng(seed).dirichlet(np.ones(len(trees)))
    mentions = [Mention(*sorted(rng.sample(range(size + 1), 2)), kind) for kind in "ABC"]
    corpus = RelationCorpus(Sentences([{"form": ["w"] * size}]), [mentions])
    pairs, forest = list_nearby_pairs(corpus), forest_of(*zip(*trees, strict=True), weights)

    for pair, ends in enumerate(zip(*pairs, strict=True)):
        expected = Counter()
        for tree, weight in zip(trees, weights, strict=True):
            expected[plain_path(*tree, *(corpus.mentions[0][end] for end in ends))] += weight
        paths, found = find_paths(corpus, pairs, forest, max_paths=3), {}
        for path in np.flatnonzero(paths.pairs == pair):
            labels, nodes = forest.labels[paths.trees[path]], range(*paths.offsets[path : path + 2])
            key = tuple((paths.words[at], "top" if at == paths.tops[path] else labels[paths.words[at]]) for at in nodes)
            found[key] = paths.probabilities[path]
        assert found == pytest.approx(dict(expected.most_common(3)))


def test_words_under_different_roots_still_have_a_path():
    corpus = make_marked_corpus("Ann ran Bob sat")
    paths = find_paths(corpus, list_nearby_pairs(corpus), forest_of([[1, ROOT, 3, ROOT]], [[0] * 4], [1.0]), 1)
    assert paths.words.tolist() == [0, 1, 3, 2]


def test_a_path_feature_has_the_probability_as_its_value():
    corpus = make_marked_corpus("Ann saw shares of Acme")
    forest = forest_of([[1, ROOT, 1, 4, 2], [1, ROOT, 1, 4, 1]], [[0, 0, 0, 1, 0]] * 2, [0.75, 0.25])
    [whole], [nodes] = (
        encode_pair_features(corpus, "path.links", forest),
        encode_pair_features(corpus, "node.form", forest),
    )
    assert sorted(value for _, value in whole) == [0.25, 0.75]
    assert sorted(value for _, value in nodes) == [0.75, 1]  # shares, and saw


def test_a_marked_path_knows_the_preposition_that_hangs_from_it():
    corpus = make_marked_corpus("Ann of Acme", "Bob at Acme", "Cy of Bo")
    forest = forest_of([[ROOT, 2, 0, ROOT, 5, 3, ROOT, 8, 6]], [[0, 1, 0] * 3], [1.0])
    links, with_markers = (
        encode_pair_features(corpus, "path.links", forest),
        encode_pair_features(corpus, "path.marked", forest),
    )
    assert links[0] == links[1] == links[2]
    assert with_markers[0] == with_markers[2] != with_markers[1]


@pytest.mark.parametrize("template", ["first[-1].form", "second[+1].form", "after.form", "first.previous second.next"])
def test_no_feature_reads_another_sentence(template):
    assert encode_pair_features(
        make_marked_corpus("Cy left", "Ann met Bob", "Di came"), template
    ) == encode_pair_features(make_marked_corpus("Ann met Bob"), template)


def test_pairs_grow_in_step_with_entities():
    firsts, seconds = list_nearby_pairs(make_marked_corpus("Ann " * 200))
    assert (seconds - firsts).max() == MAX_ENTITY_GAP
    assert len(firsts) == sum(200 - gap for gap in range(1, MAX_ENTITY_GAP + 1))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("frist.form", "did you mean 'first'"),
        ("pair.form", "unknown attribute of pair"),
        ("first.type.lower", "takes no transform"),
        ("gap[+1].form", "takes no offset"),
        ("first.form.upper", "unknown transform"),
        ("between.form path.links", "different words or paths"),
        ("bias", "has no atom"),
    ],
)
def test_a_faulty_template_is_refused(template, message):
    with pytest.raises(InputError, match=message):
        validate_relation_templates([], [template])
