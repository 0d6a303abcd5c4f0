"""CoNLL-U and CoNLL-U Plus (https://universaldependencies.org/format.html), CoNLL-X and CoNLL-2007."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from treeler_torch.data.corpus import EMPTY, ENTITY, Column, MultiwordToken, Prediction
from treeler_torch.data.files import Chunk
from treeler_torch.data.formats import fields
from treeler_torch.data.formats.columns import ColumnFile, ColumnLayout, FieldEdit
from treeler_torch.data.formats.detail_columns import find_stale_details
from treeler_torch.errors import InputError
from treeler_torch.schemes import parse_tag

COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
CONLL_U = ColumnLayout(COLUMNS, is_treebank=True)
CONLL_X = ColumnLayout((*COLUMNS[:8], "phead", "pdeprel"), is_treebank=True)

_ENTITY_KEYS = ("NER", "ner", "NE", "name")  # the MISC keys under which treebanks store entity tags
_MULTIWORD_LINE = re.compile(rb"^(?:\xef\xbb\xbf)? *(\d+)-(\d+) *\t.*", re.MULTILINE)


class ConlluFile(ColumnFile):
    """A chunk of a treebank. Comments, multiword tokens and empty nodes are not words.

    A predicted column that the format lacks, such as entity tags or probabilities, is stored in MISC.
    """

    def __init__(self, chunk: Chunk, layout: ColumnLayout = CONLL_U) -> None:
        super().__init__(chunk, layout)

    def get_multiword_tokens(self) -> list[MultiwordToken]:
        tokens, form_index = list[MultiwordToken](), self.layout.names.index("form")
        for match in _MULTIWORD_LINE.finditer(self._chunk.data) if self.layout.has_word_ids else ():
            start = int(np.searchsorted(self._line_starts, match.start()))
            end = start + int(match[2]) - int(match[1]) + 1
            previous_end = tokens[-1].end if tokens else 0
            if not previous_end <= start < end <= self.word_count or self["id"][end - 1] != match[2].decode():
                location = self._chunk.format_location(match.start())
                raise InputError(f"{location}: the words of this multiword token must follow it, and be in no other")
            tokens.append(MultiwordToken(start, end, match[0].split(b"\t")[form_index].decode().strip()))
        return tokens

    def _read_column(self, name: str) -> Column:
        if name == ENTITY and name not in self.layout.names:
            return self._read_misc().map_values(lambda misc: _find_entity(misc)[1])
        if name == "misc":  # without the entity tags, which a scorer must not read
            return self._read_misc().map_values(lambda misc: _remove_keys(misc, [_find_entity(misc)[0]]) or EMPTY)
        return super()._read_column(name)

    def _read_misc(self) -> Column:
        return super()._read_column("misc")

    def _build_insertions(self, added: Mapping[str, Column], prediction: Prediction) -> list[FieldEdit]:
        has_misc = "misc" in self.layout.names
        if self.layout.is_declared and (missing := [name for name in added if name in COLUMNS or not has_misc]):
            fault = f"global.columns has no column for {missing[0].upper()}"
            raise InputError(f"{self._chunk.source}:1: {fault}; add one filled with _, or add --jsonl")
        if not has_misc:
            return super()._build_insertions(added, prediction)

        misc, field_index = self._read_misc(), self.layout.names.index("misc")
        keys = {attribute.partition("=")[0] for value in misc.values for attribute in value.split("|")}
        key_by_name = {re.sub(r"(?<=.)Prob$", "_prob", key).lower(): key for key in keys if key[:1].isupper()}
        stale_keys = [key_by_name[name] for name in find_stale_details(key_by_name, prediction.columns)]
        if not added and not stale_keys:
            return []
        entity_key = next((key for key, _ in map(_find_entity, misc.values) if key), _ENTITY_KEYS[0])
        attributes = {
            entity_key if name == ENTITY else name.title().replace("_", ""): column for name, column in added.items()
        }
        kept = misc.map_values(lambda value: _remove_keys(value, {*attributes, *stale_keys}))
        edits, is_filled = [FieldEdit(field_index, False, kept)], kept.map_to_array(bool, bool)
        for key, column in attributes.items():
            texts = ["" if value == EMPTY else f"{key}=" + str(value).replace("|", r"\p") for value in column.values]
            separated = [text and f"|{text}" for text in texts]
            edits.append(FieldEdit(field_index, True, Column(column.codes + is_filled * len(texts), texts + separated)))
            is_filled = is_filled | Column(column.codes, texts).map_to_array(bool, bool)
        return [*edits, FieldEdit(field_index, True, Column(is_filled.astype(np.int32), [EMPTY, ""]))]

    def _describe_fault(self, status: int, line: bytes, expected_id: int) -> str:
        values, width = line.decode().split("\t"), len(self.layout.names)
        if status == fields.WRONG_WIDTH:
            excerpt = line.strip().decode()[:60]
            return f"a CoNLL-U line has {width} tab-separated columns, but this one has {len(values)}: {excerpt!r}"
        if status == fields.BLANK_FIELD:
            blank_index = [max(value, default=" ") <= " " for value in values].index(True)
            return f"{self.layout.names[blank_index].upper()} is blank; CoNLL-U writes _ for no value"
        return super()._describe_fault(status, line, expected_id)


def _find_entity(misc: str) -> tuple[str, str]:
    """Return the key and the value of the entity tag in a MISC field, or ("", EMPTY)."""
    for attribute in misc.split("|"):
        key, _, value = attribute.partition("=")
        if key in _ENTITY_KEYS and value and (key != "name" or parse_tag(value)):  # `name` has other uses
            return key, value
    return "", EMPTY


def _remove_keys(misc: str, keys: Collection[str]) -> str:
    attributes = [] if misc == EMPTY else misc.split("|")
    return "|".join(
        attribute for attribute in attributes if not (key := attribute.partition("=")[0]) or key not in keys
    )
