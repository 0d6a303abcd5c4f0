"""The shipped `ud` config, on a generated treebank with multiword tokens, spaced words and abbreviations."""

import itertools

import pytest
from udtools import Validator, udeval

import treeler_torch as tt
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.errors import InputError
from treeler_torch.workflows.extraction.pipeline import Extractor, Selection
from treeler_torch.workflows.extraction.sample import SAMPLE

pytestmark = pytest.mark.slow

OVERRIDES = {"hash_bits": 17, "epochs": 3, "folds": 2, "morphology.min_steps": 10, "characters.min_steps": 20}
NOUNS = ["gato", "perro", "libro", "vino", "barco", "niño"]
WORD_COLUMNS = ("lemma", "upos", "xpos", "feats")
TEXT = "Sr. Gil habla del gato. Los perros llegan al São Paulo.\n\nLos vinos llegan al libro."


def format_sentence(subject, noun, is_plural):
    """Return `Sr. Gil habla del NOUN.` or `Los SUBJECTs llegan al NOUN.` in CoNLL-U."""
    if is_plural:
        start = ["Los el DET D Number=Plur 2 det", f"{subject}s {subject} NOUN N Number=Plur 3 nsubj"]
        start += ["llegan llegar VERB V Number=Plur 0 root"]
    else:
        start = [
            "Sr. señor NOUN N Abbr=Yes 2 nmod",
            "Gil Gil PROPN P _ 3 nsubj",
            "habla hablar VERB V Number=Sing 0 root",
        ]
    token, preposition = ("al", "a") if is_plural else ("del", "de")
    tags = ["PROPN", "P", "_"] if " " in noun else ["NOUN", "N", "Number=Sing"]
    rows = [
        row.split() for row in [*start, f"{preposition} {preposition} ADP S _ 6 case", "el el DET D Number=Sing 6 det"]
    ]
    rows += [[noun, noun, *tags, "3", "obl"], [".", ".", "PUNCT", "F", "_", "3", "punct"]]
    lines = [
        "\t".join([str(index), *row, "_", "SpaceAfter=No" if index == 6 else "_"]) for index, row in enumerate(rows, 1)
    ]
    lines.insert(3, "\t".join(["4-5", token, *"_" * 8]))
    text = " ".join([*(row[0] for row in rows[:3]), token, noun])
    return f"# text = {text}.\n" + "\n".join(lines) + "\n\n"


def write_treebank(path, nouns):
    sentences = itertools.starmap(format_sentence, itertools.product(nouns, [*nouns, "São Paulo"], [False, True]))
    path.write_text("".join(f"# sent_id = {index}\n{text}" for index, text in enumerate(sentences)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ud")
    train = write_treebank(directory / "train.conllu", NOUNS)
    with train.open("a", encoding="utf-8") as file:
        file.write(format_sentence("secretísimo", "vino", is_plural=True))
    tt.train("ud", train=train, dev=train, out=directory / "model", overrides=OVERRIDES)
    return directory


@pytest.fixture(scope="module")
def model(directory):
    return tt.load(directory / "model")


def predict_file(model, tmp_path, text, **options):
    (tmp_path / "input").write_text(text, encoding="utf-8")
    model.predict_file(tmp_path / "input", tmp_path / "output.conllu", **options)
    return (tmp_path / "output.conllu").read_text(encoding="utf-8")


def select_columns(sentences, *names):
    return [{name: sentence[name] for name in names} for sentence in sentences]


def test_raw_text_becomes_the_conllu_of_the_treebank(model, tmp_path):
    assert predict_file(model, tmp_path, TEXT, read_as="text") == (
        f"# newpar\n# sent_id = 1\n{format_sentence('', 'gato', False)}"
        f"# sent_id = 2\n{format_sentence('perro', 'São Paulo', True)}"
        f"# newpar\n# sent_id = 3\n{format_sentence('vino', 'libro', True)}"
    )


@pytest.mark.parametrize("read_as", ["text", "lines", "words"])
def test_output_is_valid_at_level_2(model, tmp_path, read_as):
    text = (
        "\ufeffLos | _ #1 cafe\u0301s\tlle\u00adgan al São \r\n Paulo.[3]\u2029\x01\u200d del\u200b。al\x85“del” \u00a0"
    )
    predict_file(model, tmp_path, text, read_as=read_as)
    assert Validator(lang="ud", level=2).validate_files([str(tmp_path / "output.conllu")]).passed()


def test_an_unseen_word_gets_its_tags_and_lemma(model):
    (sentence,) = model.predict("Los caballos llegan al barco.")
    assert [sentence[name][1] for name in ("form", *WORD_COLUMNS)] == [
        "caballos",
        "caballo",
        "NOUN",
        "N",
        "Number=Plur",
    ]
    assert (sentence["form"][3:5], sentence["start"][3:5], sentence["end"][3:5]) == (["a", "el"], [20, 20], [22, 22])


@pytest.mark.parametrize(
    "substitutions", [{"a": "a\u00ad"}, {"\n\n": "\u2029"}, {"ã": "a\u0303"}, {"o. ": "o。"}, {"o.": "o।"}]
)
def test_typography_changes_no_prediction(model, substitutions):
    variant = TEXT.replace(*next(iter(substitutions.items())))
    names = (*WORD_COLUMNS, "head", "deprel")
    assert select_columns(model.predict(variant), *names) == select_columns(model.predict(TEXT), *names)


def test_given_sentences_and_words_are_kept(model, tmp_path):
    line = "Sr. Gil habla del gato. Los perros llegan"
    words = ["Sr.", "Gil", "habla", "de", "el", "gato", ".", "Los", "perros", "llegan"]
    assert [sentence["form"] for sentence in model.predict([line, "del vino"])] == [words, ["de", "el", "vino"]]
    for read_as, expected in {"lines": words, "words": line.split()}.items():
        predict_file(model, tmp_path, f"{line}\n", read_as=read_as)
        corpus = read_tokens(tmp_path / "output.conllu")
        assert (len(corpus), corpus["form"].tolist()) == (1, expected)


def test_only_missing_values_are_filled(model, tmp_path):
    unusual = format_sentence("perro", "gato", True).replace("\tperro\tNOUN", "\tcan\tX").replace("3\tobl", "2\tnew")
    assert predict_file(model, tmp_path, unusual) == unusual
    given = {
        "form": ["Los", "perros", "llegan"],
        "upos": ["_", "PROPN", "_"],
        "lemma": ["_", "_", "ir"],
        "head": [None, 0, None],
        "deprel": ["own", "_", "_"],
    }
    (sentence,) = model.predict([given], probabilities=True)
    assert (sentence["upos"], sentence["xpos"]) == (["DET", "PROPN", "VERB"], ["D", "P", "V"])
    assert (sentence["lemma"][::2], sentence["deprel"][:2]) == (["el", "ir"], ["own", "root"])
    assert (sentence["head"][:2], sentence["head"].count(0), sentence["probabilities"]["head"][1]) == ([2, 0], 1, 1)
    with pytest.raises(InputError, match="HEAD is '4'"):
        model.predict([given | {"head": [4, 0, None]}])


def test_evaluate_scores_from_raw_text_as_udeval_does(model, tmp_path):
    gold = write_treebank(tmp_path / "gold.conllu", ["gato", "Sr", "x-y.z"])
    lines = gold.read_text(encoding="utf-8").split("\n")
    predict_file(model, tmp_path, " ".join(line[9:] for line in lines if line.startswith("# text")), read_as="text")
    expected = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (gold, tmp_path / "output.conllu")))
    metrics = model.evaluate(gold)
    assert metrics == pytest.approx({name: 100 * expected[name].f1 for name in metrics})
    assert len(metrics) == 9
    assert metrics["Tokens"] < 100


