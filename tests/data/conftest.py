import json

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes bytes, text or a JSON value to a named file, and returns its path."""

    def write_file(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file
