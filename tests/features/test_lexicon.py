import json
from collections import Counter

import numpy as np

from treeler_torch.data.corpus import Sentences
from treeler_torch.features.lexicon import Lexicon, build_lexicon

TAGS = ["A", "B", "C"]


def lexicon_of(corpus, tags):
    return Lexicon(json.loads(json.dumps(build_lexicon(corpus, tags))), TAGS)


def test_columns():
    corpus = Sentences([{"form": ["Run", "run", "run", "Oslo"]}, {"form": ["Go", "RUN"]}])
    lexicon = lexicon_of(corpus, np.array([1, 0, 1, 2, 1, 1]))
    columns = lexicon.compute_columns(Sentences([{"form": ["rUn", "oslo", "go", "new"]}]))
    assert {name: column.tolist() for name, column in columns.items()} == {
        "usual_tag": ["B", "C", "B", "_"],
        "usual_tags": ["B|A", "C", "B", "_"],
        "usual_case": ["lower|UPPER", "Title", "_", "_"],
    }


def test_in_training_a_word_sees_only_the_other_tenths():
    rng = np.random.default_rng(0)
    forms, tags = [f"w{n}" for n in rng.zipf(1.5, 200)], rng.integers(3, size=200)
    corpus, expected = Sentences([{"form": forms}]), []
    for word, form in enumerate(forms):
        counts = Counter(TAGS[tags[at]] for at in range(200) if forms[at] == form and at // 20 != word // 20)
        expected.append("|".join(sorted(counts, key=lambda tag: (counts[tag], tag), reverse=True)[:2]) or "_")
    assert lexicon_of(corpus, tags).compute_columns(corpus, tags)["usual_tags"].tolist() == expected


def test_further_training_on_new_words_and_tags_keeps_the_lexicon():
    lexicon = lexicon_of(Sentences([{"form": ["a", "a", "b"]}]), np.array([0, 0, 1]))
    columns = lexicon.compute_columns(Sentences([{"form": ["a", "b", "c"]}]), np.array([0, 2, 2]))
    assert columns["usual_tag"].tolist() == ["A", "B", "_"]
