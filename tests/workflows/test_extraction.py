import csv
import json
from pathlib import Path

import pytest
from selectolax.lexbor import LexborHTMLParser

import treeler_torch as tt
from treeler_torch.cli import main
from treeler_torch.data.formats import raw_text
from treeler_torch.errors import InputError, InputWarning
from treeler_torch.workflows.extraction import page, pipeline, table
from treeler_torch.workflows.extraction.sample import SAMPLE, run_sample
from treeler_torch.workflows.inspection import iter_explained_predictions

WAYNE = "Mr. Wayne bought shares of Acme Corp."
NEWS = (SAMPLE / "news.txt").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    assert any("ActionBuy(Mr. Wayne, shares)" in line for line in list(run_sample(directory)))
    return directory


@pytest.fixture(scope="module")
def model(directory):
    return tt.load(directory)


@pytest.fixture
def extract(directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def extract(name, content, *options):
        Path(name).write_bytes(content.encode())
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["extract", str(directory), name, "-o", "out.jsonl", *options])
        return [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]

    return extract


def list_triples(record):
    names = [entity["text"] for entity in record["entities"]]
    return {(one["type"], names[one["head"]], names[one["tail"]]) for one in record["relations"]}


@pytest.mark.parametrize(
    ("sentence", "relation"),
    [
        (WAYNE, ("Propertyof", "shares", "Acme Corp.")),
        ("Ms. Osei sold 700 bonds of Tyrell Ltd. on Monday.", ("ActionSell", "Ms. Osei", "bonds")),
        ("Hooli Inc. was acquired by Umbrella Group in 2020.", ("ActionBuy", "Umbrella Group", "Hooli Inc.")),
        ("Profit fell 8% to $61 million.", ("ValueChangeDecreaseby", "Profit", "8%")),
    ],
)
def test_the_sample_model_reads_sentences_that_it_never_saw(model, sentence, relation):
    [record] = model.extract(sentence)
    assert relation in list_triples(record)


def test_a_supporting_path_runs_from_the_head_to_the_tail(model):
    relations = [(one, record["entities"]) for record in model.extract(NEWS) for one in record["relations"]]
    assert any(one["head"] > one["tail"] for one, _ in relations)
    assert any(one["path"]["text"] == "shares -nmod-> Corp." for one, _ in relations)
    for one, entities in relations:
        for entity, word in [(entities[one["head"]], 0), (entities[one["tail"]], -1)]:
            assert entity["start"] <= one["path"]["words"][word]["start"] < entity["end"]
        assert 0 < one["path"]["probability"] <= 1


def test_the_filter_drops_other_subjects_unless_it_is_off(extract, capsys):
    kept, every = extract("news.txt", NEWS), extract("news.txt", NEWS, "--no-filter")
    assert [record["sentence"] for record in kept] == [1, 3, 4, 5, 7]
    assert kept == [every[record["sentence"] - 1] for record in kept]
    assert "kept 5 of 7" in capsys.readouterr().err
    assert extract("cat.txt", "The cat slept in the garden.", "--html", "page.html") == []
    assert "No sentence passed the filter" in Path("page.html").read_text(encoding="utf-8")


def test_extract_warns_of_the_sentences_that_it_drops(model):
    with pytest.warns(InputWarning, match="kept 1 of 2 sentences"):
        model.extract("Profit fell 8% to $61 million. The cat slept in the garden.")


def test_offsets_count_the_characters_of_the_file(extract, model):
    text = "😀 Cafe\u0301 prices rose.\r\n\r\n" + NEWS.replace("\n", "\r\n")
    records = extract("news.txt", "\ufeff" + text, "--no-filter", "--html", "page.html")
    assert records == model.extract(text, filtered=False)
    words = [word for record in records for one in record["relations"] for word in one["path"]["words"]]
    for span in [*records, *words, *(entity for record in records for entity in record["entities"])]:
        assert text[span["start"] : span["end"]] == span["text"]


def test_streaming_changes_nothing(model, monkeypatch):
    whole = model.extract(NEWS * 4)
    monkeypatch.setattr(raw_text, "_WINDOW", 300)
    monkeypatch.setattr(pipeline, "_WORDS_PER_BATCH", 20)
    assert model.extract(NEWS * 4) == whole


def test_a_web_page_reads_as_its_text_does(extract, model):
    html = f"<html><nav>Home</nav><p>{WAYNE}<script>sell()</script>"
    assert model.extract(html) == extract("a.html", html) == extract("a.txt", WAYNE)


def test_text_stays_text_in_the_page(extract):
    text = 'Acme bought <script>alert(1)</script> & "><img src=x onerror=alert(2)> {{ 7*7 }} for $5 million.'
    [record] = extract("<b>.txt", text, "--no-filter", "--html", "page.html")
    tree = LexborHTMLParser(Path("page.html").read_bytes())
    assert not tree.css("script, img, link, [src], [href], [onerror], h1 b")
    assert tree.css_first("section p").text() == text
    assert [mark.text() for mark in tree.css("mark")] == [entity["text"] for entity in record["entities"]]


