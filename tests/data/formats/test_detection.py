from pathlib import Path

import pytest

from treeler_torch.data.files import Source
from treeler_torch.data.formats.column_sample import ColumnSample
from treeler_torch.data.formats.text_detection import is_raw_text
from treeler_torch.data.formats.tokens import stream_tokens
from treeler_torch.errors import InputError

TREEBANK = (Path(__file__).parents[3] / "examples/sample/dev.conllu").read_text()
UNCOMMENTED = "".join(line for line in TREEBANK.splitlines(keepends=True) if not line.startswith("#"))
LOWER_CASE_TAGS = "the det\ndog noun\nbarks verb\n\n" * 5


@pytest.fixture
def path(tmp_path, text):
    (tmp_path / "input.txt").write_bytes(text.encode())
    return tmp_path / "input.txt"


@pytest.mark.parametrize(
    "text",
    [
        "Hello",
        "Dogs bark",
        "I love NY",
        "Ann joins IBM\nOmar leaves NATO\nTom sues BP\n",
        "The US grew.\nThe UK shrank .\n",
        "Dogs bark .\nCats sleep .\n",
        "Dogs bark loudly.\n\n" * 50,
        "the dog barks\n" * 50,
        "BREAKING NEWS\nMARKETS FALL\n",
        "Title\n\nA paragraph follows it.\n",
        "\tAn indented paragraph starts here.\n\tSo does another one, a little longer.\n",
        "# A heading\n\nSome text under it.\n",
        "1 Buy some milk\n2 Walk the dog\n",
        "(AP) Shares rose today.",
        "[1] Shares rose today.",
        "你好。\n再见。\n",
    ],
)
def test_raw_text_is_detected(path):
    assert is_raw_text(ColumnSample(Source(path)))


@pytest.mark.parametrize(
    "text",
    ["Acme B-ORG", "Dogs\nbark\n.\n", "Dogs NNS\nbark VBP\n. .\n", "Hà Nội\nđẹp\nquá\n", "a\tb\n", LOWER_CASE_TAGS],
)
def test_tokens_are_detected(path):
    assert not is_raw_text(ColumnSample(Source(path)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TREEBANK.replace("\t", " "), ":3: .*tab-separated"),
        (UNCOMMENTED.replace("\t", " "), ":1: .*tab-separated"),
        (UNCOMMENTED.replace("\t_\n", "\n"), ":1: .* this one has 9"),
        (TREEBANK[:-20], "tab-separated"),
        ("A stray sentence on top.\n" + UNCOMMENTED, ":1: .*tab-separated"),
        ("EU NNP B-ORG\nrejects O\nthe DT O\nnew call NN O\n", ":2: .* this one has 2"),
        (LOWER_CASE_TAGS + "oops\n", ":21: .* this one has 1"),
        ("one\ntwo\nthree\nfour\nfive\nDogs bark.\n", ":6: .*--read-as"),
        ("Dogs bark at night.\tpositive\nCats sleep all day.\tnegative\n", ":1: .*--read-as"),
        ("( (S (NP (NNS Dogs)) (VP (VBP bark))) )", "Penn brackets"),
        ("__label__news Dogs bark.", "fastText"),
        (TREEBANK.replace("\t", ";"), "separated by tabs or spaces"),
        ('"Acme"\t"B-ORG"\n"rose"\t"O"\n', "quotation marks"),
        ('// exported\n{"form": ["a"]}\n{"form": ["b"]}\n', ":1: not valid JSON"),
        ("<!DOCTYPE html><p>Dogs bark.", "HTML"),
        ('{"form": ["a"]}\n{"form": ["b"]\n', ":2: not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_damaged_or_foreign_file_is_not_taken_for_raw_text(path, message):
    with pytest.raises(InputError, match=message):
        list(stream_tokens(path, target="upos"))
