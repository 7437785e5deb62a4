"""Printing a command's result on standard output."""

from argparse import Namespace
from collections.abc import Callable
from typing import TypeVar

import orjson

from taugrid.util.terminal import escape_control_characters

ResultT = TypeVar("ResultT")


def print_json(value: object) -> None:
    print(orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_NON_STR_KEYS).decode())


def print_result(arguments: Namespace, result: ResultT, text: str | Callable[[ResultT], str]) -> None:
    """Print `result` as JSON if `--json` is set, and otherwise print `text` without control characters.

    Args:
        arguments: The parsed arguments of a command that has the `--json` flag.
        result: A JSON-serializable value.
        text: The human-readable form of `result`, or a function that formats it. Empty text prints nothing.
    """
    if arguments.json:
        print_json(result)
    elif output := text if isinstance(text, str) else text(result):
        print(escape_control_characters(output))
