"""A saved model: `model.json`, and the files that it names. docs/model-format.md defines them."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from treeler_torch.data.atomic_files import write_atomically
from treeler_torch.errors import InputError
from treeler_torch.features.templates import HASH_NAME
from treeler_torch.linear.weights import get_weight_tables
from treeler_torch.tasks import TASKS, Task, find_task_class
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import NamedWeight

FORMAT = 2  # format 1 differs only in keys that are optional here, so the same code reads both
DESCRIPTION_FILE = "model.json"
CHECKPOINT_DIRECTORY = "unfinished"  # exists until the model is saved

_SUFFIXES = {"weights": "safetensors", "vocabulary": "json"}
_DIGEST_LENGTH = 12  # the length of the checksum prefix in a part's file name


def save_task(task: Task, directory: Path, training: Mapping[str, Any], file_mode: int = 0o666) -> None:
    """Save `task`, with permissions of at most `file_mode`. It replaces any model in `directory` atomically."""
    tasks = dict(iter_tasks(task))
    arrays = {
        prefix + name: array for prefix, subtask in tasks.items() for name, array in _export_arrays(subtask).items()
    }
    vocabularies = {
        prefix: subtask.vocabulary.model_dump() | {"strongest": subtask.top_features}
        for prefix, subtask in tasks.items()
    }
    contents = {"weights": safetensors.numpy.save(arrays), "vocabulary": json.dumps(vocabularies).encode()}
    description = {
        "format": FORMAT,
        "hash": HASH_NAME,
        **_describe_task(task),
        "training": training,
        **{f"{part}_sha256": hashlib.sha256(data).hexdigest() for part, data in contents.items()},
    }
    description["sha256"] = _compute_checksum(description)

    # A part's name depends on its content, so the old ones stay valid until the description is replaced.
    paths = {part: _get_part_path(directory, part, description[f"{part}_sha256"]) for part in contents}
    for part, path in paths.items():
        write_atomically(path, contents[part], file_mode)
    text = json.dumps(description, indent=2, ensure_ascii=False) + "\n"
    write_atomically(directory / DESCRIPTION_FILE, text.encode(errors="backslashreplace"), file_mode)
    for part, suffix in _SUFFIXES.items():
        for old_path in set(directory.glob(f"{part}-{'[0-9a-f]' * _DIGEST_LENGTH}.{suffix}")) - set(paths.values()):
            old_path.unlink()


def load_task(directory: Path, task_class: type[Task] | None = None) -> Task:
    """Load a saved task on the CPU. A task that is not built in needs its `task_class`."""
    root_description = read_description(directory)
    all_arrays = safetensors.numpy.load(_read_part(directory, "weights", root_description))
    vocabularies = json.loads(_read_part(directory, "vocabulary", root_description))

    def build(description: Mapping[str, Any], prefix: str) -> Task:
        found_class = task_class if task_class and not prefix else find_task_class(description["task"])
        if found_class is None or found_class.name != description["task"]:
            raise InputError(
                f"{directory / DESCRIPTION_FILE}: the task is {description['task']!r}, "
                f"not {found_class.name if found_class else ' or '.join(TASKS)}; "
                "pass its class to `load` if it is your own, or else upgrade treeler-torch"
            )
        top_features = vocabularies[prefix].pop("strongest")
        try:
            task = found_class(found_class.settings_type(**description["settings"]), Vocabulary(**vocabularies[prefix]))
        except ValidationError as errors:
            key = ".".join(map(str, errors.errors()[0]["loc"])) or "settings"
            raise InputError(
                f"{directory / DESCRIPTION_FILE}: this release cannot read {key}; upgrade treeler-torch"
            ) from None
        split_names = ((name.rpartition("/"), array) for name, array in all_arrays.items())
        _load_arrays(
            task, {name: array for (parent, slash, name), array in split_names if parent + slash == prefix}, directory
        )
        task.stage, task.temperatures = description["stage"], description["temperatures"]
        task.top_features = parse_top_features(top_features)
        task.stages = {name: build(stage, f"{prefix}{name}/") for name, stage in description["stages"].items()}
        return task

    return build(root_description, "")


def verify_model(directory: Path) -> dict[str, Any]:
    """Check the checksums of all files of a saved model, and return its description."""
    description = read_description(directory)
    for part in _SUFFIXES:
        _read_part(directory, part, description)
    return description


def parse_top_features(tables: Mapping[str, list[list[Any]]]) -> dict[str, list[NamedWeight]]:
    return {heading: [NamedWeight(*row) for row in rows] for heading, rows in tables.items()}


def iter_tasks(task: Task, prefix: str = "") -> Iterator[tuple[str, Task]]:
    """Yield `task` and all its stages recursively, each with the prefix of its arrays' names."""
    yield prefix, task
    for name, stage in task.stages.items():
        yield from iter_tasks(stage, f"{prefix}{name}/")


