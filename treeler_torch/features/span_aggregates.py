"""Template roles that aggregate an attribute over all words of a span, skipping those where it is empty.

    count       the number of words, binned
    sequence    the sequence of values, in which a run of equal values counts once; all long sequences are equal
    each        one feature for each distinct value

A table of prefix sums over the corpus gives any span's `count` or `sequence` in constant time. With v[1], v[2]... the
values of the runs and M an odd multiplier, the hash of runs l to r is, modulo 2^32,

    sum(v[i] M^(r + 1 - i) for l <= i <= r) = M^(r + 1) (S[r] - S[l - 1]),   S[j] = sum(v[i] M^-i for i <= j)
"""

import zlib
from collections.abc import Sequence

import numpy as np

from treeler_torch.data.corpus import EMPTY
from treeler_torch.errors import InputError
from treeler_torch.features.arc_bins import BIN_BY_COUNT, MAX_BINNED_COUNT
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.features.templates import Templates, parse_template
from treeler_torch.numba_support.jit import inline, kernel

AGGREGATE_ROLES = ("count", "sequence", "each")
COUNT, SEQUENCE, EACH = range(3)

MAX_SEQUENCE_LENGTH = 6
LONG_SEQUENCE_HASH = 1

# The fields of the table. The first three are read at a span's first word, and the others at its last.
NEXT_WORD, RUNS_BEFORE, SUM_BEFORE, RUNS, SUM, POWER = range(6)
FIELD_COUNT = 6
# For `each`: the last earlier word with the same value, or -1, or the word itself if its value is empty; and the value.
PREVIOUS_WORD, VALUE = range(2)

_EMPTY_HASH = zlib.crc32(EMPTY.encode())
_MULTIPLIER = 0x9E3779B1


def validate_aggregate_roles(templates: Sequence[str]) -> None:
    """Raise `InputError` if a template has more than one aggregate atom, or one with an offset."""
    for template in templates:
        atoms = [atom for atom in parse_template(template) if atom.role in AGGREGATE_ROLES]
        if len(atoms) > 1 or any(atom.offset for atom in atoms):
            raise InputError(f"the template {template!r} may have one of {', '.join(AGGREGATE_ROLES)}, with no offset")


class SpanAggregates:
    """The A distinct aggregates of F templates.

    Attributes:
        atoms: int32 `[3, F]`, the index, role and multiplier of each template's aggregate. A template that has none
            has the index 0, the role `COUNT` and the multiplier 0.
        roles: `[A]`, where A is at least 1.
    """

    def __init__(self, templates: Templates) -> None:
        indices: dict[tuple[int, int], int] = {}
        atoms = np.zeros((3, len(templates)), np.int64)
        for role, name in enumerate(AGGREGATE_ROLES):
            for template, _, attribute, multiplier in templates.atoms.get(name, ()):
                atoms[:, template] = indices.setdefault((role, attribute), len(indices)), role, multiplier
        self._aggregates = list(indices)
        self.atoms = atoms.astype(np.int32)
        self.roles = np.array([role for role, _ in indices] or [COUNT])

    def build_table(self, hashes: np.ndarray) -> np.ndarray:
        """Return the table `[words, A, FIELD_COUNT]`, in int32, for a corpus's attribute `hashes`."""
        table = np.zeros((len(hashes), len(self.roles), FIELD_COUNT), np.int32)
        for index, (role, attribute) in enumerate(self._aggregates):
            values = hashes[:, attribute]
            fields = _find_previous_words(values) if role == EACH else _sum_runs(values, merges_runs=role == SEQUENCE)
            for field, column in enumerate(fields):
                table[:, index, field] = column
        return table

    def list_keys(
        self, table: np.ndarray, partial_keys: np.ndarray, firsts: np.ndarray, lasts: np.ndarray
    ) -> SparseRows:
        """Return a row of feature keys for each of P spans.

        Args:
            table: the result of `build_table`.
            partial_keys: `[P, F]`, the sum of each template's other atoms and its salt.
            firsts, lasts: `[P]`, the corpus indices of each span's first and last word.
        """
        return SparseRows(*_list_keys(self.atoms, table, partial_keys, firsts, lasts))


