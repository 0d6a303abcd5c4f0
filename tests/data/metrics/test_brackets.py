from random import Random

import pytest

from tests.random_trees import random_sentences, random_tree, text_of
from treeler_torch.data.files import Source
from treeler_torch.data.metrics.brackets import score_brackets
from treeler_torch.errors import InputError


@pytest.fixture
def score(tmp_path):
    def score(gold, predicted):
        for name, text in {"gold": gold, "predicted": predicted}.items():
            (tmp_path / name).write_text(text, "utf-8")
        return score_brackets(Source(tmp_path / "gold"), Source(tmp_path / "predicted"))

    return score


def write_random_files():
    random = Random(0)
    sentences = random_sentences(random, 500)
    return ["".join(text_of(["TOP", random_tree(random, leaves)]) + "\n" for leaves in sentences) for _ in range(2)]


def test_random_trees_get_the_counts_that_evalb_gave_them(score):
    """The figures are the gold, test and matched totals of `evalb -p COLLINS.prm` on these two files."""
    _, counts = score(*write_random_files())
    assert [sum(column) for column in zip(*counts.values(), strict=True)] == [4572, 4583, 706]


@pytest.mark.parametrize(
    ("gold", "predicted", "expected"),
    [
        ("( (NP-SBJ=1 (NN a)) )", "(ROOT (NP (JJ a)))", {"NP": (1, 1, 1)}),
        ("(PRT (RP up))", "(ADVP (RP up))", {"ADVP": (1, 1, 1)}),
        ("(NP (NP (NN a)))", "(NP (NN a))", {"NP": (2, 1, 1)}),
        ("(S (NP (-NONE- *)) (VB go))", "(VP (VB go))", {"S": (1, 0, 0), "VP": (0, 1, 0)}),
        ("(S (NP (NN a) (, ,)) (X (. .)))", "(S (NP (NN a)) (NN ,) (. .))", {"NP": (1, 1, 1), "S": (1, 1, 1)}),
        ("(NN a)", "(NN a)", {}),
    ],
    ids=["tags and outer brackets", "particles", "repeats", "traces", "gold punctuation", "no brackets"],
)
def test_each_rule(gold, predicted, expected, score):
    assert score(gold, predicted)[1] == expected


def test_scores_are_percentages(score):
    metrics, _ = score("(S (NP (NN a)) (VP (VB b)) (PP (IN c)))", "(S (NN a) (VB b) (IN c))")
    assert metrics == {"precision": 100, "recall": 25, "F1": 40}


def test_misaligned_files_are_rejected(score):
    one, two = "(S (NN a))\n", "(S (NN a) (NN b))\n"
    with pytest.raises(InputError, match=r"predicted:2: this sentence has 1 words, but that of .*gold:2 has 2"):
        score(one + two, one + one)
    with pytest.raises(InputError, match=r"gold:2: the other file ends before this sentence"):
        score(one + two, one)
    with pytest.raises(InputError, match=r"predicted:1: 'c' is 'a' in .*gold:1"):
        score(one + "(S (NN c))", "(S (NN c))\n" + one)
