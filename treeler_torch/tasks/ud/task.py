"""The whole pipeline: a parser whose stages tokenize, tag and lemmatize its input."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from pydantic import model_validator

from treeler_torch.data.corpus import EMPTY, Column, Corpus, Prediction
from treeler_torch.data.files import Chunk
from treeler_torch.data.formats.conllu import ConlluFile
from treeler_torch.data.formats.raw_text import stream_text
from treeler_torch.data.formats.treebank_text import add_token_columns, join_tokens, list_tokens
from treeler_torch.data.metrics import Report
from treeler_torch.data.metrics.udeval import score_ud
from treeler_torch.errors import InputError
from treeler_torch.tasks.parser.settings import TAG_COLUMNS, ParserSettings
from treeler_torch.tasks.parser.tags import find_unfilled_words, predict_tags, replace_masked
from treeler_torch.tasks.parser.task import Parser
from treeler_torch.tasks.task import Evaluator, Inputs
from treeler_torch.tasks.ud.columns import clear_columns, take_rows
from treeler_torch.tasks.ud.morphology import split_tags
from treeler_torch.tasks.ud.partial_trees import complete_trees
from treeler_torch.tasks.ud.rewriter import WordRewriter
from treeler_torch.tasks.ud.tokenizer import CharacterTokenizer

WORD_COLUMNS = ("lemma", *TAG_COLUMNS)


class PipelineSettings(ParserSettings):
    adjustable_keys = ParserSettings.adjustable_keys | {"characters", "multiword", "morphology", "lemmatizer"}

    # The config of each stage.
    characters: dict[str, Any]
    multiword: dict[str, Any]
    morphology: dict[str, Any]
    lemmatizer: dict[str, Any]

    def get_stage_configs(self) -> list[str | dict[str, Any]]:
        return [self.characters, self.multiword, self.morphology, self.lemmatizer]

    def find_unused_keys(self) -> dict[str, str]:
        reasons = {key: reason for key, reason in super().find_unused_keys().items() if key != "folds"}
        return reasons | {"tagger": "the tagger of ud is configured under morphology"}

    @model_validator(mode="after")
    def _check_tags(self) -> Self:
        if self.own_tags:
            raise InputError("own_tags must be [] for ud, whose tagger is configured under morphology")
        return self


class Pipeline(Parser):
    """Fills the missing values of LEMMA, UPOS, XPOS, FEATS, HEAD and DEPREL, and changes no other.

    Beside a parser's stages, it has a `morphology` tagger and, where the treebank can train them, a `tokenizer` and a
    `lemmatizer`.
    """

    name = "ud"
    settings_type = PipelineSettings

    @classmethod
    def read(cls, settings: ParserSettings, path: Path) -> Corpus:
        return add_token_columns(super().read(settings, path))

    def supports_cuda_graphs(self) -> bool:
        return super().supports_cuda_graphs()

    def fill_word_columns(self, corpus: Corpus) -> Corpus:
        """Return `corpus` with the missing tags and lemmas predicted."""
        self.check_lengths(corpus)
        if isinstance(tokenizer := self.get_tokenizer(), CharacterTokenizer):
            corpus = corpus.with_columns({"form": corpus["form"].map_values(tokenizer.replace_unseen_terminals)})
        missing = {name: _find_missing_values(corpus, name) for name in WORD_COLUMNS}
        if any(missing[name].any() for name in TAG_COLUMNS):
            corpus = _fill_columns(corpus, split_tags(predict_tags(self.stages["morphology"], corpus)), missing)
        if missing["lemma"].any() and "lemmatizer" in self.stages:
            lemmas = cast(WordRewriter, self.stages["lemmatizer"]).rewrite(corpus)
            corpus = _fill_columns(corpus, {"lemma": lemmas}, missing)
        return corpus

    def evaluate_from_text(self, gold: Corpus) -> Report:
        """Annotate the raw text of the treebank `gold`, and return the metrics of `udeval`."""
        text, _ = join_tokens(list_tokens(gold))
        chunks = stream_text(text, self.get_tokenizer())
        output = b"".join(chunk.serialize_prediction(self.annotate(chunk)) for chunk in chunks)
        return score_ud(gold, ConlluFile(Chunk(output, "the prediction")))

    def create_evaluator(self, corpus: Corpus) -> Evaluator:
        """Return an evaluator of the trees, given the words of `corpus` and none of its tags or lemmas."""
        return super().create_evaluator(clear_columns(corpus, WORD_COLUMNS))

    def check_columns(self, corpus: Corpus) -> None:
        """Accept any corpus: the stages fill what it lacks."""

    def encode_for_prediction(self, corpus: Corpus) -> Inputs:
        corpus = self.fill_word_columns(corpus)
        return {**self.encode(corpus), "tagged": corpus}

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        tagged = inputs.get("tagged", corpus)
        return {name: tagged[name] for name in WORD_COLUMNS} | super().decode(corpus, inputs)

    @torch.no_grad()
    def annotate(self, corpus: Corpus, probabilities: bool = False, k_best: int = 0) -> Prediction:
        prediction = super().annotate(corpus, probabilities, k_best)
        tagged = corpus.with_columns({name: prediction.columns[name] for name in WORD_COLUMNS})
        return complete_trees(self, tagged, prediction)


def _find_missing_values(corpus: Corpus, name: str) -> np.ndarray:
    """Return the mask `[words]` of the values to predict.

    A word may have no XPOS or FEATS. So an empty one is missing only if the word lacks UPOS too, or if the whole
    column is empty.
    """
    is_empty = corpus[name].map_to_array(EMPTY.__eq__, bool)
    if name in ("lemma", "upos") or is_empty.all():
        return is_empty
    return is_empty & find_unfilled_words(corpus, "upos")


def _fill_columns(corpus: Corpus, predicted: Mapping[str, Column], missing: Mapping[str, np.ndarray]) -> Corpus:
    return corpus.with_columns(
        {
            name: replace_masked(corpus[name], missing[name], take_rows(column, missing[name]))
            for name, column in predicted.items()
        }
    )
