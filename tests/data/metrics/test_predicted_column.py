import pytest

from treeler_torch.data.metrics.files import score_files
from treeler_torch.errors import InputError

TABLE = "text,label\nup,yes\ndown,no\n"
COLUMNS = "Ann\tB-PER\nOslo\tB-LOC\n"
RECORD = {"tokens": ["Ann", "Oslo"], "ner_tags": ["B-PER", "B-LOC"]}
TREE = {"form": ["Dogs", "bark"], "head": [2, 0], "deprel": ["nsubj", "root"]}


@pytest.mark.parametrize(
    ("suffix", "gold", "predicted"),
    [
        (".csv", TABLE, "text,label,y_pred\nup,yes,yes\ndown,no,yes\n"),
        (".csv", TABLE, "text,label,svm,confidence\nup,yes,yes,0.9\ndown,no,yes,0.6\n"),
        (".csv", TABLE, "id,text,label,model_pred,pred_prob\n1,up,yes,yes,0.9\n2,down,no,maybe,0.6\n"),
        (".csv", TABLE, "text,label,pred\nup,yes,0.9\ndown,yes,0.6\n"),
        (".csv", "text,label,pred\nup,yes,no\ndown,no,yes\n", "text,label,pred\nup,yes,no\ndown,yes,yes\n"),
        (".csv", TABLE, "id,predicted\n1,yes\n2,yes\n"),
        (".csv", TABLE, "text,label,svm\nup,YES,yes\ndown,NO,yes\n"),
        (".csv", TABLE, "text,output\nup,yes\ndown,yes\n"),
        (".csv", "text,label\nup,1\ndown,0\n", "text,label,svm\nup,1,1.0\ndown,0,1.0\n"),
        (".txt", COLUMNS, "Ann\tB-PER\tB-PER\nOslo\tB-PER\tB-LOC\n"),
        (".txt", COLUMNS, "Ann\tB-PER\tB-PER\nOslo\tB-LOC\tB-PER\n"),
        (".txt", COLUMNS, "word\tner\tsystem\nAnn\tB-PER\tB-PER\nOslo\tB-LOC\tB-PER\n"),
        (".txt", "a\tDT\ncat\tNN\n", "a\tDT\tDT\ncat\tDT\tNN\n"),
        (".jsonl", RECORD, RECORD | {"pred_tags": ["B-PER", "B-PER"]}),
        (".jsonl", RECORD, RECORD | {"crf": ["B-PER", "B-PER"], "scores": [0.5, 0.5]}),
        (".jsonl", TREE, TREE | {"pred_head": [2, 0], "pred_deprel": ["root", "root"]}),
    ],
)
def test_predictions_beside_a_copy_of_the_gold_labels_are_scored(write_file, suffix, gold, predicted):
    report = score_files(write_file(f"gold{suffix}", gold), write_file(f"predicted{suffix}", predicted))
    assert [*report.metrics.values()][-1] == 50


def test_perfect_predictions_beside_numeric_columns_score_100(write_file):
    predicted = write_file("predicted.csv", "id,text,label,score\n7,up,yes,0.9\n8,down,no,0.8\n")
    assert score_files(write_file("gold.csv", TABLE), predicted).metrics == {"accuracy": 100}


@pytest.mark.parametrize(
    ("suffix", "gold", "predicted"),
    [
        (".csv", TABLE, "text,label,svm,bert\nup,yes,no,yes\ndown,no,yes,yes\n"),
        (".jsonl", RECORD, RECORD | {"svm": ["O", "O"], "bert": ["B-PER", "B-PER"]}),
    ],
)
def test_several_candidate_columns_need_the_option(write_file, suffix, gold, predicted):
    paths = write_file(f"gold{suffix}", gold), write_file(f"predicted{suffix}", predicted)
    with pytest.raises(InputError, match="may be in svm or bert; choose with --predicted-column"):
        score_files(*paths)
    assert [*score_files(*paths, predicted_column="bert").metrics.values()][-1] == 50
    with pytest.raises(InputError, match="did you mean 'bert'"):
        score_files(*paths, predicted_column="bret")


@pytest.mark.parametrize(("gold", "predicted"), [("B I O B", "B O O B"), ("PER PER O LOC", "PER O O LOC")])
def test_bare_tags_are_scored_as_entities(write_file, gold, predicted):
    words = ["Ann", "Lee", "left", "Oslo"]
    paths = [write_file(tags, "".join(map("{}\t{}\n".format, words, tags.split()))) for tags in (gold, predicted)]
    assert score_files(*paths).metrics == {"precision": 50, "recall": 50, "F1": 50}


def test_entities_are_compared_by_characters_across_tokenizations(write_file):
    gold = write_file("gold", "New\tB-LOC\nYork\tI-LOC\n-\tO\nbased\tO\n\nAcme\tB-ORG\nCorp.\tI-ORG\n")
    predicted = write_file("predicted", "New\tB-LOC\nYork-based\tI-LOC\nAcme\tB-ORG\nCorp\tI-ORG\n.\tI-ORG\n")
    assert score_files(gold, predicted).counts == {"LOC": (1, 1, 0), "ORG": (1, 1, 1)}
