import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from tests.nn.hf.fixtures import WORDS
from tests.nn.tiny_encoders import make_tokenizer, transformers
from treeler_torch.nn.hf import WordCollator, encode_words
from treeler_torch.nn.hf.windows import Windowing
from treeler_torch.nn.hf.word_boundaries import find_word_spans

BYTES = {token: index for index, token in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}


def make_space_replacing_tokenizer():
    """Return a tokenizer like Gemma's, which marks spaces but adds none."""
    backend = Tokenizer(models.BPE(BYTES | {"▁": len(BYTES)}, []))
    backend.normalizer, backend.decoder = normalizers.Replace(" ", "▁"), decoders.Replace("▁", " ")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_tokenizer("roberta"),
        lambda: transformers.GPT2Tokenizer(vocab=BYTES, merges=[]),
        lambda: transformers.Qwen2Tokenizer(vocab=BYTES, merges=[]),
        make_space_replacing_tokenizer,
        transformers.CanineTokenizer,
        transformers.ByT5Tokenizer,
    ],
    ids=["prefix-space", "gpt2", "qwen2", "space-replacing", "canine", "byt5"],
)
def test_each_word_is_tokenized_after_one_space(make):
    tokenizer, words = make(), WORDS[0]
    inputs = encode_words(tokenizer, words, np.arange(len(words)))
    starts = [inputs["labels"].index(index) for index in range(len(words))]
    pieces = np.split(inputs["input_ids"], starts)[1:]
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    assert [tokenizer.decode(piece.tolist(), **options) for piece in pieces] == [f" {word}" for word in words]


def test_a_word_that_the_tokenizer_drops_keeps_its_tag():
    assert encode_words(make_tokenizer(), ["ab", "\u200b", "c"], [1, 2, 0])["labels"] == [-100, 1, -100, 2, 0, -100]


@pytest.mark.parametrize(
    ("tags", "message"),
    [([0], "2 words, but 1 tags"), (["O", "O"], "a label index"), ([[True], [False]], "no label for word 1")],
)
def test_invalid_tags_are_rejected(tags, message):
    with pytest.raises((TypeError, ValueError), match=message):
        encode_words(make_tokenizer(), ["a", "b"], tags)


@pytest.mark.parametrize("side", ["left", "right"])
def test_collator_pads_masks_and_weights_without_a_pad_token(side):
    tokenizer = transformers.GPT2Tokenizer(vocab=BYTES, merges=[], padding_side=side)
    features = [encode_words(tokenizer, words) for words in (["a"], ["a", "b"])]
    batch = WordCollator(tokenizer)([each | {"weights": [0.5] * len(each["input_ids"])} for each in features])
    assert batch["weights"].equal(batch["attention_mask"] / 2)
    assert batch["word_mask"].equal(torch.tensor([1, 0, 1, 0]) * batch["attention_mask"] > 0)
    assert tokenizer.pad_token is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (' "Zoë" \t saw 🙂 (Kraków),\n\nok ', '" Zoë " saw 🙂 ( Kraków ) , ok'),
        ("Zoe\u0308 Noe\u0308l, किताब", "Zoe\u0308 Noe\u0308l , किताब"),
        ("Ada's $5 in 2019... O'Neil", "Ada 's $ 5 in 2019 ... O ' Neil"),
        ("我在北京。カナ\u200bABC", "我 在 北 京 。 カ ナ ABC"),
    ],
)
def test_raw_text_is_split_into_words(text, expected):
    assert [text[start:end] for start, end in find_word_spans(text)] == expected.split()


@pytest.mark.parametrize("size", [3, 4, 10, 11])
def test_windows_output_each_position_once_and_with_context(size):
    margin = (size - 2) // 4
    for length in range(2, 42):
        windows = Windowing(size, (1, 1)).split(length)
        assert [position for each in windows for position in each.positions[each.output_slice]] == list(range(length))
        for positions, output_slice in windows:
            assert len(positions) <= size and (positions[0], positions[-1]) == (0, length - 1)
            for position in positions[output_slice]:
                assert {max(position - margin, 0), min(position + margin, length - 1)} <= set(positions)
