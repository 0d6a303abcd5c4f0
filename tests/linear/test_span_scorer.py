"""The span scorers on each engine, against docs/model-format.md followed in plain Python."""

import hashlib
import itertools
import zlib
from random import Random

import numpy as np
import pytest
import torch

from tests.devices import ALL_ENGINES
from tests.linear.test_scorers import assert_sums_weights, randomise_weights
from treeler_torch.data.batch import Batch, Ranges
from treeler_torch.data.corpus import Sentences
from treeler_torch.features.templates import parse_template
from treeler_torch.linear.engine import PHRASE_TYPE_COUNT
from treeler_torch.linear.span_scorer import SpanLabelScorer, SpanScorer

BITS = 12
TEMPLATES = [
    *("each.xpos last.form", "last[+1].xpos", "bias", "first[-1].xpos first.form", "first.xpos last.xpos"),
    *("count.form", "count.xpos", "first.xpos sequence.xpos", "sequence.form", "each.form"),
]
RANDOM = Random(0)
SENTENCES = [{"form": RANDOM.choices("ab__", k=n), "xpos": RANDOM.choices("XYZ", k=n)} for n in (3, 23, 1, 9)]
CORPUS = Sentences(SENTENCES)


def list_atom_values(atom, sentence, first, last):
    hashes = [zlib.crc32(text.encode()) for text in sentence[atom.column]]
    if atom.role in ("first", "last"):
        position = {"first": first, "last": last}[atom.role] + atom.offset
        return [({0: 0x9E3779B9} | dict(enumerate(hashes, 1))).get(position, 0x7F4A7C15)]
    values = [value for value in hashes[first - 1 : last] if value != zlib.crc32(b"_")]
    if atom.role == "count":
        return [sum(len(values) >= start for start in (1, 2, 3, 4, 5, 7, 11, 21))]
    if atom.role == "each":
        return set(values)
    runs, sequence = [value for value, _ in itertools.groupby(values)], 0
    for value in runs:
        sequence = (sequence + value) * 0x9E3779B1
    return [1 if len(runs) > 6 else sequence]


def list_slots(templates, sentence, first, last):
    slots = []
    for template in templates:
        atoms = parse_template(template)
        digest = hashlib.shake_128(template.encode()).digest(4 + 4 * len(atoms))
        salt, *multipliers = np.frombuffer(digest, "<u4").tolist()
        for values in itertools.product(*(list_atom_values(atom, sentence, first, last) for atom in atoms)):
            key = salt + sum((multiplier | 1) * value for multiplier, value in zip(multipliers, values, strict=True))
            slots.append(key % 2**32 >> 32 - BITS)
    return np.array(slots, int)


def list_spans(batch):
    return [(row, *ends) for row, n in enumerate(batch.lengths) for ends in itertools.combinations(range(1, n + 1), 2)]


def assert_scores_all_spans(scorer, batch):
    size, weights, indices = batch.padded_length + 1, scorer.weights.cpu().numpy(), {}
    types = torch.randint(-PHRASE_TYPE_COUNT, PHRASE_TYPE_COUNT, (len(batch), size, size))
    for row, first, last in list_spans(batch):
        slots = list_slots(scorer.templates.texts, SENTENCES[batch.sentences[row]], first, last)
        phrase_type = int(types[row, first - 1, last])
        if phrase_type < 0:
            phrase_type = np.argmax([weights[slots + offset].sum() for offset in range(PHRASE_TYPE_COUNT)])
        indices[row, first - 1, last] = slots + phrase_type
    assert_sums_weights(scorer, scorer(scorer.encode(CORPUS), batch, types.to(scorer.weights.device)), indices)


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_a_span_scores_as_its_best_type_unless_it_is_given_one(engine, use_engine):
    scorer = use_engine(randomise_weights(SpanScorer(TEMPLATES, BITS)), engine)
    assert_scores_all_spans(
        scorer, Batch(CORPUS, np.array([2, 1] if engine == ("triton", "cpu") else [3, 2, 1, 0]), 24)
    )


@pytest.mark.parametrize("templates", [["bias"], ["each.xpos"], ["sequence.form"]], ids="+".join)
@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_one_template(templates, engine, use_engine):
    assert_scores_all_spans(
        use_engine(randomise_weights(SpanScorer(templates, BITS)), engine), Batch(CORPUS, np.array([0]))
    )


def test_two_threads_share_the_spans(monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    assert_scores_all_spans(randomise_weights(SpanScorer(TEMPLATES, BITS)), Batch(CORPUS, np.tile([1, 3], 8)))


def test_span_labels():
    scorer, batch = randomise_weights(SpanLabelScorer(TEMPLATES, BITS, 3)), Batch(CORPUS, np.array([3, 1]))
    rows, firsts, lasts = np.transpose(list_spans(batch))
    slots = scorer.encode_parts(scorer.encode(CORPUS), batch, rows, {"first": firsts, "last": lasts})
    indices = {
        (0, span, label): list_slots(TEMPLATES, SENTENCES[batch.sentences[row]], first, last) + label
        for span, (row, first, last) in enumerate(list_spans(batch))
        for label in range(3)
    }
    assert_sums_weights(scorer, scorer.score_rows(slots, Ranges(np.array([0]), np.array([len(rows)]))), indices)
