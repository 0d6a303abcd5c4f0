"""A ranker of edit scripts, which serves as the lemmatizer and expands multiword tokens (Müller et al. 2015)."""

import unicodedata
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.data.metrics import compute_accuracy
from treeler_torch.data.normalization import ASCII_PUNCTUATION, normalize_corpus
from treeler_torch.features.templates import validate_templates
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.structures import Multiclass, Structure
from treeler_torch.tasks.settings import TaskSettings, Vocabulary
from treeler_torch.tasks.task import Inputs, Targets, Task
from treeler_torch.tasks.ud.columns import ColumnCorpus, find_distinct_rows, take_rows
from treeler_torch.tasks.ud.edits import EditIndex, learn_edits

_ROLE = "word"
_INPUT_COLUMNS = ("form", "upos", "xpos", "feats")
_CANDIDATE_COLUMNS = ("result", "casing", "edit", "known")
_KNOWN_VALUES = ("no", "lemma", "lemma+upos")
_CANDIDATES_PER_BATCH = 16_384
_MAX_REPEATS = 4


class RewriterSettings(TaskSettings):
    features: list[str] = Field(min_length=1)

    def templates(self) -> list[str]:
        return self.features

    def check_templates(self, corpus: Corpus) -> None:
        validate_templates(self.features, [_ROLE], {*_INPUT_COLUMNS, *_CANDIDATE_COLUMNS})


