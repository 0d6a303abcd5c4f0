from collections import Counter, OrderedDict
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("msgspec")
from treeler_torch.errors import InputError
from treeler_torch.features.dicts import encode_feature_dicts

NAMES = st.text("ab:é字", max_size=3) | st.sampled_from(["x" * 40, "y" * 300])
NUMBERS = st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e6, 1e6, width=32)
LISTS = st.lists(NAMES, max_size=20)
VALUES = st.recursive(NAMES | NUMBERS | LISTS, lambda inner: st.dictionaries(NAMES, inner, max_size=3), max_leaves=6)


def encode_words(words):
    numbers = {}
    offsets, features, values = encode_feature_dicts([words], numbers, learn=True)
    names, totals = list(numbers), [Counter() for _ in words]
    for word, total in enumerate(totals):
        for entry in range(offsets[word], offsets[word + 1]):
            total[names[features[entry]]] += float(values[entry])
    return totals


def list_expected_features(item, prefix=""):
    if isinstance(item, list):
        return [(prefix + name, 1) for name in item]
    return [
        feature
        for key, value in item.items()
        for feature in (
            list_expected_features([value] if isinstance(value, str) else value, f"{prefix}{key}:")
            if isinstance(value, str | list | dict)
            else [(prefix + key, float(np.float32(float(value))))]
        )
    ]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(LISTS | st.dictionaries(NAMES, VALUES, max_size=4), max_size=3))
def test_the_compiled_reader_agrees_with_a_plain_one(words):
    totals = [Counter() for _ in words]
    for word, total in zip(words, totals, strict=True):
        for name, value in list_expected_features(word):
            total[name] += value
    assert encode_words(words) == totals


def test_the_names_are_crfsuites():
    words = [{"a": "b", "n": -2.5, "t": True, "in": {"list": ["x", "y"], "set": {"z"}, "deep": {"k": 300}}}, ["p", "q"]]
    assert encode_words(words) == pytest.importorskip("pycrfsuite").ItemSequence(words).items()


def test_numpy_values_and_other_mappings_are_read():
    word = OrderedDict(
        a=np.float32(0.5), b=np.str_("c"), d=np.True_, e=np.float64(2), f=MappingProxyType({"g": np.int8(3)})
    )
    assert encode_words([word]) == [{"a": 0.5, "b:c": 1, "d": 1, "e": 2, "f:g": 3}]


def test_many_words_long_prefixes_and_line_feeds():
    words = [{"k" * 70_000: list("abcdefgh")}, *({str(number): "\n"} for number in range(20_000))]
    totals = encode_words(words)
    assert len(totals[0]) == 8
    assert len({name for total in totals[1:] for name in total}) == 20_000


def test_an_unseen_feature_weighs_nothing():
    numbers = {"old": 0}
    assert encode_feature_dicts([[{"new": 3, "old": 2}]], numbers, learn=False).values.tolist() == [0, 2]
    assert numbers == {"old": 0}


@pytest.mark.parametrize(
    "word", ["a", {"a": None}, {1: "a"}, {"a": np.nan}, {"a": 1e99}, {"a": [0.5]}, {"a": object()}]
)
def test_a_bad_feature_is_refused_by_its_place(word):
    with pytest.raises(InputError, match=r"X\[2\]\[1\] is "):
        encode_feature_dicts([[{}], [], [{}, word]], {}, learn=True)
