"""Validate the code of a custom domain, with errors that name the file and line."""

import inspect
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

from taugrid_domains.kit.domain import Domain
from taugrid_domains.kit.inputs import (
    BadInput,
    ToolError,
    describe_exception,
    format_error_line,
    suggest_name,
)
from taugrid_domains.kit.state import Database, Table
from taugrid_domains.kit.toolkit import SIDES, Refusal, Tool, Toolkit


def _locate_definition(definition: Any) -> str:
    with suppress(OSError, TypeError):
        return f"{inspect.getsourcefile(definition)}, line {inspect.getsourcelines(definition)[1]}"
    return repr(definition)


@contextmanager
def _report_errors_at(definition: Any, subject: str) -> Iterator[None]:
    """Convert any exception to a `BadInput` that names the file and line of `definition`."""
    try:
        yield
    except Exception as error:
        problem = error if isinstance(error, BadInput) else format_error_line(error)
        raise BadInput(f"{_locate_definition(definition)}: {subject}: {problem}") from None


def _check_tables(domain: Domain) -> None:
    database = domain.database
    if not (isinstance(database, type) and issubclass(database, Database)):
        raise BadInput("Domain.database must be a subclass of Database, and not an instance.")
    with _report_errors_at(database, database.__name__):
        hints = get_type_hints(database).items()
        record_types = {name: get_args(hint)[0] for name, hint in hints if get_origin(hint) is Table}
        for name, record_type in record_types.items():
            if not is_typeddict(record_type):
                raise BadInput(f'the records of "{name}" must be a TypedDict.')
        if not database.get_record_types():
            raise BadInput("the database has no table. Declare one, as in `orders: Table[Order]`.")
    field_paths = [
        f"{name}.{field}"
        for name, record_type in record_types.items()
        for field in record_type.__annotations__
    ]
    if unknown_fields := sorted(domain.unordered.difference(field_paths)):
        raise BadInput(
            f'`unordered` names "{unknown_fields[0]}", which is not a field. '
            f"{suggest_name(unknown_fields[0], field_paths)}"
        )


def _check_signature(tool: Tool) -> None:
    with _report_errors_at(tool.function, tool.name):
        if inspect.iscoroutinefunction(tool.function):
            raise BadInput("a tool cannot be async. Write it with a plain def.")
        hints = get_type_hints(tool.function)
        first_parameter = next(iter(inspect.signature(tool.function).parameters), None)
        if first_parameter is None or hints.get(first_parameter) in (str, int, float, bool):
            raise BadInput("the first parameter must be the database. Add one, named db.")
        for name, parameter in tool.parameters.items():
            if name not in hints or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise BadInput(f'"{name}" must be a plain parameter with a type, as in `{name}: str`.')
        tool.build_schema()


@contextmanager
def _report_invalid_result(function: Callable[..., Any], problem: str) -> Iterator[None]:
    """Convert any exception to a `ToolError` at the definition of `function`, which has already returned."""
    try:
        yield
    except Exception as error:
        message = f"{_locate_definition(function)}: {function.__name__} {problem}: {format_error_line(error)}"
        raise ToolError(message, error) from None


def _wrap_tool_function(
    function: Callable[..., Any], source_files: set[Path], *, writes: bool
) -> Callable[..., Any]:
    """Wrap `function` to raise `ToolError` for an unexpected exception, invalid write or invalid result."""

    @wraps(function)
    def call_function(db: Database, /, **arguments: Any) -> Any:
        try:
            with redirect_stdout(sys.stderr):
                value = function(db, **arguments)
        except Refusal:
            raise
        except (Exception, SystemExit) as error:
            raise ToolError(describe_exception(error, source_files), error) from None
        if writes:
            with _report_invalid_result(function, "stored a record that does not fit its type"):
                db.collect_writes()
        with _report_invalid_result(function, "must return text or JSON"):
            (value if isinstance(value, str) else json.dumps(value)).encode()
        return value

    return call_function


def _validate_toolkit(original: Toolkit, source_files: set[Path]) -> Toolkit:
    toolkit = Toolkit()
    for source, target in ((original.tools, toolkit.tools), (original.helpers, toolkit.helpers)):
        for name, tool in source.items():
            _check_signature(tool)
            target[name] = Tool(
                _wrap_tool_function(tool.function, source_files, writes=tool.kind == "write"), tool.kind
            )
    return toolkit


def validate_domain(domain: Domain, source_files: set[Path]) -> Domain:
    """Check the tables and tool signatures of a custom domain.

    Args:
        domain: The domain to check.
        source_files: The domain's source files, used to locate errors in tracebacks.

    Returns:
        A copy of `domain` whose tools raise `ToolError` for any exception other than `Refusal`.

    Raises:
        BadInput: A table, toolkit or tool signature is invalid.
    """
    _check_tables(domain)
    for side in SIDES:
        if not isinstance(domain.get_toolkit(side), Toolkit):
            raise BadInput(f"Domain.{side} must be a Toolkit.")
    return replace(
        domain,
        agent=_validate_toolkit(domain.agent, source_files),
        user=_validate_toolkit(domain.user, source_files),
        sync=domain.sync and _wrap_tool_function(domain.sync, source_files, writes=True),
    )
