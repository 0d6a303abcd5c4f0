"""Runs each page's Python and shell blocks, top to bottom, in a temporary directory.

The sample replaces the corpora, and a tiny random encoder replaces each pretrained one.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import treeler_torch as tt
from treeler_torch.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PRETRAINED = {"FacebookAI/roberta-base": "roberta", "google-bert/bert-base-cased": "bert"}
TREEBANKS = ["ud_en_ewt", "ud_af_afribooms", "ud_cs_cltt", "ud_vi_vtb", "ud_wo_wtb"]
CORPUS_SAMPLES = {
    "craft": ("mrg", "train.mrg", "dev.mrg"),
    "fire": ("json", "finance.jsonl", "finance.jsonl"),
    "semeval2010_task8": ("txt", "nominals.txt", "nominals.txt"),
    "uner_da_ddt": ("iob2", "entities.conll", "entities.conll"),
    **dict.fromkeys(TREEBANKS, ("conllu", "train.conllu", "dev.conllu")),
}
# These install, test, time or serve, and torchrun has a test of its own.
SKIPPED_COMMANDS = ("git ", "cd ", "pip ", "make ", "pytest ", "tensorboard ", "torchrun ", "python -m benchmarks")


def find_code_blocks(page):
    return re.findall(r"^```(python|sh)\b[^\n]*\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_shell(block):
    if "<<" in block:  # a here-document spans lines
        return run_in_bash(block)
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if not words or line.startswith(SKIPPED_COMMANDS) or ("cuda" in line and not torch.cuda.is_available()):
            continue
        if words[0] != "treeler" or {"|", "<", ">"} & set(words):
            run_in_bash(line)
            continue
        is_slow = words[1] == "experiment" or (words[1] == "train" and re.search("bilstm|transformer", line))
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*words[1:], *["epochs=1", "hash_bits=14"] * bool(is_slow)])
    return None


def run_in_bash(script):
    functions = f'python() {{ "{sys.executable}" "$@"; }}; treeler() {{ python -m treeler_torch "$@"; }}\n'
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run(["bash", "-eo", "pipefail", "-c", functions + script], check=True, env=environment)


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for corpus, (suffix, train, held_out) in CORPUS_SAMPLES.items():
        Path("corpora", corpus).mkdir(parents=True)
        for split, sample in {"train": train, "dev": held_out, "test": held_out}.items():
            Path("corpora", corpus, f"{split}.{suffix}").symlink_to(ROOT / "examples/sample" / sample)
    code = "".join(block for _, block in find_code_blocks(page))
    for name, kind in PRETRAINED.items():
        if name in code:
            from tests.nn.tiny_encoders import save_encoder

            save_encoder(Path(name), kind)

    namespace = {"__name__": __name__}
    for language, block in find_code_blocks(page):
        if language == "sh":
            run_shell(block)
        else:
            exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_targets(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_api_reference_is_up_to_date_and_complete():
    pytest.importorskip("transformers")
    pytest.importorskip("sklearn")
    built = runpy.run_path(ROOT / "docs/build_api.py")["build_page"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == built, "run python docs/build_api.py"
    assert [name for name in dir(tt) if f"`tt.{name}" not in built] == []
