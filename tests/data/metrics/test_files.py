import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from udtools import udeval

from treeler_torch.data.corpus import Column, Prediction
from treeler_torch.data.formats.raw_text import stream_text
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.data.metrics import Counts, compute_accuracy, compute_attachment_scores
from treeler_torch.data.metrics.files import score_files
from treeler_torch.data.trees import parse_gold_heads
from treeler_torch.errors import InputError

ROOT = Path(__file__).parents[3]
GOLD = "Acme\tB-ORG\nCorp\tI-ORG\nrose\tO\n\nWayne\tB-PER\nleft\tO\n"


def compute_udeval_scores(gold, system, metrics=("UPOS", "UAS", "LAS")):
    official = udeval.evaluate(udeval.load_conllu_file(str(gold)), udeval.load_conllu_file(str(system)))
    return {metric: pytest.approx(100 * official[metric].f1) for metric in metrics}


def build_chain_heads(corpus):
    return np.concatenate([np.arange(length) for length in corpus.lengths])


@pytest.fixture
def score(tmp_path):
    def score(gold, predicted, name="", **options):
        (tmp_path / f"gold{name}").write_text(gold)
        (tmp_path / f"predicted{name}").write_text(predicted)
        return score_files(tmp_path / f"gold{name}", tmp_path / f"predicted{name}", **options)

    return score


@pytest.mark.parametrize("name", ["examples/sample/train.conllu", "../shared/data/ud_wo_wtb/dev.conllu"])
def test_scores_equal_udevals(tmp_path, name):
    if not (ROOT / name).exists():
        pytest.skip("the corpora are not here")
    gold = read_tokens(ROOT / name)
    random = np.random.default_rng(0)

    def corrupt(column, wrong):
        return Column.from_values(wrong(value) if random.random() < 0.4 else value for value in column.tolist())

    tags = corrupt(gold["upos"], lambda _: "NOUN")
    relations = corrupt(gold["deprel"], lambda right: random.choice(["nmod", "nsubj:pass", f"{right.split(':')[0]}:x"]))
    heads = np.where(
        np.repeat(random.random(len(gold)) < 0.5, gold.lengths), build_chain_heads(gold), parse_gold_heads(gold)
    )
    system = tmp_path / "system.conllu"
    system.write_bytes(
        gold.serialize_prediction(Prediction({"upos": tags, "head": Column(heads, range(200)), "deprel": relations}))
    )

    official = compute_udeval_scores(ROOT / name, system)
    trees = compute_attachment_scores(parse_gold_heads(gold), gold["deprel"], heads, relations)
    assert {"UPOS": compute_accuracy(gold["upos"], tags), **trees} == official
    assert {metric: score_files(ROOT / name, system).metrics[metric] for metric in official} == official


def test_scores_match_udeval_for_different_tokenization(corpora, tmp_path):
    gold, system = corpora / "ud_en_ewt/dev.conllu", tmp_path / "system.conllu"
    (text,) = stream_text(" ".join(line[9:] for line in gold.read_text().split("\n") if line.startswith("# text = ")))
    tags, relations = (Column(np.zeros(text.word_count, np.int32), [label]) for label in ("NOUN", "punct"))
    system.write_bytes(
        text.serialize_prediction(
            Prediction({"upos": tags, "head": Column(build_chain_heads(text), range(999)), "deprel": relations})
        )
    )
    assert text.word_count != read_tokens(gold).word_count
    metrics = score_files(gold, system).metrics
    assert metrics == compute_udeval_scores(gold, system, metrics)
    assert list(metrics) == ["Tokens", "Sentences", "Words", "UPOS", "UAS", "LAS"]


@pytest.mark.parametrize(
    ("system", "published"),
    {
        "uh_ritual": 41.86,
        "spinningbytes.txt": 40.78,
        "sjtu_adapt.txt": 40.42,
        "arcada": 39.98,
        "flytxt": 38.35,
        "mic-cis.txt": 37.06,
        "drexel_cci": 26.30,
    }.items(),
)
def test_entity_scores_are_the_published_ones(corpora, system, published):
    report = score_files(corpora / "wnut17/test.conll", corpora / "wnut17/submissions" / system)
    assert round(report.metrics["F1"], 2) == published


