from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

import treeler_torch as tt
from tests.nn.random_layers import BIO, enumerate_sequences, make_crf


class ForeignCRF(torch.nn.Module):
    """The parameters of pytorch-crf's layer, in its order."""

    def __init__(self, label_count):
        super().__init__()
        self.start_transitions, self.end_transitions = map(torch.nn.Parameter, torch.randn(2, label_count))
        self.transitions = torch.nn.Parameter(torch.randn(label_count, label_count))


def test_pytorch_crf_weights_load_and_give_its_results():
    torchcrf = pytest.importorskip("torchcrf")
    peer, model = (torch.nn.ModuleDict({"crf": crf}) for crf in (torchcrf.CRF(5, batch_first=True), tt.nn.CRF(5)))
    for parameter in peer.parameters():
        parameter.data.normal_()
    model.load_state_dict(peer.state_dict())
    emissions, tags = torch.randn(3, 6, 5), torch.randint(5, (3, 6))
    mask = torch.arange(6) < torch.tensor([6, 1, 4])[:, None]
    for reduction in ("none", "sum", "mean", "token_mean"):
        assert_close(model.crf.loss(emissions, tags, mask, reduction), -peer.crf(emissions, tags, mask, reduction))
    assert [row[row >= 0].tolist() for row in model.crf.decode(emissions, mask)] == peer.crf.decode(emissions, mask)


@pytest.mark.parametrize("has_start_and_end", [True, False])
@pytest.mark.parametrize("labels", [5, BIO])
def test_allennlp_weights_decode_under_their_constraints(labels, has_start_and_end):
    source = make_crf(5).requires_grad_(False)
    constraint_mask = torch.ones(7, 7)  # index 5 is the start, and 6 the end
    constraint_mask[[0, 3, 4, 5], 2] = constraint_mask[[0, 1, 2, 5], 4] = constraint_mask[3, 6] = 0
    state = {"transitions": source.transitions, "_constraint_mask": constraint_mask}
    if has_start_and_end:
        state |= {"start_transitions": source.start, "end_transitions": source.end}
    else:
        source.start.zero_(), source.end.zero_()
    loaded, reloaded = tt.nn.CRF(labels), tt.nn.CRF(labels)
    loaded.load_state_dict(state)
    reloaded.load_state_dict(loaded.state_dict())

    for emissions in 3 * torch.randn(8, 3, 5):
        sequences, scores = enumerate_sequences(
            source, emissions, lambda tags: all(constraint_mask[pair] for pair in pairwise([5, *tags, 6]))
        )
        assert reloaded.decode(emissions[None]).tolist() == [list(sequences[scores.argmax()])]
    assert (loaded.transitions[0, 2] == source.transitions[0, 2]) == (labels == BIO)


def test_from_pretrained_loads_foreign_names_into_either_layer(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Config(transformers.PreTrainedConfig):
        model_type = "foreign-tagger"

    class Tagger(transformers.PreTrainedModel):
        config_class = Config

        def __init__(self, config, layer_class):
            super().__init__(config)
            self.head = layer_class(3)
            self.post_init()

    original = Tagger(Config(), ForeignCRF)
    expected = [original.head.transitions, original.head.start_transitions, original.head.end_transitions]
    original.save_pretrained(tmp_path / "original")
    Tagger.from_pretrained(tmp_path / "original", tt.nn.CRF).save_pretrained(tmp_path / "converted")
    assert_close(list(Tagger.from_pretrained(tmp_path / "converted", tt.nn.CRF).parameters()), expected)
    assert_close(Tagger.from_pretrained(tmp_path / "original", ForeignCRF).state_dict(), original.state_dict())


def test_from_pretrained_initialises_only_the_missing_parameters(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")

    class Tagger(transformers.PreTrainedModel):
        config_class = type("Config", (transformers.PreTrainedConfig,), {"model_type": "tagger-and-parser"})

        def __init__(self, config):
            super().__init__(config)
            self.crf, self.parser = make_crf(), tt.nn.BiaffineParser(4, 2, arc_size=3, label_size=3)
            self.post_init()

    original = Tagger(Tagger.config_class())
    original.save_pretrained(tmp_path, state_dict={"crf.start": original.crf.start})
    monkeypatch.setattr(torch, "empty_like", lambda tensor, **options: torch.full_like(tensor, torch.nan, **options))
    loaded = Tagger.from_pretrained(tmp_path)
    assert loaded.crf.start.equal(make_crf().start)
    assert not loaded.crf.transitions.any() and not loaded.parser.root.any()
    assert 0 < loaded.parser.part_scorer.weight.std() < 1
