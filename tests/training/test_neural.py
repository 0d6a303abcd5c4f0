import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.pretrained import save_tiny_bert
from treeler_torch.data.batch import Batch
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.errors import InputError
from treeler_torch.workflows import Model, load, train
from treeler_torch.workflows.config import read_config

SAMPLE = Path(__file__).parents[2] / "examples/sample"
TRAIN, DEV = SAMPLE / "train.conllu", SAMPLE / "dev.conllu"
BILSTM = {"kind": "bilstm", "embedding_size": 16, "hidden_size": 24, "layers": 1, "dropout": 0.1}
BIAFFINE = {"arc_size": 24, "label_size": 16, "dropout": 0}
QUICK = {"epochs": 12, "batch_size": 8, "neural_learning_rate": 0.02}


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("pos-bilstm", {"learner": "max-margin"}),
        ("parser-bilstm", {"biaffine": BIAFFINE}),
        ("parser-bilstm", {"biaffine": BIAFFINE, "projective": True}),
    ],
)
def test_a_bilstm_learns_and_loads_back(tmp_path, config, overrides):
    metrics = train(config, train=TRAIN, dev=TRAIN, out=tmp_path, overrides=QUICK | {"encoder": BILSTM} | overrides)
    assert load(tmp_path).evaluate(TRAIN) == metrics
    assert min(metrics.values()) > 85
    assert min(load(tmp_path).evaluate(DEV).values()) > 55


@pytest.mark.parametrize("config", ["pos-transformer", "parser-transformer"])
def test_a_transformer_is_tuned_and_opens_without_its_source(tmp_path, config):
    source, out = save_tiny_bert(tmp_path / "bert"), tmp_path / "model"
    overrides = {"encoder.model": source, "epochs": 2} | ({"biaffine": BIAFFINE} if "parser" in config else {})
    metrics = train(config, train=DEV, dev=DEV, out=out, overrides=overrides)
    pretrained = sys.modules["transformers"].AutoModel.from_pretrained(source).embeddings.word_embeddings.weight.clone()
    shutil.rmtree(source)

    model = load(out)
    assert model.evaluate(DEV) == metrics
    # Adam moves a weight by about its rate at each step, and the pretrained rate is 5e-5.
    assert 1e-5 < (model.task.encoder.model.embeddings.word_embeddings.weight - pretrained).abs().max() < 2e-4
    assert {len(column) for column in model.predict([["unbelievably"] * 60])[0].values()} == {60}
    assert sorted(path.suffix for path in out.glob("*.*")) == [".json", ".json", ".safetensors"]

    (path,) = out.glob("vocabulary-*")
    path.write_bytes(path.read_bytes().replace(b"##a", b"##A"))
    with pytest.raises(InputError, match=r"vocabulary-\w+\.json: the file is damaged"):
        load(out)


@pytest.mark.parametrize("config", ["pos", "parser-first-order"])
def test_sparse_and_neural_scores_are_summed(tmp_path, config):
    train(config, train=DEV, out=tmp_path, overrides={"encoder": BILSTM, "hash_bits": 14, "epochs": 2})
    both, corpus = load(tmp_path).task, read_tokens(DEV)

    def scores(task):
        problems = task.eval().problems(task.encode(corpus), task.targets(corpus), Batch(corpus, np.arange(3)))
        return [structure.scores[0] for structure, _ in problems]

    def scores_without(changes):
        task = type(both)(both.settings.model_copy(update=changes), both.vocabulary)
        shared = {name: weights for name, weights in both.state_dict().items() if not name.startswith("transitions")}
        task.load_state_dict(shared, strict=False)
        return scores(task)

    sparse = scores_without({"encoder": None})
    neural = scores_without({key: [] for key in type(both.settings).model_fields if key.endswith("features")})
    for total, one, other in zip(scores(both), sparse, neural, strict=True):
        assert min(part.nan_to_num(neginf=0).abs().max() for part in (one, other)) > 0.01
        torch.testing.assert_close(total, one + other)


def test_the_seed_decides_the_weights(tmp_path):
    def weights(seed):
        overrides = {"encoder": BILSTM, "epochs": 1, "seed": seed}
        train("pos-bilstm", train=DEV, out=tmp_path, overrides=overrides, overwrite=True)
        return next(tmp_path.glob("*.safetensors")).read_bytes()

    assert weights(1) == weights(1) != weights(2)


def test_a_neural_parser_refuses_input_without_its_columns():
    kind, settings, _ = read_config("parser-bilstm", {"encoder": BILSTM, "ignore": ["upos"]})
    assert "upos" not in kind.from_corpus(settings, read_tokens(DEV)).encoder.embeddings
    kind, settings, _ = read_config("parser-bilstm", {"encoder": BILSTM})
    with pytest.raises(InputError, match="trained on UPOS"):
        Model(kind.from_corpus(settings, read_tokens(DEV))).predict([["Dogs", "bark"]])


def test_the_linear_path_loads_nothing_that_only_neural_scorers_need(tmp_path):
    script = f"""
import sys
from treeler_torch.workflows import Model, load, train
train("parser-first-order", train={str(DEV)!r}, out={str(tmp_path)!r}, overrides=["epochs=1", "hash_bits=10"])
load({str(tmp_path)!r}).evaluate({str(DEV)!r})
print(sorted({{"torch._dynamo", "transformers"}} & sys.modules.keys()))  # making a torch optimiser imports the first
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
