"""The `encoder` section of a config."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from treeler_torch.data.corpus import InputColumn


class BiLSTMSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["bilstm"] = "bilstm"
    columns: list[InputColumn] = Field(default=["form"], min_length=1)
    min_count: int = Field(default=2, ge=1)
    embedding_size: int = Field(default=100, ge=1)
    hidden_size: int = Field(default=200, ge=1)
    layers: int = Field(default=2, ge=1)
    dropout: float = Field(default=0.33, ge=0, lt=1)


class TransformerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    columns: ClassVar[list[InputColumn]] = ["form"]

    kind: Literal["transformer"] = "transformer"
    model: str
    window: int = Field(default=512, ge=4)
    dropout: float = Field(default=0.1, ge=0, lt=1)


EncoderSettings = Annotated[BiLSTMSettings | TransformerSettings, Field(discriminator="kind")]
