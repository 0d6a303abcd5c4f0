import itertools
import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from treeler_torch.data.corpus import Prediction, Sentences
from treeler_torch.data.files import Chunk, Source
from treeler_torch.data.formats import raw_text as text_module
from treeler_torch.data.formats.conllu import ConlluFile
from treeler_torch.data.formats.raw_text import stream_text, tokenize_sentences
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.data.normalization import normalize_text
from treeler_torch.data.segmenting import RuleTokenizer, find_whole_tokens
from treeler_torch.data.tokenization import MAX_TOKENS


def read_records(text, *options):
    return [record for chunk in stream_text(text, *options) for record in chunk.to_records(Prediction({}))]


def format_words(text, *options):
    return " | ".join(" ".join(record["form"]) for record in read_records(text, *options))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Wayne bought Acme Corp. He didn't pay.", "Mr. Wayne bought Acme Corp. | He did n't pay ."),
        ("Cats sleep. Dogs bark!! Why?", "Cats sleep . | Dogs bark !! | Why ?"),
        ("AT&T’s U.S. unit (“ATU”) rose 5.2% to $1,000.", "AT&T ’s U.S. unit ( “ ATU ” ) rose 5.2 % to $ 1,000 ."),
        (
            "See http://a.org/b?c=1, or e-mail me@a.org at 10:30.",
            "See http://a.org/b?c=1 , or e-mail me@a.org at 10:30 .",
        ),
        ("A title\r\n\r\nA line that is\r\nwrapped.", "A title | A line that is wrapped ."),
        ("\ufeffMr. Wayne left. “Mr. Fox stayed.”", "Mr. Wayne left . | “ Mr. Fox stayed . ”"),
        (
            "News\r\nShareholders unanimously approved buying\r\nAcme on Monday. Regulators promptly sued\r\nWayne.",
            "News | Shareholders unanimously approved buying Acme on Monday . | Regulators promptly sued Wayne .",
        ),
        (
            "Stellar Holdings acquires Oakhill for billions\nOakhill shareholders demand an investigation",
            "Stellar Holdings acquires Oakhill for billions | Oakhill shareholders demand an investigation",
        ),
        ("यह है। वह है।", "यह है । | वह है ।"),
        ("cafe\u0301", "café"),
        ("Contents\u2029one two\u2028three.", "Contents | one two three ."),
        ("It o\u00adpened \u200e in\u200b 19\u200b31.", "It o\u00adpened in 19\u200b31 ."),
        ("It fell.[1][note 2] It rose.\u00b2 It ended.", "It fell . [ 1 ] [ note 2 ] | It rose . \u00b2 | It ended ."),
        ("他说。“好。”她走。", "他 说 。 | “ 好 。 ” | 她 走 。"),
    ],
)
def test_sentences_and_words(text, expected):
    assert format_words(text) == expected


@pytest.mark.parametrize("layout", ["text", "lines", "words"])
@pytest.mark.parametrize(
    "substitutions",
    [
        {"'": "\u2019", '"': "\u201d"},
        {"e": "e\u00ad", "o": "\u200bo", " ": " \u200d "},
        {"\n\n": "\u2029", "\n": "\u2028"},
        {"\n": "\r"},
        {"\u00e9": "e\u0301"},
    ],
)
def test_typography_changes_no_boundary(substitutions, layout):
    plain = variant = "Menu\nThe owners' caf\u00e9 isn't open. \"Mr. Fox left.\"\n\nNo more"
    for old, new in substitutions.items():
        variant = variant.replace(old, new)
    assert normalize_text(format_words(variant, None, layout)) == format_words(plain, None, layout)
    for record in read_records(variant, None, layout):
        originals = [variant[start:end] for start, end in zip(record["start"], record["end"], strict=True)]
        assert [unicodedata.normalize("NFC", original) for original in originals] == record["form"]


def test_joiners_that_spell_a_word_are_kept():
    for word in ("\u0645\u06cc\u200c\u0631\u0648\u0645", "\U0001f469\u200d\U0001f4bb"):
        assert normalize_text(word) == format_words(word) == word


