"""Scoring any system's tags, entities and dependency trees."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from treeler_torch.data.corpus import EMPTY, ENTITY, Corpus
from treeler_torch.data.entities import find_spans
from treeler_torch.data.files import Source
from treeler_torch.data.formats.annotations import parse_annotated_text
from treeler_torch.data.formats.column_detection import detect_treebank_layout
from treeler_torch.data.formats.column_names import get_label_names
from treeler_torch.data.formats.column_sample import ColumnSample
from treeler_torch.data.formats.columns import ColumnFile
from treeler_torch.data.formats.conllu import COLUMNS, ConlluFile
from treeler_torch.data.formats.detail_columns import find_stale_details
from treeler_torch.data.formats.detection import Format, detect_format
from treeler_torch.data.formats.json_file import peek_first_record
from treeler_torch.data.formats.records import find_word_key
from treeler_torch.data.formats.tokens import read_tokens
from treeler_torch.data.labels import is_entity_column
from treeler_torch.data.metrics import Report, compute_micro_scores, count_items
from treeler_torch.data.metrics.alignment import Alignment, Segmentation, align_words
from treeler_torch.data.metrics.predicted_column import select_predicted_column
from treeler_torch.data.metrics.udeval import UD_COLUMNS, merge_reports, score_column, score_segmentation
from treeler_torch.errors import InputError
from treeler_torch.schemes import are_entity_tags

_SCORED_COLUMNS = (*UD_COLUMNS, ENTITY)  # the last that both files fill gives the counts by label
_STANDARD_NAMES = frozenset([*COLUMNS, "phead", "pdeprel", ENTITY, EMPTY])


def score_tokens(
    gold_file: Path | Source,
    source: Source,
    columns: Sequence[str] | None,
    target: str | None,
    predicted_column: str | None = None,
) -> Report:
    """Score the column `target` of `source`, or by default every usual column that both files fill.

    Args:
        gold_file: a source, or the path of brat annotations.
        columns: the names of the gold file's columns.
        predicted_column: the name that the predictions have in `source`.
    """
    label_name = target or (_detect_target(gold_file, columns) if isinstance(gold_file, Source) else ENTITY)
    gold = read_tokens(gold_file, columns, label_name)
    if label_name == "upos" and not target and not _is_treebank(gold) and is_entity_column(gold["upos"].tolist()):
        label_name = ENTITY  # in a format whose tags cannot be sampled before it is read
        gold = gold.with_columns({ENTITY: gold["upos"], "upos": gold[EMPTY]})
    if _is_treebank(gold) and not target:  # it may have several kinds of label, so the other file decides
        label_name = _detect_target(source, None)
    predicted = read_tokens(source, _get_predicted_names(gold, source, label_name), label_name)
    are_treebanks = _is_treebank(gold) and _is_treebank(predicted)
    alignment = align_words(gold, predicted)

    names = ["head" if target == "deprel" else target] if target else _SCORED_COLUMNS
    names = [name for name in names if _is_filled(gold, name)]
    if predicted_column and len(names) != 1:
        raise InputError(
            f"--predicted-column needs --target, since the gold file has {', '.join(names) or 'no labels'}"
        )
    for name in [*names, *["deprel"] * ("head" in names and not predicted_column)]:
        predicted = _select_predictions(name, gold, predicted, source.name, predicted_column)
    names = [name for name in names if _is_filled(predicted, name)]

    reports = [score_segmentation(gold, predicted, alignment)] if are_treebanks and not target else []
    if not names and all(value == 100 for report in reports for value in report.metrics.values()):
        gold_name = gold_file.name if isinstance(gold_file, Source) else gold_file
        raise InputError(f"{gold_name} and {source.name} do not both fill {target or 'a column of labels'}")
    for name in names:
        is_entity = name == ENTITY or are_entity_tags(gold[name].values)
        reports.append((_score_entities if is_entity else score_column)(name, gold, predicted, alignment))
    return merge_reports(reports)


def _detect_target(source: Source, columns: Sequence[str] | None) -> str | None:
    """Return the name under which to read the gold file's labels."""
    if detect_format(source) is Format.JSON:
        record = peek_first_record(source)
        if not isinstance(record, dict):
            return "upos"
        is_annotated_text = find_word_key(record) is None and (
            "data" in record or parse_annotated_text(record, source.name)
        )
        has_entity_key = record.keys() & {*get_label_names(ENTITY)} - {*get_label_names("upos")}
        return ENTITY if is_annotated_text or has_entity_key else "upos"
    sample = ColumnSample(source)
    if any(map(sample.holds_entities, sample.get_label_candidates())):
        return ENTITY
    return None if sample.has_malt_layout or {*_SCORED_COLUMNS} & {*(columns or ())} - {"lemma", "feats"} else "upos"


