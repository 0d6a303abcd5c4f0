from random import Random

import numpy as np
import torch

from tests.random_trees import random_sentences, random_tree, text_of, without_traces
from treeler_torch import SpanTree
from treeler_torch.data.batch import NO_POSITION, Batch
from treeler_torch.data.brackets.binary import BinaryTrees, binarise_brackets, unbinarise_trees
from treeler_torch.data.brackets.trees import Brackets, format_trees
from treeler_torch.data.corpus import Column
from treeler_torch.data.formats.brackets import BracketFile


def build_binary_trees(texts):
    corpus = BracketFile.from_trees(Column.from_values(texts))
    binary = binarise_brackets(corpus, Brackets.from_corpus(corpus))
    return corpus, binary, BinaryTrees(Batch(corpus, np.arange(len(corpus))), binary.starts, binary.ends)


def test_tree_survives_round_trip_through_chart():
    random = Random(0)
    nested = [["", random_tree(random, leaves)] for leaves in random_sentences(random, 200)]
    nested.append(["TOP", ["S", ["NN", "cats"]], [".", "."], [".", "."]])
    corpus, binary, gold = build_binary_trees(map(text_of, nested))
    chart = torch.from_numpy(gold.to_chart())
    assert (SpanTree(torch.zeros(chart.shape), lengths=corpus.lengths.tolist()).score(chart) == 0).all()

    trees, chains = BinaryTrees.from_chart(gold.batch, gold.to_chart()), sorted(binary.labels.values)
    labels = np.append(
        binary.labels.map_to_array(chains.index, int)[trees.inner], binary.word_labels.map_to_array(chains.index, int)
    )
    assert labels[trees.get_right_children()].all()
    assert format_trees(corpus, unbinarise_trees([(trees, labels)], chains)) == [
        text_of(without_traces(tree)) for tree in nested
    ]


def test_categories_and_roles():
    _, binary, trees = build_binary_trees(["(S (VP (VB Take) (NP-OBJ (DT the) (JJ red) (NN pen))))"])
    assert [binary.labels[word] for word in trees.inner] == ["S VP", "", "NP-OBJ"]
    assert [binary.get_categories()[word] for word in trees.inner] == ["VP", "NP*", "NP"]

    def listed(roles):
        return {role: np.where(words <= NO_POSITION, 0, words).tolist() for role, words in roles.items()}

    assert listed(trees.get_phrase_roles()) == {
        "first": [1, 2, 2],
        "last": [4, 3, 4],
        "split": [2, 3, 4],
        "left_sibling": [0, 0, 1],
        "right_sibling": [0, 4, 0],
    }
    assert listed(trees.get_word_roles()) == {
        "word": [1, 2, 3, 4],
        "left_sibling": [0, 0, 2, 2],
        "right_sibling": [4, 3, 0, 0],
    }
