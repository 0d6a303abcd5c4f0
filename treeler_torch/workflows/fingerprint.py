"""A run's fingerprint: checksums of everything that determines its result. `--resume` requires an equal one."""

import contextlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.formats.detection import list_input_paths
from treeler_torch.data.relations import RelationCorpus
from treeler_torch.errors import InputError
from treeler_torch.training import distributed
from treeler_torch.training.saving import DESCRIPTION_FILE
from treeler_torch.workflows.config import Config, is_builtin_config, read_config

Fingerprint = dict[str, int]  # by a description for error messages

_BLOCK_SIZE = 2**20


def compute_fingerprint(
    config: Config, train: Corpus, dev: Corpus | None, data_files: Mapping[str, Sequence[Path]], output_directory: Path
) -> Fingerprint:
    """Return checksums of the settings, both corpora, and the files and stage configs that the settings name."""
    main_config, *stage_configs = _iter_configs(config)
    own_model = (output_directory / DESCRIPTION_FILE).resolve()  # a warm start in place replaces its own input
    paths = [path for path in iter_input_files(config) if path.is_file() and path.resolve() != own_model]
    return {
        **{f"setting {key!r}": compute_checksum(value) for key, value in main_config.dump().items()},
        "stage configs": compute_checksum(*(stage_config.dump() for stage_config in stage_configs)),
        "number of processes": distributed.get_world_size(),
        "training data": _compute_data_checksum(train, data_files.get("train", [])),
        "dev data": 0 if dev is None else _compute_data_checksum(dev, data_files.get("dev", [])),
        **{f"file {path}": _compute_file_checksum(path) for path in paths},
    }


def iter_input_files(config: Config) -> Iterator[Path]:
    """Yield the files that `config` and its stage configs name. A saved model is represented by its description."""
    for each_config in _iter_configs(config):
        for name in filter(None, [*each_config.settings.get_input_paths(), each_config.training.warm_start]):
            if (Path(name) / DESCRIPTION_FILE).is_file():
                yield Path(name) / DESCRIPTION_FILE
            elif Path(name).is_dir():
                yield from sorted(path for path in Path(name).iterdir() if path.is_file())
            else:  # one that does not exist is a hub name, or its reader reports the error
                yield from filter(Path.exists, list_input_paths(Path(name)))


def compute_checksum(*values: Any) -> int:
    """Return the CRC-32 of arrays and JSON values."""
    checksum = 0
    for value in values:
        data = value.tobytes() if isinstance(value, np.ndarray) else json.dumps(value, default=str).encode()
        checksum = zlib.crc32(data, checksum)
    return checksum


def _iter_configs(config: Config) -> Iterator[Config]:
    """Yield `config`, and recursively the user's own configs of its stages."""
    yield config
    for source in config.settings.get_stage_configs():
        if isinstance(source, Mapping) or not is_builtin_config(source):
            yield from _iter_configs(read_config(source))


def _compute_data_checksum(corpus: Corpus, paths: Sequence[Path]) -> int:
    """Return the checksum of the files of `corpus`. Without regular files, hash its columns, which is slower."""
    files = [file for path in paths for file in list_input_paths(path)]
    if files and all(file.is_file() for file in files):
        json_splits = [path.name.partition("#")[2] for path in paths]
        return compute_checksum(json_splits, *map(_compute_file_checksum, files))
    return compute_checksum(*_iter_corpus_contents(corpus))


def _iter_corpus_contents(corpus: Corpus) -> Iterable[Any]:
    yield from (corpus.offsets, corpus.column_names)
    for name in corpus.column_names:
        with contextlib.suppress(InputError):  # a JSON key that is not a column, which no task can read either
            yield from (corpus[name].codes, corpus[name].values)
    if isinstance(corpus, RelationCorpus):
        yield from (corpus.mentions, corpus.relations)


def _compute_file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_SIZE):
            checksum = zlib.crc32(block, checksum)
    return checksum
