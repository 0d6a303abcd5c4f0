"""Entity tag schemes: parsing tags, detecting a scheme, converting between tags and spans, and transition masks."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

SCHEMES = ("BIO", "BIOES", "BILOU", "BIOS", "IOB1", "IO")

BEGIN, INSIDE, END, SINGLE, OUTSIDE = range(5)
"""The role of a tag: the position of its word in an entity."""

_TAG = re.compile(r"([BIESLUM])(?:[-_](.*))?", re.IGNORECASE)
_SPECIAL_LABEL = re.compile(r"\[.+\]|<.+>")  # such as [PAD] or <start>
_ROLE_BY_LETTER = {"B": BEGIN, "I": INSIDE, "M": INSIDE, "E": END, "L": END, "S": SINGLE, "U": SINGLE}

# For each scheme and role, the other roles that an entity type needs before it can use that one.
_REQUIRED_ROLES: dict[str | None, dict[int, list[int]]] = {
    "BIO": {INSIDE: [BEGIN]},
    "BIOS": {BEGIN: [INSIDE], INSIDE: [BEGIN]},
    "IOB1": {BEGIN: [INSIDE]},
    **{name: {BEGIN: [END], INSIDE: [BEGIN, END], END: [BEGIN]} for name in ("BIOES", "BILOU")},
}


class Tag(NamedTuple):
    """A parsed tag. `letter` is the upper-case letter that gives the role, such as L for END in BILOU."""

    role: int
    entity_type: str = ""
    letter: str = "O"


def parse_tag(label: str, suffixed: bool = False) -> Tag | None:
    """Parse `O`, `B` or `B-PER`; if `suffixed`, `PER-B` instead of `B-PER`. Return None for any other label."""
    direction = -1 if suffixed else 1
    if match := _TAG.fullmatch(label[::direction]):
        letter = match[1].upper()
        return Tag(_ROLE_BY_LETTER[letter], (match[2] or "")[::direction], letter)
    return Tag(OUTSIDE) if label.upper() == "O" else None


def are_suffixed(labels: Sequence[str]) -> bool:
    """Return whether `labels` consists of O and of tags whose role letter follows the type, as in `PER-B`."""
    tags = [parse_tag(label, suffixed=True) for label in labels]
    return all(tags) and Tag(OUTSIDE) in tags and not all(map(parse_tag, labels))


def parse_tags(labels: Sequence[str]) -> list[Tag | None]:
    """Apply `parse_tag` to a label set, whose tags are either all prefixed or all suffixed."""
    suffixed = are_suffixed(labels)
    return [parse_tag(label, suffixed) for label in labels]


def are_entity_tags(labels: Sequence[str]) -> bool:
    """Return whether every label is O or has a role letter, and at least one has an entity type."""
    tags = parse_tags(labels)
    return all(tags) and any(tag and tag.entity_type for tag in tags)


def are_bare_entity_tags(labels: Sequence[str]) -> bool:
    """Return whether `labels` are role letters without types (`B I O`), or types without role letters (`PER O`).

    Part-of-speech tag sets that contain O also contain other single letters, so those do not count as types.
    """
    tags = parse_tags(labels)
    if all(tags):
        return any(tag and tag.role == BEGIN for tag in tags) and not are_entity_tags(labels)
    return "O" in labels and all(label == "O" or (len(label) > 1 and not parse_tag(label)) for label in labels)


class SpanArrays(NamedTuple):
    """E disjoint entities in order. Entity `e` covers the words from `starts[e]` up to `ends[e]`, exclusive."""

    starts: np.ndarray  # [E]
    ends: np.ndarray  # [E]
    type_indices: np.ndarray  # [E]

    def get_adjacency_mask(self, offsets: np.ndarray) -> np.ndarray:
        """Return whether each entity `[E]` directly follows one of the same type in the same sentence."""
        is_adjacent = np.zeros(len(self.starts), bool)
        is_adjacent[1:] = (self.starts[1:] == self.ends[:-1]) & (np.diff(self.type_indices) == 0)
        return is_adjacent & ~np.isin(self.starts, offsets)


class TagTable(NamedTuple):
    """The role and the entity type of each of L labels."""

    roles: np.ndarray  # [L]
    type_indices: np.ndarray  # [L]: indices into `types`, or -1 for a label outside entities
    types: list[str]  # sorted

    @classmethod
    def from_tags(cls, tags: Sequence[Tag]) -> Self:
        types = sorted({tag.entity_type for tag in tags if tag.role != OUTSIDE})
        index_by_type = {entity_type: index for index, entity_type in enumerate(types)}
        type_indices = [-1 if tag.role == OUTSIDE else index_by_type[tag.entity_type] for tag in tags]
        return cls(np.array([tag.role for tag in tags], np.int8), np.array(type_indices, np.int32), types)

    @classmethod
    def from_labels(cls, labels: Sequence[str]) -> Self:
        """Parse a file's labels. If any lacks a role letter, every label but O is a bare type, as in IO."""
        tags = [tag for tag in parse_tags(labels) if tag]
        if len(tags) < len(labels):
            tags = [Tag(OUTSIDE) if label.upper() == "O" else Tag(INSIDE, label) for label in labels]
        return cls.from_tags(tags)

    def get_continuation_mask(self, previous: np.ndarray, following: np.ndarray) -> np.ndarray:
        """Return whether each label index in `following` continues the entity of that in `previous`. They broadcast."""
        can_continue = (self.roles == INSIDE) | (self.roles == END)
        is_same_type = self.type_indices[previous] == self.type_indices[following]
        return (self.roles[previous] <= INSIDE) & can_continue[following] & is_same_type

    def find_spans(self, tags: np.ndarray, offsets: np.ndarray) -> SpanArrays:
        """Decode label indices `[words]` of sentences delimited by `offsets` `[sentences + 1]`.

        As in conlleval, a tag that cannot continue the preceding entity starts a new one.
        """
        continues = np.zeros(len(tags) + 1, bool)
        continues[1:-1] = self.get_continuation_mask(tags[:-1], tags[1:])
        continues[offsets] = False
        in_entity = self.roles[tags] != OUTSIDE
        starts, lasts = np.flatnonzero(in_entity & ~continues[:-1]), np.flatnonzero(in_entity & ~continues[1:])
        return SpanArrays(starts, lasts + 1, self.type_indices[tags[starts]])


