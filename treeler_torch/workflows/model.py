"""A trained model, applied to files or to sentences in memory."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch

from treeler_torch.data.atomic_files import open_compressed_atomic
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.files import get_format_suffix
from treeler_torch.data.formats.csv_file import CSV_SUFFIXES
from treeler_torch.data.formats.detection import ReadAs
from treeler_torch.data.formats.json_file import JSON_LINES_SUFFIXES, dump_json_lines
from treeler_torch.data.formats.raw_text import stream_text
from treeler_torch.data.formats.records import Records, build_records
from treeler_torch.data.metrics import Report
from treeler_torch.devices import find_device
from treeler_torch.errors import InputError, InputWarning
from treeler_torch.tasks import Task
from treeler_torch.training.saving import load_task
from treeler_torch.workflows.evaluation import Evaluation
from treeler_torch.workflows.outputs import check_output_path, is_input_file

Sentence = str | Sequence[str] | Mapping[str, Any]

MAX_K_BEST = 1_000


@runtime_checkable
class SupportsPredictValues(Protocol):
    """A task whose examples are not sentences of words, such as a classifier of whole texts."""

    def predict_values(self, examples: Any, /, probabilities: bool = False, k_best: int = 0) -> Any: ...


class Model:
    """A trained task. Several threads may call one model at once."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def predict(self, sentences: str | Iterable[Sentence], *, probabilities: bool = False, k_best: int = 0) -> Any:
        """Annotate raw text, or a list of sentences: each a string, a list of words, or a dict of columns.

        The result has a new dict for each sentence, with the predicted columns added, so one model's output is the next
        one's input: `parser.predict(tagger.predict("Dogs bark."))`. Heads count from 1, and the root is 0.
        A classifier gives one dict for a text, and a list of them for a list.

        Args:
            probabilities: add `probabilities`, which has each predicted value's probability under its column's name.
            k_best: add `k_best`, a list of at most `k_best` whole structures, each with its `probability`.
        """
        _check_k_best(k_best)
        if isinstance(self.task, SupportsPredictValues):
            return self.task.predict_values(sentences, probabilities, k_best)
        return [
            record
            for corpus in self._build_corpora(sentences)
            for record in build_records(corpus, self.task.annotate(corpus, probabilities, k_best))
        ]

    def predict_file(
        self,
        source: str | Path,
        output: str | Path,
        *,
        probabilities: bool = False,
        k_best: int = 0,
        jsonl: bool = False,
        read_as: ReadAs | None = None,
    ) -> None:
        """Copy a file, changing only the predicted columns, as `treeler predict` does. `-` is a standard stream.

        Args:
            jsonl: write JSON Lines, as for an `output` whose name ends in `.jsonl`. Raw text otherwise becomes CoNLL-U.
            read_as: overrides format detection: "text" for running text, "lines" for a sentence a line, "words" for
                that split at spaces, or "tokens" for a word a line.
        """
        _check_k_best(k_best)
        source_path, output_path = Path(source), Path(output)
        check_output_path(output_path)
        source_suffix, output_suffix = get_format_suffix(source_path), get_format_suffix(output_path)
        if output_suffix == ".parquet":
            raise InputError(f"{output}: predict does not write Parquet; name a .jsonl file")
        # JSON Lines need no conversion, and keep their own spacing without one.
        converts_format = jsonl or (output_suffix in JSON_LINES_SUFFIXES and source_suffix not in JSON_LINES_SUFFIXES)
        is_in_place = is_input_file(output_path, source_path)
        is_lossy_conversion = converts_format and source_suffix not in JSON_LINES_SUFFIXES
        with open_compressed_atomic(output_path) as file:
            for corpus in self.task.stream(source_path, read_as):
                if is_in_place and (is_lossy_conversion or not corpus.is_lossless):
                    raise InputError(f"{output}: the output would lack some of this file's data; write it to another")
                prediction = self.task.annotate(corpus, probabilities, k_best)
                if converts_format:
                    file.write(dump_json_lines(build_records(corpus, prediction)))
                elif output_suffix in CSV_SUFFIXES:
                    file.write(corpus.serialize_for_spreadsheet(prediction))
                else:
                    file.write(corpus.serialize_prediction(prediction))

    def extract(
        self, text: str, *, filtered: bool = True, min_probability: float | None = None, include_negated: bool = False
    ) -> list[dict[str, Any]]:
        """Return the entities and relations in raw text or a web page, as `treeler extract` writes them.

        It needs a `relations` model.

        Args:
            filtered: leave out the sentences that the model's filter rejects, with a warning.
            min_probability: leave out less probable relations. The default is the model's setting of that name.
            include_negated: also return the relations whose `modality` is `negated`.
        """
        from treeler_torch.data.web_pages import is_web_page, page_text
        from treeler_torch.workflows.extraction.pipeline import Extractor, Selection  # slow: it imports four tasks

        if not isinstance(text, str):
            raise InputError(f"extract takes a string, not {type(text).__name__}")
        extractor = Extractor(self.task, Selection(filtered, min_probability, include_negated))
        records = list(extractor(page_text(text) if is_web_page(text) else text))
        if extractor.kept_count < extractor.read_count:
            kept = f"{extractor.kept_count:,} of {extractor.read_count:,} sentences"
            warnings.warn(f"the filter kept {kept}; filtered=False keeps all", InputWarning, stacklevel=2)
        return records

    def evaluate(self, gold: str | Path) -> dict[str, float]:
        """Return the model's metrics on a labelled file, as percentages."""
        return self.report(gold).metrics

    def report(self, gold: str | Path) -> Report:
        """Return the metrics of `evaluate`, and the gold, predicted and correct counts of each label."""
        return Evaluation(self.task, Path(gold)).report

    def _build_corpora(self, sentences: str | Iterable[Sentence]) -> Iterable[Corpus]:
        if isinstance(sentences, str):
            return stream_text(sentences, self.task.get_tokenizer())
        if isinstance(sentences, Mapping | bytes) or not isinstance(sentences, Iterable):
            raise InputError(f"predict takes a string or a list of sentences, not {type(sentences).__name__}")
        items = list(sentences)
        if items and all(isinstance(item, str) and len(item.split()) == 1 for item in items):
            raise InputError('predict takes a list of sentences; write one that is tokenised as [["Dogs", "bark"]]')
        return [Records(items, self.task.settings.get_target_column(), self.task.get_tokenizer())]


def load(folder: str | Path, device: str | torch.device = "cpu", *, task: type[Task] | None = None) -> Model:
    """Load the model that `treeler train` saved in `folder`, on `cpu`, `cuda`, `mps` or `auto`.

    A model of your own task needs that class as `task`: no saved file can name code to run.
    """
    torch_device = find_device(device)
    return Model(load_task(Path(folder), task).to(torch_device))


def _check_k_best(k_best: int) -> None:
    if not 0 <= k_best <= MAX_K_BEST:
        raise InputError(f"k-best output takes a number from 1 to {MAX_K_BEST:,}, not {k_best:,}")
