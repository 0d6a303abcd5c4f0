import csv
import io
import json
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from treeler_torch.data.corpus import Column, Prediction
from treeler_torch.data.formats import tables
from treeler_torch.data.formats.tables import read_table, stream_table
from treeler_torch.data.metrics.files import score_files
from treeler_torch.errors import InputError, InputWarning

EXAMPLES = [("Hi, you", "greeting"), ("café; now", "order")]
CSV = 'text,label\n"Hi, you",greeting\ncafé; now,order\n'


@pytest.fixture
def write_input(tmp_path):
    def write_input(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_input


def read_examples(path, columns=None):
    corpus = read_table(path, columns)
    return list(zip(corpus["text"].tolist(), corpus["label"].tolist(), strict=True))


def predict_constant(path, label="x", columns=None, probability=None):
    def build_prediction(chunk):
        probabilities = {"label": np.full(len(chunk), probability)} if probability else {}
        return Prediction({"label": Column(np.zeros(len(chunk), np.int32), [label])}, probabilities)

    return b"".join(
        chunk.serialize_prediction(build_prediction(chunk)) for chunk in stream_table(path, columns)
    ).decode()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n").rstrip()),
        ("a.csv", 'sep=;\nID; Category ;TEXT\n1;greeting;Hi, you\n;;\n\n2; order ; "café; now"\n'),
        ("a.csv", "Review,\nExported,2027-01-02\n\n" + CSV),
        ("a.csv", 'Sentence,Intent,\n"Hi, you",greeting,\nSentence,Intent,\ncafé; now,order\n'),
        ("a.csv", 'text,label\n"Hi, you",greeting\n\ufeff"Text",Label\ncafé; now,order\n'),
        ("a.csv", 'text,comment,label,topic\n"Hi, you",,greeting,a\ncafé; now,b,order,c\n'),
        ("a.tsv", "label\ttext\ngreeting\tHi, you\norder\tcafé; now\n"),
        ("a.txt", '"text"\t"label"\n"Hi, you"\t"greeting"\n"café; now"\t"order"\n'),
        ("a.jsonl", '{"Text": "Hi, you", "label": "greeting"}\r\n\n{"id": 2, "class": "order", "text": "café; now"}'),
        ("a.json", "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in EXAMPLES)),
        ("a.json", json.dumps([{"text": text, "label": label} for text, label in EXAMPLES], indent=2)),
        ("a.jsonl", json.dumps(EXAMPLES, indent=2)),
        ("a.txt", "".join(json.dumps({"spans": [{}], "text": text, "y": label}) + "\n" for text, label in EXAMPLES)),
        ("a.json", json.dumps({"data": EXAMPLES})),
    ],
)
def test_dialect_and_layout_variants_read_identically(write_input, name, text):
    assert read_examples(write_input(text, name)) == EXAMPLES
    assert score_files(write_input(text, name), write_input(text, name)).metrics == {"accuracy": 100}


def test_label_is_the_same_however_its_accents_are_encoded(write_input):
    assert read_table(write_input("text,label\na,café\nb,cafe\u0301\n"))["label"].values == ["café"]


def test_files_of_words_are_no_tables(write_input):
    columns = write_input("The\tO\nquestion\tB-X\n", "a.tsv")
    records = write_input('{"text": "Hi", "form": ["Hi"], "upos": ["INTJ"]}', "a.jsonl")
    assert "F1" in score_files(columns, columns).metrics
    assert "UPOS" in score_files(records, records).metrics


