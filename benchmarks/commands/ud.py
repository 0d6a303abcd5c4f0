"""Training `ud` on Afrikaans AfriBooms and annotating half a million words of raw text, beside all of UDPipe 1."""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands.parsing import PEER
from benchmarks.commands.timing import TREELER, Row, time_command

# By default UDPipe trains its parser for 10 iterations, its tagger for 20 and its tokenizer for 100.
_FEWEST_PEER_ITERATIONS = 10


def iter_rows(corpus_directory: Path, temporary_directory: Path) -> Iterator[Row]:
    splits = [corpus_directory / f"ud_af_afribooms/{split}.conllu" for split in ("train", "dev", "test")]
    model, peer_model, text, output = (temporary_directory / name for name in ("ud", "peer", "in.txt", "out.conllu"))

    iteration = time_command(*PEER, "train", "pipeline", splits[0], peer_model)
    training = time_command(*TREELER, "train", "ud", "--train", splits[0], "--out", model, "--overwrite", repeats=2)
    peer_training = iteration._replace(seconds=_FEWEST_PEER_ITERATIONS * iteration.seconds)
    yield Row("train `ud` on Afrikaans AfriBooms", training, "UDPipe, 10 times one iteration", peer_training)

    treebank = "".join(path.read_text(encoding="utf-8") for path in splits)
    paragraph = " ".join(re.findall(r"^# text = (.*)", treebank, re.MULTILINE))
    text.write_text(f"{paragraph}\n\n" * 10, encoding="utf-8")  # 492,760 words
    annotation = time_command(*TREELER, "predict", model, text, "-o", output, "--read-as", "text", repeats=2)
    peer_annotation = time_command(*PEER, "run", "pipeline", peer_model, text, output)
    yield Row("annotate 490,000 words of raw text with `ud`", annotation, "UDPipe", peer_annotation)
