"""A text classifier over word and character n-grams."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from treeler_torch.data.corpus import Column, Corpus, Prediction, RankedPrediction
from treeler_torch.data.formats.detection import ReadAs
from treeler_torch.data.formats.tables import ColumnNames, Texts, match_label_names, read_table, stream_table
from treeler_torch.data.normalization import normalize_corpus
from treeler_torch.devices import explain_inference_out_of_memory
from treeler_torch.errors import InputError
from treeler_torch.features.ngrams import Ngrams, NgramSettings
from treeler_torch.structures import Multiclass
from treeler_torch.tasks.inspection import Evidence, Explanation, Heatmap
from treeler_torch.tasks.row_classifier import RowClassifier, RowClassifierSettings
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs, NamedWeight

_TOP_FEATURE_COUNT, _SEARCHED_TEXT_COUNT = 300, 2_000  # approximate totals over all classes


class ClassifierSettings(RowClassifierSettings):
    columns: ColumnNames = None  # type: ignore[assignment]
    ngrams: NgramSettings = NgramSettings()

    @model_validator(mode="after")
    def _check_scorers(self) -> Self:
        if self.encoder or self.ignore:
            raise InputError(
                f"a classifier reads n-grams of one column: remove {'encoder' if self.encoder else 'ignore'}"
            )
        return self


class Classifier(RowClassifier[ClassifierSettings]):
    """Assigns one class to each text of a `Texts` corpus."""

    name = "classifier"
    settings_type = ClassifierSettings

    def __init__(self, settings: ClassifierSettings, vocabulary: Vocabulary) -> None:
        self._ngrams = Ngrams(settings.ngrams, vocabulary.learnt["ngrams"])
        super().__init__(settings, vocabulary, len(self._ngrams))

    def supports_cuda_graphs(self) -> bool:
        return True

    @classmethod
    def read(cls, settings: ClassifierSettings, path: Path) -> Corpus:
        return read_table(path, settings.columns)

    def stream(self, path: Path, read_as: ReadAs | None = None) -> Iterator[Corpus]:
        if read_as not in (None, "text"):
            raise InputError(f"a classifier reads a table, or lines of text, but not {read_as}")
        return stream_table(path, self.settings.columns, as_lines=read_as == "text")

    @classmethod
    def learn(cls, settings: ClassifierSettings, corpus: Corpus) -> dict[str, Any]:
        if not any(map(str.strip, corpus["text"].values)):
            raise InputError(f"{corpus.format_location(0)}: every text is empty, so there is nothing to learn from")
        literals = corpus.literals if isinstance(corpus, Texts) else {}
        texts = normalize_corpus(corpus, ["text"])["text"].tolist()
        return {"ngrams": Ngrams.build_vocabulary(settings.ngrams, texts), "literals": literals}

    def merge_vocabulary(self, other: Vocabulary) -> Vocabulary:
        """Add the new classes and n-grams. A label that differs from a class only in spelling is that class."""
        labels = match_label_names(Column.from_values(other.labels["classes"]), self.classes).values
        old, new = self.vocabulary.learnt, other.learnt
        counts = Counter[int]()
        for ngrams in (old["ngrams"], new["ngrams"]):
            counts.update(dict(zip(ngrams["keys"], ngrams["counts"], strict=True)))
        keys, text_count = sorted(counts), old["ngrams"]["texts"] + new["ngrams"]["texts"]
        ngrams = {"keys": keys, "counts": [counts[key] for key in keys], "texts": text_count}
        merged = super().merge_vocabulary(other.model_copy(update={"labels": {"classes": labels}}))
        return merged.model_copy(update={"learnt": {"ngrams": ngrams, "literals": new["literals"] | old["literals"]}})

    def copy_weights(self, source: Self) -> None:
        rows = np.searchsorted(self.vocabulary.learnt["ngrams"]["keys"], source.vocabulary.learnt["ngrams"]["keys"])
        self.scorer.feature_weights[rows, : source.scorer.width] = source.scorer.feature_weights
        self.temperatures = source.temperatures

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        return {"label": match_label_names(corpus.get_gold_column("label"), self.classes)}

    def encode(self, corpus: Corpus) -> Inputs:
        return {"rows": self._ngrams.encode(self.normalize(corpus, "text")["text"].tolist())}

    @explain_inference_out_of_memory
    def annotate(self, corpus: Corpus, probabilities: bool = False, k_best: int = 0) -> Prediction:
        """Predict each text's class. Labels that were JSON numbers or booleans in training keep their type."""
        labels = [self.vocabulary.learnt["literals"].get(name, name) for name in self.classes]
        if not (probabilities or k_best):
            return Prediction({"label": Column(self.decode(corpus, self.encode(corpus))["label"].codes, labels)})
        rank_count = min(max(k_best, 1), len(labels))
        batches = [
            self._rank_classes(structure, rank_count) for structure in self.iter_structures(self.encode(corpus)["rows"])
        ]
        classes, class_probabilities = (np.concatenate(arrays).T for arrays in zip(*batches, strict=True))
        ranked = [
            RankedPrediction({"label": Column(classes[rank], labels)}, class_probabilities[rank])
            for rank in range(rank_count)
        ]
        return Prediction(
            ranked[0].columns, {"label": class_probabilities[0]} if probabilities else {}, ranked[:k_best]
        )

    def predict_values(
        self, texts: str | Iterable[str], probabilities: bool = False, k_best: int = 0
    ) -> dict[str, Any] | list[dict[str, Any]]:
        """Return the JSON object that `treeler predict` would write for a text, or a list of them for several."""
        if isinstance(texts, Mapping | bytes) or not isinstance(texts, Iterable):
            raise InputError(f"a classifier takes a string or a list of strings, not {type(texts).__name__}")
        corpus = Texts([texts] if isinstance(texts, str) else list(texts))
        records = corpus.to_records(self.annotate(corpus, probabilities, k_best))
        return records[0] if isinstance(texts, str) else records

    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        """Return each class's highest-weighted n-grams, searched in a sample of its training texts."""
        (offsets, features, _), gold, rows = inputs["rows"], self.targets(corpus)["classes"], []
        corpus = self.normalize(corpus, "text")
        # The names are saved with the model, so they must not contain a word that only one distinct text has.
        is_distinct = np.zeros(len(corpus), bool)
        is_distinct[list({text: index for index, text in enumerate(corpus["text"].tolist())}.values())] = True
        text_counts = np.bincount(features[is_distinct.repeat(np.diff(offsets))], minlength=len(self._ngrams))
        for class_index in np.unique(gold).tolist():
            texts = np.flatnonzero(gold == class_index)
            texts = texts[:: 1 + len(texts) * len(self.classes) // _SEARCHED_TEXT_COUNT]
            candidates = np.concatenate([features[offsets[text] : offsets[text + 1]] for text in texts])
            text_indices = texts.repeat(offsets[texts + 1] - offsets[texts])
            candidates, first = np.unique(candidates, return_index=True)
            candidates, first = (values[text_counts[candidates] > 1] for values in (candidates, first))
            weights = self.get_class_weights(
                candidates, class_index, np.delete(np.arange(len(self.classes)), class_index)
            )
            for best in np.argsort(-weights)[: 1 + _TOP_FEATURE_COUNT // len(self.classes)]:
                name = self._ngrams.get_feature_name(candidates[best], corpus["text"][text_indices[first[best]]])
                rows.append(NamedWeight(name, self.classes[class_index], float(weights[best])))
        return {"features": sorted(rows, key=lambda named: -named.weight)}

    def explain(self, corpus: Corpus, word: int) -> Explanation:
        """Compare the two best classes of the text at index `word`."""
        text = self.normalize(corpus, "text")["text"][word]
        rows = self._ngrams.encode([text])
        predicted, runner_up = next(self.iter_structures(rows)).topk(2).structures[0].tolist()
        names = [self._ngrams.get_feature_name(feature, text) for feature in rows.features]
        sides = [(predicted, np.array([runner_up])), (runner_up, np.array([predicted]))]
        scores = [(rows.values * self.get_class_weights(rows.features, *side)).tolist() for side in sides]
        return Explanation(self.classes[predicted], self.classes[runner_up], list(map(Evidence, names, *scores)))

    def heatmap(self, corpus: Corpus, inputs: Inputs, sentence: int) -> Heatmap:
        example = corpus.select(np.array([sentence]))
        gold = np.equal.outer(np.arange(len(self.classes)), self.targets(example)["classes"])
        return Heatmap(self.classes, ["probability"], self.compute_class_probabilities(example).T, gold)

    def _rank_classes(self, structure: Multiclass, rank_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the best classes `[B, rank_count]` and their probabilities."""
        classes = structure.topk(rank_count).structures
        class_probabilities = self.apply_temperature(structure).marginals().gather(1, classes)
        return classes.numpy(force=True), class_probabilities.numpy(force=True)
