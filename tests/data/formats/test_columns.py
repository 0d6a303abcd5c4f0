import contextlib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from treeler_torch.data.corpus import Column, Prediction, RankedPrediction, get_readable_columns
from treeler_torch.data.formats.tokens import read_tokens, stream_tokens
from treeler_torch.errors import InputError

WORDS = ["#", "#tag", "čaj", "Acme", "rose", "."]
ENTITIES = ["O", "O", "O", "B-ORG", "O", "O"]
TAGS = ["SYM", "NN", "NN", "NNP", "VBD", "."]
UNIVERSAL = ["X", "X", "X", "NOUN", "VERB", "X"]
CHUNKS = ["B-NP", "I-NP", "I-NP", "B-NP", "B-VP", "O"]
IDS = "123123"


def format_columns(*columns):
    lines = ["\t".join(row) + "\n" for row in zip(*columns, strict=True)]
    return "".join([*lines[:3], "\n", *lines[3:], "\n"])


WNUT = format_columns(WORDS, ENTITIES)
CONLL_2003 = "-DOCSTART- -X- O O\n\n" + format_columns(WORDS, TAGS, CHUNKS, ENTITIES).replace("\t", " ")
UNIVERSAL_NER = "# sent_id = 1\n# text = a b\n" + format_columns(IDS, WORDS, ENTITIES, ["O"] * 6, ["-"] * 6)
LAYOUTS = {
    "labels first": format_columns(ENTITIES, WORDS),
    "wnut": WNUT,
    "CoNLL-2003": CONLL_2003,
    "Universal NER": UNIVERSAL_NER,
    "header": "Token\tTag\n" + WNUT,
}
VARIANTS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines first": lambda text: "\n \n" + text,
    "comment first": lambda text: "# version = 2\n" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no final newline": str.rstrip,
    "extra blank lines": lambda text: text.replace("\n\n", "\n\n\n\n"),
    "white blank lines": lambda text: text.replace("\n\n", "\n \t\n"),
    "spaces for tabs": lambda text: text.replace("\t", " "),
    "aligned": lambda text: text.replace("\t", "    "),
    "trailing tabs": lambda text: text.replace("\n", "\t\n"),
}


@pytest.fixture
def write_input(tmp_path):
    def write_input(text):
        (tmp_path / "input").write_bytes(text.encode())
        return tmp_path / "input"

    return write_input


def rewrite_file(path, prediction, **reading):
    labels = {"types": ["ORG"]} if reading["target"] == "entity" else {"tags": TAGS}
    (corpus,) = stream_tokens(path, **{"labels": labels} | reading)
    return bytes(corpus.serialize_prediction(prediction)).decode()


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_usual_layouts_need_no_setting_and_only_their_labels_change(write_input, layout, variant):
    text = variant(layout)
    corpus = read_tokens(write_input(text), target="entity")
    assert (corpus.lengths.tolist(), corpus["form"].tolist(), corpus["entity"].tolist()) == ([3, 3], WORDS, ENTITIES)
    prediction = Prediction({"entity": corpus["entity"].map_values(lambda tag: tag.replace("ORG", "PERSON"))})
    assert rewrite_file(write_input(text), prediction, target="entity") == text.replace("ORG", "PERSON")


@pytest.mark.parametrize(
    ("columns", "target", "names"),
    [
        ([WORDS, TAGS, CHUNKS], "upos", "form upos column3"),
        ([WORDS, TAGS, CHUNKS], "entity", "form column2 entity"),
        ([WORDS, TAGS, CHUNKS, ENTITIES], "chunk", "form column2 chunk column4"),
        ([WORDS, WORDS, TAGS], "xpos", "form column2 xpos"),
        ([WORDS, UNIVERSAL, TAGS], "xpos", "form column2 xpos"),
        ([WORDS, WORDS, TAGS], "lemma", "form lemma column3"),
        ([WORDS, ENTITIES], "upos", "form upos"),
        ([WORDS, TAGS, "201201", TAGS], None, "form upos head deprel"),
        ([IDS, WORDS, WORDS, TAGS, TAGS, "______"], None, "id form lemma upos xpos feats"),
    ],
)
def test_columns_are_named_by_content(write_input, columns, target, names):
    assert read_tokens(write_input(format_columns(*columns)), target=target).column_names == names.split()


