import json

import pytest
import torch
from torch.testing import assert_close

from tests.nn.hf.fixtures import MODEL_TYPES, WORDS
from tests.nn.random_layers import BIO
from tests.nn.tiny_encoders import transformers
from treeler_torch.nn.hf import CRFForTokenClassification, WordCollator, encode_words

SPACED_TEXTS = [" ".join(words) for words in WORDS]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tokenizer", MODEL_TYPES, indirect=True)
def test_tokenizer_output_gives_the_chain_of_encode_words(make_model, tokenizer, side):
    model, tokenizer.padding_side = make_model(), side
    batch = WordCollator(tokenizer)([encode_words(tokenizer, words) for words in WORDS])
    inputs, is_word = tokenizer(SPACED_TEXTS, padding=True, return_tensors="pt"), batch["word_mask"]
    assert model.chain(**inputs).mask.equal(is_word)
    assert_close(model(**inputs).logits[is_word], model(**batch).logits[is_word])


@pytest.mark.parametrize("tokenizer", MODEL_TYPES, indirect=True)
def test_punctuation_starts_a_word_and_extra_whitespace_does_not(make_model, tokenizer):
    inputs = tokenizer("(Ada  King),\nok.", return_tensors="pt")
    assert make_model().chain(**inputs).mask.sum() == 7


@pytest.mark.parametrize("tokenizer", MODEL_TYPES, indirect=True)
def test_pipeline_finds_the_same_entities(make_model, tokenizer, tmp_path):
    model = make_model()
    model.save_pretrained(tmp_path / "saved")
    pipeline = transformers.pipeline(
        "token-classification", str(tmp_path / "saved"), tokenizer=tokenizer, aggregation_strategy="simple"
    )
    texts = [text for text in SPACED_TEXTS if text]
    expected_results = model.entities(tokenizer, texts)
    assert any(expected_results)
    for text, entities, expected in zip(texts, pipeline(texts), expected_results, strict=True):
        actual = [(entity["entity_group"], text[entity["start"] : entity["end"]].strip()) for entity in entities]
        assert actual == [(entity_type, text[start:end]) for entity_type, start, end, _ in expected]


def test_a_config_without_token_flags_gets_them_from_a_tokenizer(make_model, tokenizer, tmp_path):
    model, directory, inputs = make_model(), tmp_path / "saved", tokenizer("Ada King", return_tensors="pt")
    model.save_pretrained(directory)
    config = json.loads((directory / "config.json").read_text())
    del config["token_flags"], config["special_token_counts"]
    (directory / "config.json").write_text(json.dumps(config))

    loaded = CRFForTokenClassification.from_pretrained(directory)
    with pytest.raises(ValueError, match="set_tokenizer"):
        loaded(**inputs)
    loaded.set_tokenizer(tokenizer)
    tokenizer.save_pretrained(directory)
    for variant in (loaded, CRFForTokenClassification.from_pretrained(directory)):
        assert_close(variant(**inputs).logits, model(**inputs).logits)


def test_added_tokens_are_words(make_model, tokenizer):
    model = make_model()
    tokenizer.add_tokens(["brandnew"])
    assert model.chain(**tokenizer("ab brandnew", return_tensors="pt")).mask.tolist() == [[0, 1, 0, 1, 0]]


def test_later_subwords_continue_the_entity(make_model, tokenizer):
    model = make_model()
    model.tagger.classifier.bias.data[BIO.index("B-LOC")] = 50
    tags = model(**tokenizer("Rome to", return_tensors="pt")).logits[0, 1:-1].argmax(1)
    assert tags.equal(torch.tensor([3, 4, 4, 4, 3, 4]))


@pytest.mark.slow
def test_whole_model_exports_to_onnx(make_model, tokenizer):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, example = make_model(trigrams=True), dict(tokenizer(SPACED_TEXTS[:2], padding=True, return_tensors="pt"))
    axes = dict.fromkeys(example, (torch.export.Dim.DYNAMIC,) * 2)
    program = torch.onnx.export(model, kwargs=example, dynamic_shapes=axes, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for texts in (["a"], [*SPACED_TEXTS, "(One), two and " * 3]):
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        (logits,) = session.run(None, {name: values.numpy() for name, values in inputs.items()})
        assert_close(torch.from_numpy(logits), model(**inputs).logits)
