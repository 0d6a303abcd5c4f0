"""Small encoders with random weights, and tokenizers of the three usual types, built without a download."""

import string

import pytest
import torch

transformers = pytest.importorskip("transformers")

_CHARACTERS = string.ascii_letters + string.punctuation
_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def make_tokenizer(model_type="bert"):
    """Return a tokenizer that splits words into single characters."""
    if model_type == "bert":
        tokens = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *_CHARACTERS,
            *(f"##{character}" for character in _CHARACTERS),
        ]
        return transformers.BertTokenizer({token: index for index, token in enumerate(tokens)}, do_lower_case=False)
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if model_type == "xlm-roberta":
        return transformers.XLMRobertaTokenizer([(token, -1.0) for token in [*special, "▁", *_CHARACTERS]])
    from tokenizers.pre_tokenizers import ByteLevel

    vocabulary = {token: index for index, token in enumerate([*special, *sorted(ByteLevel.alphabet())])}
    return transformers.RobertaTokenizer(vocabulary, [], add_prefix_space=True)


def make_config(model_type="bert", **options):
    return transformers.AutoConfig.for_model(model_type, vocab_size=300, **_SIZES | options)


def save_encoder(output_directory, model_type="bert", window=64):
    """Save an encoder without a head, and return its tokenizer, which is saved with it."""
    torch.manual_seed(0)
    tokenizer = make_tokenizer(model_type)
    tokenizer.model_max_length = window
    tokenizer.save_pretrained(output_directory)
    config = make_config(model_type, max_position_embeddings=window + 2 * (model_type != "bert"))
    transformers.AutoModel.from_config(config).save_pretrained(output_directory)
    return tokenizer
