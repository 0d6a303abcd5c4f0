import numpy as np
import pytest
import torch

from tests.pretrained import POSITION_LIMIT, save_tiny_bert
from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Sentences
from treeler_torch.errors import InputError
from treeler_torch.tasks.encoders import TransformerSettings, get_encoder_class

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_tiny_bert(tmp_path_factory.mktemp("bert"))


def compute_states(model, *sentences):
    settings, corpus = TransformerSettings(model=model), Sentences([{"form": words} for words in sentences])
    encoder_class = get_encoder_class(settings)
    encoder = encoder_class(settings, encoder_class.build_vocabulary(settings, corpus, ["form"])).eval()
    encoder.load_pretrained()
    return encoder(encoder.encode(corpus), Batch(corpus, np.flatnonzero(corpus.lengths)))


def compute_reference_states(model, words):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, add_prefix_space=True)
    inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    first_positions = [inputs.word_to_tokens(word).start for word in range(len(words))]
    return transformers.AutoModel.from_pretrained(model)(**inputs).last_hidden_state[0, first_positions]


@pytest.mark.parametrize("subwords_per_call", [16, 1000])
def test_a_word_gets_the_state_that_transformers_gives_its_first_subword(bert, monkeypatch, subwords_per_call):
    monkeypatch.setattr("treeler_torch.tasks.encoders.transformer._SUBWORDS_PER_CALL", subwords_per_call)
    sentences = [["a", "b"], ["The", "dogs", "don't", "bark"], ["č"], ["the", "cat", "."]]
    for actual, words in zip(compute_states(bert, [], *sentences), sentences, strict=True):
        torch.testing.assert_close(actual[: len(words)], compute_reference_states(bert, words))


def test_a_byte_level_tokenizer_sees_a_space_before_each_word(tmp_path):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", "a", "b", "Ġa"]
    tokenizer = transformers.RobertaTokenizer(vocab={token: n for n, token in enumerate(tokens)}, merges=[("Ġ", "a")])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    tokenizer.save_pretrained(tmp_path)
    transformers.RobertaModel(transformers.RobertaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path)
    words = ["a", "ba", "ab"]
    torch.testing.assert_close(
        compute_states(str(tmp_path), words * 2, words)[1, :3], compute_reference_states(tmp_path, words)
    )


def test_a_long_sentence_is_read_in_windows_that_overlap(bert):
    capacity = POSITION_LIMIT - 2
    words = np.random.default_rng(0).choice(list("abcdefgh"), 2 * capacity).tolist()
    (actual,) = compute_states(bert, words)
    windows = {
        start: compute_reference_states(bert, words[start : start + capacity]) for start in (0, capacity // 2, capacity)
    }
    for word, state in enumerate(actual):
        start = min(windows, key=lambda start: (abs(word - start - (capacity - 1) / 2), -start))
        torch.testing.assert_close(state, windows[start][word - start])


@pytest.mark.parametrize("model_type", ["roberta", "xlm-roberta", "xlnet"])
def test_the_model_limits_the_window_if_its_tokenizer_does_not(tmp_path, model_type):
    from tests.nn.tiny_encoders import make_config, make_tokenizer

    make_tokenizer("xlm-roberta").save_pretrained(tmp_path)
    options = {"d_head": 8} if model_type == "xlnet" else {"max_position_embeddings": POSITION_LIMIT}
    transformers.AutoModel.from_config(make_config(model_type, **options)).save_pretrained(tmp_path)
    assert compute_states(str(tmp_path), ["a"] * POSITION_LIMIT).shape[:2] == (1, POSITION_LIMIT)


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("treeler_torch.tasks.encoders.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r'pip install "\.\[transformers\]"'):
        get_encoder_class(TransformerSettings(model="any"))


def test_dropped_and_overlong_words_get_distinct_states(bert):
    (actual,) = compute_states(bert, ["a", "\N{ZERO WIDTH SPACE}", "x" * 90, "", "b"])
    torch.testing.assert_close(
        actual[:2], compute_reference_states(bert, ["a", "[UNK]", "x" * (POSITION_LIMIT - 4)])[:2]
    )
    assert len(actual) == len(actual.unique(dim=0)) == 5


def test_a_directory_without_a_model_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot open encoder\.model"):
        compute_states(str(tmp_path), ["a"])


def test_damaged_weights_are_named(tmp_path):
    model_directory = save_tiny_bert(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"cannot open encoder\.model"):
        compute_states(model_directory, ["a"])


def test_a_model_saved_without_its_tokenizer_is_rejected(bert, tmp_path):
    transformers.AutoModel.from_pretrained(bert).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="has no tokenizer"):
        compute_states(str(tmp_path), ["a"])


def test_a_tokenizer_larger_than_the_embeddings_is_rejected(bert, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    tokenizer.add_tokens(["brandnew"])
    tokenizer.save_pretrained(tmp_path)
    transformers.AutoModel.from_pretrained(bert).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="more entries than its embeddings"):
        compute_states(str(tmp_path), ["brandnew"])
