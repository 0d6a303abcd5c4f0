import json
import random
from pathlib import Path

import pytest

from treeler_torch.data.corpus import Prediction
from treeler_torch.data.files import Source
from treeler_torch.data.formats.relations import read_relations, stream_relations
from treeler_torch.data.metrics.files import score_files
from treeler_torch.data.relations import (
    RELATIONS,
    Mention,
    Relation,
    get_disjoint_spans,
    get_sentence_words,
    make_sentence_column,
)
from treeler_torch.errors import InputError, InputWarning

SAMPLE = Path(__file__).parents[3] / "examples/sample"
WORDS = ["Acme", "bought", "š", "漢", "5", "of", "x"]
RECORD = '1\t"A <e1>storm</e1> caused <e2>damage</e2>."\nCause-Effect(e1,e2)\nComment:\n\n'
VARIANTS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "spaces for tabs": lambda text: text.replace("\t", "  "),
    "no blank lines": lambda text: text.replace("\n\n", "\n"),
}


@pytest.fixture
def write_input(tmp_path):
    def write_input(content, name="file"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_input


def read_contents(path):
    corpus = read_relations(Source(path))
    return get_sentence_words(corpus), corpus.mentions, corpus.relations


def rewrite_file(path):
    """Return the output of `predict` for a model that predicts the gold labels."""
    chunks = stream_relations(Source(path))
    return b"".join(
        chunk.serialize_prediction(Prediction({RELATIONS: make_sentence_column(chunk.relations)})) for chunk in chunks
    ).decode()


def build_sentence(**changes):
    entities = [{"type": "Company", "start": 2, "end": 3}, {"type": "Person", "start": 0, "end": 1}]
    relations = [{"type": "Owns", "head": 1, "tail": 0}]
    return {"tokens": ["Ann", "owns", "Acme"], "entities": entities, "relations": relations} | changes


def generate_sentence(rng):
    tokens = rng.choices([*WORDS, "", "\n", '"', "\u2028"], k=rng.randint(1, 8))
    spans = {tuple(sorted(rng.sample(range(len(tokens) + 1), 2))) for _ in range(rng.randrange(5))}
    entities = [{"id": rng.random(), "type": rng.choice("AB"), "start": start, "end": end} for start, end in spans]
    ends = [rng.choices(range(len(spans)), k=2) for _ in spans]
    relations = [{"head": head, "tail": tail, "type": rng.choice("RS")} for head, tail in ends]
    return {"tokens": tokens, "entities": entities, "relations": relations, "note": [None, 1.5]}


def generate_record(rng, number):
    parts = [" ".join(rng.choices([*WORDS, '"'], k=rng.randint(1, 3))) for _ in range(5)]
    one, other = rng.sample("12", 2)
    text = f"{parts[0]} <e{one}>{parts[1]}</e{one}> {parts[2]}<e{other}>{parts[3]}</e{other}> {parts[4]}"
    return f'{number}\t"{text}"\n{rng.choice(["Other", "R(e1,e2)", "R(e2,e1)"])}\nComment: "{parts[0]}"\n\n'


def test_relation_names_positions_in_the_list_of_entities(write_input):
    ann, acme = Mention(0, 1, "Person"), Mention(2, 3, "Company")
    assert read_contents(write_input([build_sentence()])) == (
        [["Ann", "owns", "Acme"]],
        [[ann, acme]],
        [[Relation("Owns", ann, acme)]],
    )


def test_marker_may_touch_a_word_and_e2_may_come_first(write_input):
    words, _, [[relation]] = read_contents(write_input('7\t"The<e2>old door</e2>\'s <e1>handle</e1>."\nPart(e1,e2)\n'))
    assert words[0][relation.head.start : relation.head.end] == ["handle"]
    assert words[0][relation.tail.start : relation.tail.end] == ["old", "door"]


@pytest.mark.parametrize("seed", range(20))
def test_files_survive_round_trip(write_input, seed):
    rng = random.Random(seed)
    sentences = [generate_sentence(rng) for _ in range(5)]
    assert json.loads(rewrite_file(write_input(json.dumps(sentences, indent=seed % 3 or None)))) == sentences
    lines = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in sentences)
    assert rewrite_file(write_input(lines)) == lines
    records = "".join(generate_record(rng, number) for number in range(5)).replace("\n", rng.choice(["\n", "\r\n"]))
    assert rewrite_file(write_input(records)) == records


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["finance.jsonl", "nominals.txt"])
def test_whitespace_variants_read_identically(write_input, name, variant):
    assert read_contents(write_input(VARIANTS[variant]((SAMPLE / name).read_text(encoding="utf-8")))) == read_contents(
        SAMPLE / name
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", ":1: the list has no sentences"),
        ('[\n{"tokens": ["a"],}]', ":2: not valid JSON"),
        ('{"tokens": ["a"]}\n\n{"tokens": [', ":3: not valid JSON"),
        ('[{"tokens": ["\\ud800"]}]', r"sentence 1: tokens\[0\]: .* valid string"),
        ('{"tokens": ' + "[" * 100_000, ":1: not valid JSON"),
        ([build_sentence(), 3], "sentence 2: a sentence is an object"),
        ([build_sentence(tokens="Ann owns Acme")], "sentence 1: tokens: Input should be a valid list"),
        ([build_sentence(tokens=["Ann"])], r"entities\[0\] is tokens 2 up to 3 of 1"),
        ([build_sentence(relations=[{"type": "R", "head": 0, "tail": 2}])], r"relations\[0\] names entity 2 of 2"),
        ([build_sentence(relations=[{"head": 0, "tail": 1}])], r"relations\[0\].type: Field required"),
        ([{"tokens": ["a"], "entities": []}], "sentence 1: no list of relations"),
        ("Dogs bark.", ":1: neither JSON sentences nor SemEval's"),
        (RECORD + RECORD.replace("</e2>", ""), ":5: the sentence needs <e1>"),
        (RECORD.replace("storm", " "), ":1: a pair of markers has no word"),
        (RECORD.replace("(e1,e2)", ""), ":2: 'Cause-Effect' is not a label"),
        (RECORD.replace("Cause-Effect(e1,e2)\n", "") + RECORD, ":1: no label follows"),
        (RECORD + "Other\n", ":5: expected an id"),
    ],
)
def test_error_has_location(write_input, content, message):
    with pytest.raises(InputError, match=message):
        read_contents(write_input(content))


