"""The formats of tagged sentences other than plain columns and CoNLL-U. Each must read as a column file does."""

import bz2
import gzip
import json
import lzma

import numpy as np
import pytest

from treeler_torch.data.corpus import Column, Prediction
from treeler_torch.data.formats import tokens
from treeler_torch.data.formats.detection import list_input_paths
from treeler_torch.data.formats.tables import read_table
from treeler_torch.data.formats.tokens import read_tokens, stream_tokens
from treeler_torch.data.metrics.files import score_files
from treeler_torch.errors import InputError, InputWarning

WORDS = ["Bo", "Li", "left", ",", "sadly", ".", "Rome", "fell", "."]
TAGS = ["B-PER", "I-PER", "O", "O", "O", "O", "B-LOC", "O", "O"]
SENTENCE_IDS = [1, 1, 1, 1, 1, 1, 2, 2, 2]
WORD_IDS = [1, 2, 3, 4, 5, 6, 1, 2, 3]
TEXT, SPANS = "Bo Li left, sadly. Rome fell.", [(0, 5, "PER"), (19, 23, "LOC")]
LABELS = {"types": ["LOC", "PER"]}


def format_rows(template, sentence_break=""):
    """Fill `template` for each word. `first_id` is the sentence ID on a sentence's first word, and else empty."""
    return "".join(
        sentence_break * (word == "Rome")
        + template.format(
            word=word, quoted=f'"{word}"', tag=tag, sentence=sentence, id=index, first_id=sentence if index == 1 else ""
        )
        + "\n"
        for word, tag, sentence, index in zip(WORDS, TAGS, SENTENCE_IDS, WORD_IDS, strict=True)
    )


COLUMNS = format_rows("{word}\t{tag}", "\n")
REWRITABLE_FILES = {
    "ids.tsv": "sentence_id\tword\ttag\n" + format_rows("{sentence}\t{word}\t{tag}"),
    "sparse.tsv": "Sentence #\tWord\tTag\n" + format_rows("{first_id}\t{word}\t{tag}"),
    "sparse.csv": "\ufeffSentence #,Word,POS,Tag\r\n" + format_rows("{first_id},{quoted},X,{tag}\r"),
    "semicolons.csv": "tag;doc_id;sent_no;token\n" + format_rows("{tag};{sentence};1;{word}"),
    "titles.csv": "Report,,\n,,\nsentence,word,tag\n" + format_rows("{sentence},{quoted},{tag}\n,,"),
    "blank-rows.csv": "word,ner\n" + format_rows("{quoted},{tag}", ",\n"),
    "indexed.tsv": "\tword\ttag\tsentence\n" + format_rows("{id}\t{word}\t{tag}\t{sentence}"),
    "headerless.txt": format_rows("{sentence} {word} {tag}"),
    "plus.conllup": "# global.columns = ID FORM NAMEDENTITY\n1-2\tBoLi\t_\n" + format_rows("{id}\t{word}\t{tag}", "\n"),
    "no-ids.conllup": "# global.columns = FORM MISC\n" + format_rows("{word}\tNER={tag}", "\n# sent_id = 2\n"),
    "comments.conll": "# id x1 domain=en\n" + format_rows("{word} _ _ {tag}", "\n# id x2 domain=en\n"),
    "hipe.tsv": "TOKEN\tNE-COARSE-LIT\tMISC\n# date = 1\n" + format_rows("{word}\t{tag}\t_", "# line = 2\n\n"),
    "slashes.txt": "Bo/B-PER Li/I-PER left/O ,/O sadly/O ./O\r\n\r\nRome/B-LOC  fell/O ./O\r\n",
    "underscores.txt": "Bo_B-PER Li_I-PER left_O ,_O sadly_O ._O\nRome_B-LOC fell_O ._O",
}


def build_label_studio_task(*span_lists, **options):
    results = [
        [{"type": "labels", "value": {"start": start, "end": end, "labels": [label]}} for start, end, label in spans]
        for spans in span_lists
    ]
    return {"data": {"article": TEXT}, "annotations": [{"result": result, **options} for result in results]}