def test_quotation_marks_in_a_plain_tsv_file_are_text(write_input):
    rows = [('"Open', "a"), ('"Yes" he said', "b"), ('shut"', "c")]
    for chosen in (rows, rows[::2]):
        assert (
            read_examples(
                write_input("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in chosen), "a.tsv")
            )
            == chosen
        )


@pytest.mark.parametrize(
    ("header", "columns"),
    [("Kind,Said\n", {"text": "said", "label": "kind"}), ("kind,said\n", ["said", "kind"]), ("", ["label", "text"])],
)
def test_config_can_name_the_columns(write_input, header, columns):
    assert read_examples(write_input(f'{header}greeting,"Hi, you"\norder,café; now\n'), columns) == EXAMPLES
    assert predict_constant(write_input("text\nHi\n"), columns=columns) == "text,prediction\nHi,x\n"


def test_label_with_a_columns_name_makes_no_header(write_input):
    assert predict_constant(write_input("question,Why?\n"), columns=["label", "text"]) == "question,Why?,x\n"
    assert predict_constant(write_input("topic\n", "a.txt")) == '{"text": "topic", "prediction": "x"}\n'


@pytest.mark.parametrize("texts", [["Hi", "text", "Bye"], ["Hi", "So, question, is it open?", "Bye"]])
def test_line_of_plain_text_makes_no_header(write_input, texts):
    assert [
        json.loads(line)["text"] for line in predict_constant(write_input("\n".join(texts), "a.txt")).splitlines()
    ] == texts


def test_json_list_of_two_texts_is_no_pair(write_input):
    assert json.loads(predict_constant(write_input('["Hi", "Bye"]', "a.json"))) == [
        {"text": "Hi", "prediction": "x"},
        {"text": "Bye", "prediction": "x"},
    ]


def test_predicted_labels_are_normalized(write_input):
    gold = write_input('["a", true]\n["b", 1]\n["c", 2]\n["d", 2]', "gold.jsonl")
    assert score_files(gold, write_input("prediction\nTRUE\n1.0\n2.0\n2.5\n")).metrics == {"accuracy": 75}


def test_one_split_of_an_object_is_chosen_by_name(write_input):
    path = write_input(json.dumps({"train": EXAMPLES, "test": EXAMPLES[:1]}), "all.json")
    assert read_examples(path.with_name("all.json#test")) == EXAMPLES[:1]
    with pytest.raises(InputError, match=r"choose one, as in .*all\.json#train"):
        read_table(path)
    with pytest.raises(InputError, match="did you mean 'test'"):
        read_table(path.with_name("all.json#tset"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "said,kind\nHi,a\n", "1: no text column among 'said', 'kind'; .* columns.text=NAME"),
        ("a.csv", "Title\ntext,topic,class\nHi,a,b\n", "2: the label could be any of 'topic', 'class'"),
        ("a.csv", 'text,label\n"two\nlines",a\nHi, you,b\n', "4: expected 2 columns, but the row has 3; put quotes"),
        ("a.csv", CSV + "Hi\n", "4: expected 2 columns, but the row has 1"),
        ("a.csv", CSV + "Hi, \n", "4: the label is empty"),
        ("a.csv", CSV + '"Hi,a\nBye,b\n', "4: the row's quotation marks do not pair up"),
        ("a.csv", CSV + "Hi,Order\n", "4: the label 'Order' differs from 'order' only in how it is written"),
        ("a.csv", "text,label\nHi,1\nBye,1.0\n", "3: the label '1.0' differs from '1'"),
        ("a.jsonl", '{"text": "Hi", "label": NaN}', "1: the label is empty"),
        ("a.csv", "text,label\n,\n", " the file has no examples"),
        ("a.jsonl", '["a", "b"]\n{"text": "Hi", \n', "2: not valid JSON"),
        ("a.jsonl", '{"text": "Hi"}', "1: no label column among 'text'"),
        ("a.jsonl", '{"text": "Hi", "labels": ["a", "b"]}', "1: 'labels' holds several values"),
        ("a.jsonl", "[" * 100_000, "1: not valid JSON"),
        ("a.json", '[["a", "b"],\n 3]', " example 2: expected an object"),
    ],
    ids=lambda value: value[:20],
)
def test_error_has_location(write_input, name, text, message):
    with pytest.raises(InputError, match=f"{name}:{message}"):
        read_table(write_input(text, name))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "a.csv",
            '\ufeffTitle\r\nid;text\r\n"1";"a\nb"\r\n;\r\n2;',
            '\ufeffTitle\r\nid;text;prediction\r\n"1";"a\nb";x\r\n;\r\n2;;x',
        ),
        ("a.csv", "text\nHi, you\nquestion\n", 'text,prediction\n"Hi, you",x\nquestion,x\n'),
        (
            "a.csv",
            "text,Prediction,prediction_probability,n\nHi,X,0.9,1\n",
            "text,Prediction,prediction_probability,n\nHi,x,,1\n",
        ),
        ("a.jsonl", '{"n":1.0,"text":"\\u00e9"} \r\n\n', '{"n":1.0,"text":"\\u00e9", "prediction": "x"} \r\n\n'),
        ("a.jsonl", '{"prediction_2": "x", "text": "\\ud800"}', '{"text": "\\ud800", "prediction": "x"}\n'),
        (
            "a.txt",
            "Hi, you\n\nquestion",
            '{"text": "Hi, you", "prediction": "x"}\n{"text": "question", "prediction": "x"}\n',
        ),
    ],
)
def test_rows_are_rewritten_with_a_prediction(write_input, name, text, expected):
    assert predict_constant(write_input(text, name)) == expected


@pytest.mark.parametrize(
    ("label", "cell"),
    [("=1+1", "'=1+1"), ("@a", "'@a"), ("-a", "'-a"), ("'=a", "''=a"), ("-1", "-1"), ("a,b", '"a,b"')],
)
def test_label_is_never_written_as_a_formula(write_input, label, cell):
    output = predict_constant(write_input("text\nHi\n"), label)
    assert output == f"text,prediction\nHi,{cell}\n"
    assert read_examples(write_input(output), {"label": "prediction"}) == [("Hi", label)]


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_output_is_independent_of_chunk_size(write_input, monkeypatch, name):
    path = write_input(CSV if name == "a.csv" else json.dumps(EXAMPLES), name)
    whole = predict_constant(path, probability=0.5)
    monkeypatch.setattr(tables, "_ROWS_PER_CHUNK", 1)
    assert len(list(stream_table(path))) > 1
    assert predict_constant(path, probability=0.5) == whole
    assert read_examples(write_input(whole, name), {"label": "prediction_probability"}) == [
        (text, "0.5") for text, _ in EXAMPLES
    ]


@settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.text('a,;\t"\n\r é').map(str.strip), st.sampled_from(["a", "b;c", 'd"'])), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_survives_a_round_trip(write_input, rows, delimiter, quoting):
    # Such a text may be indistinguishable from rows with stray quotation marks.
    assume(not any("\n" in text and delimiter in text for text, _ in rows))
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("text", "label"), *rows])
    path = write_input(file.getvalue())
    assert read_examples(path) == rows
    again = csv.reader(io.StringIO(predict_constant(path), newline=""), delimiter=delimiter)
    assert list(again) == [["text", "label", "prediction"], *([*row, "x"] for row in rows)]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json", "a.txt"])
def test_corrupted_file_is_read_or_rejected(write_input, name):
    generator = random.Random(0)
    valid_texts = [CSV, CSV.replace(",", "\t"), json.dumps({"a": EXAMPLES}), '{"text": "Hi", "label": 1}\n' * 2]
    for _ in range(100):
        text = list(generator.choice(valid_texts))
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(len(text) + 1)
            text[start : start + generator.choice([0, 1, 9])] = generator.choice(
                [*',;\t"\n\r[]{} ', "", "text", "null"]
            )
        for use in (read_examples, predict_constant):
            try:
                use(write_input("".join(text), name))
            except InputError as error:
                assert name in str(error)


def test_two_tables_are_scored_row_by_row(write_input):
    gold = write_input(CSV, "gold.csv")
    for output in (predict_constant(gold, "order"), "label\norder\norder\n"):
        report = score_files(gold, write_input(output))
        assert report == ({"accuracy": 50}, {"greeting": (1, 0, 0), "order": (1, 2, 1)})
    with pytest.raises(InputError, match=r"has 2 examples, but .* has 1"):
        score_files(gold, write_input("prediction\norder\n"))
    with pytest.raises(InputError, match=r"data\.csv:2: the text is not that of .*gold\.csv:2"):
        score_files(gold, write_input("text,prediction\ncafé; now,order\nHi,order\n"))


def test_corpora_have_their_published_sizes(corpora):
    for name, size, classes in [("banking77/train.csv", 10_003, 77), ("clinc150/data_full.json#val", 3_000, 150)]:
        corpus = read_table(corpora / name)
        assert (len(corpus), len(corpus["label"].values)) == (size, classes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "__label__greeting Hi, you\n\ncafé; now __label__order\n"),
        ("a.txt", "__label__greeting , Hi, you\n__label__order , café; now\n"),
        ("a.csv", 'Text;Label;Price, EUR\nHi, you;greeting;1\n"café; now";order;2\n'),
        ("a.jsonl", "\n".join(json.dumps({"text": text, "label": [label]}) for text, label in EXAMPLES)),
    ],
)
def test_other_tools_formats_are_read(write_input, name, text):
    assert read_examples(write_input(text, name)) == EXAMPLES


def test_example_that_resembles_a_header_drops_no_rows(write_input):
    path = write_input("Hi,greeting\nBye,parting\nquestion,topic\nOne tea,order\n")
    assert len(read_examples(path, ["text", "label"])) == 4
    with pytest.raises(InputError, match="no text column"):
        read_table(path)


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_stray_quotation_marks_drop_no_rows(write_input, monkeypatch, name, delimiter):
    monkeypatch.setattr("treeler_torch.data.files._BLOCK_BYTES", 20)
    text = 'text,label\n"Hi",a\nBye,b\n"Help,a\nme,b\n12",b\n'.replace(",", delimiter)
    with pytest.raises(InputError, match=f"{name}:4: the row's quotation marks join 3 lines"):
        read_table(write_input(text, name))


def test_prose_that_starts_with_a_column_name_is_no_table(write_input):
    texts = ["Question, anyone?", "Hello, Ann"]
    assert [
        json.loads(line)["text"] for line in predict_constant(write_input("\n".join(texts), "a.txt")).splitlines()
    ] == texts


def test_configured_text_column_has_no_substitute(write_input):
    with pytest.raises(InputError, match="no column 'subject' among 'title', 'comment'"):
        predict_constant(write_input("title,comment\na,b\n"), columns={"text": "subject"})


def test_rejected_records_are_skipped_unless_the_verdict_is_the_label(write_input):
    path = write_input(
        "\n".join(json.dumps({"text": "a", "label": "b", "answer": name}) for name in ("accept", "reject")), "a.jsonl"
    )
    with pytest.warns(InputWarning, match="skipped 1 rejected"):
        assert read_examples(path) == [("a", "b")]
    assert read_examples(path, {"label": "answer"}) == [("a", "accept"), ("a", "reject")]
