from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import treeler_torch as tt
from tests.nn.hf.fixtures import MODEL_TYPES, TEXTS, WORDS, make_trainer
from tests.nn.random_layers import BIO
from tests.nn.tiny_encoders import make_config, make_tokenizer, transformers
from treeler_torch.nn.hf import CRFForTokenClassification, encode_words


def test_logits_are_none_only_in_training_steps_of_trainer(make_model, batch):
    model = make_model().train()
    assert model(**batch, num_items_in_batch=9).logits is None
    assert model(**batch).logits is not None
    assert model.eval()(**batch, num_items_in_batch=9).logits is not None


@pytest.mark.parametrize("tokenizer", MODEL_TYPES, indirect=True)
def test_raw_text_decodes_the_chain_that_was_trained_and_evaluated(make_model, tokenizer, examples, batch, tmp_path):
    trainer = make_trainer(make_model(trigrams=True), tokenizer, examples, tmp_path, max_steps=2)
    trainer.train()
    trainer.save_model(tmp_path / "trained")
    evaluated = trainer.predict(examples)
    model = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "trained")

    chain = model.chain(**batch)
    assert evaluated.metrics["test_loss"] == pytest.approx(tt.crf_loss(chain, batch["labels"], "token_mean").item())
    assert (evaluated.predictions.argmax(-1)[chain.mask] == chain.argmax()[chain.mask].numpy()).all()
    actual = model.entities(tokenizer, TEXTS, batch_size=3)
    assert any(actual)
    for row, (entities, text, words) in enumerate(zip(actual, TEXTS, WORDS, strict=True)):
        positions = chain.mask[row].nonzero()[:, 0]
        row_chain = model.chain(**{name: values[row, None] for name, values in batch.items()})
        spans = model.crf.scheme.entities(evaluated.predictions[row].argmax(-1)[positions.numpy()])
        for entity, (entity_type, first, end) in zip(entities, spans, strict=True):
            assert (entity.kind, "".join(text[entity.start : entity.end].split())) == (
                entity_type,
                "".join(words[first:end]),
            )
            probability = row_chain.entity_probability(positions[first], positions[end - 1] + 1, entity_type)
            assert entity.probability == pytest.approx(probability.item(), abs=1e-5)


def test_a_new_crf_starts_at_zero_and_leaves_the_encoder_unchanged(tmp_path, tokenizer):
    model = CRFForTokenClassification.from_encoder(tmp_path, BIO, trigrams=True)
    encoder = transformers.AutoModel.from_pretrained(tmp_path, add_pooling_layer=False)
    assert_close(model.tagger.base_model.state_dict(), encoder.state_dict(), rtol=0, atol=0)
    weights = {name: value for name, value in model.state_dict().items() if not name.startswith("crf.")}
    model.save_pretrained(tmp_path / "without", state_dict=weights)
    for variant in (model, CRFForTokenClassification(model.config), model.from_pretrained(tmp_path / "without")):
        assert [parameter.count_nonzero() for parameter in variant.crf.parameters()] == [0] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_saving_and_loading_is_exact(make_model, batch, tmp_path, dtype):
    model = make_model(trigrams=True, criterion="hinge", dtype=dtype)
    model.save_pretrained(tmp_path / "saved")
    loaded = CRFForTokenClassification.from_pretrained(tmp_path / "saved")
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_close(loaded(**batch).to_tuple(), model(**batch).to_tuple(), rtol=0, atol=0)
    assert_close(loaded(**batch).loss, tt.hinge_loss(model.chain(**batch), batch["labels"], reduction="token_mean"))
    assert loaded.config.id2label == dict(enumerate(BIO))


def test_the_argmax_of_the_logits_is_the_best_sequence(make_model):
    model, inputs = make_model(), {"input_ids": torch.randint(5, 100, (64, 12)), "word_mask": torch.rand(64, 12) < 0.7}
    logits, chain = model(**inputs).logits, model.chain(**inputs)
    best, marginals = chain.argmax()[chain.mask], chain.marginals()[chain.mask]
    assert logits[chain.mask].argmax(-1).equal(best)
    assert not marginals.argmax(-1).equal(best)
    is_confident = marginals.gather(1, best[:, None])[:, 0] > 0.51
    assert_close(logits[chain.mask].softmax(-1)[is_confident], marginals[is_confident])


