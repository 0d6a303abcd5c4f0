"""Layers with random parameters, and a chain's scores by enumeration."""

from itertools import pairwise, product

import torch

import treeler_torch as tt

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def make_crf(labels=BIO, *arguments, **options):
    torch.manual_seed(0)
    crf = tt.nn.CRF(labels, *arguments, **options)
    for parameter in crf.parameters():
        parameter.data.normal_()
    return crf


def enumerate_sequences(crf, emissions, is_allowed=lambda tags: True):
    """Return the tag sequences that satisfy `is_allowed`, and their scores under `emissions` [N, L]."""

    def compute_score(tags):
        score = crf.start[tags[0]] + crf.end[tags[-1]] + emissions[range(len(tags)), tags].sum()
        score = score + sum(crf.transitions[pair] for pair in pairwise(tags))
        if crf.trigrams is not None:
            score = score + sum(crf.trigrams[tags[index : index + 3]] for index in range(len(tags) - 2))
        return score

    sequences = list(filter(is_allowed, product(range(emissions.shape[1]), repeat=len(emissions))))
    return sequences, torch.stack([compute_score(tags) for tags in sequences])