def test_config_may_name_the_columns(write_input):
    corpus = read_tokens(write_input(format_columns(ENTITIES, TAGS, WORDS)), ["NER", "pos", "word"], "entity")
    assert [corpus[name].tolist() for name in ("form", "pos", "entity", "absent")] == [WORDS, TAGS, ENTITIES, ["_"] * 6]


def test_no_template_may_read_the_tree():
    readable = get_readable_columns(["form", "pos", "HEAD", "deprel", "deps"])
    assert "pos" in readable
    assert not {name.lower() for name in readable} & {"head", "deprel", "deps"}


def test_conll_x_hides_its_projective_tree(write_input):
    tree = ["201201", TAGS]
    corpus = read_tokens(write_input(format_columns(IDS, WORDS, WORDS, TAGS, TAGS, "______", *tree, *tree)))
    assert (corpus["head"].tolist(), corpus["misc"].values) == (list("201201"), ["_"])


@pytest.mark.parametrize(
    ("trained_on", "given", "expected"),
    [
        ("form entity", [WORDS], [WORDS, ENTITIES]),
        ("form entity", [WORDS, "______"], [WORDS, ENTITIES]),
        ("form entity", [WORDS, TAGS], [WORDS, TAGS, ENTITIES]),
        ("form column2 column3 entity", [WORDS, TAGS, CHUNKS], [WORDS, TAGS, CHUNKS, ENTITIES]),
        ("form column2 entity", [WORDS, "OOOOOO"], [WORDS, ENTITIES]),
        ("id form entity column4", [IDS, WORDS, TAGS], [IDS, WORDS, ENTITIES, TAGS]),
    ],
)
def test_unlabelled_file_gains_a_column_and_loses_none(write_input, trained_on, given, expected):
    prediction = Prediction({"entity": Column.from_values(ENTITIES)})
    output = rewrite_file(
        write_input(format_columns(*given)), prediction, target="entity", trained_on=trained_on.split()
    )
    assert output == format_columns(*expected)


@pytest.mark.parametrize("other", [ENTITIES, WORDS], ids=["entities", "lemmas"])
def test_parts_of_speech_do_not_replace_another_kind_of_column(write_input, other):
    prediction = Prediction({"upos": Column.from_values(TAGS)})
    output = rewrite_file(
        write_input(format_columns(WORDS, other)), prediction, target="upos", trained_on=["form", "upos"]
    )
    assert output == format_columns(WORDS, other, TAGS)


def test_entity_tags_under_another_target_name_are_replaced(write_input):
    prediction = Prediction({"upos": Column.from_values("OOOOOO")})
    output = rewrite_file(
        write_input(WNUT), prediction, target="upos", trained_on=["form", "upos"], labels={"types": ["ORG"]}
    )
    assert output == format_columns(WORDS, "OOOOOO")


def test_unlabelled_header_is_detected_by_training_column_names(write_input):
    text, prediction = (
        "stem\tword\n" + format_columns(TAGS, WORDS),
        Prediction({"entity": Column.from_values(ENTITIES)}),
    )
    output = rewrite_file(write_input(text), prediction, target="entity", trained_on=["form", "stem", "entity"])
    assert output == "stem\tword\tentity\n" + format_columns(TAGS, WORDS, ENTITIES)


