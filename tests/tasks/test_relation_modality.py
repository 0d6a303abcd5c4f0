import pytest

from treeler_torch.tasks.relations.modality import ParsedSentence

VERBS = {"buy", "buys", "bought", "buying", "sold", "plans", "denied", "deny", "say", "comment", "failed", "fail"}


def parse_words(text):
    """Read words written as form/head/label, with heads from 1. The capitalised ones are companies."""
    words, heads, labels = zip(*(token.split("/") for token in text.split()), strict=True)
    return ParsedSentence(
        [word.lower() for word in words],
        ["VERB" if word in VERBS else "X" for word in words],
        ["Company" * word[0].isupper() for word in words],
        [int(head) - 1 for head in heads],
        labels,
    )


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        ("A/2/nsubj bought/0/root B/2/obj", [0, 1, 2], "asserted"),
        ("A/4/nsubj did/4/aux not/4/advmod buy/0/root B/4/obj", [0, 3, 4], "negated"),
        ("A/4/nsubj not/3/advmod only/4/advmod bought/0/root B/4/obj", [0, 3, 4], "asserted"),
        ("neither/2/cc A/3/nsubj bought/0/root B/3/obj", [1, 2, 3], "negated"),
        ("A/2/nsubj bought/0/root B/2/obj not/5/advmod C/3/conj", [0, 1, 2, 4], "negated"),
        ("A/2/nsubj bought/0/root B/2/obj not/5/advmod C/3/conj", [0, 1, 2], "asserted"),
        ("A/5/nsubj is/5/cop not/2/advmod the/5/det Chair/0/root B/5/nmod", [0, 4], "negated"),
        ("A/2/nsubj failed/0/root to/4/mark buy/2/xcomp B/4/obj", [0, 1, 3, 4], "negated"),
        ("A/3/nsubj never/3/advmod failed/0/root to/5/mark buy/3/xcomp B/5/obj", [0, 2, 4, 5], "asserted"),
        ("A/2/nsubj plans/0/root to/4/mark buy/2/xcomp B/4/obj", [0, 1, 3, 4], "planned"),
        ("A/3/nsubj will/3/aux buy/0/root B/3/obj", [0, 2, 3], "planned"),
        ("A/3/nsubj may/3/aux buy/0/root B/3/obj", [0, 2, 3], "conditional"),
        ("if/3/mark A/3/nsubj buys/0/root B/3/obj", [1, 2, 3], "conditional"),
        ("A/2/nsubj denied/0/root C/4/nsubj bought/2/ccomp B/4/obj", [2, 3, 4], "denied"),
        ("A/3/nsubj not/3/advmod deny/0/root C/5/nsubj bought/3/ccomp B/5/obj", [3, 4, 5], "asserted"),
        ("A/3/nsubj not/3/advmod say/0/root C/5/nsubj bought/3/ccomp B/5/obj", [3, 4, 5], "asserted"),
        ("A/3/nsubj not/3/advmod comment/0/root after/5/mark buying/3/advcl B/5/obj", [0, 2, 4, 5], "asserted"),
        ("A/3/nsubj never/3/advmod bought/0/root B/3/obj but/6/cc sold/3/conj C/6/obj", [0, 2, 5, 6], "asserted"),
        ("A/3/nsubj never/3/advmod bought/0/root B/3/obj or/6/cc sold/3/conj C/6/obj", [0, 2, 5, 6], "negated"),
        ("A/3/nsubj never/3/advmod bought/0/root B/3/obj of/6/case C/4/nmod", [3, 5], "asserted"),
    ],
)
def test_modality_follows_the_scope_of_each_cue(text, path, expected):
    assert parse_words(text).find_modality(path) == expected
