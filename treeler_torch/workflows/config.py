"""Configs: a YAML file or a built-in config's name, with `KEY=VALUE` overrides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import yaml
from pydantic import BaseModel, ValidationError

from treeler_torch.data.files import Source
from treeler_torch.errors import InputError, build_unknown_name_error
from treeler_torch.tasks import TASKS, Task, find_task_class
from treeler_torch.tasks.settings import TaskSettings
from treeler_torch.training.settings import TrainingSettings

Values = Mapping[str, Any]

# A wheel has the configs inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parents[1]
BUILTIN_CONFIG_DIRECTORY = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_LOSSLESS_SCALARS = {  # by YAML type
    "bool": "(?i)true|false",
    "int": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d*)\.\d*[1-9]|[-+]?\.(?i:inf|nan)",
    "timestamp": "",
    "value": "",
}


class Config(NamedTuple):
    task: type[Task]
    settings: TaskSettings
    training: TrainingSettings

    def dump(self) -> dict[str, Any]:
        """Return the JSON values of all keys that determine the trained model."""
        return {"task": self.task.name, **self.training.dump_hyperparameters(), **self.settings.model_dump(mode="json")}


def read_config(config: str | Path | Values, overrides: Sequence[str] | Values = ()) -> Config:
    """Read and validate a config. In a mapping, `task` may be a `Task` class and `learner` a `Learner`."""
    if isinstance(config, Mapping):
        source, values = "the config", _apply_extends(config, Path(), parent_paths=[])
    else:
        source, values = str(config), _read_config_file(str(config), Path(), parent_paths=[])
    values = _convert_paths(merge_values(values, parse_overrides(overrides)))

    task_value = values.get("task")
    task = (
        task_value
        if isinstance(task_value, type) and issubclass(task_value, Task)
        else find_task_class(str(task_value))
    )
    # If the task is unknown, a misspelt `task` or `extends` is the likely cause, so unknown keys are reported first.
    task_classes = [task] if task else [task_class for name in TASKS if (task_class := find_task_class(name))]
    keys = {
        "task",
        "extends",
        *TrainingSettings.model_fields,
        *(k for task_class in task_classes for k in task_class.settings_type.model_fields),
    }
    for key in values:
        if key not in keys:
            raise build_unknown_name_error("config key", str(key), keys)
    if "extends" in values:
        raise InputError("extends belongs in a config file, not among the overrides")
    if not task and task_value is not None:
        raise build_unknown_name_error("task", str(task_value), TASKS)
    if not task:
        raise InputError(f"{source}: set task to one of {', '.join(TASKS)}, or extend a config that does")
    if (find_task_class(task.name) or task) is not task:
        raise InputError(f"give {task.__name__} a `name` of its own, or its models would load as a plain {task.name}")
    training = {key: values.pop(key) for key in TrainingSettings.model_fields if key in values}
    del values["task"]
    return Config(task, validate_settings(task.settings_type, values), validate_settings(TrainingSettings, training))


def parse_overrides(overrides: Sequence[str] | Values) -> Values:
    """Return `KEY=VALUE` strings, or a mapping with dotted keys, as nested sections."""
    if isinstance(overrides, str):
        overrides = [overrides]
    values: Values = {}
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides):
        values = merge_values(values, nest_value(key, value))
    return values


def nest_value(dotted_key: str, value: Any) -> Values:
    """Return `value` inside the sections of `dotted_key`: `a.b` gives `{"a": {"b": value}}`."""
    for section in reversed(dotted_key.split(".")):
        value = {section: value}
    return value


def read_builtin_base(config: str | Path | Values, directory: Path = Path()) -> Config | None:
    """Return the nearest built-in config that a valid `config` is or extends, if there is one."""
    if not isinstance(config, Mapping):
        if is_builtin_config(str(config)):
            return read_config(config)
        path = find_config_file(str(config), directory)
        config, directory = read_yaml_mapping(path), path.parent
    return None if config.get("extends") is None else read_builtin_base(str(config["extends"]), directory)


def is_builtin_config(name: str) -> bool:
    return name in {path.stem for path in BUILTIN_CONFIG_DIRECTORY.glob("*.yaml")}


def _read_config_file(name: str, directory: Path, parent_paths: list[Path]) -> dict[Any, Any]:
    """Return the values of a config and those that it extends. A relative path starts at `directory`."""
    path = find_config_file(name, directory)
    if path.resolve() in parent_paths:
        raise InputError(f"{path}: the config extends itself")
    return _apply_extends(read_yaml_mapping(path), path.parent, [*parent_paths, path.resolve()])


def read_yaml_mapping(path: Path) -> dict[Any, Any]:
    values = _parse_yaml(Source(path).read_text(), source=str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path}: a config is a list of `key: value` lines")
    return values


def _apply_extends(values: Values, directory: Path, parent_paths: list[Path]) -> dict[Any, Any]:
    """Return `values` merged over those of the config that their `extends` key names."""
    own_values = dict(values)
    base = own_values.pop("extends", None)
    return (
        own_values if base is None else merge_values(_read_config_file(str(base), directory, parent_paths), own_values)
    )


def merge_values(base: Values, updates: Values) -> dict[Any, Any]:
    """Merge `updates` into `base`. A section is merged key by key, unless its `kind` changes."""
    merged = dict(base)
    for key, new in updates.items():
        old = base.get(key)
        is_same_section = isinstance(old, Mapping) and isinstance(new, Mapping) and not _have_different_kinds(old, new)
        merged[key] = merge_values(base[key], new) if is_same_section else new
    return merged


def _convert_paths(value: Any) -> Any:
    """Convert `Path` objects to strings, as the settings store them."""
    if isinstance(value, Mapping):
        return {key: _convert_paths(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_paths, value))
    return str(value) if isinstance(value, Path) else value


def _have_different_kinds(first_section: Values, second_section: Values) -> bool:
    return "kind" in first_section and "kind" in second_section and first_section["kind"] != second_section["kind"]


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise InputError(f"{override!r} is not a setting: write KEY=VALUE, as in epochs=5")
    return key, _parse_yaml(value, source=override)


def find_config_file(name: str, directory: Path, builtin_directory: Path = BUILTIN_CONFIG_DIRECTORY) -> Path:
    """Return the file called `name` in `builtin_directory`, or else the path `name` relative to `directory`."""
    builtin_paths = {path.stem: path for path in builtin_directory.glob("*.yaml")}
    if name in builtin_paths:
        return builtin_paths[name]
    if Path(name).stem == name and not (directory / name).is_file():
        raise build_unknown_name_error("config", name, builtin_paths)
    return directory / name


class _Loader(yaml.SafeLoader):
    """Rejects duplicate keys, and converts a scalar only if that loses nothing.

    YAML 1.1 reads `no` as false, `010` as 8 and `1:30` as 90. Here they stay strings, and the settings convert them to
    the type of their key.
    """

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, keys = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            keys.add(str(key.value))
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        pattern = _LOSSLESS_SCALARS.get(tag.rpartition(":")[2])
        return tag if pattern is None or re.fullmatch(pattern, value) else self.DEFAULT_SCALAR_TAG


def _parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:  # an explicit tag, as in `!!int x`, raises the second
        raise InputError(f"{source}: not valid YAML: {error}") from None


def validate_settings[Settings: BaseModel](settings_class: type[Settings], values: dict[str, Any]) -> Settings:
    """Build `settings_class` from `values`. A validation error becomes an `InputError` that names the key."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
        if error["type"] == "value_error":  # raised by a validator of the settings
            raise InputError(str(error["ctx"]["error"])) from None
        # pydantic names a section's kind between the section and its key.
        first, *inner = (name for name in error["loc"] if isinstance(name, str))
        key = ".".join([first, *inner[-1:]])
        if error["type"] in ("missing", "union_tag_not_found"):
            raise InputError(f"the config must set {key if error['type'] == 'missing' else f'{key}.kind'}") from None
        if error["type"] == "extra_forbidden" and not inner:
            raise build_unknown_name_error("config key", first, settings_class.model_fields) from None
        if error["type"] == "extra_forbidden":
            raise build_unknown_name_error(
                f"{first} key", inner[-1], _iter_section_keys(settings_class, first, inner[:-1])
            ) from None
        raise InputError(f"config key {key!r} is {error['input']!r}: {error['msg']}") from None


def _iter_section_keys(settings: type[BaseModel], section: str, kinds: list[str]) -> Iterator[str]:
    """Yield the keys of `section`. If it is a union, yield only those of the members in `kinds`."""
    annotations = [settings.model_fields[section].annotation]
    for annotation in annotations:
        annotations += get_args(annotation)
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            fields = annotation.model_fields
            if "kind" not in fields or fields["kind"].default in kinds:
                yield from fields
