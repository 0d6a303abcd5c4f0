"""Restoring crossing arcs by moving words of a projective tree."""

import itertools

import numpy as np
import pytest

from tests.tasks.test_parser import is_tree
from treeler_torch.data.corpus import Sentences
from treeler_torch.tasks.parser.moves import apply_moves, find_head_candidates
from treeler_torch.workflows import Model
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.recipes import fit
from treeler_torch.workflows.run import Run

TREES = [heads for heads in itertools.product(range(6), repeat=5) if is_tree(list(heads))]


def list_ancestors(heads, word):
    return [word, *list_ancestors(heads, heads[word - 1])] if word else []


def test_candidates_are_the_nearby_words_that_are_no_descendants():
    found = find_head_candidates(np.ravel(TREES), np.full(len(TREES), 5), crossing_only=False)
    rows = zip(found.heads.tolist(), found.is_crossing.tolist(), strict=True)
    for (heads, mod), count in zip(itertools.product(TREES, range(1, 6)), found.counts, strict=True):
        (present, _), *others = itertools.islice(rows, count)
        above, expected = list_ancestors(heads, heads[mod - 1]), {}
        for word in range(1, 6) if above else ():
            path = list_ancestors(heads, word)
            if mod not in path and word != present and len({*above} - {*path}) <= 2 and len({*above} ^ {*path}) <= 3:
                inside = set(range(min(word, mod) + 1, max(word, mod)))
                arcs = [{head, other} for other, head in enumerate(heads, 1) if other != mod]
                expected[word] = any(arc & inside and arc - inside - {word, mod} for arc in arcs)
        assert (present, dict(others)) == (heads[mod - 1], expected)


def test_a_move_that_would_make_a_cycle_is_skipped():
    heads = np.array([0, 0, 1, 1])
    apply_moves(heads, np.array([2, 3]), np.array([1, 1]), np.array([3, 2]))
    assert heads.tolist() == [0, 0, 3, 1]


def build_sentence(cases, number):
    """Return `NOUN NOUN VERB ADJ`, whose adjective has the case of the noun at position `cases[2]`."""
    return {
        "form": [f"n{number}", f"m{number}", f"v{number}", f"a{number}"],
        "upos": ["NOUN", "NOUN", "VERB", "ADJ"],
        "feats": [f"Case={cases[0]}", f"Case={cases[1]}", "VerbForm=Fin", f"Case={cases[cases[2] - 1]}"],
        "head": ["3", "3", "0", str(cases[2])],
        "deprel": ["obl", "obl", "root", "amod"],
    }


@pytest.mark.slow
def test_a_crossing_arc_goes_to_the_word_that_agrees():
    patterns = [(*pair, head) for pair in itertools.permutations(["Nom", "Acc", "Dat"], 2) for head in (1, 2)]
    train = Sentences([build_sentence(cases, number) for number in range(8) for cases in patterns])
    keys = {"hash_bits": 17, "own_tags": [], "epochs": 3}
    model, projective = (
        Model(fit(Run(), read_config("parser", keys | more_keys), train, None))
        for more_keys in ({}, {"reattach_move_features": []})
    )
    unseen = [{name: build_sentence(cases, 99)[name] for name in ("form", "upos", "feats")} for cases in patterns]
    for sentence, cases in zip(model.predict(unseen, probabilities=True), patterns, strict=True):
        assert (sentence["head"], sentence["deprel"][3]) == ([3, 3, 0, cases[2]], "amod")
        assert 0.5 < sentence["probabilities"]["head"][3] <= 1
    assert {sentence["head"][3] for sentence in projective.predict(unseen)} == {3}
