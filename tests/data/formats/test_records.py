import json

import numpy as np
import pytest

from treeler_torch.data.corpus import Column, Prediction, RankedPrediction
from treeler_torch.data.formats.records import Records, build_records
from treeler_torch.data.formats.tokens import read_tokens, stream_tokens
from treeler_torch.errors import InputError


def test_json_lines_are_read_under_their_usual_keys_and_keep_the_others(tmp_path):
    sentence = {"id": 7, "tokens": ["Acme", "rose\u2028"], "ner_tags": ["B-ORG", "O"], "meta": {"year": 2024}}
    (tmp_path / "input").write_text(f"\ufeff{json.dumps(sentence, ensure_ascii=False)}\r\n\r\n")
    corpus = read_tokens(tmp_path / "input", target="entity")
    assert (corpus["form"].tolist(), corpus["entity"].tolist()) == (sentence["tokens"], sentence["ner_tags"])
    (corpus,) = stream_tokens(tmp_path / "input", target="upos")
    assert json.loads(corpus.serialize_prediction(Prediction({"upos": Column.from_values("AB")}))) == sentence | {
        "upos": ["A", "B"]
    }


def test_record_has_probabilities_entities_and_only_the_alternatives_that_exist():
    best = {"entity": Column.from_values(["O", "B-ORG", "I-ORG", "O"])}
    ranked = [
        RankedPrediction(best, np.array([0.5, 1.0])),
        RankedPrediction({"entity": Column.from_values("OOOO")}, np.array([0.25, np.nan])),
    ]
    first, second = build_records(
        Records(["At  Acme Corp.", ["Yes"]], "entity"), Prediction(best, {"entity": np.ones(4)}, ranked)
    )
    assert first["entities"] == [{"type": "ORG", "words": [1, 3], "form": ["Acme", "Corp."], "start": 4, "end": 14}]
    assert first["k_best"][1] == {"probability": 0.25, "entity": ["O", "O", "O"]}
    assert second == {
        "form": ["Yes"],
        "entity": ["O"],
        "probabilities": {"entity": [1.0]},
        "k_best": [{"probability": 1.0, "entity": ["O"]}],
        "entities": [],
    }


@pytest.mark.parametrize("line", ['{"form": "Dogs bark"}', '{"id": 1}', "3", "null", '{"form": ["a", 2]}'])
def test_malformed_record_is_located(tmp_path, line):
    (tmp_path / "input").write_text(f'{{"form": ["a"]}}\n\n{line}\n')
    with pytest.raises(InputError, match=r"input:3: .*list of"):
        read_tokens(tmp_path / "input")["form"]


def test_labels_may_be_numbers():
    assert Records([{"tokens": ["Dogs", "bark"], "pos_tags": [7, 12]}], "upos")["upos"].tolist() == ["7", "12"]