def test_layouts_fix_the_sentences_and_the_words():
    text = "It closed. We didn't\ngo.[1]\n"
    assert format_words(text, None, "lines") == "It closed . We did n't | go . [ 1 ]"
    assert format_words(text, None, "words") == "It closed. We didn't | go.[1]"
    assert tokenize_sentences(["", "A\u00ad b. C\n\nd", " ", "e"]) == [
        {"form": [], "start": [], "end": []},
        {"form": ["A\u00ad", "b.", "C", "d"], "start": [0, 3, 6, 9], "end": [2, 5, 7, 10]},
        {"form": [], "start": [], "end": []},
        {"form": ["e"], "start": [0], "end": [1]},
    ]


def test_repeated_training_tokens_stay_whole_unless_usually_split():
    sentences = [["'n", "hải quân", "don't"]] * 2 + [["do", "n't"]] * 3 + [["secret/name"]]
    whole_tokens = find_whole_tokens(Sentences([{"form": words} for words in sentences]))
    assert whole_tokens == ["'n", "hải quân"]
    (record,) = read_records("\u2019N hải  quân don't 'no", RuleTokenizer(whole_tokens))
    assert record["form"] == ["\u2019N", "hải quân", "do", "n't", "'", "no"]


def test_a_run_with_no_sentence_end_is_cut_at_its_lines_or_else_at_the_limit():
    assert [len(record["form"]) for record in read_records("one two three\n" * MAX_TOKENS)] == [3] * MAX_TOKENS
    assert [len(record["form"]) for record in read_records("word " * (MAX_TOKENS + 1))] == [MAX_TOKENS, 1]


def test_chunks_join_up_as_if_there_were_one(monkeypatch):
    text = "Mr. Wayne bought čaj. He didn't pay for it.\n\nThen he left the shop. " * 20
    whole, (conllu,) = (
        read_records(text),
        [bytes(chunk.serialize_prediction(Prediction({}))) for chunk in stream_text(text)],
    )
    monkeypatch.setattr(text_module, "_WINDOW", 97)
    chunks = list(stream_text(text))
    assert len(chunks) > 5
    assert read_records(text) == whole
    assert b"".join(chunk.serialize_prediction(Prediction({})) for chunk in chunks) == conllu
    assert chunks[-1].format_location(chunks[-1].word_count - 1) == "the text:41"


def test_offsets_count_characters_after_the_byte_order_mark(tmp_path):
    (tmp_path / "input").write_bytes("Čaj 😀\r\n\r\nYes".encode("utf-8-sig"))
    assert [(record["start"], record["end"]) for record in read_records(Source(tmp_path / "input"))] == [
        ([0, 4], [3, 5]),
        ([9], [12]),
    ]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.characters(codec="utf-8", min_codepoint=33) | st.sampled_from([*" \n.'#_", "n't", "Mr", ".[1]", "\u00ad"])
    ).map("".join)
)
def test_every_visible_character_is_in_one_word_and_survives_conllu(text):
    def remove_invisible(text):
        return regex.sub(r"[\s\p{Default_Ignorable_Code_Point}]", "", text)

    spans = [span for record in read_records(text) for span in zip(record["start"], record["end"], strict=True)]
    assert remove_invisible("".join(text[start:end] for start, end in spans)) == remove_invisible(text)
    for chunk in stream_text(text):
        again = ConlluFile(Chunk(bytes(chunk.serialize_prediction(Prediction({}))), "output"))
        assert (again["form"].tolist(), again.lengths.tolist()) == (chunk["form"].tolist(), chunk.lengths.tolist())


def test_the_words_are_nearly_those_of_the_english_treebank(corpora):
    def spans(words):
        return set(itertools.pairwise(itertools.accumulate((len("".join(word.split())) for word in words), initial=0)))

    path = corpora / "ud_en_ewt/dev.conllu"
    text = "\n\n".join(line[9:] for line in path.read_text().split("\n") if line.startswith("# text = "))
    gold, ours = (
        spans(read_tokens(path)["form"].tolist()),
        spans(w for record in read_records(text) for w in record["form"]),
    )
    assert 2 * len(gold & ours) / (len(gold) + len(ours)) > 0.98
