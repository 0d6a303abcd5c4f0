import re
from itertools import product

import pytest

from treeler_torch.schemes import TagScheme, iob1_to_bio


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        ("O B-PER I-PER", "BIO"),
        ("[PAD] o b-per i-per B_creative-work", "BIO"),
        ("B I O", "BIO"),
        ("B M E S", "BIOES"),
        ("O PER-B PER-I", "BIO"),
        ("SIZE_S SIZE_M SIZE_B", None),
        ("O B-X I-X E-X S-X", "BIOES"),
        ("O B-X I-X L-X U-X", "BILOU"),
        ("O B-X I-X S-X", "BIOS"),
        ("[PAD] B I O", "BIO"),
        ("<pad> O PER-B PER-I", "BIO"),
        ("O I-PER I-LOC", None),
        ("NOUN VERB", None),
        ("B E I L M N V", None),
        ("LABEL_0 LABEL_1", None),
    ],
)
def test_the_scheme_is_detected_from_the_labels(labels, name):
    assert TagScheme(labels.split()).name == name


@pytest.mark.parametrize(
    ("name", "prefixes", "grammar"),
    [
        ("IOB2", "BI", r"(O|Bx(Ix)*|By(Iy)*)*"),
        ("BMES", "BIES", r"(O|S.|Bx(Ix)*Ex|By(Iy)*Ey)*"),
        ("BIOUL", "BILU", r"(O|U.|Bx(Ix)*Lx|By(Iy)*Ly)*"),
        ("bios", "BIS", r"(O|S.|Bx(Ix)+|By(Iy)+)*"),
        ("IOB1", "BI", r"(O|Ix(Bx)*|Iy(By)*)*"),
        ("IO", "I", r"(O|I.)*"),
    ],
)
def test_allowed_transitions_match_the_grammar_of_the_scheme(name, prefixes, grammar):
    labels = ["O", *(f"{prefix}-{entity_type}" for prefix in prefixes for entity_type in "xy")]
    scheme = TagScheme(labels, name)
    for tags in product(range(len(labels)), repeat=3):
        text = "".join(labels[tag].replace("-", "") for tag in tags)
        assert scheme.is_legal(tags) == bool(re.fullmatch(grammar, text))


def test_iob1_to_bio():
    assert iob1_to_bio(["I-A", "I-A", "B-A", "I-B", "O", "I-B"]) == ["B-A", "I-A", "B-A", "B-B", "O", "B-B"]


@pytest.mark.parametrize(
    ("tags", "entities"),
    [
        ("B-A I-A B-A O B-B", [("A", 0, 2), ("A", 2, 3), ("B", 4, 5)]),
        ("I-A I-B I-B O I-B B-A", [("A", 0, 1), ("B", 1, 3), ("B", 4, 5), ("A", 5, 6)]),
        ("B-A I-A E-A S-A S-A E-A", [("A", 0, 3), ("A", 3, 4), ("A", 4, 5), ("A", 5, 6)]),
    ],
)
def test_entities_are_read_as_by_conlleval(tags, entities):
    labels = sorted(set(tags.split()))
    assert TagScheme(labels).entities(map(labels.index, tags.split())) == entities
