"""`classifier` beside a scikit-learn pipeline."""

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands.timing import TREELER, Row, time_command

PEER = [sys.executable, Path(__file__).with_name("sklearn_classifier.py")]
PEER_NAME = "scikit-learn tf-idf + LinearSVC"

_COPIES = 10


def iter_rows(corpus_directory: Path, temporary_directory: Path) -> Iterator[Row]:
    queries = json.loads((corpus_directory / "clinc150/data_full.json").read_bytes())["train"]
    sources = {
        "banking77": corpus_directory / "banking77/train.csv",
        "clinc150": _write_csv(temporary_directory / "clinc.csv", queries),
    }
    model, peer_model, output = (
        temporary_directory / "model",
        temporary_directory / "model.pickle",
        temporary_directory / "out.csv",
    )
    for name, source in sources.items():
        ours = time_command(
            *TREELER, "train", "classifier", "--train", source, "--out", model, "--overwrite", repeats=2
        )
        yield Row(
            f"train `classifier` on {name}",
            ours,
            PEER_NAME,
            time_command(*PEER, "train", source, peer_model, repeats=2),
        )

    large = _write_csv(temporary_directory / "many.csv", queries * _COPIES)
    ours = time_command(*TREELER, "predict", model, large, "-o", output, repeats=2)
    peer_result = time_command(*PEER, "predict", peer_model, large, output)
    yield Row(f"classify {len(queries) * _COPIES:,} queries", ours, PEER_NAME, peer_result)


def _write_csv(path: Path, rows: list[list[str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path