@pytest.mark.parametrize("side", ["left", "right"])
def test_word_mask_and_labels_give_the_same_logits(make_model, tokenizer, examples, tmp_path, side):
    tokenizer.padding_side = side
    trainer, untagged = (
        make_trainer(make_model(), tokenizer, examples, tmp_path),
        [encode_words(tokenizer, words) for words in WORDS],
    )
    assert_close(trainer.predict(untagged).predictions, trainer.predict(examples).predictions, rtol=0, atol=0)


def test_resuming_and_loading_the_best_model_restore_the_crf(make_model, tokenizer, examples, tmp_path):
    def train(run_name, checkpoint=None, **arguments):
        steps = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "eval_strategy": "steps", "eval_steps": 1}
        model = make_model()
        make_trainer(model, tokenizer, examples, tmp_path / run_name, **steps, **arguments).train(checkpoint)
        return model.state_dict()

    whole = train("whole")
    assert_close(train("resumed", tmp_path / "whole/checkpoint-1"), whole)
    worst = train("worst", load_best_model_at_end=True, metric_for_best_model="loss", greater_is_better=True)
    first, last = (CRFForTokenClassification.from_pretrained(tmp_path / f"worst/checkpoint-{step}") for step in (1, 2))
    assert_close(worst, first.state_dict())
    assert not worst["crf.transitions"].equal(last.crf.transitions)


def test_added_tokens_survive_saving(make_model, tmp_path):
    make_model().save_pretrained(tmp_path / "first")
    for model in (make_model(), CRFForTokenClassification.from_pretrained(tmp_path / "first")):
        model.resize_token_embeddings(310, mean_resizing=False)
        model.save_pretrained(tmp_path / "saved")
        assert_close(model.from_pretrained(tmp_path / "saved").state_dict(), model.state_dict())


def test_labels_renamed_on_loading_reach_the_crf(make_model, tmp_path):
    make_model().save_pretrained(tmp_path / "saved")
    names = ("B-X", "I-X", "B-Y", "I-Y", "O")
    model = CRFForTokenClassification.from_pretrained(tmp_path / "saved", id2label=dict(enumerate(names)))
    assert model.crf.scheme.labels == names and model.config.label2id["O"] == 4


def test_a_trained_classifier_keeps_the_order_of_its_labels(make_model, tmp_path):
    tagger = make_model().tagger
    tagger.save_pretrained(tmp_path / "plain")
    for labels in (None, BIO):
        model = CRFForTokenClassification.from_encoder(tmp_path / "plain", labels)
        assert model.crf.scheme.labels == tuple(BIO)
        assert_close(model.tagger.state_dict(), tagger.state_dict())
    with pytest.raises(ValueError, match="in another order"):
        CRFForTokenClassification.from_encoder(tmp_path / "plain", sorted(BIO))


@pytest.mark.parametrize("tokenizer", MODEL_TYPES, indirect=True)
def test_windows_fit_the_encoder_when_the_tokenizer_has_no_limit(make_model, tokenizer):
    model, texts = make_model(), [WORDS[0] * 10]
    expected = model.entities(tokenizer, texts)
    tokenizer.model_max_length = 10**30
    assert model.entities(tokenizer, texts) == model.entities(tokenizer, texts, window=1000) == expected


def test_empty_texts_with_a_tokenizer_that_adds_no_special_tokens(tmp_path):
    tokenizer = make_tokenizer("roberta")
    tokenizer.backend_tokenizer.post_processor = None
    transformers.AutoModel.from_config(make_config("gpt2")).save_pretrained(tmp_path)
    assert CRFForTokenClassification.from_encoder(tmp_path, BIO).entities(tokenizer, ["", " \n", []]) == [[]] * 3


def test_sentence_weights_scale_the_loss(make_model, batch):
    model, weights = make_model(), torch.tensor([2, 0, 1, 0.5])
    expected = -(model.chain(**batch).log_prob(batch["labels"]) * weights).sum() / sum(map(len, WORDS))
    assert_close(model(**batch, weights=weights).loss, expected)


