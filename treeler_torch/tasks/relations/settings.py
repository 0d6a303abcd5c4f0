"""The keys of a `relations` config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from treeler_torch.data.corpus import Corpus
from treeler_torch.errors import InputError
from treeler_torch.features.pairs.encoding import reads_paths, validate_relation_templates
from treeler_torch.features.templates import get_template_columns
from treeler_torch.tasks.encoders import EncoderSettings
from treeler_torch.tasks.settings import TaskSettings

_Files = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]

_BUILTIN_PREFIX = "builtin:"
_RESOURCE_DIRECTORY = Path(__file__).parents[2] / "resources"


def resolve_path(name: str) -> Path:
    """Return the path `name`, or for `builtin:NAME` the path of the file that the package ships."""
    return _RESOURCE_DIRECTORY / name.removeprefix(_BUILTIN_PREFIX) if name.startswith(_BUILTIN_PREFIX) else Path(name)


class RelationSettings(TaskSettings):
    adjustable_keys = frozenset(
        ["parser", "parser_config", "entity_config", "filter_config", "background", "foreground", "filter_threshold"]
    ) | {"grammar", "min_probability"}

    parser: str | None = None  # a trained parser's directory, or a treebank to train one on
    syntax: Literal["none", "best", "weighted"] = "weighted"
    samples: int = Field(default=32, ge=1, le=1024)
    paths: int = Field(default=4, ge=1)
    entity_features: list[str] = Field(default=[])
    word_features: list[str] = Field(default=[])
    path_features: list[str] = Field(default=[])
    extra_features: list[str] = Field(default=[])  # more pair templates; those over a path need a `syntax`
    grammar: str | None = None  # a file from which more training sentences are generated
    min_probability: float = Field(default=0, ge=0, le=1)  # of a relation between predicted entities

    # The other stages
    parser_config: str = "relations-parser"
    entity_config: str | None = "relations-entities"
    entity_encoder: EncoderSettings | None = None
    filter_config: str = "relations-filter"
    background: _Files = Field(default=[])
    foreground: _Files = Field(default=[])
    filter_threshold: float = Field(default=0.25, ge=0, le=1)

    def templates(self) -> list[str]:
        return self.entity_features + self.get_pair_templates()

    def get_pair_templates(self) -> list[str]:
        extra_features = [
            template for template in self.extra_features if self.syntax != "none" or not reads_paths(template)
        ]
        return self.word_features + (self.path_features if self.syntax != "none" else []) + extra_features

    def get_word_list_paths(self) -> dict[str, str]:
        return {column: str(resolve_path(name)) for column, name in super().get_word_list_paths().items()}

    def get_input_paths(self) -> list[str]:
        """Return the user's paths. The package's own files do not restrict a model's permissions."""
        paths = [
            self.parser,
            self.grammar and str(resolve_path(self.grammar)),
            getattr(self.entity_encoder, "model", None),
        ]
        paths += [*super().get_input_paths(), *self.background, *self.foreground]
        return [path for path in paths if path and not Path(path).is_relative_to(_RESOURCE_DIRECTORY)]

    def get_stage_configs(self) -> list[str | dict[str, Any]]:
        return [*filter(None, [self.parser_config, self.entity_config, self.filter_config])]

    def find_unused_keys(self) -> dict[str, str]:
        reasons = super().find_unused_keys()
        if self.syntax != "weighted":
            reasons |= dict.fromkeys(["samples", "paths"], f"syntax is {self.syntax}")
        if not self.background:
            reasons |= dict.fromkeys(["filter_config", "filter_threshold"], "there is no filter without background")
        return reasons

    def find_unused_templates(self, templates: Sequence[str], corpus: Corpus) -> dict[str, list[str]]:
        unused = [template for template in templates if not self.parser and "upos" in get_template_columns(template)]
        return {"upos comes from the parser, and parser is not set": unused} if unused else {}

    def get_input_columns(self) -> set[str]:
        return {"form"}

    def check_templates(self, corpus: Corpus) -> None:
        validate_relation_templates(self.entity_features, self.get_pair_templates(), self.get_derived_columns())

    def filter_templates(self, templates: list[str]) -> list[str]:
        """Return the `templates` that read no ignored column, and no tags unless there is a parser."""
        unavailable = {*self.ignore, *(() if self.parser else ["upos"])}
        return [template for template in templates if not get_template_columns(template) & unavailable]

    @model_validator(mode="after")
    def _check_scorers(self) -> Self:
        if self.columns:
            raise InputError("a relations model takes no columns; give them to a stage's own config")
        if self.encoder and set(self.encoder.columns) != {"form"}:
            raise InputError("encoder.columns of a relations model must be [form]")
        if self.entity_encoder and not self.entity_config:
            raise InputError("entity_encoder is for the entity tagger, but entity_config is null")
        if self.foreground and not self.background:
            raise InputError("foreground is for the filter, which also needs background: prose on other subjects")
        if not self.filter_templates(self.get_pair_templates()) and not self.encoder:
            raise InputError("the config must set word_features, path_features or an encoder")
        return self