def _get_predicted_names(gold: Corpus, source: Source, target: str | None) -> list[str] | None:
    """Return the gold file's column names, if `source` starts with the same columns and has no names of its own.

    A further column of labels is the prediction, as in conlleval's input.
    """
    if not isinstance(gold, ColumnFile) or _is_treebank(gold) or detect_format(source) is not Format.PLAIN:
        return None
    sample, gold_width = ColumnSample(source), len(gold.column_names)
    if sample.width < gold_width or sample.has_word_ids != gold.layout.has_word_ids or sample.has_sentence_numbers:
        return None
    if sample.header or detect_treebank_layout(sample, None, target):
        return None
    added = [index for index in sample.get_label_candidates() if index >= gold_width]
    names = [f"column{index + 1}" if index in added else EMPTY for index in range(sample.width)]
    names[:gold_width] = gold.column_names
    if target in names and added:
        gold_index = names.index(target)
        names[gold_index], names[added[-1]] = f"column{gold_index + 1}", target
    return names


def _select_predictions(name: str, gold: Corpus, predicted: Corpus, file_name: str, requested: str | None) -> Corpus:
    """Return `predicted`, with the column `name` replaced if it is only a copy of the gold one."""
    stale_names = find_stale_details(predicted.column_names, [name])
    other_names = [other for other in predicted.column_names if other not in {*_STANDARD_NAMES, *stale_names, name}]
    if not other_names and not requested:
        return predicted
    default = name if _is_filled(predicted, name) else None
    columns = _list_columns(predicted, [*filter(None, [default]), *other_names])
    gold_columns = _list_columns(gold, gold.column_names).values()
    selected = select_predicted_column(columns, default, gold[name].tolist(), gold_columns, file_name, requested)
    return predicted.with_columns({name: predicted[selected]}) if selected else predicted


def _list_columns(corpus: Corpus, names: Sequence[str]) -> dict[str, list[str]]:
    """Return the values of those `names` that have a string for each word."""
    columns = {}
    for name in names:
        with contextlib.suppress(InputError):
            columns[name] = corpus[name].tolist()
    return columns


def _score_entities(name: str, gold: Corpus, predicted: Corpus, alignment: Alignment) -> Report:
    """An entity is correct if its type is, and it covers the same characters."""
    counts = count_items(
        _list_entities(gold, name, alignment.gold), _list_entities(predicted, name, alignment.predicted)
    )
    return Report(compute_micro_scores(counts), counts)


def _list_entities(corpus: Corpus, name: str, segmentation: Segmentation) -> set[tuple[str | int, ...]]:
    spans = find_spans(corpus, corpus.get_gold_column(name))
    starts, ends = segmentation.starts[spans.starts], segmentation.ends[spans.ends - 1]
    # The words of a multiword token share its characters, so count those that the entity leaves out at each end.
    skipped_before = spans.starts - np.searchsorted(segmentation.starts, starts)
    skipped_after = np.searchsorted(segmentation.ends, ends, side="right") - spans.ends
    bounds = np.transpose([starts, skipped_before, ends, skipped_after]).tolist()
    return {(entity_type, *row) for entity_type, row in zip(spans.types.tolist(), bounds, strict=True)}


def _is_treebank(corpus: Corpus) -> bool:
    return isinstance(corpus, ConlluFile)


def _is_filled(corpus: Corpus, name: str) -> bool:
    return any(value != EMPTY for value in corpus[name].values)