def test_no_word_seen_once_is_saved(directory):
    for path in (directory / "model").rglob("*.*"):
        assert b"secret" not in path.read_bytes()


def test_another_config_copies_the_tokenizer_or_keeps_training_tokens(directory, tmp_path):
    def train_tagger(name, **keys):
        tt.train("pos", train=directory / "train.conllu", out=tmp_path / name, overrides={"hash_bits": 16, **keys})
        return tt.load(tmp_path / name).predict("Los perros llegan al São Paulo.")[0]["form"][3:]

    assert train_tagger("rules") == ["al", "São Paulo", "."]
    assert train_tagger("copied", tokenizer=directory / "model") == ["a", "el", "São Paulo", "."]
    with pytest.raises(InputError, match="has no trained tokenizer"):
        train_tagger("refused", tokenizer=tmp_path / "rules")


def test_a_relations_model_uses_a_copied_tokenizer(directory, tmp_path):
    keys = {"hash_bits": 16, "syntax": "none", "epochs": 1, "tokenizer": directory / "model"}
    tt.train("relations", train=SAMPLE / "finance-dev.jsonl", out=tmp_path / "model", overrides=keys)
    task, text = tt.load(tmp_path / "model").task, "Los perros llegan al São Paulo."
    (record,) = Extractor(task, Selection(), with_arcs=True)(text)
    assert "São Paulo" in [word["text"] for word in record["words"]]
    (tmp_path / "input.txt").write_text(text, encoding="utf-8")
    (corpus,) = task.stream(tmp_path / "input.txt")
    assert corpus["form"].tolist()[3:] == ["a", "el", "São Paulo", "."]


def test_a_script_without_spaces_and_a_treebank_without_lemmas(tmp_path):
    def format_words(words):
        rows = zip(words, ["2\tnsubj", "0\troot", "2\tobj", "2\tpunct"], strict=True)
        return "".join(f"{i}\t{w}\t_\tX\t_\t_\t{arc}\t_\tSpaceAfter=No\n" for i, (w, arc) in enumerate(rows, 1)) + "\n"

    sentences = itertools.product(["我们", "他", "老师"], ["喜欢", "看", "需要"], ["书", "电影", "图书馆"], "。")
    (tmp_path / "train.conllu").write_text("".join(map(format_words, sentences)), encoding="utf-8")
    tt.train("ud", train=tmp_path / "train.conllu", out=tmp_path / "model", overrides=OVERRIDES)
    assert select_columns(tt.load(tmp_path / "model").predict("他需要图书馆。老师看电影。"), "form", "lemma") == [
        {"form": ["他", "需要", "图书馆", "。"], "lemma": ["_"] * 4},
        {"form": ["老师", "看", "电影", "。"], "lemma": ["_"] * 4},
    ]


def test_a_warm_start_learns_a_new_tag(directory, tmp_path):
    text = (directory / "train.conllu").read_text(encoding="utf-8").replace("Abbr=Yes", "Abbr=Yes|Number=Sing")
    (tmp_path / "new.conllu").write_text(text, encoding="utf-8")
    overrides = OVERRIDES | {"warm_start": directory / "model"}
    tt.train("ud", train=tmp_path / "new.conllu", out=tmp_path / "model", overrides=overrides)
    assert tt.load(tmp_path / "model").predict(TEXT)[0]["feats"][0] == "Abbr=Yes|Number=Sing"
