"""Pruned arcs and their second-order parts, against docs/parsing.md followed in plain Python."""

import numpy as np
import pytest
import torch

from tests.devices import ALL_ENGINES
from tests.linear.test_scorers import (
    ARC_TEMPLATES,
    BATCH,
    BITS,
    CORPUS,
    SENTENCES,
    assert_sums_weights,
    compute_slot,
    list_arc_indices,
    randomise_weights,
)
from treeler_torch.data.batch import NO_POSITION, Batch
from treeler_torch.linear.arc_candidates import add_gold_candidates, pad_candidates, select_candidate_heads
from treeler_torch.linear.arc_scorer import GRANDCHILD_ROLES, SIBLING_ROLES, ArcScorer, SecondOrderScorer


def sample_heads(length, position, random):
    return random.permutation([head for head in range(length + 1) if head != position] + [-1] * 3)[:3]


RANDOM = np.random.default_rng(0)
HEADS = np.array([sample_heads(n, word + 1, RANDOM) for n in CORPUS.lengths for word in range(n)], np.int16)
LONG_BATCH = Batch(CORPUS, np.array([2, 1]), padded_length=27)
ARCS = [
    (row, slot, head, mod)
    for row, mod, word in zip(LONG_BATCH.rows, LONG_BATCH.positions, LONG_BATCH.word_indices, strict=True)
    for slot, head in enumerate(HEADS[word].tolist())
    if head >= 0
]
BATCH_SENTENCES = [SENTENCES[sentence] for sentence in LONG_BATCH.sentences]


def test_the_best_tree_and_then_the_likeliest_heads_are_kept():
    marginals = np.zeros((1, 5, 5), np.float32)
    marginals[0, :, 1:] = np.transpose(
        [[0.1, 0, 0.2, 0.3, 0.4], [0.96, 0.03, 0, 0.01, 0], [0.5, 0.5, 0, 0, 0], [0] * 5]
    )
    candidates = select_candidate_heads(marginals, np.array([0, 0, 1, 3]), np.array([4]), 3, 0.02)
    assert candidates.tolist() == [[0, 4, 3], [0, 1, -1], [1, 0, -1], [3, -1, -1]]


def test_a_gold_head_is_listed_exactly_once():
    candidates = add_gold_candidates(HEADS, np.zeros(CORPUS.word_count, int))
    counts = (pad_candidates(candidates, BATCH, torch.device("cpu")) == 0).sum(1)
    assert (counts[:, 1:][BATCH.mask] == 1).all()


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_candidate_arcs(engine, use_engine):
    scorer = use_engine(randomise_weights(ArcScorer(ARC_TEMPLATES, BITS)), engine)
    indices = {
        (row, slot, mod): [i for text in ARC_TEMPLATES for i in list_arc_indices(text, BATCH_SENTENCES[row], head, mod)]
        for row, slot, head, mod in ARCS
    }
    assert_sums_weights(scorer, scorer(scorer.encode(CORPUS), LONG_BATCH, HEADS), indices)


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_dropout_removes_the_same_templates_on_each_engine_and_later_scales_the_scores(engine, use_engine):
    templates = [f"mod[+{offset}].form" for offset in range(7)] + [f"between[+{offset}].upos" for offset in range(3)]
    arcs, siblings = ArcScorer(templates, BITS, 0.3), SecondOrderScorer(templates[:7], BITS, SIBLING_ROLES, 0.3)

    def score(step):
        batch = Batch(CORPUS, np.array([0]), step=step)
        return arcs(arcs.encode(CORPUS), batch).cpu(), siblings(siblings.encode(CORPUS), batch, HEADS)[0].cpu()

    arcs.weights.fill_(0.5)
    assert score(0)[0][0, 0, 2].item() == 7
    scorers = torch.nn.ModuleList([randomise_weights(arcs), randomise_weights(siblings)])
    expected = [score(5), score(6)]
    assert not any(map(torch.equal, *expected))
    use_engine(scorers, engine)
    torch.testing.assert_close([score(5), score(6)], expected)
    arcs.eval().weights.fill_(0.5)
    assert score(0)[0][0, 0, 2].item() == pytest.approx(7)


def iter_third_words(part_type, row, head, mod):
    """Yield the last index of each cell that an arc may take, and the position of the third word there."""
    parent = head if part_type == "sibling" else mod
    yield parent, NO_POSITION
    for child in (child for other_row, _, other_head, child in ARCS if (other_row, other_head) == (row, parent)):
        is_between, is_beyond = min(head, mod) < child < max(head, mod), (child - mod) * (mod - head) > 0
        if is_beyond if part_type == "outer" else is_between:
            yield child, child


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize(
    ("roles", "part_types"),
    [(SIBLING_ROLES, ["sibling"]), (GRANDCHILD_ROLES, ["inner", "outer"])],
    ids=["sibling", "grandchild"],
)
def test_second_order_scorer(roles, part_types, engine, use_engine):
    templates = [f"head.upos mod.upos {roles[2]}.upos", f"{roles[2]}[-1].form mod.form"]
    scorer, indices = use_engine(randomise_weights(SecondOrderScorer(templates, BITS, roles)), engine), {}
    for type_index, part_type in enumerate(part_types):
        for row, slot, head, mod in ARCS:
            for last, third in iter_third_words(part_type, row, head, mod):
                positions, distance = (
                    dict(zip(roles, (head, mod, third), strict=True)),
                    abs(mod - last) or abs(mod - head),
                )
                slots = np.array([compute_slot(template, BATCH_SENTENCES[row], positions) for template in templates])
                first = slots + 9 * (head < mod) + 18 * (part_type == "outer")
                distance_bin = sum(distance >= start for start in (1, 2, 3, 4, 5, 7, 11, 21))
                indices[type_index, row, slot, mod, last] = [*first, *first + distance_bin]
    assert_sums_weights(scorer, torch.stack(scorer(scorer.encode(CORPUS), LONG_BATCH, HEADS)), indices)
