import pytest

from treeler_torch.data.corpus import Sentences
from treeler_torch.errors import InputError
from treeler_torch.tasks.coverage import check_coverage, measure_coverage

TAGGED = {"form": ["Dogs", "!"], "upos": ["NOUN", "PUNCT"], "feats": ["Number=Plur", "_"]}
COVERAGE = {"form": 1.0, "upos": 1.0, "feats": 0.5}


def test_a_column_that_training_never_filled_is_not_read():
    assert measure_coverage(Sentences([TAGGED]), ["form", "lemma", "upos", "feats"]) == COVERAGE


def test_one_untagged_sentence_is_refused():
    with pytest.raises(InputError, match=r"sentence 2: the model was trained on UPOS, .* 'ignore=\[upos\]'"):
        check_coverage(Sentences([TAGGED, {"form": ["Cats"]}, TAGGED]), COVERAGE)


def test_a_sparse_column_may_be_empty_by_chance_but_not_throughout_a_long_input():
    bare = TAGGED | {"feats": ["_", "_"]}
    check_coverage(Sentences([bare] * 3), COVERAGE)
    check_coverage(Sentences([bare] * 100 + [TAGGED]), COVERAGE)
    with pytest.raises(InputError, match="trained on FEATS"):
        check_coverage(Sentences([bare] * 100), COVERAGE)
