import numpy as np
import pytest

from treeler_torch.features.ngrams import Ngrams, NgramSettings


def compute_ngram_weights(training, text, **settings):
    ngrams = Ngrams(NgramSettings(**settings), Ngrams.build_vocabulary(NgramSettings(**settings), training))
    _, features, values = ngrams.encode([text])
    return {
        ngrams.get_feature_name(feature, text): value for feature, value in zip(features, values.tolist(), strict=True)
    }


def test_the_weights_are_scikit_learns_tf_idf():
    vectoriser = pytest.importorskip("sklearn.feature_extraction.text").TfidfVectorizer
    training, text = ["the cat sat on the mat", "the dog ate", "cats and dogs"], "The mat and the unseen cat cat"
    peer = vectoriser(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True).fit(training)
    row = zip(peer.get_feature_names_out(), peer.transform([text]).toarray()[0], strict=True)
    expected = {f"characters {gram!r}": value for gram, value in row if value}
    assert compute_ngram_weights(training, text, words=[]) == pytest.approx({"bias": 1, **expected})


def test_each_kind_of_word_feature():
    actual = compute_ngram_weights(
        ["Buying old shares!"] * 2,
        "Buying old shares!",
        words=["word", "stem", "bigram", "pair"],
        characters=[],
        pair_distance=2,
    )
    assert set(actual) == {
        "bias",
        *(f"word {word!r}" for word in ["buying", "old", "shares", "!"]),
        *(f"stem {stem!r}" for stem in ["buyi", "old", "shar", "!"]),
        *(f"bigram {gram!r}" for gram in [" buying", "buying old", "old shares", "shares !", "! "]),
        *(f"pair {gram!r}" for gram in ["buyi … old", "buyi … shar", "old … shar", "old … !", "shar … !"]),
    }
    assert np.linalg.norm(list(actual.values())) == pytest.approx(1)


def test_a_pair_is_found_in_either_order():
    assert "pair 'card … lost'" in compute_ngram_weights(["lost my card"] * 2, "cards were lost")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("我的ATM卡", ["我", "的", "atm", "卡"]),
        ("카드 분실", ["카드", "분실"]),
        ("किताब पढ़", ["किताब", "पढ़"]),
        ("ＳＴＲＡß\u00adE\u00a0cafe\u0301\n€5", ["strasse", "café", "€", "5"]),
        (" \t", []),
    ],
)
def test_words_in_other_scripts_and_spellings(text, words):
    assert list(compute_ngram_weights([text], text, words=["word"], characters=[])) == [
        "bias",
        *(f"word {word!r}" for word in words),
    ]


def test_the_commonest_are_kept():
    assert list(compute_ngram_weights(["a b", "a c", "d"], "a b c d", words=["word"], characters=[], most=2)) == [
        "bias",
        "word 'a'",
    ]
