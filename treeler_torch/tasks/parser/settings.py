"""A parser's config keys. docs/parsing.md explains them."""

from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from treeler_torch.data.corpus import get_readable_columns
from treeler_torch.data.trees import RELATIVES
from treeler_torch.errors import InputError
from treeler_torch.features.templates import get_template_columns, validate_templates
from treeler_torch.features.word_lists import CLUSTER
from treeler_torch.linear.arc_scorer import ARC_ROLES, GRANDCHILD_ROLES, SIBLING_ROLES
from treeler_torch.tasks.parser.reattacher import REATTACH_ROLES, ReattacherSettings
from treeler_torch.tasks.settings import TaskSettings

TagColumn = Literal["upos", "xpos", "feats"]
TAG_COLUMNS = get_args(TagColumn)  # in the order in which they are predicted

_ROLES = {
    "pruner_features": ARC_ROLES,
    "arc_features": ARC_ROLES,
    "extra_arc_features": ARC_ROLES,
    "sibling_features": SIBLING_ROLES,
    "grandchild_features": GRANDCHILD_ROLES,
    "label_features": RELATIVES,
    "extra_label_features": RELATIVES,
    "lift_features": RELATIVES,
    "reattach_arc_features": REATTACH_ROLES,
    "reattach_move_features": REATTACH_ROLES,
}


class BiaffineSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    arc_size: int = Field(default=300, ge=1)
    label_size: int = Field(default=100, ge=1)
    dropout: float = Field(default=0.33, ge=0, lt=1)


class ParserSettings(TaskSettings):
    projective: bool = True
    arc_features: list[str] = Field(default=[])
    extra_arc_features: list[str] = Field(default=[])
    sibling_features: list[str] = Field(default=[])
    grandchild_features: list[str] = Field(default=[])
    label_features: list[str] = Field(default=[])
    extra_label_features: list[str] = Field(default=[])
    lift_features: list[str] = Field(default=[])
    template_dropout: float = Field(default=0, ge=0, lt=1)
    biaffine: BiaffineSettings = BiaffineSettings()

    # Crossing arcs
    reattach_arc_features: list[str] = Field(default=[])
    reattach_move_features: list[str] = Field(default=[])

    # Pruning
    pruner_features: list[str] = Field(default=[])
    pruner_epochs: int = Field(default=2, ge=1)
    candidates: int = Field(default=16, ge=2, le=50)
    min_marginal: float = Field(default=5e-4, ge=0, lt=1)
    prediction_min_marginal: float = Field(default=0, ge=0, lt=1)

    # Input that lacks tags
    own_tags: list[TagColumn] = Field(default=[])
    tagger: str = "pos"
    folds: int = Field(default=4, ge=2, le=100)
    gold_weights: bool = True

    def templates(self) -> list[str]:
        return [template for key in _ROLES for template in getattr(self, key)]

    def get_stage_configs(self) -> list[str | dict[str, Any]]:
        return [self.tagger] if self.own_tags else []

    def find_unused_keys(self) -> dict[str, str]:
        reasons = super().find_unused_keys()
        if not self.pruner_features:
            keys = ["pruner_epochs", "candidates", "min_marginal", "prediction_min_marginal"]
            reasons |= dict.fromkeys(keys, "pruner_features is empty")
        if self.reattach_move_features and not self.get_reattacher_settings():
            keys = ["reattach_arc_features", "reattach_move_features"]
            reasons |= dict.fromkeys(keys, "lift_features is set, or projective is false")
        return reasons if self.own_tags else reasons | dict.fromkeys(["tagger", "folds"], "own_tags is empty")

    def get_pruner_settings(self) -> "ParserSettings":
        shared = self._dump_stage_settings(self.pruner_features)
        return ParserSettings(arc_features=self.pruner_features, label_features=["bias"], **shared)

    def get_reattacher_settings(self) -> ReattacherSettings | None:
        """Return the settings of the stage that restores crossing arcs, or None if there is no such stage."""
        arcs, moves = self.reattach_arc_features, self.reattach_move_features
        if not (moves and self.projective) or self.lift_features:
            return None
        return ReattacherSettings(arc_features=arcs, move_features=moves, **self._dump_stage_settings(arcs + moves))

    def _dump_stage_settings(self, templates: list[str]) -> dict[str, Any]:
        """Return the keys that a stage with `templates` shares with the parser."""
        columns = get_template_columns(*templates)
        return self.model_dump(include={"hash_bits", "columns", "ignore"}) | {
            "gazetteers": {name: path for name, path in self.gazetteers.items() if name in columns},
            "clusters": self.clusters if CLUSTER in columns else None,
        }

    @model_validator(mode="after")
    def _check_scorers(self) -> Self:
        self.require_scorer("arc_features", "label_features")
        for key, roles in _ROLES.items():
            validate_templates(
                getattr(self, key), roles, get_readable_columns(self.columns) | self.get_derived_columns()
            )
        for key in ("pruner_features", "sibling_features", "grandchild_features", "lift_features"):
            if getattr(self, key) and not self.projective:
                raise InputError(f"{key} needs projective=true; for projective=false, start from parser-nonprojective")
        if self.reattach_move_features and not self.reattach_arc_features:
            raise InputError("reattach_arc_features is empty: set it, or set reattach_move_features=[] too")
        if (self.sibling_features or self.grandchild_features) and not self.pruner_features:
            raise InputError("siblings and grandchildren are scored on pruned arcs: set pruner_features too")
        if not (self.gold_weights or self.own_tags):
            raise InputError("gold_weights=false trains on the parser's own tags: set own_tags=[upos] too")
        return self
