"""`predict` replaces a value only where the format or the user names it, or where it is the model's own label."""

import json

import numpy as np
import pytest

from treeler_torch.data.corpus import Column, Prediction, RankedPrediction
from treeler_torch.data.formats.records import Records, build_records
from treeler_torch.data.formats.tables import stream_table
from treeler_torch.data.formats.tokens import read_tokens, stream_tokens
from treeler_torch.errors import InputError

TAGS = Prediction({"upos": Column.from_values(["NOUN", "VERB"])})
ENTITIES = Prediction({"entity": Column.from_values(["B-PER", "O"])})
TREE = Prediction({"head": Column.from_values("20"), "deprel": Column.from_values(["nsubj", "root"])})
LABELS = {"upos": {"tags": ["NOUN", "VERB"]}, "entity": {"types": ["PER"]}, None: {"relations": ["nsubj", "root"]}}


def serialize_prediction(path, prediction, trained_on=""):
    target = next((name for name in prediction.columns if name in LABELS), None)
    (corpus,) = stream_tokens(path, target=target, trained_on=trained_on.split(), labels=LABELS[target])
    return bytes(corpus.serialize_prediction(prediction)).decode()


@pytest.mark.parametrize(
    ("prediction", "trained_on", "text"),
    [
        (TAGS, "form upos", "Ann\ten\nleft\tde\n"),
        (TAGS, "form upos", "Ann\tNNP\nleft\tVBD\n"),
        (TAGS, "form upos", "word\tlabel\nAnn\tname\nleft\tother\n"),
        (TAGS, "form upos", "word\tpos\nAnn\t0\nleft\t4\n"),
        (TAGS, "", "Ann\t0\t3\tB-PER\nleft\t4\t8\tO\n"),
        (TAGS, "", "Ann\tNOUN\tVERB\nleft\tNOUN\tNOUN\n"),
        (TAGS, "", "1\tAnn\t0\t3\ten\tx\n2\tleft\t4\t8\ten\ty\n"),
        (ENTITIES, "form entity", "Ann\tB-GENE\nleft\tO\n"),
        (ENTITIES, "form column2 entity", "Ann\tNNP\tB-NP\nleft\tVBD\tB-VP\n"),
        (TREE, "form upos head deprel", "Ann\tNOUN\t0\t3\nleft\tVERB\t4\t8\n"),
    ],
)
def test_column_of_other_data_is_kept(write_file, prediction, trained_on, text):
    output = serialize_prediction(write_file("input", text), prediction, trained_on)
    for old, new in zip(text.splitlines(), output.splitlines(), strict=True):
        assert new.startswith(old + "\t")


def test_column_of_the_models_labels_is_replaced_at_any_index(write_file):
    text = "Ann\ten\tVERB\t0\nleft\tde\tNOUN\t4\n"
    assert serialize_prediction(write_file("input", text), TAGS) == "Ann\ten\tNOUN\t0\nleft\tde\tVERB\t4\n"


def test_ambiguous_training_column_is_rejected(write_file):
    with pytest.raises(InputError, match=r"upos could be column 2 \('NNP'\) or 3 \('en'\)"):
        read_tokens(write_file("input", "Ann\tNNP\ten\nging\tVBD\tde\n"), target="upos")
    assert read_tokens(write_file("input", "Ann\ten\tNOUN\nging\tde\tVERB\n"), target="upos")["upos"][0] == "NOUN"


def test_misc_loses_only_details_of_the_replaced_column(write_file):
    misc = "name=Ann|UposProb=0.1|Prob1=0.2|Upos1=X|HeadProb=0.3"
    path = write_file("a.conllu", f"1\tAnn\t_\tX\t_\t_\t_\t_\t_\t{misc}\n2\tleft\t_\tX\t_\t_\t_\t_\t_\tUposProb=0.1\n")
    assert [line.split("\t")[9] for line in serialize_prediction(path, TAGS).splitlines()] == [
        "name=Ann|HeadProb=0.3",
        "_",
    ]
    assert serialize_prediction(path, ENTITIES).splitlines()[0].endswith(f"\t{misc}|NER=B-PER")


