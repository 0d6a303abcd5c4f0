"""One BiLSTM that tags with a CRF and parses with a biaffine head, in a plain training loop.

python examples/bilstm_tagger_and_parser.py examples/sample/train.conllu examples/sample/dev.conllu
"""

from pathlib import Path

import torch
import typer
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader

import treeler_torch as tt

FORM, UPOS, HEAD, DEPREL = 1, 3, 6, 7  # the columns of CoNLL-U


class Model(torch.nn.Module):
    def __init__(self, word_count: int, tag_count: int, relation_count: int, size: int = 64) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(word_count, size)
        self.lstm = torch.nn.LSTM(size, size, batch_first=True, bidirectional=True)
        self.emit = torch.nn.Linear(2 * size, tag_count)
        self.crf = tt.nn.CRF(tag_count)
        self.parser = tt.nn.BiaffineParser(2 * size, relation_count, arc_size=size, label_size=size)

    def encode(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return states [B, N, H] and their mask [B, N] for `words`, which are padded with -100."""
        mask = words >= 0
        is_kept = mask & (torch.rand(words.shape) >= 0.1 * self.training)  # word dropout trains the unknown word, 0
        packed = pack_padded_sequence(self.embedding(words * is_kept), mask.sum(1), True, enforce_sorted=False)
        return pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0], mask

    def forward(self, words: Tensor, tags: Tensor, trees: Tensor) -> Tensor:
        states, mask = self.encode(words)
        return self.crf.loss(self.emit(states), tags, mask) + self.parser.loss(states, trees, mask)

    def predict(self, words: Tensor) -> tuple[Tensor, Tensor]:
        states, mask = self.encode(words)
        return self.crf.decode(self.emit(states), mask), self.parser.decode(states, mask)


def read_sentences(path: Path) -> list[list[list[str]]]:
    """Return the columns of each word of each sentence."""
    blocks = path.read_text(encoding="utf-8").strip().split("\n\n")
    return [[row for line in block.split("\n") if (row := line.split("\t"))[0].isdecimal()] for block in blocks]


def main(train: Path, dev: Path, epochs: int = 30) -> None:
    torch.manual_seed(0)
    sentences = read_sentences(train)
    forms, tags, relations = (
        {value: index for index, value in enumerate(sorted({row[column] for rows in sentences for row in rows}), 1)}
        for column in (FORM, UPOS, DEPREL)
    )

    def encode_word(row: list[str]) -> list[int]:
        return [forms.get(row[FORM], 0), tags.get(row[UPOS], 0), int(row[HEAD]), relations.get(row[DEPREL], 0)]

    def collate(batch: list[list[list[str]]]) -> tuple[Tensor, Tensor, Tensor]:
        table = pad_sequence([torch.tensor([*map(encode_word, rows)]) for rows in batch], True, padding_value=-100)
        return table[..., 0], table[..., 1], table[..., 2:]

    model = Model(len(forms) + 1, len(tags) + 1, len(relations) + 1)
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(epochs):
        for batch in DataLoader(sentences, batch_size=16, shuffle=True, collate_fn=collate):
            optimiser.zero_grad()
            model(*batch).backward()
            optimiser.step()

    words, gold_tags, gold_trees = collate(read_sentences(dev))
    with torch.inference_mode():
        best_tags, best_trees = model.eval().predict(words)
    for name, is_correct in (("UPOS", best_tags == gold_tags), ("LAS", (best_trees == gold_trees).all(2))):
        print(f"{name} {100 * is_correct[words >= 0].float().mean():.1f}")


if __name__ == "__main__":
    typer.run(main)
