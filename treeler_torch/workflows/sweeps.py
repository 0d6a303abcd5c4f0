"""Expands a config whose settings have lists of values into a grid of configs."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from treeler_torch.errors import InputError
from treeler_torch.tasks import TASKS, find_task_class
from treeler_torch.workflows.config import Values, merge_values, nest_value

MAX_GRID_SIZE = 10_000

_PRINTABLE_VALUE = re.compile(r"[\w.+-]{1,24}")


class GridPoint(NamedTuple):
    config: Values
    choices: dict[str, str]  # by dotted key, a short name for the value that was chosen from each list


def expand_grid(config: Values) -> list[GridPoint]:
    """Return a config for each combination of listed values. A key that takes a list needs a list of lists."""
    axes = dict(_iter_axes(config))
    if not 0 < (size := math.prod(map(len, axes.values()))) <= MAX_GRID_SIZE:
        raise InputError(f"the lists under {', '.join(axes)} give {size:,} runs; a grid has 1 to {MAX_GRID_SIZE:,}")
    points = []
    for combination in itertools.product(*(_name_values(key, values).items() for key, values in axes.items())):
        point = GridPoint(config, {})
        for key, (name, value) in zip(axes, combination, strict=True):
            point = GridPoint(merge_values(point.config, nest_value(key, value)), point.choices | {key: name})
        points.append(point)
    return points


def _iter_axes(values: Values, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield the dotted key and the alternatives of each setting to sweep."""
    for key, value in values.items():
        path = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _iter_axes(value, f"{path}.")
        elif isinstance(value, list):
            takes_list = any(f".{path}".endswith(f".{list_key}") for list_key in _find_list_keys())
            if not takes_list or (value and all(isinstance(item, list) for item in value)):
                yield path, value


def _name_values(key: str, values: list[Any]) -> dict[str, Any]:
    """Name the values for directories and tables: as they are written if all are short, or else by number from 1."""
    names = list(map(str, values))
    if len(set(names)) < len(names):
        raise InputError(f"the list under {key} has the value {max(names, key=names.count)} twice")
    if not all(map(_PRINTABLE_VALUE.fullmatch, names)):
        names = [f"#{number}" for number in range(1, len(values) + 1)]
    return dict(zip(names, values, strict=True))


@cache
def _find_list_keys() -> frozenset[str]:
    """Return the dotted keys, of any built-in task, whose own value may be a list."""

    def walk(annotation: Any, path: str) -> Iterator[str]:
        if get_origin(annotation) is list:
            yield path
        elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
            for name, field in annotation.model_fields.items():
                yield from walk(field.annotation, f"{path}.{name}".lstrip("."))
        else:
            for argument in get_args(annotation):
                yield from walk(argument, path)

    task_classes = filter(None, map(find_task_class, TASKS))
    return frozenset(key for task_class in task_classes for key in walk(task_class.settings_type, ""))
