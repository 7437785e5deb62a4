"""Read and validate user input, and format errors for the user."""

import difflib
import io
import os
import re
import tomllib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
from pydantic import ValidationError

_MAX_SUMMARY_LENGTH = 300
_FILE_PATH = re.compile(r"""(?<![\w.:/])(?:[A-Za-z]:\\|(?:~|\.{1,2})?/)[^\s'"]+""")

Json = dict[str, Any]

CURLY_QUOTES = "“”„‟‘’‚‛"

_MAX_PROBLEMS_SHOWN = 3
_MAX_COMPARED_LENGTH = 200
_CONFUSABLE_HINTS = {
    **dict.fromkeys(CURLY_QUOTES, 'a curly quote. Type a straight one (")'),
    **dict.fromkeys("\xa0\u202f\u3000", "a non-breaking or wide space. Type a plain one"),
    **dict.fromkeys("\u200b\ufeff", "an invisible character. Type the line again"),
    "\t": "a tab. Type spaces",
}


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class BadInput(Exception):
    """An error that the user can fix. The message states the cause and the fix."""


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a hint with the closest match to `name` or, if none is close, the valid names."""
    choices = list(known_names)
    if close_matches := difflib.get_close_matches(name[:_MAX_COMPARED_LENGTH], choices, n=1):
        return f'Did you mean "{close_matches[0]}"?'
    return f"Choose from: {', '.join(choices[:20])}{', …' if len(choices) > 20 else '.'}"


def format_validation_error(error: ValidationError) -> str:
    """Format the first few problems with their field paths. Values are omitted: they may be secrets."""
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}".lstrip(": ")
        for problem in error.errors()
    ]
    return "; ".join(problems[:_MAX_PROBLEMS_SHOWN])


@contextmanager
def wrap_validation_errors(source: str) -> Iterator[None]:
    """Convert a pydantic `ValidationError` to a `BadInput` whose message starts with `source`."""
    try:
        yield
    except ValidationError as error:
        raise BadInput(f"{source}: {format_validation_error(error)}") from None


def describe_confusable(character: str) -> str | None:
    """Return a description and a fix if editors often substitute `character`, such as a curly quote."""
    return _CONFUSABLE_HINTS.get(character)


def expand_path(path: str | Path) -> Path:
    """Expand a leading ~, which the shell does not expand in a file or after `--flag=`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on "~typo")


def read_bytes(path: Path, max_bytes: int | None = None) -> bytes:
    """Read a file. Raises `BadInput` if the file is unreadable or larger than `max_bytes`."""
    try:
        with expand_path(path).open("rb") as file:
            data = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if max_bytes is not None and len(data) > max_bytes:
        raise BadInput(f"{path} is larger than {max_bytes / 2**20:g} MiB, the size limit. Check the path.")
    return data


def decode_text(data: bytes, source: str) -> str:
    """Decode UTF-8, remove a byte-order mark, and convert line endings to LF.

    Raises:
        BadInput: `data` is not UTF-8. The message names `source` and the line.
    """
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
        # UTF-16 without a byte-order mark decodes as UTF-8, but contains NUL bytes.
        if (error_offset := data.find(0)) < 0:
            return text
    except UnicodeDecodeError as error:
        error_offset = error.start
    line = data.count(b"\n", 0, error_offset) + 1
    raise BadInput(f"{source}, line {line}: this is not UTF-8. Save the file as UTF-8.")


def parse_document(data: bytes, source: str) -> Any:
    """Parse `data` as TOML if `source` ends in .toml, otherwise as JSON. Raises `BadInput` if invalid."""
    text = decode_text(data, source)
    try:
        return tomllib.loads(text) if source.endswith(".toml") else orjson.loads(text)
    except ValueError as error:
        if isinstance(error, orjson.JSONDecodeError) and (hint := describe_confusable(text[error.pos :][:1])):
            raise BadInput(f"{source}, line {error.lineno}: it has {hint}.") from None
        raise BadInput(f"{source} cannot be parsed: {error}. Fix the syntax.") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), str(path))


def read_json(path: Path) -> Any:
    """Read and parse a JSON or TOML file. Raises `BadInput` if the file is unreadable or invalid."""
    return parse_document(read_bytes(path), str(path))


def format_error_line(error: BaseException) -> str:
    """Return the type of `error` and the first line of its message."""
    text = (
        format_validation_error(error)
        if isinstance(error, ValidationError)
        else str(error).partition("\n")[0]
    )
    return f"{type(error).__name__}: {text}"


def describe_exception(error: BaseException, source_files: set[Path], *, whole: bool = False) -> str:
    """Format `error`, prefixed with the file and line of its innermost frame in `source_files`.

    Args:
        error: The exception, with its traceback.
        source_files: The resolved paths of the user's code.
        whole: Keep every line of the message, and use the innermost frame if none is in `source_files`.
    """
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[:1] != "<"]
    matching_frames = [frame for frame in frames if Path(frame.filename).resolve() in source_files] or (
        frames if whole else []
    )
    location = (
        f"{matching_frames[-1].filename}, line {matching_frames[-1].lineno}: " if matching_frames else ""
    )
    return location + (f"{type(error).__name__}: {error}" if whole else format_error_line(error))


class ToolError(BadInput):
    """A tool raised an exception other than `Refusal`.

    The message is for the tool's author, and includes the file and line.
    """

    def __init__(self, message: str, cause: BaseException) -> None:
        super().__init__(_escape_surrogates(message))
        # An OSError names its file in any form, and a relative path cannot be recognized.
        summary = type(cause).__name__ if isinstance(cause, OSError) else format_error_line(cause)
        self.summary = _escape_surrogates(_FILE_PATH.sub("<path>", summary)[:_MAX_SUMMARY_LENGTH])
        """For the tool's caller: the exception's type and first line, without file paths."""
