"""What defines a task apart from its weights: its config keys and its vocabulary."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from treeler_torch.data.corpus import INPUT_COLUMNS, Corpus
from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.features.templates import get_template_columns, parse_template, validate_templates
from treeler_torch.features.word_lists import CLUSTER
from treeler_torch.tasks.coverage import measure_coverage
from treeler_torch.tasks.encoders import EncoderSettings


class TaskSettings(BaseModel):
    """The config keys that a saved model keeps."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
    adjustable_keys: ClassVar[frozenset[str]] = frozenset(
        ["columns", "tokenizer"]
    )  # the keys that a warm start may change

    hash_bits: int = Field(default=22, ge=4, le=28)
    columns: list[str] | None = None  # the column names of a column file, if they cannot be detected
    ignore: list[str] = []
    encoder: EncoderSettings | None = None
    gazetteers: dict[str, str] = {}  # file paths, by the name of the column that their matches fill
    clusters: str | None = None
    tokenizer: str | None = None  # the directory of a `ud` model, whose tokenizer is copied for raw text

    @abstractmethod
    def templates(self) -> list[str]:
        """Return all feature templates."""

    def get_target_column(self) -> str | None:
        """Return the name to give the label column of a column file that has no header."""
        return None

    def get_word_list_paths(self) -> dict[str, str]:
        """Return the gazetteer and cluster files, by the name of the column that each fills."""
        return self.gazetteers | ({CLUSTER: self.clusters} if self.clusters else {})

    def get_input_paths(self) -> list[str]:
        """Return the files and directories that the settings name. They determine `--resume` and file permissions."""
        pretrained_model = getattr(self.encoder, "model", None)
        return [*self.get_word_list_paths().values(), *filter(None, [pretrained_model, self.tokenizer])]

    def get_stage_configs(self) -> list[str | dict[str, Any]]:
        """Return the configs of the task's stages, by name, by path or in full."""
        return []

    def get_derived_columns(self) -> set[str]:
        """Return the columns that are computed from FORM rather than read from a file."""
        return set(self.get_word_list_paths())

    def get_input_columns(self) -> set[str]:
        """Return the file columns that the scorers read."""
        used, derived = get_template_columns(*self.templates()) - set(self.ignore), self.get_derived_columns()
        sources = {"form" if name in derived else name for name in used}
        return (sources | set(self.encoder.columns if self.encoder else ())) - set(self.ignore)

    def check_templates(self, corpus: Corpus) -> None:
        """Raise `InputError` for a template over an unknown column, or a word list that no template reads."""
        columns = {*INPUT_COLUMNS, *corpus.column_names, *self.get_derived_columns()}
        for template in self.templates():
            if get_template_columns(template) - columns:  # suggest only the columns that have values
                available = measure_coverage(corpus, {*corpus.column_names} - {self.get_target_column() or ""})
                validate_templates([template], columns={*available, *self.get_derived_columns()})
        if unknown_columns := set(self.ignore) - columns:
            raise build_unknown_name_error("column to ignore", min(unknown_columns), columns)
        for name in self.get_word_list_paths():
            if name in {*INPUT_COLUMNS, *corpus.column_names}:
                raise InputError(f"{name} is the name of a column of the file; give the word list another")
            if name not in get_template_columns(*self.templates()):
                raise InputError(f"no template reads the column {name}, which a word list fills")

    def find_unused_keys(self) -> dict[str, str]:
        """Return the config keys that have no effect with these settings, each with the reason."""
        if self.encoder is None:
            keys = ["neural_learning_rate", "pretrained_learning_rate", "weight_decay", "biaffine"]
            return dict.fromkeys(keys, "the model has no encoder")
        reasons = {} if self.templates() else dict.fromkeys(["hash_bits", "min_gradient"], "the model has no templates")
        is_pretrained = self.encoder.kind == "transformer"
        return reasons if is_pretrained else reasons | {"pretrained_learning_rate": "the encoder is not pretrained"}

    def find_unused_templates(self, templates: Sequence[str], corpus: Corpus) -> dict[str, list[str]]:
        """Return the `templates` that read a column or a `Key=` entry that `corpus` leaves empty, by reason."""
        unused = defaultdict[str, list[str]](list)
        file_columns = get_template_columns(*templates) - self.get_derived_columns() - set(self.ignore)
        empty_columns = (file_columns & INPUT_COLUMNS) - measure_coverage(corpus, file_columns).keys()
        for template in templates:
            for column, *transforms in dict.fromkeys(atom.attribute for atom in parse_template(template)):
                key = next((name for name in transforms if name[0].isupper()), None)
                if column in empty_columns:
                    names = ", ".join(measure_coverage(corpus, corpus.column_names))
                    unused[f"{column} is empty in the training data, which has {names}"].append(template)
                elif key and column in file_columns and not any(f"{key}=" in text for text in corpus[column].values):
                    unused[f"no {column} value has the entry {key}=; transforms are in lower case"].append(template)
        return unused

    def require_scorer(self, *keys: str) -> None:
        """Raise `InputError` if one of the template lists `keys` is empty and there is no encoder."""
        for key in keys:
            if not getattr(self, key) and not self.encoder:
                raise InputError(f"the config must set {key}, or an encoder")


class Vocabulary(BaseModel):
    """The data that a task keeps from its training corpus, other than weights."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    labels: dict[str, list[str]]
    coverage: dict[str, float]  # the columns that the model reads, and the fraction of training words that filled each
    columns: list[str] = []  # the columns of the training file
    derived: list[str] = []  # the columns that are computed from FORM
    word_lists: dict[str, Any] = {}
    encoder: dict[str, Any] = {}
    is_normalized: bool = False  # whether the scorers read text through `normalize_text`
    whole_tokens: list[str] = []  # the training tokens that the rule-based tokenizer must not split
    word_hashes: list[int] = []  # of the training forms, in a main task; `evaluate` finds the unseen words by them
    learnt: dict[str, Any] = {}  # plain JSON, such as a lexicon

    def filter_templates(self, templates: Sequence[str]) -> list[str]:
        """Return the `templates` that read only columns that were available in training."""
        usable = [
            template for template in templates if get_template_columns(template) <= {*self.coverage, *self.derived}
        ]
        if templates and not usable:
            raise InputError("every template reads a column that is ignored, or empty in the training file")
        return usable
