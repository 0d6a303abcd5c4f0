import re

import pytest
import torch

import treeler_torch as tt
from tests.nn.random_layers import BIO, enumerate_sequences, make_crf


def parse_entities(labels, tags):
    """Read entities as conlleval does, with a regular expression over two characters for each word."""
    names = [labels[tag] for tag in tags]
    text = "".join(
        "O." if name in ("O", "[PAD]") else name[0] + name[-1] if "-" in name else "I" + name for name in names
    )
    matches = re.finditer(r"[BI]([xy])(?:I\1)*(?:E\1)?|[SE][xy]", text)
    return [(match[0][1], match.start() // 2, match.end() // 2) for match in matches]


@pytest.mark.parametrize("trigrams", [False, True])
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("O B-x I-x B-y I-y", {}),
        ("O B-x I-x B-y I-y", {"constraints": None}),
        ("O B-x I-x B-y I-y", {"constraints": "IOB1"}),
        ("O B-x I-x B-y I-y", {"allow_truncated": True}),
        ("O B-x I-x E-x S-x", {"constraints": None}),
        ("O B-x I-x E-x S-x", {"allow_truncated": True}),
        ("[PAD] O B-x I-x S-x", {}),
        ("O I-x I-y", {}),
        ("O I-x I-y", {"constraints": "IO"}),
    ],
)
def test_entity_probabilities_match_enumeration(labels, options, trigrams):
    labels = labels.split()
    crf = make_crf(labels, trigrams=trigrams, **options).double().requires_grad_(False)
    batch = torch.randn(3, 4, len(labels)).double()
    batch[..., 2] += 1
    results = crf.entities(batch)
    assert any(results)
    for entities, emissions in zip(results, batch, strict=True):
        sequences, scores = enumerate_sequences(crf, emissions, crf.scheme.is_legal)
        parses = [parse_entities(labels, tags) for tags in sequences]
        assert [entity[:3] for entity in entities] == parses[scores.argmax()]
        for entity in entities:
            expected = scores.softmax(0)[[entity[:3] in parse for parse in parses]].sum().item()
            assert entity.probability == pytest.approx(expected, rel=1e-9)


def test_bare_types_are_read_as_io_tags():
    emissions = 50 * torch.eye(3)[[1, 1, 0, 2, 1]][None]
    (entities,) = tt.nn.CRF(["O", "PER", "LOC"]).entities(emissions)
    assert entities == [("PER", 0, 2, 1), ("LOC", 3, 4, 1), ("PER", 4, 5, 1)]


@pytest.mark.parametrize("length", [0, 1, 2, 12])
@pytest.mark.parametrize("trigrams", [False, True])
@pytest.mark.parametrize("prefixes", ["BI", "BIS", "BIES", "BILU"])
def test_entities_skip_masked_positions_and_match_entity_probability(prefixes, trigrams, length):
    crf = make_crf(["O", *(f"{prefix}-{name}" for name in "xy" for prefix in prefixes)], trigrams=trigrams).double()
    emissions = torch.randn(8, length, crf.label_count).double()
    emissions[..., 2] += 1  # favours long entities
    mask = (torch.rand(8, length) < 0.8) & (torch.arange(8) > 0)[:, None]
    results = crf.entities(emissions.where(mask[..., None], torch.nan), mask)
    for entities, scores, is_word, tags in zip(results, emissions, mask, crf.decode(emissions, mask), strict=True):
        positions, chain = is_word.nonzero()[:, 0].tolist(), crf(scores[None], is_word[None])
        spans = crf.scheme.entities(tags[is_word].tolist())
        assert [entity[:3] for entity in entities] == [
            (name, positions[i], positions[j - 1] + 1) for name, i, j in spans
        ]
        for name, start, end, probability in entities:
            assert probability == pytest.approx(chain.entity_probability(start, end, name).item(), rel=1e-9)
    assert any(results) == (length > 0)


def test_entity_probabilities_are_exact_when_a_forbidden_tag_dominates():
    emissions = torch.tensor([[[0, 0, 5000], [0, 0, 5000.0], [0, -5000, 0]]])
    assert tt.nn.CRF(BIO[:3]).entities(emissions)[0][0].probability == pytest.approx(0.5)


def test_entities_hold_no_pairwise_marginals():
    crf = tt.nn.CRF(["O", *(f"{prefix}-{index}" for index in range(20) for prefix in "BI")])
    emissions = torch.randn(2, 200, 41)
    crf.entities(emissions[:, :2])
    with torch.profiler.profile(profile_memory=True) as profile:
        crf.entities(emissions)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) <= 2 * emissions.nbytes


@pytest.mark.parametrize("labels", [5, ["[PAD]", "NOUN", "VERB", "ADJ", "ADV"]])
def test_entities_reject_plain_labels(labels):
    with pytest.raises(ValueError, match="labels that are entity tags"):
        tt.nn.CRF(labels).entities(torch.zeros(1, 2, 5))


def test_entities_reject_nan():
    with pytest.raises(ValueError, match="hold a NaN"):
        tt.nn.CRF(BIO).entities(torch.full((1, 2, 5), torch.nan))
