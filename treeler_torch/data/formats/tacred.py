"""TACRED's JSON: a record for each ordered pair of entities, whose ends are inclusive."""

from typing import Any, Self

from pydantic import BaseModel, model_validator

from treeler_torch.data.corpus import Record
from treeler_torch.data.formats.fire import Entries, Entry, Index, Token, TypeName, validate_record
from treeler_torch.data.relations import Mention, Relation

_NO_RELATION = "no_relation"


class _Record(BaseModel):
    token: list[Token]
    subj_start: Index
    subj_end: Index
    subj_type: TypeName
    obj_start: Index
    obj_end: Index
    obj_type: TypeName
    relation: TypeName | None = None

    @property
    def mentions(self) -> list[Mention]:
        """The subject and the object."""
        return [
            Mention(self.subj_start, self.subj_end + 1, self.subj_type),
            Mention(self.obj_start, self.obj_end + 1, self.obj_type),
        ]

    @model_validator(mode="after")
    def _check_indices(self) -> Self:
        for role, (start, end, _) in zip(("subj", "obj"), self.mentions, strict=True):
            if not start < end <= len(self.token):
                raise ValueError(
                    f"{role} is tokens {start} to {end - 1} of {len(self.token)}; count from 0, end included"
                )
        return self


class TacredEntries(Entries):
    def _build_record(self, entry: Entry, relations: list[Record]) -> Record:
        """Replace `relation` by the one predicted from the subject to the object."""
        predicted = next((relation for relation in relations if relation["head"] == 0), {"type": _NO_RELATION})
        values = {key: value for key, value in entry.values.items() if key != "relation_probability"}
        probability = {"relation_probability": predicted["probability"]} if "probability" in predicted else {}
        return values | {"relation": predicted["type"]} | probability


def is_tacred_record(values: Any) -> bool:
    return isinstance(values, dict) and "subj_start" in values and "entities" not in values


def parse_record(values: Any, location: str) -> Entry:
    record = validate_record(_Record, values, location)
    if record.relation is None:
        return Entry(location, values, record.token, record.mentions)
    relations = [] if record.relation == _NO_RELATION else [Relation(record.relation, *record.mentions)]
    return Entry(location, values, record.token, record.mentions, relations)
