import json
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_bilstm_fits_its_training_set(run):
    treebank = EXAMPLES / "sample" / "dev.conllu"
    scores = dict(map(str.split, run("bilstm_tagger_and_parser.py", treebank, treebank).splitlines()))
    assert float(scores["UPOS"]) > 90 and float(scores["LAS"]) > 90


@pytest.mark.parametrize(("kind", "crf"), [("bert", True), ("bert", False), ("distilbert", True)])
def test_a_transformer_learns_entities_and_finds_them_in_text(run, tmp_path, kind, crf):
    from tests.nn.tiny_encoders import save_encoder

    save_encoder(tmp_path / "encoder", kind)
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.conll").write_text("Ada\tB-PER\nKing\tI-PER\nsang\tO\n\t\nso\tO\nAda\tB-PER\n\n" * 10)
    options = ["--encoder", tmp_path / "encoder", "--frozen-layers", 0, "--batch-size", 2, "--lr", 0.03]
    run("transformer_ner.py", tmp_path, tmp_path / "model", *options, "--crf" if crf else "--no-crf")
    scores = json.loads((tmp_path / "model" / "scores.json").read_text())
    assert (scores["test_f1"], scores["test_illegal_sequences"]) == (100, 0)
    if crf:
        start, end, kind, _, name = run("entities_in_text.py", tmp_path / "model", "Ada  King sang").split("\t")
        assert (start, end, kind, name) == ("0", "9", "PER", "Ada  King\n")
