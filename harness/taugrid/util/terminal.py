"""Printing untrusted text, such as a model's output, to a terminal."""

import re
import sys

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Replace each control character except newline with a space, which disables escape sequences."""
    return _CONTROL_CHARACTER.sub(" ", text)


def print_status(message: str) -> None:
    """Print `message` to standard error. Standard output is reserved for a command's result."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)
