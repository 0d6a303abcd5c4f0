"""Choosing the column that holds a system's predictions, in a file that may also keep the gold labels."""

import re
from collections.abc import Collection, Mapping

from treeler_torch.data.labels import is_entity_column, normalize_label
from treeler_torch.errors import InputError, build_unknown_name_error

PREDICTION_NAME = re.compile(r"(?<![a-z])pred(ict(ed|ions?))?s?(?![a-z])", re.IGNORECASE)
_NUMBER = re.compile(r"[-+.\deE]*")


def select_predicted_column(
    columns: Mapping[str, list[str]],
    default: str | None,
    gold_labels: list[str],
    gold_columns: Collection[list[str]],
    file_name: str,
    requested: str | None = None,
) -> str | None:
    """Return the name of the column to score.

    That is `requested`, if given. Otherwise it is a column of such labels with a name like `predicted`; or `default`,
    unless it equals `gold_labels` and the file has other columns that are not among `gold_columns`.

    Raises:
        InputError: if several columns could be the predictions.
    """
    if requested is not None:
        name_by_lower = {name.lower(): name for name in columns}
        if requested.lower() not in name_by_lower:
            raise InputError(f"{file_name}: {build_unknown_name_error('column', requested, columns)}")
        return name_by_lower[requested.lower()]
    gold_keys = [*map(normalize_label, gold_labels)]
    label_set, has_entities = {*gold_keys}, is_entity_column(gold_labels)

    def has_labels(name: str) -> bool:
        values = columns[name]
        known_count = sum(normalize_label(value) in label_set for value in values)
        return is_entity_column(values) if has_entities else 2 * known_count > len(values)

    others = [name for name in columns if name != default]
    named = list(filter(PREDICTION_NAME.search, others))
    new = [name for name in others if columns[name] not in gold_columns]
    new = [name for name in new if has_labels(name) or not all(map(_NUMBER.fullmatch, columns[name]))]
    new_named = [name for name in named if name in new]
    is_default_copy = default is None or [*map(normalize_label, columns[default])] == gold_keys
    for matches in (
        list(filter(has_labels, named if is_default_copy else new_named)),
        [] if is_default_copy else [default],
        list(filter(has_labels, new)) or new_named,
    ):
        if len(matches) == 1:
            return matches[0]
    if (candidates := named or new) and default is not None:
        raise InputError(
            f"{file_name}: {default} equals the gold labels, so the predictions may be in "
            f"{' or '.join(candidates[:5])}; choose with --predicted-column"
        )
    return default
