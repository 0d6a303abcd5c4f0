"""Word attributes: a column followed by any transforms, as in `form.lower.suffix3`."""

import itertools
import re
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from treeler_torch.data.corpus import EMPTY, Corpus
from treeler_torch.errors import build_unknown_name_error
from treeler_torch.numba_support.jit import kernel

Transform = Callable[[str], str]

_UINT32_MAX = 2**32 - 1
_CRC_TABLE = np.array([zlib.crc32(bytes([byte]), _UINT32_MAX) ^ _UINT32_MAX for byte in range(256)])


class _CharacterClasses(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        letter = "X" if character.isupper() else "x"
        self[code] = letter if character.isalpha() else "d" if character.isdigit() else character
        return self[code]


_CLASSES = _CharacterClasses()
_REPEATS = re.compile(r"(.)(?=\1)")


def _compute_shape(text: str) -> str:
    """Map letters to X or x and digits to d, and remove repeats: `McCoy-22` becomes `XxXx-d`."""
    return _remove_repeats(text.translate(_CLASSES))


@lru_cache(maxsize=4096)
def _remove_repeats(text: str) -> str:
    return _REPEATS.sub("", text)


def _make_entry_getter(key: str) -> Transform:
    pattern = re.compile(rf"(?:^|\|){re.escape(key)}=([^|]*)")
    return lambda text: match[1] if (match := pattern.search(text)) else EMPTY


def _make_entry_filter(*keys: str) -> Transform:
    return lambda text: "|".join(entry for entry in text.split("|") if entry.partition("=")[0] in keys) or EMPTY


def _parse_affix(name: str) -> slice | None:
    """Return the slice for a name such as `prefix3` or `suffix2`, or None for any other name."""
    if match := re.fullmatch(r"(prefix|suffix)([1-9]\d{0,3})", name):
        return slice(int(match[2])) if match[1] == "prefix" else slice(-int(match[2]), None)
    return None


@cache
def get_transform(name: str) -> Transform:
    """Return the transform called `name`. A capitalised name selects that key from `Case=Nom|Number=Sing`."""
    if affix := _parse_affix(name):
        return lambda text: text[affix]
    if name[:1].isupper():
        return _make_entry_getter(name)
    transforms: dict[str, Transform] = {
        "lower": str.lower,
        "shape": _compute_shape,
        "length": lambda text: str(len(text)),
        "punct": lambda text: EMPTY if any(map(str.isalnum, text)) else text,
        "syntactic": _make_entry_filter("Case", "Mood", "Poss", "PronType", "VerbForm"),
        "agreement": _make_entry_filter("Case", "Gender", "NounClass", "Number"),
    }
    if name not in transforms:
        raise build_unknown_name_error("transform", name, [*transforms, "prefix3", "suffix3"])
    return transforms[name]


def get_attribute_text(corpus: Corpus, attribute: tuple[str, ...], word: int) -> str:
    """Return the string that `hash_attributes` hashes for one word."""
    text = unicodedata.normalize("NFC", corpus[attribute[0]][word])
    for name in attribute[1:]:
        text = get_transform(name)(text)
    return text


def hash_attributes(corpus: Corpus, attributes: Sequence[tuple[str, ...]]) -> np.ndarray:
    """Return the CRC-32 `[words, attributes]` of each word's attributes. Each word type is processed once."""
    computed: dict[tuple[str, ...], _PackedStrings] = {}
    hashes = np.empty((corpus.word_count, len(attributes)), np.uint32)
    attribute_count = 0
    # Adjacent attributes of one column are expanded from word types to words in one gather, which is much faster.
    for column, group in itertools.groupby(attributes, key=lambda attribute: attribute[0]):
        type_hashes = []
        for attribute in group:
            affix = _parse_affix(attribute[-1]) if len(attribute) > 1 else None
            type_hashes.append(
                _get_attribute_values(corpus, attribute[:-1] if affix else attribute, computed).compute_hashes(affix)
            )
        hashes[:, attribute_count : attribute_count + len(type_hashes)] = np.column_stack(type_hashes).take(
            corpus[column].codes, axis=0
        )
        attribute_count += len(type_hashes)
    return hashes


class _PackedStrings:
    """Strings concatenated as UTF-8, so that their affixes can be hashed without creating substrings."""

    def __init__(self, strings: list[str]) -> None:
        self.strings = strings
        self._bytes = np.frombuffer("".join([*strings, " "]).encode(errors="surrogatepass"), np.uint8)
        self._character_offsets = np.flatnonzero(self._bytes & 0xC0 != 0x80)  # byte offset of each character
        self._bounds = np.cumulative_sum(np.fromiter(map(len, strings), np.int64), include_initial=True)

    def compute_hashes(self, affix: slice | None) -> np.ndarray:
        """Return the CRC-32 of each string, or of its `affix`."""
        starts, ends = self._bounds[:-1], self._bounds[1:]
        if affix and affix.stop:
            ends = np.minimum(starts + affix.stop, ends)
        elif affix:
            starts = np.maximum(ends + affix.start, starts)
        return _compute_crc32(self._bytes, self._character_offsets[starts], self._character_offsets[ends], _CRC_TABLE)


def _get_attribute_values(
    corpus: Corpus, attribute: tuple[str, ...], computed: dict[tuple[str, ...], _PackedStrings]
) -> _PackedStrings:
    """Return the attribute of each distinct value of its column, and cache it in `computed`."""
    if attribute not in computed:
        if len(attribute) == 1:
            strings = [unicodedata.normalize("NFC", value) for value in corpus[attribute[0]].values]
        else:
            strings = list(
                map(get_transform(attribute[-1]), _get_attribute_values(corpus, attribute[:-1], computed).strings)
            )
        computed[attribute] = _PackedStrings(strings)
    return computed[attribute]


@kernel
def _compute_crc32(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return `zlib.crc32(data[starts[i] : ends[i]])` for each `i`."""
    hashes = np.empty(len(starts), np.uint32)
    for span in range(len(starts)):
        state = _UINT32_MAX
        for index in range(starts[span], ends[span]):
            state = table[(state ^ data[index]) & 0xFF] ^ (state >> 8)
        hashes[span] = state ^ _UINT32_MAX
    return hashes
