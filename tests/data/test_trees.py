import itertools

import numpy as np
import pytest

from treeler_torch.data.batch import NO_POSITION
from treeler_torch.data.corpus import Sentences
from treeler_torch.data.trees import deprojectivize_heads, find_relatives, parse_gold_heads
from treeler_torch.errors import InputError


def build_corpus(*trees, relation="root"):
    sentences = ({"head": list(map(str, heads)), "deprel": [relation] * len(heads)} for heads in trees)
    return Sentences([{"form": sentence["head"], **sentence} for sentence in sentences])


def test_accepts_as_many_trees_as_cayleys_formula_counts():
    def is_accepted(heads):
        try:
            return parse_gold_heads(build_corpus([0], heads)).tolist() == [0, *heads]
        except InputError:
            return False

    assert sum(map(is_accepted, itertools.product(range(5), repeat=4))) == 4**3


def test_accepts_several_roots_outside_universal_dependencies():
    assert parse_gold_heads(build_corpus([0, 0], [0], relation="ROOT")).tolist() == [0, 0, 0]


def test_accepts_a_deep_chain():
    assert parse_gold_heads(build_corpus(range(513))).tolist() == list(range(513))


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([0, 3, 2], "cycle"),
        ([1], "cycle"),
        ([0, 3], "HEAD is '3', but must be a number from 0 to 2"),
        ([0, -1], "HEAD is '-1'"),
        ([0, 10**30], "must be a number"),
        ([0, "_"], "HEAD is empty"),
        ([0, 0], "a second word with HEAD 0"),
    ],
)
def test_invalid_tree_is_located(heads, message):
    with pytest.raises(InputError, match=f"sentence 2: .*{message}"):
        parse_gold_heads(build_corpus([2, 0], heads))


def test_relatives():
    no = NO_POSITION
    actual = find_relatives(np.array([0, 2, 3, 0, 3, 3]), np.array([1, 5]))
    assert {role: positions.tolist() for role, positions in actual.items()} == {
        "mod": [1, 1, 2, 3, 4, 5],
        "head": [0, 2, 3, 0, 3, 3],
        "left_head": [no, no, no, no, 3, 3],
        "right_head": [no, 2, 3, no, no, no],
        "second_child": [no, no, no, 4, no, no],
        "left_child": [no, no, 1, 2, no, no],
        "right_child": [no, no, no, 4, no, no],
        "grandparent": [no, 3, 0, no, 0, 0],
        "first_child": [no, no, 1, 2, no, no],
        "last_child": [no, no, 1, 5, no, no],
        "left_sibling": [no, no, no, no, 2, 4],
        "right_sibling": [no, no, 4, no, 5, no],
    }


@pytest.mark.parametrize(
    ("lift", "head"),
    [
        (0, 1),  # "letters ... about it"
        (-1, 2),
        (2, 2),  # "today" is next to it, so no arc would cross, and there had been no need to lift it
        (3, 2),  # "about" is below the word itself
        (5, 2),  # no word has that relation
    ],
)
def test_lifted_arc_is_restored_only_if_it_would_cross(lift, head):
    heads, relations = np.array([0, 2, 0, 2, 5, 2]), np.array([0, 0, 1, 2, 3, 4])  # "letters came today about it"
    lifts = np.array([-1] * 5 + [lift])
    assert deprojectivize_heads(heads, relations, lifts, np.array([1, 5])).tolist() == [0, 2, 0, 2, 5, head]


def test_any_lifts_leave_a_tree():
    random, lengths = np.random.default_rng(0), np.full(200, 9)
    heads = random.integers(0, np.tile([1, *range(1, 9)], 200)) + np.tile([0] + [1] * 8, 200)
    relations, lifts = random.integers(0, 2, (2, len(heads)))
    moved = deprojectivize_heads(heads, relations, lifts, lengths)
    assert (moved != heads).mean() > 0.1
    assert parse_gold_heads(build_corpus(*moved.reshape(-1, 9))).tolist() == moved.tolist()