PRODIGY_SPANS = [{"start": start, "end": end, "label": label} for start, end, label in SPANS]
EXPORTS = {
    "doccano": [{"text": TEXT, "label": SPANS}],
    "doccano with spaces and a duplicate": [{"text": TEXT, "labels": [(18, 24, "LOC"), *SPANS]}],
    "doccano relations": [
        {"text": TEXT, "entities": [{"start_offset": a, "end_offset": b, "label": label} for a, b, label in SPANS]}
    ],
    "Prodigy": [
        {"text": TEXT, "spans": PRODIGY_SPANS, "tokens": [{"text": "Bo"}], "answer": "accept"},
        {"text": TEXT, "spans": PRODIGY_SPANS, "answer": "reject"},
    ],
    "Label Studio": [build_label_studio_task(SPANS, SPANS), build_label_studio_task([], was_cancelled=True)],
}


def list_contents(corpus):
    return corpus.lengths.tolist(), corpus["form"].tolist(), corpus["entity"].tolist()


def predict_tags(path, rename=str, **options):
    """Return the output of a model that predicts `TAGS`, renamed."""
    tags, output = iter(TAGS), b""
    for corpus in stream_tokens(path, target="entity", labels=LABELS):
        column = Column.from_values(rename(next(tags)) for _ in range(corpus.word_count))
        output += corpus.serialize_prediction(Prediction({"entity": column}, **options))
    return output.decode()


@pytest.mark.parametrize("name", REWRITABLE_FILES)
def test_format_is_read_and_only_its_tags_are_rewritten(write_file, name, monkeypatch):
    monkeypatch.setattr(tokens, "_TABLE_ROWS_PER_CHUNK", 2)
    text = REWRITABLE_FILES[name]
    path = write_file(name, text)
    assert list_contents(read_tokens(path, target="entity")) == ([6, 3], WORDS, TAGS)
    assert predict_tags(path, lambda tag: tag.replace("PER", "LOC")) == text.replace("PER", "LOC")
    assert score_files(path, write_file("columns", COLUMNS)).metrics["F1"] == 100


def test_word_table_gains_named_columns(write_file):
    path = write_file("words.csv", "sentence_id,word\n" + format_rows("{sentence},{quoted}"))
    output = predict_tags(path, probabilities={"entity": np.ones(9)})
    assert output == "sentence_id,word,entity,entity_prob\n" + format_rows("{sentence},{quoted},{tag},1.0000")
    assert predict_tags(write_file("again.csv", output)) == output.replace("1.0000", "_")


def test_language_prefix_is_not_part_of_the_word(write_file):
    text = format_rows("en:{word}\t{tag}", "\n") + "\n"
    assert read_tokens(write_file("wikiann", text * 2), target="entity")["form"].tolist() == WORDS * 2


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_file_is_read(write_file, compress):
    data = compress(COLUMNS.encode())
    assert list_contents(read_tokens(write_file("whole", data), target="entity")) == ([6, 3], WORDS, TAGS)
    with pytest.raises(InputError, match="truncated: the compressed data is damaged"):
        read_tokens(write_file("truncated", data[:-9]), target="entity")


@pytest.mark.filterwarnings("ignore:.* skipped 1 rejected")
@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("as_list", [False, True])
def test_character_offsets_become_tags(write_file, name, as_list):
    text = json.dumps(EXPORTS[name], indent=1) if as_list else "\n".join(map(json.dumps, EXPORTS[name]))
    path = write_file("export", text)
    assert list_contents(read_tokens(path, target="entity")) == ([6, 3], WORDS, TAGS)
    assert score_files(path, write_file("columns", COLUMNS)).metrics["F1"] == 100


def test_entity_boundary_splits_a_word_and_joins_sentences(write_file):
    record = {"text": "Yahoo! Inc sued proRome groups.", "label": [[0, 10, "ORG"], [19, 23, "LOC"]]}
    corpus = read_tokens(write_file("export.jsonl", record), target="entity")
    assert corpus["form"].tolist() == ["Yahoo", "!", "Inc", "sued", "pro", "Rome", "groups", "."]
    assert (len(corpus), corpus["entity"].tolist()) == (1, ["B-ORG", "I-ORG", "I-ORG", "O", "O", "B-LOC", "O", "O"])


