import gc
import gzip
import io
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from udtools.validator import Validator

from treeler_torch.cli import main
from treeler_torch.data.corpus import Prediction
from treeler_torch.data.files import Source
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.data.metrics.files import score_files
from treeler_torch.errors import InputError
from treeler_torch.workflows import load, train

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples/sample"
DEV = SAMPLE / "dev.conllu"
TEXT = "The firm sold two boats.  Mr. Wayne didn't buy them.\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory, treebank = tmp_path_factory.mktemp("runs"), read_tokens(SAMPLE / "train.conllu")
    rows = [zip(each["form"], each["upos"], strict=True) for each in treebank.to_records(Prediction({}))]
    lines = ["".join(f"{form} {tag} {'I-X' if tag == 'NOUN' else 'O'}\n" for form, tag in row) for row in rows]
    (directory / "entities.conll").write_text("\n".join(lines))
    small = ["hash_bits=14", "epochs=2", "min_steps=30"]
    train("pos", train=SAMPLE / "train.conllu", out=directory / "pos", overrides=small)
    train("parser-first-order", train=SAMPLE / "train.conllu", out=directory / "parser", overrides=small)
    train("ner", train=directory / "entities.conll", out=directory / "ner", overrides=small)
    return directory


@pytest.fixture(scope="module")
def tagger(runs):
    return load(runs / "pos")


@pytest.fixture
def treeler(monkeypatch, capsysbinary):
    def treeler(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        assert not stop.value.code
        return capsysbinary.readouterr().out

    return treeler


@pytest.fixture
def small_chunks(monkeypatch):
    chunks = Source.iter_chunks
    monkeypatch.setattr("treeler_torch.data.files._BLOCK_BYTES", 1_000)
    monkeypatch.setattr(Source, "iter_chunks", lambda source, boundary: chunks(source, boundary, lines=20))


def test_text_words_and_files_get_the_same_predictions(tagger, tmp_path):
    options = {"probabilities": True, "k_best": 2}
    first, second = sentences = tagger.predict(TEXT, **options)
    assert second["text"] == "Mr. Wayne didn't buy them."
    assert [TEXT[start:end] for start, end in zip(second["start"], second["end"], strict=True)] == second["form"]
    assert first["k_best"][0]["upos"] == first["upos"] != first["k_best"][1]["upos"]
    for given in (first["form"], first["text"], {"form": tuple(first["form"])}):
        assert tagger.predict([given])[0]["upos"] == first["upos"]

    (tmp_path / "in").write_text(TEXT)
    tagger.predict_file(tmp_path / "in", tmp_path / "out.jsonl", **options)
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == sentences
    assert tagger.predict(" \n") == []


@pytest.mark.parametrize("options", [[], ["--probabilities", "--k-best", 3]])
def test_commands_pipe_raw_text_into_valid_conllu(runs, treeler, tmp_path, options):
    data = (TEXT + "\nA cafe\u0301 | \u00a0 #1 _").encode()
    for model in ("pos", "parser", "ner"):
        data = treeler("predict", runs / model, "-", *options, stdin=data)
    (tmp_path / "out.conllu").write_bytes(data)
    assert Validator(lang="en", level=1).validate_files([str(tmp_path / "out.conllu")]).passed()
    corpus = read_tokens(tmp_path / "out.conllu")
    assert not any("_" in corpus[name].values for name in ("upos", "head", "deprel", "entity"))


@pytest.mark.parametrize("options", [[], ["--jsonl"], ["--probabilities", "--k-best", 2]])
@pytest.mark.parametrize("model", ["pos", "parser", "ner"])
def test_evaluate_agrees_with_the_score_of_the_output(runs, treeler, tmp_path, model, options):
    gold = runs / "entities.conll" if model == "ner" else DEV
    (tmp_path / "out").write_bytes(treeler("predict", runs / model, gold, *options))
    evaluated = json.loads(treeler("evaluate", runs / model, gold, "--json", "--by-label"))
    report = score_files(gold, tmp_path / "out", target="upos" if model == "pos" else None)
    assert {label: row["correct"] for label, row in evaluated.pop("labels").items()} == {
        label: counts.correct for label, counts in report.counts.items()
    }
    assert evaluated == pytest.approx({name: report.metrics[name] for name in evaluated})


def test_evaluate_prints_a_table_and_takes_labels_unseen_in_training(runs, treeler):
    lines = treeler("evaluate", runs / "pos", "-", stdin=b"The\tDET\nfirm\tNEW\n").decode().splitlines()
    assert lines[0].split() == ["label", "precision", "recall", "F1", "gold", "predicted", "correct"]
    assert (lines[2].split(), lines[-1]) == (["NEW", "0.00", "0.00", "0.00", "1", "0", "0"], "UPOS 50.00")


def test_read_as_overrides_detection(runs, treeler):
    assert treeler("predict", runs / "pos", "-", stdin=b"The\nfirm\n") == b"The\tDET\nfirm\tNOUN\n"
    assert b"# text = The firm\n" in treeler("predict", runs / "pos", "-", "--read-as", "text", stdin=b"The\nfirm\n")


def test_chunked_output_is_identical_and_chunks_are_freed(tagger, tmp_path, request, monkeypatch):
    tagger.predict_file(DEV, tmp_path / "whole")
    request.getfixturevalue("small_chunks")
    annotate, seen, alive = tagger.task.annotate, [], []

    def record_and_annotate(corpus, *options):
        seen.append(weakref.ref(corpus))
        alive.append(sum(chunk() is not None for chunk in seen))
        return annotate(corpus, *options)

    monkeypatch.setattr(tagger.task, "annotate", record_and_annotate)
    request.addfinalizer(gc.enable)
    gc.disable()
    tagger.predict_file(DEV, tmp_path / "chunks")
    assert (tmp_path / "chunks").read_bytes() == (tmp_path / "whole").read_bytes()
    assert len(seen) > 3
    assert max(alive) <= 2


def test_error_in_late_chunk_leaves_the_output_file_unchanged(tagger, tmp_path, small_chunks):
    text = DEV.read_text() + "1\tbroken\n"
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=f"file:{len(text.splitlines())}: "):
        tagger.predict_file(tmp_path / "file", tmp_path / "file")
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_full_disk_is_reported(tagger):
    with pytest.raises(OSError, match=r"No space left.*/dev/full"):
        tagger.predict_file(DEV, "/dev/full")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_threads_and_forked_workers_share_a_model(runs, tagger):
    parser = load(runs / "parser")

    def parse(copies):
        return parser.predict(tagger.predict(TEXT * copies), probabilities=True)

    sizes = [1, 40, 3, 25] * 2
    expected = list(map(parse, sizes))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(parse, sizes)) == expected

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=lambda: results.put(parse(40)), daemon=True)
    worker.start()
    assert results.get(timeout=120) == expected[1]
    worker.join()


