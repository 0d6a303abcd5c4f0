"""Micro F1 of relations between typed entities, and the official macro F1 of SemEval-2010 task 8."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from treeler_torch.data.files import Source
from treeler_torch.data.formats.detection import Format, detect_format
from treeler_torch.data.formats.fire import Entries
from treeler_torch.data.formats.relations import read_relations
from treeler_torch.data.formats.semeval import OTHER, get_relation_name, read_answers
from treeler_torch.data.metrics import Counts, Report, compute_micro_scores, count_items
from treeler_torch.data.metrics.alignment import require_same_words
from treeler_torch.data.metrics.predicted_column import PREDICTION_NAME
from treeler_torch.data.relations import Mention, Relation
from treeler_torch.errors import InputError

ItemsBySentence = Iterable[Sequence[Relation] | Sequence[Mention]]

SEMEVAL_RELATIONS = frozenset(
    {
        *("Cause-Effect", "Component-Whole", "Content-Container", "Entity-Destination", "Entity-Origin"),
        *("Instrument-Agency", "Member-Collection", "Message-Topic", "Product-Producer"),
    }
)


def count_by_type(gold: ItemsBySentence, predicted: ItemsBySentence) -> dict[str, Counts]:
    """Count relations or mentions. A relation is correct if its type, its direction and both its mentions are."""
    expected, actual = (
        {(item.type, sentence, item) for sentence, items in enumerate(sentences) for item in items}
        for sentences in (gold, predicted)
    )
    return count_items(expected, actual)


def compute_macro_scores(counts: Mapping[str, Counts]) -> dict[str, float]:
    """Return the means of precision, recall and F1 over the labels that occur in the gold data."""
    rows = [row.compute_scores() for row in counts.values() if row.gold] or [Counts(0, 0, 0).compute_scores()]
    return {f"macro {name}": fmean(row[name] for row in rows) for name in rows[0]}


def score_relations(gold: Source, predicted: Source) -> Report:
    """Score any system's output against a gold file in JSON or in one of SemEval's formats."""
    return _score_json(gold, predicted) if detect_format(gold) is Format.JSON else _score_answers(gold, predicted)


def _score_json(gold: Source, predicted: Source) -> Report:
    expected, actual = read_relations(gold), read_relations(predicted)
    require_same_words(expected, actual)
    counts = count_by_type(expected.relations or (), actual.relations or ())
    if expected.relations == actual.relations and isinstance(actual, Entries):
        for key in filter(PREDICTION_NAME.search, actual.entries[0].values):
            raise InputError(f"{predicted.name}: the relations equal the gold ones; replace them by those in {key!r}")
    entity_scores = compute_micro_scores(count_by_type(expected.mentions, actual.mentions))
    return Report({"entity F1": entity_scores["F1"], **compute_micro_scores(counts)}, counts)


def _score_answers(gold: Source, predicted: Source) -> Report:
    """As in the official scorer, an ID without an answer is a false negative, and a wrong direction is an error."""
    gold_answers = read_answers(gold)
    is_official = {get_relation_name(label) for label, _ in gold_answers.values()} <= {OTHER, *SEMEVAL_RELATIONS}
    predicted_answers = read_answers(predicted, SEMEVAL_RELATIONS if is_official else None)
    for example_id, answer in predicted_answers.items():
        if example_id not in gold_answers:
            raise InputError(f"{answer.location}: id {example_id} is not in {gold.name}")
    expected, actual = (
        {(get_relation_name(label), example_id, label) for example_id, (label, _) in answers.items() if label != OTHER}
        for answers in (gold_answers, predicted_answers)
    )
    counts = count_items(expected, actual)
    return Report(compute_macro_scores(counts), counts)
