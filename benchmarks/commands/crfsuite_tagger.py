"""The peer: a python-crfsuite tagger of CoNLL-U with 21 usual features a word.

crfsuite_tagger.py train ap|lbfgs TRAIN MODEL
crfsuite_tagger.py tag MODEL FILE OUT
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pycrfsuite

FORM, UPOS = 1, 3
PARAMETERS = {"ap": {"max_iterations": 10}, "lbfgs": {"c1": 0.1, "c2": 0.1, "max_iterations": 100}}


def read_sentences(path: str) -> Iterator[tuple[list[list[str]], list[list[str]]]]:
    """Yield each sentence's rows, and those of them that are words."""
    rows = []
    with Path(path).open(encoding="utf-8") as lines:
        for line in lines:
            rows.append(line.split("\t"))
            if line == "\n":
                yield rows, [row for row in rows if row[0].isdigit()]
                rows = []


def extract_features(words: list[list[str]]) -> list[list[str]]:
    forms = ["<s>", "<s>", *(row[FORM] for row in words), "</s>", "</s>"]
    lower = [form.lower() for form in forms]
    flags = [f"{form.istitle():d}{form.isupper():d}{form.isdigit():d}{'-' in form:d}" for form in forms]
    return [
        [
            "bias",
            f"w={forms[i]}",
            f"l={word}",
            f"-2={lower[i - 2]}",
            f"-1={lower[i - 1]}",
            f"+1={lower[i + 1]}",
            f"+2={lower[i + 2]}",
            f"-1,0={lower[i - 1]} {word}",
            f"0,+1={word} {lower[i + 1]}",
            f"s1={word[-1:]}",
            f"s2={word[-2:]}",
            f"s3={word[-3:]}",
            f"s4={word[-4:]}",
            f"p1={word[:1]}",
            f"p2={word[:2]}",
            f"p3={word[:3]}",
            f"-1s={lower[i - 1][-3:]}",
            f"+1s={lower[i + 1][-3:]}",
            f"-1f={flags[i - 1]}",
            f"f={flags[i]}",
            f"+1f={flags[i + 1]}",
        ]
        for i, word in enumerate(lower[2:-2], start=2)
    ]


def train_tagger(algorithm: str, source: str, model: str) -> None:
    trainer = pycrfsuite.Trainer(algorithm, PARAMETERS[algorithm], verbose=False)
    for _, words in read_sentences(source):
        trainer.append(extract_features(words), [row[UPOS] for row in words])
    trainer.train(model)


def tag_file(model: str, source: str, output: str) -> None:
    tagger = pycrfsuite.Tagger()
    tagger.open(model)
    with Path(output).open("w", encoding="utf-8") as file:
        for rows, words in read_sentences(source):
            for row, upos in zip(words, tagger.tag(extract_features(words)), strict=True):
                row[UPOS] = upos
            file.writelines(map("\t".join, rows))


if __name__ == "__main__":
    {"train": train_tagger, "tag": tag_file}[sys.argv[1]](*sys.argv[2:])
