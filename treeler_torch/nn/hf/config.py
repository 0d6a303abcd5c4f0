"""The config of a token classifier with a CRF, as saved in config.json."""

from typing import Any, ClassVar

from transformers import AutoConfig, PreTrainedConfig

# Every config has these attributes, and the token classifier reads its own.
_SHARED_ATTRIBUTES = ("id2label", "label2id", "output_hidden_states", "_output_attentions")


class CRFConfig(PreTrainedConfig):
    """The config of a token classifier, which names the labels, and the options of the CRF on top of it.

    Attributes of `tagger`, such as `hidden_dropout_prob`, can be read and set on this config too.

    Args:
        tagger: the config of a model that `AutoModelForTokenClassification` can build.
        constraints, allow_truncated, trigrams: as for `CRF`. A table of constraints is a nested list.
        criterion: "crf", "hinge" or "perceptron".
        cost: the criterion's `cost`, as a number or a nested list [L, L]; None for its default.
        label_weights: as for `CRF.loss`, as a list.
        special_token_counts, token_flags: what `CRFForTokenClassification.set_tokenizer` records.
    """

    model_type = "treeler-crf"
    sub_configs: ClassVar[dict[str, Any]] = {"tagger": AutoConfig}
    has_no_defaults_at_init = True

    tagger: Any = None
    constraints: Any = "auto"
    allow_truncated: bool = False
    trigrams: bool = False
    criterion: str = "crf"
    cost: Any = None
    label_weights: Any = None
    special_token_counts: Any = (1, 1)
    token_flags: str | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        tagger = AutoConfig.for_model(**self.tagger) if isinstance(self.tagger, dict) else self.tagger
        if tagger is None:
            raise ValueError("this model has no CRF: to put one on it, use CRFForTokenClassification.from_encoder")
        for name in ("constraints", "cost", "label_weights"):  # JSON has no tensors or arrays
            if hasattr(value := getattr(self, name), "tolist"):
                setattr(self, name, value.tolist())
        self.tagger, self.id2label, self.label2id = tagger, tagger.id2label, tagger.label2id
        self.output_hidden_states: bool = self.output_hidden_states or tagger.output_hidden_states
        kwargs["output_attentions"] = kwargs.get("output_attentions") or tagger.output_attentions
        tagger_options = {name: kwargs.pop(name) for name in list(kwargs) if self._is_tagger_option(name)}
        super().__post_init__(**kwargs)
        tagger.update(tagger_options | {name: getattr(self, name) for name in _SHARED_ATTRIBUTES})

    def __getattr__(self, name: str) -> Any:
        if self._is_initialized() and self._is_tagger_option(name):
            return getattr(self.tagger, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        is_tagger_option = self._is_initialized() and self._is_tagger_option(name)
        if not is_tagger_option:
            super().__setattr__(name, value)
        if is_tagger_option or (self._is_initialized() and name in _SHARED_ATTRIBUTES):
            setattr(self.tagger, name, value)

    def get_text_config(self, *args: Any, **kwargs: Any) -> PreTrainedConfig:
        """Return the config in which `resize_token_embeddings` records the vocabulary size."""
        return self.tagger.get_text_config(*args, **kwargs)

    def _is_initialized(self) -> bool:
        return "_attn_implementation_internal" in self.__dict__ and "tagger" in self.__dict__

    def _is_tagger_option(self, name: str) -> bool:
        """Return whether `name` is a field of the tagger's config class that this class lacks."""
        tagger_class = type(self.tagger)
        is_field = name in tagger_class.__dataclass_fields__ or name in tagger_class.attribute_map
        return is_field and not hasattr(type(self), name)
