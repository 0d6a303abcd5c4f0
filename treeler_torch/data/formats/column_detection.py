"""Naming the columns of a file with one word a line, from the config, a header, or their content."""

from collections import Counter
from collections.abc import Sequence

from treeler_torch.data.corpus import EMPTY, ENTITY
from treeler_torch.data.formats.column_names import (
    PART_OF_SPEECH_TARGETS,
    WORD_NAMES,
    get_label_names,
    is_sentence_id_name,
)
from treeler_torch.data.formats.column_sample import NUMBER, UNIVERSAL_TAG, ColumnSample, most_match
from treeler_torch.data.formats.columns import ColumnLayout
from treeler_torch.data.formats.conllu import COLUMNS, CONLL_U, CONLL_X
from treeler_torch.data.formats.csv_file import CSV_SUFFIXES, CsvDialect
from treeler_torch.data.labels import KnownLabels
from treeler_torch.errors import InputError

_MALT_NAMES = ("form", "upos", "head", "deprel")
_NAMING_ADVICE = "name the columns in a header, or in the config as in columns=[_,form,label]"


def detect_treebank_layout(
    sample: ColumnSample, configured: Sequence[str] | None, target: str | None
) -> ColumnLayout | None:
    """Return the layout of CoNLL-U, CoNLL-U Plus or CoNLL-X, even if damaged: the reader reports the fault."""
    if names := sample.declared_names:
        if "form" not in names or "id" in names[1:]:
            raise InputError(f"{sample.source.name}:1: global.columns must have FORM, and ID can only be the first")
        is_standard = target is None or target in COLUMNS
        return CONLL_U._replace(
            names=_standardize_names(sample, names, None if is_standard else target), is_declared=True
        )
    if sample.dialect or (configured and len(configured) == sample.width):
        return None
    if sample.source.suffix == ".conllu" and sample.width > 5:
        return CONLL_U
    if sample.has_word_ids and (sample.width == 9 or (sample.width == 10 and sample.holds_heads(6))):
        return CONLL_X if most_match(NUMBER, sample.columns[8]) else CONLL_U
    return None


def detect_labelled_layout(sample: ColumnSample, configured: Sequence[str] | None, target: str | None) -> ColumnLayout:
    """Return the layout of a column file to train or evaluate on. Its labels get the name `target`."""
    if configured and len(configured) != sample.width:
        raise InputError(
            f"{sample.source.name}: the file has {sample.width} columns, but `columns` names {len(configured)}: "
            + ", ".join(configured)
        )
    if configured or sample.header:
        names = _standardize_names(sample, configured or sample.header, target)
        entity_indices = [index for index in range(sample.width) if sample.holds_entities(index)]
        if target == ENTITY and target not in names and not configured and len(entity_indices) == 1:
            names[entity_indices[0]] = target
        if target and target not in names:
            raise _build_missing_name_error(sample, configured or sample.header, target)
    else:
        names = _get_conventional_names(sample, target)
        names = names or _name_by_position(sample, _find_label_index(sample, target), target)
    return _build_layout(sample, names)


def detect_input_layout(
    sample: ColumnSample,
    configured: Sequence[str] | None,
    target: str | None,
    training_names: Sequence[str],
    known_labels: KnownLabels,
) -> ColumnLayout:
    """Return the layout of a column file to predict on. The prediction replaces the column named `target`, if any.

    A column gets that name only if a header gives it, or if it is unfilled or holds labels that the model predicts.
    """
    if configured and len(configured) == sample.width:
        names = _standardize_names(sample, configured, target)
        if target in names and not _can_replace(sample, names, target, known_labels):
            index = names.index(target)  # the config describes the training file, from which this one may differ
            names[index] = target if len({*sample.columns[index]}) == 1 else f"column{index + 1}"
        return _build_layout(sample, names)
    if sample.header:
        names = _standardize_names(sample, sample.header, target)
        if target not in sample.header and not _can_replace(sample, names, target, known_labels):
            names = _standardize_names(sample, sample.header, None)
        return _build_layout(sample, names)

    matches = [index for index in sample.get_label_candidates() if known_labels.match(sample.columns[index])]
    names = [] if tuple(training_names) in (CONLL_U.names, CONLL_X.names) else list(training_names)
    has_words_at_same_index = configured or names[sample.word_index : sample.word_index + 1] == ["form"]
    if names and (names[0] == "id") == sample.has_word_ids and has_words_at_same_index:
        if len(names) == sample.width and _can_replace(sample, names, target, known_labels):
            return _build_layout(sample, names)
        output_indices = [index for index, name in enumerate(names) if name in (target, "head", "deprel")]
        if output_indices and len(names) == sample.width + len(output_indices) and (configured or not matches):
            input_names = [name for index, name in enumerate(names) if index not in output_indices]
            return _build_layout(sample, input_names)._replace(label_index=output_indices[0])
    if (names := _get_conventional_names(sample, target)) and _can_replace(sample, names, target, known_labels):
        return _build_layout(sample, names)
    if len(matches) > 1:  # only entity tags have a convention for several columns
        matches = [_select_entity_index(sample, matches)] if sample.holds_entities(matches[0]) else []
    return _build_layout(sample, _name_by_position(sample, matches[0] if matches else None, target))


