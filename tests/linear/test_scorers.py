"""The label and arc scorers on each engine, against docs/model-format.md, followed in plain Python."""

import hashlib
import zlib
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.devices import ALL_ENGINES, DEVICE_ENGINES, NUMBA, take_gradient
from treeler_torch.data.batch import NO_POSITION, Batch
from treeler_torch.data.corpus import Sentences
from treeler_torch.features.templates import parse_template
from treeler_torch.linear.arc_scorer import ArcScorer
from treeler_torch.linear.batches import pad_words
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.linear.torch_engine import chunks

BITS = 10
RANDOM = np.random.default_rng(0)
SENTENCES = [
    {"form": RANDOM.choice(list("abcdef"), n).tolist(), "upos": RANDOM.choice(list("NVA"), n).tolist()}
    for n in (3, 26, 1, 7)
]
CORPUS = Sentences(SENTENCES)
SENTENCE_INDICES = [3, 1, 2]
BATCH = Batch(CORPUS, np.array(SENTENCE_INDICES))
ARC_TEMPLATES = ["head.upos mod.upos between.upos", "head.form", "between.form", "head[-1].upos mod.form mod[+2].upos"]


def compute_slot(template, sentence, positions):
    atoms = parse_template(template)
    digest = hashlib.shake_128(template.encode()).digest(4 + 4 * len(atoms))
    key, *multipliers = (int.from_bytes(digest[offset : offset + 4], "little") for offset in range(0, len(digest), 4))
    for atom, multiplier in zip(atoms, multipliers, strict=True):
        words = {0: 0x9E3779B9} | {n: zlib.crc32(text.encode()) for n, text in enumerate(sentence[atom.column], 1)}
        key += (multiplier | 1) * words.get(int(positions[atom.role]) + atom.offset, 0x7F4A7C15)
    return key % 2**32 >> 32 - BITS


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MAX_CHUNK_ELEMENTS", 1000)


def randomise_weights(scorer):
    scorer.weights.normal_(generator=torch.Generator().manual_seed(0))
    return scorer


def assert_sums_weights(scorer, scores, indices_by_cell):
    """Each cell of `scores` is the sum of the weights at its indices, any other is 0, and the gradient agrees."""
    weights = scorer.weights.cpu().clone().requires_grad_()
    flat_cells = np.ravel_multi_index(np.transpose(list(indices_by_cell)), scores.shape)
    cells = torch.from_numpy(flat_cells.repeat([*map(len, indices_by_cell.values())]))
    terms = weights[np.concatenate([*indices_by_cell.values()])]
    expected = torch.zeros(scores.numel()).index_add(0, cells, terms).view(scores.shape)
    torch.testing.assert_close(scores.cpu(), expected, atol=1e-4, rtol=1e-5)

    upstream = torch.randn(scores.shape)
    expected.backward(upstream * (upstream.abs() > 0.3))
    gradient = take_gradient(scorer, scores, upstream.to(scores.device), min_gradient=0.3)
    torch.testing.assert_close(gradient, weights.grad, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_label_scorer(engine, use_engine):
    templates = ["bias", "mod.form", "mod[-2].form mod[+1].upos", "head.upos mod.upos", "head[+1].form"]
    roles = {"mod": BATCH.positions, "head": np.resize([0, 1, NO_POSITION], len(BATCH.rows))}
    indices = {}
    for part, row in enumerate(BATCH.rows):
        positions = {role: roles[role][part] for role in roles}
        for label in range(5):
            indices[part, label] = [
                compute_slot(template, SENTENCES[SENTENCE_INDICES[row]], positions) + label for template in templates
            ]
    scorer = use_engine(randomise_weights(LabelScorer(templates, BITS, 5)), engine)
    assert_sums_weights(scorer, scorer(scorer.encode(CORPUS), BATCH, roles), indices)


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_padded_words(engine, use_engine):
    templates, batch = ["word.form", "word[-1].upos word[+1].upos"], Batch(CORPUS, np.array([2, 0]), padded_length=4)
    indices = {
        (row, position - 1, label): [
            compute_slot(text, SENTENCES[sentence], {"word": position}) + label for text in templates
        ]
        for row, sentence in enumerate(batch.sentences)
        for position in range(1, batch.lengths[row] + 1)
        for label in range(35)
    }
    scorer = use_engine(randomise_weights(LabelScorer(templates, BITS, 35)), engine)
    assert_sums_weights(scorer, scorer.score_words(scorer.encode(CORPUS), batch, "word"), indices)

    columns = np.arange(2 * CORPUS.word_count, dtype=np.int16).reshape(-1, 2)
    expected = [[[58, 0, 0, 0], [0, 2, 4, 0]], [[59, -1, -1, -1], [1, 3, 5, -1]]]
    assert pad_words(columns, batch, (0, -1), scorer.weights.device).tolist() == expected


def list_arc_indices(template, sentence, head, mod):
    ends = {"head": head, "mod": mod}
    if "between" in template:
        column = parse_template(template)[-1].column
        spanned = sentence[column][min(head, mod) : max(head, mod) - 1]
        firsts = {text: sentence[column].index(text) + 1 for text in spanned}
        features = [
            (compute_slot(template, sentence, ends | {"between": firsts[text]}), n)
            for text, n in Counter(spanned).items()
        ]
    else:
        features = [(compute_slot(template, sentence, ends), abs(head - mod))]
    for start, count in features:
        yield start + 9 * (head < mod)
        yield start + 9 * (head < mod) + sum(count >= least for least in (1, 2, 3, 4, 5, 7, 11, 21))


def assert_scores_all_arcs(templates, batch, scorer):
    indices = {
        (row, head, mod): [
            index for text in templates for index in list_arc_indices(text, SENTENCES[sentence], head, mod)
        ]
        for row, sentence in enumerate(batch.sentences)
        for head in range(batch.lengths[row] + 1)
        for mod in range(1, batch.lengths[row] + 1)
        if head != mod
    }
    assert_sums_weights(
        scorer, scorer(scorer.encode(CORPUS), batch), {cell: np.array(each, int) for cell, each in indices.items()}
    )


@pytest.mark.parametrize("engine", NUMBA + DEVICE_ENGINES)
def test_arc_scorer(engine, use_engine):
    assert_scores_all_arcs(ARC_TEMPLATES, BATCH, use_engine(randomise_weights(ArcScorer(ARC_TEMPLATES, BITS)), engine))


@pytest.mark.parametrize("templates", [["bias"], ["between.upos"], ARC_TEMPLATES * 9], ids=["bias", "between", "many"])
@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_arc_scorer_on_short_padded_sentences(templates, engine, use_engine):
    batch = Batch(CORPUS, np.array([3, 2]), padded_length=8)
    assert_scores_all_arcs(templates, batch, use_engine(randomise_weights(ArcScorer(templates, BITS)), engine))


def test_the_torch_engine_bounds_its_tensors_for_long_sentences(monkeypatch):
    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            result = operation(*arguments, **options or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    monkeypatch.setattr(chunks, "MAX_CHUNK_ELEMENTS", 2**20)
    sizes, corpus = [], Sentences([{"form": ["a"] * 300}])
    scorer = ArcScorer(["head.form mod.form", "between.form"], BITS).to("meta")
    with Sizes():
        scorer(scorer.encode(corpus), Batch(corpus, np.arange(1))).sum().backward()
    assert max(sizes) <= 2.1 * 2**20 < 300**3 / 3  # the arcs span that many words in all