def test_accumulated_and_checkpointed_steps_match_one_large_batch(make_model, tokenizer, examples, tmp_path):
    models = []
    for steps in (1, 2):
        torch.manual_seed(0)
        models.append(make_model(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0))
        arguments = {"gradient_accumulation_steps": steps, "per_device_train_batch_size": 4 // steps, "max_steps": 1}
        make_trainer(models[-1], tokenizer, examples, tmp_path, activation_checkpointing=steps > 1, **arguments).train()
    assert_close(*(model.state_dict() for model in models))


@pytest.mark.parametrize("tokenizer", MODEL_TYPES, indirect=True)
def test_a_long_text_is_one_chain(make_model, tokenizer):
    # Without layers or positions a subword's scores do not depend on its context, so windows change nothing.
    model = make_model(num_hidden_layers=0).train()
    model.tagger.base_model.embeddings.position_embeddings.weight.data.zero_()
    words = WORDS[0] * 30
    (entities,), (in_small_windows,) = (model.entities(tokenizer, [words], window=size) for size in (None, 5))
    assert model.training

    inputs = encode_words(tokenizer, words)
    scores = model.eval().tagger(torch.tensor(inputs["input_ids"])[:, None]).logits.transpose(0, 1)
    (expected,) = model.crf.entities(scores[:, torch.tensor(inputs["word_mask"]).bool()])
    assert len(expected) >= 30
    for actual in (entities, in_small_windows):
        assert [" ".join(words)[:end].split() for _, _, end, _ in actual] == [words[:end] for _, _, end, _ in expected]
        assert [entity.probability for entity in actual] == pytest.approx([entity[3] for entity in expected], abs=1e-5)


def test_invalid_arguments_are_rejected(make_model, tokenizer, batch, tmp_path):
    make_model().save_pretrained(tmp_path / "saved")
    with pytest.raises(ValueError, match="has a CRF already"):
        CRFForTokenClassification.from_encoder(tmp_path / "saved")
    for labels in (set(BIO), {"B-X": 1, "O": 0}, 5):
        with pytest.raises(TypeError, match="list of names"):
            CRFForTokenClassification.from_encoder(tmp_path, labels)
    with pytest.raises(ValueError, match="one for each subword"):
        make_model()(**{**batch, "labels": batch["labels"][:, :3]})
    with pytest.raises(ValueError, match="batch_size must be"):
        make_model().entities(tokenizer, ["Ada"], batch_size=0)
    with pytest.raises(ValueError, match="label_smoothing_factor"):
        make_model().train()(**tokenizer("Ada", return_tensors="pt"), num_items_in_batch=1)
    with pytest.raises(ValueError, match="from_encoder"):
        CRFForTokenClassification.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="criterion must be one of"):
        make_model(criterion="focal")
    with pytest.raises(TypeError, match="must be a list"):
        make_model().entities(tokenizer, "Ada")
    with pytest.raises(ValueError, match="more than the 2 special tokens"):
        make_model().entities(tokenizer, ["Ada"], window=2)


def test_from_encoder_takes_a_config_and_an_array_of_labels(tokenizer, tmp_path):
    config = transformers.AutoConfig.from_pretrained(tmp_path, hidden_dropout_prob=0.25)
    model = CRFForTokenClassification.from_encoder(tmp_path, np.array(BIO), config=config)
    assert (model.crf.scheme.labels, model.tagger.dropout.p, config.num_labels) == (tuple(BIO), 0.25, 2)
    assert model.tagger.config.label2id == {label: index for index, label in enumerate(BIO)}


