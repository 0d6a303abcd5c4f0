"""A tiny BERT with random weights, saved as a pretrained one is."""

import string

import pytest
import torch

POSITION_LIMIT = 24
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", *string.ascii_lowercase, *string.punctuation]
VOCABULARY += [f"##{letter}" for letter in string.ascii_lowercase]


def save_tiny_bert(output_directory):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=POSITION_LIMIT,
        initializer_range=0.2,
    )
    transformers.BertModel(config).save_pretrained(output_directory)
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)}).save_pretrained(
        output_directory
    )
    return str(output_directory)
