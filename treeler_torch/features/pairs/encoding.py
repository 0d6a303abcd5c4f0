"""Hashing of templates over roles into one sparse feature row for each entity or entity pair."""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from treeler_torch.data.corpus import Corpus, Sentences
from treeler_torch.data.relations import RelationCorpus
from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.features.attributes import get_attribute_text, get_transform, hash_attributes
from treeler_torch.features.pairs.hashing import get_group_positions, hash_sequences, hash_tuples
from treeler_torch.features.pairs.paths import Paths, WeightedTrees
from treeler_torch.features.pairs.roles import Bag, Pairs, Role, build_entity_roles, build_pair_roles
from treeler_torch.features.pairs.syntax import build_path_roles
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.features.templates import OUTSIDE_HASH, Atom, parse_template

COLUMNS = ("form", "upos", "entity", "masked")

_EMPTY_CORPUS, _NO_PAIRS = RelationCorpus(Sentences([]), []), Pairs(*np.zeros((2, 0), np.int64))


class RowEncoder:
    """Encodes `row_count` entities or entity pairs of a corpus, given the values of their `roles`."""

    def __init__(self, corpus: Corpus, roles: Mapping[str, Role], row_count: int) -> None:
        self._corpus, self._roles, self._row_count = corpus, roles, row_count
        self._sentences = np.repeat(np.arange(len(corpus)), corpus.lengths)
        self._hash_attribute = cache(lambda attribute: hash_attributes(corpus, [attribute]).ravel())
        self._identity_bag = Bag(np.arange(row_count), np.ones(row_count, np.float32))

    def encode(self, templates: Sequence[str], bits: int) -> SparseRows:
        """Return one row for each entity or pair, with feature indices below `2 ** bits`."""
        templates_by_bag: dict[int, list[str]] = {}
        for template in templates:
            templates_by_bag.setdefault(id(self._get_bag(template)), []).append(template)
        groups = [(self._get_bag(group[0]), group) for group in templates_by_bag.values()]
        sizes = [np.bincount(bag.row_indices, minlength=self._row_count) * len(group) for bag, group in groups]
        offsets = np.cumulative_sum(sum(sizes, np.zeros(self._row_count, np.int64)), include_initial=True)
        features, values = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32)
        next_entries, hashes = offsets[:-1].copy(), cache(self._hash_atom)
        for (bag, group), size in zip(groups, sizes, strict=True):
            entry_indices = (next_entries[bag.row_indices] + get_group_positions(bag.row_indices) * len(group))[
                :, None
            ] + np.arange(len(group))
            keys = np.empty((len(group), len(entry_indices)), np.uint32)
            for row, template in enumerate(group):
                atoms = [
                    hashes(atom)[... if self._roles[atom.role].bag else bag.row_indices]
                    for atom in parse_template(template)
                ]
                keys[row] = hash_tuples(*atoms, salt=zlib.crc32(" ".join(template.split()).encode()))
            features[entry_indices], values[entry_indices] = (keys >> np.uint32(32 - bits)).T, bag.weights[:, None]
            next_entries += size
        return SparseRows(offsets, features, values)

    def iter_named_features(self, templates: Sequence[str], row: int, bits: int) -> Iterator[tuple[str, int, float]]:
        """Yield the name, index and value of each feature of one `row`."""
        for template in templates:
            rows, items = self.encode([template], bits), np.flatnonzero(self._get_bag(template).row_indices == row)
            features, values = (array[rows.offsets[row] :] for array in (rows.features, rows.values))
            for item, feature, value in zip(items, features, values, strict=False):
                atoms = zip(template.split(), parse_template(template), strict=True)
                yield " ".join(text + self._format_value(atom, row, int(item)) for text, atom in atoms), feature, value

    def _format_value(self, atom: Atom, row: int, item: int) -> str:
        """Return `=text` for an atom that reads words. A property is only a hash, so it gives an empty string."""
        words, properties, bag = self._roles[atom.role]
        if atom.column in properties or words is None:
            return ""
        index = item if bag else row
        indices = words[1][words[0] == index] if isinstance(words, tuple) else [words[index] + atom.offset]
        sentence_words = range(*self._corpus.offsets[self._sentences[words[index]] :][:2]) if atom.offset else indices
        texts = (get_attribute_text(self._corpus, atom.attribute, word) for word in indices if word in sentence_words)
        return f"={'+'.join(texts)}"

    def validate(self, templates: Sequence[str], columns: Collection[str]) -> None:
        """Raise `InputError` if a template uses a role, attribute or offset that the roles do not provide."""
        for template in templates:
            try:
                for atom in parse_template(template):
                    self._validate_atom(atom, columns)
                if not parse_template(template):
                    raise InputError("it has no atom")
                self._get_bag(template)
            except InputError as error:
                raise InputError(f"in the template {template!r}: {error}") from None

    def _validate_atom(self, atom: Atom, columns: Collection[str]) -> None:
        if atom.role not in self._roles:
            raise build_unknown_name_error("role", atom.role, self._roles)
        role = self._roles[atom.role]
        attributes = [*role.properties, *(() if role.words is None else columns)]
        if atom.column not in attributes:
            raise build_unknown_name_error(f"attribute of {atom.role}", atom.column, attributes)
        if atom.column in role.properties and atom.attribute[1:]:
            raise InputError(f"{atom.role}.{atom.column} takes no transform")
        if atom.offset and (atom.column in role.properties or isinstance(role.words, tuple)):
            raise InputError(f"{atom.role}.{atom.column} is not one word, so it takes no offset")
        for name in atom.attribute[1:]:
            get_transform(name)

    def _get_bag(self, template: str) -> Bag:
        """Return the bag that the template iterates over, or one with a single item for each row."""
        bags = {id(bag): bag for atom in parse_template(template) if (bag := self._roles[atom.role].bag)}
        if len(bags) > 1:
            raise InputError("it combines roles that iterate over different words or paths")
        return next(iter(bags.values()), self._identity_bag)

    def _hash_atom(self, atom: Atom) -> np.ndarray:
        """Return the atom's hash for each item of its role's bag, or for each row if the role has no bag."""
        words, properties, bag = self._roles[atom.role]
        if atom.column in properties or words is None:
            return properties[atom.column]
        hashes = self._hash_attribute(atom.attribute)
        if isinstance(words, tuple):
            return hash_sequences(words[0], hashes[words[1]], len((bag or self._identity_bag).row_indices))
        if not atom.offset:
            return hashes[words]
        neighbours = words + atom.offset
        clipped = neighbours.clip(0, len(hashes) - 1)
        is_inside = (clipped == neighbours) & (self._sentences[clipped] == self._sentences[words])
        return np.where(is_inside, hashes[clipped], np.uint32(OUTSIDE_HASH))


