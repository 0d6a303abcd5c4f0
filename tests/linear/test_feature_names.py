import numpy as np
import pytest

from treeler_torch.data.corpus import Sentences
from treeler_torch.linear.feature_names import (
    find_top_features,
    format_feature_name,
    get_part_features,
    list_word_parts,
)
from treeler_torch.linear.label_scorer import LabelScorer

TEMPLATES = ["bias", "word.form.lower", "word[-1].form.suffix1 word.form.shape", "head.form"]


def test_a_name_gives_each_atom_its_value():
    corpus = Sentences([{"form": ["No"]}, {"form": ["Dogs", "bark"]}])
    template = "mod[-1].form mod.form.lower head.form.suffix2 head[+1].form"
    name = "mod[-1].form=<start> mod.form.lower=dogs head.form.suffix2=rk head[+1].form=<none>"
    assert format_feature_name(template, corpus, 1, {"head": 2, "mod": 1}) == name
    assert format_feature_name("bias", corpus, 0, {}) == "bias"


def test_the_top_features_are_those_of_a_full_listing():
    rng = np.random.default_rng(0)
    corpus = Sentences([{"form": [f"W{n}" for n in rng.integers(40, size=6)]} for _ in range(30)])
    table, parts, offsets = (
        LabelScorer(TEMPLATES, 20, 3),
        list_word_parts(corpus, "word"),
        rng.integers(3, size=corpus.word_count),
    )
    table.weights.normal_()
    encoded = table.encode(corpus)
    all_features = {
        (name, "abc"[offset], float(weights[offset]))
        for word, offset in enumerate(offsets)
        for name, weights in get_part_features(table, encoded, corpus, parts.select([word]))
    }
    assert not any(name.startswith("head") for name, *_ in all_features)
    top_features = find_top_features(table, encoded, corpus, parts, offsets, "abc", count_per_label=4)
    for label in "abc":
        expected = sorted((row for row in all_features if row[1] == label), key=lambda row: -row[2])[:4]
        assert [row for row in top_features if row[1] == label] == expected


def test_a_shared_weight_goes_by_its_most_frequent_feature():
    corpus = Sentences([{"form": [*"abcde", "c", "c"]}])
    table = LabelScorer(["word.form"], 1, 1)  # two slots for five features
    table.weights.fill_(0.5)
    top_features = find_top_features(
        table, table.encode(corpus), corpus, list_word_parts(corpus, "word"), np.zeros(7), ["X"]
    )
    assert len(top_features) <= 2
    assert top_features[0] == ("word.form=c", "X", pytest.approx(0.5))
