"""Parsing half a million tagged words of English EWT, beside UDPipe 1's parser."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands.timing import TREELER, Row, time_command

PEER = [sys.executable, Path(__file__).with_name("udpipe_peer.py")]


def iter_rows(corpus_directory: Path, temporary_directory: Path) -> Iterator[Row]:
    train, dev, test = (corpus_directory / f"ud_en_ewt/{split}.conllu" for split in ("train", "dev", "test"))
    large, output = temporary_directory / "large.conllu", temporary_directory / "parsed.conllu"
    large.write_bytes((dev.read_bytes() + test.read_bytes()) * 10)  # 502,440 words that neither has trained on

    # The work of UDPipe's network does not depend on its training, so a tenth of the sentences is enough.
    tenth, peer_model = temporary_directory / "tenth.conllu", temporary_directory / "udpipe.model"
    tenth.write_bytes(b"\n\n".join(train.read_bytes().split(b"\n\n")[:-1:10]) + b"\n\n")
    time_command(*PEER, "train", "parser", tenth, peer_model)
    peer = time_command(*PEER, "run", "parser", peer_model, large, output)

    for config in ("parser-first-order", "parser"):
        time_command(*TREELER, "train", config, "--train", train, "--out", temporary_directory / config)
        parsing = time_command(*TREELER, "predict", temporary_directory / config, large, "-o", output, repeats=2)
        yield Row(f"parse 500,000 words with `{config}`", parsing, "UDPipe", peer)
