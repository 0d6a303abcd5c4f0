"""Edit scripts, which turn a form into its lemma, or a multiword token into its words."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

_CASINGS: dict[str, Callable[[str], str]] = {"lower": str.lower, "same": str, "title": str.capitalize}
_MAX_WORD_LENGTH = 200  # the search for an edit is quadratic in it
_MIN_EDIT_COUNT = 2  # an edit that occurred once may spell out a word that did


class Edit(NamedTuple):
    """Replaces the prefix and the suffix around a stem."""

    old_prefix: str = ""
    new_prefix: str = ""
    old_suffix: str = ""
    new_suffix: str = ""


class Candidate(NamedTuple):
    casing: str
    edit: str


def learn_edits(pair_counts: Mapping[tuple[str, str], int]) -> list[list[str]]:
    """Return the repeated edits of (form, result) pairs, most frequent first, each followed by its final letters."""
    counts: Counter[Edit] = Counter()
    final_letters = defaultdict(set)
    for (form, result), count in pair_counts.items():
        if max(len(form), len(result)) <= _MAX_WORD_LENGTH:
            base, edit = min(((base, find_edit(base, result)) for base in _apply_casings(form)), key=_measure_edit)
            counts[edit] += count
            final_letters[edit].add(base[-1:])
    edits = [edit for edit, count in counts.most_common() if count >= _MIN_EDIT_COUNT and any(edit)]
    return [[*edit, "".join(sorted(final_letters[edit]))] for edit in edits]


def find_edit(form: str, result: str) -> Edit:
    """Return the edit from `form` to `result` whose stem is their longest common substring."""
    if form.startswith(result) or result.startswith(form):
        form_start, result_start, size = 0, 0, min(len(form), len(result))
    else:
        form_start, result_start, size = difflib.SequenceMatcher(None, form, result, False).find_longest_match()
    return Edit(form[:form_start], result[:result_start], form[form_start + size :], result[result_start + size :])


class EditIndex:
    """Applies the result of `learn_edits`. An edit that only appends needs a final letter that it was seen with."""

    def __init__(self, edits: Iterable[Sequence[str]]) -> None:
        self._edits_by_ending: dict[str, list[tuple[str, Edit]]] = {}
        for *affixes, final_letters in edits:
            edit = Edit(*affixes)
            for ending in [edit.old_suffix] if edit.old_suffix else final_letters:
                self._edits_by_ending.setdefault(ending, []).append(("|".join(edit), edit))
        self._max_ending_length = max(map(len, self._edits_by_ending), default=0)

    def list_candidates(self, form: str) -> dict[str, Candidate]:
        """Return every result for `form`, with the first casing and edit that give it. `form` itself is one."""
        bases = _apply_casings(form)
        candidates = {base: Candidate(casing, "") for base, casing in bases.items()}
        for base, casing in bases.items():
            for length in range(1, min(len(base), self._max_ending_length) + 1):
                for name, edit in self._edits_by_ending.get(base[-length:], ()):
                    start, end = len(edit.old_prefix), len(base) - len(edit.old_suffix)
                    if start <= end and base.startswith(edit.old_prefix):
                        result = edit.new_prefix + base[start:end] + edit.new_suffix
                        if result not in candidates and _is_valid_result(result):
                            candidates[result] = Candidate(casing, name)
        return candidates


def _apply_casings(form: str) -> dict[str, str]:
    """Return the distinct casings of `form`, each with its first name. A form in lower case is not capitalized."""
    if form.islower():
        return {form: "lower"}
    bases: dict[str, str] = {}
    for name, convert in _CASINGS.items():
        bases.setdefault(convert(form), name)
    return bases


def _measure_edit(base_and_edit: tuple[str, Edit]) -> int:
    return sum(map(len, base_and_edit[1]))


def _is_valid_result(result: str) -> bool:
    """Return whether `result` is not empty, and has no space at an end or next to another."""
    return result.isalpha() or (bool(result) and result.replace("\t", " ") == " ".join(result.split()))