def test_the_page_draws_each_relation_and_shades_arcs_by_probability(extract, monkeypatch):
    monkeypatch.setattr(page, "MAX_SENTENCES", 3)
    records = extract("news.txt", NEWS, "--no-filter", "--html", "page.html")
    tree = LexborHTMLParser(Path("page.html").read_bytes())
    assert len(tree.css("g.relation")) == sum(len(record["relations"]) for record in records[:3]) > 0
    assert f"{len(records) - 3} more" in tree.css_first("footer").text()
    shades = sorted(
        (int(arc.css_first("title").text().split()[-1][:-1]), arc.attributes["opacity"]) for arc in tree.css("g.arc")
    )
    assert shades[0][1] < shades[len(shades) // 4][1] < shades[-1][1]


def test_the_input_is_never_written_over(directory, extract):
    Path("news.txt").write_text(WAYNE)
    with pytest.raises(SystemExit, match="must be different files"):
        main(["extract", str(directory), "news.txt", "-o", "out.jsonl", "--html", "news.txt"])
    assert Path("news.txt").read_text() == WAYNE


def test_inspect_points_to_the_stages(directory):
    with pytest.raises(SystemExit, match=r"for --stage, are parser, .*entities, filter"):
        main(["inspect", str(directory)])


def test_inspect_explains_each_relation_by_its_features(directory, model, capsys):
    text = "Profit fell 8%."
    [(subject, _, explanation)] = iter_explained_predictions(model.task, text)
    assert subject == "ValueChangeDecreaseby(Profit, 8 %)"
    leads = {row.feature: row.predicted_score - row.runner_up_score for row in explanation.evidence}
    assert leads["between.lexicon=S-fall"] > 0
    tagged = model.task.find_entities(next(raw_text.stream_text(text)))
    best, runner_up = model.task.score_all_pairs(model.task.encode(tagged))[0].topk(2).values.tolist()
    assert sum(leads.values()) == pytest.approx(best - runner_up, abs=1e-3)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["inspect", str(directory), "--text", WAYNE])
    assert "ActionBuy(Mr. Wayne, shares)" in capsys.readouterr().out


def test_the_sample_invents_no_employer_and_is_never_certain(model):
    records = model.extract(NEWS, min_probability=0)
    employers = {triple[1:] for record in records for triple in list_triples(record) if triple[0] == "Employeeof"}
    assert employers == {("Lucia Fox", "Stellar Holdings")}
    assert max(relation["probability"] for record in records for relation in record["relations"]) < 0.99


def test_negated_relations_are_left_out_unless_requested(extract):
    text = "Hooli did not acquire Tyrell. Hooli plans to acquire Tyrell."

    def list_modalities(*options):
        records = extract("news.txt", text, "--no-filter", *options)
        return [[one["modality"] for one in record["relations"] if one["type"] == "ActionBuy"] for record in records]

    assert list_modalities() == [[], ["planned"]]
    assert list_modalities("--include-negated") == [["negated"], ["planned"]]


def test_min_probability_drops_exactly_the_less_probable_relations(extract, model):
    def list_probabilities(threshold):
        records = extract("news.txt", NEWS, "--min-probability", str(threshold))
        return sorted(one["probability"] for record in records for one in record["relations"])

    everything = list_probabilities(0)
    threshold = (everything[0] + everything[-1]) / 2
    assert list_probabilities(threshold) == [value for value in everything if value >= threshold] != everything
    with pytest.raises(InputError, match="between 0 and 1, not 80"):
        model.extract(NEWS, min_probability=80)


def test_predict_gives_the_probabilities_of_extract(model):
    [predicted], [extracted] = model.predict(WAYNE, probabilities=True), model.extract(WAYNE)
    assert [one["probability"] for one in predicted["relations"]] == [
        one["probability"] for one in extracted["relations"]
    ]


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.TSV", "\t")])
def test_a_table_has_a_row_for_each_relation(directory, extract, name, delimiter):
    records = extract("news.txt", NEWS)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["extract", str(directory), "news.txt", "-o", name])
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["relation"], row["head"], row["tail"]) for row in csv.DictReader(file, delimiter=delimiter)]
    assert sorted(rows) == sorted(triple for record in records for triple in list_triples(record))


def test_text_stays_text_in_a_table():
    entities = [{"text": "=1+1", "type": "Company"}, {"text": "-5%", "type": "Quantity"}]
    relations = [{"type": "Value", "head": 0, "tail": 1, "probability": 0.5, "modality": None}]
    record = {"sentence": 1, "text": '@a, "b"\n=c;=d', "entities": entities, "relations": relations}
    [row] = csv.reader(table.format_rows(record, ".csv").splitlines())
    assert row == ["1", "Value", "'=1+1", "Company", "'-5%", "Quantity", "0.5", "", "'@a, \"b\" =c;'=d"]


def test_a_warm_start_may_reuse_the_parser_and_keeps_the_filter(directory, model, tmp_path):
    lines = (SAMPLE / "finance.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
    keys = {
        "warm_start": str(directory),
        "parser": str(directory),
        "filter_threshold": 0.5,
        "epochs": 1,
        "grammar": None,
        "min_steps": 1,
    }
    (tmp_path / "few.jsonl").write_text("".join(lines[:3]), encoding="utf-8")
    tt.train("finance", train=tmp_path / "few.jsonl", out=tmp_path / "warm", overrides=keys)
    warm = tt.load(tmp_path / "warm")
    assert warm.task.settings.filter_threshold == 0.5
    assert [*map(list_triples, warm.extract(NEWS))] == [*map(list_triples, model.extract(NEWS))]

    entities = [{"type": "Date", "start": start, "end": start + 1} for start in range(2)]
    sentence = {
        "tokens": ["May", "June"],
        "entities": entities,
        "relations": [{"type": "ActionBuy", "head": 0, "tail": 1}],
    }
    (tmp_path / "new.jsonl").write_text(json.dumps(sentence))
    tt.train("finance", train=tmp_path / "new.jsonl", out=tmp_path / "new", overrides=keys)
    old_signatures = model.task.vocabulary.learnt["signatures"]
    assert tt.load(tmp_path / "new").task.vocabulary.learnt["signatures"] == [
        *old_signatures,
        ["ActionBuy", "Date", "Date"],
    ]
