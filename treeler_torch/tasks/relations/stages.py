"""Calls from a relations model to its stages: trees from the parser, and entities from the tagger."""

from typing import cast

import numpy as np
import torch

from treeler_torch.data.corpus import ENTITY, Corpus
from treeler_torch.data.entities import find_spans
from treeler_torch.data.relations import RelationCorpus, group_mentions
from treeler_torch.features.pairs.paths import ROOT, WeightedTrees
from treeler_torch.structures.dependency import DependencyTree
from treeler_torch.tasks.parser.task import Parser
from treeler_torch.tasks.task import Task


@torch.no_grad()
def sample_parse_trees(parser: Parser, corpus: Corpus, sentences: np.ndarray, sample_count: int) -> WeightedTrees:
    """Return the best tree of each of `sentences`, followed by `sample_count` trees sampled from the parser.

    The samples have equal weights and the best tree has none. With no samples, the best tree has weight 1.
    """
    shape = (1 + sample_count, corpus.word_count)
    heads, labels, marginals = np.full(shape, ROOT, np.int32), np.zeros(shape, np.int16), np.zeros(shape, np.float32)
    for parses in parser.parses(corpus.select(sentences)) if len(sentences) else ():
        batch, arcs = parses.batch, parses.compute_arc_marginals().numpy(force=True)
        word_offsets = corpus.offsets[sentences[batch.sentences]][batch.rows] - 1  # positions count from 1
        words, trees = word_offsets + batch.positions, parses.trees.argmax()[:, None]
        if sample_count:
            trees = torch.cat([trees, _sample_per_sentence(cast(DependencyTree, parses.trees), sample_count)], dim=1)
        for tree_index, tree in enumerate(trees.numpy(force=True).transpose(1, 0, 2)[:, batch.mask]):
            heads[tree_index, words] = np.where(tree > 0, word_offsets + tree, ROOT)
            labels[tree_index, words] = parses.decode_relations(tree)
            marginals[tree_index, words] = arcs[batch.rows, tree, batch.positions]
    weights = np.append(0, np.full(sample_count, 1 / sample_count)) if sample_count else np.ones(1)
    return WeightedTrees(heads, labels, marginals, weights, parser.relations)


def _sample_per_sentence(trees: DependencyTree, count: int) -> torch.Tensor:
    """Sample heads `[B, count, N]`. The generator is reseeded for each sentence, so batching has no effect."""
    generator = torch.Generator(trees.device)
    sentences = (trees.select(slice(row, row + 1)) for row in range(len(trees.lengths)))
    return torch.cat([sentence.sample(count, generator.manual_seed(0)) for sentence in sentences])


def tag_entities(tagger: Task, corpus: Corpus) -> RelationCorpus:
    """Return `corpus` with the predicted entities. The probability of each is that of its least probable tag."""
    prediction = tagger.annotate(corpus, probabilities=True)
    spans = find_spans(corpus, prediction.columns[ENTITY])
    bounds = np.column_stack(spans[:2]).ravel()
    tagged = RelationCorpus(corpus, group_mentions(corpus, spans))
    tagged.entity_probabilities = np.minimum.reduceat(np.append(prediction.probabilities[ENTITY], 1), bounds)[::2]
    return tagged
