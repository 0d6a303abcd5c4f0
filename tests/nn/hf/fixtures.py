"""Sentences, and a Trainer, for the tests of the Hugging Face model."""

import torch

import treeler_torch as tt
from tests.nn.tiny_encoders import transformers
from treeler_torch.nn.hf import WordCollator

MODEL_TYPES = ["bert", "roberta", "xlm-roberta"]
TEXTS = ["Ada King  met Bo, in\nRome.", "No one", "", "To New York!"]
WORDS = [["Ada", "King", "met", "Bo", ",", "in", "Rome", "."], ["No", "one"], [], ["To", "New", "York", "!"]]
TAGS = [[1, 2, 0, 1, 0, 0, 3, 0], [0, 0], [], [0, 3, 4, 0]]


def make_trainer(model, tokenizer, examples, output_directory, **arguments):
    arguments = {"save_strategy": "no"} | arguments
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(output_directory, use_cpu=True, disable_tqdm=True, **arguments),
        data_collator=WordCollator(tokenizer),
        train_dataset=examples,
        eval_dataset=examples,
        optimizers=(torch.optim.SGD(tt.nn.parameter_groups(model, structured_lr=0.5), lr=0.1), None),
    )
