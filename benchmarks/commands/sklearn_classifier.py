"""The peer: a linear SVM over tf-idf of word 1-2-grams and character 2-5-grams.

sklearn_classifier.py train TRAIN MODEL
sklearn_classifier.py predict MODEL FILE OUT
"""

import csv
import pickle
import sys
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC


def read_rows(path: str) -> list[list[str]]:
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def train_classifier(source: str, model: str) -> None:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    pipeline = make_pipeline(make_union(words, characters), LinearSVC()).fit(*zip(*read_rows(source)[1:], strict=True))
    Path(model).write_bytes(pickle.dumps(pipeline))


def classify_file(model: str, source: str, output: str) -> None:
    rows = read_rows(source)
    labels = pickle.loads(Path(model).read_bytes()).predict([row[0] for row in rows[1:]])
    with Path(output).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([*row, label] for row, label in zip(rows, ["prediction", *labels], strict=True))


if __name__ == "__main__":
    {"train": train_classifier, "predict": classify_file}[sys.argv[1]](*sys.argv[2:])
