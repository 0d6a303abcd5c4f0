"""Parquet files, converted to JSON Lines with a line for each row. This needs the `parquet` extra."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treeler_torch.data.formats.json_file import dump_json_lines
from treeler_torch.errors import InputError

_ROWS_PER_BLOCK = 1_024


def iter_parquet_as_json_lines(path: Path) -> Iterator[bytes]:
    """Yield the rows in blocks. The integers of a Hugging Face `ClassLabel` column are replaced by their names."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{path}: reading Parquet needs pyarrow: pip install 'treeler-torch[parquet]'") from None
    with path.open("rb") as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            names_by_column = _get_class_names(table.schema_arrow.metadata or {})
            for batch in table.iter_batches(_ROWS_PER_BLOCK):
                yield dump_json_lines(
                    {column: _convert_value(value, names_by_column.get(column)) for column, value in row.items()}
                    for row in batch.to_pylist()
                )
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise InputError(f"{path}: not a valid Parquet file: {error}") from None


def _get_class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the class names of each `ClassLabel` column, or column of lists of them."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names_by_column = {}
    for column, feature in features.items():
        match feature:
            case {"names": list(names)} | {"feature": {"names": list(names)}} | [{"names": list(names)}]:
                names_by_column[column] = names
    return names_by_column


def _convert_value(value: Any, class_names: list[str] | None) -> Any:
    """Return `value` in JSON's types. A class index of -1, which marks an unlabelled row, becomes None."""
    match value:
        case int() if class_names is not None:
            return class_names[value] if 0 <= value < len(class_names) else None
        case None | str() | int() | float():
            return value
        case list() | tuple():
            return [_convert_value(item, class_names) for item in value]
        case dict():
            return {key: _convert_value(item, None) for key, item in value.items()}
    return str(value)