def test_detail_columns_follow_the_labels_and_are_not_read_as_labels(write_input):
    best, second = {"entity": Column.from_values(ENTITIES)}, {"entity": Column.from_values(["B-LOC"] * 6)}
    ranked = [RankedPrediction(best, np.array([0.5, 2e-7])), RankedPrediction(second, np.array([0.25, np.nan]))]
    output = rewrite_file(
        write_input("word\tner\n" + WNUT), Prediction(best, {"entity": np.ones(6)}, ranked), target="entity"
    )
    lines = [line.split("\t") for line in output.splitlines()]
    assert lines[0] == ["word", "ner", "entity_prob", "prob1", "entity1", "prob2", "entity2"]
    assert lines[1] == ["#", "O", "1.0000", "0.5000", "O", "0.2500", "B-LOC"]
    assert lines[5] == ["Acme", "B-ORG", "1.0000", "2.000e-07", "B-ORG", "_", "_"]
    assert read_tokens(write_input(output.partition("\n")[2]), target="entity")["entity"].tolist() == ENTITIES


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (
            WNUT.replace("rose\tO", "rose"),
            None,
            r"input:6: most lines have 2 tab-separated columns, but this one has 1: 'rose'",
        ),
        (WNUT.replace("#\tO", "#first"), None, r"input:1: .* this one has 1"),
        (CONLL_2003.replace("Acme", "Acme Corp"), None, r"input:7: .* 4 space-separated columns, but .* has 5"),
        (UNIVERSAL_NER.replace("\n\n", "\n"), None, r"input:6: .* \(is a blank line missing"),
        ("word\tO\n" * 10_001, None, r"input:1: a sentence of 10,001 words"),
        ("-DOCSTART- O\n\n", None, "no sentences"),
        ("It is plain prose.\nIt has no labels at all.\n", None, "raw text"),
        (WNUT.replace("\t", ","), None, "separated by tabs or spaces"),
        (WNUT, ["form", "pos", "entity"], "the file has 2 columns, but `columns` names 3"),
        (format_columns("777888", WORDS, ENTITIES), None, "column 1 holds values such as '7', which are no words"),
        (format_columns(["NN", "VB"] * 3, WORDS), None, "column 1 holds values such as 'NN'"),
        (WNUT.replace("\n\n", "\n\xa0\n"), None, r"input:4: .* this one has 1: '\\xa0'"),
        (WNUT, ["form", "answer"], "one must be named entity"),
        (CONLL_2003, ["form", "pos", "pos", "entity"], "two columns are named pos"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_has_line_number(write_input, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_tokens(write_input(text), columns, "entity")


words = st.text(st.characters(codec="utf-8", min_codepoint=33), min_size=1, max_size=4)
sentences = st.lists(st.tuples(words, st.sampled_from(["O", "B-x", "I-é"])), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(sentences, min_size=1, max_size=3), st.sampled_from(["\t", " "]), st.sampled_from(["\n", "\r\n"]))
@example([[("1", "O"), ("2", "O")], [("#", "O"), ("=", "O")]], " ", "\n")
def test_any_words_survive_a_round_trip(tmp_path_factory, sentences, separator, end):
    path = tmp_path_factory.mktemp("round-trip") / "input"
    text = end.join("".join(separator.join(word) + end for word in sentence) for sentence in sentences)
    path.write_bytes(text.encode("utf-8-sig"))
    corpus = read_tokens(path, target="entity")
    assert corpus.lengths.tolist() == list(map(len, sentences))
    assert [*zip(corpus["form"].tolist(), corpus["entity"].tolist(), strict=True)] == [w for s in sentences for w in s]
    assert bytes(corpus.serialize_prediction(Prediction({"entity": corpus["entity"]}))) == path.read_bytes()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from([*LAYOUTS.values()]), st.integers(0, 150), st.integers(0, 20), st.text("\t\n\r #-=1O", max_size=4)
)
def test_corrupted_file_is_rejected_or_written_back_whole(tmp_path_factory, layout, start, cut, inserted):
    path = tmp_path_factory.mktemp("mangled") / "input"
    path.write_bytes((layout[:start] + inserted + layout[start + cut :]).encode())
    with contextlib.suppress(InputError):
        corpus = read_tokens(path, target="entity")
        written = corpus.serialize_prediction(Prediction({name: corpus[name] for name in corpus.column_names}))
        assert bytes(written).split() == path.read_bytes().split()


SIZES = {  # sentences, and the longest
    "wnut17/train.conll": (3_394, 41),
    "wnut17/dev.conll": (1_009, 82),
    "wnut17/test.conll": (1_287, 105),
    "uner_da_ddt/train.iob2": (4_383, 91),
    "uner_da_ddt/dev.iob2": (564, 73),
    "uner_da_ddt/test.iob2": (565, 75),
    "sec_fin_ner/train.conll": (1_164, 413),
    "sec_fin_ner/test.conll": (303, 641),
}


@pytest.mark.parametrize("name", SIZES)
def test_real_corpora_have_their_published_sizes_in_every_variant(corpora, write_input, name):
    clean = read_tokens(corpora / name, target="entity")
    assert (len(clean), clean.lengths.max()) == SIZES[name]
    for variant in VARIANTS.values():
        corpus = read_tokens(write_input(variant((corpora / name).read_text())), target="entity")
        assert np.array_equal(corpus.offsets, clean.offsets)
        assert all(corpus[column].tolist() == clean[column].tolist() for column in ("form", "entity"))
