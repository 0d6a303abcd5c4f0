"""Queries that involve two kinds of distribution, or a particular kind of part."""

from dataclasses import replace
from itertools import product
from math import inf

import pytest
import torch

import treeler_torch as tt
from tests.enumeration import make_case

PAIRS = [
    ("pairwise", "one-vs-all"),
    ("trigram", "bigram-holes"),
    ("trigram-per-position", "bigram-holes"),
    ("trigram-per-position", "unigram"),
    ("segments", "segments-unlinked"),
    ("sibling", "eisner"),
    ("grandchild", "sibling"),
    ("eisner-pruned", "eisner"),
    ("eisner-pruned", "grandchild"),
    ("grandchild-pruned-labelled", "eisner-labelled"),
]


@pytest.mark.parametrize("names", PAIRS + [pair[::-1] for pair in PAIRS] + [("eisner-pruned",) * 2], ids="|".join)
def test_divergences_between_orders(names, build):
    same_holes = "gram" in names[0]
    p, q = make_case(names[0], [4, 3], seed=1), make_case(names[1], [4, 3], seed=1 if same_holes else 2)
    q = q.with_scores(torch.randn_like)
    p, q = (replace(case, scores=[t if t is None else t.requires_grad_() for t in case.scores]) for case in (p, q))
    cross_entropies, kls = [], []
    for b in range(2):
        known = {
            str(y): log_q for (y, _), log_q in zip(q.enumerated[b], q.score_structures(b).log_softmax(0), strict=True)
        }
        log_q = torch.stack([known.get(str(y), torch.tensor(-inf)) for y, _ in p.enumerated[b]])
        log_p = p.score_structures(b).log_softmax(0)
        cross_entropies.append(-log_p.exp() @ log_q)
        kls.append(log_p.exp() @ (log_p - log_q))
    teacher, student = build(p), build(q)
    torch.testing.assert_close(teacher.cross_entropy(student).cpu(), torch.stack(cross_entropies))
    torch.testing.assert_close(teacher.kl(student).cpu(), torch.stack(kls))
    if torch.stack(kls).isfinite().all():
        leaves = [tensor for tensor in p.scores + q.scores if tensor is not None]
        torch.testing.assert_close(*(torch.autograd.grad(kl, leaves) for kl in (teacher.kl(student).sum(), sum(kls))))


def test_a_forbidden_structure_makes_kl_infinite_even_if_its_probability_underflows():
    p, q = tt.Multiclass(torch.tensor([[0.0, -2000]])), tt.Multiclass(torch.tensor([[0, -inf]]))
    assert (p.kl(q).item(), q.kl(p).item()) == (inf, 0)


@pytest.mark.parametrize("name", ["eisner-labelled", "grandchild", "sibling-pruned", "matrix-tree"])
def test_path_probability(name, build):
    case = make_case(name, [4, 3])
    structure = build(case)
    for first, second in product([(0, 2), (3, 2), (1, 1)], [(2, 1), (1, 2), (2, 3), (-100, -100)]):
        expected = torch.zeros(2, dtype=torch.float64)
        for b, rows in enumerate(case.enumerated):
            for (y, _), probability in zip(rows, case.compute_probabilities(b), strict=True):
                heads = [entry[0] if structure.labelled else entry for entry in y]
                expected[b] += probability * all(m == -100 or heads[m - 1] == h for h, m in (first, second))
        torch.testing.assert_close(structure.path_probability(torch.tensor([[first, second]] * 2)).cpu(), expected)


@pytest.mark.parametrize("labels", ["O B-X I-X B-Y I-Y", "U-X B-X I-X L-X O U-Y"])
@pytest.mark.parametrize("constraints", [True, False])
def test_entity_probability(labels, constraints):
    torch.manual_seed(0)
    labels, kept = labels.split(), [0, 2, 3, 5]
    crf = tt.nn.CRF(labels, "auto" if constraints else None).double()
    crf.transitions.data.normal_()
    emissions, mask = torch.randn(1, 6, len(labels), dtype=torch.float64), torch.tensor([[1, 0, 1, 1, 0, 1]])
    scores = crf(emissions, mask).scores
    chain = tt.Chain(*scores[:2], start=scores.start, end=scores.end, mask=mask, scheme=tt.TagScheme(labels))
    taggings = list(product(range(len(labels)), repeat=4))
    y = torch.full((len(taggings), 6), -100).index_copy(1, torch.tensor(kept), torch.tensor(taggings))
    probabilities = crf(emissions.expand(len(y), -1, -1)).log_prob(y).exp()

    for first, last, kind in product(range(4), range(4), "XY"):
        if first > last:
            continue
        inner, expected = last - first - 1, 0
        for tagging, probability in zip(taggings, probabilities.tolist(), strict=True):
            prefixes = "".join(labels[tag][0] if labels[tag][2:] == kind else "?" for tag in tagging) + "?"
            if "U-X" in labels:
                expected += probability * (prefixes[first : last + 1] == ("U" if inner < 0 else f"B{'I' * inner}L"))
            else:
                expected += probability * (
                    prefixes[first : last + 1] == "B" + "I" * (inner + 1) and prefixes[last + 1] != "I"
                )
        assert chain.entity_probability(kept[first], kept[last] + 1, kind).item() == pytest.approx(expected)


def test_a_known_bracket_with_any_label():
    case = make_case("cky-labelled", [4])
    known = torch.zeros(1, 5, 5, dtype=torch.bool)
    known[0, 1, 3] = True
    structure, has_it = case.build("auto"), torch.tensor([y[1][3] != -100 for y, _ in case.enumerated[0]])
    loss = tt.crf_loss(structure, structure.consistent_with(known))
    torch.testing.assert_close(loss, -case.compute_probabilities(0)[has_it].sum().log())


@pytest.mark.parametrize("name", ["eisner-labelled", "cky-labelled", "trigram", "matrix-tree"])
@pytest.mark.parametrize("k", [1, 2, 64, 100, 700])
@pytest.mark.parametrize("spread", [0, 1])
def test_deep_top_k(name, k, spread):
    case = make_case(name, [5]).with_scores(lambda scores: scores * spread)
    top, scores = case.build("auto").topk(k), case.score_structures(0)
    torch.testing.assert_close(top.scores[top.valid], scores.sort(descending=True).values[:k])
    numbers = [case.find_index(0, y) for y in top.structures[top.valid]]
    assert len(set(numbers)) == len(numbers)
    torch.testing.assert_close(scores[numbers], top.scores[top.valid])


@pytest.mark.parametrize("name", ["matrix-tree", "grandchild-pruned-labelled"])
@pytest.mark.parametrize("sentences", [slice(1, 2), torch.tensor([2, 0, 0])])
def test_some_sentences_of_a_batch_of_trees(name, sentences):
    trees = make_case(name, [4, 2, 3]).build("auto")
    assert trees.select(sentences).argmax().equal(trees.argmax()[sentences])
    torch.testing.assert_close(trees.select(sentences).marginals(), trees.marginals()[sentences])
