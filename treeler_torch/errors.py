"""The error and the warning for faults in a user's files and settings."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A fault in a corpus, config or saved model. The command line prints its message without a traceback."""


class InputWarning(UserWarning):
    """Input that is valid but probably unintended. The command line prints its message without a source line."""


def build_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `known`. It suggests the closest match, or lists them all."""
    choices = sorted(known)
    matches = difflib.get_close_matches(name, choices, n=1)
    advice = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name!r}; {advice}")