def build_entity_encoder(corpus: RelationCorpus) -> RowEncoder:
    entities = np.arange(len(corpus.entity_sentences))
    return RowEncoder(corpus, build_entity_roles(corpus, "entity", entities), len(entities))


def build_pair_encoder(corpus: RelationCorpus, pairs: Pairs, syntax: Mapping[str, Role]) -> RowEncoder:
    return RowEncoder(corpus, {**build_pair_roles(corpus, pairs), **syntax}, len(pairs.firsts))


def validate_relation_templates(
    entity_templates: Sequence[str], pair_templates: Sequence[str], word_list_columns: Collection[str] = ()
) -> None:
    """Raise `InputError` for an invalid template. The valid roles are taken from the encoders of an empty corpus."""
    columns = [*COLUMNS, *word_list_columns]
    build_entity_encoder(_EMPTY_CORPUS).validate(entity_templates, columns)
    build_pair_encoder(_EMPTY_CORPUS, _NO_PAIRS, _build_empty_path_roles()).validate(pair_templates, columns)


def reads_paths(template: str) -> bool:
    """Return whether `template` has a role that needs a parse."""
    return any(atom.role in _build_empty_path_roles() for atom in parse_template(template))


@cache
def _build_empty_path_roles() -> dict[str, Role]:
    empty = _NO_PAIRS.firsts
    trees = WeightedTrees(empty[None], empty[None], empty[None], np.ones(1), [])
    paths = Paths(empty, empty, empty, empty, np.zeros(1, np.int64), empty)
    return build_path_roles(_EMPTY_CORPUS, _NO_PAIRS, trees, paths)
