import itertools

import numpy as np
import pytest
import torch

from tests.devices import ACCELERATORS
from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Sentences
from treeler_torch.errors import InputError
from treeler_torch.tasks.parser.settings import ParserSettings
from treeler_torch.tasks.parser.targets import find_nearest_projective_heads
from treeler_torch.tasks.parser.task import Parser
from treeler_torch.training.loop import Trainer
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows import Model
from treeler_torch.workflows.config import read_config
from treeler_torch.workflows.recipes import fit
from treeler_torch.workflows.run import Run

CROSSING = {
    "form": ["letters", "came", "today", "about", "it"],
    "head": ["2", "0", "2", "5", "1"],
    "deprel": ["nsubj", "root", "obl", "case", "nmod"],
}


def create_parser(**settings):
    settings = ParserSettings(
        arc_features=["head.form mod.form"], label_features=["mod.form"], hash_bits=14, **settings
    )
    return Parser.from_corpus(settings, Sentences([CROSSING]))


def is_tree(heads):
    def reaches_root(word, steps):
        return word == 0 or (steps > 0 and reaches_root(heads[word - 1], steps - 1))

    return heads.count(0) == 1 and all(reaches_root(word, len(heads)) for word in heads)


def is_projective(heads):
    spans = [sorted(arc) for arc in enumerate(heads, start=1)]
    return not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(spans, 2))


def test_the_nearest_projective_tree_keeps_as_many_gold_arcs_as_any():
    trees = np.array([heads for heads in itertools.product(range(6), repeat=5) if is_tree(heads)])
    projective = np.array([heads for heads in trees if is_projective(heads)])
    corpus = Sentences([{"form": ["w"] * 5}] * len(trees))
    for gold, actual in zip(trees, find_nearest_projective_heads(corpus, trees.ravel()).reshape(-1, 5), strict=True):
        assert actual.tolist() in projective.tolist()
        assert (actual == gold).sum() == (projective == gold).sum(1).max()


@pytest.mark.parametrize(("projective", "heads"), [(False, [2, 0, 2, 5, 1]), (True, [2, 0, 2, 5, 2])])
def test_only_the_non_projective_parser_learns_a_crossing_arc(projective, heads):
    parser = create_parser(projective=projective)
    Trainer(parser, TrainingSettings(), Sentences([CROSSING])).fit()
    assert Model(parser).predict([CROSSING["form"]]) == [CROSSING | {"head": heads}]


def test_whatever_the_weights_only_the_top_word_is_labelled_root():
    parser = create_parser()
    parser.labels.weights.copy_(torch.randn(len(parser.labels.weights), generator=torch.Generator().manual_seed(0)))
    for sentence in Model(parser).predict([list("abcdefgh"), list("ijk"), ["l"]]):
        assert [relation == "root" for relation in sentence["deprel"]] == [head == 0 for head in sentence["head"]]


def test_scores_that_are_nan_give_an_error_and_not_a_tree():
    parser = create_parser()
    parser.arcs.weights.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        Model(parser).predict([["a", "b"]])


def test_the_length_limit():
    model = Model(create_parser())
    assert is_tree(model.predict([["word"] * 520])[0]["head"])
    with pytest.raises(InputError, match="sentence 2: a sentence of 1,001 words; a parser takes 1,000 at most"):
        model.predict([["word"], ["word"] * 1001])


SECOND_ORDER = {
    "task": "parser",
    "hash_bits": 14,
    "pruner_features": ["head.form mod.form"],
    "min_marginal": 0,
    "arc_features": ["head.form mod.form"],
    "sibling_features": ["sibling.form mod.form"],
    "grandchild_features": ["head.form grandchild.form"],
    "label_features": ["mod.form"],
    "lift_features": ["mod.form"],
}


def train_model(sentences, **keys):
    return Model(fit(Run(), read_config(SECOND_ORDER | keys), Sentences(sentences), None))


@pytest.mark.parametrize("learner", ["perceptron", "max-margin", "log-linear"])
@pytest.mark.parametrize("without", [[], ["grandchild_features"], ["grandchild_features", "sibling_features"]])
def test_every_factorization_learns_a_crossing_arc_by_lifting_it(learner, without):
    model = train_model([CROSSING] * 8, learner=learner, **{key: [] for key in without})
    assert model.predict([CROSSING["form"]]) == [CROSSING | {"head": [2, 0, 2, 5, 1]}]


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
def test_second_order_on_a_device_and_with_an_encoder(device):
    encoder = {"kind": "bilstm", "embedding_size": 4, "hidden_size": 4, "layers": 1}
    model = train_model([CROSSING] * 8, encoder=encoder, device=device, learner="log-linear", epochs=4)
    assert model.predict([CROSSING["form"]])[0]["head"] == [2, 0, 2, 5, 1]


def test_prediction_prunes_more_than_training():
    parser, corpus = train_model([CROSSING], prediction_min_marginal=0.6).task, Sentences([CROSSING])
    assert (parser.encode(corpus)["candidates"] >= 0).sum(1).max() <= 2
    assert (parser.encode_for_training(corpus)["candidates"] >= 0).sum(1).min() > 2


def test_a_treebank_with_several_roots_gives_a_parser_with_several():
    sentence = {"form": ["go", "home", "!"], "head": ["0", "1", "0"], "deprel": ["Pred", "Adv", "AuxK"]}
    assert train_model([sentence] * 8).predict([sentence["form"]]) == [sentence | {"head": [0, 1, 0]}]


def test_probabilities_are_sums_over_the_k_best_trees():
    model = train_model([CROSSING], lift_features=[], learner="log-linear", epochs=2)
    long, short = model.predict([CROSSING["form"][:4], ["it"]], probabilities=True, k_best=40)
    assert [tree["probability"] for tree in short["k_best"]] == [1]
    assert len({tuple(tree["head"]) for tree in long["k_best"]}) == 30  # all the projective trees
    assert long["k_best"][0]["head"] == long["head"]
    for word, head in enumerate(long["head"]):
        total = sum(tree["probability"] for tree in long["k_best"] if tree["head"][word] == head)
        assert long["probabilities"]["head"][word] == pytest.approx(total, abs=2e-3)
        assert 0 < long["probabilities"]["deprel"][word] <= long["probabilities"]["head"][word]


def test_a_relation_unseen_in_training_is_no_target():
    assert create_parser().targets(Sentences([CROSSING | {"deprel": ["new"] * 5}]))["relations"].tolist() == [-1] * 5


def test_a_long_sentence_pads_no_others_in_a_second_order_step():
    corpus = Sentences([{"form": ["w"] * length} for length in (5, 500, 6)])
    chunks = train_model([CROSSING]).task.split_batch(Batch(corpus, np.arange(3)), corpus)
    assert [chunk.lengths.tolist() for chunk in chunks] == [[500], [6, 5]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"projective": False}, "needs projective=true"),
        ({"pruner_features": []}, "set pruner_features too"),
        ({"gold_weights": False}, "set own_tags"),
        ({"sibling_features": ["grandchild.form"]}, "role"),
        ({"lift_features": ["mod.deprel"]}, "deprel"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        read_config(SECOND_ORDER | keys)