@pytest.mark.parametrize(
    "predicted",
    [
        "Acme B-ORG\nCorp E-ORG\nrose O\n\nWayne S-LOC\nleft O\n",
        "Acme B-ORG B-ORG\nCorp I-ORG I-ORG\nrose O O\n\nWayne B-PER B-LOC\nleft O O\n",
        '{"form": ["Acme", "Corp", "rose"], "entity": ["I-ORG", "I-ORG", "O"]}\n'
        '{"form": ["Wayne", "left"], "entity": ["I-LOC", "O"]}\n',
    ],
)
def test_prediction_may_have_another_scheme_and_layout(score, predicted):
    assert score(GOLD, predicted).counts == {"LOC": Counts(0, 1, 0), "ORG": Counts(1, 1, 1), "PER": Counts(1, 0, 0)}


def test_plain_tags_get_an_accuracy(score):
    assert score("a DT\ncat NN\n", "a DT DT\ncat NN VB\n").metrics == {"UPOS": 50}
    assert score("a DT O\ncat NN O\n", "a DT O\ncat VB O\n", target="xpos").metrics == {"XPOS": 50}


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (GOLD.replace("rose\tO\n", ""), r"predicted:1: this sentence has 2 words, but that of .*gold:1 has 3"),
        (GOLD.partition("\n\n")[0], r"gold:5: the other file ends before this sentence"),
        (GOLD.replace("e\t", "a\t"), r"predicted:1: 'Acma' is 'Acme' in .*gold:1"),
        (GOLD.replace("B-PER", "PER"), r"predicted:5: 'PER' is not an entity tag"),
        ("Acme\nCorp\nrose\n\nWayne\nleft\n", "do not both fill"),
    ],
)
def test_mismatched_prediction_is_rejected(score, predicted, message):
    with pytest.raises(InputError, match=message):
        score(GOLD, predicted)


def test_command_reads_standard_input_and_imports_no_torch():
    gold = ROOT / "examples/sample/dev.conllu"
    command = [sys.executable, "-X", "importtime", "-m", "treeler_torch", "score", gold, "-"]
    run = subprocess.run(command, input=gold.read_text(), capture_output=True, text=True, check=True, cwd=ROOT)
    assert run.stdout.endswith("UAS 100.00  LAS 100.00\n")
    assert " torch\n" not in run.stderr


@pytest.mark.parametrize(
    ("name", "gold", "metric"),
    [
        (".csv", "text,label\nIt rose.,A\nIt fell.,B\n", "accuracy"),
        (".tsv", "text\tlabel\nIt rose.\tA\nIt fell.\tB\n", "accuracy"),
        (".jsonl", '{"text": "It rose.", "label": "A"}\n{"text": "It fell.", "label": "B"}\n', "accuracy"),
        (".jsonl", '{"tokens": ["It", "rose"], "upos": ["A", "B"]}\n', "UPOS"),
        (".tsv", "It\tA\nrose\tB\n", "UPOS"),
        ("", "1\tA(e1,e2)\n2\tC(e1,e2)\n", "macro F1"),
        ("", "(A (B (PRP It)) (VBD rose))\n", "F1"),
    ],
)
def test_gold_files_format_chooses_the_scorer(score, name, gold, metric):
    assert score(gold, gold.replace("A", "B"), name).metrics[metric] == 50


@pytest.mark.parametrize("key", ["tags", "pos_tags", "upos"])
def test_parts_of_speech_in_json_lines_are_scored_under_any_usual_key(score, key):
    gold = {"tokens": ["Dogs", "bark"], key: ["NOUN", "VERB"]}
    assert score(json.dumps(gold), json.dumps(gold | {"upos": ["NOUN", "NOUN"]})).metrics == {"UPOS": 50}


@pytest.mark.slow
def test_command_escapes_labels_that_the_terminal_cannot_show(write_file):
    path = write_file("tags", "a\tΡΗΜΑ\nb\tX\x1b[2JY\n")
    command, environment = [sys.executable, "-m", "treeler_torch", "score", path, path], {"PYTHONIOENCODING": "ascii"}
    output = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True, cwd=ROOT).stdout
    assert rb"\u03a1" in output
    assert rb"X\x1b[2JY" in output
