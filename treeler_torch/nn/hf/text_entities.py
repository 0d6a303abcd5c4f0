"""Finding entities in raw text, with character offsets."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, batched

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from treeler_torch.nn.entities import Entity, find_entities
from treeler_torch.nn.hf.windows import Windowing
from treeler_torch.nn.hf.word_boundaries import find_word_spans
from treeler_torch.nn.hf.words import TokenizedWords, WordTokenizer


def find_text_entities(
    model: PreTrainedModel,
    tokenizer: WordTokenizer,
    texts: Sequence[str | Sequence[str]],
    batch_size: int,
    window_size: int,
) -> list[list[Entity]]:
    """Implement `CRFForTokenClassification.entities` for `model`."""
    if isinstance(texts, str):
        raise TypeError("texts must be a list: for one text, use entities(tokenizer, [text])[0]")
    if batch_size < 1:
        raise ValueError(f"batch_size must be 1 or more, not {batch_size}")
    windowing = Windowing(window_size, tokenizer.count_special_tokens(), batch_size)
    split_texts = [_split_text(text) for text in texts]
    sentences = {index: tokenizer.tokenize(words) for index, (words, _) in enumerate(split_texts) if words}
    indices_by_length = sorted(sentences, key=lambda index: len(sentences[index].inputs["input_ids"]))

    results: list[list[Entity]] = [[] for _ in split_texts]
    with torch.no_grad(), _enter_evaluation_mode(model):
        for indices in batched(indices_by_length, batch_size):
            batch = _collate_sentences([sentences[index] for index in indices], model.device)
            for index, entities in zip(indices, find_entities(model.chain(**batch, _windowing=windowing)), strict=True):
                span_by_position = dict(zip(sentences[index].first_positions, split_texts[index][1], strict=True))
                results[index] = [
                    entity._replace(start=span_by_position[entity.start][0], end=span_by_position[entity.end - 1][1])
                    for entity in entities
                ]
    return results


def _split_text(text: str | Sequence[str]) -> tuple[list[str], list[tuple[int, int]]]:
    """Return the words of `text`, and the start and end offset of each."""
    if isinstance(text, str):
        spans = find_word_spans(text)
        return [text[start:end] for start, end in spans], spans
    starts = accumulate((len(word) + 1 for word in text), initial=0)
    return list(text), [(start, start + len(word)) for start, word in zip(starts, text, strict=False)]


def _collate_sentences(sentences: list[TokenizedWords], device: torch.device) -> dict[str, Tensor]:
    """Pad `sentences` on the right with zeros, and add `attention_mask` and `word_mask`."""
    rows = [{"attention_mask": [1] * len(inputs["input_ids"]), **inputs} for inputs, _ in sentences]
    batch = {name: pad_sequence([torch.tensor(row[name]) for row in rows], batch_first=True) for name in rows[0]}
    batch["word_mask"] = torch.zeros_like(batch["input_ids"], dtype=torch.bool)
    for word_mask, sentence in zip(batch["word_mask"], sentences, strict=True):
        word_mask[sentence.first_positions] = True
    return {name: tensor.to(device) for name, tensor in batch.items()}


@contextlib.contextmanager
def _enter_evaluation_mode(model: torch.nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode, and then restore the mode of each submodule."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training