class TagFormat(NamedTuple):
    """How a file writes its entity tags. A saved model stores these fields as JSON."""

    name: str
    prefixes: Sequence[str]  # for the roles BEGIN, INSIDE, END and SINGLE, each with its separator
    outside: str = "O"
    suffixed: bool = False  # if true, the reversed prefix follows the type

    def get_labels(self, types: Sequence[str]) -> list[str]:
        """Return the outside label, then four labels for each type, in role order. Some of the four may be equal."""
        labels = [self.outside]
        for entity_type in types:
            labels += [
                entity_type + prefix[::-1] if self.suffixed else prefix + entity_type for prefix in self.prefixes
            ]
        return labels

    def encode_spans(self, spans: SpanArrays, offsets: np.ndarray) -> np.ndarray:
        """Return each word's index `[words]` into `get_labels(types)`. `offsets` delimits the sentences."""
        widths = spans.ends - spans.starts
        words = np.repeat(spans.ends - widths.cumsum(), widths) + np.arange(widths.sum())
        roles = np.full(offsets[-1], INSIDE, np.int32)
        roles[spans.ends - 1] = END
        roles[spans.starts] = np.where(widths == 1, SINGLE, BEGIN)
        if self.name == "IOB1":
            roles[spans.starts[~spans.get_adjacency_mask(offsets)]] = INSIDE
        tags = np.zeros(offsets[-1], np.int32)
        tags[words] = 1 + len(self.prefixes) * np.repeat(spans.type_indices, widths) + roles[words]
        return tags


IO = TagFormat("IO", ("",) * 4)  # bare types: adjacent entities of one type merge
IOB1 = TagFormat("IOB1", ("B-", "I-", "I-", "B-"))  # B- only directly after an entity of the same type
IOB2 = TagFormat("IOB2", ("B-", "I-", "I-", "B-"))
BIOES = TagFormat("BIOES", ("B-", "I-", "E-", "S-"))
BILOU = TagFormat("BILOU", ("B-", "I-", "L-", "U-"))


def detect_tag_format(labels: Sequence[str], tags: np.ndarray, offsets: np.ndarray) -> TagFormat:
    """Return the format that most entities follow, with the letters, case and separator of `labels`, as in `m_LOC`.

    `tags` `[words]` are indices into `labels`, and `offsets` delimits the sentences.
    """
    suffixed, parsed = are_suffixed(labels), parse_tags(labels)
    prefix_by_role = {
        tag.role: label[:: -1 if suffixed else 1][: len(label) - len(tag.entity_type)]
        for label, tag in zip(labels, parsed, strict=True)
        if tag
    }
    outside = prefix_by_role.pop(OUTSIDE, "O")
    if not all(parsed):
        return IO._replace(outside=outside)
    standard = {"BIO": IOB2, "BIOES": BIOES, "BILOU": BILOU}[_detect_scheme_name(parsed)]
    if standard is IOB2:
        table = TagTable.from_labels(labels)
        spans = table.find_spans(tags, offsets)
        first_roles = table.roles[tags[spans.starts[~spans.get_adjacency_mask(offsets)]]]
        standard = IOB1 if 2 * np.count_nonzero(first_roles == INSIDE) > len(first_roles) else IOB2
    # A prefix that `labels` lacks takes the case and the separator of one that it has.
    example = next(iter(prefix_by_role.values()), "B-")
    match_case = str.lower if example.islower() else str.upper
    letters = [prefix[0] for prefix in standard.prefixes]
    prefixes = (prefix_by_role.get(_ROLE_BY_LETTER[letter], match_case(letter) + example[1:]) for letter in letters)
    return TagFormat(standard.name, tuple(prefixes), outside, suffixed)