@pytest.mark.parametrize("text", [json.dumps([build_sentence()] * 2), json.dumps(build_sentence()) + "\n", RECORD * 2])
def test_damage_raises_nothing_but_input_errors(write_input, text):
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        cut = rng.randrange(len(text))
        path = write_input(
            text[:cut] + rng.choice(["", "\n", '"', "<e1>", "[", "-1", "null", " "]) + text[cut + rng.randrange(6) :]
        )
        try:
            outcomes.add(len(read_contents(path)[0]) > 0)
            rewrite_file(path)
        except InputError as error:
            outcomes.add(str(error).startswith(str(path)) and "refused")
    assert outcomes == {True, "refused"}


def test_tags_keep_the_longer_of_nested_entities(write_input):
    nested = [{"type": "A", "start": start, "end": end} for start, end in [(0, 1), (0, 2), (1, 3), (2, 3)]]
    starts, ends, _ = get_disjoint_spans(read_relations(Source(write_input([build_sentence(entities=nested)]))))
    assert (starts.tolist(), ends.tolist()) == ([0, 2], [2, 3])


def test_relation_needs_its_direction_and_both_entities_right(write_input):
    retyped = build_sentence()
    retyped["entities"][0]["type"] = "Place"
    reordered = build_sentence(
        entities=build_sentence()["entities"][::-1], relations=[{"type": "Owns", "head": 0, "tail": 1}]
    )
    backwards = build_sentence(relations=[{"type": "Owns", "head": 0, "tail": 1}])
    report = score_files(
        write_input([build_sentence()] * 4),
        write_input([reordered, backwards, retyped, build_sentence(relations=[])], "out"),
    )
    assert report.counts == {"Owns": (4, 3, 1)}
    assert report.metrics == pytest.approx({"entity F1": 87.5, "precision": 100 / 3, "recall": 25, "F1": 200 / 7})


@pytest.mark.parametrize(
    ("answers", "message"),
    [("1\tOther\n1\tOther\n", ":2: id 1 already has"), ("2\tOther\n", ":1: id 2 is not in"), ("1\n", ":1: expected")],
)
def test_answers_must_match_the_key(write_input, answers, message):
    with pytest.raises(InputError, match=message):
        score_files(write_input(RECORD), write_input(answers, "answers"))


@pytest.mark.parametrize(("number", "official"), [(1, 64.09), (2, 6.35), (3, 11.11), (5, 44.44)])
def test_official_samples_get_their_official_scores(corpora, number, official):
    directory = corpora / "semeval2010_task8/scorer_samples"
    report = score_files(directory / f"answer_key{number}.txt", directory / f"proposed_answer{number}.txt")
    assert round(report.metrics["macro F1"], 2) == official


def test_malformed_official_sample_is_rejected(corpora):
    directory = corpora / "semeval2010_task8/scorer_samples"
    with pytest.raises(InputError, match=r"answer4\.txt:2: unknown relation 'Message-Topc'; did you mean"):
        score_files(directory / "answer_key3.txt", directory / "proposed_answer4.txt")


@pytest.mark.parametrize(
    ("name", "sentences", "relations"),
    [("fire/train.json", 1925, 5587), ("fire/dev.json", 412, 1247), ("semeval2010_task8/train.txt", 8000, 8000 - 1410)],
)
def test_corpora_have_their_published_counts(corpora, name, sentences, relations):
    corpus = read_relations(Source(corpora / name))
    assert (len(corpus), sum(map(len, corpus.relations))) == (sentences, relations)


def test_tacred_record_has_inclusive_ends_and_is_rewritten(write_input):
    record = {"token": ["Ann", "owns", "Acme"], "subj_start": 0, "subj_end": 0, "subj_type": "Person"}
    record |= {"obj_start": 2, "obj_end": 2, "obj_type": "Company"}
    records = [record | {"relation": "Owns"}, record | {"relation": "no_relation"}]
    assert read_contents(write_input(records)) == read_contents(
        write_input([build_sentence(), build_sentence(relations=[])])
    )
    assert json.loads(rewrite_file(write_input(records))) == records
    assert score_files(write_input(records), write_input([records[0]] * 2, "out")).counts == {"Owns": (1, 2, 1)}
    with pytest.raises(InputError, match="sentence 1: obj is tokens 2 to 3 of 3"):
        read_contents(write_input([records[0] | {"obj_end": 3}]))


def test_relation_types_that_differ_in_a_trailing_period_are_reported(write_input):
    variant = build_sentence(relations=[{"type": "Owns.", "head": 1, "tail": 0}])
    with pytest.warns(InputWarning, match=r"sentence 2: the label 'Owns\.' differs from 'Owns'"):
        read_contents(write_input([build_sentence(), variant]))


def test_kept_gold_relations_are_not_scored(write_input):
    with pytest.raises(InputError, match="replace them by those in 'predicted_relations'"):
        score_files(write_input([build_sentence()]), write_input([build_sentence(predicted_relations=[])], "out"))