def _find_previous_words(values: np.ndarray) -> list[np.ndarray]:
    """Return the fields `PREVIOUS_WORD` and `VALUE`."""
    order, previous = np.argsort(values, kind="stable"), np.full(len(values), -1)
    is_repeat = values[order[1:]] == values[order[:-1]]
    previous[order[1:][is_repeat]] = order[:-1][is_repeat]
    return [np.where(values == _EMPTY_HASH, np.arange(len(values)), previous), values]


def _sum_runs(values: np.ndarray, merges_runs: bool) -> list[np.ndarray]:
    """Return the fields from `NEXT_WORD` to `POWER`. Unless it `merges_runs`, every word is a run of its own."""
    is_filled = values != _EMPTY_HASH
    words = np.flatnonzero(is_filled)
    is_run_start = np.diff(values[words].astype(np.int64), prepend=-1) != 0 if merges_runs else is_filled[words]
    run_values = values[words[is_run_start]]

    def compute_powers(base: int, count: int) -> np.ndarray:
        return np.cumprod(np.full(count, base, np.uint32), dtype=np.uint32)

    terms = run_values * compute_powers(pow(_MULTIPLIER, -1, 2**32), len(run_values))
    sums = np.cumulative_sum(terms, dtype=np.uint32, include_initial=True)
    run_counts = np.cumulative_sum(is_run_start, include_initial=True)  # by the number of filled words so far
    filled_counts = np.cumulative_sum(is_filled, include_initial=True)
    runs_before = np.append(run_counts[1:] - 1, run_counts[-1])[filled_counts[:-1]]
    runs = run_counts[filled_counts[1:]]
    next_words = np.append(words, len(values))[filled_counts[:-1]]
    powers = compute_powers(_MULTIPLIER, len(sums))
    return [next_words, runs_before, sums[runs_before], runs, sums[runs], powers[runs]]


@inline
def compute_aggregate(table: np.ndarray, aggregate: int, role: int, first: int, last: int) -> int:
    """Return the `count` or `sequence` value of the words from `first` to `last`. Only its low 32 bits are defined."""
    left, right, column = np.uint64(first), np.uint64(last), np.uint64(aggregate)
    is_filled = table[left, column, NEXT_WORD] <= last  # as a factor, which no branch predictor can miss
    run_count = is_filled * (table[right, column, RUNS] - table[left, column, RUNS_BEFORE])
    if role == COUNT:
        return BIN_BY_COUNT[np.uint64(min(run_count, MAX_BINNED_COUNT))]
    sequence = is_filled * table[right, column, POWER] * (table[right, column, SUM] - table[left, column, SUM_BEFORE])
    return sequence + (run_count > MAX_SEQUENCE_LENGTH) * (LONG_SEQUENCE_HASH - sequence)


@inline
def is_first_occurrence(table: np.ndarray, aggregate: int, first: int, word: int) -> bool:
    """Return whether `word` has a value of an `each` aggregate that no earlier word from `first` on has."""
    return table[np.uint64(word), np.uint64(aggregate), PREVIOUS_WORD] < first


@kernel
def _list_keys(
    atoms: np.ndarray, table: np.ndarray, partial_keys: np.ndarray, firsts: np.ndarray, lasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    span_count, template_count = partial_keys.shape
    capacity = partial_keys.size
    for template in range(template_count):
        for span in range(span_count if atoms[1, template] == EACH else 0):
            capacity += lasts[span] - firsts[span]
    offsets, keys, key_count = np.zeros(span_count + 1, np.int64), np.empty(capacity, np.uint32), 0
    for span in range(span_count):
        first, last = firsts[span], lasts[span]
        for template in range(template_count):
            aggregate, role, multiplier = atoms[0, template], atoms[1, template], atoms[2, template]
            if role != EACH:
                value = compute_aggregate(table, aggregate, role, first, last) if multiplier else 0
                keys[key_count] = partial_keys[span, template] + multiplier * value
                key_count += 1
                continue
            for word in range(first, last + 1):
                if is_first_occurrence(table, aggregate, first, word):
                    keys[key_count] = partial_keys[span, template] + multiplier * table[word, aggregate, VALUE]
                    key_count += 1
        offsets[span + 1] = key_count
    return offsets, keys[:key_count]
