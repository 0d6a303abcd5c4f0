"""Fine-tunes a pretrained encoder for named entities, with a CRF or without, and scores it as conlleval does.

    python examples/transformer_ner.py CORPUS OUTPUT_DIRECTORY [--no-crf]

CORPUS holds train.conll, dev.conll and test.conll, with a word and its tag on each line. The defaults are those of the
WNUT 2017 figures in docs/transformers.md. The epoch is chosen on dev, and the test set is read once, at the end.
"""

import json
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
import typer
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    EvalPrediction,
    Trainer,
    TrainingArguments,
    set_seed,
)

import treeler_torch as tt
from treeler_torch.nn.hf import CRFForTokenClassification, encode_words


def read_sentences(path: Path) -> list[tuple[list[str], list[str]]]:
    """Return the words and tags of each sentence."""
    rows = (line.split() for line in path.read_text(encoding="utf-8").split("\n"))
    sentences = [list(lines) for is_word, lines in groupby(rows, bool) if is_word]
    return [([row[0] for row in lines], [row[-1] for row in lines]) for lines in sentences]


def compute_entity_scores(scheme: tt.TagScheme, gold: list[list[int]], predicted: list[list[int]]) -> dict[str, float]:
    expected, actual = (
        {(index, entity) for index, tags in enumerate(sentences) for entity in scheme.entities(tags)}
        for sentences in (gold, predicted)
    )
    correct_count = len(expected & actual)
    return {
        "precision": 100 * correct_count / max(len(actual), 1),
        "recall": 100 * correct_count / max(len(expected), 1),
        "f1": 200 * correct_count / max(len(expected) + len(actual), 1),
        "illegal_sequences": sum(not scheme.is_legal(tags) for tags in predicted),
    }


def compute_metrics(scheme: tt.TagScheme, outputs: EvalPrediction) -> dict[str, float]:
    gold, predicted = (
        [tags[mask].tolist() for tags, mask in zip(table, outputs.label_ids != -100, strict=True)]
        for table in (outputs.label_ids, outputs.predictions.argmax(-1))  # with a CRF, this is its best sequence
    )
    return compute_entity_scores(scheme, gold, predicted)


def main(
    corpus: Path,
    output_directory: Path,
    encoder: str = "FacebookAI/roberta-base",
    crf: bool = True,
    epochs: int = 3,
    batch_size: int = 16,
    lr: float = 1e-4,
    crf_lr: float = 1e-2,
    frozen_layers: int = typer.Option(4, help="The lowest layers, and the embeddings, are not trained."),
    all_sentences: bool = typer.Option(False, help="Train on the sentences without an entity too."),
    seed: int = 0,
) -> None:
    set_seed(seed)
    train = read_sentences(corpus / "train.conll")
    labels = sorted({tag for _, tags in train for tag in tags})
    if not all_sentences:
        train = [(words, tags) for words, tags in train if set(tags) != {"O"}]
    tokenizer = AutoTokenizer.from_pretrained(encoder, add_prefix_space=True)

    def encode_sentences(sentences: list[tuple[list[str], list[str]]]) -> list[dict[str, list[int]]]:
        examples = [encode_words(tokenizer, words, [labels.index(tag) for tag in tags]) for words, tags in sentences]
        return sorted(examples, key=lambda example: len(example["input_ids"]))

    if crf:
        model = CRFForTokenClassification.from_encoder(encoder, labels)
    else:
        model = AutoModelForTokenClassification.from_pretrained(encoder, id2label=dict(enumerate(labels)))
    layers = next(module for module in model.base_model.modules() if isinstance(module, torch.nn.ModuleList))
    for module in (model.base_model.embeddings, *layers[:frozen_layers]):
        module.requires_grad_(False)

    optimiser = torch.optim.AdamW(tt.nn.parameter_groups(model, structured_lr=crf_lr), lr=lr, fused=True)
    trainer = Trainer(
        model,
        TrainingArguments(
            output_directory,
            num_train_epochs=epochs,
            per_device_train_batch_size=batch_size,
            per_device_eval_batch_size=32,
            warmup_steps=0.1,
            train_sampling_strategy="group_by_length",
            bf16=True,
            use_cpu=not torch.accelerator.is_available(),
            eval_strategy="epoch",
            save_strategy="best",
            save_only_model=True,
            save_total_limit=1,
            metric_for_best_model="f1",
            load_best_model_at_end=True,
            seed=seed,
        ),
        data_collator=DataCollatorForTokenClassification(tokenizer),
        train_dataset=encode_sentences(train),
        eval_dataset=encode_sentences(read_sentences(corpus / "dev.conll")),
        processing_class=tokenizer,
        compute_metrics=partial(compute_metrics, tt.TagScheme(labels)),
        optimizers=(optimiser, None),
    )
    trainer.train()
    trainer.save_model()
    test_metrics = trainer.predict(encode_sentences(read_sentences(corpus / "test.conll"))).metrics
    scores = {"dev_f1": trainer.state.best_metric, **test_metrics}
    (output_directory / "scores.json").write_text(json.dumps(scores, indent=2))
    print(scores)


if __name__ == "__main__":
    typer.run(main)