def test_brat_file_or_directory_is_read(write_file, tmp_path):
    text_path = write_file("a.txt", TEXT)
    path = write_file("a.ann", "T2\tLOC 19 23\tRome\nR1\tLeft Arg1:T1 Arg2:T2\nT1\tPER 0 5\tBo Li\n")
    assert list_contents(read_tokens(path, target="entity")) == ([6, 3], WORDS, TAGS)
    assert list_input_paths(path) == [path, text_path]
    write_file("b.txt", "It rained.")
    write_file("b.ann", "")
    assert read_tokens(tmp_path, target="entity")["entity"].tolist() == [*TAGS, "O", "O", "O"]


def test_parquet_class_indices_become_names(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    indices = list(map(names.index, TAGS))
    rows = {"tokens": [WORDS[:6], WORDS[6:]], "ner_tags": [indices[:6], indices[6:]], "text": ["a", "b"], "y": [1, 0]}
    features = {"ner_tags": {"feature": {"names": names, "_type": "ClassLabel"}}, "y": {"names": ["no", "yes"]}}
    table = pyarrow.table(rows | {"blob": [b"\xff", None]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    assert list_contents(read_tokens(tmp_path / "a.parquet", target="entity")) == ([6, 3], WORDS, TAGS)
    assert read_table(tmp_path / "a.parquet")["label"].tolist() == ["yes", "no"]
    assert not next(stream_tokens(tmp_path / "a.parquet")).is_lossless


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", {"text": TEXT, "label": [[0, 5, "PER"], [3, 10, "X"]]}, "1: 'Li left' overlaps 'Bo Li'"),
        ("a.jsonl", {"text": TEXT, "label": [[25, 40, "PER"]]}, "1: no word is at characters 25 to 40"),
        ("a.jsonl", {"text": TEXT, "spans": [{"start": 0}]}, "1: expected an entity"),
        ("a.jsonl", {"text": TEXT, "spans": [PRODIGY_SPANS[0] | {"text": "Bo L"}]}, "1: .* are 'Bo Li', not 'Bo L'"),
        ("a.jsonl", {"tokens": ["\ud83d"], "ner": ["O"]}, "1: .* has a lone surrogate"),
        ("a.json", [build_label_studio_task(SPANS, SPANS[:1])], " sentence 1: the task's annotations disagree"),
        ("a.ann", "T1\tPER 0 2;3 5\tBo Li\n", "1: expected an entity with one continuous span"),
        ("a.csv", 'sentence,word,tag\n1,",O\n1,a,O\n1,",O\n', "2: the row's quotation marks span several lines"),
        ("a.csv", "sentence,word,tag\n1,,,O\n", "2: expected 3 columns, but the row has 4"),
        ("a.csv", "sentence,word,tag\n1,,O\n", "2: the word is empty"),
        ("a.tsv", "word\ttag\na\tO\n\nword\ttag\nb\tO\n", "4: the header is repeated"),
        ("a.pos", "a/O b/O c/O\nd/O e/O f\n", "2: expected word/TAG, but found 'f'"),
        ("a.pos", "a/DT/O b/NN/O\n", "1: the words have several tags"),
        ("a.conllup", "# global.columns = FORM ID\na\t1\n", "1: global.columns must have FORM, and ID"),
        ("a.parquet", b"PAR1 truncated", " .*Parquet"),
        ("a.xlsx", b"PK\x03\x04\x14\0", " this file is a ZIP archive"),
    ],
)
def test_fault_is_located(write_file, name, content, message):
    write_file("a.txt", TEXT)
    with pytest.raises(InputError, match=f"{name}:{message}"):
        read_tokens(write_file(name, content), target="entity")


@pytest.mark.parametrize("variant", ["ＮＯＵＮ", "NOUN."])
def test_labels_that_differ_in_width_or_period_are_reported(write_file, variant):
    with pytest.warns(InputWarning, match=f"tags:3: the label '{variant}' differs from 'NOUN'"):
        read_tokens(write_file("tags", f"a\tNOUN\n.\t.\nb\t{variant}\n"), target="upos")
    with pytest.warns(InputWarning, match=f"a.csv:3: the label '{variant}' differs from 'NOUN'"):
        read_table(write_file("a.csv", f"text,label\na,NOUN\nb,{variant}\n"))
