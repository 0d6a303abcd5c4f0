import random

import pytest
from seqeval.metrics.sequence_labeling import get_entities

from treeler_torch.data.corpus import Sentences
from treeler_torch.data.entities import encode_spans, find_spans
from treeler_torch.data.metrics import count_entities
from treeler_torch.errors import InputError
from treeler_torch.schemes import BILOU, BIOES, IOB1, IOB2, are_bare_entity_tags, detect_tag_format

TAGS_BY_SCHEME = {
    "IOB1": "I-PER I-PER B-PER O I-LOC I-PER | I-PER I-PER I-PER",
    "IOB2": "B-PER I-PER B-PER O B-LOC B-PER | B-PER I-PER I-PER",
    "BIOES": "B-PER E-PER S-PER O S-LOC S-PER | B-PER I-PER E-PER",
    "BILOU": "B-PER L-PER U-PER O U-LOC U-PER | B-PER I-PER L-PER",
}


def parse_sentences(text):
    """Return a corpus and its tag column, from tags whose sentences are separated by |."""
    corpus = Sentences([{"form": part.split(), "entity": part.split()} for part in text.split("|")])
    return corpus, corpus["entity"]


def list_spans(spans):
    return list(zip(spans.types.tolist(), spans.starts.tolist(), spans.ends.tolist(), strict=True))


def detect_format(text):
    corpus, tags = parse_sentences(text)
    return detect_tag_format(tags.values, tags.codes, corpus.offsets)


def convert_tags(text, tag_format):
    corpus, tags = parse_sentences(text)
    return encode_spans(corpus, find_spans(corpus, tags), tag_format).tolist()


@pytest.mark.parametrize("source", TAGS_BY_SCHEME)
@pytest.mark.parametrize("tag_format", [IOB1, IOB2, BIOES, BILOU], ids=TAGS_BY_SCHEME)
def test_every_scheme_converts_to_every_other(source, tag_format):
    expected = TAGS_BY_SCHEME[tag_format.name]
    assert detect_format(expected) == tag_format
    assert convert_tags(TAGS_BY_SCHEME[source], tag_format) == expected.replace("|", "").split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("b_loc m_loc e_loc o s_loc", [("loc", 0, 3), ("loc", 4, 5)]),
        ("B I O B B", [("", 0, 2), ("", 3, 4), ("", 4, 5)]),
        ("B M E S", [("", 0, 3), ("", 3, 4)]),
        ("PERSON PERSON O CITY", [("PERSON", 0, 2), ("CITY", 3, 4)]),
        ("SIZE M M O", [("SIZE", 0, 1), ("M", 1, 3)]),
        ("PER-B PER-I O work-of-art-B", [("PER", 0, 2), ("work-of-art", 3, 4)]),
        ("PER_B PER_E O LOC_S", [("PER", 0, 2), ("LOC", 3, 4)]),
        ("O O", []),
        ("I-creative-work O", [("creative-work", 0, 1)]),
        ("U-X O", [("X", 0, 1)]),
    ],
)
def test_tag_spelling_survives_round_trip(text, expected):
    assert list_spans(find_spans(*parse_sentences(text))) == expected
    assert convert_tags(text, detect_format(text)) == text.split()


def test_minority_of_inside_starts_is_not_iob1():
    assert detect_format("B-PER O B-LOC O I-LOC") == IOB2


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("B I O", True), ("B M E S", True), ("PER O", True), ("N V O", False), ("NOUN VERB", False), ("B-X O", False)],
)
def test_bare_entity_tags_are_distinguished_from_parts_of_speech(labels, expected):
    assert are_bare_entity_tags(labels.split()) == expected


def test_spans_of_random_tags_match_seqeval():
    generator, labels = random.Random(0), BIOES.get_labels(["X", "Y"])
    sentences = [generator.choices(labels, k=generator.randrange(8)) for _ in range(300)]
    corpus, tags = parse_sentences("|".join(map(" ".join, sentences)))
    expected = [
        (entity_type, start + offset, last + 1 + offset)
        for sentence, offset in zip(sentences, corpus.offsets, strict=False)
        for entity_type, start, last in get_entities(sentence)
    ]
    spans = find_spans(corpus, tags)
    assert list_spans(spans) == expected
    for tag_format in IOB1, IOB2, BIOES, BILOU:
        assert list_spans(find_spans(corpus, encode_spans(corpus, spans, tag_format))) == expected


def test_entity_is_correct_only_with_type_and_both_boundaries():
    corpus, gold = parse_sentences("B-PER I-PER O B-LOC | B-LOC B-PER")
    _, predicted = parse_sentences("S-PER O O S-LOC | S-ORG I-PER")
    assert count_entities(corpus, gold, predicted) == {"LOC": (2, 1, 1), "ORG": (0, 1, 0), "PER": (2, 2, 1)}


@pytest.mark.parametrize("text", ["O B-PER | PER", "O B-PER | 0", "| NOUN VERB"])
def test_invalid_entity_tag_is_located(text):
    with pytest.raises(InputError, match=r"sentence 2: '\w+' is not an entity tag"):
        find_spans(*parse_sentences(text))