def test_config_passes_options_to_the_encoder(make_model, batch, tmp_path):
    make_model().save_pretrained(tmp_path / "saved")
    options = {"classifier_dropout": 0.25, "output_hidden_states": True, "output_attentions": True}
    model = CRFForTokenClassification.from_pretrained(tmp_path / "saved", **options)
    outputs = model(**batch)
    assert (model.tagger.dropout.p, len(outputs.hidden_states), len(outputs.attentions)) == (0.25, 2, 1)
    assert outputs.hidden_states[0].shape[2] == model.config.hidden_size
    model.config.output_hidden_states = False
    assert model(**batch).hidden_states is None

    config = transformers.AutoConfig.from_pretrained(tmp_path / "saved", hidden_dropout_prob=0.5)
    config.save_pretrained(tmp_path / "saved")
    assert CRFForTokenClassification.from_pretrained(tmp_path / "saved").tagger.dropout.p == 0.5


def test_base_model_excludes_the_classifier_and_the_crf(make_model):
    model = make_model()
    model.base_model.requires_grad_(False)
    modules = {name.rpartition(".")[0] for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert modules == {"tagger.classifier", "crf"}


def test_lora_adapter_trains_saves_and_merges_the_crf(make_model, tokenizer, examples, batch, tmp_path):
    peft = pytest.importorskip("peft")
    make_model().save_pretrained(tmp_path / "base")
    base, reloaded_base = (CRFForTokenClassification.from_pretrained(tmp_path / "base") for _ in range(2))
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="TOKEN_CLS", target_modules=["query"]))
    make_trainer(model, tokenizer, examples, tmp_path, max_steps=2).train()
    assert not model.crf.transitions.equal(reloaded_base.crf.transitions)
    model.eval().save_pretrained(tmp_path / "adapter")
    merged = peft.PeftModel.from_pretrained(reloaded_base, tmp_path / "adapter").merge_and_unload()
    assert_close(merged.crf.transitions, model.crf.transitions)
    assert_close(merged(**batch).loss, model(**batch).loss)


@pytest.mark.parametrize(
    "read_logits",
    [
        lambda output: output.logits,
        lambda output: output["logits"],
        lambda output: output[1],
        lambda output: output.get("logits"),
        lambda output: dict(output)["logits"],
        lambda output: list(output.values())[1],
    ],
)
def test_training_computes_logits_only_when_they_are_read(make_model, batch, monkeypatch, read_logits):
    model = make_model(constraints=None, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    expected = model(**batch).logits
    with monkeypatch.context() as patch:
        patch.setattr(tt.Chain, "argmax", None)
        output = model.train()(**batch)
        assert output.loss is output["loss"] is output[0]
    output.loss.backward()
    torch.optim.SGD(model.parameters(), 1).step()
    assert_close(read_logits(output), expected)


def test_partial_labels_train_through_trainer(make_model, tokenizer, tmp_path):
    model = make_model(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    words, allowed = ["Ada", "King", "sang"], [[False, True, False, True, False], [True] * 5, [True] + [False] * 4]
    examples = [encode_words(tokenizer, words, allowed), encode_words(tokenizer, words[:2], [1, 2])]

    def compute_probability(tags):
        inputs = encode_words(tokenizer, words[: len(tags)], tags)
        return (-len(tags) * model(**{name: torch.tensor([values]) for name, values in inputs.items()}).loss).exp()

    completions = [(first, second, 0) for first in (1, 3) for second in (0, 1, 3, first + 1)]
    expected = -(sum(map(compute_probability, completions)) * compute_probability([1, 2])).log().item() / 5
    result = make_trainer(model, tokenizer, examples, tmp_path, max_steps=1).train()
    assert result.training_loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tokenizer", MODEL_TYPES[:2], indirect=True)
def test_long_documents_train_in_windows(make_model, tokenizer, side):
    model, tokenizer.padding_side = make_model(num_hidden_layers=0), side
    model.base_model.embeddings.position_embeddings.weight.data.zero_()
    examples = [encode_words(tokenizer, WORDS[0] * count, [1, 2, 0, 1, 0, 0, 3, 0] * count) for count in (1, 9)]
    batch = transformers.DataCollatorForTokenClassification(tokenizer)(examples)
    emissions = model.tagger(batch["input_ids"].view(-1, 1)).logits.view(2, -1, len(BIO))
    losses = model(**batch).loss, model.crf.loss(emissions, batch["labels"], reduction="token_mean")
    assert batch["input_ids"].shape[1] > 2 * tokenizer.model_max_length
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, model.get_input_embeddings().weight) for loss in losses))


