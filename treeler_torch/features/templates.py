"""Feature templates, such as `head.upos mod[-1].form.lower`, and the 32-bit keys of their features.

A template joins atoms. An atom names a role in the part being scored, an offset from that word, and an attribute.

    key = salt + sum over atoms of multiplier * crc32(attribute)    (mod 2^32)

The key is a sum, so each role's partial key is computed once for each word, and an arc's key costs one addition.
"""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.features.attributes import get_transform, hash_attributes
from treeler_torch.numba_support.jit import kernel

HASH_NAME = "crc32-shake128-sum"

_BIAS = "bias"
_ATOM = re.compile(r"(?P<role>\w+)(?:\[(?P<offset>[+-]?\d{1,3})\])?(?P<attribute>(?:\.\w+)+)")
ROOT_HASH, OUTSIDE_HASH = 0x9E3779B9, 0x7F4A7C15


class Atom(NamedTuple):
    role: str
    offset: int
    attribute: tuple[str, ...]  # a column, then transforms

    @property
    def column(self) -> str:
        return self.attribute[0]


@cache
def parse_template(template: str) -> tuple[Atom, ...]:
    """Return the atoms of a template. `bias` has none."""
    atoms = []
    for text in template.split() if template != _BIAS else []:
        if not (match := _ATOM.fullmatch(text)):
            raise InputError(f"{text!r} is not of the form role[offset].column.transform, as in word[-1].form.lower")
        atoms.append(Atom(match["role"], int(match["offset"] or 0), tuple(match["attribute"].split(".")[1:])))
    return tuple(atoms)


def validate_templates(
    templates: Sequence[str], roles: Collection[str] | None = None, columns: Collection[str] | None = None
) -> None:
    """Raise `InputError` for a malformed template, or a role or column outside `roles` or `columns`, if given."""
    for template in templates:
        try:
            for atom in parse_template(template):
                if roles is not None and atom.role not in roles:
                    raise build_unknown_name_error("role", atom.role, roles)
                if columns is not None and atom.column not in columns:
                    raise build_unknown_name_error("input column", atom.column, columns)
                for name in atom.attribute[1:]:
                    get_transform(name)
        except InputError as error:
            raise InputError(f"in the template {template!r}: {error}") from None


def get_template_columns(*templates: str) -> set[str]:
    """Return the names of the columns that the templates read."""
    return {atom.column for template in templates for atom in parse_template(template)}


def uses_role(template: str, role: str) -> bool:
    return any(atom.role == role for atom in parse_template(template))


class Templates:
    """F parsed templates with their hash constants.

    Attributes:
        salts: `[F]`.
        atoms: for each role, a table `[atoms, 4]` of template index, offset, attribute index and multiplier.
    """

    def __init__(self, templates: Sequence[str]) -> None:
        self.texts = list(templates)
        self.salts = np.empty(len(templates), np.uint32)
        self._attributes = sorted({atom.attribute for template in templates for atom in parse_template(template)})
        atoms_by_role: dict[str, list[tuple[int, int, int, int]]] = {}
        for index, template in enumerate(templates):
            atoms = parse_template(template)
            digest = hashlib.shake_128(" ".join(template.split()).encode()).digest(4 * (1 + len(atoms)))
            self.salts[index], *multipliers = np.frombuffer(digest, "<u4").tolist()
            for atom, multiplier in zip(atoms, multipliers, strict=True):
                attribute = self._attributes.index(atom.attribute)
                atoms_by_role.setdefault(atom.role, []).append((index, atom.offset, attribute, multiplier | 1))
        self.atoms = {role: np.array(atoms, np.int64) for role, atoms in atoms_by_role.items()}

    def __len__(self) -> int:
        return len(self.texts)

    def encode(self, corpus: Corpus) -> np.ndarray:
        """Return the hashes `[words, attributes]` of all attributes that the templates read."""
        return hash_attributes(corpus, self._attributes)

    def compute_keys(
        self,
        hashes: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        roles: Mapping[str, np.ndarray],
        with_salts: bool = True,
    ) -> np.ndarray:
        """Return the keys `[P, F]` of P parts. If `roles` lacks some of the templates' roles, they are partial keys.

        Args:
            hashes: the result of `encode`.
            starts, lengths: `[P]`, the index of the first word of each part's sentence, and the sentence's length.
            roles: for each role, the position `[P]` of the word that has it.
            with_salts: false for all but one of the partial keys that are to be added up.
        """
        keys = np.tile(self.salts, (len(starts), 1)) if with_salts else np.zeros((len(starts), len(self)), np.uint32)
        for role in roles.keys() & self.atoms.keys():
            _add_atoms(self.atoms[role], hashes, starts, lengths, roles[role], keys)
        return keys

    def build_atom_table(self, roles: Sequence[str]) -> np.ndarray:
        """Return int32 `[3, K, R, F]`: the offset, attribute and multiplier of atom k of each role in each template.

        Entries that hold no atom have the multiplier 0.
        """
        role_atoms = [self.atoms.get(role, np.empty((0, 4), np.int64)) for role in roles]
        max_count = max(np.bincount(atoms[:, 0], minlength=1).max() for atoms in role_atoms)
        table = np.zeros((3, max_count, len(roles), len(self)), np.int64)
        for role, atoms in enumerate(role_atoms):
            templates = atoms[:, 0]
            table[:, np.arange(len(atoms)) - np.searchsorted(templates, templates), role, templates] = atoms[:, 1:].T
        return table.astype(np.int32)


@kernel
def _add_atoms(
    atoms: np.ndarray,
    hashes: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    positions: np.ndarray,
    keys: np.ndarray,
) -> None:
    for part in range(len(keys)):
        start, length, anchor = starts[part], lengths[part], positions[part]
        for atom in range(len(atoms)):
            template, offset, attribute, multiplier = atoms[atom, 0], atoms[atom, 1], atoms[atom, 2], atoms[atom, 3]
            position = anchor + offset
            if 1 <= position <= length:
                value = hashes[np.uint64(start + position - 1), np.uint64(attribute)]
            else:
                value = ROOT_HASH if position == 0 else OUTSIDE_HASH
            keys[part, np.uint64(template)] += multiplier * value
