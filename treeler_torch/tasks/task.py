"""The contract between a task and the trainer and commands. The optional protocols are in `inspection.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.data.batch import Batch, Fill, Ranges, iter_batches_by_length
from treeler_torch.data.corpus import Column, Corpus, Prediction, RankedPrediction
from treeler_torch.data.formats.detection import ReadAs
from treeler_torch.data.formats.tokens import read_tokens, stream_tokens
from treeler_torch.data.metrics import Counts
from treeler_torch.data.normalization import normalize_corpus
from treeler_torch.data.segmenting import RuleTokenizer
from treeler_torch.data.tokenization import Tokenizer
from treeler_torch.devices import explain_inference_out_of_memory, upload_array
from treeler_torch.errors import InputError
from treeler_torch.features.word_lists import compute_word_list_columns, read_word_lists, validate_word_lists
from treeler_torch.linear.batches import pad_words, upload_ranges
from treeler_torch.linear.weights import Cache, DenseTable, HashedTable
from treeler_torch.structures import Chain, Structure
from treeler_torch.tasks.coverage import check_coverage, measure_coverage
from treeler_torch.tasks.encoders import Encoder, get_encoder_class
from treeler_torch.tasks.settings import TaskSettings, Vocabulary
from treeler_torch.tasks.weight_transfer import copy_leading_weights

Inputs = Mapping[str, Any]  # each scorer's encoding of a corpus, by the scorer's attribute name in the task
Targets = Mapping[str, np.ndarray]  # arrays by name, each with one row for each word of a corpus

# Batches are larger on an accelerator than suits a CPU cache, and limited with an encoder.
_ACCELERATOR_BATCH_FACTOR = 16
_MAX_ENCODER_BATCH_SIZE = 256


class NamedWeight(NamedTuple):
    feature: str
    label: str
    weight: float


class Task[Settings: TaskSettings](torch.nn.Module, ABC):
    """A trainable model: it reads a corpus, scores structures with its submodules, and decodes them into columns.

    The learner updates the submodules that are weight tables, and AdamW updates all other parameters.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[TaskSettings]]
    max_words: ClassVar[int]
    per_sentence: ClassVar[bool] = False  # whether a predicted column has a value for each sentence, or each word
    _device_marker: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = vocabulary
        self.encoder = (
            get_encoder_class(settings.encoder)(settings.encoder, vocabulary.encoder) if settings.encoder else None
        )
        # Trained tasks that this one depends on. They are saved with it, but are not submodules, so they stay frozen.
        self.stages: dict[str, Task] = {}
        self.stage = ""  # the name under which it was trained; empty for the main task
        self.temperatures: list[float] = []  # one for each of `problems`, once training has calibrated them
        self.top_features: dict[str, list[NamedWeight]] = {}  # the result of `find_strongest` after training
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)

    @classmethod
    def from_corpus(cls, settings: Settings, corpus: Corpus) -> Self:
        """Create an untrained task with the vocabulary of the training `corpus`."""
        settings.check_templates(corpus)
        labels, coverage = cls.find_labels(settings, corpus), measure_coverage(corpus, settings.get_input_columns())
        encoder, normalized = settings.encoder, normalize_corpus(corpus, coverage)
        encoder_vocabulary = (
            get_encoder_class(encoder).build_vocabulary(encoder, normalized, coverage) if encoder else {}
        )
        vocabulary = Vocabulary(
            labels=labels,
            coverage=coverage,
            columns=corpus.column_names,
            derived=sorted(settings.get_derived_columns() - set(settings.ignore)) if "form" in coverage else [],
            word_lists=read_word_lists(settings.get_word_list_paths()),
            encoder=encoder_vocabulary,
            is_normalized=True,
            learnt=cls.learn(settings, corpus),
        )
        validate_word_lists(settings.get_word_list_paths(), vocabulary.word_lists, normalized)
        task = cls(settings, vocabulary)
        if task.encoder is not None:
            task.encoder.load_pretrained()
        return task

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus) -> dict[str, Any]:
        """Return the JSON data to keep from the training corpus and the user's files, as `vocabulary.learnt`."""
        return {}

    @classmethod
    def read(cls, settings: Settings, path: Path) -> Corpus:
        """Read a whole labelled file, for training or evaluation."""
        return read_tokens(path, settings.columns, settings.get_target_column())

    def stream(self, path: Path, read_as: ReadAs | None = None) -> Iterator[Corpus]:
        """Read a file for prediction, labelled or not, in chunks of bounded size. `read_as` overrides detection."""
        columns, target, vocabulary = self.settings.columns, self.settings.get_target_column(), self.vocabulary
        return stream_tokens(
            path, columns, target, vocabulary.columns, read_as, vocabulary.labels, self.get_tokenizer()
        )

    def get_tokenizer(self) -> Tokenizer:
        """Return the tokenizer for raw text: the stage `tokenizer`, or else the rules with the training tokens."""
        return cast(Tokenizer, self.stages["tokenizer"]) if "tokenizer" in self.stages else self._rule_tokenizer

    @cached_property
    def _rule_tokenizer(self) -> RuleTokenizer:
        return RuleTokenizer(self.vocabulary.whole_tokens)

    def normalize(self, corpus: Corpus, column: str = "form") -> Corpus:
        """Return `corpus` with `column` and any other text that the scorers read normalized, as in training."""
        if not self.vocabulary.is_normalized:
            return corpus
        return normalize_corpus(corpus, {column, *self.vocabulary.coverage})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for stage in self.stages.values():
            stage._apply(fn)
        return super()._apply(fn, recurse)

    @property
    def device(self) -> torch.device:
        return self._device_marker.device

    def tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on the task's device."""
        return upload_array(array, self.device)

    def get_lengths(self, batch: Ranges) -> Tensor:
        """Return the batch's sentence lengths `[B]` on the task's device."""
        return upload_ranges(batch, self.device).lengths

    def pad_words(self, values: np.ndarray, batch: Ranges, fill: Fill = IGNORE_INDEX) -> Tensor:
        """Gather a corpus's integers `[words]` into `[B, N]`, or `[words, C]` into `[C, B, N]`, padded with `fill`.

        The result is on the task's device. `values` is uploaded once, so it must never change.
        """
        return pad_words(values, batch, fill, self.device)

    def supports_cuda_graphs(self) -> bool:
        """Return whether `problems` can be captured in a CUDA graph. A subclass must define this again to opt in.

        If so, its shapes depend only on the batch's size and `padded_length`, it reads the batch only through
        `get_lengths`, `pad_words` and the linear scorers, and it reads nothing from the device.
        """
        return False

    def score_table(self, *shape: int) -> torch.nn.Module:
        """Create a module that returns a trainable score tensor of `shape`, such as transitions.

        It is a linear weight table, or an AdamW parameter if the task has an encoder.
        """
        return DenseTable(*shape) if self.encoder is None else _ParameterTable(*shape)

    def split_batch(self, batch: Batch, corpus: Corpus) -> Iterable[Batch]:
        """Split a training batch into micro-batches that fit in memory. Their gradients are accumulated."""
        return [batch]

    def iter_prediction_batches(self, corpus: Corpus, max_cells: int, power: int) -> Iterator[Batch]:
        """Yield length-sorted batches in which `B * N ** power` is about `max_cells` on the CPU."""
        if self.encoder is not None:
            return iter_batches_by_length(corpus, max_cells, power, max_batch_size=_MAX_ENCODER_BATCH_SIZE)
        return iter_batches_by_length(corpus, self.scale_batch_limit(max_cells), power)

    def scale_batch_limit(self, max_cells: int) -> int:
        """Return the size limit for the task's device that corresponds to `max_cells` on the CPU."""
        return max_cells * (1 if self.device.type == "cpu" else _ACCELERATOR_BATCH_FACTOR)

    def encode(self, corpus: Corpus) -> Inputs:
        """Compute the scorers' inputs on the task's device, without reading any column that the task predicts.

        The entry "corpus" is `corpus` with the word lists' columns added, from which features are named.
        "cache" holds what `problems` derives from the inputs and the targets together.
        """
        self.check_lengths(corpus)
        corpus = self.normalize(corpus)
        if self.vocabulary.word_lists:
            corpus = corpus.with_columns(compute_word_list_columns(self.vocabulary.word_lists, corpus))
        scorers = {name: module for name, module in self.named_modules() if isinstance(module, HashedTable | Encoder)}
        return {"corpus": corpus, "cache": Cache()} | {name: scorer.encode(corpus) for name, scorer in scorers.items()}

    def encode_for_training(self, corpus: Corpus) -> Inputs:
        """Encode the training corpus. An override hides each word's own label from features such as a lexicon."""
        return self.encode(corpus)

    def encode_for_prediction(self, corpus: Corpus) -> Inputs:
        """Encode `corpus`, after checking that it has the columns that the model was trained on."""
        self.check_columns(corpus)
        return self.encode(corpus)

    @classmethod
    def check_lengths(cls, corpus: Corpus) -> None:
        """Raise `InputError` if a sentence has more than `max_words` words."""
        too_long = np.flatnonzero(corpus.lengths > cls.max_words)
        corpus.raise_at_first_word(
            corpus.offsets[too_long],
            lambda _: (
                f"a sentence of {corpus.lengths[too_long[0]]:,} words; a {cls.name} takes {cls.max_words:,} at most"
            ),
        )

    def merge_vocabulary(self, other: Vocabulary) -> Vocabulary:
        """Return the vocabulary for a warm start on data that has the vocabulary `other`. New labels come last."""
        labels = {
            name: list(dict.fromkeys([*known, *other.labels.get(name, [])]))
            for name, known in self.vocabulary.labels.items()
        }
        return self.vocabulary.model_copy(update={"labels": labels, "columns": other.columns})

    def copy_weights(self, source: Self) -> None:
        """Initialise from the trained task `source`, whose vocabulary this one extends."""
        copy_leading_weights(source, self)
        self.temperatures = source.temperatures

    def check_columns(self, corpus: Corpus) -> None:
        """Raise `InputError` if `corpus` lacks a column that the model was trained on."""
        check_coverage(corpus, self.vocabulary.coverage)

    def create_evaluator(self, corpus: Corpus) -> "Evaluator":
        """Check and encode a labelled corpus once, to score the weights on it whenever they change."""
        return Evaluator(self, corpus, self.gold(corpus), self.encode_for_prediction(corpus))

    @torch.no_grad()
    @explain_inference_out_of_memory
    def predict(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        """Call `decode` in evaluation mode, without gradients."""
        return self.eval().decode(corpus, inputs)

    @torch.no_grad()
    @explain_inference_out_of_memory
    def annotate(self, corpus: Corpus, probabilities: bool = False, k_best: int = 0) -> Prediction:
        """Predict the columns of `corpus`, optionally with calibrated probabilities and the k best structures."""
        inputs = self.encode_for_prediction(corpus)
        columns = self.predict(corpus, inputs)
        return Prediction(
            columns,
            self.probabilities(corpus, inputs, columns) if probabilities else {},
            self.k_best(corpus, inputs, k_best) if k_best else (),
        )

    def apply_temperature(self, structure: Structure, problem: int = 0) -> Structure:
        """Divide the scores by the fitted temperature of the structure at index `problem` of `problems`."""
        return scale_scores(structure, self.temperatures[problem]) if self.temperatures else structure

    def probabilities(
        self, corpus: Corpus, inputs: Inputs, predicted: Mapping[str, Column]
    ) -> Mapping[str, np.ndarray]:
        """Return the calibrated marginal probability of each `predicted` value, by column."""
        raise InputError(f"a {self.name} model gives no probabilities")

    def k_best(self, corpus: Corpus, inputs: Inputs, k: int) -> Sequence[RankedPrediction]:
        """Return the `k` best structures of each sentence, by rank."""
        raise InputError(f"a {self.name} model gives no k-best output")

    def counts(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, Counts]:
        """Return the gold, predicted and correct counts of each label, for the table of `treeler evaluate`."""
        return {}

    @classmethod
    @abstractmethod
    def find_labels(cls, settings: Settings, corpus: Corpus) -> dict[str, list[str]]:
        """Return the training corpus's label sets by name, which become `vocabulary.labels`."""

    @abstractmethod
    def targets(self, corpus: Corpus) -> Targets:
        """Validate and encode the gold answers for `problems`. A label unseen in training is -1."""

    @abstractmethod
    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        """Return the loss inputs of a batch: pairs of a scored structure and its gold answer. Losses are summed."""

    @abstractmethod
    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        """Return the predicted columns by name."""

    @abstractmethod
    def gold(self, corpus: Corpus) -> dict[str, Column]:
        """Return the validated gold values of the columns that `decode` predicts."""

    @abstractmethod
    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        """Return percentages by name. The last one selects the best epoch."""


class Evaluator(NamedTuple):
    """A task with an encoded labelled corpus. Calling it returns the metrics of the current weights."""

    task: Task
    corpus: Corpus
    gold: Mapping[str, Column]
    inputs: Inputs

    def predict(self) -> dict[str, Column]:
        return self.task.predict(self.corpus, self.inputs)

    def __call__(self) -> dict[str, float]:
        return self.task.metrics(self.corpus, self.gold, self.predict())


def scale_scores(structure: Structure, temperature: float) -> Structure:
    return structure.with_scores(*(None if scores is None else scores / temperature for scores in structure.scores))


def build_word_problem(scores: Tensor, gold: Tensor) -> tuple[Structure, Tensor]:
    """Return the loss inputs for an independent label at each position, from `scores` `[B, N, L]` and `gold` `[B, N]`.

    The loss skips the padding, whose gold is `IGNORE_INDEX`. Its scores must allow only one label there.
    """
    return Chain(scores.view(-1, 1, scores.shape[2]), validate=False), gold.view(-1, 1)


def decode_words(structure: Structure, batch: Batch) -> np.ndarray:
    """Return the tag or head `[P]` of each word of `batch` in the best structures, on the host."""
    best = structure.argmax().numpy(force=True)[batch.mask]
    if best.min() < 0:
        raise InputError("cannot decode a sentence: its scores are NaN or forbid every structure")
    return best


class _ParameterTable(torch.nn.Module):
    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(shape))

    def forward(self) -> Tensor:
        return self.weights
