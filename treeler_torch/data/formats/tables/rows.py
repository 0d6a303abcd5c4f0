"""What the formats of text tables share: rows, and finding the text and the label among named columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from treeler_torch.data.corpus import Record
from treeler_torch.data.formats.column_names import CLASS_NAMES, PREDICTION_NAMES, TEXT_NAMES, normalize_name
from treeler_torch.errors import InputError

Role = Literal["text", "label"]
ColumnNames = dict[Role, str] | list[str] | None

_USUAL_NAMES: dict[Role, Sequence[str]] = {"text": TEXT_NAMES, "label": CLASS_NAMES}


class Row(NamedTuple):
    number: int  # of its line, or of its element in a JSON list
    raw: str  # as in the file, with its line ending
    fields: Any = None  # None unless the row is an example: for a title, the header or a blank row
    text: str = ""
    label: Any = None
    is_header: bool = False


class ColumnSpec(NamedTuple):
    """Which columns of a table to read."""

    configured: Mapping[Role, str]  # the names in the config
    required: Sequence[Role]
    positional_names: Sequence[str] = ()  # of all the columns, for a file without a header
    prediction_name: str | None = None  # of a column of predictions, to read as the labels if the file has it

    @classmethod
    def from_config(cls, columns: ColumnNames, required: Sequence[Role]) -> Self:
        """In a list of `columns`, those with usual names take their roles. Of the rest, the text precedes the label."""
        if not isinstance(columns, list):
            return cls(columns or {}, required)
        usual = {
            role: name for role, names in _USUAL_NAMES.items() for name in columns if normalize_name(name) in names
        }
        other_roles = (role for role in _USUAL_NAMES if role not in usual)
        other_names = (name for name in columns if name not in usual.values())
        return cls(
            usual | dict(zip(other_roles, other_names, strict=False)), required, columns if "text" in usual else ()
        )

    @property
    def explicit_names(self) -> set[str]:
        """The names that are unlikely to be a word of prose: the roles, and those in the config."""
        return {*_USUAL_NAMES, *map(normalize_name, self.configured.values())}

    def find_candidates(self, role: Role, names: Sequence[str]) -> list[int]:
        """Return the indices of the `names` that could have `role`. Only `role` replaces a configured name."""
        is_configured = role in self.configured
        priorities: list[Sequence[str]] = (
            [[normalize_name(self.configured[role])], [role]] if is_configured else [[role], _USUAL_NAMES[role]]
        )
        if role == "label" and self.prediction_name:
            priorities = [[normalize_name(self.prediction_name)], *priorities, CLASS_NAMES, PREDICTION_NAMES]
        for accepted_names in priorities:
            if indices := [index for index, name in enumerate(names) if normalize_name(name) in accepted_names]:
                return indices
        return []

    def count_roles(self, names: Sequence[str]) -> int:
        """Return the number of roles that a header with these `names` has, or 0 if it has no required one."""
        roles = {role for role in _USUAL_NAMES if self.find_candidates(role, names)}
        return len(roles) if roles & {*self.required} else 0

    def find_indices(self, names: Sequence[str], location: str) -> dict[Role, int]:
        """Return the index in `names` of each required role, and of the other role if it is unambiguous."""
        index_by_role = {}
        for role in _USUAL_NAMES:
            indices = self.find_candidates(role, names)
            if len(indices) == 1:
                index_by_role[role] = indices[0]
            elif role in self.required:
                listed = ", ".join(repr(names[index][:40]) for index in (indices or range(len(names)))[:12])
                missing = f"no column {self.configured[role]!r}" if role in self.configured else f"no {role} column"
                fault = f"the {role} could be any of" if indices else f"{missing} among"
                raise InputError(
                    f"{location}: {fault} {listed}; call one column {role!r}, or train with columns.{role}=NAME "
                    "(for a file with no header, list its columns: 'columns=[label,text]')"
                )
        return index_by_role


class TableOutput(NamedTuple):
    """What `predict` writes to the examples of a chunk."""

    names: Sequence[str]  # of the predicted columns
    predictions: Sequence[Record]  # each example's values under those names
    stale_names: Sequence[list[str]]  # each example's columns that hold an earlier prediction

    def merge(self, records: Iterable[Record]) -> list[Record]:
        """Return each example's fields without the stale ones, followed by its prediction."""
        return [
            {name: value for name, value in fields.items() if name not in stale_names} | prediction
            for fields, prediction, stale_names in zip(records, self.predictions, self.stale_names, strict=True)
        ]


class TableFile(ABC):
    """The rows of one file, which can be read once and written back with predictions."""

    name: str
    is_lossless = True  # as for `Corpus`

    def format_location(self, row_number: int) -> str:
        return f"{self.name}:{row_number}"

    @abstractmethod
    def iter_rows(self) -> Iterator[Row]: ...

    @abstractmethod
    def get_fields(self, row: Row) -> Record:
        """Return an example's values by column name."""

    @abstractmethod
    def serialize(self, rows: Sequence[Row], output: TableOutput) -> bytes:
        """Return consecutive `rows`, with each example's prediction added and its stale columns cleared."""