class WordRewriter(Task[RewriterSettings]):
    """Predicts `lemma` from a form and its tags, without context. Its corpora have one word in each sentence."""

    name = "ud-rewriter"
    settings_type = RewriterSettings
    max_words = 1

    def __init__(self, settings: RewriterSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.scorer = LabelScorer(settings.features, settings.hash_bits, 1)
        self._edits = EditIndex(vocabulary.learnt["edits"])
        self._form_hashes_by_lemma = dict(vocabulary.learnt["lemmas"])

    @classmethod
    def find_labels(cls, settings: RewriterSettings, corpus: Corpus) -> dict[str, list[str]]:
        return {}

    @classmethod
    def learn(cls, settings: RewriterSettings, corpus: Corpus) -> dict[str, Any]:
        pairs = zip(corpus["form"].tolist(), corpus["lemma"].tolist(), strict=True)
        keeps_marks = [bool(_find_marks(lemma)) for form, lemma in pairs if _find_marks(form)]
        corpus = normalize_corpus(corpus, ["form", "lemma"])
        pair_counts = Counter(zip(corpus["form"].tolist(), corpus["lemma"].tolist(), strict=True))
        return {
            "edits": learn_edits(pair_counts),
            "lemmas": _hash_lemmas(corpus),
            "keeps_marks": 2 * sum(keeps_marks) > len(keeps_marks),
        }

    def rewrite(self, corpus: Corpus) -> Column:
        """Return the result for each word of any `corpus`. Each distinct form with its tags is scored once."""
        rows, indices = find_distinct_rows(corpus, _INPUT_COLUMNS)
        return take_rows(self.predict(rows, self.encode(rows))["lemma"], indices)

    def check_columns(self, corpus: Corpus) -> None:
        """Accept any corpus: an empty tag is a value like any other."""

    def targets(self, corpus: Corpus) -> Targets:
        corpus = self.normalize(corpus, "lemma")
        pairs = zip(self._list_candidates(corpus).tolist(), corpus["lemma"].tolist(), strict=True)
        return {"indices": np.array([[*results].index(lemma) if lemma in results else -1 for results, lemma in pairs])}

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        reachable = batch.sentences[targets["indices"][batch.sentences] >= 0]
        if not len(reachable):  # the first candidate is always allowed, so this problem has no loss or gradient
            scores = self._score_candidates(inputs, Batch(inputs["candidates"], batch.sentences))[:, :1]
            return [(Multiclass(scores, validate=False), self.tensor(np.zeros(len(batch), np.int64)))]
        scores = self._score_candidates(inputs, Batch(inputs["candidates"], reachable))
        return [(Multiclass(scores, validate=False), self.tensor(targets["indices"][reachable]))]

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        candidates, best = inputs["candidates"], np.empty(len(corpus), np.int64)
        for batch in self.iter_prediction_batches(candidates, _CANDIDATES_PER_BATCH, power=1):
            best[batch.sentences] = batch.starts + self._score_candidates(inputs, batch).argmax(1).numpy(force=True)
        results = take_rows(candidates["result"], best).tolist()
        if self.vocabulary.learnt["keeps_marks"]:  # the treebank's lemmas have the quotes and apostrophes of the forms
            results = list(map(_restore_marks, results, corpus["form"].tolist()))
        return {"lemma": Column.from_values(unicodedata.normalize("NFC", result) for result in results)}

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        return {"lemma": corpus["lemma"]}

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        return {"accuracy": compute_accuracy(gold["lemma"], predicted["lemma"])}

    def _list_candidates(self, corpus: Corpus) -> Column:
        forms = corpus["form"]
        return Column(forms.codes, list(map(self._edits.list_candidates, forms.values)))

    def encode(self, corpus: Corpus) -> Inputs:
        """Encode the candidates as a corpus with a sentence for each word of `corpus`."""
        corpus = self.normalize(corpus)
        candidates = self._list_candidates(corpus)
        counts = np.fromiter(map(len, candidates.values), np.int64)
        offsets = np.cumulative_sum(counts[candidates.codes], include_initial=True)
        rows = np.repeat(np.arange(len(corpus)), counts[candidates.codes])
        # The candidates of each distinct form are listed once, and `indices` selects them for each row.
        indices = (counts.cumsum() - counts)[candidates.codes[rows]] + np.arange(len(rows)) - offsets[rows]
        results = Column.from_values(result for each in candidates.values for result in each)
        casings, edits = zip(*(candidate for each in candidates.values for candidate in each.values()), strict=True)
        columns = {name: take_rows(corpus[name], rows) for name in _INPUT_COLUMNS} | {
            "result": take_rows(results, indices),
            "casing": take_rows(Column.from_values(casings), indices),
            "edit": take_rows(Column.from_values(edits), indices),
        }
        columns["known"] = self._find_known_lemmas(columns)
        candidate_corpus = ColumnCorpus(offsets, columns)
        return {"candidates": candidate_corpus, "scorer": self.scorer.encode(candidate_corpus)}

    def _find_known_lemmas(self, columns: Mapping[str, Column]) -> Column:
        """Return whether training saw each candidate as the lemma of another form, and with the same UPOS.

        A form's own lemma does not count, or the feature would only be reliable in training.
        """
        form_hashes = columns["form"].map_to_array(lambda form: _hash_text(form.lower()), np.uint32).tolist()
        get_form_hash, known = self._form_hashes_by_lemma.get, np.zeros(len(form_hashes), np.int32)
        lemma_hashes = columns["result"].map_to_array(_hash_text, np.uint32)
        upos_hashes = columns["upos"].map_to_array(_hash_text, np.uint32)
        for keys in (lemma_hashes, lemma_hashes ^ upos_hashes):
            known += np.fromiter(map(get_form_hash, keys.tolist(), form_hashes), np.uint32) != form_hashes
        return Column(known, _KNOWN_VALUES)

    def _score_candidates(self, inputs: Inputs, batch: Batch) -> Tensor:
        """Return the scores `[B, candidates]`, with -inf in the padding."""
        scores = self.scorer.score_words(inputs["scorer"], batch, _ROLE)[..., 0]
        return scores.where(self.tensor(batch.mask), -torch.inf)


def build_lemma_corpus(corpus: Corpus) -> Corpus:
    """Return the distinct forms, tags and lemmas of `corpus`, one a sentence, repeated by their log frequency."""
    rows, indices = find_distinct_rows(corpus, [*_INPUT_COLUMNS, "lemma"])
    repeats = (1 + np.log2(np.bincount(indices)).astype(np.int64)).clip(max=_MAX_REPEATS)
    has_lemma = rows["lemma"].map_to_array(EMPTY.__ne__, bool)
    return rows.select(np.repeat(np.arange(len(rows)), repeats * has_lemma))


def _find_marks(text: str) -> list[str]:
    """Return the typographic quotes, apostrophes and hyphens of `text`."""
    return [] if text.isascii() else [character for character in text if character in ASCII_PUNCTUATION]


def _restore_marks(lemma: str, form: str) -> str:
    for mark in _find_marks(form):
        lemma = lemma.replace(ASCII_PUNCTUATION[mark], mark, 1)
    return lemma


def _hash_text(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def _hash_lemmas(corpus: Corpus) -> list[list[int]]:
    """Return the hash of each lemma, alone and with its UPOS, paired with the hash of its form, or 0 for several."""
    form_hashes: dict[int, int] = {}
    for form, lemma, upos in zip(*(corpus[name].tolist() for name in ("form", "lemma", "upos")), strict=True):
        form_hash = _hash_text(form.lower())
        for key in (_hash_text(lemma), _hash_text(lemma) ^ _hash_text(upos)):
            form_hashes[key] = form_hash if form_hashes.get(key, form_hash) == form_hash else 0
    return sorted(map(list, form_hashes.items()))
