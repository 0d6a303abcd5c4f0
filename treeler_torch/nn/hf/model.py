"""A token classifier of `transformers` with a CRF on top."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial, reduce
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModelForTokenClassification,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.tracing import is_traced
from treeler_torch.losses import crf_loss, hinge_loss, perceptron_loss
from treeler_torch.nn.arguments import check_label_names
from treeler_torch.nn.crf import CRF, apply_label_weights
from treeler_torch.nn.device_constants import DeviceConstants
from treeler_torch.nn.entities import Entity
from treeler_torch.nn.hf.config import CRFConfig
from treeler_torch.nn.hf.logits import (
    LazyLogitsOutput,
    compute_subword_logits,
    compute_word_logits,
    find_continuation_tags,
)
from treeler_torch.nn.hf.text_entities import find_text_entities
from treeler_torch.nn.hf.validation import compute_loss_without_stall
from treeler_torch.nn.hf.windows import Windowing, compute_windowed_logits, get_input_shape, get_position_limit
from treeler_torch.nn.hf.word_boundaries import (
    compute_token_flags,
    find_word_starts,
    parse_token_flags,
)
from treeler_torch.nn.hf.words import WordTokenizer, has_vocabulary
from treeler_torch.structures import Chain
from treeler_torch.structures.checks import check_shape

_CRITERIA: dict[str, Any] = {"crf": crf_loss, "hinge": hinge_loss, "perceptron": perceptron_loss}
_HUB_OPTIONS = ("cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token", "trust_remote_code")


class CRFForTokenClassification(PreTrainedModel):
    """`tagger` scores every subword, and `crf` runs over each word's first subword. Create one with `from_encoder`."""

    config: CRFConfig
    base_model_prefix = "tagger"
    accepts_loss_kwargs = True
    _keep_in_fp32_modules_strict = ["crf"]  # noqa: RUF012
    # `tagger` raises its own error for any of these that it does not support.
    supports_gradient_checkpointing = _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True

    def __init__(self, config: CRFConfig, tagger: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        if config.criterion not in _CRITERIA:
            raise ValueError(f"criterion must be one of {', '.join(_CRITERIA)}, not {config.criterion!r}")
        if config.criterion == "perceptron" and config.cost is not None:
            raise ValueError('cost needs criterion="crf" or "hinge", not "perceptron"')
        config.label2id = {name: index for index, name in config.id2label.items()}
        self.tagger = AutoModelForTokenClassification.from_config(config.tagger) if tagger is None else tagger
        self.crf = CRF(
            [name for _, name in sorted(config.id2label.items())],
            config.constraints,
            allow_truncated=config.allow_truncated,
            trigrams=config.trigrams,
            criterion=_CRITERIA[config.criterion],
        )
        self._position_limit = get_position_limit(self.tagger)
        self._cost_matrix = _build_constant(config.cost)
        self._label_weights = _build_constant(config.label_weights)
        self._build_token_tables()
        self.post_init()

    @classmethod
    def from_encoder(
        cls,
        name: str | PathLike[str],
        labels: Sequence[str] | None = None,
        *,
        constraints: Any = "auto",
        allow_truncated: bool = False,
        trigrams: bool = False,
        criterion: str = "crf",
        cost: Any = None,
        label_weights: Any = None,
        **options: Any,
    ) -> Self:
        """Put a new CRF on a pretrained encoder, or on a trained token classifier, for which `labels` is optional.

        `options` go to `AutoModelForTokenClassification.from_pretrained`; the other keywords are those of `CRFConfig`.
        """
        source_config = options.get("config") or AutoConfig.from_pretrained(name, **options)
        if isinstance(source_config, CRFConfig):
            raise ValueError("this model has a CRF already: load it with from_pretrained")
        if labels is not None:
            check_label_names(labels)
            id2label = dict(enumerate(map(str, labels)))
            if id2label != source_config.id2label and set(labels) == set(source_config.id2label.values()):
                raise ValueError(f"this model was trained with the labels in another order: {source_config.id2label}")
            if "config" in options:
                options["config"] = deepcopy(source_config)
                options["config"].id2label = id2label
            else:
                options["id2label"] = id2label
        tagger = AutoModelForTokenClassification.from_pretrained(name, **options)
        config = CRFConfig(
            tagger=tagger.config,
            constraints=constraints,
            allow_truncated=allow_truncated,
            trigrams=trigrams,
            criterion=criterion,
            cost=cost,
            label_weights=label_weights,
            attn_implementation=tagger.config._attn_implementation,
        )
        model = cls(config, tagger)
        model._load_tokenizer(name, options)
        return model.to(tagger.device).eval()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        result = super().from_pretrained(pretrained_model_name_or_path, *args, **options)
        model = result[0] if options.get("output_loading_info") else result
        if model.config.token_flags is None and pretrained_model_name_or_path is not None:
            model._load_tokenizer(pretrained_model_name_or_path, options)
        return result

    @property
    def base_model(self) -> torch.nn.Module:
        """The pretrained encoder, without the classifier."""
        return self.tagger.base_model

    def set_tokenizer(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """Record in the config which tokens start words, so that `forward` needs neither `labels` nor `word_mask`.

        `from_encoder` and `from_pretrained` do this if a fast tokenizer is saved with the weights.
        """
        self.config.special_token_counts = WordTokenizer(tokenizer).count_special_tokens()
        self.config.token_flags = compute_token_flags(tokenizer)
        self._build_token_tables()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        word_mask: Tensor | None = None,
        weights: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        *,
        # Trainer drops the dataset columns that this signature does not name.
        position_ids: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        bbox: Tensor | None = None,
        pixel_values: Tensor | None = None,
        _return_chain: bool = False,
        _windowing: Windowing | None = None,
        **inputs: Any,
    ) -> TokenClassifierOutput:
        """Return the mean loss per word, and `logits` [B, N, L] whose argmax is the CRF's best sequence.

        The logits are the log marginals, with the best sequence's tag raised above any tag that exceeds it. They are 0
        at positions that are not words, and None in the training steps of `Trainer`. Without `labels` or `word_mask`,
        words are found from `input_ids`, and their later subwords get logits too, with I- in place of B-.

        Inputs beyond the encoder's position limit run in overlapping windows, and have no hidden states or attentions.

        Args:
            labels: [B, N], with -100 at the positions that are not words. For partial annotation, allowed tags as bool
                [B, N, L], with none allowed at those positions.
            word_mask: [B, N], which marks the words if there are no labels.
            weights: [B] or [B, N], as for `CRF.loss`.
            num_items_in_batch: the divisor of the loss, from `Trainer`.
        """
        is_trainer_step = self.training and num_items_in_batch is not None
        if is_trainer_step and labels is None:
            raise ValueError(
                "training needs labels, which Trainer withholds if it has a label_smoothing_factor or compute_loss_func"
            )
        inputs.update(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids, bbox=bbox)
        inputs.update(position_ids=position_ids, global_attention_mask=global_attention_mask, pixel_values=pixel_values)
        inputs = {name: value for name, value in inputs.items() if value is not None}
        is_in_word = None
        if labels is None and word_mask is None:
            token_flags, continuation_tags = self._get_token_tables(input_ids)
            word_mask, is_in_word = find_word_starts(token_flags, input_ids, attention_mask)  # type: ignore[arg-type]
        word_mask = _combine_masks(get_input_shape(inputs), self.crf.label_count, attention_mask, labels, word_mask)

        outputs = self._run_tagger(inputs, _windowing)
        chain = self.crf(outputs.logits, word_mask)
        if _return_chain:  # `chain` and `entities` call this module, because FSDP gathers the parameters only then
            return chain
        loss = None if labels is None else self._compute_loss(chain, labels, weights, num_items_in_batch)
        fields = {"loss": loss, "hidden_states": outputs.hidden_states, "attentions": outputs.attentions}
        if is_trainer_step:
            return TokenClassifierOutput(**fields)
        if torch.compiler.is_exporting():  # only marginals without gradients export as standard operators
            chain = chain.detach()
        if is_in_word is not None:
            return TokenClassifierOutput(logits=compute_subword_logits(chain, is_in_word, continuation_tags), **fields)
        if loss is None or not self.training or is_traced():
            return TokenClassifierOutput(logits=compute_word_logits(chain), **fields)
        output = LazyLogitsOutput(logits=outputs.logits, **fields)
        # An optimiser step may come before the logits are read.
        scores = [tensor.clone() if isinstance(tensor, torch.nn.Parameter) else tensor for tensor in chain.scores]
        output.defer_logits(lambda: compute_word_logits(chain.with_scores(*scores)))
        return output

    def chain(self, labels: Tensor | None = None, word_mask: Tensor | None = None, **inputs: Any) -> Chain:
        """Return the distribution over tags [B, N] that `forward` uses for the same batch."""
        return self(**inputs | {"return_dict": True}, labels=labels, word_mask=word_mask, _return_chain=True)

    def entities(
        self,
        tokenizer: PreTrainedTokenizerBase,
        texts: Sequence[str | Sequence[str]],
        *,
        batch_size: int = 16,
        window: int | None = None,
    ) -> list[list[Entity]]:
        """Return the entities of each text, with character offsets. A list of words counts as joined by single spaces.

        A text of more than `window` subwords, or more than the encoder accepts, runs in overlapping windows, and is
        decoded as one chain. Dropout is disabled during the call.
        """
        limit = min(tokenizer.model_max_length, self._position_limit)
        return find_text_entities(self, WordTokenizer(tokenizer), texts, batch_size, min(window or limit, limit))

    def add_adapter(self, adapter_config: Any, *args: Any, **options: Any) -> None:
        _add_crf_to_adapter(adapter_config)
        super().add_adapter(adapter_config, *args, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        # PEFT sets this attribute just before it wraps the modules that an adapter trains in full and saves.
        if name == "peft_config":
            for config in value.values():
                _add_crf_to_adapter(config)
        super().__setattr__(name, value)

    def _load_tokenizer(self, name: str | PathLike[str], options: Mapping[str, Any]) -> None:
        """Call `set_tokenizer` if a fast tokenizer is saved at `name`. The model can be trained without one."""
        hub_options = {"trust_remote_code": False} | {key: options[key] for key in _HUB_OPTIONS if key in options}
        try:
            tokenizer = AutoTokenizer.from_pretrained(name, **hub_options)
        except (OSError, ValueError, TypeError, ImportError):
            return
        if tokenizer.is_fast and has_vocabulary(tokenizer):
            self.set_tokenizer(tokenizer)

    def _build_token_tables(self) -> None:
        flags, scheme = self.config.token_flags, self.crf.scheme
        assert scheme is not None
        self._token_tables = (
            DeviceConstants(parse_token_flags(flags), find_continuation_tags(scheme)) if flags else None
        )

    def _get_token_tables(self, input_ids: Tensor | None) -> list[Tensor]:
        if input_ids is None or self._token_tables is None:
            raise ValueError(
                "the CRF must know which subwords start words: pass labels or the word_mask from encode_words, or call"
                " model.set_tokenizer(tokenizer) once and pass input_ids"
            )
        return self._token_tables.get_tensors(input_ids.device)

    def _run_tagger(self, inputs: dict[str, Any], windowing: Windowing | None) -> TokenClassifierOutput:
        windowing = windowing or Windowing(self._position_limit, self.config.special_token_counts)
        if torch.compiler.is_exporting() or get_input_shape(inputs)[1] <= windowing.size:
            return self.tagger(**inputs, return_dict=True)
        return TokenClassifierOutput(logits=compute_windowed_logits(self.tagger, inputs, windowing))

    def _compute_loss(self, chain: Chain, labels: Tensor, weights: Tensor | None, item_count: Tensor | None) -> Tensor:
        if self._label_weights is not None:
            (label_weights,) = self._label_weights.get_tensors(labels.device)
            weights = apply_label_weights(weights, label_weights, labels, self.crf.label_count)
        criterion = partial(self.crf.criterion, y=labels, weights=weights)
        if (cost := self.config.cost) is not None:
            cost = cost if self._cost_matrix is None else self._cost_matrix.get_tensors(chain.device)[0]
            criterion = partial(criterion, cost=cost)
        if item_count is None:
            return compute_loss_without_stall(partial(criterion, reduction="token_mean"), chain)
        if labels.dtype == torch.bool:  # Trainer counted all B * N * L elements of each accumulated batch
            return criterion(chain, reduction="token_mean") * labels.numel() / item_count
        loss = compute_loss_without_stall(partial(criterion, reduction="sum"), chain)
        return loss / torch.as_tensor(item_count).clamp(min=1)


def _add_crf_to_adapter(config: Any) -> None:
    """Make a new PEFT adapter for token classification train and save the CRF."""
    modules = getattr(config, "modules_to_save", None) or []
    if config.task_type == "TOKEN_CLS" and not config.inference_mode and "crf" not in modules:
        config.modules_to_save = [*modules, "crf"]


def _build_constant(values: Any) -> DeviceConstants | None:
    """Return a list from the config as a tensor, and None for any other value."""
    is_list = isinstance(values, (list, tuple))
    return DeviceConstants(torch.tensor(values, dtype=torch.float32, device="cpu")) if is_list else None


def _combine_masks(
    shape: torch.Size, label_count: int, attention_mask: Tensor | None, labels: Tensor | None, word_mask: Tensor | None
) -> Tensor:
    """Return the positions [B, N] that are words according to every argument. `labels` or `word_mask` must be given."""
    check_shape("word_mask", word_mask, shape)
    masks = [mask for mask in (word_mask, attention_mask) if mask is not None]
    if labels is not None:
        is_partial = labels.dtype == torch.bool
        check_shape("labels, one for each subword,", labels, (*shape, label_count) if is_partial else shape)
        masks.append(labels.any(2) if is_partial else labels != IGNORE_INDEX)
    return reduce(torch.logical_and, masks).bool()