def _build_layout(sample: ColumnSample, names: Sequence[str]) -> ColumnLayout:
    sentence_id_indices = [index for index, name in enumerate(names) if is_sentence_id_name(name)]
    sentence_id_indices = sentence_id_indices or [0] * (sample.has_sentence_numbers and names[0] != "form")
    return ColumnLayout(
        tuple(names),
        sample.separator,
        sample.header_line,
        has_full_width_comments=sample.has_full_width_comments,
        has_language_prefix=sample.has_language_prefix(names.index("form")),
        is_spreadsheet=sample.source.suffix in CSV_SUFFIXES or sample.dialect is not None,
        dialect=sample.dialect or (CsvDialect(sample.separator, is_quoted=False) if sentence_id_indices else None),
        sentence_id_indices=sentence_id_indices,
    )


def _can_replace(sample: ColumnSample, names: Sequence[str], target: str | None, known_labels: KnownLabels) -> bool:
    """Return whether the columns that `names` assigns to the model's output are unfilled or hold such output."""
    if target is None:
        return (
            "head" not in names
            or sample.has_malt_layout
            or (sample.has_word_ids and sample.holds_heads(names.index("head")))
            or sample.is_unfilled(names.index("head"))
        )
    if target not in names:
        return True
    index = names.index(target)
    return sample.is_unfilled(index) or known_labels.match(sample.columns[index])


def _get_conventional_names(sample: ColumnSample, target: str | None) -> list[str]:
    """Return the names of MaltParser's layout or of the first columns of CoNLL-X, if the file has such a layout."""
    if sample.has_malt_layout and target in (None, *_MALT_NAMES):
        return list(_MALT_NAMES)
    is_conll_x = sample.has_word_ids and (sample.width == 6 or (sample.width == 8 and sample.holds_heads(6)))
    has_entities = any(map(sample.holds_entities, sample.get_label_candidates()))
    return list(COLUMNS[: sample.width]) if is_conll_x and not has_entities else []


def _find_label_index(sample: ColumnSample, target: str | None) -> int | None:
    """Return the index of the column that holds labels of the kind `target`; by default, the last candidate."""
    candidates = sample.get_label_candidates()
    if target is None or not candidates:
        return None
    entity_indices = [index for index in candidates if sample.holds_entities(index)]
    matches: list[int] = []
    if target == ENTITY and (non_chunks := [index for index in entity_indices if not sample.holds_chunks(index)]):
        return _select_entity_index(sample, non_chunks)
    if target in ("chunk", "lemma"):
        matches = list(filter(sample.holds_chunks if target == "chunk" else sample.holds_lemmas, candidates))
    elif target in PART_OF_SPEECH_TARGETS:
        matches = _find_tag_indices(sample, [index for index in candidates if index not in entity_indices], target)
    return matches[0] if matches else (entity_indices or candidates)[-1]


def _select_entity_index(sample: ColumnSample, indices: list[int]) -> int:
    # Universal NER and GermEval, which number their words, put nested entities after the outer ones.
    return indices[0] if sample.has_word_ids else indices[-1]


def _find_tag_indices(sample: ColumnSample, candidates: list[int], target: str) -> list[int]:
    """Return the column of parts of speech, if there is one. Raise `InputError` if several could be it."""
    indices = [index for index in candidates if len({*sample.columns[index]}) > 1 and not sample.holds_lemmas(index)]
    indices = [index for index in indices if not most_match(NUMBER, sample.columns[index])] or indices
    is_universal = {index: most_match(UNIVERSAL_TAG, sample.columns[index]) for index in indices}
    indices = [index for index in indices if is_universal[index] == (target != "xpos")] or indices
    if any(sample.columns[index] != sample.columns[indices[0]] for index in indices):
        listed = " or ".join(f"{index + 1} ({sample.columns[index][0]!r})" for index in indices)
        raise InputError(f"{sample.source.name}: {target} could be column {listed}; {_NAMING_ADVICE}")
    return indices


def _name_by_position(sample: ColumnSample, label_index: int | None, target: str | None) -> list[str]:
    if sample.has_misplaced_words:
        raise InputError(
            f"{sample.source.name}: column {sample.word_index + 1} holds values such as {sample.words[0]!r}, which "
            f"are no words; {_NAMING_ADVICE}"
        )
    names = [f"column{index + 1}" for index in range(sample.width)]
    names[sample.word_index] = "form"
    if sample.has_word_ids or sample.has_sentence_numbers:
        names[0] = "id" if sample.has_word_ids else "sentence_id"
    if label_index is not None and target:
        names[label_index] = target
    return names


def _standardize_names(sample: ColumnSample, given: Sequence[str], target: str | None) -> list[str]:
    """Return the user's column names, with the words renamed to `form` and any labels to `target`."""
    names = [name.lower() if name.lower() in COLUMNS else name or EMPTY for name in given]
    aliases_by_name = {"form": WORD_NAMES} | ({target: get_label_names(target)} if target else {})
    for standard_name, aliases in aliases_by_name.items():
        lower_names = [name.lower() for name in names]
        if matches := [lower_names.index(alias.lower()) for alias in aliases if alias.lower() in lower_names]:
            names[matches[0]] = standard_name
    if "form" not in names:
        raise _build_missing_name_error(sample, given, "form")
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name != EMPTY]:
        raise InputError(f"{sample.source.name}: two columns are named {repeated[0]}; name the unused ones _")
    return names


def _build_missing_name_error(sample: ColumnSample, given: Sequence[str], name: str) -> InputError:
    return InputError(f"{sample.source.name}: the columns are named {', '.join(given)}, but one must be named {name}")