def _detect_scheme_name(tags: Iterable[Tag | None]) -> str:
    letters = {tag.letter for tag in tags if tag}
    return "BILOU" if letters & {"L", "U"} else "BIOES" if letters & {"E", "S"} else "BIO"


class TagScheme:
    """Label names with the rules of an entity tag scheme. Labels such as O or [PAD] are outside entities.

    Args:
        labels: the label names, in index order.
        name: "BIO", "BIOES", "BILOU", "BIOS", "IOB1" or "IO"; other spellings, such as "IOB2", "BMES" or "BIOUL", are
            accepted. None allows every sequence. "auto" detects one of the first four, or None if no label is a B- tag.
        allow_truncated: whether a sequence may start or end inside an entity.
    """

    def __init__(self, labels: Sequence[str], name: str | None = "auto", *, allow_truncated: bool = False) -> None:
        self.labels = tuple(map(str, labels))
        if len(set(self.labels)) != len(self.labels):
            raise ValueError(f"the label {max(self.labels, key=self.labels.count)!r} is given twice")
        self._tags = _parse_label_set(self.labels, has_explicit_scheme=name not in ("auto", None))
        self.name = None if name is None else _resolve_scheme_name(name, self.labels, self._tags)
        self.allow_truncated = allow_truncated
        self.table = TagTable.from_tags([*self._tags, Tag(OUTSIDE)])  # the last entry is the sentence boundary

    @cached_property
    def continuation_mask(self) -> np.ndarray:
        """Transitions that stay inside one entity, bool `[L + 1, L + 1]`, indexed like `transition_mask`."""
        indices = np.arange(len(self.labels) + 1)
        return self.table.get_continuation_mask(indices[:, None], indices)

    @cached_property
    def transition_mask(self) -> np.ndarray:
        """Allowed transitions, bool `[L + 1, L + 1]` indexed `[previous, next]`. Index L is the sentence boundary."""
        roles, types = self.table.roles, self.table.type_indices
        if self.name in (None, "IO"):
            mask = np.ones_like(self.continuation_mask)
        elif self.name == "IOB1":
            mask = (roles != BEGIN) | (types[:, None] == types)
        else:
            non_final_roles = {"BIO": [], "BIOS": [BEGIN]}.get(self.name, [BEGIN, INSIDE])
            can_end, can_start = ~np.isin(roles, non_final_roles), ~np.isin(roles, [INSIDE, END])
            mask = self.continuation_mask | (can_end[:, None] & can_start)
        if self.allow_truncated:
            mask[-1] = mask[:, -1] = True
        return mask

    def allows(self, before: int | None, after: int | None) -> bool:
        """Return whether tag `after` may follow tag `before`. None stands for the start or the end of the sentence."""
        return bool(self.transition_mask[-1 if before is None else before, -1 if after is None else after])

    def objection(self, before: int | None, after: int | None) -> str:
        """Return a clause for an error message that says why `after` may not follow `before`; "" if it may."""
        if self.allows(before, after):
            return ""
        first = "the start of a sentence" if before is None else self.labels[before]
        second = "the end of a sentence" if after is None else self.labels[after]
        return f": in {self.name}, {second} cannot follow {first}{self.suggest_remedy(None in (before, after))}"

    def suggest_remedy(self, is_at_boundary: bool) -> str:
        """Return a clause for an error message about a forbidden transition, or a forbidden first or last tag."""
        remedy = ""
        if is_at_boundary and self.name and not self.allow_truncated:
            remedy += "; if truncation or a window cuts an entity, pass allow_truncated=True"
        if self.name == "BIO":
            remedy += '; if the tags are IOB1, pass constraints="IOB1" or convert them with treeler_torch.iob1_to_bio'
        return remedy

    def is_legal(self, tags: Iterable[int]) -> bool:
        """Return whether the scheme allows a sentence's tag indices."""
        return all(self.allows(*pair) for pair in pairwise([None, *tags, None]))

    def unusable(self) -> list[str]:
        """Return the labels that occur in no complete entity, such as an I- tag whose type has no B- tag."""
        present = {(tag.role, tag.entity_type) for tag in self._tags}
        required_roles = _REQUIRED_ROLES.get(self.name, {})
        return [
            label
            for label, tag in zip(self.labels, self._tags, strict=True)
            if any((role, tag.entity_type) not in present for role in required_roles.get(tag.role, []))
        ]

    def entities(self, tags: Iterable[int]) -> list[tuple[str, int, int]]:
        """Return each entity's type, start and exclusive end. As in conlleval, a tag that continues none starts one."""
        indices = np.fromiter(tags, np.int64)
        spans = self.table.find_spans(np.arange(len(self.labels))[indices], np.array([0, len(indices)]))
        return [(self.table.types[index], start, end) for start, end, index in np.transpose(spans).tolist()]

    def entity_tags(self, kind: str) -> tuple[int, int, int, int, int]:
        """Return five tag indices for the entity type `kind`: of a one-word entity; of the first, inner and last words
        of a longer one; and of a word that would continue it past its end. A tag that does not exist is -1.
        """
        if self.name in ("IOB1", "IO"):
            raise ValueError(f"in {self.name}, an entity's tags depend on the word before it: use CRF.entities")
        if kind not in self.table.types:
            raise ValueError(f"there is no entity type {kind!r}, only {', '.join(self.table.types)}")
        index_by_role = {tag.role: index for index, tag in enumerate(self._tags) if tag.entity_type == kind}
        begin, inside, end, single = (index_by_role.get(role, -1) for role in (BEGIN, INSIDE, END, SINGLE))
        if self.name in ("BIO", "BIOS"):
            return begin if self.name == "BIO" else single, begin, inside, inside, inside
        return single, begin, inside, end, -1


