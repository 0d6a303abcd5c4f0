import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from treeler_torch.cli import main
from treeler_torch.errors import InputError
from treeler_torch.workflows import load

ROOT = Path(__file__).parents[1]
TRAIN, DEV = ROOT / "examples/sample/train.conllu", ROOT / "examples/sample/dev.conllu"
UPOS, HEAD, DEPREL, DEPS = 3, 6, 7, 8


def run_command(*arguments):
    """Return None on success, or else the error message."""
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code or None


def replace_fields(text, value, *columns):
    rows = [line.split("\t") for line in text.split("\n")]
    return "\n".join("\t".join(value if index in columns else field for index, field in enumerate(row)) for row in rows)


def get_column(text, index):
    return [line.split("\t")[index] for line in text.splitlines() if "\t" in line]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    for name, config in [("tagger", "pos"), ("parser", "parser-first-order")]:
        assert (
            run_command("train", config, "--train", TRAIN, "--dev", DEV, "--out", directory / name, "hash_bits=16")
            is None
        )
    return directory


@pytest.mark.parametrize(("model", "columns"), [("tagger", [UPOS]), ("parser", [HEAD, DEPREL])])
def test_predict_changes_only_its_columns_and_never_reads_the_answers(runs, tmp_path, capsys, model, columns):
    predictions = set()
    for filler in ["_", "-7"]:
        source = replace_fields(DEV.read_text(), filler, *columns, HEAD, DEPREL, DEPS)
        (tmp_path / "in").write_text(source)
        assert run_command("predict", runs / model, tmp_path / "in", "-o", tmp_path / "out") is None
        output = (tmp_path / "out").read_text()
        assert replace_fields(output, filler, *columns) == source
        predictions.add(tuple(get_column(output, columns[0])))

    (predicted,) = predictions
    is_correct = [
        actual == gold for actual, gold in zip(predicted, get_column(DEV.read_text(), columns[0]), strict=True)
    ]
    assert run_command("evaluate", runs / model, DEV, "--json") is None
    assert next(iter(json.loads(capsys.readouterr().out).values())) == pytest.approx(
        100 * sum(is_correct) / len(is_correct)
    )


def test_models_chain_in_python_as_they_do_on_files(runs, tmp_path):
    words = ["The", "firm", "sold", "two", "boats", "."]
    path = tmp_path / "in-place.conllu"
    path.write_text("".join(f"{n}\t{word}" + "\t_" * 8 + "\n" for n, word in enumerate(words, start=1)))
    for model in ["tagger", "parser"]:
        assert run_command("predict", runs / model, path, "-o", path) is None

    tagger, parser = load(runs / "tagger"), load(runs / "parser")
    empty, parsed = parser.predict(tagger.predict([[], words]))
    assert empty == {"form": [], "upos": [], "head": [], "deprel": []}
    assert parsed["head"] == [2, 3, 0, 5, 3, 3] == list(map(int, get_column(path.read_text(), HEAD)))
    assert (parsed["upos"], parsed["deprel"]) == (
        get_column(path.read_text(), UPOS),
        get_column(path.read_text(), DEPREL),
    )
    assert parser.predict([]) == []


@pytest.mark.parametrize("sentences", [["Dogs", "bark"], [[1, 2]], [{"form": ["a"], "upos": []}]])
def test_python_input_of_the_wrong_shape_is_refused(runs, sentences):
    with pytest.raises(InputError, match="list of"):
        load(runs / "parser").predict(sentences)


def test_a_parser_refuses_untagged_input_unless_trained_without_tags(runs, tmp_path):
    untagged, output = tmp_path / "untagged.conllu", tmp_path / "out"
    untagged.write_text(replace_fields(DEV.read_text(), "_", UPOS))
    output.write_text("precious")
    assert "untagged.conllu:3: the model was trained on UPOS" in run_command(
        "predict", runs / "parser", untagged, "-o", output
    )
    assert output.read_text() == "precious"

    assert (
        run_command("train", "parser-first-order", "--train", TRAIN, "--out", tmp_path, "ignore=[upos]", "hash_bits=16")
        is None
    )
    assert load(tmp_path).evaluate(untagged) == load(tmp_path).evaluate(DEV)


def test_a_finished_model_is_not_overwritten(runs):
    before = (runs / "tagger/model.json").read_bytes()
    assert "--overwrite" in run_command("train", "pos", "--train", DEV, "--out", runs / "tagger")
    assert (runs / "tagger/model.json").read_bytes() == before


def test_training_deletes_no_file_that_it_did_not_write(tmp_path):
    (tmp_path / "logs").mkdir()
    names = ["logs/events.out.tfevents.1.other.2.0", "encoder-config-large.json", "weights-best-of-2025.safetensors"]
    for name in names:
        (tmp_path / name).touch()
    assert run_command("train", "pos", "--train", DEV, "--out", tmp_path, "epochs=1", "hash_bits=10") is None
    assert [name for name in names if not (tmp_path / name).exists()] == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train pos --train missing.conllu --out out", "missing.conllu: No such file"),
        ("train missing.yaml --train good --out out", "missing.yaml: No such file"),
        ("train parser-first-order --train good --dev cycle --out out", r"cycle:\d+: .*cycle"),
        ("train pos --train unlabelled --out out", "unlabelled:3: UPOS is empty"),
        ("train pos --train good --out good/out", "good/out: Not a directory"),
        ("evaluate {runs}/tagger unlabelled", "unlabelled:3: UPOS is empty"),
        ("train pos --train good --out out device=cuda:99", "device 'cuda:99' is not available"),
        ("evaluate {runs}/tagger good --device mps:9", "device 'mps:9' is not available"),
        ("predict {runs}/tagger good -o out --device gpu", "unknown device 'gpu'; choose from auto, cpu, cuda"),
        ("train pos-bilstm --train good --out out learning_rate=0.01", "set neural_learning_rate"),
        ("train pos --train good --out out --out other", "--out takes one value, but was given 2 times"),
        ("predict {runs}/tagger good -o first --output second", "--output takes one value"),
        ("evaluate . good", "it has no model.json"),
        ("predict {runs}/tagger good -o missing/out", "missing/out: No such file"),
    ],
)
def test_invalid_input_gives_a_one_line_error(runs, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    Path("good").write_text(DEV.read_text())
    Path("cycle").write_text(DEV.read_text().replace("\t0\troot", "\t1\troot"))
    Path("unlabelled").write_text(replace_fields(DEV.read_text(), "_", UPOS))
    assert re.fullmatch(f"error: .*{message}.*", run_command(*(word.format(runs=runs) for word in command.split())))
    assert not list(tmp_path.rglob("model.json"))


def test_version_is_that_of_the_project(capsys):
    assert run_command("--version") is None
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert capsys.readouterr().out == f"treeler-torch {version}\n"


def test_the_closing_line_names_the_gold_inputs(tmp_path, capsys):
    for config, has_gold_inputs in [("pos", False), ("parser-first-order", True)]:
        files = ["--train", DEV, "--dev", DEV, "--out", tmp_path / config]
        assert run_command("train", config, *files, "epochs=1", "hash_bits=10") is None
        assert ("with gold tags as input: UPOS" in capsys.readouterr().out) == has_gold_inputs


def test_help_imports_no_torch():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "train.py", "--help"], capture_output=True, text=True
    )
    assert "treeler train" in run.stdout
    assert not re.search(r"\| +(torch|numba)$", run.stderr, re.MULTILINE)