def test_windows_reach_the_encoder_with_their_special_tokens(make_model, tokenizer):
    model, calls = make_model(), []
    model.tagger.register_forward_pre_hook(lambda _, __, inputs: calls.append(inputs["input_ids"]), with_kwargs=True)
    model(**tokenizer("a " * 200, return_tensors="pt"))
    (input_ids,) = calls
    assert input_ids.tolist() == [tokenizer("a " * 62)["input_ids"]] * 6


def test_mpt_position_limit_is_respected(tmp_path):
    transformers.AutoModel.from_config(make_config("mpt", max_seq_len=8)).save_pretrained(tmp_path)
    model = CRFForTokenClassification.from_encoder(tmp_path, ["O", "B-X"])
    model.tagger.classifier.bias.data[1] = 50
    assert len(model.entities(make_tokenizer(), ["a " * 20])[0]) == 20


def test_crf_options_survive_saving(make_model, tokenizer, tmp_path):
    batch = {name: torch.tensor([values]) for name, values in encode_words(tokenizer, ["a", "b"], [2, 0]).items()}
    with pytest.raises(ValueError, match="allow_truncated=True"):
        make_model()(**batch)
    for options in [{"allow_truncated": True}, {"constraints": ~torch.eye(5, dtype=torch.bool)}]:
        model = make_model(**options)
        model.save_pretrained(tmp_path / "saved")
        crf = tt.nn.CRF(BIO, **options)
        crf.load_state_dict(model.crf.state_dict())
        expected = crf.loss(model.tagger(batch["input_ids"]).logits, batch["labels"], reduction="token_mean")
        assert_close(model.from_pretrained(tmp_path / "saved")(**batch).loss, expected)


@pytest.mark.parametrize("device", ["cpu", *[pytest.param("cuda", marks=pytest.mark.gpu)] * torch.cuda.is_available()])
def test_invalid_tags_on_a_gpu_raise_from_backward(make_model, batch, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setattr("treeler_torch.nn.hf.validation._is_on_cuda", lambda _: True)
        monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    model, batch = make_model().to(device).train(), batch.to(device)
    model(**batch).loss.backward()
    batch["labels"][0, 1] = BIO.index("I-PER")
    loss = model(**batch).loss
    with pytest.raises(ValueError, match=r"sentence 0, position 1: .*allow_truncated"):
        loss.backward()
    with torch.no_grad(), pytest.raises(ValueError, match="sentence 0, position 1"):
        model(**batch)


@pytest.mark.parametrize(
    "options", [{"cost": 2.0}, {"cost": torch.ones(5, 5).triu(1)}, {"label_weights": [0.5, 1, 2, 3, 4]}]
)
def test_costs_and_label_weights_reach_the_loss(make_model, batch, tmp_path, options):
    make_model(**options).save_pretrained(tmp_path / "saved")
    model, labels = CRFForTokenClassification.from_pretrained(tmp_path / "saved"), batch["labels"]
    if "label_weights" in options:
        options = {"weights": torch.tensor(options["label_weights"])[labels.clamp(min=0)]}
    assert_close(model(**batch).loss, tt.crf_loss(model.chain(**batch), labels, "token_mean", **options))


def test_add_adapter_trains_and_saves_the_crf(make_model, tokenizer, examples, batch, tmp_path):
    peft = pytest.importorskip("peft")
    make_model().save_pretrained(tmp_path / "base")
    model, reloaded = (CRFForTokenClassification.from_pretrained(tmp_path / "base") for _ in range(2))
    model.add_adapter(peft.LoraConfig(task_type="TOKEN_CLS", target_modules=["query"]))
    make_trainer(model, tokenizer, examples, tmp_path, max_steps=2).train()
    assert not model.crf.transitions.equal(reloaded.crf.transitions)
    model.eval().save_pretrained(tmp_path / "adapter")
    reloaded.load_adapter(str(tmp_path / "adapter"))
    assert_close(reloaded(**batch).loss, model(**batch).loss)
