import itertools
import random

import pytest
from udtools import udeval

from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.data.metrics.files import score_files
from treeler_torch.data.metrics.udeval import score_ud
from treeler_torch.errors import InputError

FEATURES = ["_", "Case=Nom", "Case=Nom|Number=Sing", "Number=Sing|Case=Nom", "Case=Nom|Typo=Yes", "Typo=Yes"]


def split_randomly(generator, items, probability):
    cuts = [0, *(index for index in range(1, len(items)) if generator.random() < probability), len(items)]
    return [items[start:end] for start, end in itertools.pairwise(cuts)]


def build_random_treebank(generator, text):
    """Return CoNLL-U for `text`, with random sentences, tokens, multiword tokens and annotations."""
    lines = []
    for tokens in split_randomly(generator, split_randomly(generator, text, 0.6), 0.2):
        word_id = 1
        for token in tokens:
            forms = [generator.choice([token, " ".join(token)])]
            if generator.random() < 0.3:
                forms = generator.choices(["a", "A", "b", "ab", "a b"], k=generator.randint(2, 3))
                lines.append(f"{word_id}-{word_id + len(forms) - 1}\t{token}" + "\t_" * 8)
            for form in forms:
                lemma, upos, xpos = (generator.choice("xy_") for _ in range(3))
                head = generator.randint(max(1, word_id - 2), word_id - 1) if word_id > 1 else 0
                relation = generator.choice(["obj", "nmod", "nmod:poss"]) if head else "root"
                fields = word_id, form, lemma, upos, xpos, generator.choice(FEATURES), head, relation, "_", "_"
                lines.append("\t".join(map(str, fields)))
                word_id += 1
        lines.append("")
    return "\n".join(lines) + "\n"


def test_all_metrics_match_udeval_for_random_tokenizations(write_file):
    for seed in range(150):
        generator = random.Random(seed)
        text = "".join(generator.choices("ab", k=generator.randint(1, 25)))
        paths = [write_file(f"{name}.conllu", build_random_treebank(generator, text)) for name in ("gold", "system")]
        official = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in paths))
        metrics = score_ud(*map(read_tokens, paths)).metrics
        assert len(metrics) == 9
        assert metrics == pytest.approx({name: 100 * official[name].f1 for name in metrics}), seed


def test_features_outside_universal_dependencies_are_compared_whole(write_file):
    gold, system = (write_file(name, f"word\tfeats\nhus\tsg|nom\nhusen\t{name}\n") for name in ("pl|def", "sg|def"))
    assert score_files(gold, system, target="feats").metrics == {"FEATS": 50}


def test_multiword_token_without_its_words_is_located(write_file):
    path = write_file(
        "a.conllu", "1\ta\t_\tX" + "\t_" * 6 + "\n2-4\tbc" + "\t_" * 8 + "\n2\tb\t_\tX" + "\t_" * 6 + "\n"
    )
    with pytest.raises(InputError, match=r"a\.conllu:2: the words of this multiword token"):
        score_files(path, path)
