"""Probabilities and k-best output as extra columns of a file with one word a line."""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus, Prediction
from treeler_torch.errors import InputError

_RANK_PROBABILITY_NAME = re.compile(r"prob(\d+)")


def build_detail_columns(corpus: Corpus, prediction: Prediction) -> dict[str, Column]:
    """Return the columns `upos_prob`, and `prob1`, `upos1` and so on. A rank's probability is on the first word."""
    details = {f"{name}_prob": _encode_probabilities(values) for name, values in prediction.probabilities.items()}
    for rank, ranked in enumerate(prediction.k_best, start=1):
        codes = np.zeros(corpus.word_count, np.int32)
        codes[corpus.offsets[:-1]] = np.arange(len(corpus)) + 1
        details[f"prob{rank}"] = Column(codes, [EMPTY, *map(_format_probability, ranked.probabilities.tolist())])
        has_rank = np.repeat(~np.isnan(ranked.probabilities), corpus.lengths)
        for name, column in ranked.columns.items():
            details[f"{name}{rank}"] = Column(np.where(has_rank, column.codes + 1, 0), [EMPTY, *column.values])
    return details


def find_stale_details(names: Collection[str], predicted_names: Collection[str]) -> list[str]:
    """Return the `names` that `build_detail_columns` gave to an earlier prediction of `predicted_names`."""
    stale = [f"{name}_prob" for name in predicted_names if f"{name}_prob" in names]
    for match in filter(None, map(_RANK_PROBABILITY_NAME.fullmatch, names)):
        if ranked_names := [name + match[1] for name in predicted_names if name + match[1] in names]:
            stale += [match[0], *ranked_names]
    return stale


def get_output_columns(corpus: Corpus, prediction: Prediction, names: Sequence[str]) -> dict[str, Column]:
    """Return every column to write to a file whose columns are `names`: stale details are emptied or refilled."""
    details, stale = build_detail_columns(corpus, prediction), find_stale_details(names, prediction.columns)
    if conflicts := [name for name in details if name in names and name not in stale]:
        raise InputError(f"{corpus.format_location(0)}: the file has a column {conflicts[0]} of its own; rename it")
    return {**prediction.columns, **dict.fromkeys(stale, Column.empty(corpus.word_count)), **details}


def _encode_probabilities(probabilities: np.ndarray) -> Column:
    rounded, codes = np.unique(probabilities.round(4), return_inverse=True)
    return Column(codes, list(map(_format_probability, rounded.tolist())))


def _format_probability(probability: float) -> str:
    """Use four decimals, or an exponent for the small probability of a long sentence's structure."""
    return EMPTY if math.isnan(probability) else format(probability, ".3e" if 0 < probability < 0.001 else ".4f")
