import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from treeler_torch.data.corpus import Column, Prediction
from treeler_torch.data.formats.conllu import COLUMNS
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.errors import InputError

CLEAN = (
    "# text = New York's #1\n"
    "1-2\tNew York's\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tNew York\tNew York\tPROPN\t_\t_\t3\tnmod:poss\t_\t_\n"
    "2\t's\t's\tPART\t_\t_\t1\tcase\t_\t_\n"
    "2.1\tis\t_\tAUX\t_\t_\t_\t_\t3:cop\t_\n"
    "3\t#1\t#1\tNUM\t_\t_\t0\troot\t_\tSpaceAfter=No\n"
    "\n"
    "1\tčaj\tčaj\tNOUN\t_\t_\t0\troot\t_\tLang=cs\n"
    "\n"
)
VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "no final blank line": CLEAN[:-1],
    "no final newline": CLEAN.rstrip(),
    "extra blank lines": "\n" + CLEAN.replace("\n\n", "\n \t\n\n\n"),
    "padded fields": CLEAN.replace("\tčaj\tčaj", "\t čaj \tčaj"),
}


def read_content(directory, content):
    path = directory / "input.conllu"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_tokens(path)


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_reads_the_words_and_rewrites_only_the_given_columns(tmp_path, text):
    corpus = read_content(tmp_path, text)
    assert corpus.lengths.tolist() == [3, 1]
    assert corpus["form"].tolist() == ["New York", "'s", "#1", "čaj"]
    assert corpus["misc"].tolist() == ["_", "_", "SpaceAfter=No", "Lang=cs"]

    written = corpus.serialize_prediction(
        Prediction({"head": Column(np.array([0, 1, 0, 0]), [0, 12]), "upos": Column.from_values("ABCD")})
    )
    for old, new in [("PROPN", "A"), ("PART", "B"), ("NUM", "C"), ("NOUN", "D"), ("3\tnmod", "0\tnmod")]:
        text = text.replace(old, new)
    assert bytes(written).decode() == text.replace("1\tcase", "12\tcase")


@pytest.mark.parametrize("text", [CLEAN, CLEAN.partition("\n")[2], "\n" + CLEAN])
def test_lines_may_end_in_a_carriage_return_alone(tmp_path, text):
    assert read_content(tmp_path, text.replace("\n", "\r")).lengths.tolist() == [3, 1]


fields = st.text(st.characters(codec="utf-8", min_codepoint=33), min_size=1, max_size=3)
treebanks = st.lists(st.lists(st.tuples(*[fields] * 9), min_size=1, max_size=12), min_size=1, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(treebanks)
@example([[(*"01234567", "=x|y")]])
def test_any_fields_survive_a_round_trip(tmp_path_factory, sentences):
    lines = [["\t".join([str(n), *word]) + "\n" for n, word in enumerate(words, start=1)] for words in sentences]
    text = "\n".join(map("".join, lines))
    corpus = read_content(tmp_path_factory.mktemp("round-trip"), text)
    for index, name in enumerate(COLUMNS[1:]):
        expected = [word[index] for words in sentences for word in words]
        assert corpus[name].tolist() == expected
        assert len(corpus[name].values) == len(set(expected))
    assert bytes(corpus.serialize_prediction(Prediction({name: corpus[name] for name in COLUMNS}))) == text.encode()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, len(CLEAN)), st.integers(0, 40), st.text("\t\n\r #-.01a", max_size=3))
def test_corrupted_file_is_rejected_or_read_as_a_plain_split_reads_it(tmp_path_factory, start, cut, inserted):
    text = CLEAN[:start] + inserted + CLEAN[start + cut :]
    try:
        corpus = read_content(tmp_path_factory.mktemp("mangled"), text)
    except InputError as error:
        assert "input.conllu" in str(error)
    else:
        rows = [line.split("\t") for line in text.split("\n")]
        assert corpus["upos"].tolist() == [row[3].strip() for row in rows if row[0].strip().isdecimal()]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2\t's\t's", "2 's 's"), r"input.conllu:4: .* 10 tab-separated columns, but this one has 8"),
        (CLEAN.replace("PART", ""), r"input.conllu:4: UPOS is blank"),
        (CLEAN.replace("Lang=cs", "").replace("\n", "\r\n"), r"input.conllu:8: MISC is blank"),
        (CLEAN.replace("\n\n", "\n"), r"input.conllu:7: expected .* ID 4, but found ID '1' \(is a blank line missing"),
        (CLEAN.replace("2.1", "2.x"), r"input.conllu:5: .* found ID '2.x'"),
        (CLEAN.encode("cp1250"), r"input.conllu:8: not UTF-8"),
        (CLEAN.encode("utf-16"), r"input.conllu:1: not UTF-8"),
        ("", "empty"),
        ("# only a comment\n\n", "no sentences"),
    ],
)
def test_error_has_line_number(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, content)


def test_misc_attributes_are_written_idempotently(tmp_path):
    prediction = Prediction(
        {"entity": Column.from_values(["B-LOC", "O", "a|b", "O"])}, {"upos": np.array([0.5, 1, 1, 1])}
    )
    once = bytes(read_content(tmp_path, CLEAN).serialize_prediction(prediction))
    corpus = read_content(tmp_path, once)
    assert bytes(corpus.serialize_prediction(prediction)) == once
    assert [line.split(b"\t")[-1] for line in once.splitlines()[1:6]] == [
        b"_",
        b"NER=B-LOC|UposProb=0.5000",
        b"NER=O|UposProb=1.0000",
        b"_",
        rb"SpaceAfter=No|NER=a\pb|UposProb=1.0000",
    ]
    assert (corpus["entity"][0], corpus["misc"][0]) == ("B-LOC", "UposProb=0.5000")


@pytest.mark.parametrize(
    ("name", "sentences", "longest"),
    [
        ("ud_en_ewt", [12_543, 2_002, 2_077], 159),
        ("ud_af_afribooms", [1_315, 194, 425], 97),
        ("ud_cs_cltt", [860, 129, 136], 513),
        ("ud_vi_vtb", [1_400, 800, 800], 25),
        ("ud_wo_wtb", [1_188, 449, 470], 102),
    ],
)
def test_real_treebanks_have_their_published_sizes(corpora, tmp_path, name, sentences, longest):
    splits = [read_tokens(corpora / name / f"{split}.conllu") for split in ("train", "dev", "test")]
    assert (list(map(len, splits)), max(split.lengths.max() for split in splits)) == (sentences, longest)

    variant_text = "\ufeff" + (corpora / name / "dev.conllu").read_text().replace("\n\n", "\n \t\n\n").rstrip()
    corpus = read_content(tmp_path, variant_text.replace("\n", "\r\n"))
    assert np.array_equal(corpus.offsets, splits[1].offsets)
    assert all(corpus[column].tolist() == splits[1][column].tolist() for column in COLUMNS)
