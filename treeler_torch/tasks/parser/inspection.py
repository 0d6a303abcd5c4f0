"""Names a parser's largest weights, and explains the head of one word."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from treeler_torch.data.batch import NO_POSITION
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.trees import find_relatives
from treeler_torch.errors import InputError
from treeler_torch.features.arc_bins import BIN_BY_COUNT, DIRECTION_WIDTH, MAX_BINNED_COUNT
from treeler_torch.linear.feature_names import CorpusParts, find_top_features, get_part_features, list_word_parts
from treeler_torch.tasks.inspection import Evidence, Explanation, build_residual_evidence
from treeler_torch.tasks.parser.output import ParseBatch
from treeler_torch.tasks.parser.scorer import ParserScorer
from treeler_torch.tasks.task import Inputs, NamedWeight

_DIRECTIONS = ("head follows", "head precedes", "head follows, outer", "head precedes, outer")


class _TreeParts(NamedTuple):
    """The parts that one table scores in some trees, one for each word."""

    table: str
    parts: CorpusParts
    directions: np.ndarray  # [P]
    distances: np.ndarray  # [P]


def find_top_weights(parser: ParserScorer, inputs: Inputs) -> dict[str, list[NamedWeight]]:
    """Return the largest distance-independent weights of each tree table, and the largest for each relation."""
    corpus = inputs["corpus"]
    targets, tables = parser.targets(corpus), defaultdict[str, list](list)
    for table, parts, directions, _ in _iter_tree_parts(parser, corpus, targets["reachable_heads"]):
        names = np.repeat(_DIRECTIONS, DIRECTION_WIDTH).tolist()
        weight_offsets = directions * DIRECTION_WIDTH
        tables[table] += find_top_features(getattr(parser, table), inputs[table], corpus, parts, weight_offsets, names)
    if parser.labels is not None:
        parts = CorpusParts(list_word_parts(corpus, "mod").sentences, find_relatives(targets["heads"], corpus.lengths))
        gold = targets["relations"]
        tables["relations"] = find_top_features(parser.labels, inputs["labels"], corpus, parts, gold, parser.relations)
    return {heading: [NamedWeight(*row) for row in rows] for heading, rows in tables.items()}


def explain_head(parses: ParseBatch, position: int) -> Explanation:
    """Compare a sentence's best tree with the best in which the word at `position` has another head."""
    trees, corpus, index = parses.scored.precise(), parses.inputs["corpus"], position - 1
    best = trees.argmax()
    runner_up = trees.restrict(
        ~(trees.parts(best)[0].bool() & _build_modifier_mask(position, trees.scores[0]))
    ).argmax()
    if runner_up.min() < 0:
        raise InputError("this word can have no other head: its sentence has no other word, or pruning left it none")

    sides = [tree[0].numpy(force=True) for tree in (best, runner_up)]
    best_scores, runner_up_scores = (_get_feature_scores(parses, heads, index) for heads in sides)
    evidence = [
        Evidence(name, best_scores.get(name, 0), runner_up_scores.get(name, 0))
        for name in best_scores | runner_up_scores
    ]
    source = "the rest of the tree" if parses.parser.encoder is None else "the encoder, and the rest of the tree"
    evidence += build_residual_evidence(source, float(trees.score(best) - trees.score(runner_up)), evidence)

    heads = [sides[0][index], sides[1][index], parses.finalise_trees(sides[0])[0][index]]
    predicted, alternative, output = (f"{head}:{corpus['form'][head - 1]}" if head else "0:<root>" for head in heads)
    return Explanation(predicted if predicted == output else f"{predicted} (moved to {output})", alternative, evidence)


def _build_modifier_mask(position: int, arcs: torch.Tensor) -> torch.Tensor:
    return torch.arange(arcs.shape[2], device=arcs.device) == position


def _get_feature_scores(parses: ParseBatch, heads: np.ndarray, index: int) -> dict[str, float]:
    """Return the score that each feature adds to the parts whose modifier is the word at `index`."""
    corpus, scores = parses.inputs["corpus"], defaultdict[str, float](float)
    for table, parts, directions, distances in _iter_tree_parts(parses.parser, corpus, heads):
        scorer, hashes, part = getattr(parses.parser, table), parses.inputs[table], parts.select([index])
        weights = dict(get_part_features(scorer, hashes, corpus, part))
        counts, unspanned = Counter(dict.fromkeys(weights, distances[index])), set(weights)
        low, high = sorted((heads[index], index + 1))
        for between in range(low + 1, high) if table == "arcs" else ():
            spanning = CorpusParts(part.sentences, {**part.roles, "between": np.array([between])})
            features = dict(get_part_features(scorer, hashes, corpus, spanning))
            counts.update(features.keys() - unspanned)
            weights |= features
        base = directions[index] * DIRECTION_WIDTH
        for name, row in weights.items():
            scores[name] += scorer.scale * float(
                row[base] + row[base + BIN_BY_COUNT[min(counts[name], MAX_BINNED_COUNT)]]
            )
    return scores


def _iter_tree_parts(parser: ParserScorer, corpus: Corpus, heads: np.ndarray) -> Iterator[_TreeParts]:
    """Yield the arcs, siblings, and inner and outer grandchildren of the projective trees `heads`."""
    relatives, sentences = find_relatives(heads, corpus.lengths), list_word_parts(corpus, "mod").sentences
    mods, ends = relatives["mod"], {role: relatives[role] for role in ("head", "mod")}
    rightward = (heads < mods).astype(np.int64)
    if parser.arcs is not None:
        yield _TreeParts("arcs", CorpusParts(sentences, ends), rightward, abs(mods - heads))

    def build_second_order_parts(
        table: str, role: str, third_positions: np.ndarray, directions: np.ndarray
    ) -> _TreeParts:
        distances = abs(mods - np.where(third_positions == NO_POSITION, heads, third_positions))
        return _TreeParts(table, CorpusParts(sentences, {**ends, role: third_positions}), directions, distances)

    if parser.siblings is not None:
        before = np.where(rightward, relatives["left_sibling"], relatives["right_sibling"])
        yield build_second_order_parts(
            "siblings", "sibling", np.where((before > heads) == rightward, before, NO_POSITION), rightward
        )
    if parser.grandchildren is not None:
        left = np.where(relatives["first_child"] < mods, relatives["first_child"], NO_POSITION)
        right = np.where(relatives["last_child"] > mods, relatives["last_child"], NO_POSITION)
        yield build_second_order_parts("grandchildren", "grandchild", np.where(rightward, left, right), rightward)
        yield build_second_order_parts("grandchildren", "grandchild", np.where(rightward, right, left), rightward + 2)
