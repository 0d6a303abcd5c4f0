"""Array operations on ragged groups, and 32-bit hashes of tuples and sequences."""

import zlib
from collections.abc import Iterable

import numpy as np

NULL_HASH = 0  # `hash_sequences` skips elements with this hash


def hash_names(names: Iterable[str]) -> np.ndarray:
    """Return the CRC-32 `[N]` of each name."""
    return np.fromiter((zlib.crc32(name.encode()) for name in names), np.uint32)


def hash_tuples(*fields: np.ndarray, salt: int = 0x9E3779B9) -> np.ndarray:
    """Return a hash `[N]` of N tuples, given their `fields`, each `[N]`: hashes, small integers or booleans."""
    key = np.full(len(fields[0]), salt, np.uint32)
    for field in fields:
        key ^= field.astype(np.uint32, copy=False)
        key *= np.uint32(0x85EBCA6B)
        key ^= key >> np.uint32(15)
    return key


def hash_sequences(groups: np.ndarray, hashes: np.ndarray, group_count: int) -> np.ndarray:
    """Return a hash `[group_count]` of each group's sequence of `hashes`.

    `groups` `[N]` must be sorted. A run of equal hashes counts as one element.
    """
    groups, hashes = groups[hashes != NULL_HASH], hashes[hashes != NULL_HASH]
    is_run_start = np.ones(len(groups), bool)
    is_run_start[1:] = (groups[1:] != groups[:-1]) | (hashes[1:] != hashes[:-1])
    groups, hashes = groups[is_run_start], hashes[is_run_start]
    keys = np.zeros(group_count, np.uint32)
    np.add.at(keys, groups, hash_tuples(hashes, get_group_positions(groups)))
    return keys


def expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `range(starts[r], ends[r])` over all `r`. Returns each element's `r` and its value."""
    groups = np.repeat(np.arange(len(starts)), np.maximum(ends - starts, 0))
    return groups, starts[groups] + get_group_positions(groups)


def get_group_positions(groups: np.ndarray) -> np.ndarray:
    """Return the index `[N]` of each element within its group. `groups` must be sorted."""
    sizes = np.bincount(groups)
    return np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]


def rank_within_groups(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each element's rank `[N]` in its group, from 0 for the lowest score. The sort is stable."""
    order = np.lexsort((scores, groups))
    result = np.empty(len(order), np.int64)
    result[order] = get_group_positions(groups[order])
    return result
