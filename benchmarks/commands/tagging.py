"""Training `pos` on English EWT, and tagging ten copies of that file, beside python-crfsuite."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands.timing import TREELER, Row, time_command

PEER = [sys.executable, Path(__file__).with_name("crfsuite_tagger.py")]


def iter_rows(corpus_directory: Path, temporary_directory: Path) -> Iterator[Row]:
    train, large = corpus_directory / "ud_en_ewt/train.conllu", temporary_directory / "large.conllu"
    large.write_bytes(train.read_bytes() * 10)
    model, peer_model, output = (
        temporary_directory / "pos",
        temporary_directory / "crfsuite.model",
        temporary_directory / "tagged.conllu",
    )

    training = time_command(*TREELER, "train", "pos", "--train", train, "--out", model, "--overwrite", repeats=3)
    yield Row(
        "train `pos`",
        training,
        "CRFsuite, perceptron",
        time_command(*PEER, "train", "ap", train, peer_model, repeats=3),
    )
    yield Row("train `pos`", training, "CRFsuite, L-BFGS", time_command(*PEER, "train", "lbfgs", train, peer_model))
    tagging = time_command(*TREELER, "predict", model, large, "-o", output, repeats=3)
    yield Row(
        "tag 2 million words", tagging, "CRFsuite", time_command(*PEER, "tag", peer_model, large, output, repeats=2)
    )
