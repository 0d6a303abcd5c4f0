"""The config keys that control training."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.training.learners import LEARNERS, Learner


def _parse_learner(value: Any) -> Learner:
    learner = value if isinstance(value, Learner) else LEARNERS.get(str(value))
    if learner is None:
        raise InputError(f"config key 'learner' is {value!r}: choose from {', '.join(map(repr, LEARNERS))}")
    return learner


_NamedLearner = Annotated[Learner, PlainValidator(_parse_learner), PlainSerializer(lambda learner: learner.name)]


class TrainingSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    learner: _NamedLearner = LEARNERS["max-margin"]
    epochs: int = Field(default=10, ge=1)
    patience: int = Field(default=3, ge=1)
    batch_size: int = Field(default_factory=lambda keys: keys["learner"].batch_size, ge=1)
    min_steps: int = Field(default=1, ge=1)
    group_by_length: bool = False
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: str = "cpu"
    warm_start: str | None = None
    checkpoint_seconds: float = Field(default=15, ge=0)

    # Linear weights
    learning_rate: float = Field(default_factory=lambda keys: keys["learner"].learning_rate, gt=0, le=100)
    min_gradient: float = Field(default=0.005, ge=0, lt=1)
    l1: float = Field(default=0, ge=0, le=1e6)
    l2: float = Field(default=0, ge=0, le=1e6)

    # Neural parameters
    neural_learning_rate: float = Field(default=2e-3, gt=0, le=100)
    pretrained_learning_rate: float = Field(default=5e-5, ge=0, le=100)
    weight_decay: float = Field(default=0.01, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _select_learner_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Resolve each key that maps learner names to values. A learner that it omits gets the default."""
        name = _parse_learner(values.get("learner", cls.model_fields["learner"].default)).name
        selected = {key: value for key, value in values.items() if not isinstance(value, Mapping)}
        for key in values.keys() - selected.keys():
            if unknown_names := values[key].keys() - {*LEARNERS, name}:
                raise build_unknown_name_error(f"learner under {key!r}:", str(unknown_names.pop()), LEARNERS)
            selected |= {key: values[key][name]} if name in values[key] else {}
        return selected

    def dump_hyperparameters(self) -> dict[str, Any]:
        """Return the keys that determine the result."""
        return self.model_dump(exclude={"checkpoint_seconds", "device"})

    def dump_shared_settings(self) -> dict[str, Any]:
        """Return the keys that a model's stages inherit from its config."""
        return self.model_dump(include={"seed", "device", "warm_start", "checkpoint_seconds"})

    def reject_linear_settings(self) -> None:
        """Raise `InputError` if a key for linear weights is set. Call it for a model that has none."""
        for key, neural in {
            "learning_rate": "neural_learning_rate",
            "l1": "weight_decay",
            "l2": "weight_decay",
        }.items():
            if key in self.model_fields_set and getattr(self, key):
                raise InputError(
                    f"{key} is for linear weights, and this model learns none: set {neural} for a neural one"
                )
