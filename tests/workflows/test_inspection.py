import re
from pathlib import Path

import pytest

from treeler_torch.cli import main
from treeler_torch.workflows import train

SAMPLE = Path(__file__).parents[2] / "examples/sample"


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("pos")
    features = ["word.form.lower", "word[-1].form.lower"]
    train("pos", train=SAMPLE / "train.conllu", out=model_directory, overrides={"features": features, "hash_bits": 18})
    return model_directory


@pytest.fixture
def inspect(capsys):
    def inspect(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(["inspect", *map(str, arguments)])
        return stop.value.code or capsys.readouterr().out

    return inspect


def test_the_model_alone_names_its_features_and_transitions(inspect, tagger):
    assert re.search(r"DET +word.form.lower=the\n", inspect(tagger))
    lines = [line.split(None, 2)[1:] for line in inspect(tagger, "--label", "NOUN", "--top", 1).splitlines() if line]
    assert lines == [
        ["label", "features"],
        ["NOUN", "word[-1].form.lower=the"],
        ["label", "transitions"],
        ["NOUN", "after DET"],
    ]


def test_a_word_is_chosen_by_number_or_spelling_in_text_or_a_file(inspect, tagger, tmp_path):
    (tmp_path / "words.txt").write_text("It rained. The firm sold boats.\n")
    output = inspect(tagger, "--text", "The firm sold boats.", "--word", "firm", "--top", 1)
    assert output == inspect(tagger, tmp_path / "words.txt", "--sentence", 2, "--word", 2, "--top", 1)
    subject, summary, _, _, *rows = output.strip().splitlines()
    assert subject == "The [firm] sold boats ."
    assert summary.startswith("NOUN leads")
    assert "more)" in rows[1]
    assert sum(float(row.split()[0]) for row in rows) == pytest.approx(float(summary.split()[-1]), abs=0.01)


def test_a_classifier_explains_a_whole_text(inspect, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "sell shares,money\nkick ball,sport\n" * 5)
    train("classifier", train=tmp_path / "rows.csv", out=tmp_path / "model")
    assert inspect(tmp_path / "model", "--text", "kick it").startswith("kick it\nsport leads money")
    assert inspect(tmp_path / "model", tmp_path / "rows.csv", "--sentence", 3).startswith(
        "sell shares\ngold: money\nmoney leads"
    )
    assert "leave out --word" in inspect(tmp_path / "model", "--text", "kick it", "--word", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "a cat a"], "no word was chosen; give --word one of these numbers: 1:a 2:cat 3:a"),
        (["--text", "a cat a", "--word", "a"], "has 'a' 2 times"),
        (["--text", "a cat", "--word", 3], "has '3' 0 times"),
        (["--text", "", "--word", 1], "no sentence 1"),
        ([SAMPLE / "dev.conllu", "--sentence", 13], "no sentence 13: the input has 12"),
        ([SAMPLE / "dev.conllu", "--text", "a"], "not both"),
        (["--word", 1], "need FILE or --text"),
        (["--label", "NOUNS"], "did you mean 'NOUN'"),
        (["--stage", "pruner"], "has no stages"),
    ],
)
def test_invalid_arguments_are_reported(inspect, tagger, arguments, message):
    assert message in inspect(tagger, *arguments)


def test_a_labelled_file_shows_the_gold_label(inspect, tagger, tmp_path):
    path = tmp_path / "relabelled.conllu"
    path.write_text((SAMPLE / "dev.conllu").read_text().replace("\tNOUN\t", "\tX\t"))
    assert inspect(tagger, path, "--word", 2).splitlines()[1] == "gold: X"
    assert "gold" not in inspect(tagger, "--text", "The firm", "--word", 2)


def test_control_characters_are_escaped(inspect, tagger):
    assert "\x1b" not in inspect(tagger, "--text", "The fi\x1b[0mrm", "--word", 1, "--top", 50)