def _parse_label_set(labels: Sequence[str], has_explicit_scheme: bool) -> list[Tag]:
    """Parse a model's labels, which may include padding labels and other labels without a role letter."""
    has_outside_label = "O" in labels
    labels = ["O" if _SPECIAL_LABEL.fullmatch(label) else label for label in labels]
    tags = parse_tags(labels)
    if not all(tags):
        if has_outside_label and are_bare_entity_tags(labels):
            return [tag or Tag(INSIDE, label, "I") for label, tag in zip(labels, tags, strict=True)]
        if not has_explicit_scheme or any(tag and tag.entity_type for tag in tags):
            # Beside unprefixed labels, a single letter is more likely a part of speech than a role.
            tags = [tag if tag and tag.entity_type else None for tag in tags]
    return [tag or Tag(OUTSIDE) for tag in tags]


def _resolve_scheme_name(name: str, labels: Sequence[str], tags: Sequence[Tag]) -> str | None:
    """Return the member of `SCHEMES` that `name` spells, after checking it against `tags`. Detect it for "auto"."""
    entity_tags = [tag for tag in tags if tag.role != OUTSIDE]
    roles, family = {tag.role for tag in entity_tags}, _detect_scheme_name(entity_tags)
    if name == "auto":
        if BEGIN not in roles or not (len(entity_tags) > 1 or entity_tags[0].entity_type):
            return None
        return "BIOS" if roles == {BEGIN, INSIDE, SINGLE} else family

    def normalize(spelling: str) -> list[str]:
        return sorted(spelling.upper().replace("IOB2", "BIO").replace("M", "I").replace("O", ""))

    # "IOB" means IOB1 in some libraries and BIO in others.
    matches = [scheme for scheme in SCHEMES if normalize(scheme) == normalize(name) and name.upper() != "IOB"]
    if not matches:
        raise ValueError(f"the scheme must be one of {', '.join(SCHEMES)}, not {name!r}")
    (scheme,) = matches
    allowed_roles = {"BIOS": {BEGIN, INSIDE, SINGLE}, "IOB1": {BEGIN, INSIDE}, "IO": {INSIDE}}
    if not roles or not (roles <= allowed_roles[scheme] if scheme in allowed_roles else scheme == family):
        raise ValueError(f"the labels are not in the scheme {scheme}: {', '.join(labels)}")
    return scheme


def iob1_to_bio(tags: Sequence[str]) -> list[str]:
    """Convert one sentence's tag names from IOB1 to BIO: each I- that starts an entity becomes B-."""
    converted, previous_type = [], None
    for label in tags:
        tag = parse_tag(label)
        entity_type = tag.entity_type if tag and tag.role != OUTSIDE else None
        starts_entity = tag is not None and tag.letter == "I" and entity_type != previous_type
        converted.append(("B" if label[0] == "I" else "b") + label[1:] if starts_entity else label)
        previous_type = entity_type
    return converted
