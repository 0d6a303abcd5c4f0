"""Gazetteers, clusters and vectors: reading them, and looking words up."""

import contextlib
import random

import numpy as np
import pytest
import torch

from treeler_torch.data.corpus import Sentences
from treeler_torch.errors import InputError
from treeler_torch.features.vectors import WordVectors, read_vectors
from treeler_torch.features.word_lists import compute_word_list_columns, read_word_lists, validate_word_lists

SAVED_AS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "loose": lambda text: "\n" + text.replace("\n", " \n\t\n").rstrip(),
}


@pytest.fixture(params=SAVED_AS)
def save(request, tmp_path):
    def save(text):
        (tmp_path / "list").write_bytes(SAVED_AS[request.param](text).encode())
        return tmp_path / "list"

    return save


def compute_column(name, path, *sentences):
    corpus = Sentences([{"form": words} for words in sentences])
    return compute_word_list_columns(read_word_lists({name: path}), corpus)[name].tolist()


def vectors_of(path, words, most=100, training=None):
    corpus = Sentences([{"form": words}])
    vectors = WordVectors(read_vectors(path, most, Sentences([{"form": training or words}])))
    return vectors(torch.from_numpy(vectors.encode(corpus))[None])[0].numpy()


def test_a_gazetteer_ignores_case_and_tokenisation(save):
    path = save("St. Louis\tLOC\nLouis\tPER\nlouis\tLOC\nIran\nHà Nội\tLOC\n")
    assert compute_column("places", path, ["ST", ".", "Louis"], ["st.", "louis"]) == [
        "B-LOC",
        "I-LOC",
        "E-LOC",
        "B-LOC",
        "E-LOC",
    ]
    assert compute_column("places", path, ["St."], ["Louis", "I", "ran", "Iran"]) == [
        "O",
        "S-LOC+PER",
        "O",
        "O",
        "S-entry",
    ]
    assert compute_column("places", path, ["Ha\u0300 Nội", "", " "]) == ["S-LOC", "O", "O"]


def test_a_gazetteer_takes_the_longest_entry_from_the_left(save):
    rng, letters = random.Random(0), ["a", "b", "ab", "c"]
    entries = {tuple(rng.choices(letters, k=rng.randint(1, 4))): f"T{n}" for n in range(12)}
    sentences, expected = [rng.choices(letters, k=rng.randrange(9)) for _ in range(100)], []
    for words in sentences:
        while words:
            width = max((n for n in range(len(words) + 1) if tuple(words[:n]) in entries), default=0)
            roles = "S" if width == 1 else "B" + "I" * (width - 2) + "E"
            expected += [f"{role}-{entries[tuple(words[:width])]}" for role in roles] if width else ["O"]
            words = words[width or 1 :]
    path = save("".join(f"{' '.join(phrase)}\t{kind}\n" for phrase, kind in entries.items()))
    assert compute_column("list", path, *sentences) == expected


@pytest.mark.parametrize(
    "text", ["01\tMay\t7\n10\tmay\t9\n", "01 May\n10 may\n", "May 01\nmay 10\n", "May\t01\nmay\t10\n"]
)
def test_clusters(save, text):
    assert compute_column("cluster", save(text), ["May", "MAY", "June"]) == ["01", "10", "_"]


@pytest.mark.parametrize("header", ["", "5 4\n"])
def test_vectors_come_back_at_length_3_in_windows(save, header):
    words, values = ["a", "B", "1", "c d", "\u00a0"], np.random.default_rng(0).normal(size=(5, 4))
    path = save(
        header + "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, values, strict=True))
    )
    expected = np.pad(3 * values / np.linalg.norm(values, axis=1, keepdims=True), ((1, 2), (0, 0)))
    actual = vectors_of(path, ["A", *words[1:], "unknown"])
    for offset in range(3):
        np.testing.assert_allclose(actual[:, offset], expected[offset : offset + 6], atol=2e-3)


def test_vectors_past_the_limit_are_kept_for_training_words_only(save):
    actual = vectors_of(save("a 1 0\nb 0 1\nc 0 2\n"), ["a", "b", "c"], most=1, training=["C", "c", "b"])
    assert actual[:, 1].tolist() == [[3, 0], [0, 0], [0, 3]]


@pytest.mark.parametrize(
    ("name", "text"), [("places", "Oslo,LOC\n"), ("places", "LOC\tOslo\n"), ("cluster", "7 Oslo\n")]
)
def test_a_list_that_matches_nothing_is_refused(save, name, text):
    files, corpus = {name: save(text)}, Sentences([{"form": ["in", "Oslo"]}])
    with pytest.raises(InputError, match="list: no entry occurs in the training file"):
        validate_word_lists(files, read_word_lists(files), corpus)
    validate_word_lists(files, read_word_lists({name: save("Oslo\tLOC\n")}), corpus)


def read_word_list(kind, path):
    return vectors_of(path, ["a"]) if kind == "vectors" else compute_column(kind, path, ["a", "b"])


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("places", "a\tX\nb\tX\t3\n", "list:2: expected a phrase"),
        ("cluster", "a 1\nb\n", "list:2: expected a word and its cluster"),
        ("cluster", "", "the file is empty"),
        ("vectors", "a 1 2\nb 1\n", "list:2: expected a word and 2 numbers"),
        ("vectors", "a 1 2\nb 1 nan\n", "list:2: expected a word and 2 numbers"),
        ("vectors", "a 1 2\nb 1 2 3\n", "list:2: expected a word and 2 numbers"),
        ("vectors", "a 1,5 2\n", "list:1: expected a word and 2 numbers"),
        ("vectors", "b 1 2\n", "none of the training file's words"),
    ],
)
def test_a_fault_is_located(tmp_path, kind, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(InputError, match=message):
        read_word_list(kind, tmp_path / "list")


@pytest.mark.parametrize("kind", ["places", "cluster", "vectors"])
@pytest.mark.filterwarnings("error")
def test_any_text_is_read_or_refused(tmp_path, kind):
    rng, accepted = random.Random(0), 0
    for _ in range(300):
        text = "".join(
            rng.choices(["a", "a 1", "0", "1e300", " 2", " ", "\t", "\n", "\u00a0", "²"], k=rng.randrange(9))
        )
        (tmp_path / "list").write_text(text, encoding="utf-8")
        with contextlib.suppress(InputError):
            read_word_list(kind, tmp_path / "list")
            accepted += 1
    assert accepted
