"""`fit` on the same feature dicts, by `CRFTagger` and by sklearn-crfsuite. Making the dicts is not timed."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands.timing import Row, time_command

_REPEATS = 2


def iter_rows(corpus_directory: Path, temporary_directory: Path) -> Iterator[Row]:
    measurements = []
    for contender in ("ours", "peer"):
        measurement = time_command(
            sys.executable,
            "-m",
            __name__,
            contender,
            corpus_directory / "ud_en_ewt/train.conllu",
            temporary_directory / "seconds",
        )
        measurements.append(measurement._replace(seconds=float((temporary_directory / "seconds").read_text())))
    yield Row(
        "`CRFTagger.fit` on English EWT's feature dicts", measurements[0], "CRFsuite's perceptron", measurements[1]
    )


def _time_fit(contender: str, source: str, result: str) -> None:
    from benchmarks.commands.crfsuite_tagger import UPOS, extract_features, read_sentences

    if contender == "ours":
        from treeler_torch.workflows.estimators import CRFTagger

        estimator = CRFTagger()
    else:
        from sklearn_crfsuite import CRF

        estimator = CRF("ap", max_iterations=10)
    words = [sentence for _, sentence in read_sentences(source)]
    X = [[dict(feature.partition("=")[::2] for feature in word) for word in extract_features(rows)] for rows in words]
    y = [[row[UPOS] for row in rows] for rows in words]
    seconds = []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        estimator.fit(X, y)
        seconds.append(time.perf_counter() - started)
    Path(result).write_text(str(min(seconds)))


if __name__ == "__main__":
    _time_fit(*sys.argv[1:])