def test_named_column_that_a_detail_would_replace_is_rejected(write_file):
    ranked = ENTITIES._replace(k_best=[RankedPrediction(ENTITIES.columns, np.ones(1))])
    with pytest.raises(InputError, match="has a column entity1 of its own"):
        serialize_prediction(write_file("input", "word\tentity\tentity1\nAnn\tO\tQ1\nleft\tO\tQ2\n"), ranked)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conllup", "# global.columns = ID FORM MISC\n1\tAnn\t_\n2\tleft\t_\n", "no column for UPOS"),
        ("a.txt", "Ann/B-PER left/O\n", "no room for this prediction"),
    ],
)
def test_format_without_room_for_the_prediction_is_rejected(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        serialize_prediction(write_file(name, text), TAGS)


@pytest.mark.parametrize(
    "own",
    [
        {"start": 1.5, "end": 2.5},
        {"entity": "Acme", "tags": ["news"]},
        {"entities": []},
        {"entities": [[0, 3, "PER"]]},
        {"probabilities": [0.5, 0.5], "k_best": 3},
        {"probabilities": {"spam": 0.5}},
    ],
)
def test_json_keys_of_the_user_are_kept(own):
    prediction = ENTITIES._replace(probabilities={"entity": np.ones(2)})
    (first,) = build_records(Records([{"text": "Ann left", **own}], "entity"), prediction)
    assert own.items() <= first.items()
    entities = first.get("predicted_entities", first["entities"])
    assert entities == [{"type": "PER", "words": [0, 1], "form": ["Ann"], "start": 0, "end": 3}]
    assert build_records(Records([first], "entity"), prediction) == [first]


def test_json_keeps_the_details_of_other_columns_only():
    record = {"form": ["Ann", "left"], "upos": ["X", "X"], "entity": ["O", "O"]}
    record |= {"probabilities": {"upos": [1, 1], "entity": [1, 1]}, "k_best": [{"probability": 1, "upos": ["X", "X"]}]}
    (output,) = Records([record], "upos").to_records(TAGS)
    assert (output["probabilities"], "k_best" in output) == ({"entity": [1, 1]}, False)


def test_json_line_keeps_its_bytes(write_file):
    line = '{"id":1e400,"tokens":["Ann","l\\u0065ft"]}'
    assert (
        serialize_prediction(write_file("a.jsonl", line + "\r\n"), TAGS)
        == line[:-1] + ', "upos": ["NOUN", "VERB"]}\r\n'
    )


def classify_file(path, as_records=False):
    (chunk,) = stream_table(path)
    prediction = Prediction({"label": Column(np.zeros(len(chunk), np.int32), ["yes", "no"])})
    return chunk.to_records(prediction) if as_records else chunk.serialize_prediction(prediction).decode()


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "text,Prediction\nHi,rain\n"), ("a.jsonl", {"text": "Hi", "prediction": "rain"})]
)
def test_prediction_column_of_the_user_is_rejected(write_file, name, content):
    with pytest.raises(InputError, match="holds 'rain', which this model would not write"):
        classify_file(write_file(name, content))


def test_table_cells_keep_their_bytes_beside_a_replaced_prediction(write_file):
    header = "text,prediction,prediction_probability,prediction_2\n"
    assert classify_file(write_file("a.csv", header + ' =1+1,no,0.9, "mine"\n')) == header + ' =1+1,yes,, "mine"\n'
    assert classify_file(write_file("a.csv", "text\n =1+1, a\n")) == 'text,prediction\n" =1+1, a",yes\n'


def test_repeated_column_names_become_distinct_keys(write_file):
    (record,) = classify_file(write_file("a.csv", "text,n,n\nHi,1,2\n"), as_records=True)
    assert record == {"text": "Hi", "n": "1", "n.1": "2", "prediction": "yes"}


def test_json_object_is_one_example_unless_it_only_wraps_them(write_file):
    example = {"text": "Hi", "tags": ["a", "b"], "notes": [{"by": "Ann"}]}
    assert classify_file(write_file("a.json", json.dumps(example, indent=1)), True) == [example | {"prediction": "yes"}]
    (chunk,) = stream_table(write_file("b.json", {"version": 2, "rows": [example]}))
    assert (chunk["text"].tolist(), chunk.is_lossless) == (["Hi"], False)


def test_tag_in_a_spreadsheet_file_is_never_a_formula(write_file):
    tags = Prediction({"upos": Column.from_values(["=A1", "-LRB-"])})
    output = serialize_prediction(write_file("a.tsv", "Ann\nleft\n"), tags)
    assert output == "Ann\t'=A1\nleft\t-LRB-\n"
    assert read_tokens(write_file("b.tsv", output), target="upos")["upos"].tolist() == ["=A1", "-LRB-"]
    assert serialize_prediction(write_file("a.conll", "Ann\nleft\n"), tags) == "Ann\t=A1\nleft\t-LRB-\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\tAnn\ny\tleft\n", "x\tAnn\tNOUN\ny\tleft\tVERB\n"),
        ("x\tAnn\tTODO\ny\tleft\tTODO\n", "x\tAnn\tNOUN\ny\tleft\tVERB\n"),
        ("x\tAnn\tB-PER\ny\tleft\tO\n", "x\tAnn\tB-PER\tNOUN\ny\tleft\tO\tVERB\n"),
    ],
)
def test_configured_columns_apply_without_overwriting_other_labels(write_file, text, expected):
    names = ["note", "form", "upos"]
    (corpus,) = stream_tokens(write_file("input", text), names, "upos", names, labels=LABELS["upos"])
    assert (corpus["form"][0], bytes(corpus.serialize_prediction(TAGS)).decode()) == ("Ann", expected)