def test_install_works_without_writable_kernel_cache(tmp_path):
    package = shutil.copytree(ROOT / "treeler_torch", tmp_path / "treeler_torch", ignore=lambda *_: ["__pycache__"])
    # Permissions do not stop root, so a file stands in the way of each cache directory.
    for directory in {module.parent for module in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__"))
    command = [sys.executable, "-m", "treeler_torch", "score", DEV, DEV]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | blocked, capture_output=True, text=True)
    assert (run.stderr, run.stdout[-11:]) == ("", "LAS 100.00\n")
    assert not list(tmp_path.rglob("*.nbi"))


def test_output_may_not_replace_a_model_file(runs, tagger):
    for path in [runs / "pos/model.json", *(runs / "parser").glob("weights-*")]:
        with pytest.raises(InputError, match="part of a saved model"):
            tagger.predict_file(DEV, path)


@pytest.mark.parametrize(("name", "split", "jsonl"), [("data.json", "#test", False), ("dev.conllu", "", True)])
def test_in_place_output_that_would_lose_data_is_rejected(tagger, tmp_path, name, split, jsonl):
    text = DEV.read_text() if jsonl else json.dumps({"train": [["Dogs"]], "test": [["Cats"]]})
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="would lack some of this file's data"):
        tagger.predict_file(f"{tmp_path / name}{split}", tmp_path / name, jsonl=jsonl)
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


def test_compressed_file_stays_compressed_in_place(tagger, tmp_path):
    tagger.predict_file(DEV, tmp_path / "expected.conllu")
    path = tmp_path / "dev.conllu.gz"
    path.write_bytes(gzip.compress(DEV.read_bytes()))
    tagger.predict_file(path, path)
    assert gzip.decompress(path.read_bytes()) == (tmp_path / "expected.conllu").read_bytes()


@pytest.mark.slow
def test_sigterm_removes_the_temporary_output(runs, tmp_path):
    command = [sys.executable, "-m", "treeler_torch", "predict", runs / "pos", "-", "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=ROOT) as process:
        while process.poll() is None and not any(tmp_path.iterdir()):
            time.sleep(0.05)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert not any(tmp_path.iterdir())
