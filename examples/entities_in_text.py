"""Prints the entities in raw text, using a model that examples/transformer_ner.py saved.

python examples/entities_in_text.py MODEL "Ada Lovelace was born in London."
"""

import typer
from transformers import AutoTokenizer

from treeler_torch.nn.hf import CRFForTokenClassification


def main(model: str, texts: list[str]) -> None:
    results = CRFForTokenClassification.from_pretrained(model).entities(AutoTokenizer.from_pretrained(model), texts)
    for text, entities in zip(texts, results, strict=True):
        for entity_type, start, end, probability in entities:
            print(f"{start}\t{end}\t{entity_type}\t{probability:.3f}\t{text[start:end]}")


if __name__ == "__main__":
    typer.run(main)