def _describe_task(task: Task) -> dict[str, Any]:
    return {
        "task": task.name,
        "settings": task.settings.model_dump(mode="json"),
        "stage": task.stage,
        "temperatures": task.temperatures,
        "stages": {name: _describe_task(stage) for name, stage in task.stages.items()},
    }


def _load_arrays(task: Task, arrays: Mapping[str, np.ndarray], directory: Path) -> None:
    if mismatched_keys := _find_mismatched_keys(task, arrays):
        version = task.vocabulary.encoder.get("config", {}).get("transformers_version")
        raise InputError(
            f"{directory}: the saved weights do not fit this {task.name}, starting with {mismatched_keys[0]}"
            + (f"; they were saved with transformers {version}" if version else "")
        )
    tables = get_weight_tables(task)
    for name, tensor in task.state_dict().items():
        if name in tables:
            tensor.numpy()[arrays[f"{name}.gaps"].cumsum(dtype=np.int64)] = arrays[f"{name}.values"]
        else:
            tensor.numpy()[...] = arrays[name]


def _find_mismatched_keys(task: Task, arrays: Mapping[str, np.ndarray]) -> list[str]:
    """Return the names that only the task or only `arrays` has, or else those whose shapes differ."""
    tables = get_weight_tables(task)
    shapes = {name: tuple(tensor.shape) for name, tensor in task.state_dict().items() if name not in tables}
    expected = {*shapes, *(f"{name}.{field}" for name in tables for field in ("gaps", "values"))}
    # A later `transformers` may have stopped storing a buffer, which does no harm.
    saved = {name for name in arrays if name in expected or not name.startswith("encoder.model.")}
    return sorted(expected ^ saved) or [name for name, shape in shapes.items() if arrays[name].shape != shape]


def _export_arrays(task: Task) -> dict[str, np.ndarray]:
    """Return the task's weights by name. A linear table becomes its nonzero values and their index gaps."""
    arrays, tables = {}, get_weight_tables(task)
    for name, tensor in task.state_dict().items():
        array = tensor.contiguous().numpy(force=True)
        if name in tables:
            nonzero = np.flatnonzero(array != 0)
            gaps = np.diff(nonzero, prepend=0)
            arrays[f"{name}.gaps"] = gaps.astype(np.min_scalar_type(gaps.max(initial=0)))
            arrays[f"{name}.values"] = array[nonzero]
        else:
            arrays[name] = array
    return arrays


def _read_part(directory: Path, part: str, description: Mapping[str, Any]) -> bytes:
    digest = description[f"{part}_sha256"]
    path = _get_part_path(directory, part, digest)
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != digest:
        raise InputError(f"{path}: the file is damaged: its checksum is not the one in {DESCRIPTION_FILE}")
    return data


def read_description(directory: Path) -> dict[str, Any]:
    """Read `model.json`, and verify its format and checksum."""
    path = directory / DESCRIPTION_FILE
    if not path.is_file() and (directory / CHECKPOINT_DIRECTORY).is_dir():
        raise InputError(
            f"{directory}: its training has not finished; if it was interrupted, repeat the command with --resume"
        )
    if not path.is_file():
        raise InputError(f"{directory}: not a model directory: it has no {path.name}")
    try:
        description = json.loads(path.read_bytes())
        is_newer = description["format"] > FORMAT
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path}: the file is damaged, or does not describe a treeler model") from None
    if is_newer:
        raise InputError(
            f"{path}: a {description.get('task', 'model')} in format {description['format']} needs a newer "
            f"treeler-torch; this one reads models up to format {FORMAT}"
        )
    if description.pop("sha256", None) != _compute_checksum(description):
        raise InputError(f"{path}: the file was edited or damaged: its checksum does not match")
    return description


def _compute_checksum(description: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def _get_part_path(directory: Path, part: str, digest: str) -> Path:
    return directory / f"{part}-{digest[:_DIGEST_LENGTH]}.{_SUFFIXES[part]}"
