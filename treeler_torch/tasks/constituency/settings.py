"""The keys of a constituency parser's config."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from treeler_torch.data.brackets.binary import PHRASE_ROLES, WORD_ROLES
from treeler_torch.data.brackets.trees import TAGS
from treeler_torch.features.span_aggregates import AGGREGATE_ROLES, validate_aggregate_roles
from treeler_torch.features.templates import validate_templates
from treeler_torch.linear.span_scorer import SPAN_ROLES
from treeler_torch.tasks.settings import TaskSettings


class SpanHeadSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    span_size: int = Field(default=300, ge=1)
    label_size: int = Field(default=64, ge=1)
    dropout: float = Field(default=0.33, ge=0, lt=1)


class ConstituencySettings(TaskSettings):
    function_tags: bool = False
    tagger: str | dict[str, Any] | None = "pos"  # a config, by name or in full
    span_features: list[str] = Field(default=[])
    phrase_features: list[str] = Field(default=[])
    word_features: list[str] = Field(default=[])
    biaffine: SpanHeadSettings = SpanHeadSettings()

    def templates(self) -> list[str]:
        return self.span_features + self.phrase_features + self.word_features

    def get_stage_configs(self) -> list[str | dict[str, Any]]:
        return [self.tagger] if self.tagger else []

    @model_validator(mode="after")
    def _check_scorers(self) -> Self:
        self.require_scorer("span_features", "phrase_features", "word_features")
        columns = {"form", TAGS} | self.get_derived_columns()
        validate_templates(self.span_features, SPAN_ROLES + AGGREGATE_ROLES, columns)
        validate_templates(self.phrase_features, PHRASE_ROLES + AGGREGATE_ROLES, columns)
        validate_templates(self.word_features, WORD_ROLES, columns)
        validate_aggregate_roles(self.templates())
        return self
